//! Real replicas on both ends of a real link. The test plays the part of Postgres.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use syncline_coordinator_api::{CoordinatorEnd, CoordinatorHandle, Head};
use syncline_link::{
    FollowConfig, FollowStatus, Follower, LinkError, ReadLocations, Tier, follow, router,
};
use syncline_model::replication::ReplicationStatus;
use syncline_query::{
    Budget, Column, ColumnKind, Direction, Row, Scan, Source, Table, TableId, Value, Version,
};
use syncline_replica::{Durability, Options, Replica, Transaction};
use syncline_resume::{RecordLimits, Records};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::proxy::Proxy;

pub const KEY: &str = "the-secret-of-this-cluster";
pub const COOKIE_KEY: [u8; 32] = [7; 32];
pub const UPSTREAM_TIME: SystemTime = SystemTime::UNIX_EPOCH;
/// More than following a few small commits takes, and less than a snapshot.
pub const LOG_ONLY_BYTES: usize = 100_000;

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(2), future).await.expect("it never happened")
}

pub fn notes() -> Table {
    let column = |name: &str| Column::new(name, ColumnKind::String);
    let columns = vec![column("id"), column("body")];
    Table { unique_keys: vec![], ..Table::new("notes", columns, vec![0]) }
}

/// Rows of about a kilobyte, or of one longer word.
pub fn fill(tx: &mut Transaction, table: TableId, ids: Range<i64>, word: &str) {
    let body = word.repeat((1000 / word.len()).max(1));
    for id in ids {
        tx.upsert(table, &Row::from_iter([Value::integer(id), Value::Text(&body)])).unwrap();
    }
}

pub fn contents(replica: &Replica, version: Version) -> BTreeMap<String, Vec<Row>> {
    let reader = replica.reader().unwrap();
    let rows = |table| {
        let scan = Scan::new(table, &[], &[(0, Direction::Asc)]);
        reader.page(version, &scan, usize::MAX, &mut Budget::new(u64::MAX)).unwrap()
    };
    let catalog = replica.catalog_at(version).unwrap();
    catalog.tables.iter().map(|(name, table)| (name.clone(), rows(table))).collect()
}

pub struct Leader {
    pub replica: Replica,
    pub end: CoordinatorEnd,
    pub address: SocketAddr,
    pub records: Records,
    pub locations: ReadLocations,
    pub status: watch::Sender<ReplicationStatus>,
    folder: TempDir,
}

impl Leader {
    pub async fn start(epoch: u64) -> Self {
        Self::with(epoch, Options::default()).await
    }

    /// Version 1 has a megabyte of notes.
    pub async fn with(epoch: u64, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let replica = Replica::create(&folder.path().join("replica"), epoch, options).unwrap();
        let leader = Self::serve(replica, folder).await;
        leader.commit(|tx| {
            let table = tx.create_table(notes()).unwrap();
            fill(tx, table.id, 0..1000, &format!("epoch {epoch}"));
            tx.publish(Table::clone(&table)).unwrap();
        });
        leader
    }

    /// Another coordinator, on a copy of this one's disk as it is now.
    pub async fn fork(&self) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let no_writes = self.replica.begin().unwrap();
        copy_folder(&self.folder.path().join("replica"), &folder.path().join("replica"));
        drop(no_writes);
        let replica = Replica::open(&folder.path().join("replica"), Options::default());
        let replica = replica.unwrap().unwrap();
        let fork = Self::serve(replica, folder).await;
        fork.commit(|_| {});
        fork
    }

    async fn serve(replica: Replica, folder: TempDir) -> Self {
        let (coordinator, end) = CoordinatorHandle::pair();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (locations, (status, replication)) =
            (ReadLocations::default(), watch::channel(ReplicationStatus::default()));
        let tier =
            Tier::Coordinator { locations: locations.clone(), cookie_key: COOKIE_KEY, replication };
        let records = records(&folder);
        let routes = router(coordinator, records.clone(), KEY, tier);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { replica, end, address, records, locations, status, folder }
    }

    pub fn commit(&self, write: impl FnOnce(&mut Transaction)) -> Version {
        let mut tx = self.replica.begin().unwrap();
        write(&mut tx);
        tx.set_upstream_times(UPSTREAM_TIME, UPSTREAM_TIME);
        let version = tx.commit(Durability::Unsynced).unwrap();
        let head = Head { replica: self.replica.clone(), version, committed_at: None };
        self.end.heads.send_replace(Some(head));
        version
    }

    pub fn write(&self, ids: Range<i64>, word: &str) -> Version {
        self.commit(|tx| fill(tx, tx.catalog().tables["notes"].id, ids, word))
    }
}

pub fn records(folder: &TempDir) -> Records {
    Records::open(&folder.path().join("records.db"), RecordLimits::default()).unwrap()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

pub struct Worker {
    pub coordinator: CoordinatorHandle,
    pub follower: Follower,
    pub proxy: Proxy,
    pub config: FollowConfig,
    stop: CancellationToken,
    _folder: TempDir,
}

impl Worker {
    pub async fn of(leader: &Leader) -> Self {
        let mut worker = Self::with(leader, |_, _| {}).await;
        worker.equals(leader).await;
        worker
    }

    pub async fn with(leader: &Leader, adjust: impl FnOnce(&mut FollowConfig, &Proxy)) -> Self {
        let (proxy, folder) = (Proxy::to(leader.address).await, tempfile::tempdir().unwrap());
        let url = format!("http://{}", proxy.address).parse().unwrap();
        let mut config = FollowConfig::new(vec![url], KEY.into(), folder.path().into());
        adjust(&mut config, &proxy);
        let ((coordinator, end), stop) = (CoordinatorHandle::pair(), CancellationToken::new());
        let follower = follow(config.clone(), end, stop.clone());
        Self { coordinator, follower, proxy, config, stop, _folder: folder }
    }

    /// Stops following and lets go of the replica.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        (&mut self.follower.task).await.unwrap();
        self.coordinator = CoordinatorHandle::pair().0;
    }

    pub fn start_again(&mut self) {
        let end;
        ((self.coordinator, end), self.stop) =
            (CoordinatorHandle::pair(), CancellationToken::new());
        self.proxy.traffic().received.clear();
        self.follower = follow(self.config.clone(), end, self.stop.clone());
    }

    pub fn head(&self) -> Head {
        self.coordinator.heads.borrow().clone().expect("it serves nothing")
    }

    pub fn replica_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.config.data_dir.join("follower")).unwrap();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }

    pub async fn status(&mut self, test: impl FnMut(&FollowStatus) -> bool) -> FollowStatus {
        soon(self.follower.status.wait_for(test)).await.unwrap().clone()
    }

    pub async fn meets(&mut self, error: LinkError) {
        self.status(|status| status.error.as_ref() == Some(&error)).await;
    }

    /// Waits until it has caught up with the leader, and compares their rows.
    pub async fn equals(&mut self, leader: &Leader) {
        let (epoch, version) = (leader.replica.epoch(), leader.replica.head());
        let is_there = |head: &Head| (head.replica.epoch(), head.version) == (epoch, version);
        soon(self.coordinator.heads.wait_for(|head| head.as_ref().is_some_and(is_there)))
            .await
            .unwrap();
        assert_eq!(self.status(FollowStatus::is_caught_up).await.error, None);
        assert!(contents(&self.head().replica, version) == contents(&leader.replica, version));
    }
}

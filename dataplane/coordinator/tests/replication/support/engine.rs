use serde_json::Value as Json;
use syncline_coordinator::{Config, Coordinator};
use syncline_coordinator_api::{CoordinatorEnd, CoordinatorHandle, Head, Request};
use syncline_model::replication::{Problem, ReplicationStatus, ViewState};
use syncline_query::{Budget, ColumnKind, Direction, Scan, Source, TableId, Value, Version};
use syncline_replica::Replica;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Database, PATIENCE};

/// A running coordinator, seen as a worker sees it.
pub struct Engine {
    pub handle: CoordinatorHandle,
    /// For the requests that only a remote worker makes.
    pub link: mpsc::Sender<Request>,
    coordinator: Coordinator,
    stop: DropGuard,
}

impl Engine {
    pub fn start(config: Config) -> Self {
        let (handle, CoordinatorEnd { heads, followers, requests: mut asked }) =
            CoordinatorHandle::pair();
        let (link, requests) = mpsc::channel(1);
        let forward = link.clone();
        tokio::spawn(async move {
            while let Some(request) = asked.recv().await
                && forward.send(request).await.is_ok()
            {}
        });
        let end = CoordinatorEnd { heads, followers, requests };
        let stop = CancellationToken::new();
        let coordinator = syncline_coordinator::start(config, end, stop.clone());
        Self { handle, link, coordinator, stop: stop.drop_guard() }
    }

    pub async fn synced(config: Config) -> Self {
        let engine = Self::start(config);
        engine.settle().await;
        engine
    }

    pub async fn stop(self) {
        drop(self.stop);
        timeout(PATIENCE, self.coordinator.task).await.unwrap().unwrap();
    }

    pub fn status(&self) -> ReplicationStatus {
        self.coordinator.status.borrow().clone()
    }

    pub async fn status_when(
        &self,
        holds: impl FnMut(&ReplicationStatus) -> bool,
    ) -> ReplicationStatus {
        match timeout(PATIENCE, self.coordinator.status.clone().wait_for(holds)).await {
            Ok(status) => status.unwrap().clone(),
            Err(_) => panic!("the status stayed at {:#?}", self.status()),
        }
    }

    /// Waits for every table to be copied again, and returns why it was.
    pub async fn recopied(&self, times: u64) -> String {
        let status = self.status_when(|status| status.counters.recopies >= times).await;
        self.settle().await;
        status.last_recopy.unwrap().code
    }

    pub async fn problem(&self, code: &str) -> Problem {
        let status = self.status_with(code).await;
        status.problems.into_iter().find(|problem| problem.code == code).unwrap()
    }

    /// The first status that has a problem with this code.
    pub async fn status_with(&self, code: &str) -> ReplicationStatus {
        self.status_when(|status| status.problems.iter().any(|problem| problem.code == code)).await
    }

    /// The tables that are behind once the head has all that has committed, if it can have.
    pub async fn repairing(&self) -> Option<Vec<String>> {
        self.handle.refresh().await.ok()?;
        let ReplicationStatus { tables, views, .. } = self.status();
        let tables = tables.into_iter().filter(|table| table.repairing).map(|table| table.name);
        let views = views.into_iter().filter(|view| view.state == ViewState::Building);
        Some(tables.chain(views.map(|view| view.name)).collect())
    }

    /// Waits until everything that has committed is in the head, and no repair is pending.
    pub async fn settle(&self) {
        let settled = async {
            while !self.repairing().await.is_some_and(|tables| tables.is_empty()) {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        assert!(timeout(PATIENCE, settled).await.is_ok(), "unsettled: {:#?}", self.status());
    }

    pub fn is_serving(&self) -> bool {
        self.handle.heads.borrow().is_some()
    }

    pub fn head(&self) -> Head {
        self.handle.heads.borrow().clone().unwrap()
    }

    pub fn table_id(&self, name: &str) -> Option<TableId> {
        let Head { replica, version, .. } = self.head();
        replica.catalog_at(version).unwrap().tables.get(name).map(|table| table.id)
    }

    pub fn is_behind(&self, name: &str) -> bool {
        let Head { replica, version, .. } = self.head();
        replica.catalog_at(version).unwrap().tables[name].behind
    }

    pub fn rows(&self, table: &str) -> Vec<Json> {
        let Head { replica, version, .. } = self.head();
        rows_at(&replica, version, table)
    }

    pub async fn assert_equals(&self, database: &Database, tables: &[&str]) {
        self.settle().await;
        for table in tables {
            assert!(!self.is_behind(table), "{table} is behind");
            let (ours, theirs) = (self.rows(table), database.rows(table).await);
            let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            assert_eq!((ours.len(), difference), (theirs.len(), None), "in {table}");
        }
    }
}

/// Objects of the visible columns. An integer that no client can hold is `{"bigint": "…"}`.
pub fn rows_at(replica: &Replica, version: Version, table: &str) -> Vec<Json> {
    let catalog = replica.catalog_at(version).unwrap();
    let table = catalog.tables.get(table).unwrap_or_else(|| panic!("no table {table}"));
    let order: Vec<_> = table.key.iter().map(|&column| (column, Direction::Asc)).collect();
    let scan = Scan::new(table, &[], &order);
    let reader = replica.reader().unwrap();
    let rows = reader.page(version, &scan, 10_000_000, &mut Budget::new(u64::MAX)).unwrap();
    let object = |row: &syncline_query::Row| {
        let cells = table.columns.iter().zip(row.values());
        let visible = cells.filter(|(column, _)| column.kind != ColumnKind::Hidden);
        visible.map(|(column, value)| (column.name.clone(), json(value))).collect()
    };
    let mut rows: Vec<Json> = rows.iter().map(object).collect();
    rows.sort_by_cached_key(Json::to_string);
    rows
}

fn json(value: Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) if number.fract() == 0.0 && number.abs() < 1e18 => {
            (number as i64).into()
        }
        Value::Number(number) => number.into(),
        Value::BigInt(integer) => serde_json::json!({ "bigint": integer.to_string() }),
        Value::Oversized(bytes) => serde_json::json!({ "oversized": bytes }),
        Value::Text(text) => text.into(),
        // Too deep for the parser.
        Value::Json(text) => text.parse().unwrap_or_else(|_| text.into()),
    }
}

use std::fs;
use std::path::{Path, PathBuf};

use axum::routing::get;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;
use syncline_model::Secret;
use syncline_model::agent::{DesiredCluster, Event, Observed};
use syncline_model::cluster::{ClusterStatus, Home, Peer, Phase, Release};
use syncline_model::routing::Routes;
use syncline_operator::{AgentEnd, LocationKey, files, local};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{DEADLINE, UPSTREAM, cluster, eventually, http, serve};

struct Rig {
    dir: TempDir,
    agent: AgentEnd,
    routes: watch::Receiver<Routes>,
    stop: CancellationToken,
    driver: JoinHandle<()>,
}

fn key(dir: &Path) -> LocationKey {
    LocationKey::parse(&files::keep_secret(&dir.join("key"), LocationKey::generate).unwrap())
        .unwrap()
}

impl Rig {
    async fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap()).await
    }

    async fn restart(self) -> Self {
        self.stop.cancel();
        self.driver.await.unwrap();
        Self::start_in(self.dir).await
    }

    async fn start_in(dir: TempDir) -> Self {
        let status = axum::Json(json!({"ready": true, "replication": {"phase": "streaming"}}));
        let status = async move |headers: axum::http::HeaderMap| {
            assert!(headers.contains_key("syncline-cluster"), "a call must name its cluster");
            status
        };
        let address = serve(axum::Router::new().route("/status", get(status))).await;
        fs::write(dir.path().join("address"), address.to_string()).unwrap();
        let (sender, routes) = watch::channel(Routes::new());
        let config = local::Config {
            program: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operator/node.sh").into(),
            data_dir: dir.path().join("clusters"),
            http: http(),
            key: key(dir.path()),
            routes: sender,
            connections_per_worker: None,
        };
        let ((agent, driver_end), stop) = (syncline_operator::channels(), CancellationToken::new());
        let driver = tokio::spawn(local::run(
            config,
            driver_end,
            tokio::sync::mpsc::unbounded_channel().1,
            stop.clone(),
        ));
        Self { dir, agent, routes, stop, driver }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn pid(&self, node: &str) -> Option<Pid> {
        Pid::from_raw(self.read(&format!("{node}.pid")).trim().parse().ok()?)
    }

    fn runs(&self, node: &str) -> bool {
        self.pid(node).is_some_and(|pid| test_kill_process(pid).is_ok())
    }

    async fn next<T>(&mut self, wanted: impl Fn(Observed) -> Option<T>) -> T {
        let wait = async {
            loop {
                if let Some(found) = wanted(self.agent.reports.recv().await.unwrap().observed) {
                    return found;
                }
            }
        };
        tokio::time::timeout(DEADLINE, wait).await.unwrap()
    }

    async fn status(&mut self, wanted: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
        self.next(|seen| match seen {
            Observed::Status(status) => Some(*status).filter(&wanted),
            _ => None,
        })
        .await
    }

    async fn event(&mut self) -> Event {
        self.next(|seen| if let Observed::Event(event) = seen { Some(event) } else { None }).await
    }

    async fn apply(&mut self, desired: &DesiredCluster) {
        self.agent.desired.send(desired.clone()).unwrap();
        let goal = (Phase::Ready, desired.generation, desired.spec.workers.min.max(1));
        let reached = async {
            while let Some(report) = self.agent.reports.recv().await {
                if let Observed::Status(s) = report.observed
                    && report.id == desired.id
                    && (s.phase, s.observed_generation, s.ready_workers) == goal
                {
                    return;
                }
            }
        };
        tokio::time::timeout(DEADLINE, reached).await.unwrap();
    }

    async fn remove(&mut self, id: &str) -> Option<String> {
        self.agent.desired.send(DesiredCluster { tombstone: true, ..cluster(id) }).unwrap();
        self.removal().await
    }

    /// The leftovers of the next cluster that is removed.
    async fn removal(&mut self) -> Option<String> {
        self.next(|seen| match seen {
            Observed::Removed { leftovers } => Some(leftovers),
            _ => None,
        })
        .await
    }
}

#[tokio::test]
async fn nodes_get_secrets_in_a_clean_environment_and_end_with_the_driver() {
    let mut rig = Rig::start().await;
    rig.apply(&cluster("a")).await;
    let env = rig.read("a.worker-0.env");
    assert!(env.starts_with("arguments=worker\n"));
    assert!(rig.read("a.coordinator.env").contains(&format!("ZERO_UPSTREAM_DB={UPSTREAM}\n")));
    assert!(!env.contains(UPSTREAM));
    assert!(env.contains(&format!("SYNCLINE_COORDINATOR_URL=http://{}\n", rig.read("address"))));
    assert!(!env.contains("CARGO"), "{env}");

    rig.stop.cancel();
    (&mut rig.driver).await.unwrap();
    assert!(!rig.runs("a.coordinator") && !rig.runs("a.worker-0"));
    assert!(rig.path("clusters/a/worker-0").exists());
}

#[tokio::test]
async fn a_dead_node_is_restarted_on_its_port_even_without_the_control_plane() {
    let mut rig = Rig::start().await;
    rig.apply(&cluster("a")).await;
    rig.agent = syncline_operator::channels().0;
    let (coordinator, worker) = (rig.pid("a.coordinator"), rig.pid("a.worker-0"));
    kill_process(coordinator.unwrap(), Signal::KILL).unwrap();
    eventually(|| rig.runs("a.coordinator") && rig.pid("a.coordinator") != coordinator).await;
    let listen = format!("SYNCLINE_LISTEN={}\n", rig.read("address"));
    assert!(rig.read("a.coordinator.env").contains(&listen));
    assert_eq!(rig.pid("a.worker-0"), worker);
    assert_eq!(rig.routes.borrow()["a"].workers.len(), 1);
}

#[tokio::test]
async fn a_node_that_cannot_start_gives_its_reason_and_recovers() {
    let mut rig = Rig::start().await;
    fs::write(rig.path("a.worker-0.broken"), "").unwrap();
    rig.agent.desired.send(cluster("a")).unwrap();
    let reason = rig.status(|status| status.phase == Phase::Degraded).await.reason.unwrap();
    assert!(reason.contains("the disk is on fire"), "{reason}");
    assert_eq!(rig.routes.borrow()["a"].workers, []);
    rig.apply(&cluster("b")).await;
    fs::remove_file(rig.path("a.worker-0.broken")).unwrap();
    eventually(|| rig.routes.borrow()["a"].workers.len() == 1).await;
}

#[tokio::test]
async fn scaling_touches_only_the_workers_that_come_or_go() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    let pids = |rig: &Rig| [rig.pid("a.coordinator"), rig.pid("a.worker-0")];
    let before = pids(&rig);
    for (min, routed) in [(3, 3), (0, 1)] {
        (desired.generation, desired.spec.workers.min) = (desired.generation + 1, min);
        rig.apply(&desired).await;
        assert_eq!(rig.routes.borrow()["a"].workers.len(), routed);
    }
    eventually(|| !rig.runs("a.worker-2") && !rig.path("clusters/a/worker-2").exists()).await;
    assert_eq!(pids(&rig), before);

    (desired.generation, desired.spec.query_url) = (9, "https://app.test/new".into());
    rig.apply(&desired).await;
    assert!(rig.read("a.worker-0.env").contains("ZERO_QUERY_URL=https://app.test/new\n"));
}

#[tokio::test]
async fn a_release_that_crashes_leaves_the_old_nodes_serving_and_can_be_undone() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    let pids = |rig: &Rig| [rig.pid("a.coordinator"), rig.pid("a.worker-0")];
    let before = pids(&rig);
    fs::create_dir(rig.path("clusters/releases.d")).unwrap();
    std::os::unix::fs::symlink("/usr/bin/false", rig.path("clusters/releases.d/9.0.0")).unwrap();
    let release = Release { version: "9.0.0".into(), digest: None };
    (desired.generation, desired.spec.release) = (2, Some(release));
    rig.agent.desired.send(desired.clone()).unwrap();
    let status = rig.status(|status| status.counters.restarts > 1).await;
    assert!(status.reason.unwrap().contains("the new worker-1, of version 9.0.0, stopped"));
    assert_eq!(status.release.unwrap().version, env!("CARGO_PKG_VERSION"));
    assert_eq!(rig.routes.borrow()["a"].workers.len(), 1);

    (desired.generation, desired.spec.release) = (3, None);
    rig.apply(&desired).await;
    assert_eq!(pids(&rig), before);
}

#[tokio::test]
async fn only_another_database_costs_the_slot() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    let (replica, worker) = (rig.path("clusters/a/coordinator/replica"), rig.pid("a.worker-0"));
    fs::write(&replica, "").unwrap();
    (desired.generation, desired.secrets.upstream_url) = (2, Some(Secret::new("new password")));
    rig.apply(&desired).await;
    assert!(rig.read("a.coordinator.env").contains("new password"));
    assert!(replica.exists() && rig.read("teardowns").is_empty());
    assert_eq!(rig.pid("a.worker-0"), worker);

    desired.secrets.upstream_url = Some(Secret::new("elsewhere"));
    (desired.generation, desired.secrets.database) = (3, Some(Secret::new("other.test/app")));
    rig.apply(&desired).await;
    assert_eq!(rig.read("teardowns"), "new password\n");
    assert!(!replica.exists());
}

#[tokio::test]
async fn a_move_from_an_unreachable_database_goes_on_and_reports_its_sql() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    let replica = rig.path("clusters/a/coordinator/replica");
    fs::write(&replica, "").unwrap();
    fs::write(rig.path("unreachable"), "").unwrap();
    (desired.generation, desired.secrets.database) = (2, Some(Secret::new("other.test/app")));
    rig.agent.desired.send(desired.clone()).unwrap();
    let event = rig.event().await;
    assert!(event.kind == "leftovers" && event.message.ends_with("SELECT drop_it();"));
    rig.apply(&desired).await;
    assert!(replica.exists() && rig.read("teardowns").lines().count() == 1);
}

#[tokio::test]
async fn a_move_that_the_driver_missed_is_reported_with_its_sql() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    rig.apply(&cluster("b")).await;
    rig = rig.restart().await;
    assert_eq!(rig.remove("b").await, None);
    desired.secrets.database = Some(Secret::new("other.test/app"));
    rig.agent.desired.send(desired.clone()).unwrap();
    let event = rig.event().await;
    assert!(event.kind == "leftovers" && event.message.contains("pg_drop_replication_slot"));
    rig.apply(&desired).await;

    // The tombstone names the first database again.
    rig = rig.restart().await;
    assert!(rig.remove("a").await.unwrap().contains("pg_drop_replication_slot"));
}

#[tokio::test]
async fn a_cluster_is_paused_only_once_its_slot_is_gone() {
    let (mut rig, mut desired) = (Rig::start().await, cluster("a"));
    rig.apply(&desired).await;
    fs::write(rig.path("unreachable"), "").unwrap();
    (desired.generation, desired.spec.paused) = (2, true);
    rig.agent.desired.send(desired.clone()).unwrap();
    let status = rig.status(|status| status.observed_generation == 2).await;
    assert_eq!(status.phase, Phase::Degraded);
    assert!(status.reason.unwrap().ends_with("SELECT drop_it();"));
    assert!(!rig.runs("a.coordinator") && !rig.runs("a.worker-0"));

    fs::remove_file(rig.path("unreachable")).unwrap();
    for generation in [3, 4] {
        rig.agent.desired.send(DesiredCluster { generation, ..desired.clone() }).unwrap();
        rig.status(|s| (s.phase, s.observed_generation) == (Phase::Paused, generation)).await;
    }
    assert_eq!(rig.read("teardowns").lines().count(), 2);

    (desired.generation, desired.spec.paused) = (5, false);
    rig.apply(&desired).await;
    assert_eq!(rig.remove("a").await, None);
    assert_eq!(rig.read("teardowns").lines().count(), 3);
}

#[tokio::test]
async fn a_tombstone_removes_one_cluster_and_retries_a_failed_teardown() {
    let mut rig = Rig::start().await;
    rig.apply(&cluster("a")).await;
    rig.apply(&cluster("b")).await;
    assert_eq!(rig.remove("a").await, None);
    assert!(!rig.runs("a.coordinator") && !rig.runs("a.worker-0") && rig.runs("b.worker-0"));
    assert!(!rig.path("clusters/a").exists() && !rig.routes.borrow().contains_key("a"));

    fs::write(rig.path("unreachable"), "").unwrap();
    for id in ["b", "neverstarted"] {
        rig.agent.desired.send(DesiredCluster { tombstone: true, ..cluster(id) }).unwrap();
        rig.status(|status| status.phase == Phase::Deleting).await;
    }
    assert!(!rig.runs("b.coordinator") && rig.path("clusters/b/coordinator").exists());
    fs::remove_file(rig.path("unreachable")).unwrap();
    assert_eq!([rig.removal().await, rig.removal().await], [None, None]);
    assert_eq!(fs::read_dir(rig.path("clusters")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_read_location_shares_a_key_with_its_home_until_it_is_removed() {
    let (mut near, mut far) = (Rig::start().await, Rig::start().await);
    let peer = |id, rig: &Rig| Peer {
        cluster: cluster(id).id,
        public_key: key(rig.dir.path()).public_key().into(),
    };
    let (mut home, mut reader) = (cluster("home"), cluster("reader"));
    home.spec.peers.read_locations = vec![peer("reader", &far), peer("other", &far)];
    reader.spec.peers.home =
        Some(Home { peer: peer("home", &near), url: "https://home.test".into() });
    near.apply(&home).await;
    far.apply(&reader).await;

    let (relay, list) = (far.read("reader.coordinator.env"), "clusters/home/read-locations");
    assert!(relay.starts_with("arguments=relay\n") && !relay.contains("db.test"), "{relay}");
    let key = relay.lines().find_map(|line| line.strip_prefix("SYNCLINE_LOCATION_KEY=")).unwrap();
    assert!(near.read(list).starts_with(&format!("reader={key}\n")));
    assert!(near.read("home.coordinator.env").contains(list));
    assert_eq!(near.routes.borrow()["home"].coordinators.len(), 1);
    assert!(far.routes.borrow()["reader"].coordinators.is_empty());

    let coordinator = near.pid("home.coordinator");
    home.spec.peers.read_locations.remove(0);
    near.apply(&DesiredCluster { generation: 2, ..home }).await;
    assert!(near.read(list).starts_with("other=") && !near.read(list).contains(key));
    assert_eq!(near.pid("home.coordinator"), coordinator);

    far.agent.desired.send(DesiredCluster { tombstone: true, ..reader }).unwrap();
    assert_eq!(far.removal().await, None);
    assert!(!far.path("clusters/reader").exists() && !far.path("teardowns").exists());
}

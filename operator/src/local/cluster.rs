//! Makes one cluster's processes match its plan, whenever either changes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use syncline_model::Secret;
use syncline_model::agent::{ClusterReport, DesiredCluster, Observed};
use syncline_model::cluster::{ClusterStatus, Phase};
use syncline_model::routing::{Route, WorkerAddress};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::node::{Node, NodeState};
use super::plan::{self, COORDINATOR, Keys, NodePlan};
use super::{Driver, teardown};
use crate::files::keep_secret;
use crate::status::{self, Health};

const DISK_RETRY: Duration = Duration::from_secs(5);

struct Cluster {
    driver: Arc<Driver>,
    desired: DesiredCluster,
    dir: PathBuf,
    nodes: BTreeMap<String, Running>,
    /// Each ends with its node's name.
    tasks: JoinSet<String>,
    changed: Arc<Notify>,
    reported: Option<Observed>,
}

struct Running {
    plan: NodePlan,
    state: watch::Receiver<NodeState>,
    stop: CancellationToken,
}

/// Returns when the cluster is removed or the driver stops.
pub async fn supervise(driver: Arc<Driver>, mut inbox: watch::Receiver<DesiredCluster>) {
    let desired = inbox.borrow_and_update().clone();
    let stop = driver.stop.clone();
    let mut cluster = Cluster {
        dir: driver.config.data_dir.join(desired.id.as_str()),
        driver,
        desired,
        nodes: BTreeMap::new(),
        tasks: JoinSet::new(),
        changed: Arc::default(),
        reported: None,
    };
    stop.run_until_cancelled(cluster.live(inbox)).await;
    cluster.stop_nodes().await;
}

impl Cluster {
    async fn live(&mut self, mut inbox: watch::Receiver<DesiredCluster>) {
        let keys = loop {
            match load_keys(&self.dir) {
                Ok(keys) => break keys,
                Err(_) if self.desired.tombstone => {
                    return self.finish(Some(teardown::advice(&self.desired, ""))).await;
                }
                Err(error) => {
                    let reason = format!("The location cannot write to its disk: {error}.");
                    self.report_status(Phase::Degraded, Some(reason), 0);
                    tokio::time::sleep(DISK_RETRY).await;
                    self.desired = inbox.borrow_and_update().clone();
                }
            }
        };
        while !self.desired.tombstone {
            self.reconcile(&keys);
            tokio::select! {
                () = self.changed.notified() => {}
                Some(Ok(name)) = self.tasks.join_next() => self.forget(&name).await,
                Ok(()) = inbox.changed() => {
                    let next = inbox.borrow_and_update().clone();
                    let [old, new] = [&self.desired, &next].map(|d| d.secrets.upstream_url.expose());
                    if old != new && !(self.driver.config.same_target)(old, new) {
                        self.leave_old_database(&keys).await;
                    }
                    self.desired = next;
                }
            }
        }
        let leftovers = self.tear_down(&keys).await.err();
        self.finish(leftovers).await;
    }

    /// A node whose plan changed is stopped here, and started by the pass that follows its end.
    fn reconcile(&mut self, keys: &Keys) {
        let coordinator = self.nodes.get(COORDINATOR).filter(|node| !node.stop.is_cancelled());
        let coordinator = coordinator.and_then(|node| node.state.borrow().address);
        let plans = plan::nodes(&self.desired, keys, coordinator);
        for (name, node) in &self.nodes {
            if plans.get(name) != Some(&node.plan) {
                node.stop.cancel();
            }
        }
        for (name, plan) in plans {
            if !self.nodes.contains_key(&name) {
                self.start(name, plan, keys);
            }
        }
        self.publish();
    }

    fn start(&mut self, name: String, plan: NodePlan, keys: &Keys) {
        let (sender, state) = watch::channel(NodeState::default());
        let stop = CancellationToken::new();
        let node = Node {
            driver: self.driver.clone(),
            plan: plan.clone(),
            dir: self.dir.join(&name),
            cluster_key: keys.cluster_key.clone(),
            state: sender,
            changed: self.changed.clone(),
            stop: stop.clone(),
        };
        let run = node.keep_running().instrument(tracing::error_span!("node", %name));
        self.nodes.insert(name.clone(), Running { plan, state, stop });
        self.tasks.spawn(async move {
            run.await;
            name
        });
    }

    /// A worker that is no longer wanted gives its disk back.
    async fn forget(&mut self, name: &str) {
        self.nodes.remove(name);
        if !plan::names(&self.desired).any(|wanted| wanted == name) {
            remove_dir(&self.dir.join(name)).await;
        }
    }

    /// Tells the gateway before the control plane, so that `ready` means reachable.
    fn publish(&mut self) {
        let current = self.nodes.iter().filter(|(_, node)| !node.stop.is_cancelled());
        let mut states: BTreeMap<String, NodeState> =
            current.map(|(name, node)| (name.clone(), node.state.borrow().clone())).collect();
        let coordinator = states.remove(COORDINATOR).unwrap_or_default();
        let ready = states.iter().filter(|(_, state)| state.health.is_ready());
        let workers: Vec<_> = ready
            .filter_map(|(name, state)| {
                Some(WorkerAddress { name: name.clone(), address: state.address?.to_string() })
            })
            .collect();
        let ready_workers = workers.len() as u32;
        self.route_to(workers);

        let workers: Vec<&Health> = states.values().map(|state| &state.health).collect();
        let (phase, reason) = status::summarise(&coordinator.health, &workers);
        self.report_status(phase, reason, ready_workers);
    }

    fn route_to(&self, workers: Vec<WorkerAddress>) {
        let route = Route { workers, ..Route::default() };
        self.driver.config.routes.send_if_modified(|routes| {
            routes.insert(self.desired.id.clone(), route.clone()) != Some(route)
        });
    }

    fn report_status(&mut self, phase: Phase, reason: Option<String>, ready_workers: u32) {
        let observed_generation = self.desired.generation;
        let status = ClusterStatus { phase, reason, observed_generation, ready_workers };
        self.report(Observed::Status(status));
    }

    fn report(&mut self, observed: Observed) {
        if self.reported.replace(observed.clone()).as_ref() != Some(&observed) {
            let id = self.desired.id.clone();
            let _ = self.driver.reports.send(ClusterReport { id, observed });
        }
    }

    /// A slot left there would keep WAL for ever. If the old string no longer connects, the same
    /// database may just have moved, so the nodes keep their data and find out.
    async fn leave_old_database(&mut self, keys: &Keys) {
        if self.tear_down(keys).await.is_err() {
            tracing::warn!(
                "the previous connection string no longer works; if it named another database, \
                 drop this cluster's slot there"
            );
            return;
        }
        for name in plan::names(&self.desired) {
            remove_dir(&self.dir.join(name)).await;
        }
    }

    async fn tear_down(&mut self, keys: &Keys) -> Result<(), String> {
        self.route_to(Vec::new());
        self.stop_nodes().await;
        let dir = self.dir.join(COORDINATOR);
        teardown::run(&self.driver.config.program, &dir, &self.desired, keys).await
    }

    async fn finish(&mut self, leftovers: Option<String>) {
        self.driver.config.routes.send_modify(|routes| drop(routes.remove(&self.desired.id)));
        remove_dir(&self.dir).await;
        match &leftovers {
            Some(advice) => tracing::warn!("{advice}"),
            None => tracing::info!("removed"),
        }
        self.report(Observed::Removed { leftovers });
    }

    /// The coordinator goes last, so that draining workers stay current.
    async fn stop_nodes(&mut self) {
        loop {
            let last = self.nodes.len() == 1;
            let due = self.nodes.iter().filter(|(name, _)| last || *name != COORDINATOR);
            due.for_each(|(_, node)| node.stop.cancel());
            let Some(Ok(name)) = self.tasks.join_next().await else { return };
            self.nodes.remove(&name);
        }
    }
}

fn load_keys(dir: &Path) -> io::Result<Keys> {
    let generate = || Secret::new(Alphanumeric.sample_string(&mut rand::rng(), 43));
    Ok(Keys {
        cluster_key: keep_secret(&dir.join("cluster.key"), generate)?,
        admin_password: keep_secret(&dir.join("admin.password"), generate)?,
    })
}

async fn remove_dir(dir: &Path) {
    match tokio::fs::remove_dir_all(dir).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot remove {}", dir.display());
        }
        _ => {}
    }
}

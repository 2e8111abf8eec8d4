//! Supervises one cluster: asks the rules what to do whenever something changes, and does it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_model::agent::{ClusterReport, DesiredCluster, Event, Observed};
use syncline_model::cluster::{ClusterStatus, Peer, Phase};
use syncline_model::environment::Site;
use syncline_model::routing::{Route, WorkerAddress};
use tokio::sync::{Notify, watch};

use super::diagnostics::Diagnostics;
use super::folder::Folder;
use super::nodes::{Nodes, Plans, remove_dir};
use super::{Driver, plan};
use crate::rules::lifecycle::{Goal, Lifecycle, Order, Slot};
use crate::rules::{self, Decision, Orchestrator, Orders, Role, View};
use crate::{files, random, teardown};

const DISK_RETRY: Duration = Duration::from_secs(5);

struct Cluster {
    driver: Arc<Driver>,
    desired: DesiredCluster,
    /// What `desired` replaced. After a move, it has the previous database's connection string.
    previous: Option<DesiredCluster>,
    folder: Folder,
    /// The read locations that the coordinator's file lists.
    listed: Option<Vec<Peer>>,
    nodes: Nodes,
    orchestrator: Orchestrator,
    lifecycle: Lifecycle,
    diagnostics: Diagnostics,
}

/// When the supervisor looks at its cluster again, unless the desired state changes first.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    OnNodeChange,
    After(Duration),
    OnWakeRequest,
    /// The cluster has been removed.
    Never,
}

/// Returns when the cluster is removed or the driver stops.
pub async fn supervise(
    driver: Arc<Driver>,
    mut updates: watch::Receiver<DesiredCluster>,
    wake: Arc<Notify>,
    diagnostics: Diagnostics,
) {
    let desired = updates.borrow_and_update().clone();
    let stop = driver.stop.clone();
    let dir = driver.config.data_dir.join(desired.id.as_str());
    let folder = Folder::open(dir.clone());
    let mut cluster = Cluster {
        nodes: Nodes::new(driver.clone(), desired.id.clone(), dir, diagnostics.clone()),
        orchestrator: Orchestrator::new(folder.saved()),
        lifecycle: Lifecycle::default(),
        previous: None,
        listed: None,
        folder,
        driver,
        desired,
        diagnostics,
    };
    stop.run_until_cancelled(cluster.run(updates, &wake)).await;
    cluster.nodes.stop().await;
}

impl Cluster {
    async fn run(&mut self, mut updates: watch::Receiver<DesiredCluster>, wake: &Notify) {
        let site = loop {
            match self.folder.load_site(&self.driver.config) {
                Ok(site) => break site,
                Err(_) if self.desired.tombstone => {
                    return self.remove(Some(teardown::leftovers(&self.desired.id, ""))).await;
                }
                Err(error) => {
                    let reason = format!("The location cannot write to its disk: {error}.");
                    self.report_status(self.orchestrator.status(Phase::Degraded, reason));
                    tokio::time::sleep(DISK_RETRY).await;
                    self.desired = updates.borrow_and_update().clone();
                }
            }
        };
        let mut wake_requested = false;
        loop {
            let next = self.reconcile(&site, std::mem::take(&mut wake_requested)).await;
            let delay = match next {
                Next::Never => return,
                Next::After(delay) => Some(delay),
                Next::OnNodeChange | Next::OnWakeRequest => None,
            };
            let may_wake = !self.desired.spec.paused && !self.desired.tombstone;
            tokio::select! {
                ended = self.nodes.next_change(), if next == Next::OnNodeChange => {
                    if let Some(place) = ended {
                        self.nodes.forget(place).await;
                    }
                }
                () = wake.notified(), if may_wake => wake_requested = true,
                () = tokio::time::sleep(delay.unwrap_or_default()), if delay.is_some() => {}
                Ok(()) = updates.changed() => {
                    let update = updates.borrow_and_update().clone();
                    self.previous = Some(std::mem::replace(&mut self.desired, update));
                }
                // The driver is stopping.
                else => return,
            }
        }
    }

    /// Carries out the rules' orders until there is something to wait for.
    async fn reconcile(&mut self, site: &Site, wake_requested: bool) -> Next {
        self.list_read_locations();
        let plans = self.nodes.plans(&self.desired, site, self.orchestrator.saved.coordinator);
        let nodes = self.nodes.describe(&plans);
        let orders = self.decide(&nodes, wake_requested);
        let goal = match &orders {
            _ if self.desired.tombstone => Goal::Delete,
            Some(orders) if !orders.dormant => Goal::Run,
            _ => Goal::Pause,
        };
        let slot = self.folder.slot(&self.desired);
        loop {
            match self.lifecycle.next(Instant::now(), goal, slot) {
                Order::StopNodes => {
                    self.route_to(Vec::new());
                    self.diagnostics.set_nodes(&site.cluster_key, []);
                    self.nodes.stop().await;
                    self.lifecycle.nodes_stopped();
                }
                Order::TearDown => {
                    let result = self.tear_down(site, slot).await;
                    self.lifecycle.torn_down(result);
                }
                Order::Detach { leftovers } => {
                    // If the previous address does not answer, the same database may just have
                    // moved, slot and all. So the nodes keep their replicas, and find out.
                    if leftovers.is_none() {
                        self.nodes.remove_disks().await;
                        self.folder.record_no_slot();
                    } else {
                        self.folder.record_slot(&self.desired);
                    }
                    self.lifecycle.detached();
                }
                Order::Retry { phase, reason, after } => {
                    self.report_status(self.orchestrator.status(phase, reason));
                    return Next::After(after);
                }
                Order::FinishMove { leftovers } => {
                    if let Some(message) = leftovers {
                        tracing::warn!("{message}");
                        self.report_event("leftovers", message);
                    }
                    return Next::After(Duration::ZERO);
                }
                Order::Serve => {
                    if let Some(orders) = orders {
                        self.serve(orders, &nodes, &plans, site);
                    }
                    return Next::OnNodeChange;
                }
                Order::StayPaused => {
                    let reason = "Resume the cluster to sync again.";
                    let paused = || self.orchestrator.status(Phase::Paused, reason);
                    self.route_to(Vec::new());
                    self.report_status(orders.map_or_else(paused, |asleep| asleep.status));
                    return Next::OnWakeRequest;
                }
                Order::Remove { leftovers } => {
                    self.remove(leftovers).await;
                    return Next::Never;
                }
            }
        }
    }

    /// Tells the coordinator who may follow it, which needs no restart.
    fn list_read_locations(&mut self) {
        let (config, wanted) = (&self.driver.config, &self.desired.spec.peers.read_locations);
        if self.listed.as_ref() == Some(wanted) {
            return;
        }
        let path = plan::access_file(config, &self.desired);
        // Removing it works on a full disk too, so nobody keeps access that has ended.
        let remove = || {
            std::fs::remove_file(&path)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
        };
        let written = match wanted.is_empty() {
            true => remove(),
            false => {
                files::replace(&path, config.key.access_list(&self.desired.id, wanted).expose())
                    .inspect_err(|_| drop(remove()))
            }
        };
        let written =
            written.inspect_err(|error| tracing::warn!(%error, "cannot list the read locations"));
        self.listed = written.is_ok().then(|| wanted.clone());
    }

    /// Asks which nodes should run, and stores what was decided. Returns `None` if the cluster's
    /// owner has paused or deleted it.
    fn decide(&mut self, nodes: &[rules::Node], wake_requested: bool) -> Option<Orders> {
        let (spec, release) = (&self.desired.spec, &plan::release(&self.desired));
        let before = self.orchestrator.saved.clone();
        let orders = if self.desired.tombstone || spec.paused {
            self.orchestrator.pause(release);
            None
        } else {
            Some(self.orchestrator.step(&View {
                now: Instant::now(),
                spec,
                release,
                nodes,
                wake_requested,
                storage_gib: None,
                connections_per_worker: self.driver.config.connections_per_worker,
            }))
        };
        if self.orchestrator.saved != before {
            self.folder.save(&self.orchestrator.saved);
        }
        let orders = orders?;
        for Decision { kind, message } in &orders.decisions {
            tracing::info!("{message}");
            self.report_event(kind, message.clone());
        }
        if let Some(event) = &orders.recopy {
            self.send(Observed::Event(event.clone()));
        }
        Some(orders)
    }

    fn serve(&mut self, orders: Orders, nodes: &[rules::Node], plans: &Plans, site: &Site) {
        self.folder.record_slot(&self.desired);
        self.nodes.apply(&orders, plans, site);
        // The gateway hears before the control plane, so that `ready` means reachable.
        self.route_to(self.nodes.ready_workers());
        self.report_status(orders.status);
        for node in nodes.iter().filter(|it| orders.replace.contains(&(it.role, it.ordinal))) {
            self.report_event("node_replaced", node.why_replaced());
        }
    }

    async fn tear_down(&self, site: &Site, slot: Slot) -> Result<(), String> {
        if self.desired.spec.is_read_location() {
            return Ok(());
        }
        // Connection strings are not stored, so a move while the driver was down has lost its own.
        let desired = match slot {
            Slot::InPreviousDatabase => self.previous.as_ref(),
            Slot::InCurrentDatabase | Slot::Nowhere => Some(&self.desired),
        };
        let unknown = || teardown::leftovers(&self.desired.id, "");
        let coordinator = plan::name((Role::Coordinator, self.orchestrator.saved.coordinator));
        let (dir, log) = (self.folder.path().join(coordinator), self.diagnostics.log("teardown"));
        let program = &self.driver.config.program;
        super::teardown::run(program, &dir, desired.ok_or_else(unknown)?, site, log).await
    }

    async fn remove(&mut self, leftovers: Option<String>) {
        self.driver.config.routes.send_modify(|routes| drop(routes.remove(&self.desired.id)));
        remove_dir(self.folder.path()).await;
        match &leftovers {
            Some(leftovers) => tracing::warn!("{leftovers}"),
            None => tracing::info!("removed"),
        }
        self.send(Observed::Removed { leftovers });
    }

    fn route_to(&self, workers: Vec<WorkerAddress>) {
        let domains = self.desired.spec.domains.iter().map(|domain| domain.name.clone()).collect();
        let sleeps = self.desired.spec.may_sleep() && !self.desired.tombstone;
        let spreading = self.orchestrator.saved.spreading;
        let is_followed = !self.desired.spec.peers.read_locations.is_empty();
        let coordinators = if is_followed { self.nodes.coordinators() } else { Vec::new() };
        let route = Route { workers, coordinators, domains, sleeps, spreading, ..Route::default() };
        self.driver.config.routes.send_if_modified(|routes| {
            routes.insert(self.desired.id.clone(), route.clone()) != Some(route)
        });
    }

    fn report_event(&self, kind: &str, message: String) {
        self.send(Observed::Event(Event { key: random::id(), kind: kind.into(), message }));
    }

    fn report_status(&self, status: ClusterStatus) {
        let observed_generation = self.desired.generation;
        self.send(Observed::Status(ClusterStatus { observed_generation, ..status }.into()));
    }

    fn send(&self, observed: Observed) {
        let _ = self.driver.reports.send(ClusterReport { id: self.desired.id.clone(), observed });
    }
}

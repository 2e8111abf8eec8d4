//! A cluster's processes: describes them to the rules, and carries out the rules' orders.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use syncline_model::agent::DesiredCluster;
use syncline_model::cluster::ClusterId;
use syncline_model::environment::Site;
use syncline_model::routing::WorkerAddress;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Driver;
use super::diagnostics::Diagnostics;
use super::node::{Node, NodeState};
use super::plan::{self, NodePlan, Place};
use crate::random;
use crate::rules::{self, Orders, Role};

pub struct Nodes {
    driver: Arc<Driver>,
    cluster: ClusterId,
    dir: PathBuf,
    diagnostics: Diagnostics,
    running: BTreeMap<Place, Running>,
    /// The task that runs each node, which returns that node's role and ordinal.
    tasks: JoinSet<Place>,
    changed: Arc<Notify>,
    /// Where each coordinator listens, or last did. Its successor takes the same port, so that
    /// the workers need not restart.
    addresses: BTreeMap<u32, SocketAddr>,
}

struct Running {
    instance: String,
    plan: NodePlan,
    state: watch::Receiver<NodeState>,
    stop: CancellationToken,
    keeps_disk: bool,
    spare: Arc<AtomicBool>,
}

/// What each role should run. Workers can run once their coordinator has an address.
pub struct Plans {
    coordinator: NodePlan,
    worker: Option<NodePlan>,
}

impl Plans {
    fn of(&self, role: Role) -> Option<&NodePlan> {
        match role {
            Role::Coordinator => Some(&self.coordinator),
            Role::Worker => self.worker.as_ref(),
        }
    }
}

impl Nodes {
    pub fn new(
        driver: Arc<Driver>,
        cluster: ClusterId,
        dir: PathBuf,
        diagnostics: Diagnostics,
    ) -> Self {
        let (running, tasks, changed, addresses) = Default::default();
        Self { driver, cluster, dir, diagnostics, running, tasks, changed, addresses }
    }

    /// What each role should run now. New workers follow the coordinator `main`,
    /// unless the other coordinator is the one that will stay.
    pub fn plans(&mut self, desired: &DesiredCluster, site: &Site, main: u32) -> Plans {
        let at = |ordinal| self.running.get(&(Role::Coordinator, ordinal));
        let address = |ordinal| Some((ordinal, at(ordinal)?.state.borrow().address?));
        self.addresses.extend([0, 1].into_iter().filter_map(address));
        if desired.spec.standby {
            // Each needs the other's address before either starts.
            let missing = [0, 1].into_iter().filter(|it| !self.addresses.contains_key(it));
            let free = missing
                .filter_map(|it| Some((it, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?)));
            for (ordinal, listener) in Vec::from_iter(free) {
                self.addresses.extend(listener.local_addr().map(|address| (ordinal, address)));
            }
            let pair = Vec::from_iter(self.addresses.values().copied());
            let coordinator = plan::coordinator(&self.driver.config, desired, site, Some(&pair));
            return Plans { worker: Some(plan::worker(desired, site, &pair)), coordinator };
        }
        let coordinator = plan::coordinator(&self.driver.config, desired, site, None);
        let stays = |&ordinal: &u32| {
            at(ordinal).is_some_and(|node| node.plan == coordinator && !node.stop.is_cancelled())
        };
        let followed = [main, 1 - main].into_iter().find(stays);
        let address = followed.and_then(|it| self.addresses.get(&it)).or(self.addresses.get(&main));
        Plans { worker: address.map(|&at| plan::worker(desired, site, &[at])), coordinator }
    }

    pub fn describe(&self, plans: &Plans) -> Vec<rules::Node> {
        let describe = |(&(role, ordinal), node): (&Place, &Running)| {
            let NodeState { health, restarts, .. } = node.state.borrow().clone();
            rules::Node {
                role,
                ordinal,
                instance: node.instance.clone(),
                release: node.plan.release.clone(),
                current: plans.of(role) == Some(&node.plan),
                ready: health.is_ready(),
                leaving: node.stop.is_cancelled(),
                evicted: false,
                symptom: None,
                restarts,
                health,
            }
        };
        self.running.iter().map(describe).collect()
    }

    /// Starts and stops nodes. One that is replaced is only stopped here: the call that follows its
    /// exit starts it again.
    pub fn apply(&mut self, orders: &Orders, plans: &Plans, site: &Site) {
        for (&(role, ordinal), node) in &mut self.running {
            node.keeps_disk = orders.keeps_volume(role, ordinal);
            if !orders.wants(role, ordinal) || orders.replace.contains(&(role, ordinal)) {
                node.stop.cancel();
            } else if !node.stop.is_cancelled() {
                node.spare.store(orders.is_spare(role, ordinal), Ordering::Relaxed);
            }
        }
        let coordinators = orders.coordinators.clone().map(|ordinal| (Role::Coordinator, ordinal));
        for place in coordinators.chain((0..orders.workers).map(|ordinal| (Role::Worker, ordinal)))
        {
            if let Some(plan) = plans.of(place.0).filter(|_| !self.running.contains_key(&place)) {
                let fallback = orders.fallback.as_ref().filter(|_| place.0 == Role::Worker);
                let release = fallback.unwrap_or(&plan.release).clone();
                let plan = NodePlan { release, ..plan.clone() };
                self.start(place, plan, site, orders.is_spare(place.0, place.1));
            }
        }
        let addresses = self.staying().filter_map(|(at, it)| Some((plan::name(at), it.address?)));
        self.diagnostics.set_nodes(&site.cluster_key, addresses);
    }

    pub fn ready_workers(&self) -> Vec<WorkerAddress> {
        let ready = self.staying().filter(|(at, it)| at.0 == Role::Worker && it.health.is_ready());
        let address = |(place, state): (Place, NodeState)| {
            Some(WorkerAddress::new(plan::name(place), state.address?.to_string()))
        };
        ready.filter_map(address).collect()
    }

    /// Where the coordinators listen.
    pub fn coordinators(&self) -> Vec<String> {
        let coordinators = self.staying().filter(|(at, _)| at.0 == Role::Coordinator);
        coordinators.filter_map(|(_, state)| Some(state.address?.to_string())).collect()
    }

    fn staying(&self) -> impl Iterator<Item = (Place, NodeState)> {
        let staying = self.running.iter().filter(|(_, node)| !node.stop.is_cancelled());
        staying.map(|(&place, node)| (place, node.state.borrow().clone()))
    }

    fn start(&mut self, place: Place, plan: NodePlan, site: &Site, spare: bool) {
        let spare = Arc::new(AtomicBool::new(spare));
        let name = plan::name(place);
        let (sender, state) = watch::channel(NodeState::default());
        let stop = CancellationToken::new();
        let last = self.addresses.get(&place.1).filter(|_| place.0 == Role::Coordinator);
        let node = Node {
            driver: self.driver.clone(),
            cluster: self.cluster.clone(),
            spare: spare.clone(),
            plan: plan.clone(),
            dir: self.dir.join(&name),
            cluster_key: site.cluster_key.clone(),
            log: self.diagnostics.log(&name),
            port: last.map_or(0, SocketAddr::port),
            state: sender,
            changed: self.changed.clone(),
            stop: stop.clone(),
        };
        let run = node.keep_running().instrument(tracing::error_span!("node", %name));
        let instance = random::id();
        self.running
            .insert(place, Running { instance, plan, state, stop, keeps_disk: true, spare });
        self.tasks.spawn(async move {
            run.await;
            place
        });
    }

    /// Resolves when a node's state has changed, or with the place of one that has ended.
    pub async fn next_change(&mut self) -> Option<Place> {
        tokio::select! {
            () = self.changed.notified() => None,
            Some(Ok(place)) = self.tasks.join_next() => Some(place),
        }
    }

    /// Forgets a node that has exited, and deletes its folder unless that is still wanted.
    pub async fn forget(&mut self, place: Place) {
        if self.running.remove(&place).is_some_and(|node| !node.keeps_disk) {
            remove_dir(&self.dir.join(plan::name(place))).await;
        }
    }

    /// Stops every node. Coordinators go last, so that draining workers stay current.
    pub async fn stop(&mut self) {
        loop {
            let last = self.running.keys().all(|(role, _)| *role == Role::Coordinator);
            let due = self.running.iter().filter(|((role, _), _)| last || *role == Role::Worker);
            due.for_each(|(_, node)| node.stop.cancel());
            let Some(Ok(place)) = self.tasks.join_next().await else { break };
            self.forget(place).await;
        }
        self.addresses.clear();
    }

    /// Deletes every node's folder, which is every subfolder of the cluster's.
    pub async fn remove_disks(&self) {
        for entry in std::fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if entry.path().is_dir() {
                remove_dir(&entry.path()).await;
            }
        }
    }
}

pub async fn remove_dir(dir: &Path) {
    match tokio::fs::remove_dir_all(dir).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot remove {}", dir.display());
        }
        _ => {}
    }
}

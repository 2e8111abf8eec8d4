//! Which processes a cluster needs, and with what settings. No I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use syncline_model::agent::DesiredCluster;
use syncline_model::environment::{Env, Role, Site, environment};

pub const COORDINATOR: &str = "coordinator";

/// A process is restarted when its plan changes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePlan {
    /// The subcommand.
    pub role: &'static str,
    pub env: Env,
}

/// By name. Workers join the plan once the coordinator has an address.
pub fn nodes(
    desired: &DesiredCluster,
    site: &Site,
    coordinator: Option<SocketAddr>,
) -> BTreeMap<String, NodePlan> {
    let reader = node("coordinator", desired, site, Role::Coordinator);
    let mut nodes = BTreeMap::from([(COORDINATOR.into(), reader)]);
    if let Some(address) = coordinator {
        let coordinator_url = &format!("http://{address}");
        let worker = node("worker", desired, site, Role::Worker { coordinator_url });
        nodes.extend(worker_names(desired).map(|name| (name, worker.clone())));
    }
    nodes
}

pub fn teardown(desired: &DesiredCluster, site: &Site) -> NodePlan {
    node("teardown", desired, site, Role::Coordinator)
}

fn node(command: &'static str, desired: &DesiredCluster, site: &Site, role: Role) -> NodePlan {
    let env = environment(&desired.id, &desired.spec, &desired.secrets, site, role);
    NodePlan { role: command, env }
}

/// Of every node that the cluster has once it is up.
pub fn names(desired: &DesiredCluster) -> impl Iterator<Item = String> + use<> {
    worker_names(desired).chain([COORDINATOR.into()])
}

fn worker_names(desired: &DesiredCluster) -> impl Iterator<Item = String> + use<> {
    (0..desired.spec.workers.min.max(1)).map(|n| format!("worker-{n}"))
}

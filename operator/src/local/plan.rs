//! Which processes a cluster needs, and with what settings. No I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use syncline_model::Secret;
use syncline_model::agent::DesiredCluster;

pub const COORDINATOR: &str = "coordinator";

/// A process is restarted when its plan changes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePlan {
    /// The subcommand.
    pub role: &'static str,
    pub env: Env,
}

/// Settings travel in the environment, because anyone can read a process's arguments.
pub type Env = BTreeMap<&'static str, Secret>;

/// Made by the location, and never sent to the control plane.
pub struct Keys {
    pub cluster_key: Secret,
    pub admin_password: Secret,
}

/// By name. Workers join the plan once the coordinator has an address.
pub fn nodes(
    desired: &DesiredCluster,
    keys: &Keys,
    coordinator: Option<SocketAddr>,
) -> BTreeMap<String, NodePlan> {
    let mut env = environment(desired, keys);
    let mut nodes =
        BTreeMap::from([(COORDINATOR.into(), NodePlan { role: "coordinator", env: env.clone() })]);
    if let Some(address) = coordinator {
        env.insert("SYNCLINE_COORDINATOR_URL", Secret::new(format!("http://{address}")));
        let worker = NodePlan { role: "worker", env };
        nodes.extend(worker_names(desired).map(|name| (name, worker.clone())));
    }
    nodes
}

/// Of every node that the cluster has once it is up.
pub fn names(desired: &DesiredCluster) -> impl Iterator<Item = String> + use<> {
    worker_names(desired).chain([COORDINATOR.into()])
}

fn worker_names(desired: &DesiredCluster) -> impl Iterator<Item = String> + use<> {
    (0..desired.spec.workers.min.max(1)).map(|n| format!("worker-{n}"))
}

pub fn environment(desired: &DesiredCluster, keys: &Keys) -> Env {
    let spec = &desired.spec;
    let forward_cookies = spec.forward_cookies.to_string();
    let settings = [
        ("SYNCLINE_CLUSTER_ID", desired.id.as_str()),
        ("SYNCLINE_CLUSTER_KEY", keys.cluster_key.expose()),
        ("ZERO_ADMIN_PASSWORD", keys.admin_password.expose()),
        ("ZERO_UPSTREAM_DB", desired.secrets.upstream_url.expose()),
        ("ZERO_APP_ID", &spec.app_id),
        ("ZERO_APP_PUBLICATIONS", &spec.publications.join(",")),
        ("ZERO_QUERY_URL", &spec.query_url),
        ("ZERO_MUTATE_URL", &spec.mutate_url),
        ("ZERO_QUERY_FORWARD_COOKIES", &forward_cookies),
        ("ZERO_MUTATE_FORWARD_COOKIES", &forward_cookies),
    ];
    let set = settings.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| (name, Secret::new(value))).collect()
}

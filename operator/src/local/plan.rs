//! Which processes a cluster needs, and with what settings. No I/O.

use std::collections::BTreeMap;

use syncline_model::Secret;
use syncline_model::agent::DesiredCluster;

/// The node that reads Postgres. Here it also serves the clients.
pub const COORDINATOR: &str = "engine";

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

/// By name.
pub fn nodes(desired: &DesiredCluster, keys: &Keys) -> BTreeMap<String, NodePlan> {
    let engine = NodePlan { role: "engine", env: environment(desired, keys) };
    BTreeMap::from([(COORDINATOR.into(), engine)])
}

/// Of every node that the cluster has once it is up.
pub fn names(_: &DesiredCluster) -> impl Iterator<Item = String> + use<> {
    [COORDINATOR.into()].into_iter()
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

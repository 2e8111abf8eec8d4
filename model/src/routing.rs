//! Where a gateway sends each cluster's connections.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::ClusterId;

pub type Routes = BTreeMap<ClusterId, Route>;

/// On a request from a gateway or an operator: the cluster that it is for, as that cluster's id or
/// fingerprint. A node of any other cluster answers 421.
pub const CLUSTER_HEADER: &str = "syncline-cluster";
/// On a request from a gateway: the address of the client that sent it.
pub const CLIENT_HEADER: &str = "syncline-client";
/// On a node's reply to `/readyz`: its [`Announcement`], as JSON.
pub const ANNOUNCEMENT_HEADER: &str = "syncline-node";

/// The default limit for each worker, which is above what any size of worker is meant to carry.
const CONNECTIONS_PER_WORKER: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// The host names that reach the cluster. If there are none, `/<id>` reaches it.
    pub hosts: Vec<String>,
    /// Custom domains, which reach the cluster too. One never displaces another cluster's host.
    pub domains: Vec<String>,
    /// In a routes file, the `SYNCLINE_CLUSTER_ID` that its workers must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The workers that are ready.
    pub workers: Vec<WorkerAddress>,
    /// The coordinators, as `host:port`, if relays in other locations follow them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub coordinators: Vec<String>,
    /// The most connections through one gateway, counting those that wait for a worker.
    pub max_connections: Option<usize>,
    /// Whether it may be without workers until the gateway says that a client is waiting.
    #[serde(skip)]
    pub sleeps: bool,
    /// While set, connected clients move to the worker that they would be given now.
    #[serde(skip)]
    pub spreading: bool,
}

impl Route {
    pub fn connection_limit(&self) -> usize {
        self.max_connections.unwrap_or(CONNECTIONS_PER_WORKER * self.workers.len().max(1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerAddress {
    /// The worker's name. It outlasts a restart, so that the same clients come back to the worker.
    pub name: String,
    /// `host:port`.
    pub address: String,
    /// What requests call the worker's cluster, where the route's name may not be its id.
    #[serde(skip)]
    pub fingerprint: Option<String>,
}

impl WorkerAddress {
    pub fn new(name: String, address: String) -> Self {
        Self { name, address, fingerprint: None }
    }
}

/// What a node tells a gateway about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub identity: Identity,
    /// Present on a node that follows a coordinator and has a replica.
    pub freshness: Option<Freshness>,
}

/// Which cluster a node belongs to. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster_id: String,
    /// A hash of the id and the cluster key, which tells clusters with the same id apart.
    pub fingerprint: String,
    /// A hash of the app's endpoints, by which a cluster is known again after its key has changed.
    pub app: String,
}

impl Identity {
    pub fn new(cluster_id: &str, cluster_key: &str, endpoints: &[&str]) -> Self {
        let hash = |purpose, parts: &[&str]| {
            let hash = blake3::derive_key(purpose, parts.join("\n").as_bytes());
            // Longer than any cluster id, so that it cannot be taken for one.
            blake3::Hash::from(hash).to_hex()[..40].to_owned()
        };
        Self {
            cluster_id: cluster_id.into(),
            fingerprint: hash("syncline cluster fingerprint", &[cluster_id, cluster_key]),
            app: hash("syncline app fingerprint", endpoints),
        }
    }

    /// Whether a request with this [`CLUSTER_HEADER`] is for this cluster.
    pub fn answers_to(&self, name: &[u8]) -> bool {
        name == self.cluster_id.as_bytes() || name == self.fingerprint.as_bytes()
    }
}

/// How current a worker's replica is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freshness {
    pub epoch: u64,
    pub version: u64,
    /// The time since it last knew that it had caught up with its coordinator. Absent if it has not
    /// caught up since it started.
    pub age_ms: Option<u64>,
}

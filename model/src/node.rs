//! What one process of a cluster says about itself, at `GET /status`.

use serde::{Deserialize, Serialize};

use crate::replication::ReplicationStatus;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub version: String,
    /// Whether the node does its job: a worker takes clients, a coordinator takes workers.
    pub ready: bool,
    /// Present on a node that reads Postgres.
    pub replication: Option<ReplicationStatus>,
    /// Present on a node that serves clients.
    pub serving: Option<ServingStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServingStatus {
    pub connections: u64,
    /// Since the process started.
    pub sent_bytes: u64,
    /// How long a worker has been without its coordinator.
    pub stale_seconds: Option<u64>,
    pub stale_reason: Option<String>,
    /// The app's endpoints whose recent calls all failed.
    pub failing_endpoints: Vec<EndpointFailure>,
    /// Tables and columns that recent clients' schemas named but the replica lacks.
    pub unsatisfied_schema: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointFailure {
    /// `query` or `mutate`.
    pub endpoint: String,
    /// The last HTTP status, if there was a reply.
    pub status: Option<u16>,
    pub failures: u64,
}

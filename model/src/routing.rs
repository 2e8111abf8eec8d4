//! Where a gateway sends each cluster's connections.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::ClusterId;

pub type Routes = BTreeMap<ClusterId, Route>;

/// Above what any size of worker is meant to carry.
const CONNECTIONS_PER_WORKER: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// The host names that reach the cluster. If there are none, `/<id>` reaches it.
    pub hosts: Vec<String>,
    /// Its owner's own names for it, which work besides and never displace another's host.
    pub domains: Vec<String>,
    /// The ready ones.
    pub workers: Vec<WorkerAddress>,
    /// Through one gateway, counting those that wait for a worker.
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
    /// Outlasts a restart, so that the same clients come back to the worker.
    pub name: String,
    /// `host:port`.
    pub address: String,
}

//! What one process of a cluster says about itself, at `GET /status`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::replication::ReplicationStatus;
use crate::usage::Usage;

/// The status with which a node exits when its disk has failed, which is `EX_IOERR`.
pub const DISK_FAILED_STATUS: u8 = 74;

/// The bearer token with which an operator asks. It travels in the clear, so it is not the key.
pub fn status_token(cluster_key: &str) -> String {
    let token = blake3::derive_key("syncline status token", cluster_key.as_bytes());
    blake3::Hash::from(token).to_string()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub version: String,
    /// The link's protocol and the replica's format. A worker follows only a coordinator that has
    /// the same.
    pub link: String,
    /// Whether the node does its job: a worker takes clients, a coordinator takes workers.
    pub ready: bool,
    /// Present on a node that reads Postgres, and on a relay.
    pub replication: Option<ReplicationStatus>,
    /// Present on a node that serves clients.
    pub serving: Option<ServingStatus>,
    pub relay: Option<RelayStatus>,
    /// On a coordinator, the locations that may follow it.
    pub read_locations: Vec<ReadLocationLink>,
    pub usage: Usage,
    pub load: Load,
}

/// What a read location's relay says of its link to the coordinator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RelayStatus {
    /// How long it has been without the coordinator, or behind it.
    pub stale_seconds: Option<u64>,
    pub max_stale_seconds: u64,
    /// Whether it has been stale for longer than that, so that its workers serve nobody.
    pub expired: bool,
    /// This and the next are compressed bytes, since the process started.
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// What a coordinator says of its link to a read location.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadLocationLink {
    pub name: String,
    /// Whether its relay is taking the log or a snapshot.
    pub connected: bool,
    /// How long the relay took to confirm the end of the log, or has taken so far.
    pub lag_ms: Option<u64>,
    /// This and the next are compressed bytes, since the process started.
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// What the process takes of its machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// CPU time since the process started.
    pub cpu_ms: u64,
    /// Resident memory.
    pub memory_bytes: u64,
    /// The space in use on the volume that holds its data.
    pub disk_used_bytes: u64,
    pub disk_total_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServingStatus {
    pub connections: u64,
    /// Bytes sent to clients. This and the next five count from the start of the process.
    pub sent_bytes: u64,
    pub connections_accepted: u64,
    /// Connections ended with an error. Sending a client elsewhere is none.
    pub client_errors: u64,
    pub pokes: u64,
    /// The pokes that carried a commit, and their time from Postgres to the socket, added up.
    pub deliveries: u64,
    pub delivery_micros: u64,
    /// How long a worker has been without its coordinator.
    pub stale_seconds: Option<u64>,
    pub stale_reason: Option<String>,
    /// The app's endpoints that fail for most of their recent users.
    pub failing_endpoints: Vec<EndpointFailure>,
    /// Present while most of those who connect are refused.
    pub failing_connections: Option<Trouble>,
    /// The last time that a client was turned away for something that the app's owner can mend.
    pub last_refusal: Option<Trouble>,
    pub clients: Vec<ClientVersion>,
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
    /// Missing from a node of 0.1.0.
    pub trouble: Option<Trouble>,
}

/// Something that went wrong for clients, in our own words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trouble {
    pub message: String,
    /// When it happened, or began.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

/// The clients that speak one version of Zero's protocol, which is all that they say of themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ClientVersion {
    pub protocol: u32,
    /// The releases of `@rocicorp/zero` that speak it.
    pub releases: String,
    pub refused: bool,
    /// How often one has connected, or tried to, since the workers started.
    pub connections: u64,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen_at: Timestamp,
}

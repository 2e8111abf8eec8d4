//! How a cluster's copy of the customer's database is doing. It holds our own words, names and
//! counters, never text from Postgres.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicationStatus {
    pub phase: ReplicationPhase,
    /// What stands in the way, most serious first.
    pub problems: Vec<Problem>,
    pub lag_ms: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
    /// Present while tables are being copied.
    pub copy: Option<CopyProgress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicationPhase {
    #[default]
    Connecting,
    /// The first copy: there is nothing to serve yet.
    Copying,
    Streaming,
    /// Not advancing, for the first reason in `problems`.
    Stalled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    /// Stable, in snake case.
    pub code: String,
    /// Whether it stops all syncing.
    pub blocking: bool,
    pub message: String,
    /// The SQL or setting that fixes it.
    pub fix: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyProgress {
    pub rows: u64,
    pub bytes: u64,
    pub estimated_rows: Option<u64>,
    pub seconds_left: Option<u64>,
}

//! How a cluster's copy of the customer's database is doing. It holds our own words, names and
//! counters, never text from Postgres.

use serde::{Deserialize, Serialize};

/// The code of the problem that a database has no table to sync.
pub const NOTHING_TO_SYNC: &str = "nothing_to_sync";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicationStatus {
    pub phase: ReplicationPhase,
    /// What stands in the way, most serious first.
    pub problems: Vec<Problem>,
    /// How long the last heartbeat took from Postgres to the replica, or has taken so far.
    pub lag_ms: Option<u64>,
    pub slot: Option<String>,
    pub retained_wal_bytes: Option<u64>,
    /// How much more WAL the slot may retain before it is given up.
    pub wal_headroom_bytes: Option<u64>,
    /// Present while tables are being copied.
    pub copy: Option<CopyProgress>,
    pub tables: Vec<TableStatus>,
    pub not_synced: Vec<NotSynced>,
    /// Each listed view, whatever its state. Views are not among `tables`.
    pub views: Vec<ViewStatus>,
    /// Why every table was last copied again, if that has happened since the process started.
    pub last_recopy: Option<Problem>,
    pub counters: ReplicationCounters,
    /// Present on both coordinators of a cluster with a standby.
    pub failover: Option<FailoverStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailoverStatus {
    /// Whether this is the coordinator that reads Postgres.
    pub active: bool,
    /// Whether the standby is in step, and would take over.
    pub ready: bool,
}

impl ReplicationStatus {
    pub fn is_ready_standby(&self) -> bool {
        self.failover == Some(FailoverStatus { active: false, ready: true })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicationPhase {
    #[default]
    Connecting,
    /// Every table is being copied. Older data is served meanwhile, if there is any.
    Copying,
    Streaming,
    /// Not advancing, for the first reason in `problems`.
    Stalled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = Advice)]
pub struct Problem {
    /// Stable, in snake case.
    pub code: String,
    /// Whether it stops all syncing.
    pub blocking: bool,
    pub message: String,
    /// SQL that fixes it and runs as it stands, or else what to change and where.
    pub fix: Option<String>,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, " Fix: {fix}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct CopyProgress {
    pub rows: u64,
    pub bytes: u64,
    pub estimated_rows: Option<u64>,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct TableStatus {
    pub name: String,
    pub rows: u64,
    /// The size of its rows in the replica, without indexes and history.
    pub bytes: u64,
    /// Columns that clients do not get, because of their type or because they are generated.
    pub skipped_columns: Vec<String>,
    /// Whether a new copy is about to replace this one.
    pub repairing: bool,
    /// When a comparison with Postgres last found no difference.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub verified_at: Option<jiff::Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct NotSynced {
    pub table: String,
    /// Stable, in snake case.
    pub code: String,
    pub reason: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct ViewStatus {
    pub name: String,
    pub state: ViewState,
    /// Why it is refused or has failed, with a rewrite where there is one.
    pub problem: Option<Problem>,
    /// The columns that were inferred to identify a row. They are its primary key in a Zero schema.
    pub key: Vec<String>,
    /// The tables that it reads, directly or through other views.
    pub tables: Vec<String>,
    pub rows: u64,
    /// The size in the replica of its rows, and of the state that keeps them up to date.
    pub bytes: u64,
    /// How many changed rows of its tables it has followed since the coordinator started.
    pub changes: u64,
    /// The time that following those took.
    pub micros: u64,
    /// When a comparison with Postgres last found no difference.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub verified_at: Option<jiff::Timestamp>,
}

impl ViewStatus {
    /// What it adds to a write of one row, on average.
    pub fn micros_per_change(&self) -> Option<f64> {
        (self.changes > 0).then(|| self.micros as f64 / self.changes as f64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ViewState {
    /// Its rows are being computed, and its readers wait.
    #[default]
    Building,
    /// It changes with each transaction.
    Live,
    /// Its definition cannot be kept equal to Postgres, so it is not synced.
    Refused,
    /// Its rows raise an error or pass a limit. Its queries fail until they no longer do.
    Failed,
}

impl ViewState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Building => "building",
            Self::Live => "live",
            Self::Refused => "refused",
            Self::Failed => "failed",
        }
    }
}

/// Totals since the process started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicationCounters {
    /// Upstream transactions that changed synced tables.
    pub transactions: u64,
    pub row_changes: u64,
    /// Tables copied, for any reason.
    pub table_copies: u64,
    /// Copies abandoned so that the customer's DDL could proceed.
    pub yielded_copies: u64,
    /// Times that the stream could not be continued, so every table was copied again.
    pub recopies: u64,
    /// Attempts to replicate that ended in an error.
    pub failures: u64,
    pub slots_given_up: u64,
    pub verified_rows: u64,
    /// Rows that verification found to differ from Postgres.
    pub verification_differences: u64,
}

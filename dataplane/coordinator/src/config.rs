use std::path::PathBuf;
use std::time::Duration;

use syncline_upstream::{ConnectOptions, Scope};

/// Connections to Postgres other than those of copies: the stream, its DDL barrier, the catalog and
/// heartbeats, the WAL guard, and three that come and go: for the publication, client schemas and
/// verification.
const CONNECTIONS_BESIDES_COPIES: usize = 7;

/// The replica's one writer could not keep up with more copies than this.
const MAX_PARALLEL_COPIES: usize = 4;

#[derive(Clone, Debug)]
pub struct Config {
    pub upstream: ConnectOptions,
    /// The id that names the cluster's slots and publication: `[a-z0-9_]{1,32}`.
    pub cluster_id: String,
    pub app_id: String,
    pub shard: u32,
    /// The customer's publications. With none, we publish the tables in `public`.
    pub publications: Vec<String>,
    /// The names of the views to sync.
    pub views: Vec<String>,
    /// The most that one view's rows and state may take in the replica.
    pub view_limit_bytes: u64,
    /// The folder that holds the replicas, each in `replica-<epoch>`.
    pub data_dir: PathBuf,
    /// The most connections to Postgres, which limits parallel copies. It is exceeded if it is
    /// below eight, and briefly by the check.
    pub max_connections: usize,
    /// Whether to copy everything again, rather than stall, when the stream cannot be continued.
    pub auto_reset: bool,
    /// How many resyncs the owner has asked for. A replica that was copied under another number is
    /// copied again.
    pub resyncs: u32,
    /// Whether standbys keep the slot, on Postgres 17 and later.
    pub slot_failover: bool,
    /// The replica's options, such as the limits on history.
    pub replica: syncline_replica::Options,
    /// The WAL that the slot may retain while replication is stalled.
    pub wal_limit_bytes: u64,
    /// How long Postgres may be silent before the connection is replaced. Twice this without
    /// progress is a stall.
    pub upstream_timeout: Duration,
    /// How long the stream may be silent while its sender is idle, in place of `upstream_timeout`.
    pub stream_timeout: Option<Duration>,
    /// How often the catalog is polled while Postgres writes. Heartbeats and checks of retained WAL
    /// are a tenth as frequent.
    pub poll_interval: Duration,
    /// How long after it was verified a table is verified again.
    pub verify_interval: Duration,
    /// The pace of verification, in which a kilobyte counts as a row too. Zero turns verification
    /// off.
    pub verify_rows_per_second: u32,
    /// Set where another coordinator may take this one's place, which is all but an engine.
    pub identity: Option<Identity>,
}

/// How a coordinator is known in the record that its cluster's coordinators share.
#[derive(Clone, Debug)]
pub struct Identity {
    /// A random number that lasts as long as its data directory.
    pub disk: i64,
    /// Its link protocol. Coordinators of different ones leave each other alone.
    pub link: String,
}

impl Config {
    pub fn new(upstream: ConnectOptions, cluster_id: String, data_dir: PathBuf) -> Self {
        Self {
            upstream,
            cluster_id,
            app_id: "zero".to_owned(),
            shard: 0,
            publications: Vec::new(),
            views: Vec::new(),
            view_limit_bytes: 8 << 30,
            data_dir,
            max_connections: 20,
            auto_reset: true,
            resyncs: 0,
            slot_failover: true,
            replica: syncline_replica::Options::default(),
            wal_limit_bytes: 10 << 30,
            upstream_timeout: Duration::from_secs(30),
            stream_timeout: None,
            poll_interval: Duration::from_secs(1),
            verify_interval: Duration::from_hours(6),
            verify_rows_per_second: 2000,
            identity: None,
        }
    }

    pub fn scope(&self) -> Scope {
        Scope {
            cluster_id: self.cluster_id.clone(),
            app_id: self.app_id.clone(),
            shard: self.shard,
            publications: self.publications.clone(),
            views: self.views.clone(),
        }
    }

    pub(crate) fn parallel_copies(&self) -> usize {
        let spare = self.max_connections.saturating_sub(CONNECTIONS_BESIDES_COPIES);
        spare.clamp(1, MAX_PARALLEL_COPIES)
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.poll_interval * 10
    }

    /// Changes to roles are not in the catalog's digest, so a survey of this age is made again.
    pub(crate) fn max_survey_age(&self) -> Duration {
        self.poll_interval * 15
    }

    /// How long the readers of a table that can no longer be synced wait before they are refused.
    pub(crate) fn unsyncable_grace(&self) -> Duration {
        self.poll_interval * 600
    }

    pub(crate) fn stall_timeout(&self) -> Duration {
        self.upstream_timeout * 2
    }
}

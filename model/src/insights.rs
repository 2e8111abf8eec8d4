//! What a location answers about a cluster's queries and tables, and about a database that has no
//! cluster yet. All of it is names, counts and our own words: never an argument, a row, or text
//! from Postgres or the app.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Secret;
use crate::cluster::{ClusterSecrets, ClusterSpec};
use crate::replication::{NotSynced, Problem, ReplicationStatus, TableStatus, ViewStatus};

pub const MOST_SLOW_SHAPES: usize = 5;

/// What queries have cost since each running worker started. A worker gives its own at `GET
/// /insights`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Insights {
    /// How many workers answered. None does while the cluster sleeps.
    pub workers: u32,
    /// The queries whose names the app has accepted, the costliest first.
    pub queries: Vec<QueryInsight>,
    /// The most recent first.
    pub endpoint_failures: Vec<FailedCalls>,
}

impl Insights {
    /// The slowest shapes of all queries, each with its query's name.
    pub fn slowest(&self, most: usize) -> Vec<(&str, &SlowShape)> {
        let named =
            self.queries.iter().flat_map(|it| it.slowest.iter().map(|load| (&*it.name, load)));
        let mut slowest = Vec::from_iter(named);
        slowest.sort_by_key(|(_, load)| Reverse(load.micros));
        slowest.truncate(most);
        slowest
    }
}

/// All queries of one name, whatever their arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct QueryInsight {
    pub name: String,
    /// Live queries now: one for each client group and set of arguments.
    pub subscribers: u64,
    /// The distinct windows that serve them.
    pub windows: u64,
    /// How many subscribers share the most shared of those.
    pub most_sharing: u64,
    /// The rows that the subscribers sync now, added up.
    pub rows: u64,
    pub loads: u64,
    /// The time that all loads took together.
    pub load_micros: u64,
    /// The rows that all loads read from the replica. Joining a live window reads none.
    pub rows_read: u64,
    /// How often a write changed a subscriber's result.
    pub updates: u64,
    /// The time that all updates took together.
    pub update_micros: u64,
    /// How often it failed, or the app refused it.
    pub errors: u64,
    /// The indexes made for it, such as `messages (channel, created DESC, id)`.
    pub indexes: Vec<String>,
    /// How long loads took from their first try, with any wait for an index or a thread.
    pub load_times: Percentiles,
    pub update_times: Percentiles,
    /// Up to five shapes of the last hour, the slowest first.
    pub slowest: Vec<SlowShape>,
}

impl QueryInsight {
    /// The time that its loads and updates took together.
    pub fn total_micros(&self) -> u64 {
        self.load_micros.saturating_add(self.update_micros)
    }
}

/// Percentiles of durations, each right to within 7%. They are null if there were none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Percentiles {
    pub p50_micros: Option<u64>,
    pub p95_micros: Option<u64>,
    pub p99_micros: Option<u64>,
    /// How many took about each number of microseconds. Only a worker's own reply has these, so that
    /// several can be merged.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(ignore)]
    pub buckets: BTreeMap<u64, u64>,
}

impl Percentiles {
    /// From microseconds, each with a count. The same may come up more than once.
    pub fn of(counts: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let mut buckets = BTreeMap::<u64, u64>::new();
        for (micros, count) in counts {
            let sum = buckets.entry(micros).or_default();
            *sum = sum.saturating_add(count);
        }
        let total: u128 = buckets.values().map(|&count| u128::from(count)).sum();
        let [p50_micros, p95_micros, p99_micros] = [50, 95, 99].map(|percent| {
            let mut below = 0;
            let reached = buckets.iter().find(|&(_, &count)| {
                below += u128::from(count);
                below * 100 >= total * percent
            });
            reached.map(|(&micros, _)| micros)
        });
        Self { p50_micros, p95_micros, p99_micros, buckets }
    }
}

/// The slowest recent load of the queries that differ only in their values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SlowShape {
    /// The query with `?` for each value, such as `tasks.where(title ILIKE ?).limit(?)`.
    pub shape: String,
    pub micros: u64,
    /// How much of that the read that succeeded took. The rest was mostly waiting for an index or
    /// a thread.
    pub read_micros: u64,
    pub rows_read: u64,
    /// Whether it ended in an error. Its reading is then not counted.
    pub failed: bool,
    pub seconds_ago: u64,
}

/// The calls to one of the app's endpoints that failed in one way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FailedCalls {
    /// `query` or `mutate`.
    pub endpoint: String,
    /// The HTTP status, or `timeout`, `unreachable`, `too_large`, `web_page`, `crowded` or
    /// `address_not_allowed`.
    pub cause: String,
    pub count: u64,
    /// The time since the last of these failures.
    pub seconds_ago: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Tables {
    /// The synced tables, sorted by name.
    pub tables: Vec<TableStatus>,
    pub not_synced: Vec<NotSynced>,
    /// The views that the cluster lists.
    pub views: Vec<ViewStatus>,
    /// How many entries did not fit in the answer.
    pub left_out: u64,
}

impl From<ReplicationStatus> for Tables {
    fn from(ReplicationStatus { tables, not_synced, views, .. }: ReplicationStatus) -> Self {
        Self { tables, not_synced, views, left_out: 0 }
    }
}

/// A region gets `upstream_url`, and a customer's own location `upstream_secret`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CheckRequest {
    pub upstream_url: Option<Secret>,
    pub upstream_secret: Option<String>,
    pub upstream_ca: String,
    pub app_id: String,
    pub shard_num: u32,
    pub publications: Vec<String>,
    /// If the check is of a change to a cluster: all of its new settings, and which parts to try.
    pub change: Option<Trial>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Trial {
    pub spec: ClusterSpec,
    pub secrets: ClusterSecrets,
    pub database: bool,
    pub endpoints: bool,
}

/// What stands between a database and syncing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CheckReport {
    /// Whether nothing blocks syncing.
    pub ok: bool,
    /// Those that block come first.
    pub findings: Vec<Problem>,
    /// The tables that can be synced.
    pub tables: Vec<String>,
    /// Publications of the database that could be synced instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publications: Vec<String>,
}

impl CheckReport {
    /// The report of a check that could not get as far as the database.
    pub fn blocked(code: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        let (message, fix) = (message.into(), Some(fix.into()));
        let findings = vec![Problem { code: code.into(), blocking: true, message, fix }];
        Self { ok: false, findings, ..Self::default() }
    }
}

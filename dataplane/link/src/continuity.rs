//! Whether one replica may take over from another without clients noticing a different past.

use serde::{Deserialize, Serialize};
use syncline_query::Version;
use syncline_replica::{Position, Replica, Result};

/// How far a worker's replica has got, and along which history.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ReplicaState {
    pub epoch: u64,
    pub version: Version,
    stamp: Option<u64>,
    /// Its place in the log, or `None` if it is damaged and cannot take more.
    pub position: Option<Position>,
}

impl ReplicaState {
    pub fn of(replica: &Replica) -> Self {
        let version = replica.head();
        // A replica too damaged to say is judged by its epoch and version alone.
        let stamp = replica.stamp(version).ok().flatten();
        Self { epoch: replica.epoch(), version, stamp, position: Some(replica.position()) }
    }

    /// Whether `successor` may replace this replica. Clients name what they hold by epoch and
    /// version, so within an epoch a version must mean the same on both. A version that has left
    /// the successor's history does not matter, since no client can resume from it.
    pub fn is_continued_by(&self, successor: &Replica) -> Result<bool> {
        if successor.epoch() != self.epoch {
            return Ok(successor.epoch() > self.epoch);
        }
        if successor.head() < self.version {
            return Ok(false);
        }
        Ok(successor
            .stamp(self.version)?
            .zip(self.stamp)
            .is_none_or(|(theirs, ours)| theirs == ours))
    }
}

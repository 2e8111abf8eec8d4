//! The terms on which a worker serves, which come down the link with the log.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use syncline_query::Version;

/// It has no `Debug`, because it holds a key.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// In a read location, the key of the home location's cookies, so that clients resume in both.
    pub cookie_key: Option<[u8; 32]>,
    /// In a read location, how long it may serve without hearing from the coordinator.
    pub max_stale: Option<Duration>,
    /// The end of a history that a read location served and then gave up, as an epoch and a
    /// version. Versions up to it have had two meanings, so no client resumes from one.
    pub abandoned: Option<(u64, Version)>,
    /// Whether `max_stale` has passed. Each node judges that for itself.
    #[serde(skip)]
    pub expired: bool,
}

impl Terms {
    /// Whether the coordinator is in another location, so that no client should wait for it.
    pub fn is_far(&self) -> bool {
        self.max_stale.is_some()
    }

    pub fn is_ambiguous(&self, epoch: u64, version: Version) -> bool {
        self.abandoned.is_some_and(|end| end.0 == epoch && version <= end.1)
    }
}

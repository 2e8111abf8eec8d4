//! How a relay is doing, in the words of a coordinator's status, since it stands in for one.

use std::sync::Arc;

use syncline_coordinator_api::Terms;
use syncline_link::{FollowStatus, LinkError, Traffic};
use syncline_model::node::RelayStatus;
use syncline_model::replication::{Problem, ReplicationPhase, ReplicationStatus};
use tokio::sync::watch;

pub(crate) struct Relay {
    pub link: watch::Receiver<FollowStatus>,
    pub traffic: Arc<Traffic>,
}

impl Relay {
    pub fn status(&self, terms: Terms) -> RelayStatus {
        RelayStatus {
            stale_seconds: self.link.borrow().stale_for().map(|time| time.as_secs()),
            max_stale_seconds: terms.max_stale.unwrap_or_default().as_secs(),
            expired: terms.expired,
            sent_bytes: self.traffic.sent(),
            received_bytes: self.traffic.received(),
        }
    }

    pub fn replication(&self) -> ReplicationStatus {
        let link = self.link.borrow();
        let error = link.error.as_ref().filter(|_| !link.is_downloading);
        let phase = match error {
            _ if link.is_downloading => ReplicationPhase::Copying,
            Some(LinkError::NotReady) => ReplicationPhase::Connecting,
            Some(_) => ReplicationPhase::Stalled,
            None if link.confirmed_at.is_none() => ReplicationPhase::Connecting,
            None => ReplicationPhase::Streaming,
        };
        let problem = error.filter(|_| phase == ReplicationPhase::Stalled).map(problem);
        ReplicationStatus {
            phase,
            problems: problem.into_iter().collect(),
            lag_ms: link.stale_for().or(link.lag).map(|lag| lag.as_millis() as u64),
            ..ReplicationStatus::default()
        }
    }
}

fn problem(error: &LinkError) -> Problem {
    let (code, fix) = match error {
        LinkError::NotListed => ("location_not_listed", None),
        LinkError::Protocol { .. } => ("home_release_differs", None),
        error if error.is_absence() || *error == LinkError::NotUpgraded => (
            "home_unreachable",
            Some("Check that the coordinator runs, and that this location reaches its URL."),
        ),
        _ => ("relay_failed", None),
    };
    let message = format!("This location is not getting changes: {error}.");
    Problem { code: code.into(), blocking: true, message, fix: fix.map(String::from) }
}

//! The state of a worker's link, and the ways in which it fails.

use std::error::Error as _;
use std::io;
use std::time::{Duration, Instant};

use syncline_resume::Availability;

/// A coordinator that is only being replaced is back within this time.
const RESTART_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FollowStatus {
    /// When the worker last held all that the coordinator had, or else when it started. `None`
    /// while it does.
    pub behind_since: Option<Instant>,
    /// When the worker last found that it held all that the coordinator had. A change to this
    /// alone wakes no watcher.
    pub confirmed_at: Option<Instant>,
    /// Why the last attempt failed. Cleared on catching up.
    pub error: Option<LinkError>,
    pub is_downloading: bool,
    /// On a relay, how long the coordinator last waited for it to confirm the end of the log. A
    /// change to this alone wakes no watcher.
    pub lag: Option<Duration>,
}

impl FollowStatus {
    pub fn is_caught_up(&self) -> bool {
        self.behind_since.is_none()
    }

    /// Whether the coordinator, if it is away, may be back at any moment.
    pub(crate) fn may_be_restart(&self) -> bool {
        self.stale_for().is_none_or(|time| time < RESTART_TIME)
    }

    pub(crate) fn availability(&self) -> Availability {
        match self.error {
            None => Availability::Up,
            Some(LinkError::Unreachable(_) | LinkError::Closed | LinkError::Standby)
                if self.may_be_restart() =>
            {
                Availability::Restarting
            }
            Some(ref error) if error.is_absence() => Availability::Down,
            Some(_) => Availability::Degraded,
        }
    }

    /// For a relay, whose workers must not wait for a coordinator that is away.
    pub(crate) fn availability_from_afar(&self) -> Availability {
        if self.error.is_none() { Availability::Up } else { Availability::Down }
    }

    /// How long the worker has been without the coordinator, or behind it.
    pub fn stale_for(&self) -> Option<Duration> {
        self.behind_since.map(|since| since.elapsed())
    }
}

/// Why a call to the coordinator, or an attempt to follow it, failed. Following is always retried.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the coordinator cannot be reached: {0}")]
    Unreachable(String),
    #[error("the coordinator has stopped answering")]
    TimedOut,
    #[error("the coordinator ended the stream")]
    Closed,
    #[error("data from the coordinator was damaged on its way")]
    Corrupt,
    #[error("the coordinator has another cluster key than this worker; give both the same key")]
    WrongKey,
    #[error(
        "the coordinator does not list this location with this key; add both to its \
         SYNCLINE_READ_LOCATIONS"
    )]
    NotListed,
    #[error("this location's relay is not following the coordinator: {0}")]
    Relay(String),
    #[error("a proxy before the coordinator drops the Upgrade header; have it pass HTTP upgrades")]
    NotUpgraded,
    #[error(
        "this node speaks link protocol {ours} and the coordinator {theirs}; \
         run the same release on both"
    )]
    Protocol { ours: String, theirs: String },
    #[error("the coordinator has no replica to serve yet")]
    NotReady,
    #[error("no coordinator is active; the one that answers is a standby")]
    Standby,
    #[error("the coordinator failed: {0}")]
    Coordinator(String),
    #[error(
        "the coordinator lacks history that this worker has served, as after a restart from an \
         old disk; it will be asked to copy afresh. Check that only one coordinator runs"
    )]
    Diverged,
    #[error("this node's disk is full; give it more space")]
    DiskFull,
    #[error("{0}")]
    Storage(String),
}

impl LinkError {
    /// Whether no active coordinator answered at all.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Closed | Self::TimedOut | Self::Standby)
    }
}

impl From<syncline_replica::Error> for LinkError {
    fn from(error: syncline_replica::Error) -> Self {
        if error.is_disk_full() { Self::DiskFull } else { Self::Storage(error.to_string()) }
    }
}

impl From<tokio::time::error::Elapsed> for LinkError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

/// For errors of the connection, not of the disk.
impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        match (error.get_ref().and_then(|cause| cause.downcast_ref()), error.kind()) {
            (Some(rustls::Error::InvalidCertificate(_)), _) => Self::WrongKey,
            (_, io::ErrorKind::InvalidData) => Self::Corrupt,
            (_, io::ErrorKind::UnexpectedEof) => Self::Unreachable("the connection broke".into()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

impl From<reqwest::Error> for LinkError {
    fn from(error: reqwest::Error) -> Self {
        // The URL may hold a password.
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Unreachable(cause.map_or_else(|| error.to_string(), ToString::to_string))
    }
}

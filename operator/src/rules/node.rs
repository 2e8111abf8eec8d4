//! What the rules know of one pod or process.

use syncline_model::cluster::Release;
use syncline_model::node::ServingStatus;
use syncline_model::replication::{FailoverStatus, ReplicationPhase};

use super::{Health, Symptom};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Coordinator,
    Worker,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Coordinator, Self::Worker];

    /// The role's name, which is also its subcommand.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinator",
            Self::Worker => "worker",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub role: Role,
    pub ordinal: u32,
    /// An id that changes when the node is replaced, and not when it restarts by itself.
    pub instance: String,
    pub release: Release,
    /// Whether it has the wanted release, size and settings.
    pub current: bool,
    /// Whether the driver counts it as ready, which is what the gateway goes by.
    pub ready: bool,
    /// Whether it has been told to stop.
    pub leaving: bool,
    /// Whether it is leaving only because its machine is being drained, and can wait for a spare.
    pub evicted: bool,
    /// A sign that its machine or volume is gone.
    pub symptom: Option<Symptom>,
    /// How often it has restarted without being told to.
    pub restarts: u32,
    pub health: Health,
}

impl Node {
    pub fn name(&self) -> String {
        format!("{}-{}", self.role.as_str(), self.ordinal)
    }

    pub fn why_replaced(&self) -> String {
        format!("Replacing {}, because its release, size or settings changed.", self.name())
    }

    pub fn is(&self, role: Role, ordinal: u32) -> bool {
        (self.role, self.ordinal) == (role, ordinal)
    }

    pub(super) fn is_staying_worker(&self) -> bool {
        self.role == Role::Worker && !self.leaving
    }

    pub(super) fn is_serving(&self) -> bool {
        self.is_staying_worker() && self.ready
    }

    /// Whether it serves and holds all that its coordinator has. A stale worker is ready too.
    pub(super) fn is_fresh(&self) -> bool {
        self.is_serving() && self.health.is_ready() && self.stale_seconds().is_none()
    }

    pub(super) fn serving(&self) -> Option<&ServingStatus> {
        self.health.status()?.serving.as_ref()
    }

    pub(super) fn stale_seconds(&self) -> Option<u64> {
        self.serving()?.stale_seconds
    }

    pub(super) fn link(&self) -> Option<&str> {
        Some(&self.health.status()?.link)
    }

    pub(super) fn phase(&self) -> Option<ReplicationPhase> {
        Some(self.health.status()?.replication.as_ref()?.phase)
    }

    /// Present on a coordinator that is one of a pair.
    pub(super) fn failover(&self) -> Option<FailoverStatus> {
        self.health.status()?.replication.as_ref()?.failover
    }

    /// Whether it is a coordinator that reads Postgres, or tries to.
    pub(super) fn is_active(&self) -> bool {
        self.phase().is_some() && self.failover().is_none_or(|failover| failover.active)
    }

    pub(super) fn feeds_a_relay(&self) -> bool {
        self.health.status().is_some_and(|it| it.read_locations.iter().any(|link| link.connected))
    }

    /// Whether it is a relay that cannot follow its home.
    pub(super) fn is_cut_off(&self) -> bool {
        let relay = self.health.status().and_then(|status| status.relay.as_ref());
        relay.is_some_and(|relay| relay.stale_seconds.is_some())
    }

    pub(super) fn replicates(&self) -> bool {
        matches!(self.phase(), Some(ReplicationPhase::Streaming | ReplicationPhase::Copying))
    }
}

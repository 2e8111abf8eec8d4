//! How a running node is doing.

use std::sync::Arc;
use std::time::Duration;

use syncline_coordinator_api::{CoordinatorHandle, Head, Terms};
use syncline_link::{FollowStatus, ReadLocations};
use syncline_model::node::{NodeStatus, ServingStatus};
use syncline_model::replication::ReplicationStatus;
use syncline_model::routing::Freshness;
use syncline_worker::Worker;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::hold::Hold;
use crate::relay::Relay;
use crate::usage::Meter;

/// Where the node's replica comes from.
pub(crate) enum ReplicaSource {
    Postgres(watch::Receiver<ReplicationStatus>),
    Coordinator(watch::Receiver<FollowStatus>),
    /// The coordinator in another location.
    Home(Relay),
}

impl ReplicaSource {
    pub fn following(&self) -> Option<FollowStatus> {
        match self {
            Self::Postgres(_) => None,
            Self::Coordinator(link) | Self::Home(Relay { link, .. }) => Some(link.borrow().clone()),
        }
    }

    /// Reads the replication status, which a worker lacks.
    pub fn replication<T>(&self, read: impl FnOnce(&ReplicationStatus) -> T) -> Option<T> {
        match self {
            Self::Postgres(status) => Some(read(&status.borrow())),
            Self::Coordinator(_) => None,
            Self::Home(relay) => Some(read(&relay.replication())),
        }
    }
}

pub(crate) struct NodeState {
    heads: watch::Receiver<Option<Head>>,
    terms: watch::Receiver<Terms>,
    pub source: ReplicaSource,
    pub locations: ReadLocations,
    pub worker: Option<Worker>,
    pub hold: Hold,
    meter: Arc<Meter>,
    draining: CancellationToken,
    keepalive: Notify,
    keepalive_timeout: Option<Duration>,
}

impl NodeState {
    pub fn new(
        CoordinatorHandle { heads, terms, .. }: CoordinatorHandle,
        source: ReplicaSource,
        locations: ReadLocations,
        worker: Option<Worker>,
        meter: Arc<Meter>,
        keepalive_timeout: Option<Duration>,
    ) -> Self {
        let (draining, keepalive) = (CancellationToken::new(), Notify::new());
        let hold = Hold::default();
        Self {
            heads,
            terms,
            source,
            locations,
            worker,
            hold,
            meter,
            draining,
            keepalive,
            keepalive_timeout,
        }
    }

    pub fn history_bytes(&self) -> Option<u64> {
        let replica = self.heads.borrow().as_ref()?.replica.clone();
        replica.history_bytes().ok()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Whether the node can serve. One with stale data is still ready: only a gateway knows if a
    /// peer has better. In a read location that holds only for a time. A standby is ready while it could take over.
    pub fn is_ready(&self) -> bool {
        let stands_by =
            matches!(&self.source, ReplicaSource::Postgres(it) if it.borrow().is_ready_standby());
        let is_expired = self.worker.is_some() && self.terms.borrow().expired;
        !self.is_draining() && !is_expired && (stands_by || self.heads.borrow().is_some())
    }

    pub fn freshness(&self) -> Option<Freshness> {
        let ReplicaSource::Coordinator(status) = &self.source else { return None };
        let age_ms = status.borrow().confirmed_at.map(|at| at.elapsed().as_millis() as u64);
        let head = self.heads.borrow();
        head.as_ref().map(|it| Freshness { epoch: it.replica.epoch(), version: it.version, age_ms })
    }

    pub fn status(&self) -> NodeStatus {
        let (following, terms) = (self.source.following(), *self.terms.borrow());
        let serving = self.worker.as_ref().map(|worker| ServingStatus {
            stale_seconds: following
                .as_ref()
                .and_then(FollowStatus::stale_for)
                .map(|d| d.as_secs()),
            stale_reason: following.and_then(|status| status.error).map(|why| why.to_string()),
            ..worker.status()
        });
        NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            link: syncline_link::protocol(),
            ready: self.is_ready(),
            usage: self.meter.usage(serving.as_ref().map_or(0, |serving| serving.sent_bytes)),
            load: self.meter.load(),
            replication: self.source.replication(Clone::clone),
            serving,
            relay: match &self.source {
                ReplicaSource::Home(relay) => Some(relay.status(terms)),
                _ => None,
            },
            read_locations: self.locations.status(),
        }
    }

    pub async fn drain(&self) {
        self.draining.cancel();
        self.meter.note_drain();
        if let Some(worker) = &self.worker {
            worker.drain().await;
        }
    }

    pub fn keep_alive(&self) {
        self.keepalive.notify_one();
    }

    /// Resolves when calls to `/keepalive`, having started, stop.
    pub async fn keepalive_lapsed(&self) {
        let Some(timeout) = self.keepalive_timeout else { return std::future::pending().await };
        self.keepalive.notified().await;
        while tokio::time::timeout(timeout, self.keepalive.notified()).await.is_ok() {}
    }
}

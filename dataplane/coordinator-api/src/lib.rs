//! What a worker gets from its coordinator: new versions of the replica, and answers to requests.
//!
//! Both pass through channels. In an engine, the coordinator itself holds the other end. In a
//! cluster the link does, and carries them over the network.

mod followers;
mod standby;
mod terms;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use syncline_query::{IndexHint, Version};
use syncline_replica::Replica;
use tokio::sync::{mpsc, oneshot, watch};

pub use followers::{Duty, Followers, Mark, Standby};
pub use standby::{Contact, StandbyEnd};
pub use terms::Terms;

/// The newest version that clients may see.
#[derive(Clone)]
pub struct Head {
    /// The replica that has this version. A new epoch or snapshot brings another, so compare with
    /// [`Replica::is`]. The one that it replaces stays readable while it is held.
    pub replica: Replica,
    pub version: Version,
    /// When Postgres committed the oldest transaction in this version, by its clock.
    pub committed_at: Option<SystemTime>,
}

/// Asks who owns a client group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupClaim {
    pub group: String,
    /// The user who becomes the owner if the group has none. With `None`, nothing is written.
    pub claimant: Option<String>,
}

/// A worker's request. Dropping its `reply` means that it cannot be answered now.
#[derive(Debug)]
pub enum Request {
    /// Poll Postgres's catalog, and answer once the published head holds every transaction that
    /// had committed when this was asked. Concurrent requests share one round trip.
    Refresh {
        reply: oneshot::Sender<()>,
    },
    /// Store a client schema in Postgres, and answer once it is there.
    SaveSchema {
        hash: u64,
        json: String,
        reply: oneshot::Sender<()>,
    },
    LoadSchema {
        hash: u64,
        reply: oneshot::Sender<Option<String>>,
    },
    /// Store the claims in Postgres, and answer with each group's owner there, in order.
    ClaimGroups {
        claims: Vec<GroupClaim>,
        reply: oneshot::Sender<Vec<Option<String>>>,
    },
    /// Answer with what zero-cache recorded of a group, as the body of an `initConnection`.
    LoadZeroCacheGroup {
        group: String,
        reply: oneshot::Sender<Option<String>>,
    },
    /// Have every replica of the cluster keep these indexes, which a worker's queries have used.
    KeepIndexes(Vec<IndexHint>),
    /// A worker holds history that the coordinator lacks, so it cannot follow until the
    /// coordinator starts an epoch later than `after`.
    NewEpoch {
        after: u64,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("the coordinator or the database cannot be reached")]
pub struct Unavailable;

/// The worker's end of the channels. Calls may wait without limit, so callers set a timeout.
#[derive(Clone)]
pub struct CoordinatorHandle {
    /// The newest head, or `None` until there is a whole replica to serve.
    pub heads: watch::Receiver<Option<Head>>,
    pub followers: Followers,
    /// The default ones, unless a link's are put in their place.
    pub terms: watch::Receiver<Terms>,
    requests: mpsc::Sender<Request>,
}

/// The other end, which the coordinator holds, or the link on its behalf.
pub struct CoordinatorEnd {
    pub heads: watch::Sender<Option<Head>>,
    pub followers: Followers,
    pub requests: mpsc::Receiver<Request>,
}

impl CoordinatorHandle {
    pub fn pair() -> (Self, CoordinatorEnd) {
        let (head_sender, heads) = watch::channel(None);
        let (requests, request_receiver) = mpsc::channel(256);
        let (followers, terms) = (Followers::default(), watch::channel(Terms::default()).1);
        (
            Self { heads, followers: followers.clone(), terms, requests },
            CoordinatorEnd { heads: head_sender, followers, requests: request_receiver },
        )
    }

    /// Resolves once the replica is too stale to be served.
    pub async fn expired(&self) {
        if self.terms.clone().wait_for(|terms| terms.expired).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn refresh(&self) -> Result<(), Unavailable> {
        self.ask(|reply| Request::Refresh { reply }).await
    }

    pub async fn save_schema(&self, hash: u64, json: String) -> Result<(), Unavailable> {
        self.ask(|reply| Request::SaveSchema { hash, json, reply }).await
    }

    pub async fn load_schema(&self, hash: u64) -> Result<Option<String>, Unavailable> {
        self.ask(|reply| Request::LoadSchema { hash, reply }).await
    }

    pub async fn claim_groups(
        &self,
        claims: Vec<GroupClaim>,
    ) -> Result<Vec<Option<String>>, Unavailable> {
        self.ask(|reply| Request::ClaimGroups { claims, reply }).await
    }

    pub async fn load_zero_cache_group(
        &self,
        group: String,
    ) -> Result<Option<String>, Unavailable> {
        self.ask(|reply| Request::LoadZeroCacheGroup { group, reply }).await
    }

    /// Reports indexes that queries have used. If that is lost, other workers build them on demand.
    pub fn keep_indexes(&self, indexes: Vec<IndexHint>) {
        let _ = self.requests.try_send(Request::KeepIndexes(indexes));
    }

    /// Asks for an epoch later than `after`. Workers keep asking, so a full queue loses nothing.
    pub fn ask_for_epoch_after(&self, after: u64) {
        let _ = self.requests.try_send(Request::NewEpoch { after });
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.map_err(|_| Unavailable)?;
        answer.await.map_err(|_| Unavailable)
    }
}

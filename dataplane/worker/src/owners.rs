//! Which user a client group belongs to: the first to be let in, who alone may read its mutations'
//! results or push in its name.
//!
//! Postgres has the last word, because it outlives our disks, and resume records cache its answers.
//! A group that they do not know is let in at once while its claim goes to Postgres. Only what a
//! stranger could misuse waits for the answer: pushes, and pokes that tell of mutations.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use syncline_coordinator_api::{CoordinatorHandle, GroupClaim, Terms};
use syncline_protocol::connect::Connect;
use syncline_protocol::down::{Error, Kind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::clock;
use crate::rate_limit::{self, RateLimiter};
use crate::record::{Ownership, RecordStore};
use crate::retry::until_answered;
use syncline_shard::Identity;
use syncline_shard::Millis;
use syncline_shard::record::Visit;
use syncline_shard::retry_soon;

/// How long a connection waits for Postgres's answer.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const MOST_WAITING: u32 = 16_384;
const BATCH: usize = 1_000;
/// A group in use is claimed again this often, so that Postgres does not forget it as idle.
const RENEW_AFTER: Millis = 7 * 24 * 3_600_000;

/// The group's owner, if it has one.
type Answer = oneshot::Receiver<Option<String>>;

struct OwnerLookup {
    claim: GroupClaim,
    reply: oneshot::Sender<Option<String>>,
    _place: OwnedSemaphorePermit,
}

pub(crate) struct Owners {
    lookups: mpsc::UnboundedSender<OwnerLookup>,
    places: Arc<Semaphore>,
    allowances: RateLimiter<Identity>,
    terms: watch::Receiver<Terms>,
}

/// A connection's claim to a group whose owner this worker does not know.
pub(crate) struct OwnershipClaim {
    group: Arc<str>,
    claimant: String,
    answer: Shared<Answer>,
    /// The deadline for pushes. A read location has none: while it is cut off, the group may be
    /// claimed and used elsewhere.
    deadline: Option<Instant>,
    /// The deadline for pokes, which is set when the first of them tells of a mutation.
    read_deadline: OnceLock<Instant>,
    /// Whether Postgres was asked to store the claim, and not only who the owner is.
    is_filed: AtomicBool,
    is_presumed: AtomicBool,
}

impl Owners {
    pub fn start(coordinator: CoordinatorHandle, store: RecordStore) -> Self {
        let (lookups, queue) = mpsc::unbounded_channel();
        let terms = coordinator.terms.clone();
        tokio::spawn(ask_in_batches(coordinator, store, queue));
        let places = Arc::new(Semaphore::new(MOST_WAITING as usize));
        Self { lookups, places, allowances: RateLimiter::new(rate_limit::NEW_GROUPS), terms }
    }

    /// Refuses a user who is known not to own the group. Returns a claim if that is not known yet.
    /// `account` pays for storing it; past its allowance, the group's first mutation does.
    pub async fn admit(
        &self,
        connect: &Connect,
        account: Identity,
        visit: Option<&Visit>,
        known: Option<Ownership>,
    ) -> Result<Option<Arc<OwnershipClaim>>, Error> {
        let (group, claimant) = (&connect.group, digest(connect));
        if let Some(Ownership { owner, confirmed_at }) = known {
            if owner == claimant && clock::now().saturating_sub(confirmed_at) > RENEW_AFTER {
                drop(self.ask(group, Some(&claimant)));
            }
            return if owner == claimant { Ok(None) } else { Err(not_the_owner()) };
        }
        if visit.is_some_and(|visit| visit.user != connect.user) {
            // The other user may have been a stranger whose claim was never answered.
            return match timeout(PATIENCE, self.ask(group, None)).await {
                Ok(Ok(owner)) if owner == Some(claimant) => Ok(None),
                Ok(Ok(_)) => Err(not_the_owner()),
                _ => Err(unanswered()),
            };
        }
        let is_filed = self.allowances.allows(account, std::time::Instant::now());
        Ok(Some(Arc::new(OwnershipClaim {
            answer: self.ask(group, is_filed.then_some(&claimant)).shared(),
            deadline: (!self.terms.borrow().is_far()).then(|| Instant::now() + PATIENCE),
            read_deadline: OnceLock::new(),
            is_filed: is_filed.into(),
            is_presumed: false.into(),
            group: group.clone(),
            claimant,
        })))
    }

    /// Stores the claim of a group that has mutated, whatever the rate limit. The app has just
    /// written a row for it, so one more is fair.
    pub fn file(&self, claim: &OwnershipClaim) {
        if !claim.is_filed.swap(true, Relaxed) {
            drop(self.ask(&claim.group, Some(&claim.claimant)));
        }
    }

    /// Waits briefly for pending claims to reach Postgres.
    pub async fn flush(&self) {
        let _ = timeout(PATIENCE, self.places.acquire_many(MOST_WAITING)).await;
    }

    fn ask(&self, group: &str, claimant: Option<&String>) -> Answer {
        let (reply, answer) = oneshot::channel();
        if let Ok(_place) = self.places.clone().try_acquire_owned() {
            let claim = GroupClaim { group: group.into(), claimant: claimant.cloned() };
            let _ = self.lookups.send(OwnerLookup { claim, reply, _place });
        }
        answer
    }
}

impl OwnershipClaim {
    /// Lets the connection go on if Postgres does not answer. Use it if the cookie shows that the
    /// client had the group before, or if the group has no mutations to reveal.
    pub fn presume(&self) {
        self.is_presumed.store(true, Relaxed);
    }

    /// Waits until the connection may act as the group's owner.
    pub async fn granted(&self) -> Result<(), Error> {
        self.granted_by(self.deadline).await
    }

    /// Waits until it may be told of the group's mutations. After a partition the log can bring
    /// another user's before the answer comes, so this wait starts afresh.
    pub async fn granted_to_read(&self) -> Result<(), Error> {
        self.granted_by(Some(*self.read_deadline.get_or_init(|| Instant::now() + PATIENCE))).await
    }

    async fn granted_by(&self, deadline: Option<Instant>) -> Result<(), Error> {
        let answer = match deadline {
            Some(deadline) => timeout_at(deadline, self.answer.clone()).await,
            None => Ok(self.answer.clone().await),
        };
        match answer {
            Ok(Ok(Some(owner))) if owner != self.claimant => Err(not_the_owner()),
            Ok(Ok(_)) => Ok(()),
            _ if deadline.is_some() && self.is_presumed.load(Relaxed) => Ok(()),
            _ => Err(unanswered()),
        }
    }

    /// Resolves only if Postgres, however late, names another owner.
    pub async fn refused(&self) -> Error {
        match self.answer.clone().await {
            Ok(Some(owner)) if owner != self.claimant => not_the_owner(),
            _ => std::future::pending().await,
        }
    }
}

async fn ask_in_batches(
    coordinator: CoordinatorHandle,
    store: RecordStore,
    mut queue: mpsc::UnboundedReceiver<OwnerLookup>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH).await > 0 {
        let claims = Vec::from_iter(batch.iter().map(|lookup| lookup.claim.clone()));
        let owners =
            until_answered(LONGEST_RETRY, || coordinator.claim_groups(claims.clone())).await;
        for (OwnerLookup { claim, reply, .. }, owner) in batch.drain(..).zip(owners) {
            if let Some(owner) = owner.clone() {
                store.put_ownership(&claim.group, &Ownership { owner, confirmed_at: clock::now() });
            }
            let _ = reply.send(owner);
        }
    }
}

/// The hash that identifies the user in Postgres. It does not use the cluster key, since an engine
/// loses that with its disk.
fn digest(connect: &Connect) -> String {
    let pair = serde_json::to_vec(&(&connect.group, &connect.user)).unwrap_or_default();
    blake3::hash(&pair).to_hex()[..32].to_owned()
}

fn not_the_owner() -> Error {
    Error::new(Kind::Unauthorized, "This client group belongs to another user.")
}

fn unanswered() -> Error {
    retry_soon("The database cannot be reached to check who owns this client group.")
}

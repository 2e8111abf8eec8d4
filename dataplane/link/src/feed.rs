//! Streams of snapshots and of the log, to workers, relays and a standby.
//!
//! Each is fed from the replica's log on disk at its own pace, so none can hold back a commit or the
//! trimming of the log. Workers and relays get only what an awaited standby has.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use syncline_coordinator_api::{CoordinatorHandle, Duty, Followers, Mark, Terms, Unavailable};
use syncline_query::Version;
use syncline_replica::{Error, LogCursor, Position, Reader, Replica};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::continuity::ReplicaState;
use crate::locations::Location;
use crate::peer::{Peer, Stop};
use crate::terms::note_abandoned;
use crate::wire::{Call, HEARTBEAT, IDLE_HEARTBEAT, Relayed, Reply};
use crate::{FollowStatus, Tier, blocking};

const BATCH_BYTES: usize = 256 << 10;
/// Workers that ask within this time of each other share a snapshot.
const SNAPSHOT_REUSE: Duration = Duration::from_secs(30);

pub(crate) struct Feed {
    coordinator: CoordinatorHandle,
    terms: watch::Sender<Terms>,
    /// On a coordinator, the key that its relays are given.
    cookie_key: Option<[u8; 32]>,
    /// On a relay, the state of its own link.
    following: Option<watch::Receiver<FollowStatus>>,
    /// The latest snapshot, for as long as a worker is downloading it.
    snapshot: Arc<Mutex<Weak<Snapshot>>>,
}

struct Snapshot {
    file: Arc<File>,
    replica: Replica,
    taken: Instant,
}

/// Who reads a stream of the log.
#[derive(Clone, Copy)]
pub(crate) enum Follower<'a> {
    Worker,
    /// It is no worker to the coordinator, which never stays active or copies afresh for its sake.
    Relay(&'a Location),
    Standby {
        id: u64,
    },
}

impl Follower<'_> {
    /// How far it may read.
    fn end(self, followers: &Followers, replica: &Replica) -> Position {
        match self {
            Self::Worker | Self::Relay(_) => followers.released(replica),
            Self::Standby { .. } => replica.position(),
        }
    }

    /// Takes what it has sent within the stream.
    fn hear(
        self,
        followers: &Followers,
        epoch: u64,
        call: std::io::Result<Call>,
    ) -> Result<(), Stop> {
        let Ok(Call::Reached(position)) = call else { return Err(Stop::WorkerGone) };
        match self {
            Self::Worker => followers.hear_worker(),
            Self::Relay(location) => location.hear(Mark { epoch, position }),
            Self::Standby { id } if followers.hear_standby(id, Mark { epoch, position }) => {}
            Self::Standby { .. } => {
                let cause = "it has a later standby; run two coordinators and no more";
                return Err(Stop::Refuse(Reply::Failed(cause.into())));
            }
        }
        Ok(())
    }
}

impl Feed {
    pub fn new(coordinator: CoordinatorHandle, tier: &Tier) -> Self {
        let (terms, cookie_key, following) = match tier {
            Tier::Coordinator { cookie_key, .. } => (Default::default(), Some(*cookie_key), None),
            Tier::Relay { status, terms } => (terms.clone(), None, Some(status.clone())),
        };
        Self { coordinator, terms, cookie_key, following, snapshot: Arc::default() }
    }

    fn terms_for(&self, follower: Follower<'_>) -> Terms {
        let terms = Terms { expired: false, ..*self.terms.borrow() };
        match follower {
            Follower::Relay(_) => Terms { cookie_key: self.cookie_key, ..terms },
            _ => terms,
        }
    }

    /// What goes before a heartbeat: a relay's lag, or how stale the relay that sends it is.
    fn notice_for(&self, follower: Follower<'_>, end: Mark) -> Option<Reply> {
        if let Follower::Relay(location) = follower {
            return location.announce(end).map(Reply::Lag);
        }
        let status = self.following.as_ref()?.borrow();
        let reason = status.error.as_ref().map(ToString::to_string);
        Some(Reply::Relayed(Relayed { stale_for: status.stale_for(), reason }))
    }

    fn replica(&self) -> Result<Replica, Unavailable> {
        Ok(self.coordinator.heads.borrow().as_ref().ok_or(Unavailable)?.replica.clone())
    }

    /// Feeds a worker or a relay.
    pub async fn follower(
        &self,
        follower: Follower<'_>,
        state: Option<ReplicaState>,
        is_overdue: bool,
        abandoned: Option<(u64, Version)>,
        peer: &mut Peer,
    ) -> Result<(), Stop> {
        let _connected = match follower {
            Follower::Relay(location) => Some(location.connected()),
            _ => {
                self.coordinator.followers.hear_worker();
                None
            }
        };
        note_abandoned(&self.terms, abandoned);
        let is_near = self.following.is_none() && matches!(follower, Follower::Worker);
        if let Some(state) = state.filter(|_| is_overdue && !is_near)
            && !continues(&self.replica()?, state).await?
        {
            // Only a history that is known to be current may displace another.
            peer.during(self.coordinator.refresh()).await??;
        }
        let replica = self.replica()?;
        peer.send([Reply::Terms(self.terms_for(follower))]).await?;
        let Some(state) = state.filter(|state| state.epoch >= replica.epoch()) else {
            return self.send_snapshot(replica, peer).await;
        };
        if !continues(&replica, state).await? {
            if is_overdue && !is_near {
                let end = (state.epoch == replica.epoch()).then_some((state.epoch, state.version));
                note_abandoned(&self.terms, end);
                self.coordinator.followers.call_roll();
                return peer.send([Reply::Terms(self.terms_for(follower)), Reply::Abandon]).await;
            }
            if is_overdue {
                self.coordinator.ask_for_epoch_after(state.epoch);
            }
            return peer.send([Reply::Diverged]).await;
        }
        match log_after(&replica, state.position).await? {
            Some(log) => self.send_log(&replica, log, follower, peer).await,
            None => self.send_snapshot(replica, peer).await,
        }
    }

    /// A standby has served nobody, so it gives up whatever history it has that this replica lacks.
    pub async fn standby(
        &self,
        id: u64,
        reached: Option<Mark>,
        peer: &mut Peer,
    ) -> Result<(), Stop> {
        let replica = self.replica()?;
        let epoch = replica.epoch();
        let position = reached.filter(|it| it.epoch == epoch).map(|it| it.position);
        let Some(log) = log_after(&replica, position).await? else {
            let file = peer.during(blocking(move || replica.snapshot_for_standby())).await??;
            return send_file(file.into(), peer).await;
        };
        let outcome = self.send_log(&replica, log, Follower::Standby { id }, peer).await;
        self.coordinator.followers.lose_standby(id);
        outcome
    }

    /// Streams the log. It ends when the follower needs a snapshot, which its next call gets.
    async fn send_log(
        &self,
        replica: &Replica,
        (mut reader, mut cursor): (Reader, LogCursor),
        follower: Follower<'_>,
        peer: &mut Peer,
    ) -> Result<(), Stop> {
        let (mut heads, followers) = (self.coordinator.heads.clone(), &self.coordinator.followers);
        let (mut heartbeat, mut announced, mut answered_roll) = (Instant::now(), None, 0);
        let (epoch, mut sent_terms) = (replica.epoch(), None);
        let is_far = self.following.is_some() || matches!(follower, Follower::Relay(_));
        while heads.borrow_and_update().as_ref().is_some_and(|head| head.replica.is(replica)) {
            while let Some(call) = peer.0.receive_call().now_or_never() {
                follower.hear(followers, epoch, call)?;
            }
            let released = followers.changed();
            let (duty, roll) = (followers.duty(), followers.roll_calls());
            if duty == Duty::Standby {
                break;
            }
            let end = follower.end(followers, replica);
            if heartbeat <= Instant::now() || roll != answered_roll {
                let terms = self.terms_for(follower);
                let news =
                    (sent_terms.replace(terms) != Some(terms)).then_some(Reply::Terms(terms));
                let notice = self.notice_for(follower, Mark { epoch, position: end });
                peer.send(news.into_iter().chain(notice).chain([Reply::LogEnd(end)])).await?;
                let is_idle = announced.replace(end) == Some(end) && duty == Duty::Sole && !is_far;
                heartbeat = Instant::now() + if is_idle { IDLE_HEARTBEAT } else { HEARTBEAT };
                answered_roll = roll;
            }
            if cursor.is_past(end) {
                // Commits that are no version publish no head, and wait for the heartbeat.
                tokio::select! {
                    changed = heads.changed() => changed.map_err(|_| Unavailable)?,
                    call = peer.0.receive_call() => follower.hear(followers, epoch, call)?,
                    () = released => {}
                    () = sleep_until(heartbeat) => {}
                }
                continue;
            }
            let entries;
            (entries, reader, cursor) =
                blocking(move || (reader.read_log(&mut cursor, end, BATCH_BYTES), reader, cursor))
                    .await;
            match entries {
                Err(Error::LogGap) => break,
                entries => peer.send(entries?.into_iter().map(Reply::Data)).await?,
            }
        }
        Ok(())
    }

    async fn send_snapshot(&self, replica: Replica, peer: &mut Peer) -> Result<(), Stop> {
        let snapshot = peer.during(self.snapshot_of(replica)).await??;
        if !peer.during(self.coordinator.followers.wait_for_release(&snapshot.replica)).await? {
            return Err(Unavailable.into());
        }
        send_file(snapshot.file.clone(), peer).await
    }

    /// Returns a recent snapshot, or takes one. Only one is taken at a time, even if the worker
    /// that asked for it has gone.
    async fn snapshot_of(&self, replica: Replica) -> Result<Arc<Snapshot>, Error> {
        let mut latest = self.snapshot.clone().lock_owned().await;
        let fits =
            |it: &Arc<Snapshot>| it.replica.is(&replica) && it.taken.elapsed() < SNAPSHOT_REUSE;
        if let Some(shared) = latest.upgrade().filter(fits) {
            return Ok(shared);
        }
        blocking(move || {
            let file = replica.snapshot()?.into();
            let snapshot = Arc::new(Snapshot { file, replica, taken: Instant::now() });
            *latest = Arc::downgrade(&snapshot);
            Ok(snapshot)
        })
        .await
    }
}

async fn continues(replica: &Replica, state: ReplicaState) -> Result<bool, Error> {
    let replica = replica.clone();
    blocking(move || state.is_continued_by(&replica)).await
}

/// Opens the log after a position, if it reaches that.
async fn log_after(
    replica: &Replica,
    position: Option<Position>,
) -> Result<Option<(Reader, LogCursor)>, Stop> {
    let Some(position) = position else { return Ok(None) };
    let replica = replica.clone();
    blocking(move || {
        let reader = replica.reader().map_err(|e| Stop::Refuse(Reply::Failed(e.to_string())))?;
        Ok(reader.log_after(position)?.map(|cursor| (reader, cursor)))
    })
    .await
}

async fn send_file(file: Arc<File>, peer: &mut Peer) -> Result<(), Stop> {
    let size = file.metadata().map_err(Error::from)?.len();
    peer.send([Reply::Snapshot(size)]).await?;
    for offset in (0..size).step_by(BATCH_BYTES) {
        let file = file.clone();
        let read = blocking(move || {
            let mut bytes = vec![0; (size - offset).min(BATCH_BYTES as u64) as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        });
        peer.send([Reply::Data(read.await.map_err(Error::from)?)]).await?;
    }
    Ok(())
}

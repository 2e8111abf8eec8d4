//! The worker's side of the link: keeps a replica in step with a coordinator's.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::Url;
use syncline_coordinator_api::{CoordinatorEnd, Head, Terms};
use syncline_fault_point::fault_point;
use syncline_model::address::AddressGuard;
use syncline_replica::{Download, Error, Options, Position, Replayer, Replica};
use syncline_resume::{Records, Remote};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::{Client, Notices, Replies};
use crate::continuity::ReplicaState;
use crate::replica_dir::ReplicaDir;
use crate::terms::{TermsKeeper, ago};
use crate::wire::{Call, Relayed, Reply};
use crate::{FollowStatus, LinkError, Listing, Traffic, blocking, forward, mirror};

pub(crate) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// The backoff after an attempt that wasted a snapshot, which costs the coordinator much more.
pub(crate) const SNAPSHOT_BACKOFF: ExponentialBuilder =
    BACKOFF.with_max_delay(Duration::from_mins(1));
/// The longest delay while the coordinator may be restarting: clients see no change meanwhile.
const RESTART_DELAY: Duration = Duration::from_millis(100);
/// A worker is caught up while it needs less than this to reach where the log ended.
const LAG: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct FollowConfig {
    /// Where the coordinator and its standby may be.
    pub coordinator_urls: Vec<Url>,
    pub has_standby: bool,
    pub key: String,
    pub data_dir: PathBuf,
    pub replica: Options,
    /// How long the coordinator may be silent before the connection is replaced.
    pub timeout: Duration,
    /// How long to wait for a coordinator that has this worker's history, before asking the one
    /// that answers to start a new epoch.
    pub divergence_timeout: Duration,
    pub relay: Option<RelayConfig>,
}

/// What a relay needs beyond a worker's configuration.
#[derive(Clone)]
pub struct RelayConfig {
    pub(crate) name: String,
    pub(crate) guard: Option<AddressGuard>,
    max_stale: Duration,
    /// Where it keeps its copy of the coordinator's resume records.
    records: Records,
}

impl FollowConfig {
    pub fn new(coordinator_urls: Vec<Url>, key: String, data_dir: PathBuf) -> Self {
        let (timeout, divergence_timeout) = (Duration::from_secs(10), Duration::from_secs(30));
        let replica = Options::default();
        Self {
            coordinator_urls,
            has_standby: false,
            key,
            data_dir,
            replica,
            timeout,
            divergence_timeout,
            relay: None,
        }
    }

    /// Follows from another location, under that location's name and key.
    pub fn for_relay(
        self,
        Listing { name, key }: Listing,
        max_stale: Duration,
        guard: Option<AddressGuard>,
        records: Records,
    ) -> Self {
        let relay = Some(RelayConfig { name, guard, max_stale, records });
        Self { key, relay, timeout: Duration::from_secs(5), ..self }
    }

    /// Gives up on a silent coordinator about when its standby takes over.
    pub fn with_standby(self) -> Self {
        Self { has_standby: true, timeout: Duration::from_secs(4), ..self }
    }
}

/// A worker's running link.
pub struct Follower {
    pub status: watch::Receiver<FollowStatus>,
    pub task: JoinHandle<()>,
    /// The coordinator's resume records.
    pub records: Remote,
    pub terms: watch::Sender<Terms>,
    /// A relay's bytes to and from the coordinator.
    pub traffic: Arc<Traffic>,
}

/// Stands in for the coordinator at `end`, until `stop`. Errors go to the status and are retried.
///
/// The first head is published on catching up or, for a worker with a replica on disk, as soon as
/// an attempt to catch up fails.
pub fn follow(config: FollowConfig, end: CoordinatorEnd, stop: CancellationToken) -> Follower {
    let max_stale = config.relay.as_ref().map(|relay| relay.max_stale);
    let (keeper, stale_since) = TermsKeeper::open(&config.data_dir, max_stale);
    let (status, watcher) = watch::channel(FollowStatus {
        behind_since: Some(stale_since),
        confirmed_at: None,
        error: None,
        is_downloading: false,
        lag: None,
    });
    let (observed, is_relay) = (watcher.clone(), config.relay.is_some());
    let (records, batches) = Remote::new(move || match is_relay {
        true => observed.borrow().availability_from_afar(),
        false => observed.borrow().availability(),
    });
    let (terms, traffic) = (keeper.terms.clone(), Arc::<Traffic>::default());
    let client = Client::new(&config, traffic.clone());
    let run = async move {
        let client = match client {
            Ok(client) => client,
            Err(error) => return status.send_modify(|status| status.error = Some(error)),
        };
        let CoordinatorEnd { heads, requests, .. } = end;
        let requests =
            forward::requests(client.clone(), requests, heads.subscribe(), status.subscribe());
        let terms = keeper.terms.subscribe();
        let is_relayed = move || !is_relay && terms.borrow().is_far();
        let records = forward::records(client.clone(), batches, is_relayed);
        let keeping = keeper.clone().run(status.subscribe());
        let following = Following {
            dir: ReplicaDir::new(&config.data_dir),
            config,
            client,
            heads,
            status,
            keeper,
            relayed: None,
            is_abandoned: false,
            opened: false,
            current: None,
            damaged: false,
            successor: None,
            caught_up_at: stale_since,
            diverged_since: None,
            backoff: BACKOFF.build(),
            snapshot_backoff: SNAPSHOT_BACKOFF.build(),
            costs_snapshot: false,
        };
        tokio::select! {
            () = following.run() => {}
            _ = async { tokio::join!(requests, records, keeping) } => {}
        }
    };
    let task = tokio::spawn(async move { stop.run_until_cancelled(run).await.unwrap_or_default() });
    Follower { status: watcher, task, records, terms, traffic }
}

/// The state of the loop that keeps the replica in step.
struct Following {
    config: FollowConfig,
    client: Client,
    dir: ReplicaDir,
    heads: watch::Sender<Option<Head>>,
    status: watch::Sender<FollowStatus>,
    keeper: TermsKeeper,
    /// What the relay last said of itself, if one is being followed.
    relayed: Option<Relayed>,
    /// Whether the worker has given up a history that its live queries still hold.
    is_abandoned: bool,
    opened: bool,
    /// The replica that clients are served from.
    current: Option<Replica>,
    /// Whether `current` cannot take more of the log.
    damaged: bool,
    /// A snapshot that follows the log in its place, and replaces it on catching up.
    successor: Option<(Replica, PathBuf)>,
    caught_up_at: Instant,
    diverged_since: Option<Instant>,
    backoff: ExponentialBackoff,
    snapshot_backoff: ExponentialBackoff,
    /// Whether the current attempt, if it fails, makes the coordinator send another snapshot.
    costs_snapshot: bool,
}

impl Following {
    async fn run(mut self) {
        while !self.is_abandoned {
            let outcome = self.attempt().await;
            self.status.send_if_modified(|status| std::mem::take(&mut status.is_downloading));
            let Err(error) = outcome else { continue };
            if error == LinkError::Diverged {
                self.diverged_since.get_or_insert_with(Instant::now);
                self.drop_successor();
            }
            self.keeper.judge(Some(self.caught_up_at));
            self.publish(None);
            self.report_behind();
            let delay = self.delay_after(&error);
            self.status.send_if_modified(|status| {
                let is_new = status.error.as_ref() != Some(&error);
                if is_new && error == LinkError::NotReady {
                    tracing::info!("waiting for the coordinator to finish its first copy");
                } else if is_new {
                    tracing::warn!(%error, "not following the coordinator");
                }
                status.error = Some(error);
                is_new
            });
            sleep(delay).await;
        }
    }

    fn delay_after(&mut self, error: &LinkError) -> Duration {
        if self.costs_snapshot {
            return self.snapshot_backoff.next().unwrap_or_default();
        }
        let delay = self.backoff.next().unwrap_or_default();
        let is_away = error.is_absence() || *error == LinkError::NotReady;
        let may_be_restart = is_away && self.status.borrow().may_be_restart();
        if may_be_restart { delay.min(RESTART_DELAY) } else { delay }
    }

    /// Downloads a snapshot, or follows the log. The latter ends only in an error.
    async fn attempt(&mut self) -> Result<(), LinkError> {
        self.costs_snapshot = false;
        if !self.opened {
            let (dir, options) = (self.dir.clone(), self.config.replica.clone());
            self.current = blocking(move || dir.open(options)).await?;
            self.opened = true;
        }
        let replica = self.successor.as_ref().map(|(it, _)| it).or(self.current.as_ref()).cloned();
        let described = replica.clone();
        let mut state = blocking(move || described.as_ref().map(ReplicaState::of)).await;
        if let Some(state) = state.as_mut().filter(|_| self.damaged && self.successor.is_none()) {
            state.position = None;
        }
        let is_overdue = |since: Instant| since.elapsed() >= self.config.divergence_timeout;
        let is_overdue = self.diverged_since.is_some_and(is_overdue) && self.successor.is_none();
        let abandoned = self.keeper.terms.borrow().abandoned;

        let call = Call::Follow { state, is_overdue, abandoned };
        let mut replies = self.client.stream(&call).await?;
        let first = replies.next().await;
        self.relayed = None;
        self.take_notices(&mut replies);
        match (first?, replica) {
            (Reply::Abandon, _) => self.abandon().await,
            (Reply::LogEnd(end), Some(replica)) => self.replay(&replica, end, replies).await,
            (Reply::Snapshot(size), replica) => {
                drop(replica);
                self.download(size, replies).await
            }
            _ => Err(LinkError::Corrupt),
        }
    }

    fn take_notices(&mut self, replies: &mut Replies) {
        let Notices { terms, relayed, lag } = std::mem::take(&mut replies.notices);
        terms.into_iter().for_each(|terms| self.keeper.accept(terms));
        self.relayed = relayed.or(self.relayed.take());
        self.status.send_if_modified(|status| {
            status.lag = lag.or(status.lag);
            false
        });
    }

    /// Gives up a history that the coordinator lacks. A relay goes on with a snapshot. A worker's
    /// live queries cannot go back within an epoch, so it stops.
    async fn abandon(&mut self) -> Result<(), LinkError> {
        let dir = self.dir.clone();
        blocking(move || dir.clear_current()).await?;
        self.current.take().inspect(Replica::discard);
        (self.diverged_since, self.is_abandoned) = (None, self.config.relay.is_none());
        let next = if self.is_abandoned { "start this worker again" } else { "downloading afresh" };
        tracing::warn!("the coordinator lacks history that this location has served; {next}");
        Ok(())
    }

    async fn download(&mut self, size: u64, mut replies: Replies) -> Result<(), LinkError> {
        tracing::info!(size, "downloading a snapshot");
        self.status.send_modify(|status| status.is_downloading = true);
        self.report_behind();
        self.costs_snapshot = true;
        self.drop_successor();
        let path = self.dir.unused_path();
        let (folder, current) = (path.clone(), self.current.clone());
        let start = blocking(move || {
            // A damaged replica may be unable to give anything up, and is about to be replaced.
            match current.map(|current| current.make_room(size)) {
                Some(Err(Error::DiskFull)) => Err(Error::DiskFull),
                _ => Download::start(&folder),
            }
        });
        let download = replies.fill(start.await?, size).await?;
        fault_point!(async "snapshot-downloaded");
        let (options, current) = (self.config.replica.clone(), self.current.clone());
        let replica = blocking(move || -> Result<_, Error> {
            let replica = download.finish(options)?;
            // Queries build what they lack, so this only spares them the wait.
            if let Some(Err(error)) = current.map(|current| replica.copy_indexes(&current)) {
                tracing::warn!(%error, "cannot index the snapshot in advance");
            }
            Ok(replica)
        });
        self.successor = Some((replica.await?, path));
        Ok(())
    }

    async fn replay(
        &mut self,
        replica: &Replica,
        end: Position,
        mut replies: Replies,
    ) -> Result<(), LinkError> {
        let mut _mirror = None;
        if let Some(RelayConfig { records, .. }) = &self.config.relay {
            _mirror = Some(mirror::start(&self.client, records, mirror::Start::AtBookmark));
            let logged = replica.clone();
            blocking(move || logged.keep_log()).await?;
        }
        let mut replayer = Replayer::new(replica.clone());
        let mut reported = None;
        // The end of the log that is to be reached next, and when it was heard of.
        let mut goal = Some((end, Instant::now()));
        loop {
            if let Some((end, heard)) = goal {
                let reached = replica.position().sequence >= end.sequence;
                if heard.elapsed() > LAG {
                    self.report_behind();
                } else if reached {
                    self.catch_up().await?;
                }
                goal = goal.filter(|_| !reached);
                if reached && self.config.relay.is_some() && reported != Some(replica.position()) {
                    // The coordinator measures a relay's lag by this.
                    let _ = replies.report(replica.position()).await;
                }
            }
            let (entries, end) = replies.log().await?;
            self.take_notices(&mut replies);
            if let Some(end) = end {
                goal = goal.or(Some((end, Instant::now())));
                // If the stream has ended, the next read says how.
                let _ = replies.report(*reported.insert(replica.position())).await;
            }
            if entries.is_empty() {
                continue;
            }
            let mut work = pin!(blocking(move || (apply(&mut replayer, &entries), replayer)));
            let outcome;
            (outcome, replayer) = match timeout(LAG, &mut work).await {
                Ok(done) => done,
                Err(_) => {
                    self.report_behind();
                    work.await
                }
            };
            let committed_at = outcome.inspect_err(|error| self.note_failure(error))?;
            if self.heads.borrow().is_some() {
                self.publish(committed_at);
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), LinkError> {
        if let Some((successor, path)) = self.successor.clone() {
            let (dir, current, next) = (self.dir.clone(), self.current.clone(), successor.clone());
            // Checked here too, since another coordinator may have sent the snapshot.
            blocking(move || {
                match current.map(|current| ReplicaState::of(&current).is_continued_by(&next)) {
                    Some(Ok(false)) => Err(LinkError::Diverged),
                    Some(Err(error)) => Err(error.into()),
                    Some(Ok(true)) | None => Ok(dir.set_current(&path)?),
                }
            })
            .await?;
            fault_point!(async "snapshot-switching");
            tracing::info!(epoch = successor.epoch(), "switching to the snapshot");
            self.current.replace(successor).inspect(Replica::discard);
            (self.successor, self.damaged) = (None, false);
        }
        // A worker is as stale as its relay.
        let (stale_for, reason) = match self.relayed.clone() {
            Some(Relayed { stale_for, reason }) => (stale_for, reason),
            None => (None, None),
        };
        (self.caught_up_at, self.diverged_since) = (ago(stale_for.unwrap_or_default()), None);
        let behind_since = stale_for.map(|_| self.caught_up_at);
        self.keeper.judge(behind_since);
        self.publish(None);
        (self.backoff, self.snapshot_backoff) = (BACKOFF.build(), SNAPSHOT_BACKOFF.build());
        self.status.send_if_modified(|status| {
            status.confirmed_at = Some(self.caught_up_at);
            if status.error.as_ref().is_some_and(LinkError::is_absence) {
                tracing::info!("following the coordinator");
            }
            let state = (behind_since, reason.map(LinkError::Relay));
            let is_news = (status.behind_since, status.error.take()) != state;
            (status.behind_since, status.error) = state;
            is_news
        });
        Ok(())
    }

    /// Gives up a replica that could not take the log, unless the disk was at fault.
    fn note_failure(&mut self, error: &Error) {
        if matches!(error, Error::DiskFull | Error::Io(_) | Error::Sqlite(_)) {
            return;
        }
        self.costs_snapshot = true;
        self.damaged |= self.successor.is_none();
        self.drop_successor();
    }

    fn drop_successor(&mut self) {
        self.successor.take().inspect(|(replica, _)| replica.discard());
    }

    fn publish(&self, committed_at: Option<SystemTime>) {
        let Some(replica) = &self.current else { return };
        let version = replica.head();
        let is_known = |head: &Head| head.version == version && head.replica.is(replica);
        if !self.heads.borrow().as_ref().is_some_and(is_known) {
            self.heads.send_replace(Some(Head { replica: replica.clone(), version, committed_at }));
        }
    }

    fn report_behind(&self) {
        let since = Some(self.caught_up_at);
        self.status.send_if_modified(|it| std::mem::replace(&mut it.behind_since, since) != since);
    }
}

/// Applies log entries. Returns the time at which Postgres committed the oldest transaction among
/// the commits that they complete.
pub(crate) fn apply(
    replayer: &mut Replayer,
    entries: &[Vec<u8>],
) -> Result<Option<SystemTime>, Error> {
    entries.iter().try_fold(None, |oldest, entry| {
        Ok(oldest.or(replayer.apply(entry)?.and_then(|commit| commit.upstream_time)))
    })
}

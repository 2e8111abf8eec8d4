//! Copies tables into shadows that end up following the stream.
//!
//! The store first spools the table's changes. Once the transactions that were writing to it have
//! ended, every change that a new snapshot misses is sure to be in the spool, and the snapshot
//! tells by transaction id which those are. So a repair needs no slot of its own, and waits for no
//! transaction that leaves its table alone.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use syncline_query::TableId;
use syncline_upstream::catalog::SourceTable;
use syncline_upstream::copy::{Snapshot, TableRead};
use syncline_upstream::{Client, activity, connect};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::progress::{Amount, Progress};
use crate::failure::{Failure, notice, waiting_for, within};
use crate::report::Topic;
use crate::rows::CopyDecoder;
use crate::session::Session;
use crate::setback::{Setback, yielding};

const BATCH_BYTES: usize = 128 << 10;
const ROW_OVERHEAD: usize = 32;
const MIN_RETRY: Duration = Duration::from_millis(100);

pub enum Outcome {
    Ready,
    /// It is no longer published, or can no longer be read.
    Unwanted,
    Failed {
        retry_at: Instant,
    },
}

pub struct Copier {
    session: Arc<Session>,
    turns: Semaphore,
    pub progress: Progress,
}

/// The connections that a group's copies are not using at the moment.
type Spares = Mutex<Vec<Client>>;

impl Copier {
    pub fn new(session: Arc<Session>) -> Self {
        let turns = Semaphore::new(session.context.config.parallel_copies());
        Self { session, turns, progress: Progress::default() }
    }

    /// Takes the oid and estimated rows of each table.
    pub fn copy_group(
        self: Arc<Self>,
        mut tables: Vec<(u32, u64)>,
    ) -> impl Future<Output = Vec<(u32, Outcome)>> {
        tables.sort_by_key(|&(oid, rows)| (Reverse(rows), oid));
        self.progress.expect(tables.iter().map(|(_, rows)| rows).sum());
        async move {
            let (copier, spares) = (&*self, &Spares::default());
            let copy = |(oid, _)| async move { (oid, copier.copy(oid, spares).await) };
            tables.into_iter().map(copy).collect::<FuturesUnordered<_>>().collect().await
        }
    }

    async fn copy(&self, oid: u32, spares: &Spares) -> Outcome {
        let (config, report) = (&self.session.context.config, &self.session.context.report);
        let mut pause = MIN_RETRY;
        loop {
            let mut attempt = Attempt {
                copier: self,
                oid,
                name: String::new(),
                started: Instant::now(),
                copied: Amount::default(),
            };
            let setback = match attempt.run(spares).await {
                Ok(Outcome::Ready) => {
                    report.clear(Topic::Table(oid));
                    return Outcome::Ready;
                }
                Ok(_) => None,
                Err(setback) => Some(setback),
            };
            self.progress.revise(attempt.copied, Amount::default());
            self.session.writer.call(move |store| store.drop_shadow(oid)).await;
            let Some(setback) = setback else { return Outcome::Unwanted };
            if let Setback::Yielded = setback {
                report.update(|status| status.counters.yielded_copies += 1);
            }
            if !matches!(setback, Setback::Changed) {
                let message = format!("the copy of {} will be retried: {setback}", attempt.name);
                report.raise(Topic::Table(oid), [notice("copy_failed", message, None)]);
            }
            if setback.is_lasting() {
                let wait = config.heartbeat_interval().max(attempt.started.elapsed() * 10);
                return Outcome::Failed { retry_at: Instant::now() + wait };
            }
            sleep(pause).await;
            pause = (pause * 2).min(config.heartbeat_interval());
        }
    }

    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }
}

struct Attempt<'a> {
    copier: &'a Copier,
    oid: u32,
    name: String,
    started: Instant,
    copied: Amount,
}

impl<'a> Attempt<'a> {
    async fn run(&mut self, spares: &Spares) -> Result<Outcome, Setback> {
        let (session, oid) = (&*self.copier.session, self.oid);
        let mut turn = self.copier.turn().await;
        let Some(table) = session.inspector.table(oid).await? else { return Ok(Outcome::Unwanted) };
        (self.name, self.started) = (table.name.clone(), Instant::now());
        let source = table.clone();
        let id = session.writer.call(move |store| store.begin_shadow(source)).await;
        self.outwait_writers(&table, &mut turn).await?;

        let spare = spares.lock().pop();
        let client = match spare {
            Some(client) => client,
            None => connect(&session.context.config.upstream).await?,
        };
        let snapshot = Arc::new(yielding(session, &client, self.fill(&client, &table, id)).await?);
        spares.lock().push(client);

        session.writer.call(|store| store.commit_shadows()).await;
        let replica = session.replica.clone();
        let prepared = tokio::task::spawn_blocking(move || replica.prepare(id)).await;
        // The session has to end if the replica cannot be written to.
        session.writer.call(move |_| Ok(prepared??)).await;
        loop {
            let snapshot = snapshot.clone();
            if session.writer.call(move |store| store.replay(oid, &snapshot)).await {
                return Ok(Outcome::Ready);
            }
        }
    }

    async fn outwait_writers(
        &self,
        table: &SourceTable,
        turn: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<(), Failure> {
        let session = &self.copier.session;
        let (config, report) = (&session.context.config, &session.context.report);
        let writers =
            || within(config.stall_timeout(), activity::writers(&session.control, &table.leaves));
        let mut open = writers().await?;
        let mut pause = Duration::from_millis(5);
        while let Some(oldest) = open.first() {
            if self.started.elapsed() > config.poll_interval {
                *turn = None;
                let what = format!("the copy of {}", table.name);
                let problem = waiting_for(&what, oldest, self.started.elapsed());
                report.raise(Topic::Table(table.oid), [problem]);
            }
            sleep(pause).await;
            pause = (pause * 2).min(config.poll_interval);
            let mut still_open = writers().await?;
            still_open.retain(|writer| open.iter().any(|earlier| earlier.xid == writer.xid));
            open = still_open;
        }
        if turn.is_none() {
            report.clear(Topic::Table(table.oid));
            *turn = self.copier.turn().await;
        }
        Ok(())
    }

    async fn fill(
        &mut self,
        client: &Client,
        table: &Arc<SourceTable>,
        id: TableId,
    ) -> Result<Snapshot, Setback> {
        let session = &*self.copier.session;
        let read = TableRead::begin(client, table).await;
        if session.inspector.table(table.oid).await?.as_ref() != Some(table) {
            return Err(Setback::Changed);
        }
        let read = read?;
        let mut lines = read.rows(None).await?;
        let mut decoder = CopyDecoder::default();
        let (mut rows, mut bytes, mut writing) = (Vec::new(), 0, None);
        loop {
            let line = lines.next().await?;
            if let Some(line) = &line {
                rows.push(decoder.decode(table, line)?);
                bytes += line.len();
                if bytes + rows.len() * ROW_OVERHEAD < BATCH_BYTES {
                    continue;
                }
            }
            let before = self.copied;
            self.copied.rows += rows.len() as u64;
            self.copied.bytes += mem::take(&mut bytes) as u64;
            self.copier.progress.revise(before, self.copied);
            // One batch is written while the next is decoded.
            let batch = mem::take(&mut rows);
            let written = session.writer.call(move |store| store.fill_shadow(id, &batch));
            if let Some(previous) = writing.replace(written) {
                previous.await;
            }
            if line.is_none() {
                return Ok(read.end().await?);
            }
        }
    }
}

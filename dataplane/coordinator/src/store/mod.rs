//! Everything that writes to the replica. One thread owns it; see [`writer`].

mod apply;
mod backfill;
pub mod copying;
mod mapping;
pub mod saved;
mod spool;
mod tables;
mod tracked;
mod verification;
pub mod verifying;
pub mod views;
pub mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use syncline_coordinator_api::Head;
use syncline_fault_point::fault_point;
use syncline_query::TableId;
use syncline_replica::{Durability, Replica, Transaction};
use syncline_upstream::catalog::Survey;
use syncline_upstream::pgoutput::{self, Message};
use syncline_upstream::{Feedback, Lsn};

pub use backfill::CopySize;
pub use tracked::{ReplayStep, TrackedTable};

use crate::failure::{Discontinuity, Failure};
use crate::layout::RowLayout;
use crate::report::Topic;
use crate::session::{Markers, StreamProgress};
use crate::supervisor::Context;
use saved::{Bookmark, CommitId};
use tables::Tables;
use views::{Computation, ViewState, Views, Written};

/// How often a position that moved past no rows of ours is saved and confirmed.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long copies may keep a transaction open, which holds up index builds.
const BACKGROUND_COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// How many transaction ids are remembered: more than can be in the WAL without being visible yet.
const RECENT_TRANSACTIONS: usize = 4096;
/// The most that one job reads of a table, since the stream waits for it.
const JOB_BYTES: u64 = 1 << 20;
const JOB_ROWS: u64 = 1000;

/// Where a session's store begins.
pub struct Start {
    pub replica: Replica,
    pub bookmark: Bookmark,
    /// The tables that the replica has, or `None` if every table is yet to be copied.
    pub live: Option<Vec<TrackedTable>>,
    /// What the replica has of views, by their names.
    pub views: BTreeMap<String, Computation>,
    /// The transaction that the stream must deliver first, to prove that its history is ours.
    pub expected: Option<CommitId>,
}

/// A table as the store has it, for the tasks that repair, verify and report it.
#[derive(Clone)]
pub struct TableState {
    pub layout: Arc<RowLayout>,
    /// Its id in the replica's catalog, or that of its placeholder, if it is listed yet.
    pub listed: Option<TableId>,
    pub needs_copy: bool,
    /// Whether it waits for the stream to reach a migration.
    pub is_migrating: bool,
    /// Whether it needs a copy that cannot be made.
    pub is_unsyncable: bool,
    pub in_first_copy: bool,
    pub verified_at: Option<Timestamp>,
}

/// Applies the stream and the copies to the replica, and publishes its versions.
pub struct Store {
    context: Arc<Context>,
    feedback: Feedback,
    markers: Arc<Markers>,
    progress: Arc<StreamProgress>,
    tx: OpenTransaction,
    tables: Tables,
    views: Views,
    bookmark: Bookmark,
    /// Whether the replica's catalog is made of `tables`, so that it may be served and resumed.
    whole: bool,
    expected: Option<CommitId>,
    upstream: Option<UpstreamTransaction>,
    /// The last relation that the stream has described since its last change. Where it names a
    /// root for its partitions' changes, it still describes each partition before the first.
    last_described: Option<u32>,
    recent_xids: VecDeque<u32>,
    batch: Batch,
    saved_position: Lsn,
    saved_at: Instant,
}

struct UpstreamTransaction {
    xid: u32,
    commit: CommitId,
    /// Whether the stream is repeating our last commit, to prove its history.
    already_applied: bool,
    row_changes: u64,
}

/// What has been applied since the last durable commit.
#[derive(Default)]
struct Batch {
    transactions: u64,
    row_changes: u64,
    first_commit_us: Option<i64>,
    last_commit_us: i64,
    marker: Option<u64>,
    /// Whether a table has stopped being behind, which its readers are waiting for.
    frees_table: bool,
    /// Whether a backfill has written to a listed table, so that a commit would be a version.
    fills_listed: bool,
}

/// The replica's transaction, begun when it is first needed.
struct OpenTransaction {
    replica: Replica,
    open: Option<(Transaction, Instant)>,
}

impl OpenTransaction {
    fn get(&mut self) -> Result<&mut Transaction, Failure> {
        Ok(match &mut self.open {
            Some((tx, _)) => tx,
            none => &mut none.insert((self.replica.begin()?, Instant::now())).0,
        })
    }

    /// How many rows of a table one job may visit.
    fn rows_in_a_job(&self, table: TableId) -> usize {
        let size = self.replica.size(table).unwrap_or_default();
        (JOB_BYTES * size.rows / size.bytes.max(1)).clamp(1, JOB_ROWS) as usize
    }

    fn commit(&mut self, durability: Durability) -> Result<(), Failure> {
        if let Some((tx, _)) = self.open.take() {
            tx.commit(durability)?;
        }
        Ok(())
    }
}

impl Store {
    pub fn new(
        context: Arc<Context>,
        start: Start,
        feedback: Feedback,
        markers: Arc<Markers>,
        progress: Arc<StreamProgress>,
    ) -> Self {
        Self {
            views: Views::new(&context.config, start.views),
            context,
            feedback,
            markers,
            progress,
            tx: OpenTransaction { replica: start.replica, open: None },
            whole: start.live.is_some(),
            tables: Tables::new(start.live.unwrap_or_default()),
            saved_position: start.bookmark.position,
            bookmark: start.bookmark,
            expected: start.expected,
            upstream: None,
            last_described: None,
            recent_xids: VecDeque::new(),
            batch: Batch::default(),
            saved_at: Instant::now(),
        }
    }

    pub fn tables(&self) -> Vec<TableState> {
        let state = |tracked: &TrackedTable| TableState {
            layout: tracked.layout.clone(),
            listed: tracked.listed(),
            needs_copy: tracked.needs_copy(),
            is_migrating: tracked.settles_at.is_some(),
            is_unsyncable: tracked.unsyncable_since.is_some(),
            in_first_copy: tracked.in_first_copy,
            verified_at: tracked.verified_at,
        };
        self.tables.iter().map(state).collect()
    }

    pub fn views(&self) -> Vec<ViewState> {
        self.views.states(&self.tx.replica, &self.tables)
    }

    /// Takes the catalog as Postgres has it now, before any change that may have come after it.
    pub fn migrate(&mut self, survey: &Survey) -> Result<(), Failure> {
        let (marker, grace) = (self.markers.next(), self.context.config.unsyncable_grace());
        let tx = self.tx.get()?;
        self.views.follow(tx, &self.tables)?;
        self.tables.migrate(tx, survey, marker, grace)?;
        Ok(self.views.migrate(tx, &self.tables, survey, marker)?)
    }

    /// Puts every partitioned table behind, until the stream has what has committed by now.
    pub fn hold_partitioned(&mut self) -> Result<(), Failure> {
        self.tables.hold_partitioned(self.markers.next());
        Ok(())
    }

    /// Publishes the tables as they are now. The first call replaces whatever was served before.
    pub fn serve(&mut self) -> Result<(), Failure> {
        let was_whole = mem::replace(&mut self.whole, true);
        if !was_whole || self.has_edits() { self.save() } else { Ok(()) }
    }

    fn has_edits(&self) -> bool {
        self.tables.has_edits() || self.views.has_edits(&self.tables)
    }

    fn views_due_at(&self) -> Option<Instant> {
        self.views.due_at(&self.tables)
    }

    /// Does a slice of the work on views that no transaction waits for, if there is any.
    fn compute_views(&mut self) -> Result<(), Failure> {
        if self.views_due_at().is_some_and(|at| at <= Instant::now()) {
            self.batch.frees_table |= self.views.compute(self.tx.get()?, &self.tables)?;
        }
        Ok(())
    }

    fn apply(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let message = pgoutput::decode(payload).map_err(|_| Discontinuity::Undecodable)?;
        match &message {
            &Message::Begin { final_lsn, commit_time_us, xid } => {
                let commit = CommitId { lsn: final_lsn, time_us: commit_time_us };
                let expected = self.expected.take();
                if expected.is_some_and(|expected| expected != commit) {
                    return Err(Discontinuity::HistoryDiverged.into());
                }
                let already_applied = expected.is_some();
                self.upstream =
                    Some(UpstreamTransaction { xid, commit, already_applied, row_changes: 0 });
            }
            &Message::Commit { end_lsn, .. } => self.end_transaction(end_lsn),
            Message::Relation(relation) => {
                self.last_described = Some(relation.id);
                self.tables.describe(relation.clone(), payload);
            }
            Message::Insert { relation, .. }
            | Message::Update { relation, .. }
            | Message::Delete { relation, .. } => self.change(*relation, &message, payload)?,
            Message::Truncate { relations } => {
                relations.iter().try_for_each(|&id| self.change(id, &message, payload))?;
            }
            Message::Logical { prefix, content, .. } => {
                if let Some(marker) = self.markers.recognise(prefix, content) {
                    self.batch.marker = self.batch.marker.max(Some(marker));
                    self.batch.frees_table |= self.tables.settle(marker);
                    self.views.settle(marker);
                }
            }
            Message::Other => {}
        }
        Ok(())
    }

    fn change(
        &mut self,
        relation: u32,
        message: &Message<'_>,
        payload: &[u8],
    ) -> Result<(), Failure> {
        let stray = syncline_upstream::Error::Protocol("a change outside a transaction");
        let upstream = self.upstream.as_mut().ok_or(stray)?;
        let described = self.last_described.take();
        if let Some(partition) = described.filter(|_| message.relation().is_some())
            && self.tables.is_stray(relation, partition)
        {
            self.tables.discard(self.tx.get()?, relation)?;
        }
        let Some(table) = self.tables.route_of(relation).filter(|_| !upstream.already_applied)
        else {
            return Ok(());
        };
        let (tx, mut written) = (self.tx.get()?, self.views.reads(table).then(Written::new));
        let is_listed =
            self.tables.apply(tx, upstream.xid, relation, message, payload, written.as_mut())?;
        upstream.row_changes += u64::from(is_listed);
        if let Message::Truncate { .. } = message {
            self.views.truncate(tx, table)?;
        } else if written.is_some_and(|written| self.views.note(table, written)) {
            self.views.follow(tx, &self.tables)?;
        }
        Ok(())
    }

    fn end_transaction(&mut self, end: Lsn) {
        let Some(upstream) = self.upstream.take() else { return };
        self.bookmark.last = upstream.commit;
        self.advance(end);
        if self.recent_xids.len() == RECENT_TRANSACTIONS {
            self.recent_xids.pop_front();
        }
        self.recent_xids.push_back(upstream.xid);
        if upstream.row_changes > 0 {
            self.batch.transactions += 1;
            self.batch.row_changes += upstream.row_changes;
            self.batch.first_commit_us.get_or_insert(upstream.commit.time_us);
            self.batch.last_commit_us = self.batch.last_commit_us.max(upstream.commit.time_us);
        }
    }

    /// Records that every transaction that committed before `position` has been delivered.
    fn advance(&mut self, position: Lsn) {
        if self.expected.is_none() && position > self.bookmark.position {
            self.bookmark.position = position;
            self.context.report.note_progress();
        }
    }

    /// Commits what is due. Call it only between upstream transactions. Returns when to call it
    /// again, if nothing arrives before then.
    fn settle(&mut self, idle: bool) -> Result<Option<Instant>, Failure> {
        let lazily = self.bookmark.position > self.saved_position || self.whole && self.has_edits();
        let due = lazily.then(|| self.saved_at + self.idle_save_interval());
        let opened = self.tx.open.as_ref().map(|(_, opened)| opened);
        let must_commit =
            opened.is_some_and(|at| idle || at.elapsed() > BACKGROUND_COMMIT_INTERVAL);
        let must_save = self.batch.transactions > 0
            || self.batch.frees_table
            || must_commit && self.batch.fills_listed
            || due.is_some_and(|due| due <= Instant::now());
        if must_save {
            self.save()?;
        }
        if must_commit {
            self.commit_in_background()?;
        }
        self.progress.note_applied(self.bookmark.position);
        if let Some(marker) = self.batch.marker.take() {
            self.markers.arrive(marker);
        }
        Ok(due.filter(|_| !must_save))
    }

    /// Commits what no client can see, such as the rows of a shadow table.
    fn commit_in_background(&mut self) -> Result<(), Failure> {
        if self.whole && self.tx.open.is_some() {
            self.write_state()?;
        }
        self.tx.commit(Durability::Unsynced)
    }

    /// Writes the bookmark and the tables' state. Every commit holds them, so that a restart can go
    /// on from it.
    fn write_state(&mut self) -> Result<(), Failure> {
        let tx = self.tx.get()?;
        self.views.follow(tx, &self.tables)?;
        saved::set_bookmark(tx, &self.bookmark)?;
        self.views.save(tx)?;
        Ok(self.tables.save(tx)?)
    }

    fn idle_save_interval(&self) -> Duration {
        IDLE_SAVE_INTERVAL.min(self.context.config.poll_interval)
    }

    /// Syncs to disk, then publishes the version, then confirms the position: in that order, so
    /// that nobody learns of anything that a crash could take back.
    fn save(&mut self) -> Result<(), Failure> {
        let batch = Batch { marker: self.batch.marker, ..Batch::default() };
        let batch = mem::replace(&mut self.batch, batch);
        let time =
            |us: i64| SystemTime::UNIX_EPOCH + Duration::from_micros(us.max(0).cast_unsigned());
        let committed_at = batch.first_commit_us.map(time);
        // Until the replica is whole, a crash discards it along with the slot.
        if self.whole {
            let tx = self.tx.get()?;
            self.views.follow(tx, &self.tables)?;
            self.tables.list(tx)?;
            self.views.list(tx, &self.tables)?;
            self.write_state()?;
            if let Some(first) = committed_at {
                self.tx.get()?.set_upstream_times(first, time(batch.last_commit_us));
            }
            if batch.transactions > 0 {
                fault_point!("commit-applied");
            }
            self.tx.commit(Durability::Synced)?;
            if batch.transactions > 0 {
                fault_point!("commit-synced");
            }
            self.publish(committed_at);
            if batch.transactions > 0 {
                fault_point!("commit-published");
            }
        }
        self.feedback.confirm(self.bookmark.position);
        self.progress.saved.send_replace(());
        let report = &self.context.report;
        if mem::replace(&mut self.saved_position, self.bookmark.position) < self.saved_position {
            report.clear(Topic::Session);
        }
        self.saved_at = Instant::now();
        if batch.transactions > 0 {
            report.update(|status| {
                status.counters.transactions += batch.transactions;
                status.counters.row_changes += batch.row_changes;
            });
        }
        Ok(())
    }

    fn publish(&self, committed_at: Option<SystemTime>) {
        let (replica, version) = (&self.tx.replica, self.tx.replica.head());
        self.context.heads.send_if_modified(|head| {
            if head.as_ref().is_some_and(|head| head.replica.is(replica) && head.version == version)
            {
                return false;
            }
            let former = head.replace(Head { replica: replica.clone(), version, committed_at });
            if let Some(former) = former.filter(|former| !former.replica.is(replica)) {
                former.replica.discard();
            }
            true
        });
    }
}

//! The listed views, each of which is kept as a table of the replica.
//!
//! Whatever the stream writes to a view's tables waits here, and is pushed through the view before
//! the replica next commits. So a view changes in the same version as its tables.

mod computation;
mod host;
mod tracked;
pub mod verifying;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_model::replication::ViewStatus;
use syncline_query::{Row, TableId};
use syncline_replica::{Replica, Result, Transaction};
use syncline_upstream::catalog::Survey;

pub use computation::Computation;

use super::saved;
use super::tables::Tables;
use crate::Config;
use tracked::TrackedView;

/// How many changed rows, and how many bytes of them, may wait.
const MAX_WAITING_ROWS: usize = 1024;
const MAX_WAITING_BYTES: usize = 1 << 20;
/// How long views are computed before the stream has its turn.
const SLICE: Duration = Duration::from_millis(10);
/// How many entries of abandoned state one slice deletes.
const SWEPT_ENTRIES: u32 = 2000;

/// The rows that were written to a table: 1 for each that came, and -1 for each that went.
pub type Written = Vec<(Row, i64)>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most that one view's rows and state may take.
    bytes: u64,
    /// The least that a view which has passed a limit waits before it is computed again.
    retry: Duration,
}

pub struct Views {
    limits: Limits,
    by_name: BTreeMap<String, TrackedView>,
    /// Whether a survey has said which views there are. Until then, the catalog stays as it is.
    is_surveyed: bool,
    /// The names of views that are no longer listed, and whose saved state has yet to be removed.
    removed: Vec<String>,
    /// What waits to be pushed through the views, by the table's oid, and its size.
    waiting: BTreeMap<u32, Written>,
    waiting_bytes: usize,
    /// The computations whose state was there when abandoned state was last found to be gone.
    swept_for: Option<Vec<TableId>>,
    /// How many slices there have been, by which views take turns.
    slices: usize,
}

/// What the session's tasks know of a view.
pub struct ViewState {
    pub status: ViewStatus,
    /// Whether it waits for the stream to reach its new definition.
    pub is_migrating: bool,
    /// Whether it waits for another survey.
    pub is_undecided: bool,
}

impl Views {
    pub fn new(config: &Config, saved: BTreeMap<String, Computation>) -> Self {
        let view = |(name, it): (String, _)| (name.clone(), TrackedView::new(name, Some(it)));
        Self {
            limits: Limits { bytes: config.view_limit_bytes, retry: config.heartbeat_interval() },
            by_name: saved.into_iter().map(view).collect(),
            is_surveyed: false,
            removed: Vec::new(),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            swept_for: None,
            slices: 0,
        }
    }

    pub fn states(&self, replica: &Replica, tables: &Tables) -> Vec<ViewState> {
        self.by_name.values().map(|view| view.state(replica, tables)).collect()
    }

    /// Takes the views as Postgres has them now. `tables` must have taken the same survey.
    pub fn migrate(
        &mut self,
        tx: &mut Transaction,
        tables: &Tables,
        survey: &Survey,
        marker: u64,
    ) -> Result<()> {
        let mut old = std::mem::take(&mut self.by_name);
        for source in &survey.views {
            let mut view = old
                .remove(&source.name)
                .unwrap_or_else(|| TrackedView::new(source.name.clone(), None));
            view.migrate(tx, tables, &source.definition, marker)?;
            self.by_name.insert(source.name.clone(), view);
        }
        for (name, mut view) in old {
            view.discard(tx)?;
            self.removed.push(name);
        }
        self.is_surveyed = true;
        Ok(())
    }

    /// Records that the stream has reached a marker.
    pub fn settle(&mut self, marker: u64) {
        self.by_name.values_mut().for_each(|view| view.settle(marker));
    }

    /// Whether some view needs to hear of changes to a table.
    pub fn reads(&self, table: u32) -> bool {
        self.by_name.values().any(|view| view.reads(table))
    }

    /// Takes what one change wrote to a table. Returns whether it is time to [`Self::follow`].
    pub fn note(&mut self, table: u32, written: Written) -> bool {
        self.waiting_bytes += written.iter().map(|(row, _)| row.as_bytes().len()).sum::<usize>();
        let waiting = self.waiting.entry(table).or_default();
        waiting.extend(written);
        waiting.len() >= MAX_WAITING_ROWS || self.waiting_bytes >= MAX_WAITING_BYTES
    }

    /// Has the views of a truncated table computed again.
    pub fn truncate(&mut self, tx: &mut Transaction, table: u32) -> Result<()> {
        self.by_name.values_mut().try_for_each(|view| view.miss_changes(tx, table))
    }

    /// Pushes the waiting changes through the views, and gives up those whose tables' rows were.
    pub fn follow(&mut self, tx: &mut Transaction, tables: &Tables) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        self.by_name
            .values_mut()
            .try_for_each(|view| view.follow(tx, tables, &waiting, self.limits))
    }

    /// When there is next something to [`Self::compute`], if nothing else happens.
    pub fn due_at(&self, tables: &Tables) -> Option<Instant> {
        let is_unswept =
            || self.swept_for.as_ref().is_none_or(|ids| !self.outputs().eq(ids.iter().copied()));
        let sweep = (self.is_surveyed && is_unswept()).then(Instant::now);
        self.by_name.values().filter_map(|view| view.due_at(tables)).chain(sweep).min()
    }

    /// Does a slice of the work that no transaction waits for. Returns whether the catalog should
    /// change because of it.
    pub fn compute(&mut self, tx: &mut Transaction, tables: &Tables) -> Result<bool> {
        self.follow(tx, tables)?;
        let is_due =
            |view: &&mut TrackedView| view.due_at(tables).is_some_and(|at| at <= Instant::now());
        let mut due = Vec::from_iter(self.by_name.values_mut().filter(is_due));
        self.slices += 1;
        if let Some(turn) = self.slices.checked_rem(due.len()) {
            due[turn].compute(tx, tables, Instant::now() + SLICE, self.limits)?;
        }
        let is_over = due.iter().any(|view| view.is_unlisted(tables));
        let live = Vec::from_iter(self.outputs());
        if self.swept_for.as_ref() != Some(&live) {
            self.swept_for = (!host::sweep(tx, &live, SWEPT_ENTRIES)?).then_some(live);
        }
        Ok(is_over)
    }

    /// Whether [`Self::list`] has anything to do.
    pub fn has_edits(&self, tables: &Tables) -> bool {
        self.is_surveyed
            && (!self.removed.is_empty()
                || self.by_name.values().any(|view| view.is_unlisted(tables)))
    }

    /// Makes the replica's catalog say what the views are now.
    pub fn list(&mut self, tx: &mut Transaction, tables: &Tables) -> Result<()> {
        if !self.is_surveyed {
            return Ok(());
        }
        self.by_name.values_mut().try_for_each(|view| view.list(tx, tables))?;
        let catalog = Arc::clone(tx.catalog());
        let mut gone = catalog
            .tables
            .values()
            .filter(|it| it.origin.is_view && !self.by_name.contains_key(&it.name));
        gone.try_for_each(|table| tx.unpublish(&table.name))
    }

    pub fn save(&mut self, tx: &mut Transaction) -> Result<()> {
        self.removed.drain(..).try_for_each(|name| saved::set_view(tx, &name, None))?;
        self.by_name.values_mut().try_for_each(|view| view.save(tx))
    }

    fn outputs(&self) -> impl Iterator<Item = TableId> {
        self.by_name.values().filter_map(TrackedView::output)
    }
}

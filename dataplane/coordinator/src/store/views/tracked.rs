//! One listed view, and how far its stored rows can be trusted.
//!
//! Like a table, a view is *behind* whenever its rows may differ from Postgres's: while any of its
//! tables is, while it is computed, and until the stream has reached a new definition. It has
//! *failed* if waiting would not help, and its queries are then refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_model::replication::{Problem, ViewState as Phase, ViewStatus};
use syncline_query::{Column, ColumnKind, Table, TableId};
use syncline_replica::{Replica, Result, Transaction};
use syncline_upstream::catalog::{CompiledView, Definition, SourceView};
use syncline_upstream::quote::identifier;
use syncline_views::{Halt, Raise, Refusal};

use super::computation::{Computation, MAX_STEPS, Stop};
use super::{Limits, ViewState, Written};
use crate::failure::notice;
use crate::layout::RowLayout;
use crate::store::saved;
use crate::store::tables::Tables;

/// The steps that a view earns for each changed row of its tables, and each second. It can save up
/// [`MAX_STEPS`]. So the stream waits for a costly view for a bounded part of the time.
const STEPS_PER_ROW: u64 = 50;
const STEPS_PER_SECOND: f64 = 100_000.0;
/// A view that has passed a limit waits this many times as long as it had been computed for.
const RETRY_DUTY: u32 = 10;

pub struct TrackedView {
    name: String,
    /// Its last known definition, unless it is refused.
    pub compiled: Option<Arc<CompiledView>>,
    refusal: Option<Refusal>,
    /// Whether it is in the middle of a migration, after which another survey will say what it is.
    is_undecided: bool,
    /// After a new definition, the marker at which the stream has surely reached that.
    settles_at: Option<u64>,
    pub computation: Option<Computation>,
    /// The computation as it was last saved.
    saved: Option<Computation>,
    /// How the catalog shows it, unless that is out of date.
    listed_as: Option<Condition>,
    setback: Option<Setback>,
    /// Whether its tables have changed since its last computation began. If not, another would end
    /// in the same way.
    has_changed: bool,
    /// The steps that it may take, and when it last earned any.
    allowance: (u64, Instant),
    /// How long its computation has taken to become whole.
    computing: Duration,
    changes: u64,
    following: Duration,
}

#[derive(Clone, PartialEq)]
pub enum Condition {
    Behind,
    Live,
    Refused(Refusal),
    Raises(Raise),
    Exceeds(Limit),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Bytes(u64),
    Steps,
    /// Two rows had one key, although it was computed afresh.
    Key,
}

/// A limit that a view has passed. It stands until a later computation is whole.
struct Setback {
    limit: Limit,
    retry_at: Instant,
}

impl TrackedView {
    pub fn new(name: String, saved: Option<Computation>) -> Self {
        Self {
            name,
            compiled: None,
            refusal: None,
            is_undecided: true,
            settles_at: None,
            computation: saved.clone(),
            saved,
            listed_as: None,
            setback: None,
            has_changed: false,
            allowance: (MAX_STEPS, Instant::now()),
            computing: Duration::ZERO,
            changes: 0,
            following: Duration::ZERO,
        }
    }

    pub fn output(&self) -> Option<TableId> {
        self.computation.as_ref().map(|computation| computation.output)
    }

    pub fn reads(&self, table: u32) -> bool {
        self.sources().any(|oid| oid == table)
    }

    pub fn migrate(
        &mut self,
        tx: &mut Transaction,
        tables: &Tables,
        definition: &Definition,
        marker: u64,
    ) -> Result<()> {
        // A table that has lost its key holds its readers for a while, and so do its views.
        let waits_for_table = self.sources().any(|oid| tables.is_unsyncable(oid));
        self.is_undecided = false;
        match definition {
            Definition::Locked => self.is_undecided = true,
            Definition::Refused(_) if waits_for_table => self.is_undecided = true,
            Definition::Refused(refusal) => {
                (self.compiled, self.refusal, self.setback) = (None, Some(refusal.clone()), None);
                self.discard(tx)?;
            }
            Definition::Known(new) => {
                let stored = self.computation.as_ref().map(|it| &it.fingerprint);
                let known = stored.or(self.compiled.as_ref().map(|it| &it.fingerprint));
                if known != Some(&new.fingerprint) {
                    self.discard(tx)?;
                    (self.settles_at, self.setback) = (Some(marker), None);
                }
                let looks_alike = |old: &Arc<CompiledView>| to_table(old) == to_table(new);
                if !self.compiled.as_ref().is_some_and(looks_alike) {
                    self.listed_as = None;
                }
                (self.compiled, self.refusal) = (Some(new.clone()), None);
            }
        }
        self.check_tables(tx, tables)
    }

    pub fn settle(&mut self, marker: u64) {
        self.settles_at.take_if(|at| *at <= marker);
    }

    /// Gives up its rows and its state, so that it is computed afresh.
    pub fn discard(&mut self, tx: &mut Transaction) -> Result<()> {
        let Some(computation) = self.computation.take() else { return Ok(()) };
        (self.computing, self.listed_as) = (Duration::ZERO, None);
        self.allowance.0 = MAX_STEPS;
        if computation.is_listed { Ok(()) } else { tx.drop_shadow(computation.output) }
    }

    /// Records that a table has changed in a way that the view cannot follow.
    pub fn miss_changes(&mut self, tx: &mut Transaction, table: u32) -> Result<()> {
        if !self.reads(table) {
            return Ok(());
        }
        self.has_changed = true;
        self.discard(tx)
    }

    pub fn follow(
        &mut self,
        tx: &mut Transaction,
        tables: &Tables,
        waiting: &BTreeMap<u32, Written>,
        limits: Limits,
    ) -> Result<()> {
        self.check_tables(tx, tables)?;
        for (&oid, written) in waiting {
            let Some(table) = tables.whole(oid).filter(|_| self.reads(oid)) else { continue };
            self.has_changed = true;
            let (Some(view), Some(computation)) = (&self.compiled, &mut self.computation) else {
                return self.discard(tx);
            };
            let (started, (steps, earned_at)) = (Instant::now(), &mut self.allowance);
            let idle = started - std::mem::replace(earned_at, started);
            let earned = (idle.as_secs_f64() * STEPS_PER_SECOND) as u64
                + written.len() as u64 * STEPS_PER_ROW;
            *steps = MAX_STEPS.min(*steps + earned);
            let outcome = computation.follow(tx, view, &table.layout, written, steps);
            let gone = written.iter().filter(|(_, weight)| *weight < 0).count();
            self.changes += gone.max(written.len() - gone) as u64;
            self.following += started.elapsed();
            self.conclude(tx, outcome, limits)?;
        }
        Ok(())
    }

    /// When it next has something to [`Self::compute`], if nothing else happens.
    pub fn due_at(&self, tables: &Tables) -> Option<Instant> {
        match (&self.computation, &self.setback) {
            (Some(computation), _) if computation.is_whole => None,
            _ if self.compiled.is_none() || !self.is_settled(tables) => None,
            (None, Some(setback)) => self.has_changed.then_some(setback.retry_at),
            _ => Some(Instant::now()),
        }
    }

    /// Computes it until it is whole, or until the deadline.
    pub fn compute(
        &mut self,
        tx: &mut Transaction,
        tables: &Tables,
        deadline: Instant,
        limits: Limits,
    ) -> Result<()> {
        let Some(view) = self.compiled.clone() else { return Ok(()) };
        let started = Instant::now();
        self.has_changed &= self.computation.is_some();
        let mut work = || -> std::result::Result<(), Stop> {
            let computation = match &mut self.computation {
                Some(computation) => computation,
                none => none.insert(Computation::start(tx, tables, &view)?),
            };
            while !computation.is_whole
                && computation.bytes() <= limits.bytes
                && Instant::now() < deadline
            {
                computation.advance(tx, tables, &view)?;
            }
            Ok(())
        };
        let outcome = work();
        self.computing += started.elapsed();
        if self.computation.as_ref().is_some_and(|computation| computation.is_whole) {
            let ms = self.computing.as_millis() as u64;
            tracing::info!(view = self.name, ms, "computed a view");
        }
        self.conclude(tx, outcome, limits)
    }

    pub fn condition(&self, tables: &Tables) -> Condition {
        let whole = self.computation.as_ref().filter(|it| it.is_whole && it.is_intact(tables));
        match (&self.refusal, &self.setback, whole) {
            (Some(refusal), ..) => Condition::Refused(refusal.clone()),
            (_, Some(setback), _) => Condition::Exceeds(setback.limit),
            (_, _, Some(whole)) if self.is_settled(tables) => {
                whole.tally.raised().map_or(Condition::Live, Condition::Raises)
            }
            _ => Condition::Behind,
        }
    }

    pub fn is_unlisted(&self, tables: &Tables) -> bool {
        self.listed_as.as_ref() != Some(&self.condition(tables))
    }

    /// Puts the view in the replica's catalog, or else an empty table in its place.
    pub fn list(&mut self, tx: &mut Transaction, tables: &Tables) -> Result<()> {
        if !self.is_unlisted(tables) {
            return Ok(());
        }
        let condition = self.listed_as.insert(self.condition(tables)).clone();
        if tables.iter().any(|table| table.layout.source.name == self.name) {
            return Ok(());
        }
        let listed = tx.catalog().tables.get(&self.name).filter(|it| it.origin.is_view).cloned();
        let mut table = match (&self.compiled, &listed) {
            (Some(view), _) => to_table(view),
            (None, Some(listed)) => Table::clone(listed),
            (None, None) => Table {
                unique_keys: Vec::new(),
                ..Table::new(&self.name, vec![Column::new("", ColumnKind::Hidden)], vec![0])
            },
        };
        // It goes on the sentence "The query failed: ".
        let failure = self
            .problem(&condition)
            .map(|it| it.message.trim_end_matches('.').replacen("The", "the", 1));
        (table.origin.is_view, table.behind, table.failure) =
            (true, condition == Condition::Behind, failure);
        table.id = match (&mut self.computation, listed) {
            (Some(computation), _) if computation.is_whole => {
                computation.is_listed = true;
                computation.output
            }
            (_, Some(listed)) if *listed == (Table { id: listed.id, ..table.clone() }) => {
                return Ok(());
            }
            _ => tx.create_table(table.clone())?.id,
        };
        tx.publish(table)
    }

    pub fn save(&mut self, tx: &mut Transaction) -> Result<()> {
        if self.saved != self.computation {
            saved::set_view(tx, &self.name, self.computation.as_ref())?;
            self.saved.clone_from(&self.computation);
        }
        Ok(())
    }

    pub fn state(&self, replica: &Replica, tables: &Tables) -> ViewState {
        // Nothing is live before readers can see that it is.
        let condition =
            if self.is_unlisted(tables) { Condition::Behind } else { self.condition(tables) };
        let (view, computation) = (self.compiled.as_deref(), self.computation.as_ref());
        let key = |view: &CompiledView| {
            let key = view.table.unique_keys.iter().take(1).flatten();
            Vec::from_iter(key.map(|&at| view.table.columns[at].name.clone()))
        };
        let status = ViewStatus {
            name: self.name.clone(),
            state: match condition {
                Condition::Behind => Phase::Building,
                Condition::Live => Phase::Live,
                Condition::Refused(_) => Phase::Refused,
                Condition::Raises(_) | Condition::Exceeds(_) => Phase::Failed,
            },
            problem: self.problem(&condition),
            key: view.map(key).unwrap_or_default(),
            tables: view.map(|view| view.tables.clone()).unwrap_or_default(),
            rows: self.output().and_then(|id| replica.size(id)).map_or(0, |size| size.rows),
            bytes: computation.map_or(0, Computation::bytes),
            changes: self.changes,
            micros: self.following.as_micros() as u64,
            verified_at: computation.and_then(|computation| computation.verified_at),
        };
        ViewState {
            status,
            is_migrating: self.settles_at.is_some(),
            is_undecided: self.is_undecided,
        }
    }

    /// The oids of its tables.
    fn sources(&self) -> impl Iterator<Item = u32> {
        let planned =
            self.compiled.iter().flat_map(|view| view.plan.sources.iter().map(|it| it.table));
        planned.chain(self.computation.iter().flat_map(Computation::tables))
    }

    /// Whether the stream has passed every migration of the view and of its tables.
    fn is_settled(&self, tables: &Tables) -> bool {
        let is_current = |oid| tables.whole(oid).is_some_and(|table| !table.is_behind());
        !self.is_undecided && self.settles_at.is_none() && self.sources().all(is_current)
    }

    fn check_tables(&mut self, tx: &mut Transaction, tables: &Tables) -> Result<()> {
        self.has_changed |= !self.is_settled(tables);
        if self.computation.as_ref().is_some_and(|it| !it.is_intact(tables)) {
            self.discard(tx)
        } else {
            Ok(())
        }
    }

    /// Acts on how some work ended. A whole view that cannot follow a change is computed again, in
    /// the background. One that cannot be computed has failed.
    fn conclude(
        &mut self,
        tx: &mut Transaction,
        outcome: std::result::Result<(), Stop>,
        limits: Limits,
    ) -> Result<()> {
        let (is_whole, bytes) =
            self.computation.as_ref().map_or((false, 0), |it| (it.is_whole, it.bytes()));
        let limit = match outcome {
            Err(Stop::Storage(error)) => return Err(error),
            _ if bytes > limits.bytes => Limit::Bytes(limits.bytes),
            Ok(()) => {
                self.setback.take_if(|_| is_whole);
                return Ok(());
            }
            Err(Stop::Halted(cause)) if is_whole => {
                tracing::info!(view = self.name, ?cause, "a view is being computed again");
                return self.discard(tx);
            }
            Err(Stop::Halted(Halt::OutOfSteps)) => Limit::Steps,
            Err(Stop::Halted(_)) => Limit::Key,
        };
        let retry_at = Instant::now() + limits.retry.max(self.computing * RETRY_DUTY);
        self.setback = Some(Setback { limit, retry_at });
        self.discard(tx)
    }

    fn problem(&self, condition: &Condition) -> Option<Problem> {
        let (cause, fix) = match condition {
            Condition::Behind | Condition::Live => return None,
            Condition::Refused(refusal) => {
                return Some(notice(
                    refusal.code,
                    SourceView::explain(&self.name, refusal),
                    refusal.fix.clone(),
                ));
            }
            Condition::Raises(raise) => (
                format!("its rows include {raise}"),
                "Select from the view in Postgres to find the value. Correct it, or guard the \
                 expression with CASE or NULLIF.",
            ),
            Condition::Exceeds(Limit::Bytes(bytes)) => (
                format!("its rows and state take more than {bytes} bytes"),
                "Give it fewer rows or columns, or raise SYNCLINE_VIEW_LIMIT_BYTES.",
            ),
            Condition::Exceeds(Limit::Steps) => (
                "keeping it up to date would hold up replication".to_owned(),
                "Join on equalities that match fewer rows, or group before joining. A recursive \
                 query that counts its depth never ends on a cycle.",
            ),
            Condition::Exceeds(Limit::Key) => (
                "two of its rows have the same key".to_owned(),
                "Check the unique indexes of its tables.",
            ),
        };
        let message = format!("The view {} has failed: {cause}.", identifier(&self.name));
        Some(notice("view_failed", message, Some(fix.to_owned())))
    }
}

/// A view as the replica's catalog lists it, but for its id and condition.
fn to_table(view: &CompiledView) -> Table {
    let mut table = RowLayout::new(view.table.clone()).to_table();
    for column in &mut table.columns {
        column.is_guarded |= view.guarded.contains(&column.name);
    }
    table
}

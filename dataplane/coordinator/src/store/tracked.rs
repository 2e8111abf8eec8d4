//! One table of Postgres, and how far its stored rows can be trusted.
//!
//! A table is *behind* from the moment that its rows may differ from Postgres's, in the same
//! version, until they are known to be equal again. Workers read no table that is behind, so no
//! client sees old rows of one table beside new rows of another.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use syncline_query::{Row, Table, TableId, Value};
use syncline_replica::{Result, Transaction};
use syncline_upstream::catalog::SourceTable;
use syncline_upstream::pgoutput::{self, Message};

use super::apply::{Applier, ApplyError, ApplyState};
use super::backfill::{Backfill, Visibility};
use super::mapping::ColumnNames;
use super::spool::damaged;
use super::tables::Change;
use super::verification::Verification;
use super::views::Written;
use crate::layout::RowLayout;

/// How much of the spool one job replays.
const REPLAY_BYTES: usize = 256 << 10;
/// How many rows are read again at a time.
const MAX_REFETCH: usize = 1000;

/// Where a table's rows are in the replica.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stored {
    /// They have yet to be copied.
    Nowhere,
    /// In a table that is not in the catalog yet.
    Shadow(TableId),
    Listed(TableId),
}

impl Stored {
    pub fn id(self) -> Option<TableId> {
        match self {
            Self::Nowhere => None,
            Self::Shadow(id) | Self::Listed(id) => Some(id),
        }
    }
}

/// A table that the coordinator syncs. It is saved with the replica, so its fields' names are a
/// stored format.
#[derive(Serialize, Deserialize)]
pub struct TrackedTable {
    pub layout: Arc<RowLayout>,
    names: ColumnNames,
    pub stored: Stored,
    /// An empty table that is listed until the rows are, so that clients' schemas still fit.
    placeholder: Option<TableId>,
    pub backfill: Option<Backfill>,
    /// Partitions whose rows are to be deleted, and copied if they are still part of the table.
    /// Their changes are ignored until then.
    outdated: BTreeSet<u32>,
    /// After a migration, the marker at which the stream has surely reached it.
    pub settles_at: Option<u64>,
    /// Whether it belongs to the first copy of every table, and that has not reached it yet.
    pub in_first_copy: bool,
    pub verified_at: Option<Timestamp>,
    /// Since when the table cannot be synced, as when it has lost its key.
    #[serde(skip)]
    pub unsyncable_since: Option<Instant>,
    #[serde(skip)]
    pub verification: Option<Verification>,
    #[serde(skip)]
    apply_state: ApplyState,
}

/// What one slice of a replay ended with.
pub enum ReplayStep {
    More,
    /// The rows with these keys have to be read again.
    Refetch(Vec<Row>),
    Done,
}

impl TrackedTable {
    pub fn new(source: Arc<SourceTable>, in_first_copy: bool) -> Self {
        Self {
            names: ColumnNames::new(&source),
            layout: Arc::new(RowLayout::new(source)),
            stored: Stored::Nowhere,
            placeholder: None,
            backfill: None,
            outdated: BTreeSet::new(),
            settles_at: None,
            in_first_copy,
            verified_at: None,
            unsyncable_since: None,
            verification: None,
            apply_state: ApplyState::default(),
        }
    }

    pub fn needs_copy(&self) -> bool {
        self.stored == Stored::Nowhere || self.backfill.is_some() || !self.outdated.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.needs_copy() || self.settles_at.is_some()
    }

    /// The stored table that stands for it in the catalog.
    pub fn listed(&self) -> Option<TableId> {
        if let Stored::Listed(id) = self.stored { Some(id) } else { self.placeholder }
    }

    /// Takes a new description of the table, which the stream reaches by `marker` at the latest.
    pub fn migrate(
        &mut self,
        tx: &mut Transaction,
        source: &Arc<SourceTable>,
        marker: u64,
    ) -> Result<()> {
        let old = &self.layout.source;
        // A new file has its rows in other blocks, and a cursor may be of a kind that is no
        // longer allowed.
        let has_new_file = !source.leaves.iter().all(|&leaf| source.has_same_file(old, leaf));
        let loses_place = self.backfill.is_some()
            && (old.reads_system_columns != source.reads_system_columns
                || has_new_file && !self.layout.has_partitions());
        let can_stay = self.stored != Stored::Nowhere && !loses_place && self.names.extend(source);
        let Some(migrated) = self.layout.migrate(source).filter(|_| can_stay) else {
            return self.discard(tx, source.clone());
        };
        if old.attributes != source.attributes
            || old.last_attribute != source.last_attribute
            || self.layout.to_table() != migrated.layout.to_table()
            || !migrated.partitions.is_empty()
        {
            self.settles_at = Some(marker);
        }
        self.outdated.extend(migrated.partitions);
        self.layout = Arc::new(migrated.layout);
        self.verification = None;
        self.apply_state.forget_mappings();
        // The changes of a new partition may look like any other, so all are spooled from here on.
        if !self.layout.has_partitions() && !self.outdated.is_empty() {
            self.backfill_outdated();
        }
        Ok(())
    }

    /// Gives up the stored rows, so that the table is copied afresh.
    pub fn discard(&mut self, tx: &mut Transaction, source: Arc<SourceTable>) -> Result<()> {
        let fresh = Self {
            placeholder: self.placeholder,
            unsyncable_since: self.unsyncable_since,
            ..Self::new(source, self.in_first_copy)
        };
        let old = std::mem::replace(self, fresh);
        if let Stored::Shadow(id) = old.stored {
            tx.drop_shadow(id)?;
        }
        old.backfill.map_or(Ok(()), |backfill| backfill.spool.discard(tx))
    }

    /// Records that the stream has passed every known migration.
    pub fn settle(&mut self) {
        self.settles_at = None;
        self.forget_old_names();
    }

    /// Applies or spools an insert, update or delete. One that does not fit never stops the
    /// stream: the table is copied again.
    pub fn take(
        &mut self,
        tx: &mut Transaction,
        change: &Change<'_>,
        written: Option<&mut Written>,
    ) -> Result<()> {
        let relation = &change.described.relation;
        let Some(table) = self.stored.id().filter(|_| !self.outdated.contains(&relation.id)) else {
            return Ok(());
        };
        if let Some(backfill) = self.backfill.as_mut().filter(|it| it.covers(relation.id)) {
            return backfill.spool.push(tx, change);
        }
        let Self { layout, names, apply_state, verification, .. } = self;
        let verification = verification.as_mut();
        let applier = Applier {
            tx,
            table,
            layout,
            names,
            apply_state,
            verification,
            written,
            refetch: None,
            refetch_all: false,
        };
        match applier.apply(relation, change.message) {
            Err(failure) => self.recover(tx, failure),
            Ok(()) => Ok(()),
        }
    }

    /// Applies a truncation. That gives a table a new file, and [`Self::migrate`] hears of that
    /// first. Where it has started a copy, that copy sees the table as it is afterwards.
    pub fn truncate(&mut self, tx: &mut Transaction) -> Result<()> {
        if self.backfill.is_none() && !self.layout.source.partitioned {
            self.stored = match self.stored {
                Stored::Nowhere => Stored::Nowhere,
                Stored::Shadow(id) => Stored::Shadow(tx.truncate(id)?),
                Stored::Listed(id) => Stored::Listed(tx.truncate(id)?),
            };
            self.verification = None;
        }
        Ok(())
    }

    /// Starts the backfill that the table needs next, if none is running. Before that it may have
    /// to delete partitions, `rows` at a time, and returns true while there is more of that to do.
    pub fn plan_backfill(&mut self, tx: &mut Transaction, rows: usize) -> Result<bool> {
        let Some(table) = self.stored.id() else {
            self.stored = Stored::Shadow(tx.create_table(self.layout.to_table())?.id);
            self.backfill = Some(Backfill::new(&self.layout, None));
            return Ok(false);
        };
        if self.backfill.is_some() {
            return Ok(false);
        }
        for &partition in self.outdated.iter().filter(|_| self.layout.has_partitions()) {
            let prefix = Row::from_iter([Value::integer(partition.into())]);
            let found = tx.range(table, Some(&prefix), rows)?;
            let keys = found.iter().map(|row| row.project(&self.layout.key));
            let keys: Vec<_> = keys.take_while(|key| key.get(0) == prefix.get(0)).collect();
            keys.iter().try_for_each(|key| tx.delete(table, key).map(drop))?;
            if keys.len() == rows {
                return Ok(true);
            }
        }
        self.backfill_outdated();
        Ok(false)
    }

    /// Applies some of the changes that waited for the backfill, and ends it after the last.
    /// The stream must have passed its latest snapshot.
    pub fn replay(&mut self, tx: &mut Transaction) -> Result<ReplayStep> {
        let Self { layout, names, apply_state, outdated, .. } = self;
        let (Some(table), Some(backfill)) = (self.stored.id(), &mut self.backfill) else {
            return Ok(ReplayStep::Done);
        };
        let mut bytes = 0;
        while backfill.refetch.len() < MAX_REFETCH
            && let Some(page) = backfill.spool.pop(tx)?
        {
            let mut relations = HashMap::new();
            for (xid, payload) in page.messages()? {
                let change = pgoutput::decode(payload).map_err(|_| damaged())?;
                let id = match change {
                    Message::Relation(relation) => {
                        relations.insert(relation.id, Arc::new(relation));
                        continue;
                    }
                    ref change => change.relation().ok_or_else(damaged)?,
                };
                let visibility = backfill.visibility(xid);
                if visibility == Visibility::Wholly || outdated.contains(&id) {
                    continue;
                }
                let refetch = (visibility != Visibility::Never).then_some(&mut backfill.refetch);
                let refetch_all = visibility == Visibility::Unknown;
                let applier = Applier {
                    tx,
                    table,
                    layout,
                    names,
                    apply_state,
                    verification: None,
                    written: None,
                    refetch,
                    refetch_all,
                };
                let relation = relations.get(&id).ok_or_else(damaged)?;
                if let Err(failure) = applier.apply(relation, &change) {
                    return self.recover(tx, failure).map(|()| ReplayStep::Done);
                }
            }
            bytes += page.bytes();
            if bytes >= REPLAY_BYTES {
                return Ok(ReplayStep::More);
            }
        }
        if !backfill.refetch.is_empty() {
            // Those that Postgres has are put back when they are read.
            backfill.refetch.iter().try_for_each(|key| tx.delete(table, key).map(drop))?;
            return Ok(ReplayStep::Refetch(backfill.refetch.iter().cloned().collect()));
        }
        self.backfill = None;
        self.in_first_copy = false;
        self.forget_old_names();
        Ok(ReplayStep::Done)
    }

    /// Puts the table, or its placeholder, in the replica's catalog.
    pub fn list(&mut self, tx: &mut Transaction) -> Result<()> {
        let table = Table { behind: self.is_behind(), ..self.layout.to_table() };
        let id = match self.stored {
            Stored::Listed(id) => id,
            Stored::Shadow(id) if !table.behind => {
                (self.stored, self.placeholder) = (Stored::Listed(id), None);
                id
            }
            _ => {
                let listed = tx.catalog().tables.get(&table.name).map(|listed| &**listed);
                if self.placeholder.is_some_and(|id| listed == Some(&Table { id, ..table.clone() }))
                {
                    return Ok(());
                }
                *self.placeholder.insert(tx.create_table(table.clone())?.id)
            }
        };
        tx.publish(Table { id, ..table })
    }

    fn backfill_outdated(&mut self) {
        let mut partitions = Vec::from_iter(std::mem::take(&mut self.outdated));
        partitions.retain(|partition| self.layout.source.leaves.contains(partition));
        if !partitions.is_empty() {
            self.backfill = Some(Backfill::new(&self.layout, Some(partitions)));
        }
    }

    fn recover(&mut self, tx: &mut Transaction, failure: ApplyError) -> Result<()> {
        match failure {
            ApplyError::Mismatch => self.discard(tx, self.layout.source.clone()),
            ApplyError::Storage(error) => Err(error),
        }
    }

    /// Forgets the columns' earlier names, unless the spool or the stream may still use them.
    fn forget_old_names(&mut self) {
        if self.backfill.is_none() && self.settles_at.is_none() {
            self.names = ColumnNames::new(&self.layout.source);
        }
    }
}

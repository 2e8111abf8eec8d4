//! Every synced table: which of them each change is for, and how they are listed and saved.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_replica::{Result, Transaction};
use syncline_upstream::catalog::Survey;
use syncline_upstream::pgoutput::{Message, Relation};

use super::saved;
use super::tracked::{Stored, TrackedTable};
use super::views::Written;
use crate::failure::Failure;

/// A relation as the stream last described it.
pub struct Described {
    pub relation: Arc<Relation>,
    pub payload: Vec<u8>,
}

/// An insert, update or delete.
pub struct Change<'a> {
    pub xid: u32,
    pub payload: &'a [u8],
    pub message: &'a Message<'a>,
    pub described: &'a Described,
}

#[derive(Default)]
pub struct Tables {
    /// The tables by oid.
    by_oid: BTreeMap<u32, TrackedTable>,
    /// The oids of those that have changed, or were removed, since they were last saved and last
    /// listed.
    unsaved: BTreeSet<u32>,
    unlisted: BTreeSet<u32>,
    described: HashMap<u32, Described>,
    /// The table that the changes of each relation are for.
    routes: HashMap<u32, u32>,
}

impl Tables {
    pub fn new(all: Vec<TrackedTable>) -> Self {
        let by_oid = all.into_iter().map(|tracked| (tracked.layout.source.oid, tracked)).collect();
        let mut tables = Self { by_oid, ..Self::default() };
        tables.unlisted.extend(tables.by_oid.keys());
        tables.route();
        tables
    }

    pub fn iter(&self) -> impl Iterator<Item = &TrackedTable> {
        self.by_oid.values()
    }

    /// A table, if it has all of its rows.
    pub fn whole(&self, oid: u32) -> Option<&TrackedTable> {
        self.by_oid.get(&oid).filter(|tracked| !tracked.needs_copy())
    }

    pub fn is_unsyncable(&self, oid: u32) -> bool {
        self.by_oid.get(&oid).is_some_and(|tracked| tracked.unsyncable_since.is_some())
    }

    /// A table, for a change that need not be saved.
    pub fn get(&mut self, oid: u32) -> Option<&mut TrackedTable> {
        self.by_oid.get_mut(&oid)
    }

    /// A table, for a change that has to be saved and may show in the catalog.
    pub fn edit(&mut self, oid: u32) -> Option<&mut TrackedTable> {
        self.unsaved.insert(oid);
        self.unlisted.insert(oid);
        self.by_oid.get_mut(&oid)
    }

    pub fn has_edits(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// Takes the catalog as Postgres has it now. The stream gets there by `marker` at the latest.
    ///
    /// A table that cannot be synced any more stays listed, and behind, for `grace`: it may be
    /// between two statements of a migration, and its readers would otherwise be refused.
    pub fn migrate(
        &mut self,
        tx: &mut Transaction,
        survey: &Survey,
        marker: u64,
        grace: Duration,
    ) -> Result<()> {
        let is_first_copy = self.by_oid.is_empty();
        let mut synced = HashSet::new();
        for source in survey.tables.iter().chain(&survey.joining) {
            self.by_oid.entry(source.oid).or_insert_with(|| {
                self.unsaved.insert(source.oid);
                self.unlisted.insert(source.oid);
                TrackedTable::new(source.clone(), is_first_copy)
            });
            synced.insert(source.oid);
        }
        for source in survey.tables.iter().chain(&survey.joining).chain(&survey.unreadable) {
            if self.by_oid.get(&source.oid).is_some_and(|tracked| tracked.layout.source != *source)
                && let Some(tracked) = self.edit(source.oid)
            {
                tracked.migrate(tx, source, marker)?;
            }
        }
        // Our role cannot copy these, but a copy that it made earlier can go on following.
        let follows = |oid: &u32| self.by_oid.get(oid).is_some_and(|tracked| !tracked.needs_copy());
        synced.extend(survey.unreadable.iter().map(|table| table.oid).filter(follows));

        let unsynced: HashSet<_> = survey.unsynced.iter().map(|it| it.table.as_str()).collect();
        let mut names: HashSet<_> =
            synced.iter().map(|oid| self.by_oid[oid].layout.source.name.clone()).collect();
        for oid in Vec::from_iter(self.by_oid.keys().copied()) {
            if synced.contains(&oid) {
                self.by_oid.entry(oid).and_modify(|tracked| tracked.unsyncable_since = None);
                continue;
            }
            let Some(tracked) = self.edit(oid) else { continue };
            let source = tracked.layout.source.clone();
            tracked.discard(tx, source.clone())?;
            let waited = tracked.unsyncable_since.get_or_insert_with(Instant::now).elapsed();
            let waits = unsynced.contains(source.name.as_str()) && waited < grace;
            if !waits || !names.insert(source.name.clone()) {
                self.by_oid.remove(&oid);
            }
        }
        self.route();
        Ok(())
    }

    pub fn hold_partitioned(&mut self, marker: u64) {
        let sources = self.iter().map(|tracked| &tracked.layout.source);
        for oid in Vec::from_iter(sources.filter(|it| it.partitioned).map(|it| it.oid)) {
            self.edit(oid).into_iter().for_each(|tracked| tracked.settles_at = Some(marker));
        }
    }

    /// Whether a change that the stream gives to `root` is from a partition that it no longer has.
    /// That one may have come and gone between two surveys, and nothing says which rows were its.
    pub fn is_stray(&self, root: u32, partition: u32) -> bool {
        let Some(source) = self.by_oid.get(&root).map(|tracked| &tracked.layout.source) else {
            return false;
        };
        source.partitioned && partition != root && !source.leaves.contains(&partition)
    }

    /// Gives up a table's rows, so that it is copied afresh.
    pub fn discard(&mut self, tx: &mut Transaction, oid: u32) -> Result<()> {
        self.edit(oid).map_or(Ok(()), |tracked| tracked.discard(tx, tracked.layout.source.clone()))
    }

    /// Records that the stream has reached a marker. Returns whether a table was waiting for it.
    pub fn settle(&mut self, marker: u64) -> bool {
        let is_due = |tracked: &TrackedTable| tracked.settles_at.is_some_and(|at| at <= marker);
        let due: Vec<_> = self.iter().filter(|f| is_due(f)).map(|f| f.layout.source.oid).collect();
        for &oid in &due {
            self.edit(oid).into_iter().for_each(TrackedTable::settle);
        }
        !due.is_empty()
    }

    pub fn describe(&mut self, relation: Relation, payload: &[u8]) {
        let described = Described { relation: Arc::new(relation), payload: payload.to_vec() };
        self.described.insert(described.relation.id, described);
    }

    /// The oid of the table that a relation's changes are for, if any.
    pub fn route_of(&self, relation: u32) -> Option<u32> {
        self.routes.get(&relation).copied()
    }

    /// Hands a change of a relation to its table. Returns whether that table is listed.
    pub fn apply(
        &mut self,
        tx: &mut Transaction,
        xid: u32,
        relation: u32,
        message: &Message<'_>,
        payload: &[u8],
        written: Option<&mut Written>,
    ) -> Result<bool, Failure> {
        let Some(&oid) = self.routes.get(&relation) else { return Ok(false) };
        let Some(tracked) = self.by_oid.get_mut(&oid) else { return Ok(false) };
        let before = tracked.stored;
        if let Message::Truncate { .. } = message {
            tracked.truncate(tx)?;
        } else {
            let unknown = syncline_upstream::Error::Protocol("a change to an unknown relation");
            let described = self.described.get(&relation).ok_or(unknown)?;
            tracked.take(tx, &Change { xid, payload, message, described }, written)?;
        }
        if tracked.stored != before {
            self.edit(oid);
        } else if tracked.backfill.is_some() {
            self.unsaved.insert(oid);
        }
        Ok(matches!(before, Stored::Listed(_)))
    }

    /// Makes the replica's catalog say what the tables are now.
    pub fn list(&mut self, tx: &mut Transaction) -> Result<()> {
        if self.unlisted.is_empty() {
            return Ok(());
        }
        for oid in mem::take(&mut self.unlisted) {
            self.unsaved.insert(oid);
            self.by_oid.get_mut(&oid).map_or(Ok(()), |tracked| tracked.list(tx))?;
        }
        let listed: HashSet<_> = self.iter().filter_map(TrackedTable::listed).collect();
        let catalog = tx.catalog().clone();
        let mut gone = catalog
            .tables
            .values()
            .filter(|table| !table.origin.is_view && !listed.contains(&table.id));
        gone.try_for_each(|table| tx.unpublish(&table.name))
    }

    pub fn save(&mut self, tx: &mut Transaction) -> Result<()> {
        for oid in mem::take(&mut self.unsaved) {
            let mut tracked = self.by_oid.get_mut(&oid);
            if let Some(backfill) = tracked.as_mut().and_then(|tracked| tracked.backfill.as_mut()) {
                backfill.spool.flush(tx)?;
            }
            saved::set_table(tx, oid, tracked.as_deref())?;
        }
        Ok(())
    }

    fn route(&mut self) {
        let routes = self.by_oid.iter().filter(|(_, tracked)| tracked.unsyncable_since.is_none());
        let routes = routes.flat_map(|(&oid, tracked)| {
            tracked.layout.source.streams_as.iter().map(move |&relation| (relation, oid))
        });
        self.routes = routes.collect();
    }
}

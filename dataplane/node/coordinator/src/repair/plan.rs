//! Compares the replica's tables with Postgres's catalog. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use syncline_upstream::catalog::{SourceTable, Survey};

use crate::store::Held;

pub struct Plan<'a> {
    survey: &'a Survey,
    held: HashMap<u32, &'a Held>,
}

impl<'a> Plan<'a> {
    pub fn new(survey: &'a Survey, held: &'a [Held]) -> Self {
        Self { survey, held: held.iter().map(|held| (held.source.oid, held)).collect() }
    }

    pub fn to_copy(&self) -> impl Iterator<Item = &'a Arc<SourceTable>> {
        self.survey.tables.iter().filter(|table| self.good_copy(table).is_none_or(|h| h.damaged))
    }

    /// The names under which clients will find something other than they do now.
    pub fn repairing(&self) -> Vec<String> {
        let settled = |table: &Arc<SourceTable>| {
            self.good_copy(table).is_some_and(|held| !held.damaged && held.source == *table)
        };
        self.wanted().filter(|table| !settled(table)).map(|table| table.name.clone()).collect()
    }

    /// The tables to keep, with the names to serve them under. A name that is waiting for a copy
    /// keeps its old table until then, so that clients never find it missing.
    pub fn arrange(&self) -> Vec<Arc<SourceTable>> {
        let wanted: HashMap<_, _> = self.wanted().map(|table| (table.oid, table)).collect();
        let awaited = self.wanted().filter(|table| self.good_copy(table).is_none());
        let awaited: HashSet<_> = awaited.map(|table| &table.name).collect();
        let keep = |held: &&'a Held| match wanted.get(&held.source.oid) {
            _ if awaited.contains(&held.source.name) => Some(&held.source),
            Some(&table) if self.good_copy(table).is_some() => Some(table),
            Some(_) => Some(&held.source),
            None => None,
        };
        let mut kept: Vec<_> = self.held.values().filter_map(keep).cloned().collect();
        // Of two claims to a name, the table that has it in Postgres wins.
        let is_rightful = |t: &SourceTable| wanted.get(&t.oid).is_some_and(|w| w.name == t.name);
        kept.sort_by_key(|table| (!is_rightful(table), table.oid));
        let mut names = HashSet::new();
        kept.retain(|table| names.insert(table.name.clone()));
        kept
    }

    pub fn changes_catalog(&self) -> bool {
        let arranged = self.arrange();
        arranged.len() != self.held.len()
            || arranged.iter().any(|t| self.held.get(&t.oid).is_none_or(|held| held.source != *t))
    }

    fn wanted(&self) -> impl Iterator<Item = &'a Arc<SourceTable>> {
        let Survey { tables, joining, unreadable, .. } = self.survey;
        let followed = unreadable.iter().filter(|table| self.held.contains_key(&table.oid));
        tables.iter().chain(joining).chain(followed)
    }

    fn good_copy(&self, table: &SourceTable) -> Option<&'a Held> {
        let held = self.held.get(&table.oid).copied();
        held.filter(|held| held.source.fingerprint == table.fingerprint)
    }
}

//! Applies the stream's inserts, updates and deletes to one stored table.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use syncline_query::{Row, RowBuilder, TableId, Value};
use syncline_replica::Transaction;
use syncline_upstream::Converter;
use syncline_upstream::pgoutput::{Cell, Message, Relation};

use super::mapping::{ColumnNames, Mapping};
use super::verification::Verification;
use super::views::Written;
use crate::layout::{Field, RowLayout};

/// The memory for displaced rows. If a transaction that permutes a deferrable key needs more, the
/// table is copied.
const MAX_DISPLACED_BYTES: usize = 64 << 20;
const DISPLACED_OVERHEAD: usize = 160;

pub enum ApplyError {
    /// The change does not fit the stored rows, so the table has to be copied.
    Mismatch,
    Storage(syncline_replica::Error),
}

impl From<syncline_replica::Error> for ApplyError {
    fn from(error: syncline_replica::Error) -> Self {
        Self::Storage(error)
    }
}

type Result<T = ()> = std::result::Result<T, ApplyError>;

/// What is kept from one change of a table to the next.
#[derive(Default)]
pub struct ApplyState {
    /// The column mappings by relation id, each with the description that it was made for.
    mappings: HashMap<u32, (Arc<Relation>, Arc<Mapping>)>,
    /// Rows whose deferrable key another row has taken, until they move on later in the
    /// transaction.
    displaced: HashMap<Row, Vec<Row>>,
    displaced_bytes: usize,
    converter: Converter,
}

impl ApplyState {
    /// Clears the mappings. Call it when the table's layout has changed.
    pub fn forget_mappings(&mut self) {
        self.mappings.clear();
    }
}

pub struct Applier<'a> {
    pub tx: &'a mut Transaction,
    pub table: TableId,
    pub layout: &'a RowLayout,
    pub names: &'a ColumnNames,
    pub apply_state: &'a mut ApplyState,
    pub verification: Option<&'a mut Verification>,
    /// Collects what is written, if a view reads the table.
    pub written: Option<&'a mut Written>,
    /// Collects the keys of the rows that have to be read from Postgres again. It is present if the
    /// stored rows may be newer than the change, as those of a copy are. A row that is missing or
    /// already there is then no mismatch.
    pub refetch: Option<&'a mut BTreeSet<Row>>,
    /// Whether `refetch` gets every key that the change touches.
    pub refetch_all: bool,
}

impl Applier<'_> {
    pub fn apply(mut self, relation: &Arc<Relation>, change: &Message<'_>) -> Result {
        let mapping = self.mapping(relation)?;
        let tuple = |cells| Tuple { cells, mapping: &mapping, relation: relation.id };
        match change {
            Message::Insert { new, .. } => {
                let row = self.row(tuple(new), None)?;
                self.put(&row, false)
            }
            Message::Delete { old, .. } => {
                let row = self.row(tuple(old), None)?;
                self.remove(&row)
            }
            Message::Update { old, new, .. } => self.update(old.as_deref().map(tuple), tuple(new)),
            _ => Ok(()),
        }
    }

    fn mapping(&mut self, relation: &Arc<Relation>) -> Result<Arc<Mapping>> {
        if let Some((known, mapping)) = self.apply_state.mappings.get(&relation.id)
            && Arc::ptr_eq(known, relation)
        {
            return Ok(mapping.clone());
        }
        let mapping =
            Mapping::new(self.layout, self.names, relation).ok_or(ApplyError::Mismatch)?;
        let mapping = Arc::new(mapping);
        self.apply_state.mappings.insert(relation.id, (relation.clone(), mapping.clone()));
        Ok(mapping)
    }

    fn update(&mut self, old: Option<Tuple<'_>>, new: Tuple<'_>) -> Result {
        let (key, is_deferrable) = (&self.layout.key, self.layout.source.key_is_deferrable);
        let old = old.map(|old| self.row(old, None)).transpose()?;
        // A deferrable key alone may be ambiguous, but such a table logs its old rows whole.
        let is_partial = !is_deferrable && new.cells.contains(&Cell::Unchanged);
        let mut stored = None;
        if is_partial {
            let old_key = match &old {
                Some(old) => old.project(key),
                None => self.values(new, key.iter().copied(), None)?,
            };
            stored = self.tx.get(self.table, &old_key)?;
            self.expect(stored.is_some())?;
        }
        let unknown = is_partial.then(Row::default);
        let row = self.row(new, stored.as_ref().or(old.as_ref()).or(unknown.as_ref()))?;
        let moved =
            old.filter(|old| is_deferrable || key.iter().any(|&c| old.get(c) != row.get(c)));
        // The values that the change left out were not found, or may be those of a later row
        // that has taken the old key.
        if let Some(refetch) = &mut self.refetch
            && is_partial
            && (stored.is_none() || moved.is_some())
        {
            refetch.insert(row.project(key));
        }
        if let Some(old) = &moved {
            self.remove(old)?;
        }
        self.put(&row, moved.is_none())
    }

    fn put(&mut self, row: &Row, replaces: bool) -> Result {
        self.note_change(row);
        let replaced = self.upsert(row)?;
        let (key, apply_state) = (&self.layout.key, &mut *self.apply_state);
        match replaced {
            Some(other)
                if self.layout.source.key_is_deferrable
                    && apply_state.displaced_bytes < MAX_DISPLACED_BYTES =>
            {
                apply_state.displaced_bytes += weight(&other);
                apply_state.displaced.entry(row.project(key)).or_default().push(other);
                Ok(())
            }
            replaced => self.expect(replaced.is_some() == replaces),
        }
    }

    fn remove(&mut self, old: &Row) -> Result {
        self.note_change(old);
        let key = old.project(&self.layout.key);
        let Some(mut others) = self.apply_state.displaced.remove(&key) else {
            let removed = self.tx.delete(self.table, &key)?;
            self.note_written(removed.as_ref(), None);
            return self.expect(removed.is_some());
        };
        // Either a displaced row moves on, or the stored one does and makes room for one.
        let leaving =
            others.iter().position(|other| self.layout.values(other).eq(self.layout.values(old)));
        let row = others.swap_remove(leaving.unwrap_or(0));
        self.apply_state.displaced_bytes -= weight(&row);
        if leaving.is_none() {
            self.upsert(&row)?;
        }
        if !others.is_empty() {
            self.apply_state.displaced.insert(key, others);
        }
        Ok(())
    }

    fn upsert(&mut self, row: &Row) -> Result<Option<Row>> {
        let replaced = self.tx.upsert(self.table, row)?;
        self.note_written(replaced.as_ref(), Some(row));
        Ok(replaced)
    }

    fn note_written(&mut self, old: Option<&Row>, new: Option<&Row>) {
        if let Some(written) = &mut self.written {
            written.extend(old.map(|row| (row.clone(), -1)));
            written.extend(new.map(|row| (row.clone(), 1)));
        }
    }

    fn note_change(&mut self, row: &Row) {
        let key = || row.project(&self.layout.key);
        if let Some(verification) = &mut self.verification {
            verification.note_change(&key());
        }
        if let Some(refetch) = self.refetch.as_mut().filter(|_| self.refetch_all) {
            refetch.insert(key());
        }
    }

    fn expect(&self, fits: bool) -> Result {
        if fits || self.refetch.is_some() { Ok(()) } else { Err(ApplyError::Mismatch) }
    }

    fn row(&mut self, tuple: Tuple<'_>, before: Option<&Row>) -> Result<Row> {
        self.values(tuple, 0..self.layout.fields.len(), before)
    }

    /// Converts these fields of a tuple. Values that it leaves out as unchanged come from `before`.
    fn values(
        &mut self,
        tuple: Tuple<'_>,
        fields: impl Iterator<Item = usize>,
        before: Option<&Row>,
    ) -> Result<Row> {
        let mut builder = RowBuilder::default();
        for field in fields {
            let value = match (self.layout.fields[field], tuple.mapping.0[field]) {
                (Field::Partition, _) => Some(Value::integer(tuple.relation.into())),
                (Field::Dropped, _) => Some(Value::Null),
                (Field::Column(_), None) => Some(self.layout.defaults.get(field)),
                (Field::Column(index), Some(place)) => match tuple.cells.get(place) {
                    Some(Cell::Null) => Some(Value::Null),
                    Some(Cell::Text(text)) => {
                        let column = &self.layout.source.columns[index];
                        let value = self.apply_state.converter.convert(column.pg_type, text).ok();
                        value.filter(|&value| column.has_labels_of(value))
                    }
                    Some(Cell::Unchanged) => before.map(|row| row.get(field)),
                    None => None,
                },
            };
            builder.push(value.ok_or(ApplyError::Mismatch)?);
        }
        Ok(builder.finish())
    }
}

/// A row as the stream sent it, and what is needed to read it.
#[derive(Clone, Copy)]
struct Tuple<'a> {
    cells: &'a [Cell<'a>],
    mapping: &'a Mapping,
    relation: u32,
}

fn weight(row: &Row) -> usize {
    row.as_bytes().len() + DISPLACED_OVERHEAD
}

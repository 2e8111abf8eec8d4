//! Applies the stream's changes to one stored table, live or shadow.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use syncline_query::{Row, RowBuilder, TableId, Value};
use syncline_replica::{Result, Transaction};
use syncline_upstream::Converter;
use syncline_upstream::catalog::SourceTable;
use syncline_upstream::pgoutput::{Cell, Message, Relation};

use super::audit::Audit;
use super::mapping::Mapping;

/// Past this, a transaction that permutes a deferrable key is left to a repair.
const MAX_DISPLACED_BYTES: usize = 64 << 20;
const DISPLACED_OVERHEAD: usize = 160;

/// A stored table and what it is a copy of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: TableId,
    pub source: Arc<SourceTable>,
    /// Known to differ from Postgres.
    pub damaged: bool,
    pub verified_at: Option<Timestamp>,
}

pub struct Feed {
    pub held: Held,
    pub audit: Option<Audit>,
    /// By relation id, with the description that each was made for.
    mappings: HashMap<u32, (Arc<Relation>, Option<Arc<Mapping>>)>,
    /// Rows whose deferrable key another row has taken, until they move on later in the
    /// transaction.
    displaced: HashMap<Row, Vec<Row>>,
    displaced_bytes: usize,
    converter: Converter,
}

impl Feed {
    pub fn new(held: Held) -> Self {
        Self {
            held,
            audit: None,
            mappings: HashMap::new(),
            displaced: HashMap::new(),
            displaced_bytes: 0,
            converter: Converter::default(),
        }
    }

    /// The same table under other names.
    pub fn rename(&mut self, source: Arc<SourceTable>) {
        self.held.source = source;
        self.mappings.clear();
    }

    /// Applies an insert, update or delete. One that cannot be applied exactly never stops the
    /// stream: it marks the table as damaged.
    pub fn apply(
        &mut self,
        tx: &mut Transaction,
        relation: &Arc<Relation>,
        change: &Message<'_>,
    ) -> Result<()> {
        let Some(mapping) = self.mapping(relation) else {
            self.held.damaged = true;
            return Ok(());
        };
        self.held.damaged |= !mapping.exact;
        match change {
            Message::Insert { new, .. } => {
                let row = self.row(&mapping, new, None);
                self.put(tx, &row, false)
            }
            Message::Delete { old, .. } => {
                let row = self.row(&mapping, old, None);
                self.remove(tx, &row)
            }
            Message::Update { old, new, .. } => self.update(tx, &mapping, old.as_deref(), new),
            _ => Ok(()),
        }
    }

    pub fn truncate(&mut self, tx: &mut Transaction, relations: &[u32]) -> Result<()> {
        // Nothing says which rows were in a single partition.
        if self.held.source.streams_as.iter().all(|id| relations.contains(id)) {
            self.held.id = tx.truncate(self.held.id)?;
        } else {
            self.held.damaged = true;
        }
        self.audit = None;
        Ok(())
    }

    fn mapping(&mut self, relation: &Arc<Relation>) -> Option<Arc<Mapping>> {
        if let Some((known, mapping)) = self.mappings.get(&relation.id)
            && Arc::ptr_eq(known, relation)
        {
            return mapping.clone();
        }
        let mapping = Mapping::new(&self.held.source, relation).map(Arc::new);
        self.mappings.insert(relation.id, (relation.clone(), mapping.clone()));
        mapping
    }

    fn update(
        &mut self,
        tx: &mut Transaction,
        mapping: &Mapping,
        old: Option<&[Cell<'_>]>,
        new: &[Cell<'_>],
    ) -> Result<()> {
        let source = self.held.source.clone();
        let old = old.map(|old| self.row(mapping, old, None));
        let row = if source.key_is_deferrable {
            // The key alone may be ambiguous, but such a table logs its old rows whole.
            self.row(mapping, new, old.as_ref())
        } else if !mapping.exact || new.contains(&Cell::Unchanged) {
            let key = match &old {
                Some(old) => old.project(&source.key),
                None => self.cells(mapping, source.key.iter().copied(), new, None),
            };
            let stored = tx.get(self.held.id, &key)?;
            self.row(mapping, new, stored.as_ref())
        } else {
            self.row(mapping, new, None)
        };
        let moved = old.filter(|old| {
            source.key_is_deferrable || source.key.iter().any(|&c| old.get(c) != row.get(c))
        });
        if let Some(old) = &moved {
            self.remove(tx, old)?;
        }
        self.put(tx, &row, moved.is_none())
    }

    fn put(&mut self, tx: &mut Transaction, row: &Row, replaces: bool) -> Result<()> {
        let source = &self.held.source;
        if let Some(audit) = &mut self.audit {
            audit.note_change(&row.project(&source.key));
        }
        match tx.upsert(self.held.id, row)? {
            Some(other)
                if source.key_is_deferrable && self.displaced_bytes < MAX_DISPLACED_BYTES =>
            {
                self.displaced_bytes += weight(&other);
                self.displaced.entry(row.project(&source.key)).or_default().push(other);
            }
            replaced => self.held.damaged |= replaced.is_some() != replaces,
        }
        Ok(())
    }

    fn remove(&mut self, tx: &mut Transaction, old: &Row) -> Result<()> {
        let key = old.project(&self.held.source.key);
        if let Some(audit) = &mut self.audit {
            audit.note_change(&key);
        }
        let Some(mut others) = self.displaced.remove(&key) else {
            self.held.damaged |= tx.delete(self.held.id, &key)?.is_none();
            return Ok(());
        };
        // Either a displaced row moves on, or the stored one does and makes room for one.
        let leaving = others.iter().position(|other| other == old);
        let row = others.swap_remove(leaving.unwrap_or(0));
        self.displaced_bytes -= weight(&row);
        if leaving.is_none() {
            tx.upsert(self.held.id, &row)?;
        }
        if !others.is_empty() {
            self.displaced.insert(key, others);
        }
        Ok(())
    }

    fn row(&mut self, mapping: &Mapping, tuple: &[Cell<'_>], before: Option<&Row>) -> Row {
        self.cells(mapping, 0..mapping.cells.len(), tuple, before)
    }

    /// Values that the tuple lacks come from `before`.
    fn cells(
        &mut self,
        mapping: &Mapping,
        columns: impl Iterator<Item = usize>,
        tuple: &[Cell<'_>],
        before: Option<&Row>,
    ) -> Row {
        let mut builder = RowBuilder::default();
        for column in columns {
            let kept = || before.map(|row| row.get(column));
            let cell = mapping.cells[column].and_then(|(index, ty)| Some((tuple.get(index)?, ty)));
            let value = match cell {
                Some((Cell::Null, _)) => Some(Value::Null),
                Some((Cell::Text(text), pg_type)) => self.converter.convert(pg_type, text).ok(),
                Some((Cell::Unchanged, _)) | None => kept(),
            };
            self.held.damaged |= value.is_none();
            builder.push(value.unwrap_or(Value::Null));
        }
        builder.finish()
    }
}

fn weight(row: &Row) -> usize {
    row.as_bytes().len() + DISPLACED_OVERHEAD
}

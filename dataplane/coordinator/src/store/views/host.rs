//! Where a view's operators keep their state and write its rows.
//!
//! The state is among the replica's entries, under the id of the view's table. A view that is
//! computed again gets a new table, so entries under any other id are garbage.

use std::collections::BTreeSet;

use syncline_query::{Row, RowBuilder, TableId, Value};
use syncline_replica::Transaction;
use syncline_upstream::Converter;
use syncline_upstream::catalog::SourceTable;
use syncline_views::{Entry, Halt, Host, TextRow};

pub struct ReplicaHost<'a> {
    pub tx: &'a mut Transaction,
    pub output: TableId,
    pub table: &'a SourceTable,
    /// The size of the view's rows.
    pub row_bytes: &'a mut u64,
    /// What was behind a [`Halt::Storage`].
    pub error: Option<syncline_replica::Error>,
}

impl ReplicaHost<'_> {
    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.output.0.to_be_bytes()[..], key].concat()
    }

    fn with_tx<T>(
        &mut self,
        work: impl FnOnce(&mut Transaction) -> syncline_replica::Result<T>,
    ) -> Result<T, Halt> {
        work(self.tx).map_err(|error| {
            self.error = Some(error);
            Halt::Storage
        })
    }

    /// Converts a row as a copy of the view from Postgres would be.
    fn convert(&self, text: &TextRow) -> Result<Row, Halt> {
        let (mut builder, mut converter) = (RowBuilder::default(), Converter::default());
        for column in &self.table.columns {
            builder.push(match text.get(column.number as usize - 1).ok_or(Halt::Mismatch)? {
                Some(text) => {
                    converter.convert(column.pg_type, text).map_err(|_| Halt::Mismatch)?
                }
                None => Value::Null,
            });
        }
        Ok(builder.finish())
    }

    fn resize(&mut self, old: Option<&Row>, new: Option<&Row>) {
        let bytes = |row: Option<&Row>| row.map_or(0, |row| row.as_bytes().len() as u64);
        *self.row_bytes = (*self.row_bytes + bytes(new)).saturating_sub(bytes(old));
    }
}

impl Host for ReplicaHost<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Halt> {
        let key = self.key(key);
        self.with_tx(|tx| tx.entry(&key))
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Halt> {
        let key = self.key(key);
        self.with_tx(|tx| tx.set_entry(&key, value))
    }

    fn range(&mut self, start: &[u8], end: &[u8], limit: u32) -> Result<Vec<Entry>, Halt> {
        let (start, end) = (self.key(start), self.key(end));
        let entries = self.with_tx(|tx| tx.entries(&start, &end, limit))?;
        Ok(entries
            .into_iter()
            .map(|(key, value)| (key[size_of::<u32>()..].to_vec(), value))
            .collect())
    }

    fn write(&mut self, removed: &[TextRow], added: &[TextRow]) -> Result<(), Halt> {
        let (output, table) = (self.output, self.table);
        let removed = removed.iter().map(|row| Ok(self.convert(row)?.project(&table.key)));
        let mut leaving: BTreeSet<Row> = removed.collect::<Result<_, Halt>>()?;
        for row in added {
            let row = self.convert(row)?;
            let replaced = self.with_tx(|tx| tx.upsert(output, &row))?;
            if replaced.is_some() != leaving.remove(&row.project(&table.key)) {
                return Err(Halt::Mismatch);
            }
            self.resize(replaced.as_ref(), Some(&row));
        }
        for key in leaving {
            let row = self.with_tx(|tx| tx.delete(output, &key))?.ok_or(Halt::Mismatch)?;
            self.resize(Some(&row), None);
        }
        Ok(())
    }
}

/// Deletes some of the state that belongs to none of the `live` tables. Returns whether there was any.
pub fn sweep(tx: &mut Transaction, live: &[TableId], limit: u32) -> syncline_replica::Result<bool> {
    let ends = BTreeSet::from_iter(live.iter().map(|id| id.0).chain([u32::MAX]));
    let mut start = 0_u32;
    for end in ends {
        let garbage = tx.entries(&start.to_be_bytes(), &end.to_be_bytes(), limit)?;
        garbage.iter().try_for_each(|(key, _)| tx.set_entry(key, None))?;
        if !garbage.is_empty() {
            return Ok(true);
        }
        start = end.saturating_add(1);
    }
    Ok(false)
}

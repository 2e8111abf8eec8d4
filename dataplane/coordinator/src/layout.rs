//! How a table's rows are stored in the replica, and which migrations those rows can outlive.
//! No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use syncline_model::columns::is_credential;
use syncline_query::{Column, ColumnKind, Origin, Row, RowBuilder, Table, Value};
use syncline_upstream::Converter;
use syncline_upstream::catalog::{SourceColumn, SourceTable};

/// What one column of a stored row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Field {
    /// The source table's column at this index.
    Column(usize),
    /// The oid of the partition that holds the row.
    Partition,
    /// A column that Postgres no longer has. Its place stays, so that no row has to be rewritten.
    Dropped,
}

/// How a table's columns map to the fields of its stored rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowLayout {
    pub source: Arc<SourceTable>,
    #[serde(rename = "slots")]
    pub fields: Vec<Field>,
    /// The fields that identify a row. The partition comes first, so that its rows lie together.
    pub key: Vec<usize>,
    /// For each field, its value in the rows that were written before it was added.
    pub defaults: Row,
}

/// What a migration leaves of a stored table.
pub struct Migrated {
    pub layout: RowLayout,
    /// The partitions that came, went or were rewritten.
    pub partitions: BTreeSet<u32>,
}

impl RowLayout {
    /// The layout of a fresh copy.
    pub fn new(source: Arc<SourceTable>) -> Self {
        let mut fields: Vec<_> = (0..source.columns.len()).map(Field::Column).collect();
        let mut key = source.key.clone();
        if can_tell_partitions(&source) {
            key.insert(0, fields.len());
            fields.push(Field::Partition);
        }
        Self { source, fields, key, defaults: Row::default() }
    }

    /// Whether each row records its partition.
    pub fn has_partitions(&self) -> bool {
        self.fields.contains(&Field::Partition)
    }

    /// The fields of the table's key in Postgres.
    pub fn source_key(&self) -> &[usize] {
        &self.key[usize::from(self.has_partitions())..]
    }

    pub fn column(&self, field: usize) -> Option<&SourceColumn> {
        match self.fields.get(field)? {
            Field::Column(index) => self.source.columns.get(*index),
            Field::Partition | Field::Dropped => None,
        }
    }

    /// A stored row's values, without those that dropped columns have left in it.
    pub fn values<'a>(&self, row: &'a Row) -> impl Iterator<Item = Value<'a>> {
        let kept = self.fields.iter().enumerate().filter(|(_, field)| **field != Field::Dropped);
        kept.map(|(field, _)| row.get(field))
    }

    /// The table as the replica's catalog lists it, but for its id.
    pub fn to_table(&self) -> Table {
        let column = |field| match self.column(field).filter(|_| !self.source.is_private) {
            Some(column) => Column {
                is_guarded: !self.source.has_column_list && is_credential(&column.name),
                sql_type: column.sql_type,
                is_generated: column.is_generated,
                ..Column::new(&column.name, column.pg_type.kind())
            },
            None => Column::new("", ColumnKind::Hidden),
        };
        let columns = (0..self.fields.len()).map(column).collect();
        let keys = self.source.unique_keys.iter().filter(|_| !self.source.is_private);
        let private = || {
            format!("the table {:?} is synced only for the views that read it", self.source.name)
        };
        Table {
            unique_keys: keys.map(|key| self.fields_of(key)).collect(),
            failure: self.source.is_private.then(private),
            defaults: self.defaults.clone(),
            own_publication: self.source.own_publication,
            origin: Origin {
                sql_name: self.source.sql_name.clone(),
                unsynced_columns: self.source.unsynced_columns.clone(),
                is_filtered: !self.source.filters.is_empty(),
                is_view: false,
            },
            ..Table::new(&self.source.name, columns, self.key.clone())
        }
    }

    /// Follows the table to how Postgres describes it now. `None` if stored values may have
    /// changed with no trace in the stream, so that the table has to be copied.
    pub fn migrate(&self, new: &Arc<SourceTable>) -> Option<Migrated> {
        let old = &self.source;
        if old.fingerprint != new.fingerprint {
            return None;
        }
        let leaves = old.leaves.iter().chain(&new.leaves);
        let (kept, mut partitions): (BTreeSet<u32>, BTreeSet<u32>) =
            leaves.partition(|leaf| new.has_same_file(old, **leaf));
        if !self.has_partitions() && has_same_values(old, new) {
            partitions.clear();
        }
        let can_copy_apart = if self.has_partitions() {
            can_tell_partitions(new) && (!kept.is_empty() || old.leaves.is_empty())
        } else {
            // Nothing says which stored rows were in a partition, so they can only be added.
            let only_adds = kept.len() == old.leaves.len();
            only_adds && new.reads_system_columns && !new.key_is_deferrable
        };
        if !partitions.is_empty() && !can_copy_apart {
            return None;
        }

        let mut fields = self.fields.clone();
        for field in &mut fields {
            let Field::Column(index) = *field else { continue };
            let was = &old.columns[index];
            *field = match new.columns.iter().position(|column| column.is(was)) {
                Some(index) if new.columns[index].keeps_values_of(was) => Field::Column(index),
                Some(_) => return None,
                None => Field::Dropped,
            };
        }
        let mut defaults = RowBuilder::default();
        (0..fields.len()).for_each(|field| defaults.push(self.defaults.get(field)));
        let mut converter = Converter::default();
        for (index, column) in new.columns.iter().enumerate() {
            if fields.contains(&Field::Column(index)) {
                continue;
            }
            defaults.push(match earlier_value(old, new, column, &kept)? {
                Some(text) => converter.convert(column.pg_type, text).ok()?,
                None => Value::Null,
            });
            fields.push(Field::Column(index));
        }

        let is_wider = fields.len() > self.fields.len();
        let defaults = if is_wider { defaults.finish() } else { self.defaults.clone() };
        let layout = Self { source: new.clone(), fields, key: self.key.clone(), defaults };
        (layout.fields_of(&new.key) == layout.source_key())
            .then_some(Migrated { layout, partitions })
    }

    fn fields_of(&self, columns: &[usize]) -> Vec<usize> {
        let field =
            |&index: &usize| self.fields.iter().position(|&field| field == Field::Column(index));
        columns.iter().filter_map(field).collect()
    }
}

/// Whether both the stream and a copy say which partition each row is in.
fn can_tell_partitions(table: &SourceTable) -> bool {
    table.partitioned && table.streams_as == table.leaves && table.reads_system_columns
}

/// Whether a table's new file comes from `TRUNCATE`, which the stream carries, or from a command
/// such as `VACUUM FULL`, which changes no value. Any other rewrite alters or adds a column.
fn has_same_values(old: &SourceTable, new: &SourceTable) -> bool {
    let is_unaltered = |column: &SourceColumn| {
        old.columns.iter().any(|was| was.is(column) && was.stamp == column.stamp)
    };
    new.stays_logged && new.columns.iter().all(is_unaltered)
}

/// The text that a newly synced column has in the rows of the `kept` leaves that are stored
/// already, where `Some(None)` is null. `None` if that is not one known value.
fn earlier_value<'a>(
    old: &SourceTable,
    new: &'a SourceTable,
    column: &SourceColumn,
    kept: &BTreeSet<u32>,
) -> Option<Option<&'a str>> {
    // A column that came and went unseen may have had this one's name in the stream.
    let mut added = old.last_attribute + 1..=new.last_attribute;
    if !added.contains(&column.number) || !added.all(|number| new.attributes.contains_key(&number))
    {
        return None;
    }
    let files = kept.iter().filter_map(|leaf| new.files.get(leaf));
    let mut values = files.map(|file| file.missing_values.get(&column.name).map(String::as_str));
    let first = values.next().flatten();
    values.all(|value| value == first).then_some(first)
}

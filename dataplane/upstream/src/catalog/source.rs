//! A table as Postgres publishes it, with all that is needed to tell what a migration did to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use syncline_query::{ColumnKind, SqlType, Value};
use tokio_postgres::types::Type;

use crate::PgType;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub oid: u32,
    /// The name that clients know it by.
    pub name: String,
    /// Its name in SQL, qualified and quoted.
    pub sql_name: String,
    pub partitioned: bool,
    /// The relations that hold its rows: itself, or its partitions.
    pub leaves: Vec<u32>,
    /// Each leaf's file, by the leaf's oid.
    pub files: BTreeMap<u32, LeafFile>,
    /// The relations that the stream names for its changes.
    pub streams_as: Vec<u32>,
    /// The publication entries whose row filters select its rows. With none, all rows are.
    pub filters: Vec<u32>,
    /// The columns that are synced. A key column whose values could collide once converted appears
    /// a second time, hidden and as text. So does such a column that a view reads.
    pub columns: Vec<SourceColumn>,
    /// The name of every column, synced or not, by `attnum`.
    pub attributes: BTreeMap<i16, String>,
    /// The highest `attnum` that it has had. Postgres never uses one twice.
    pub last_attribute: i16,
    pub key: Vec<usize>,
    /// Whether two rows may share the key in the middle of a transaction.
    pub key_is_deferrable: bool,
    pub unique_keys: Vec<Vec<usize>>,
    /// The published columns whose types cannot be synced.
    pub skipped_columns: Vec<String>,
    /// The columns that are neither synced nor generated, for whatever reason.
    pub unsynced_columns: Vec<String>,
    /// Whether it comes from a publication of the customer's.
    pub own_publication: bool,
    /// Whether it is published only because a view reads it, so that no query may.
    pub is_private: bool,
    /// Whether its publication lists its columns.
    pub has_column_list: bool,
    /// Whether Postgres refuses to make it unlogged, which would hide writes from the stream. It
    /// does for a plain table that a publication names.
    pub stays_logged: bool,
    /// Whether our role may read `ctid` and `tableoid`. A grant on some columns leaves them out.
    pub reads_system_columns: bool,
    /// A value that changes with the key and with how the table is published. No copy outlives such
    /// a change.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeafFile {
    /// A value that changes when the leaf is rewritten, truncated or attached again.
    pub stamp: String,
    /// By column name: the value in rows from before the column was added, unless that is null.
    pub missing_values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// Its `attnum`.
    pub number: i16,
    pub type_oid: u32,
    pub pg_type: PgType,
    pub sql_type: SqlType,
    pub is_generated: bool,
    /// A value that changes whenever the column is altered.
    pub stamp: String,
    /// The labels of the enum beneath its type, if any, each with a stamp that a rename changes.
    pub labels: BTreeMap<String, String>,
    /// A value that changes with the fields of the composite type beneath its type, if any.
    pub fields: Option<String>,
}

impl SourceTable {
    /// Whether a leaf has the file that it had in an earlier description.
    pub fn has_same_file(&self, earlier: &Self, leaf: u32) -> bool {
        let [now, then] = [self, earlier].map(|table| table.files.get(&leaf).map(|it| &it.stamp));
        now == then
    }

    /// What to select from. `ONLY` leaves out tables that inherit from this one.
    pub(crate) fn sql_source(&self) -> String {
        format!("{}{}", if self.partitioned { "" } else { "ONLY " }, self.sql_name)
    }
}

impl SourceColumn {
    /// Whether the two describe one synced column, perhaps at different times.
    pub fn is(&self, other: &Self) -> bool {
        let is_hidden = |column: &Self| column.pg_type.kind() == ColumnKind::Hidden;
        self.number == other.number && is_hidden(self) == is_hidden(other)
    }

    /// Whether values that were not rewritten since an earlier description still read the same.
    pub fn keeps_values_of(&self, earlier: &Self) -> bool {
        self.pg_type == earlier.pg_type
            && self.fields == earlier.fields
            && prints_alike(self.type_oid, earlier.type_oid)
            && earlier.labels.iter().all(|(label, stamp)| self.labels.get(label) == Some(stamp))
    }

    /// Whether the column's enum, if any, has every label in this value. The stream may lag so far
    /// that a label was added, used and renamed since the catalog was last read.
    pub fn has_labels_of(&self, value: Value<'_>) -> bool {
        match value {
            _ if self.labels.is_empty() => true,
            Value::Text(label) if self.pg_type == PgType::TEXT => self.labels.contains_key(label),
            Value::Json(array) => array.parse().is_ok_and(|array| self.has_labels_in(&array)),
            _ => true,
        }
    }

    fn has_labels_in(&self, json: &serde_json::Value) -> bool {
        match json {
            serde_json::Value::String(label) => self.labels.contains_key(label),
            serde_json::Value::Array(items) => items.iter().all(|item| self.has_labels_in(item)),
            _ => true,
        }
    }
}

/// Whether clients get the same values when a column goes from one type to the other with no
/// rewrite. That is not so of every such pair: `cidr` prints a suffix that `inet` leaves out.
pub fn prints_alike(a: u32, b: u32) -> bool {
    let kinds = [[Type::TEXT, Type::VARCHAR], [Type::TIMESTAMP, Type::TIMESTAMPTZ]];
    let has = |kind: &[Type; 2], oid| kind.iter().any(|member| member.oid() == oid);
    a == b || kinds.iter().any(|kind| has(kind, a) && has(kind, b))
}

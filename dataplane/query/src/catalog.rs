//! The tables of a replica at one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Names one stored copy of a table within an epoch. A recopied table gets a new id, so the
/// number, types and key of an id's columns never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub u32);

/// A column's type, in the words of a client's schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnKind {
    String,
    Number,
    Boolean,
    Json,
    /// Kept only for the replica's own use, such as telling rows apart. Queries and clients
    /// cannot name it.
    Hidden,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// As clients name it: `table` in `public`, otherwise `schema.table`.
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns that identify a row in the replica. They are unique at every version.
    pub key: Vec<usize>,
    /// The keys that a client may declare: full unique indexes over visible, non-null columns.
    /// The first is assumed for a client that declares none.
    pub unique_keys: Vec<Vec<usize>>,
}

impl Table {
    /// The position of a visible column.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|c| c.name == name && c.kind != ColumnKind::Hidden)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    pub tables: BTreeMap<String, Arc<Table>>,
}

impl FromIterator<Arc<Table>> for Catalog {
    fn from_iter<I: IntoIterator<Item = Arc<Table>>>(tables: I) -> Self {
        Self { tables: tables.into_iter().map(|table| (table.name.clone(), table)).collect() }
    }
}

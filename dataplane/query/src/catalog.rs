//! The tables of a replica at one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Direction, Row};

/// Names one stored copy of a table within an epoch. A recopied table gets a new id, so an id's key
/// never changes, and its columns keep their positions. More may be added after them.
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
    /// Kept only for the replica's own use, such as telling rows apart, or left by a column that
    /// was dropped. Queries and clients cannot name it.
    Hidden,
}

/// A column's type in Postgres, as far as is needed to turn its values back into SQL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SqlType {
    /// Text, an integer or a boolean.
    #[default]
    Plain,
    Real,
    Double,
    /// With its digits after the point, if it declares them.
    Numeric(Option<i16>),
    Date,
    Timestamp,
    /// A time of day with no zone, and no digits below the millisecond.
    Time,
    /// Any other time of day.
    FineTime,
    Json,
    /// An array of plain elements.
    Array,
    /// An array whose elements are converted.
    OtherArray,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    /// Whether its name marks a credential, and no column list of the customer's publication
    /// names it. It then leaves the cluster only if the owner lists it.
    pub is_guarded: bool,
    pub sql_type: SqlType,
    /// Whether Postgres computes it, so that no statement may set it.
    pub is_generated: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnKind) -> Self {
        let sql_type = SqlType::Plain;
        Self { name: name.into(), kind, is_guarded: false, sql_type, is_generated: false }
    }
}

/// The table in Postgres that a [`Table`] follows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// Its name in SQL, qualified and quoted.
    pub sql_name: String,
    /// Its columns that are neither synced nor generated.
    pub unsynced_columns: Vec<String>,
    /// Whether its publication selects only some of its rows.
    pub is_filtered: bool,
    /// Whether it is a view, whose rows follow from those of other tables.
    pub is_view: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// The name as clients spell it: `table` in `public`, otherwise `schema.table`.
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns that identify a row in the replica. They are unique at every version.
    pub key: Vec<usize>,
    /// The keys that a client may declare: full unique indexes over visible, non-null columns.
    /// The first is assumed for a client that declares none.
    pub unique_keys: Vec<Vec<usize>>,
    /// For each column, its value in the rows that were stored before it was added.
    pub defaults: Row,
    /// Whether the customer chose the publication that it comes from.
    pub own_publication: bool,
    /// Whether its rows may be other than Postgres had at this version, as during a migration.
    /// No query may read it then.
    pub behind: bool,
    /// Why no query may read it, as when it is a view that cannot be kept equal to Postgres's.
    pub failure: Option<String>,
    pub origin: Origin,
}

impl Table {
    /// A table whose one key also serves clients. It gets its id when it is stored.
    pub fn new(name: impl Into<String>, columns: Vec<Column>, key: Vec<usize>) -> Self {
        Self {
            id: TableId(0),
            name: name.into(),
            columns,
            unique_keys: vec![key.clone()],
            key,
            defaults: Row::default(),
            own_publication: false,
            behind: false,
            failure: None,
            origin: Origin::default(),
        }
    }

    /// A stored row with the defaults of the columns that were added after it was written.
    pub fn complete(&self, row: Row) -> Row {
        row.extended(&self.defaults)
    }

    /// Whether its rows are those that Postgres had at this version.
    pub fn is_readable(&self) -> bool {
        !self.behind && self.failure.is_none()
    }

    /// The position of a visible column.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|c| c.name == name && c.kind != ColumnKind::Hidden)
    }
}

/// An index that is worth having before any query asks for it. It goes by names, so that it outlasts
/// a copy of its table. The customer's database stores these, so their JSON must stay readable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexHint {
    pub table: String,
    pub columns: Vec<(String, Direction)>,
    /// If there are any, it finds substrings of these columns, among rows with equal `columns`.
    pub searched: Vec<String>,
    /// Whether it leaves out the rows that are null in its first column.
    pub sparse: bool,
    /// Whether Postgres has such an index. Otherwise a query has needed it.
    pub in_postgres: bool,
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

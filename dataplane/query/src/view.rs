//! How one client schema sees a catalog: which tables and columns it gets, and under which keys.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Catalog, ColumnKind, Table};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientSchema {
    pub tables: BTreeMap<String, ClientTable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientTable {
    pub columns: BTreeMap<String, ClientColumn>,
    pub primary_key: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientColumn {
    #[serde(rename = "type")]
    pub kind: String,
}

/// The part of a client's state that a table's rows go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Channel {
    Rows,
    MutationIds,
    MutationResults,
}

/// One table as a client gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableView {
    pub table: Arc<Table>,
    pub channel: Channel,
    /// Identifies a row on the client, and ends every sort order.
    pub key: Vec<usize>,
    /// The columns that are sent, by name. None are sent of a table that the client lacks.
    pub columns: Vec<usize>,
}

impl TableView {
    /// Every visible column. Rows are told apart by the columns of all the table's unique keys, so
    /// a delete names its row whichever of them the client goes by.
    pub fn whole(table: &Arc<Table>, channel: Channel) -> Self {
        let mut view = Self { channel, ..Self::unsent(table) };
        for &column in table.unique_keys.iter().flatten() {
            if !view.key.contains(&column) {
                view.key.push(column);
            }
        }
        if !table.unique_keys.is_empty() {
            let visible = |&column: &usize| table.columns[column].kind != ColumnKind::Hidden;
            view.columns = (0..table.columns.len()).filter(visible).collect();
            view.columns.sort_by_key(|&column| &table.columns[column].name);
        }
        view
    }

    pub fn complete(table: &Arc<Table>) -> Self {
        Self { key: Self::unsent(table).key, ..Self::whole(table, Channel::Rows) }
    }

    pub(crate) fn unsent(table: &Arc<Table>) -> Self {
        let mut key = table.unique_keys.first().unwrap_or(&table.key).clone();
        key.sort_by_key(|&column| &table.columns[column].name);
        Self { table: table.clone(), channel: Channel::Rows, key, columns: Vec::new() }
    }

    pub fn is_sent(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Whether windows of the two views have the same rows, in the same order.
    pub(crate) fn can_stand_for(&self, other: &Self) -> bool {
        self.is_sent() && self.table == other.table && self.key == other.key
    }

    pub fn column_name(&self, column: usize) -> &str {
        &self.table.columns[column].name
    }
}

impl Hash for TableView {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.table.id, &self.key, self.columns.len()).hash(state);
    }
}

/// One way in which a client's schema does not fit the replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Table { table: String },
    Column { table: String, column: String },
    Type { table: String, column: String, declared: String, actual: &'static str },
    Key { table: String, key: Vec<String> },
}

impl Mismatch {
    pub fn table(&self) -> &str {
        let (Self::Table { table }
        | Self::Column { table, .. }
        | Self::Type { table, .. }
        | Self::Key { table, .. }) = self;
        table
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table { table } => write!(
                f,
                "The table {table:?} does not exist or is not synced; it must be published and \
                 have a primary key."
            ),
            Self::Column { table, column } => write!(
                f,
                "The column {table:?}.{column:?} does not exist, is not published, or has a type \
                 that cannot be synced."
            ),
            Self::Type { table, column, declared, actual } => write!(
                f,
                "The column {table:?}.{column:?} is declared as {declared:?}, but syncs as \
                 {actual:?}."
            ),
            Self::Key { table, key } => write!(
                f,
                "The key {key:?} of {table:?} is not the primary key, or a unique index over \
                 NOT NULL columns, in Postgres."
            ),
        }
    }
}

/// Every table of a catalog, as one client schema sees it.
#[derive(Debug)]
pub struct Views {
    tables: BTreeMap<String, Arc<TableView>>,
}

impl Views {
    /// The views for results that no client keeps: every column, under the primary key alone.
    pub fn complete(catalog: &Catalog) -> Self {
        Self::of(catalog, TableView::complete)
    }

    pub fn declared(catalog: &Catalog, schema: &ClientSchema) -> Result<Self, Vec<Mismatch>> {
        let mut views = Self::of(catalog, TableView::unsent);
        let mut mismatches = Vec::new();
        for (name, declared) in &schema.tables {
            match catalog.tables.get(name) {
                // Its queries fail, and the schema's others need not.
                Some(table) if table.failure.is_some() => {}
                Some(table) => {
                    let view = declared_view(table, declared, &mut mismatches);
                    views.tables.insert(name.clone(), Arc::new(view));
                }
                None => mismatches.push(Mismatch::Table { table: name.clone() }),
            }
        }
        if mismatches.is_empty() { Ok(views) } else { Err(mismatches) }
    }

    /// Only the one table, for bookkeeping that is no query of the client's.
    pub fn single(view: TableView) -> Self {
        Self { tables: [(view.table.name.clone(), Arc::new(view))].into() }
    }

    pub fn get(&self, table: &str) -> Option<&Arc<TableView>> {
        self.tables.get(table)
    }

    /// Each table as `view` shows it.
    pub fn of(catalog: &Catalog, view: impl Fn(&Arc<Table>) -> TableView) -> Self {
        let entry = |table: &Arc<Table>| (table.name.clone(), Arc::new(view(table)));
        Self { tables: catalog.tables.values().map(entry).collect() }
    }
}

fn declared_view(
    table: &Arc<Table>,
    declared: &ClientTable,
    mismatches: &mut Vec<Mismatch>,
) -> TableView {
    let mut columns = Vec::new();
    for (name, column) in &declared.columns {
        let Some(position) = table.column(name) else {
            mismatches.push(Mismatch::Column { table: table.name.clone(), column: name.clone() });
            continue;
        };
        let actual = type_name(table.columns[position].kind);
        if column.kind != actual {
            let (table, declared) = (table.name.clone(), column.kind.clone());
            mismatches.push(Mismatch::Type { table, column: name.clone(), declared, actual });
        }
        columns.push(position);
    }
    let key: Vec<usize> = declared.primary_key.iter().filter_map(|c| table.column(c)).collect();
    let is_key = |unique: &Vec<usize>| {
        unique.len() == declared.primary_key.len() && unique.iter().all(|c| key.contains(c))
    };
    if !table.unique_keys.iter().any(is_key) || !key.iter().all(|c| columns.contains(c)) {
        let key = declared.primary_key.clone();
        mismatches.push(Mismatch::Key { table: table.name.clone(), key });
    }
    TableView { table: table.clone(), channel: Channel::Rows, key, columns }
}

fn type_name(kind: ColumnKind) -> &'static str {
    match kind {
        ColumnKind::String | ColumnKind::Hidden => "string",
        ColumnKind::Number => "number",
        ColumnKind::Boolean => "boolean",
        ColumnKind::Json => "json",
    }
}

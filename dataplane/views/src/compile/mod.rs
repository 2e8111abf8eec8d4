//! From a view's SQL to its plan.
//!
//! The SQL is what `pg_get_viewdef` prints with only `pg_catalog` on the search path. Postgres has
//! thus checked it, expanded each `*`, spelled out nearly every cast, and qualified each name that
//! is not its own. A view that it reads is compiled in place, like a subquery.

mod aggregates;
mod casts;
mod functions;
mod keys;
mod query;
mod refusal;
mod relation;
mod scalar;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use refusal::Refusal;

use crate::plan::{Plan, Source, StateId};
use crate::value::Type;
use keys::Attribute;

type Result<T> = std::result::Result<T, Refusal>;

/// What a view's SQL may refer to.
#[derive(Default)]
pub struct Schema {
    /// The tables and views, by their schema and name.
    pub relations: HashMap<(String, String), RelationSchema>,
    /// Enums and domains, by their names in SQL.
    pub types: HashMap<String, Type>,
    /// Whether the database's default collation sorts text by its bytes.
    pub sorts_by_bytes: bool,
    /// The server's version, as in `server_version_num`.
    pub server_version: u32,
}

pub enum RelationSchema {
    Table {
        oid: u32,
        columns: Vec<ColumnSchema>,
        /// The `attnum`s of each unique index over columns that are never null.
        keys: Vec<Vec<i16>>,
    },
    View {
        sql: String,
        columns: Vec<String>,
    },
}

pub struct ColumnSchema {
    pub name: String,
    pub number: i16,
    pub ty: Type,
    pub collation: Collation,
    pub not_null: bool,
}

/// How text sorts. Where two meet, the greater decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collation {
    Default,
    /// A column's own, which sorts by bytes.
    Bytes,
    /// Any other of a column's own.
    Locale,
    /// `COLLATE "C"` in the view.
    ExplicitBytes,
}

/// A table's oid, and the `attnum` of one of its columns.
pub type TableColumn = (u32, i16);

#[derive(Debug)]
pub struct Compiled {
    pub plan: Plan,
    /// The sets of its columns that identify a row and are never null, best first.
    pub keys: Vec<Vec<usize>>,
    /// For each of its columns, those whose values it may reveal.
    pub origins: Vec<BTreeSet<TableColumn>>,
}

/// Compiles the view that has this schema and name.
pub fn compile(schema: &Schema, name: &(String, String)) -> Result<Compiled> {
    let mut compiler =
        Compiler { schema, last_attribute: 0, last_state: 0, depth: 0, relations: 0 };
    let view = compiler.stored(name)?;
    let keys = keys::of_view(&view)?;
    let (mut root, mut read) = (view.node, BTreeMap::new());
    root.prune(&(0..view.columns.len()).collect(), &mut read);

    let source = |relation: &RelationSchema| {
        let RelationSchema::Table { oid, columns, .. } = relation else { return None };
        let (read, columns) = (read.get(oid)?, columns.iter().enumerate());
        let columns = columns.map(|(at, it)| read.contains(&at).then_some((it.number, it.ty)));
        Some(Source { table: *oid, columns: columns.collect() })
    };
    let mut sources: Vec<_> = schema.relations.values().filter_map(source).collect();
    sources.sort_by_key(|source| source.table);
    let plan = Plan { root, types: view.columns.iter().map(|column| column.ty).collect(), sources };
    Ok(Compiled { plan, keys, origins: view.columns.into_iter().map(|it| it.origins).collect() })
}

struct Compiler<'a> {
    schema: &'a Schema,
    last_attribute: Attribute,
    last_state: StateId,
    /// How many queries the present one is inside of.
    depth: usize,
    /// How many tables and queries have been compiled.
    relations: usize,
}

impl Compiler<'_> {
    fn new_attribute(&mut self) -> Attribute {
        self.last_attribute += 1;
        self.last_attribute
    }

    fn new_state(&mut self) -> StateId {
        self.last_state += 1;
        self.last_state
    }
}

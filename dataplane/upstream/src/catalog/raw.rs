//! The rows of Postgres's catalog, as `read.sql` returns them.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use super::SourceColumn;
use crate::PgType;

/// Domains and arrays nested deeper than this are unsupported.
const MAX_TYPE_DEPTH: usize = 64;

#[derive(Deserialize)]
pub struct RawCatalog {
    pub role: String,
    pub publications: Vec<Publication>,
    pub types: HashMap<u32, Type>,
    pub relations: Vec<Relation>,
    /// The listed views, and those that they read.
    pub views: Vec<View>,
    /// Whether the database's default collation sorts text by its bytes.
    pub sorts_by_bytes: bool,
}

#[derive(Deserialize)]
pub struct View {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// A value that changes whenever its SQL may.
    pub stamp: String,
    /// The relations that it names.
    pub reads: Vec<u32>,
    /// One of those whose row-level security decides what the view has, by its name in SQL.
    pub secured: Option<String>,
    pub columns: Vec<Column>,
}

/// What a column's collation does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TextOrder {
    #[default]
    Default,
    Bytes,
    Locale,
    Nondeterministic,
}

#[derive(Deserialize)]
pub struct Publication {
    pub oid: u32,
    /// A value that changes with its options.
    pub stamp: String,
    pub name: String,
    pub all_tables: bool,
    pub via_root: bool,
    pub all_actions: bool,
    pub generated: bool,
    /// The oid of each schema's entry, by the schema's.
    pub schemas: HashMap<u32, u32>,
    pub tables: HashMap<u32, Entry>,
    /// Tables that it leaves out although the fields above cover them. At first these are the
    /// entries of a `FOR ALL TABLES` publication, which are its `EXCEPT` list.
    pub omitted: HashSet<u32>,
}

#[derive(Deserialize)]
pub struct Entry {
    pub oid: u32,
    pub filtered: bool,
    pub columns: Option<Vec<i16>>,
}

#[derive(Deserialize)]
pub struct Type {
    pub name: String,
    pub sql_name: String,
    pub base: Option<u32>,
    pub element: Option<u32>,
    /// What separates values of this type in an array.
    pub delimiter: u8,
    /// For a composite type, a value that changes with its fields.
    pub fields: Option<String>,
    /// For a composite type, the relation that has its fields.
    pub relation: Option<u32>,
    /// For an enum: each label, with a stamp that a rename changes.
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Relation {
    pub oid: u32,
    pub schema_oid: u32,
    pub schema: String,
    pub name: String,
    pub partitioned: bool,
    /// Whether a listed view reads it.
    pub in_view: bool,
    pub logged: bool,
    pub file: u32,
    pub identity: char,
    pub estimated_rows: u64,
    pub parent: Option<u32>,
    /// A value that changes when a partition is attached again.
    pub attached: Option<String>,
    /// Whether it is a partition that is being detached concurrently.
    pub detaching: bool,
    /// The SQL name of a table that inherits from it, other than a partition.
    pub heir: Option<String>,
    /// A value that changes when the table moves between schemas.
    pub moved: Option<String>,
    pub owner: String,
    pub owned: bool,
    /// Whether our role can be given the owner's role, and would gain no administrator's rights by it.
    pub owner_is_plain: bool,
    pub schema_usable: bool,
    pub row_security: bool,
    /// Whether our role may read the table as such, and not just some of its columns.
    pub wholly_readable: bool,
    pub last_attribute: i16,
    pub columns: Vec<Column>,
    /// Its valid unique indexes over plain columns and all rows.
    pub unique_indexes: Vec<Index>,
    /// Its valid B-tree, hash and trigram indexes, but for a plain table's primary key.
    pub lookup_indexes: Vec<LookupIndex>,
    /// The first column of each of its foreign keys.
    pub references: Vec<i16>,
}

#[derive(Deserialize)]
pub struct LookupIndex {
    /// Each column's number, or zero for an expression.
    pub columns: Vec<i16>,
    /// Each column's `indoption`.
    pub options: Vec<i16>,
    pub trigrams: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    /// What its type says in brackets, as Postgres encodes that, or -1.
    pub modifier: i32,
    /// How it is generated: empty if it is not, `s` for stored or `v` for virtual.
    pub generated: String,
    pub not_null: bool,
    pub order: TextOrder,
    /// Whether a listed view reads it.
    pub in_view: bool,
    pub readable: bool,
    /// A value that changes whenever the column is altered.
    pub stamp: String,
    /// Its value in rows from before it was added, unless that is null.
    pub missing: Option<String>,
}

#[derive(Deserialize)]
pub struct Index {
    pub name: String,
    pub columns: Vec<i16>,
    pub primary: bool,
    pub identity: bool,
    pub immediate: bool,
}

impl RawCatalog {
    /// How to decode a type, if it is supported, and the innermost type beneath it.
    pub fn resolve(&self, mut oid: u32) -> (Option<PgType>, Option<&Type>) {
        let mut dimensions = 0;
        for _ in 0..MAX_TYPE_DEPTH {
            let scalar = match (PgType::builtin(oid), self.types.get(&oid)) {
                (Some(builtin), _) => Some(builtin),
                (_, None) => break,
                (_, Some(Type { labels: Some(_), .. })) => Some(PgType::TEXT),
                (_, Some(Type { base: Some(base), .. })) => {
                    oid = *base;
                    continue;
                }
                (_, Some(Type { element: Some(element), .. })) => {
                    (oid, dimensions) = (*element, dimensions + 1);
                    continue;
                }
                (_, Some(other)) if dimensions > 0 => {
                    Some(PgType::other_element(oid, other.delimiter))
                }
                (_, Some(other)) => PgType::extension(&other.name),
            };
            let whole = scalar.map(|scalar| (0..dimensions).fold(scalar, |ty, _| ty.array()));
            return (whole, self.types.get(&oid));
        }
        (None, None)
    }

    pub fn source_column(&self, column: &Column, pg_type: PgType) -> SourceColumn {
        let innermost = self.resolve(column.type_oid).1;
        SourceColumn {
            name: column.name.clone(),
            number: column.number,
            type_oid: column.type_oid,
            pg_type,
            sql_type: pg_type.sql_type(self.base_type(column.type_oid), column.modifier),
            is_generated: !column.generated.is_empty(),
            stamp: column.stamp.clone(),
            labels: innermost.and_then(|ty| ty.labels.clone()).unwrap_or_default(),
            fields: innermost.and_then(|ty| ty.fields.clone()),
        }
    }

    /// The type beneath any domains.
    pub fn base_type(&self, oid: u32) -> u32 {
        let bases = std::iter::successors(Some(oid), |oid| self.types.get(oid)?.base);
        bases.take(MAX_TYPE_DEPTH).last().unwrap_or(oid)
    }
}

impl Publication {
    /// Whether it names the relation itself, as opposed to a table that it is a partition of.
    pub fn includes(&self, relation: &Relation) -> bool {
        !self.omitted.contains(&relation.oid)
            && (self.tables.contains_key(&relation.oid) || self.includes_schema_of(relation))
    }

    pub fn includes_schema_of(&self, relation: &Relation) -> bool {
        self.all_tables || self.schemas.contains_key(&relation.schema_oid)
    }
}

fn client_name(schema: &str, name: &str) -> String {
    if schema == "public" { name.to_owned() } else { format!("{schema}.{name}") }
}

impl View {
    pub fn client_name(&self) -> String {
        client_name(&self.schema, &self.name)
    }

    /// Names one definition of it.
    pub fn version(&self) -> (u32, String) {
        (self.oid, self.stamp.clone())
    }
}

impl Relation {
    pub fn client_name(&self) -> String {
        client_name(&self.schema, &self.name)
    }

    pub fn sql_name(&self) -> String {
        crate::quote::qualified(&self.schema, &self.name)
    }

    pub fn column(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }

    /// Whether Postgres logs these columns of a row that is updated or deleted.
    pub fn identity_covers(&self, names: &[&str]) -> bool {
        let covers = |index: &Index| {
            let logged = || index.columns.iter().filter_map(|&number| self.column(number));
            index.immediate && names.iter().all(|&name| logged().any(|column| column.name == name))
        };
        match self.identity {
            'f' => true,
            'd' => self.unique_indexes.iter().any(|index| index.primary && covers(index)),
            'i' => self.unique_indexes.iter().any(|index| index.identity && covers(index)),
            _ => false,
        }
    }
}

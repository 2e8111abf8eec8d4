//! Compiles the listed views, and checks that their tables give them all that they read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use syncline_model::columns::is_credential;
use syncline_views::{
    Collation, ColumnSchema, Compiled, Plan, Refusal, RelationSchema, Schema, TableColumn, Type,
    compile,
};
use tokio_postgres::types::Type as Builtin;

use super::raw::{self, RawCatalog, TextOrder};
use super::viewdefs::Known;
use super::{SourceTable, Survey};
use crate::quote::{identifier, qualified};
use crate::{PgType, Scope};

/// A view that the owner has listed.
#[derive(Clone, Debug)]
pub struct SourceView {
    /// The name that clients know it by.
    pub name: String,
    pub definition: Definition,
}

#[derive(Clone, Debug)]
pub enum Definition {
    Known(Arc<CompiledView>),
    /// It may have changed, and cannot be read until a migration lets go of a lock.
    Locked,
    Refused(Refusal),
}

#[derive(Debug)]
pub struct CompiledView {
    pub plan: Plan,
    /// The view as a table. Each column's `number` is its place among the plan's, from 1.
    pub table: Arc<SourceTable>,
    /// The names of the columns that may reveal a credential of one of its tables.
    pub guarded: Vec<String>,
    /// The tables that it reads, as clients name them.
    pub tables: Vec<String>,
    /// A value that changes unless stored rows and state still serve.
    pub fingerprint: String,
}

impl SourceView {
    /// The sentence that says why a view is refused.
    pub fn explain(name: &str, refusal: &Refusal) -> String {
        format!("The view {} is not synced: {}.", identifier(name), refusal.reason)
    }
}

pub fn describe(
    catalog: &RawCatalog,
    sql: &Known,
    survey: &Survey,
    scope: &Scope,
    server_version: u32,
) -> Vec<SourceView> {
    if scope.views.is_empty() {
        return Vec::new();
    }
    let describer = Describer { catalog, survey, schema: schema(catalog, sql, server_version) };
    let describe = |name: String| {
        let definition = match catalog.views.iter().find(|view| view.client_name() == name) {
            None => Definition::Refused(missing()),
            Some(view)
                if reached(catalog, view).iter().any(|it| !sql.contains_key(&it.version())) =>
            {
                Definition::Locked
            }
            Some(view) => describer
                .compile(view)
                .map_or_else(Definition::Refused, |it| Definition::Known(it.into())),
        };
        SourceView { name, definition }
    };
    scope.view_names().into_iter().map(describe).collect()
}

fn missing() -> Refusal {
    Refusal::new("view_missing", "the database has no ordinary view of that name").with_fix(
        "Create it with CREATE VIEW, or correct its name in SYNCLINE_VIEWS (a hosted cluster's \
         `views`). Names are case-sensitive, and one outside `public` is `schema.view`.",
    )
}

/// A view and those that it reads, at any depth.
fn reached<'a>(catalog: &'a RawCatalog, view: &'a raw::View) -> Vec<&'a raw::View> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![view], BTreeSet::from([view.oid]));
    while let Some(view) = pending.pop() {
        pending.extend(
            catalog.views.iter().filter(|it| view.reads.contains(&it.oid) && seen.insert(it.oid)),
        );
        found.push(view);
    }
    found
}

fn schema(catalog: &RawCatalog, sql: &Known, server_version: u32) -> Schema {
    let mut schema =
        Schema { sorts_by_bytes: catalog.sorts_by_bytes, server_version, ..Schema::default() };
    schema.types.extend(
        catalog.types.iter().map(|(&oid, ty)| (ty.sql_name.clone(), type_of(catalog, oid))),
    );
    let column = |column: &raw::Column| ColumnSchema {
        name: column.name.clone(),
        number: column.number,
        ty: column_type(catalog, column),
        collation: match column.order {
            TextOrder::Default => Collation::Default,
            TextOrder::Bytes => Collation::Bytes,
            TextOrder::Locale | TextOrder::Nondeterministic => Collation::Locale,
        },
        not_null: column.not_null,
    };
    for table in catalog.relations.iter().filter(|table| table.in_view) {
        let is_present = |number: &i16| table.column(*number).is_some_and(|column| column.not_null);
        let keys = table.unique_indexes.iter().map(|index| index.columns.clone());
        let keys = keys.filter(|key| key.iter().all(is_present)).collect();
        let columns = table.columns.iter().map(column).collect();
        let name = (table.schema.clone(), table.name.clone());
        schema.relations.insert(name, RelationSchema::Table { oid: table.oid, columns, keys });
    }
    for view in &catalog.views {
        let Some(sql) = sql.get(&view.version()).cloned() else { continue };
        let columns = view.columns.iter().map(|column| column.name.clone()).collect();
        schema.relations.insert(
            (view.schema.clone(), view.name.clone()),
            RelationSchema::View { sql, columns },
        );
    }
    schema
}

/// Under a nondeterministic collation, different texts may be equal.
fn column_type(catalog: &RawCatalog, column: &raw::Column) -> Type {
    if column.order == TextOrder::Nondeterministic {
        Type::Opaque
    } else {
        type_of(catalog, column.type_oid)
    }
}

fn type_of(catalog: &RawCatalog, oid: u32) -> Type {
    let base = catalog.base_type(oid);
    match Builtin::from_oid(base) {
        Some(Builtin::BOOL) => Type::Bool,
        Some(Builtin::INT2) => Type::Int(16),
        Some(Builtin::INT4) => Type::Int(32),
        Some(Builtin::INT8) => Type::Int(64),
        Some(Builtin::NUMERIC) => Type::Numeric,
        Some(Builtin::FLOAT4) => Type::Real,
        Some(Builtin::FLOAT8) => Type::Double,
        Some(Builtin::TEXT | Builtin::VARCHAR) => Type::Text,
        Some(Builtin::BPCHAR) => Type::Char,
        Some(Builtin::UUID) => Type::Uuid,
        Some(Builtin::DATE) => Type::Date,
        Some(Builtin::TIMESTAMP) => Type::Timestamp,
        Some(Builtin::TIMESTAMPTZ) => Type::Timestamptz,
        Some(Builtin::JSON) => Type::Json,
        Some(Builtin::JSONB) => Type::Jsonb,
        _ if catalog.types.get(&base).is_some_and(|ty| ty.labels.is_some()) => Type::Enum,
        _ => Type::Opaque,
    }
}

struct Describer<'a> {
    catalog: &'a RawCatalog,
    survey: &'a Survey,
    schema: Schema,
}

impl Describer<'_> {
    fn compile(&self, view: &raw::View) -> Result<CompiledView, Refusal> {
        let Compiled { plan, keys, origins } =
            compile(&self.schema, &(view.schema.clone(), view.name.clone()))?;
        if !view
            .columns
            .iter()
            .map(|column| column_type(self.catalog, column))
            .eq(plan.types.iter().copied())
        {
            return Err(Refusal::uses("a column whose type cannot be worked out")
                .with_fix("Cast each column."));
        }
        if let Some(table) = reached(self.catalog, view).iter().find_map(|it| it.secured.as_ref()) {
            let what = format!("{table}, whose row-level security applies to the view's owner");
            return Err(Refusal::uses(what)
                .with_fix("Give the view to the table's owner, or set its security_invoker."));
        }
        let tables: Vec<_> =
            plan.sources.iter().map(|source| self.table(source)).collect::<Result<_, _>>()?;
        let is_guarded = |&(oid, number): &TableColumn| {
            let mut tables =
                tables.iter().filter(|table| table.oid == oid && !table.has_column_list);
            tables
                .any(|table| table.attributes.get(&number).is_some_and(|name| is_credential(name)))
        };
        let guarded =
            view.columns.iter().zip(&origins).filter(|(_, origins)| origins.iter().any(is_guarded));
        let guarded = guarded.map(|(column, _)| column.name.clone()).collect();
        let table = self.as_table(view, &keys, tables.iter().all(|table| table.own_publication))?;
        let stored =
            Vec::from_iter(table.columns.iter().map(|column| (column.number, column.pg_type)));
        let fingerprint = blake3::hash(format!("{plan:?}{stored:?}{:?}", table.key).as_bytes());
        let tables = tables.iter().map(|table| table.name.clone()).collect();
        Ok(CompiledView {
            plan,
            table: table.into(),
            guarded,
            tables,
            fingerprint: fingerprint.to_hex()[..32].to_owned(),
        })
    }

    /// A table that a plan reads, if it is synced with all of its rows and the columns in use.
    fn table(&self, source: &syncline_views::Source) -> Result<&SourceTable, Refusal> {
        let relation = self.catalog.relations.iter().find(|it| it.oid == source.table);
        let name = relation.map(raw::Relation::client_name).unwrap_or_default();
        let refusal = |why: &str| {
            Refusal::new("view_table_not_synced", format!("it reads {}{why}", identifier(&name)))
        };
        let mut synced = self.survey.tables.iter().chain(&self.survey.joining);
        let Some(table) = synced.find(|table| table.oid == source.table) else {
            return Err(match self.survey.unsynced.iter().find(|it| it.table == name) {
                Some(it) => {
                    refusal(&format!(", which is not synced: {}", it.reason)).with_fix(&it.fix)
                }
                None => refusal(", which is not synced by itself")
                    .with_fix("Read the table that it is a partition of."),
            });
        };
        if !table.filters.is_empty() {
            return Err(refusal(", whose publication leaves out some rows")
                .with_fix("Publish all of its rows."));
        }
        for (number, _) in source.columns.iter().flatten() {
            let name =
                table.attributes.get(number).map(|name| identifier(name)).unwrap_or_default();
            let Some(column) = table.columns.iter().find(|column| column.number == *number) else {
                let fix =
                    "Publish the column. If it is generated, write its expression in the view.";
                return Err(
                    refusal(&format!(".{name}, which Postgres does not stream")).with_fix(fix)
                );
            };
            // Postgres takes one whose fields are all null for null.
            if self
                .catalog
                .types
                .get(&self.catalog.base_type(column.type_oid))
                .is_some_and(|it| it.relation.is_some())
            {
                return Err(Refusal::uses(format!("the composite column {name}")));
            }
        }
        Ok(table)
    }

    fn as_table(
        &self,
        view: &raw::View,
        keys: &[Vec<usize>],
        own_publication: bool,
    ) -> Result<SourceTable, Refusal> {
        let (mut columns, mut skipped_columns) = (Vec::new(), Vec::new());
        for column in &view.columns {
            match self.catalog.resolve(column.type_oid).0 {
                Some(pg_type) => columns.push(self.catalog.source_column(column, pg_type)),
                None => skipped_columns.push(column.name.clone()),
            }
        }
        let visible =
            |&at: &usize| columns.iter().position(|it| it.number == view.columns[at].number);
        let unique_keys: Vec<Vec<usize>> =
            keys.iter().filter_map(|key| key.iter().map(visible).collect()).collect();
        let no_key = || Refusal::new("view_no_key", "its key has a type that clients cannot hold");
        let mut key = unique_keys.first().ok_or_else(no_key)?.clone();
        for part in &mut key {
            if !columns[*part].pg_type.is_exact() {
                let hidden = super::SourceColumn { pg_type: PgType::RAW, ..columns[*part].clone() };
                *part = columns.len();
                columns.push(hidden);
            }
        }
        Ok(SourceTable {
            oid: view.oid,
            name: view.client_name(),
            sql_name: qualified(&view.schema, &view.name),
            attributes: BTreeMap::from_iter(
                view.columns.iter().map(|it| (it.number, it.name.clone())),
            ),
            columns,
            key,
            unique_keys,
            skipped_columns,
            own_publication,
            ..SourceTable::default()
        })
    }
}

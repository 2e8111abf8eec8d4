//! Which tables can be synced and how, read from Postgres's catalog without locking any.

mod ddl_detector;
mod describe;
mod hints;
mod membership;
mod raw;
mod reason;
mod source;
mod viewdefs;
mod views;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use syncline_query::IndexHint;

use crate::scope::{
    CLIENT_GROUPS_TABLE, CLIENT_SCHEMAS_TABLE, COORDINATORS_TABLE, INDEXES_TABLE,
    SHARD_CONFIG_TABLE,
};
use crate::{Client, Error, Scope};
pub use ddl_detector::DdlDetector;
use describe::Candidate;
pub(crate) use membership::Omissions;
use reason::Reason;
pub use source::{LeafFile, SourceColumn, SourceTable, prints_alike};
pub(crate) use viewdefs::Viewdefs;
pub use views::{CompiledView, Definition, SourceView};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsynced {
    pub table: String,
    /// A stable code for the reason, in snake case.
    pub code: &'static str,
    pub reason: String,
    pub fix: String,
}

/// What one read of Postgres's catalog found: the tables that can be synced, and those that cannot.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The tables that are published, and ready to be copied.
    pub tables: Vec<Arc<SourceTable>>,
    /// The published tables that our role cannot copy now, although an earlier copy can follow
    /// them. They are in `unsynced` too.
    pub unreadable: Vec<Arc<SourceTable>>,
    /// The tables that have yet to be added to our publication.
    pub joining: Vec<Arc<SourceTable>>,
    /// The SQL names of tables to take out of our publication.
    pub leaving: Vec<String>,
    pub unsynced: Vec<Unsynced>,
    /// The views that the owner has listed.
    pub views: Vec<SourceView>,
    /// The customer's publications that do not exist.
    pub missing_publications: Vec<String>,
    /// The oids of the publications that do, ours included.
    pub publications: Vec<u32>,
    /// The oids of every table, partition and view that was looked at, synced or not, and of the
    /// relations behind their columns' composite types.
    pub relations: Vec<u32>,
    /// Those of them that are partitioned.
    pub partitioned: Vec<u32>,
    /// The planner's guess at each table's rows, by oid.
    pub estimated_rows: HashMap<u32, u64>,
    /// The indexes that Postgres has on those tables, as far as a replica can use them.
    pub indexes: Vec<IndexHint>,
}

impl Survey {
    /// The tables and views that queries can read, once they are copied.
    pub fn readable(&self) -> impl Iterator<Item = &SourceTable> {
        let views = self.views.iter().filter_map(|view| match &view.definition {
            Definition::Known(compiled) => Some(&compiled.table),
            Definition::Locked | Definition::Refused(_) => None,
        });
        let tables = self.tables.iter().chain(&self.joining).filter(|table| !table.is_private);
        tables.chain(views).map(|table| &**table)
    }

    /// Whether a lock kept it from reading some view, so that it has to be made again.
    pub fn is_partial(&self) -> bool {
        self.views.iter().any(|view| matches!(view.definition, Definition::Locked))
    }
}

pub async fn survey(client: &Client, scope: &Scope) -> Result<Survey, Error> {
    let mut catalog = read(client, scope).await?;
    let sql = viewdefs::fetch(client, scope, &mut catalog).await?;
    membership::correct(client, scope, &mut catalog).await?;
    let mut survey = classify(&catalog, scope, client.server_version());
    survey.views = views::describe(&catalog, &sql, &survey, scope, client.server_version());
    Ok(survey)
}

async fn read(client: &Client, scope: &Scope) -> Result<raw::RawCatalog, Error> {
    let mut schemas = vec![scope.app_schema()];
    schemas.extend(scope.publications.is_empty().then(|| "public".to_owned()));
    let (publications, views) = (scope.all_publications(), scope.view_names());
    let row =
        client.query_one(include_str!("read.sql"), &[&publications, &schemas, &views]).await?;
    serde_json::from_str(row.try_get(0)?)
        .map_err(|_| Error::Protocol("the catalog has an unknown shape"))
}

/// A hash that stays the same while the definitions of tables and publications do. Roles are not
/// covered.
pub async fn digest(client: &Client) -> Result<String, Error> {
    Ok(client.cached_one(include_str!("digest.sql"), &[]).await?.try_get(0)?)
}

fn classify(catalog: &raw::RawCatalog, scope: &Scope, server_version: u32) -> Survey {
    let own_name = scope.own_publication();
    let future_own = raw::Publication {
        oid: 0,
        stamp: String::new(),
        name: own_name.clone(),
        all_tables: false,
        via_root: false,
        all_actions: true,
        generated: server_version >= 180000,
        schemas: HashMap::new(),
        tables: HashMap::new(),
        omitted: HashSet::new(),
    };
    let own = catalog.publications.iter().find(|p| p.name == own_name).unwrap_or(&future_own);
    let theirs: Vec<_> = catalog.publications.iter().filter(|p| p.name != own_name).collect();
    let mut survey = Survey {
        publications: catalog.publications.iter().map(|p| p.oid).collect(),
        missing_publications: scope.publications.clone(),
        relations: catalog.relations.iter().map(|relation| relation.oid).collect(),
        partitioned: catalog.relations.iter().filter(|r| r.partitioned).map(|r| r.oid).collect(),
        ..Survey::default()
    };
    survey.relations.extend(catalog.types.values().filter_map(|it| it.relation));
    survey.relations.extend(catalog.views.iter().map(|view| view.oid));
    survey.relations.sort_unstable();
    survey.missing_publications.retain(|name| catalog.publications.iter().all(|p| p.name != *name));

    let family = PartitionTree::new(&catalog.relations);
    let app_tables = scope.app_tables();
    let mut staying = HashSet::new();
    for relation in &catalog.relations {
        let name = relation.client_name();
        let is_ours = relation.parent.is_none()
            && (app_tables.contains(&name)
                || scope.publications.is_empty() && relation.schema == "public");
        let in_theirs = |relation| theirs.iter().any(|p| p.includes(relation));
        let is_theirs = in_theirs(relation) && !family.ancestors(relation).any(in_theirs);
        let is_private = relation.in_view && relation.parent.is_none() && !is_ours && !is_theirs;
        let is_ours = is_ours || is_private;
        let is_internal =
            [CLIENT_SCHEMAS_TABLE, CLIENT_GROUPS_TABLE, COORDINATORS_TABLE, INDEXES_TABLE]
                .contains(&&*relation.name)
                || relation.name == SHARD_CONFIG_TABLE && relation.schema == scope.app_schema();
        if !(is_ours || is_theirs) || is_internal {
            continue;
        }
        let listed = is_ours && own.includes(relation);
        let joins = is_ours && !listed && !is_theirs;
        let mut publications: Vec<_> =
            theirs.iter().copied().filter(|p| p.includes(relation)).collect();
        publications.extend((listed || joins).then_some(own));
        let candidate = Candidate {
            catalog,
            relation,
            descendants: family.descendants(relation),
            publications,
            is_ours,
            is_private,
            server_version,
        };
        let mut refuse = |reason: Reason| survey.unsynced.push(reason.explain(relation, catalog));
        let table = match candidate.describe() {
            Ok(table) => Arc::new(table),
            Err(reason) => {
                refuse(reason);
                continue;
            }
        };
        survey.estimated_rows.insert(table.oid, candidate.estimated_rows());
        survey.indexes.extend(hints::of(relation).into_iter().filter(|_| !is_private));
        staying.extend(listed.then_some(table.oid));
        match (joins, candidate.unreadable(&table)) {
            (true, _) if !relation.owned => refuse(Reason::NotOwner),
            (true, Some(reason)) => refuse(reason),
            (true, None) => survey.joining.push(table),
            (false, None) => survey.tables.push(table),
            (false, Some(reason)) => {
                refuse(reason);
                survey.unreadable.push(table);
            }
        }
    }
    let leaves = |r: &&raw::Relation| own.includes(r) && !staying.contains(&r.oid);
    survey.leaving = catalog.relations.iter().filter(leaves).map(|r| r.sql_name()).collect();
    survey.unsynced.sort_by(|a, b| a.table.cmp(&b.table));
    survey
}

/// Which relations are partitions of which.
struct PartitionTree<'a> {
    by_oid: HashMap<u32, &'a raw::Relation>,
    children: HashMap<u32, Vec<&'a raw::Relation>>,
}

impl<'a> PartitionTree<'a> {
    fn new(relations: &'a [raw::Relation]) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for relation in relations {
            if let Some(parent) = relation.parent {
                children.entry(parent).or_default().push(relation);
            }
        }
        Self { by_oid: relations.iter().map(|r| (r.oid, r)).collect(), children }
    }

    fn ancestors(&self, relation: &raw::Relation) -> impl Iterator<Item = &'a raw::Relation> {
        let parent = |relation: &raw::Relation| self.by_oid.get(&relation.parent?).copied();
        std::iter::successors(parent(relation), move |relation| parent(relation))
    }

    fn descendants(&self, relation: &raw::Relation) -> Vec<&'a raw::Relation> {
        let children = self.children.get(&relation.oid).into_iter().flatten();
        children.flat_map(|&child| [vec![child], self.descendants(child)].concat()).collect()
    }
}

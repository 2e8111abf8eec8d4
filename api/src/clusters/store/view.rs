//! Reads clusters as their owners see them: with status, read locations and the other half of a move.

use jiff::Timestamp;
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, Postgres, QueryBuilder, Result};
use syncline_model::cluster::{ClusterId, ClusterSpec, ClusterStatus};
use syncline_model::location::LocationKind;

use crate::access::OrgId;
use crate::clusters::Cluster;
use crate::clusters::status::{self, StatusInputs};
use crate::locations::SILENT_SECONDS;
use crate::page::{Keyset, Page};
use crate::releases::Upgrades;

#[derive(FromRow)]
struct Row {
    #[sqlx(try_from = "String")]
    id: ClusterId,
    name: String,
    location: String,
    location_id: i64,
    location_kind: Json<LocationKind>,
    location_connected: bool,
    url_template: String,
    twin_of: Option<String>,
    is_read_location: bool,
    spec: Json<ClusterSpec>,
    upgrades: Json<Upgrades>,
    generation: i64,
    status: Option<Json<ClusterStatus>>,
    created_at: Json<Timestamp>,
    expires_at: Option<Json<Timestamp>>,
    first_client_at: Option<Json<Timestamp>>,
    deleted: bool,
    held: bool,
    suspension: Option<String>,
}

impl From<Row> for Cluster {
    fn from(row: Row) -> Self {
        let status = status::shown(StatusInputs {
            reported: row.status.map(|status| status.0),
            generation: row.generation,
            deleted: row.deleted,
            suspension: row.suspension,
            location_connected: row.location_connected,
        });
        Self {
            url: row.url_template.replace("{id}", row.id.as_str()),
            id: row.id,
            name: row.name,
            location: row.location,
            spec: row.spec.0,
            upgrades: row.upgrades.0,
            moving_to: None,
            read_locations: Vec::new(),
            retiring_from: Vec::new(),
            generation: row.generation,
            status: if row.held { status::held() } else { status },
            created_at: row.created_at.0,
            expires_at: row.expires_at.map(|at| at.0),
            first_client_at: row.first_client_at.map(|at| at.0),
            location_id: row.location_id,
            location_kind: row.location_kind.0,
            location_connected: row.location_connected,
        }
    }
}

/// Selects [`Row`]s, and ends where a condition goes.
fn select() -> QueryBuilder<Postgres> {
    QueryBuilder::new(format!(
        "SELECT c.id, c.name, l.name AS location, location_id, to_json(kind) AS location_kind,
             (agent_seen_at > now() - interval '{SILENT_SECONDS} s') IS TRUE AS location_connected,
             url_template, twin_of, home_id IS NOT NULL AS is_read_location,
             spec || jsonb_build_object('release', release) AS spec,
             upgrades, generation, status, to_json(created_at) AS created_at,
             to_json(first_client_at) AS first_client_at, to_json(c.expires_at) AS expires_at,
             deleted_at IS NOT NULL AS deleted,
             EXISTS (SELECT FROM differences d WHERE d.cluster_id = c.id AND d.location_id = l.id)
                 AS held,
             (SELECT min(reason) FROM suspensions s WHERE s.org_id = c.org_id) AS suspension
         FROM clusters c JOIN locations l ON l.id = location_id
             JOIN cluster_statuses ON cluster_id = c.id
         WHERE c.removed_at IS NULL AND "
    ))
}

/// Puts each twin into the cluster whose name it shares.
fn join_halves(rows: Vec<Row>) -> Vec<Cluster> {
    let (named, mut twins): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.twin_of.is_none());
    twins.sort_by(|a, b| a.location.cmp(&b.location));
    let mut clusters: Vec<Cluster> = named.into_iter().map(Cluster::from).collect();
    for twin in twins {
        let is_its = |cluster: &&mut Cluster| twin.twin_of.as_deref() == Some(cluster.id.as_str());
        match clusters.iter_mut().find(is_its) {
            Some(cluster) if twin.deleted => cluster.retiring_from.push(twin.location),
            Some(cluster) if twin.is_read_location => cluster.read_locations.push(twin.into()),
            Some(cluster) => cluster.moving_to = Some(Box::new(twin.into())),
            None => {}
        }
    }
    clusters
}

pub async fn get(tx: &mut PgConnection, id: &ClusterId) -> Result<Cluster> {
    let mut select = select();
    select.push_bind(id.as_str()).push(" IN (c.id, twin_of)");
    join_halves(select.build_query_as().fetch_all(tx).await?).pop().ok_or(sqlx::Error::RowNotFound)
}

pub async fn find(db: impl PgExecutor<'_>, org: OrgId, name: &str) -> Result<Option<Cluster>> {
    let mut select = select();
    select.push("c.org_id = ").push_bind(org).push(" AND c.name = ").push_bind(name);
    Ok(join_halves(select.build_query_as().fetch_all(db).await?).pop())
}

/// Lists the clusters that have `search` in their name, or as their id.
pub async fn list(
    db: &PgPool,
    org: OrgId,
    search: &str,
    keyset: Keyset<String>,
) -> Result<Page<Cluster>> {
    let mut select = select();
    select.push("(c.org_id, c.name) IN (SELECT org_id, name FROM clusters");
    select.push(" WHERE removed_at IS NULL AND twin_of IS NULL AND org_id = ").push_bind(org);
    select.push(" AND name > ").push_bind(keyset.after.as_deref().unwrap_or_default());
    if !search.is_empty() {
        select.push(" AND (strpos(name, ").push_bind(search);
        select.push(") > 0 OR id = ").push_bind(search).push(")");
    }
    select.push(" ORDER BY name LIMIT ").push_bind(keyset.rows).push(") ORDER BY c.name");
    let clusters = join_halves(select.build_query_as().fetch_all(db).await?);
    Ok(keyset.page(clusters, |cluster| cluster.name.clone()))
}

use jiff::Timestamp;
use sqlx::types::Json;
use sqlx::{
    FromRow, PgConnection, PgExecutor, PgPool, Postgres, QueryBuilder, Result, query, query_as,
    query_scalar,
};
use syncline_model::cluster::{ClusterId, ClusterSpec, ClusterStatus};
use syncline_model::location::LocationKind;

use super::status::{self, Standing};
use super::{Cluster, Leftovers};
use crate::access::OrgId;
use crate::locations::SILENT_SECONDS;
use crate::locations::store::next_revision;
use crate::page::{Page, Window};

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
    spec: Json<ClusterSpec>,
    generation: i64,
    status: Option<Json<ClusterStatus>>,
    created_at: Json<Timestamp>,
    deleted: bool,
    suspension: Option<String>,
}

impl From<Row> for Cluster {
    fn from(row: Row) -> Self {
        Self {
            url: row.url_template.replace("{id}", row.id.as_str()),
            id: row.id,
            name: row.name,
            location: row.location,
            spec: row.spec.0,
            generation: row.generation,
            status: status::shown(Standing {
                reported: row.status.map(|status| status.0),
                generation: row.generation,
                deleted: row.deleted,
                suspension: row.suspension,
                location_connected: row.location_connected,
            }),
            created_at: row.created_at.0,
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
             (last_seen_at > now() - interval '{SILENT_SECONDS} s') IS TRUE AS location_connected,
             url_template, spec, generation, status, to_json(created_at) AS created_at,
             deleted_at IS NOT NULL AS deleted,
             (SELECT min(reason) FROM suspensions s WHERE s.org_id = c.org_id) AS suspension
         FROM clusters c JOIN locations l ON l.id = location_id
             JOIN cluster_statuses ON cluster_id = c.id
         WHERE c.removed_at IS NULL AND "
    ))
}

pub async fn get(tx: &mut PgConnection, id: &ClusterId) -> Result<Cluster> {
    let mut select = select();
    select.push("c.id = ").push_bind(id.as_str());
    select.build_query_as::<Row>().fetch_one(tx).await.map(Cluster::from)
}

pub async fn find(db: impl PgExecutor<'_>, org: OrgId, name: &str) -> Result<Option<Cluster>> {
    let mut select = select();
    select.push("c.org_id = ").push_bind(org).push(" AND c.name = ").push_bind(name);
    Ok(select.build_query_as::<Row>().fetch_optional(db).await?.map(Cluster::from))
}

pub async fn list(db: &PgPool, org: OrgId, window: Window<String>) -> Result<Page<Cluster>> {
    let mut select = select();
    select.push("c.org_id = ").push_bind(org);
    select.push(" AND c.name > ").push_bind(window.after.as_deref().unwrap_or_default());
    select.push(" ORDER BY c.name LIMIT ").push_bind(window.rows);
    let rows = select.build_query_as::<Row>().fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(Cluster::from).collect(), |cluster| cluster.name.clone()))
}

/// Empty once the cluster is removed.
pub async fn secrets(db: impl PgExecutor<'_>, id: &ClusterId) -> Result<Vec<u8>> {
    let select = query_scalar("SELECT coalesce(secrets, '') FROM clusters WHERE id = $1");
    select.bind(id.as_str()).fetch_one(db).await
}

pub async fn leftovers(db: &PgPool, org: OrgId, name: Option<&str>) -> Result<Vec<Leftovers>> {
    query_as(
        "SELECT name, leftovers AS detail FROM clusters
         WHERE org_id = $1 AND name = coalesce($2, name) AND leftovers IS NOT NULL
             AND removed_at > now() - interval '30 days'
         ORDER BY removed_at DESC LIMIT 100",
    )
    .bind(org)
    .bind(name)
    .fetch_all(db)
    .await
}

/// Each cluster's id and name, and whether it is deleted.
pub async fn in_location(
    tx: &mut PgConnection,
    location: i64,
) -> Result<Vec<(ClusterId, String, bool)>> {
    let select = query_scalar(
        "SELECT json_build_array(id, name, deleted_at IS NOT NULL) FROM clusters
         WHERE location_id = $1 AND removed_at IS NULL",
    );
    let rows: Vec<Json<_>> = select.bind(location).fetch_all(tx).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// False if the name is taken.
pub async fn insert(
    tx: &mut PgConnection,
    id: &ClusterId,
    org: OrgId,
    name: &str,
    location: i64,
    spec: &ClusterSpec,
    secrets: Vec<u8>,
) -> Result<bool> {
    let inserted = query(
        "WITH cluster AS (
             INSERT INTO clusters (id, org_id, name, location_id, spec, secrets)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (org_id, name) WHERE removed_at IS NULL DO NOTHING RETURNING id)
         INSERT INTO cluster_statuses (cluster_id) SELECT id FROM cluster",
    )
    .bind(id.as_str())
    .bind(org)
    .bind(name)
    .bind(location)
    .bind(Json(spec))
    .bind(secrets)
    .execute(tx)
    .await?;
    Ok(inserted.rows_affected() == 1)
}

pub async fn update(
    tx: &mut PgConnection,
    id: &ClusterId,
    spec: &ClusterSpec,
    secrets: Option<Vec<u8>>,
) -> Result<()> {
    let update =
        query("UPDATE clusters SET spec = $2, secrets = coalesce($3, secrets) WHERE id = $1");
    update.bind(id.as_str()).bind(Json(spec)).bind(secrets).execute(tx).await.map(drop)
}

pub async fn mark_deleted(tx: &mut PgConnection, id: &ClusterId) -> Result<()> {
    let update = query("UPDATE clusters SET deleted_at = now() WHERE id = $1");
    update.bind(id.as_str()).execute(tx).await.map(drop)
}

pub async fn delete_all(tx: &mut PgConnection, org: OrgId) -> Result<()> {
    let update = query(
        "UPDATE clusters SET deleted_at = coalesce(deleted_at, now())
         WHERE org_id = $1 AND removed_at IS NULL",
    );
    update.bind(org).execute(&mut *tx).await?;
    publish_all(tx, org).await
}

/// Only a cluster that its owner deleted can be removed. Returns its organisation and name.
pub async fn mark_removed(
    tx: &mut PgConnection,
    location: i64,
    id: &ClusterId,
    leftovers: Option<&str>,
) -> Result<Option<(OrgId, String)>> {
    query_as(
        "WITH removed AS (
             UPDATE clusters SET removed_at = now(), leftovers = $3, secrets = NULL
             WHERE id = $2 AND location_id = $1 AND deleted_at IS NOT NULL AND removed_at IS NULL
             RETURNING id, org_id, name),
         status AS (DELETE FROM cluster_statuses USING removed WHERE cluster_id = id)
         SELECT org_id, name FROM removed",
    )
    .bind(location)
    .bind(id.as_str())
    .bind(leftovers)
    .fetch_optional(tx)
    .await
}

/// Makes this transaction's writes the cluster's next generation, and tells its location.
/// It comes last, because it holds up the location's other writers until the commit.
pub async fn publish(tx: &mut PgConnection, id: &ClusterId, location: i64) -> Result<()> {
    let revision = next_revision(tx, location).await?;
    let update =
        query("UPDATE clusters SET generation = generation + 1, revision = $2 WHERE id = $1");
    update.bind(id.as_str()).bind(revision).execute(tx).await.map(drop)
}

pub async fn publish_all(tx: &mut PgConnection, org: OrgId) -> Result<()> {
    let select = query_as(
        "SELECT to_json(id), location_id FROM clusters WHERE org_id = $1 AND removed_at IS NULL
         ORDER BY location_id FOR NO KEY UPDATE",
    );
    let clusters: Vec<(Json<ClusterId>, i64)> = select.bind(org).fetch_all(&mut *tx).await?;
    for (id, location) in clusters {
        publish(tx, &id, location).await?;
    }
    Ok(())
}

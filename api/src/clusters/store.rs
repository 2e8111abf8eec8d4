use jiff::Timestamp;
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, PgPool, Postgres, QueryBuilder, Result, query, query_as};
use syncline_model::cluster::{ClusterId, ClusterSpec, ClusterStatus};

use super::rules::{self, Checked, Standing};
use super::{Cluster, Leftovers};
use crate::access::OrgId;
use crate::keyring::Sealed;
use crate::locations::SILENT_SECONDS;
use crate::locations::store::next_revision;

const LEFTOVERS_DAYS: i32 = 30;

#[derive(FromRow)]
struct Row {
    #[sqlx(try_from = "String")]
    id: ClusterId,
    name: String,
    location: String,
    url_template: String,
    spec: Json<ClusterSpec>,
    generation: i64,
    status: Option<Json<ClusterStatus>>,
    created_at: Json<Timestamp>,
    deleted: bool,
    location_connected: bool,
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
            status: rules::shown_status(Standing {
                reported: row.status.map(|status| status.0),
                generation: row.generation,
                deleted: row.deleted,
                location_connected: row.location_connected,
            }),
            created_at: row.created_at.0,
        }
    }
}

/// Selects [`Row`]s, and ends where a condition goes.
fn select() -> QueryBuilder<Postgres> {
    let mut select = QueryBuilder::new(
        "SELECT c.id, c.name, l.name AS location, url_template, spec, generation, status,
             to_json(created_at) AS created_at, deleted_at IS NOT NULL AS deleted,
             (last_seen_at > now() - make_interval(secs => ",
    );
    select.push_bind(SILENT_SECONDS).push(
        ")) IS TRUE AS location_connected
         FROM clusters c JOIN locations l ON l.id = location_id WHERE removed_at IS NULL AND ",
    );
    select
}

pub async fn get(db: &mut PgConnection, id: &ClusterId) -> Result<Cluster> {
    let mut select = select();
    select.push("c.id = ").push_bind(id.as_str());
    select.build_query_as::<Row>().fetch_one(db).await.map(Cluster::from)
}

pub async fn find(db: &PgPool, org: OrgId, name: &str) -> Result<Option<Cluster>> {
    let mut select = select();
    select.push("org_id = ").push_bind(org).push(" AND c.name = ").push_bind(name);
    Ok(select.build_query_as::<Row>().fetch_optional(db).await?.map(Cluster::from))
}

pub async fn list(db: &PgPool, org: OrgId) -> Result<Vec<Cluster>> {
    let mut select = select();
    select.push("org_id = ").push_bind(org).push(" ORDER BY c.name");
    Ok(select.build_query_as::<Row>().fetch_all(db).await?.into_iter().map(Cluster::from).collect())
}

pub async fn leftovers(db: &PgPool, org: OrgId) -> Result<Vec<Leftovers>> {
    query_as(
        "SELECT name, leftovers AS detail FROM clusters
         WHERE org_id = $1 AND leftovers IS NOT NULL
             AND removed_at > now() - make_interval(days => $2)
         ORDER BY removed_at DESC",
    )
    .bind(org)
    .bind(LEFTOVERS_DAYS)
    .fetch_all(db)
    .await
}

/// False if the name is taken.
pub async fn insert(
    tx: &mut PgConnection,
    id: &ClusterId,
    org: OrgId,
    location: i64,
    new: &Checked,
    secrets: &Sealed,
) -> Result<bool> {
    let inserted = query(
        "INSERT INTO clusters (id, org_id, name, location_id, spec, secrets_key_id, secrets)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (org_id, name) WHERE removed_at IS NULL DO NOTHING",
    )
    .bind(id.as_str())
    .bind(org)
    .bind(&new.name)
    .bind(location)
    .bind(Json(&new.spec))
    .bind(&secrets.key_id)
    .bind(&secrets.sealed)
    .execute(tx)
    .await?;
    Ok(inserted.rows_affected() == 1)
}

#[derive(FromRow)]
pub struct Locked {
    #[sqlx(try_from = "String")]
    pub id: ClusterId,
    pub location_id: i64,
    #[sqlx(json)]
    pub spec: ClusterSpec,
    #[sqlx(flatten)]
    pub secrets: Sealed,
    pub deleted: bool,
}

pub async fn lock(tx: &mut PgConnection, org: OrgId, name: &str) -> Result<Option<Locked>> {
    query_as(
        "SELECT id, location_id, spec, secrets_key_id AS key_id, secrets AS sealed,
             deleted_at IS NOT NULL AS deleted
         FROM clusters WHERE org_id = $1 AND name = $2 AND removed_at IS NULL FOR UPDATE",
    )
    .bind(org)
    .bind(name)
    .fetch_optional(tx)
    .await
}

pub async fn update(
    tx: &mut PgConnection,
    id: &ClusterId,
    spec: &ClusterSpec,
    secrets: Option<Sealed>,
) -> Result<()> {
    let (key_id, sealed) = secrets.map(|secrets| (secrets.key_id, secrets.sealed)).unzip();
    query(
        "UPDATE clusters SET spec = $2, secrets_key_id = coalesce($3, secrets_key_id),
             secrets = coalesce($4, secrets)
         WHERE id = $1",
    )
    .bind(id.as_str())
    .bind(Json(spec))
    .bind(key_id)
    .bind(sealed)
    .execute(tx)
    .await
    .map(drop)
}

pub async fn mark_deleted(tx: &mut PgConnection, id: &ClusterId) -> Result<()> {
    query("UPDATE clusters SET deleted_at = now() WHERE id = $1")
        .bind(id.as_str())
        .execute(tx)
        .await
        .map(drop)
}

/// Makes this transaction's writes the cluster's next generation, and tells its location.
/// It comes last, so that every writer locks the cluster before the location.
pub async fn publish(tx: &mut PgConnection, id: &ClusterId, location: i64) -> Result<()> {
    let revision = next_revision(tx, location).await?;
    query("UPDATE clusters SET generation = generation + 1, revision = $2 WHERE id = $1")
        .bind(id.as_str())
        .bind(revision)
        .execute(tx)
        .await
        .map(drop)
}

pub mod expiry;
mod view;

use serde_json::Value;
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, Result, query, query_as, query_scalar};
use syncline_model::cluster::{ClusterId, ClusterSpec, Release};

pub use view::{find, get, list};

use super::Leftovers;
use super::rules::Settings;
use crate::access::OrgId;
use crate::releases::Upgrades;
use crate::revisions;

/// Locks a cluster and its twins, so that no rollout changes them meanwhile.
pub async fn lock(tx: &mut PgConnection, org: OrgId, name: &str) -> Result<()> {
    let select = query(
        "SELECT FROM clusters WHERE org_id = $1 AND name = $2 AND removed_at IS NULL
         ORDER BY twin_of NULLS FIRST FOR NO KEY UPDATE",
    );
    select.bind(org).bind(name).execute(tx).await.map(drop)
}

/// Reads a cluster's encrypted secrets, which are empty once it is removed.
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

/// Lists a location's clusters: the id, the name, and whether it is deleted.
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

pub struct NewRow<'a> {
    pub id: &'a ClusterId,
    pub org: OrgId,
    pub name: &'a str,
    pub location: i64,
    pub twin_of: Option<&'a ClusterId>,
    /// Whether it is a read location of `twin_of`, and not the new half of its move.
    pub is_read_location: bool,
    pub settings: &'a Settings,
    /// The encrypted `ClusterSecrets`.
    pub secrets: Vec<u8>,
    pub release: Option<Release>,
}

/// Inserts a cluster. False if the name is taken.
pub async fn insert(tx: &mut PgConnection, new: NewRow<'_>) -> Result<bool> {
    let inserted = query(
        "WITH cluster AS (
             INSERT INTO clusters
                 (id, org_id, name, location_id, twin_of, spec, upgrades, secrets, release, home_id)
             VALUES ($1, $2, $3, $4, $5, $6 - 'release' - 'peers', $7, $8, $9, $10)
             ON CONFLICT (org_id, name) WHERE removed_at IS NULL AND twin_of IS NULL DO NOTHING
             RETURNING id)
         INSERT INTO cluster_statuses (cluster_id) SELECT id FROM cluster",
    )
    .bind(new.id.as_str())
    .bind(new.org)
    .bind(new.name)
    .bind(new.location)
    .bind(new.twin_of.map(ClusterId::as_str))
    .bind(Json(&new.settings.spec))
    .bind(Json(&new.settings.upgrades))
    .bind(new.secrets)
    .bind(new.release.map(Json))
    .bind(new.twin_of.filter(|_| new.is_read_location).map(ClusterId::as_str))
    .execute(tx)
    .await?;
    Ok(inserted.rows_affected() == 1)
}

/// Stores the spec and, with `rest`, the upgrade settings and the encrypted secrets.
pub async fn update(
    tx: &mut PgConnection,
    id: &ClusterId,
    spec: &ClusterSpec,
    rest: Option<(&Upgrades, Vec<u8>)>,
) -> Result<()> {
    let (upgrades, secrets) = rest.unzip();
    let update = query(
        "UPDATE clusters SET spec = $2 - 'release' - 'peers', upgrades = coalesce($3, upgrades),
             secrets = coalesce($4, secrets)
         WHERE id = $1",
    );
    let update = update.bind(id.as_str()).bind(Json(spec)).bind(upgrades.map(Json));
    update.bind(secrets).execute(tx).await.map(drop)
}

#[derive(FromRow)]
pub struct Half {
    #[sqlx(try_from = "String")]
    pub id: ClusterId,
    pub name: String,
    pub location_id: i64,
    /// False for the new half of a move, and for a read location.
    pub holds_name: bool,
}

/// Sets one field of [`Upgrades`] in the organisation's clusters. Returns those that it changed,
/// which are then locked.
pub async fn set_upgrade_of_all(
    tx: &mut PgConnection,
    org: OrgId,
    field: &str,
    value: &Value,
) -> Result<Vec<Half>> {
    query_as(
        "WITH changed AS (
             UPDATE clusters SET upgrades = upgrades || jsonb_build_object($2, $3)
             WHERE org_id = $1 AND removed_at IS NULL AND deleted_at IS NULL
                 AND ($4 || upgrades) -> $2 <> $3
             RETURNING id, name, location_id, twin_of IS NULL AS holds_name)
         SELECT * FROM changed ORDER BY name",
    )
    .bind(org)
    .bind(field)
    .bind(value)
    .bind(Json(Upgrades::default()))
    .fetch_all(tx)
    .await
}

/// Makes a twin the holder of the name.
pub async fn hand_over(tx: &mut PgConnection, from: &ClusterId, to: &ClusterId) -> Result<()> {
    for statement in [
        "UPDATE clusters SET twin_of = $2 WHERE $1 IN (id, twin_of) AND removed_at IS NULL",
        "UPDATE clusters SET twin_of = NULL, (created_at, first_client_at, lifetime, expires_at) =
             (SELECT created_at, first_client_at, lifetime, expires_at FROM clusters WHERE id = $1)
         WHERE id = $2",
    ] {
        query(statement).bind(from.as_str()).bind(to.as_str()).execute(&mut *tx).await?;
    }
    Ok(())
}

/// Marks a cluster as deleted, with its read locations.
pub async fn mark_deleted(tx: &mut PgConnection, id: &ClusterId) -> Result<()> {
    let update = query(
        "UPDATE clusters SET deleted_at = now() WHERE id = $1 OR home_id = $1 AND deleted_at IS NULL",
    );
    update.bind(id.as_str()).execute(tx).await.map(drop)
}

pub async fn delete_all(tx: &mut PgConnection, org: OrgId) -> Result<()> {
    let update = query(
        "UPDATE clusters SET deleted_at = coalesce(deleted_at, now())
         WHERE org_id = $1 AND removed_at IS NULL",
    );
    update.bind(org).execute(&mut *tx).await?;
    revisions::publish_all(tx, org).await
}

#[derive(FromRow)]
pub struct Removed {
    pub org_id: OrgId,
    pub name: String,
    pub was_twin: bool,
    pub was_read_location: bool,
}

/// Marks a deleted cluster as removed. A twin that outlasts it takes the name, and so is still
/// listed. A read location has no database to leave anything in.
pub async fn mark_removed(
    tx: &mut PgConnection,
    location: i64,
    id: &ClusterId,
    leftovers: Option<&str>,
) -> Result<Option<Removed>> {
    let removed = query_as(
        "WITH removed AS (
             UPDATE clusters SET removed_at = now(), secrets = NULL,
                 leftovers = CASE WHEN home_id IS NULL THEN $3 END
             WHERE id = $2 AND location_id = $1 AND deleted_at IS NOT NULL AND removed_at IS NULL
             RETURNING id, org_id, name, twin_of, home_id),
         status AS (DELETE FROM cluster_statuses USING removed WHERE cluster_id = id)
         SELECT org_id, name, twin_of IS NOT NULL AS was_twin,
             home_id IS NOT NULL AS was_read_location
         FROM removed",
    )
    .bind(location)
    .bind(id.as_str())
    .bind(leftovers)
    .fetch_optional(&mut *tx)
    .await?;
    let heir = query_scalar(
        "SELECT to_json(id) FROM clusters WHERE twin_of = $1 AND removed_at IS NULL
         ORDER BY deleted_at NULLS FIRST LIMIT 1 FOR NO KEY UPDATE",
    );
    if removed.is_some()
        && let Some(Json(heir)) = heir.bind(id.as_str()).fetch_optional(&mut *tx).await?
    {
        hand_over(tx, id, &heir).await?;
    }
    Ok(removed)
}

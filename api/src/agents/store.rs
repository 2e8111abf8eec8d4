use sqlx::types::Json;
use sqlx::{FromRow, PgPool, Result, query, query_as, query_scalar};
use syncline_model::cluster::{ClusterId, ClusterSpec, ClusterStatus};

use super::Agent;
use crate::keyring::Sealed;

/// False if no location awaits this token.
pub async fn enrol(db: &PgPool, token_hash: &[u8], key: &str) -> Result<bool> {
    let updated = query(
        "UPDATE locations SET agent_key = $2, enrolment_hash = NULL, enrolment_expires_at = NULL
         WHERE enrolment_hash = $1 AND enrolment_expires_at > now()",
    )
    .bind(token_hash)
    .bind(key)
    .execute(db)
    .await?;
    Ok(updated.rows_affected() == 1)
}

pub async fn find_location(db: &PgPool, key: &str) -> Result<Option<i64>> {
    query_scalar("SELECT id FROM locations WHERE agent_key = $1").bind(key).fetch_optional(db).await
}

/// `None` if the agent's key has been replaced since it was checked.
pub async fn revision(db: &PgPool, agent: &Agent) -> Result<Option<i64>> {
    query_scalar("SELECT revision FROM locations WHERE id = $1 AND agent_key = $2")
        .bind(agent.location)
        .bind(&agent.key)
        .fetch_optional(db)
        .await
}

#[derive(FromRow)]
pub struct Change {
    #[sqlx(try_from = "String")]
    pub id: ClusterId,
    pub revision: i64,
    pub generation: i64,
    #[sqlx(json)]
    pub spec: ClusterSpec,
    #[sqlx(flatten)]
    pub secrets: Sealed,
    pub tombstone: bool,
}

pub async fn changes(
    db: &PgPool,
    agent: &Agent,
    after: i64,
    upto: i64,
    limit: usize,
) -> Result<Vec<Change>> {
    query_as(
        "SELECT id, revision, generation, spec, secrets_key_id AS key_id, secrets AS sealed,
             deleted_at IS NOT NULL AS tombstone
         FROM clusters
         WHERE location_id = $1 AND revision > $2 AND revision <= $3 AND removed_at IS NULL
         ORDER BY revision LIMIT $4",
    )
    .bind(agent.location)
    .bind(after)
    .bind(upto)
    .bind(limit as i64)
    .fetch_all(db)
    .await
}

pub async fn mark_seen(db: &PgPool, agent: &Agent) -> Result<()> {
    query("UPDATE locations SET last_seen_at = now() WHERE id = $1")
        .bind(agent.location)
        .execute(db)
        .await
        .map(drop)
}

pub async fn set_statuses(
    db: &PgPool,
    agent: &Agent,
    statuses: &[(ClusterId, ClusterStatus)],
) -> Result<()> {
    query(
        "UPDATE clusters SET status = pair -> 1 FROM jsonb_array_elements($2) AS pair
         WHERE id = pair ->> 0 AND location_id = $1 AND status IS DISTINCT FROM pair -> 1",
    )
    .bind(agent.location)
    .bind(Json(statuses))
    .execute(db)
    .await
    .map(drop)
}

/// Only a cluster that its owner deleted can be removed.
pub async fn mark_removed(
    db: &PgPool,
    agent: &Agent,
    id: &ClusterId,
    leftovers: Option<String>,
) -> Result<()> {
    query(
        "UPDATE clusters
         SET removed_at = now(), leftovers = $3, secrets = NULL, secrets_key_id = NULL
         WHERE id = $2 AND location_id = $1 AND deleted_at IS NOT NULL AND removed_at IS NULL",
    )
    .bind(agent.location)
    .bind(id.as_str())
    .bind(leftovers)
    .execute(db)
    .await
    .map(drop)
}

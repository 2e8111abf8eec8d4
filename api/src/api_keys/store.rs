use sqlx::{PgConnection, PgPool, Result, query_as, query_scalar};

use super::ApiKey;
use crate::access::{Key, OrgId, Role};
use crate::page::{Page, Window};

pub async fn insert(
    tx: &mut PgConnection,
    org: OrgId,
    name: &str,
    role: Role,
    token_hash: &[u8],
    days: i32,
) -> Result<ApiKey> {
    query_as(
        "INSERT INTO api_keys (org_id, name, role, token_hash, expires_at)
         VALUES ($1, $2, $3, $4, now() + make_interval(days => $5))
         RETURNING id, name, role, to_json(created_at) AS created_at,
             to_json(expires_at) AS expires_at, NULL::json AS last_used_at",
    )
    .bind(org)
    .bind(name)
    .bind(role)
    .bind(token_hash)
    .bind(days)
    .fetch_one(tx)
    .await
}

pub async fn list(db: &PgPool, org: OrgId, window: Window<i64>) -> Result<Page<ApiKey>> {
    let select = query_as(
        "SELECT id, name, role, to_json(created_at) AS created_at,
             to_json(expires_at) AS expires_at, to_json(last_used_at) AS last_used_at
         FROM api_keys WHERE org_id = $1 AND id > coalesce($2, 0) ORDER BY id LIMIT $3",
    );
    let rows = select.bind(org).bind(window.after).bind(window.rows).fetch_all(db).await?;
    Ok(window.page(rows, |key: &ApiKey| key.id))
}

/// Writes at most once a minute, so that a busy key's requests do not queue on its row.
pub async fn use_key(db: &PgPool, token_hash: &[u8]) -> Result<Option<Key>> {
    query_as(
        "WITH used AS (
             UPDATE api_keys SET last_used_at = now() WHERE token_hash = $1 AND expires_at > now()
                 AND (last_used_at > now() - interval '1 minute') IS NOT TRUE)
         SELECT id, name, org_id, role FROM api_keys WHERE token_hash = $1 AND expires_at > now()",
    )
    .bind(token_hash)
    .fetch_optional(db)
    .await
}

pub async fn count(tx: &mut PgConnection, org: OrgId) -> Result<i64> {
    query_scalar("SELECT count(*) FROM api_keys WHERE org_id = $1").bind(org).fetch_one(tx).await
}

/// Returns its name and role.
pub async fn delete(tx: &mut PgConnection, org: OrgId, id: i64) -> Result<Option<(String, Role)>> {
    let delete =
        query_as("DELETE FROM api_keys WHERE org_id = $1 AND id = $2 RETURNING name, role");
    delete.bind(org).bind(id).fetch_optional(tx).await
}

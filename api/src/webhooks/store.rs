use sqlx::{PgConnection, PgPool, Result, query, query_as, query_scalar};

use super::Webhook;
use crate::access::OrgId;
use crate::page::{Page, Window};

pub async fn insert(
    tx: &mut PgConnection,
    org: OrgId,
    id: &str,
    origin: &str,
    secrets: Vec<u8>,
) -> Result<()> {
    let insert =
        query("INSERT INTO webhooks (id, org_id, origin, secrets) VALUES ($1, $2, $3, $4)");
    insert.bind(id).bind(org).bind(origin).bind(secrets).execute(tx).await.map(drop)
}

pub async fn ids(tx: &mut PgConnection, org: OrgId) -> Result<Vec<String>> {
    query_scalar("SELECT id FROM webhooks WHERE org_id = $1").bind(org).fetch_all(tx).await
}

pub async fn list(db: &PgPool, org: OrgId, window: Window<String>) -> Result<Page<Webhook>> {
    let select = query_as(
        "SELECT id, origin, to_json(last_attempt_at) AS last_attempt_at, last_error FROM webhooks
         WHERE org_id = $1 AND id > coalesce($2, '') ORDER BY id LIMIT $3",
    );
    let rows = select.bind(org).bind(&window.after).bind(window.rows).fetch_all(db).await?;
    Ok(window.page(rows, |webhook: &Webhook| webhook.id.clone()))
}

pub async fn delete(tx: &mut PgConnection, id: &str) -> Result<()> {
    query("DELETE FROM webhooks WHERE id = $1").bind(id).execute(tx).await.map(drop)
}

/// Its URL and key, sealed.
pub async fn target(db: &PgPool, id: &str) -> Result<Option<Vec<u8>>> {
    query_scalar("SELECT secrets FROM webhooks WHERE id = $1").bind(id).fetch_optional(db).await
}

pub async fn note_attempt(db: &PgPool, id: &str, error: Option<&String>) -> Result<()> {
    let update =
        query("UPDATE webhooks SET last_attempt_at = now(), last_error = $2 WHERE id = $1");
    update.bind(id).bind(error).execute(db).await.map(drop)
}

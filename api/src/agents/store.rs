use sqlx::{PgConnection, PgPool, Result, query, query_as, query_scalar};
use syncline_model::agent::LocationReport;

use super::{Agent, is_public_key};
use crate::access::OrgId;
use crate::{locations, revisions};

/// Sets the agent's key, and returns the name and organisation of the location that the token was
/// for.
pub async fn enrol(
    tx: &mut PgConnection,
    token_hash: &[u8],
    key: &str,
) -> Result<Option<(String, Option<OrgId>)>> {
    query_as(
        "UPDATE locations SET agent_key = $2, enrolment_hash = NULL, enrolment_expires_at = NULL
         WHERE enrolment_hash = $1 AND enrolment_expires_at > now() RETURNING name, org_id",
    )
    .bind(token_hash)
    .bind(key)
    .fetch_optional(tx)
    .await
}

pub async fn is_retired(tx: &mut PgConnection, key: &str) -> Result<bool> {
    let select = query_scalar("SELECT EXISTS (SELECT FROM retired_agent_keys WHERE key = $1)");
    select.bind(key).fetch_one(tx).await
}

pub async fn find_location(db: &PgPool, key: &str) -> Result<Option<i64>> {
    query_scalar("SELECT id FROM locations WHERE agent_key = $1").bind(key).fetch_optional(db).await
}

/// Reads the location's revision, and the highest that it was sent. `None` if the agent's key has
/// been replaced since it was checked.
pub async fn revisions(db: &PgPool, agent: &Agent) -> Result<Option<(i64, i64)>> {
    query_as("SELECT revision, delivered FROM locations WHERE id = $1 AND agent_key = $2")
        .bind(agent.location)
        .bind(&agent.key)
        .fetch_optional(db)
        .await
}

/// Notes that a revision is about to be sent, and returns the time in microseconds since 1970.
pub async fn mark_delivered(db: &PgPool, agent: &Agent, (after, upto): (i64, i64)) -> Result<i64> {
    let update = query_scalar(
        "WITH noted AS (
             UPDATE locations SET delivered = greatest(delivered, $3), agreed_at = now()
             WHERE id = $1 AND (delivered < $3 OR $2 = 0))
         SELECT (extract(epoch FROM now()) * 1000000)::bigint",
    );
    update.bind(agent.location).bind(after).bind(upto).fetch_one(db).await
}

/// Records a report. A new URL that waited for the location takes over once it is served.
pub async fn mark_seen(db: &PgPool, agent: &Agent, about: &LocationReport) -> Result<()> {
    let served = about.url_template.as_deref().and_then(locations::served_url_template);
    // Owners paste a location's key into their charts' values, so it must be nothing but a key.
    let public_key = about.public_key.as_deref().filter(|key| is_public_key(key));
    let select = query_scalar(
        "SELECT (next_url_template = $2 OR coalesce(public_key, '') <> $3) IS TRUE
         FROM locations WHERE id = $1",
    );
    let select = select.bind(agent.location).bind(&served).bind(public_key);
    let is_news_to_peers: bool = select.fetch_one(db).await?;
    let update = query(
        "UPDATE locations SET last_seen_at = now(), silent = false, version = $2, allowed_ranges = $3,
             lowest_version = $4, served_url_template = $5, public_key = coalesce($6, public_key),
             url_template = CASE WHEN next_url_template = $5 THEN $5 ELSE url_template END,
             next_url_template = nullif(next_url_template, $5)
         WHERE id = $1",
    )
    .bind(agent.location)
    .bind(&about.version)
    .bind(&about.allowed_ranges)
    .bind(&about.lowest_version)
    .bind(served)
    .bind(public_key);
    if !is_news_to_peers {
        return update.execute(db).await.map(drop);
    }
    let mut tx = db.begin().await?;
    revisions::publish_peers_of_location(&mut tx, agent.location).await?;
    update.execute(&mut *tx).await?;
    tx.commit().await
}

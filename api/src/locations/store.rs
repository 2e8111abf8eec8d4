use sqlx::{PgConnection, PgPool, Result, query, query_as, query_scalar};

use super::{Location, SILENT_SECONDS};

/// Carries the id of a location whose desired state changed.
pub const CHANGES_CHANNEL: &str = "desired_state";

pub async fn list(db: &PgPool) -> Result<Vec<Location>> {
    query_as(
        "SELECT name, (last_seen_at > now() - make_interval(secs => $1)) IS TRUE AS connected
         FROM locations ORDER BY name",
    )
    .bind(SILENT_SECONDS)
    .fetch_all(db)
    .await
}

pub async fn find(db: &PgPool, name: &str) -> Result<Option<i64>> {
    query_scalar("SELECT id FROM locations WHERE name = $1").bind(name).fetch_optional(db).await
}

pub async fn upsert(
    db: &PgPool,
    name: &str,
    url_template: &str,
    enrolment_hash: &[u8],
    enrolment_hours: i32,
) -> Result<()> {
    query(
        "WITH location AS (
             INSERT INTO locations (name, url_template, enrolment_hash, enrolment_expires_at)
             VALUES ($1, $2, $3, now() + make_interval(hours => $4))
             ON CONFLICT (name) DO UPDATE SET url_template = $2, enrolment_hash = $3,
                 enrolment_expires_at = excluded.enrolment_expires_at
             RETURNING id)
         UPDATE clusters SET status = NULL FROM location WHERE location_id = location.id",
    )
    .bind(name)
    .bind(url_template)
    .bind(enrolment_hash)
    .bind(enrolment_hours)
    .execute(db)
    .await
    .map(drop)
}

/// Numbers a change to one of the location's clusters, and wakes its agent on commit.
pub async fn next_revision(tx: &mut PgConnection, location: i64) -> Result<i64> {
    query_scalar(
        "UPDATE locations SET revision = revision + 1 WHERE id = $1
         RETURNING revision, pg_notify($2, id::text)",
    )
    .bind(location)
    .bind(CHANGES_CHANNEL)
    .fetch_one(tx)
    .await
}

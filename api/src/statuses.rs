//! The SQL for reported statuses, and for the events and alerts that follow from them.

use std::time::Duration;

use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, Result, query, query_as, query_scalar};
use syncline_model::cluster::{ClusterId, ClusterStatus};

use crate::access::OrgId;

/// How long a cluster is degraded before an alert, so that a restart or a reconnect troubles
/// nobody.
const DEGRADED_GRACE: Duration = Duration::from_secs(30);

/// Stores statuses, ignoring other locations' clusters. A new phase adds an event, and may schedule
/// an alert. A new cause of being degraded adds one too, unless only its numbers are new.
pub async fn record(
    tx: &mut PgConnection,
    location: i64,
    statuses: &[(ClusterId, ClusterStatus)],
) -> Result<()> {
    let changed: Vec<String> = query_scalar(
        "WITH updated AS (
             UPDATE cluster_statuses SET status = pair -> 1
             FROM jsonb_array_elements($2) AS pair
             WHERE cluster_id = pair ->> 0 AND status IS DISTINCT FROM pair -> 1
                 AND cluster_id = ANY ($3)
                 AND (SELECT location_id FROM clusters WHERE id = cluster_id) = $1
             RETURNING cluster_id, logged_phase, status ->> 'phase' AS phase,
                 status ->> 'reason' AS reason)
         SELECT cluster_id FROM updated u
         WHERE logged_phase <> phase OR phase = 'degraded' AND reason IS NOT NULL AND NOT EXISTS (
             SELECT FROM (
                 SELECT message FROM events WHERE cluster_id = u.cluster_id AND kind = 'degraded'
                 ORDER BY id DESC LIMIT 3) AS latest
             WHERE translate(message, '0123456789.,', '') = translate(reason, '0123456789.,', ''))",
    )
    .bind(location)
    .bind(Json(statuses))
    .bind(statuses.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>())
    .fetch_all(&mut *tx)
    .await?;
    if changed.is_empty() {
        return Ok(());
    }
    query(
        "WITH entered AS (
             UPDATE cluster_statuses SET logged_phase = status ->> 'phase',
                 alerted_phase = CASE WHEN status ->> 'phase' <> 'paused' THEN alerted_phase END,
                 alert_at = CASE status ->> 'phase'
                     WHEN 'ready' THEN now()
                     WHEN 'degraded' THEN
                         least(CASE WHEN logged_phase <> 'ready' THEN alert_at END, now() + $2)
                     WHEN 'paused' THEN NULL
                     ELSE alert_at END
             WHERE cluster_id = ANY ($1) RETURNING cluster_id, logged_phase, status)
         INSERT INTO events (cluster_id, kind, message)
         SELECT cluster_id, logged_phase,
             coalesce(status ->> 'reason', 'The cluster is ' || logged_phase || '.')
         FROM entered",
    )
    .bind(changed)
    .bind(DEGRADED_GRACE)
    .execute(tx)
    .await
    .map(drop)
}

pub async fn forget(tx: &mut PgConnection, location: i64) -> Result<()> {
    query(
        "UPDATE cluster_statuses SET status = NULL, alert_at = NULL, logged_phase = DEFAULT
         FROM clusters WHERE id = cluster_id AND location_id = $1",
    )
    .bind(location)
    .execute(tx)
    .await
    .map(drop)
}

pub async fn of_running_clusters(
    tx: &mut PgConnection,
    location: i64,
) -> Result<Vec<(ClusterId, ClusterStatus)>> {
    let select = query_scalar(
        "SELECT json_build_array(id, status) FROM clusters JOIN cluster_statuses ON id = cluster_id
         WHERE location_id = $1 AND removed_at IS NULL AND status ->> 'phase' <> 'paused'",
    );
    let rows: Vec<Json<_>> = select.bind(location).fetch_all(tx).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

#[derive(FromRow)]
pub struct DueAlert {
    pub id: String,
    pub name: String,
    pub org_id: OrgId,
    pub org: String,
    /// The location's name, if the alert is about a read location.
    pub read_location: Option<String>,
    #[sqlx(json)]
    pub status: ClusterStatus,
    /// The phase of the last alert.
    pub alerted_phase: Option<String>,
}

/// Takes the next due alert, and marks it as sent. An alert waits while its cluster is neither
/// ready nor degraded, so that one which keeps failing to start is still reported.
pub async fn claim_alert(tx: &mut PgConnection) -> Result<Option<DueAlert>> {
    query_as(
        "WITH due AS (
             SELECT c.id, c.name, c.org_id, o.name AS org, status, alerted_phase,
                 (SELECT name FROM locations WHERE id = location_id AND home_id IS NOT NULL)
                     AS read_location
             FROM cluster_statuses JOIN clusters c ON c.id = cluster_id JOIN orgs o ON o.id = org_id
             WHERE alert_at <= now() AND logged_phase IN ('ready', 'degraded')
                 AND c.deleted_at IS NULL AND (c.twin_of IS NULL OR home_id IS NOT NULL)
             ORDER BY alert_at LIMIT 1 FOR UPDATE OF cluster_statuses SKIP LOCKED)
         UPDATE cluster_statuses SET alert_at = NULL, alerted_phase = logged_phase
         FROM due WHERE cluster_id = due.id RETURNING due.*",
    )
    .fetch_optional(tx)
    .await
}

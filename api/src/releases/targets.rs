//! The SQL for the clusters that rollouts act on.

use std::collections::HashSet;

use sqlx::types::Json;
use sqlx::{PgConnection, PgPool, Result, query, query_scalar};
use syncline_model::cluster::{ClusterId, Release};

use super::Channel;
use super::rules::{RolloutMember, RolloutRecord, Target};
use crate::locations::SILENT_SECONDS;

/// Loads a rollout's unfinished members, and the clusters of these channels that may be behind. A
/// cluster counts as offline while it has the `location` condition, which a silent location leaves
/// until it reports the cluster again, and while it is held after a restore. A member that a later
/// rollout has taken further is left out. Read locations take their cluster's release, so they are no
/// targets, but a release that fails in one makes its cluster count as degraded.
pub async fn load(
    tx: &mut PgConnection,
    rollout: &RolloutRecord,
    channels: &[Channel],
) -> Result<Vec<Target>> {
    let select = query_scalar(
        r#"SELECT json_build_object(
             'id', c.id, 'org', o.name, 'name', c.name, 'generation', generation,
             'release', c.release, 'window', upgrades -> 'maintenance_window', 'member', m.member,
             'busy', EXISTS (
                 SELECT FROM rollout_members other JOIN rollouts r ON r.id = other.rollout_id
                 WHERE other.cluster_id = c.id AND r.id <> $1 AND NOT other.returned
                     AND r.release = c.release
                     AND (r.state <> 'complete' OR other.verdict IN ('watched', 'failed'))),
             'location', json_build_object(
                 'id', l.id, 'is_customer_owned', l.kind = 'customer', 'version', l.version,
                 'lowest_version', lowest_version,
                 'online', (agent_seen_at > now() - make_interval(secs => $6)) IS TRUE
                     AND (status @> '{"conditions": [{"kind": "location"}]}') IS NOT TRUE
                     AND NOT EXISTS (SELECT FROM differences d
                         WHERE d.cluster_id = c.id AND d.location_id = l.id)),
             'status', coalesce(status - 'advice' - 'conditions', '{}') || coalesce((
                 SELECT jsonb_build_object('phase', 'degraded', 'reason',
                     format('In `%s`: %s', rl.name, fault ->> 'detail'))
                 FROM clusters r JOIN locations rl ON rl.id = r.location_id
                     JOIN cluster_statuses rs ON rs.cluster_id = r.id,
                     jsonb_array_elements(rs.status -> 'conditions') AS fault
                 WHERE r.home_id = c.id AND r.deleted_at IS NULL
                     AND fault ->> 'kind' = 'rollout' AND fault ->> 'detail' IS NOT NULL
                 LIMIT 1), '{}'),
             'baseline', coalesce(earlier, jsonb_build_object('at', c.created_at)))
         FROM clusters c JOIN orgs o ON o.id = c.org_id JOIN locations l ON l.id = location_id
             JOIN cluster_statuses s ON s.cluster_id = c.id
             LEFT JOIN readings ON readings.cluster_id = c.id
             LEFT JOIN rollout_members m ON m.cluster_id = c.id AND m.rollout_id = $1
         WHERE c.deleted_at IS NULL AND c.home_id IS NULL AND CASE WHEN m.cluster_id IS NULL
             THEN coalesce(upgrades ->> 'channel', 'stable') = ANY ($2)
                 AND upgrades ->> 'pinned_version' IS NULL
                 AND c.release IS DISTINCT FROM $3
             ELSE $4 OR (NOT m.returned AND c.release = $3
                 AND ($5 OR m.verdict IN ('watched', 'failed'))) END"#,
    );
    let rows: Vec<Json<_>> = select
        .bind(rollout.id)
        .bind(channels.iter().map(Channel::to_string).collect::<Vec<_>>())
        .bind(Json(&rollout.release))
        .bind(rollout.progress.state.is_in_waves())
        .bind(rollout.progress.state.is_undone())
        .bind(SILENT_SECONDS as f64)
        .fetch_all(tx)
        .await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

pub async fn any_location_online(tx: &mut PgConnection) -> Result<bool> {
    let select = query_scalar(
        "SELECT EXISTS (SELECT FROM locations WHERE agent_seen_at > now() - make_interval(secs => $1))",
    );
    select.bind(SILENT_SECONDS as f64).fetch_one(tx).await
}

/// Locks the clusters that nobody is changing or has changed since they were read, and returns
/// their ids.
pub async fn lock_unchanged(
    tx: &mut PgConnection,
    clusters: &[&Target],
) -> Result<HashSet<String>> {
    let select = query_scalar(
        "SELECT id FROM clusters WHERE (id, generation) IN (SELECT * FROM unnest($1::text[], $2::bigint[]))
         FOR NO KEY UPDATE SKIP LOCKED",
    );
    let ids: Vec<_> = clusters.iter().map(|cluster| cluster.id.as_str()).collect();
    let generations: Vec<_> = clusters.iter().map(|cluster| cluster.generation).collect();
    Ok(select.bind(ids).bind(generations).fetch_all(tx).await?.into_iter().collect())
}

/// Updates existing members. One that a pin has taken out of the rollout meanwhile is not added
/// back.
pub async fn note(
    tx: &mut PgConnection,
    rollout: i64,
    members: &[(&ClusterId, &RolloutMember)],
) -> Result<()> {
    let update = query(
        "UPDATE rollout_members SET member = pair -> 1 FROM jsonb_array_elements($2) AS pair
         WHERE rollout_id = $1 AND cluster_id = pair ->> 0",
    );
    update.bind(rollout).bind(Json(members)).execute(tx).await.map(drop)
}

pub async fn save(
    tx: &mut PgConnection,
    rollout: i64,
    id: &ClusterId,
    member: &RolloutMember,
) -> Result<()> {
    let upsert = query(
        "INSERT INTO rollout_members (rollout_id, cluster_id, member) VALUES ($1, $2, $3)
         ON CONFLICT (cluster_id, rollout_id) DO UPDATE SET member = $3",
    );
    upsert.bind(rollout).bind(id.as_str()).bind(Json(member)).execute(tx).await.map(drop)
}

/// Gives a cluster and its read locations a release.
pub async fn assign(
    tx: &mut PgConnection,
    id: &ClusterId,
    release: Option<&Release>,
) -> Result<()> {
    let update = query("UPDATE clusters SET release = $2 WHERE $1 IN (id, home_id)");
    update.bind(id.as_str()).bind(release.map(Json)).execute(tx).await.map(drop)
}

pub async fn forget(tx: &mut PgConnection, id: &ClusterId) -> Result<()> {
    let delete = query("DELETE FROM rollout_members WHERE cluster_id = $1");
    delete.bind(id.as_str()).execute(tx).await.map(drop)
}

/// Samples each cluster's counters, so that it always has a baseline between 30 and 60 minutes old.
pub async fn record_baselines(db: &PgPool) -> Result<()> {
    query(
        "WITH turn AS MATERIALIZED (
             SELECT WHERE pg_try_advisory_xact_lock(hashtextextended('readings', 0))),
         gone AS (
             DELETE FROM readings USING turn
             WHERE NOT EXISTS (SELECT FROM cluster_statuses s WHERE s.cluster_id = readings.cluster_id))
         INSERT INTO readings AS old (cluster_id, later)
         SELECT cluster_id, jsonb_build_object(
             'at', now(), 'counters', status -> 'counters', 'lag_ms', status -> 'lag_ms')
         FROM turn, cluster_statuses LEFT JOIN readings USING (cluster_id)
         WHERE status ->> 'phase' IN ('ready', 'sleeping') AND status -> 'counters' IS NOT NULL
             AND (taken_at > now() - interval '30 min') IS NOT TRUE
         ON CONFLICT (cluster_id) DO UPDATE
         SET earlier = old.later, later = excluded.later, taken_at = now()",
    )
    .execute(db)
    .await
    .map(drop)
}

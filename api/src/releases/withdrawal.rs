//! Withdrawing a release that a channel already has. This marks who must return, and to what, and
//! the controller then returns them as it does after any abort.

use std::collections::BTreeMap;

use sqlx::types::Json;
use sqlx::{PgConnection, Result, query, query_scalar};
use syncline_model::cluster::Release;

use super::rules::{RolloutMember, input};
use super::{Channel, store};

/// Aborts every rollout of the release of the rollout `id`, in all channels.
pub async fn withdraw(tx: &mut PgConnection, id: i64) -> Result<()> {
    let abort = query_scalar(
        r#"UPDATE rollouts
           SET finished = false, progress = progress || '{"state": "aborted", "reason": null}'
           WHERE release = (SELECT release FROM rollouts WHERE id = $1)
               AND state IN ('running', 'paused', 'complete')
           RETURNING release"#,
    );
    let release: Json<Release> = abort.bind(id).fetch_one(&mut *tx).await?;

    // Clusters that were created on the release are in none of its rollouts. For now it stands as
    // their previous one, which the next statement replaces.
    let member = RolloutMember::unjudged(release.0.clone(), store::now(tx).await?);
    let enrol = query(
        "INSERT INTO rollout_members (rollout_id, cluster_id, member)
         SELECT $1, c.id, $3 FROM clusters c
         WHERE c.release = $2 AND deleted_at IS NULL AND home_id IS NULL
             AND upgrades ->> 'pinned_version' IS NULL
             AND NOT EXISTS (SELECT FROM rollout_members m JOIN rollouts r ON r.id = rollout_id
                             WHERE cluster_id = c.id AND r.release = $2 AND NOT returned)
         ON CONFLICT (cluster_id, rollout_id) DO UPDATE SET member = $3",
    );
    enrol.bind(id).bind(&release).bind(Json(member)).execute(&mut *tx).await?;

    // No rollout may return a cluster to it. They get their channel's release, or their location's.
    let completed = store::completed(&mut *tx).await?;
    let current = |channel| Some((channel, &input::current(&completed, channel)?.release));
    let channels = Channel::ALL.into_iter().filter_map(current);
    let channels: BTreeMap<_, _> = channels.map(|(it, has)| (it.to_string(), has)).collect();
    let redirect = query(
        "UPDATE rollout_members SET member = member || jsonb_build_object('previous', coalesce(
             $2 -> coalesce(upgrades ->> 'channel', 'stable'),
             CASE WHEN l.version IS NOT NULL
                 THEN jsonb_build_object('version', l.version, 'digest', NULL) END))
         FROM clusters c JOIN locations l ON l.id = location_id
         WHERE c.id = cluster_id AND NOT returned AND member -> 'previous' = $1",
    );
    redirect.bind(&release).bind(Json(channels)).execute(&mut *tx).await?;

    // An earlier rollout may lead its channel again, and have stragglers to upgrade.
    query("UPDATE rollouts SET finished = false WHERE state = 'complete' AND finished")
        .execute(tx)
        .await
        .map(drop)
}

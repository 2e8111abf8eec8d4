use sqlx::types::Json;
use sqlx::{AssertSqlSafe, PgPool, Result, query, query_as, query_scalar};
use syncline_model::cluster::ClusterId;
use syncline_model::usage::ClusterSample;

use super::{Point, Range};

const ROWS_PER_PASS: i64 = 20_000;

/// Adds the rows of `fresh`, which has the table's columns, to those of the step `$1`.
const MERGE: &str = "
    INSERT INTO samples AS s
    SELECT cluster_id, $1, date_bin($1 * interval '1 s', at, 'epoch'), max(connections),
        max(lag_ms), max(retained_wal_bytes), max(memory_bytes), sum(span_ms), sum(cpu_ms),
        sum(sent_bytes), sum(deliveries), sum(delivery_micros)
    FROM fresh GROUP BY 1, 3 ORDER BY 1, 3
    ON CONFLICT (cluster_id, step_seconds, at) DO UPDATE SET
        connections = greatest(s.connections, excluded.connections),
        lag_ms = greatest(s.lag_ms, excluded.lag_ms),
        retained_wal_bytes = greatest(s.retained_wal_bytes, excluded.retained_wal_bytes),
        memory_bytes = greatest(s.memory_bytes, excluded.memory_bytes),
        span_ms = s.span_ms + excluded.span_ms,
        cpu_ms = s.cpu_ms + excluded.cpu_ms,
        sent_bytes = s.sent_bytes + excluded.sent_bytes,
        deliveries = s.deliveries + excluded.deliveries,
        delivery_micros = s.delivery_micros + excluded.delivery_micros";

/// Stores an agent's samples, ignoring other locations' clusters.
pub async fn record(db: &PgPool, location: i64, samples: &[ClusterSample]) -> Result<()> {
    if samples.is_empty() {
        return Ok(());
    }
    let insert = format!(
        "WITH fresh AS (
             SELECT r.cluster AS cluster_id, now() AS at, v.*
             FROM jsonb_to_recordset($2) AS r (cluster text, sample jsonb),
                 jsonb_to_record(r.sample) AS v (connections float8, lag_ms float8,
                     retained_wal_bytes float8, memory_bytes float8, span_ms float8, cpu_ms float8,
                     sent_bytes float8, deliveries float8, delivery_micros float8)
             WHERE (SELECT location_id FROM clusters WHERE id = r.cluster AND removed_at IS NULL) = $3)
         {MERGE}"
    );
    let insert = query(AssertSqlSafe(insert)).bind(Range::Hour.steps().0);
    insert.bind(Json(samples)).bind(location).execute(db).await?;

    // A cluster that is being changed is skipped. Its next sample says the same.
    let used = samples.iter().filter(|one| one.sample.had_clients).map(|one| one.cluster.as_str());
    query(
        "UPDATE clusters SET first_client_at = now() WHERE id = ANY (ARRAY(
             SELECT id FROM clusters WHERE id = ANY ($2) AND location_id = $1
                 AND first_client_at IS NULL FOR NO KEY UPDATE SKIP LOCKED))",
    )
    .bind(location)
    .bind(used.collect::<Vec<_>>())
    .execute(db)
    .await
    .map(drop)
}

/// Moves the rows that have left each range into the next range's steps, and deletes the last
/// range's. One API instance does it at a time.
pub async fn roll_up(db: &PgPool) -> Result<()> {
    let mut tx = db.begin().await?;
    let lock = query_scalar("SELECT pg_try_advisory_xact_lock(hashtextextended('samples', 0))");
    if !lock.fetch_one(&mut *tx).await? {
        return Ok(());
    }
    for (place, range) in Range::FINEST_FIRST.into_iter().enumerate() {
        let (step, count) = range.steps();
        let take = format!(
            "DELETE FROM samples WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM samples
                 WHERE step_seconds = {step} AND at < now() - interval '{} s' LIMIT {ROWS_PER_PASS}))",
            step * count
        );
        let statement = match Range::FINEST_FIRST.get(place + 1) {
            Some(next) => {
                let sql = format!("WITH fresh AS ({take} RETURNING *) {MERGE}");
                query(AssertSqlSafe(sql)).bind(next.steps().0)
            }
            None => query(AssertSqlSafe(take)),
        };
        statement.execute(&mut *tx).await?;
    }
    tx.commit().await
}

/// Reads a chart's points, including the samples from before the cluster's last move.
pub async fn points(db: &PgPool, cluster: &ClusterId, range: Range) -> Result<Vec<Point>> {
    let (step, count) = range.steps();
    query_as(
        "WITH binned AS (
             SELECT date_bin($2 * interval '1 s', at, 'epoch') AS bin, max(connections) AS connections,
                 max(lag_ms) AS lag_ms, max(retained_wal_bytes) AS retained_wal_bytes,
                 max(memory_bytes) AS memory_bytes, sum(sent_bytes) AS sent_bytes,
                 sum(delivery_micros) / nullif(sum(deliveries), 0) / 1000 AS delivery_ms,
                 sum(cpu_ms) / nullif(sum(span_ms), 0) * 1000 AS cpu_millicores
             FROM samples WHERE step_seconds <= $2
                 AND cluster_id = ANY (ARRAY(
                     SELECT id FROM clusters WHERE id = $1 OR twin_of = $1 AND home_id IS NULL))
             GROUP BY 1),
         steps AS (
             SELECT date_bin($2 * interval '1 s', now(), 'epoch') - back * $2 * interval '1 s' AS bin
             FROM generate_series(0, $3 - 1) AS back)
         SELECT to_json(bin) AS at, * FROM steps LEFT JOIN binned USING (bin) ORDER BY bin",
    )
    .bind(cluster.as_str())
    .bind(step)
    .bind(count)
    .fetch_all(db)
    .await
}

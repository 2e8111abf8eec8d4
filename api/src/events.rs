//! Each cluster's event log: what people asked of it, its phases, and what its location saw.

use sqlx::{PgConnection, PgPool, Result, query, query_as};
use syncline_model::agent::Event;
use syncline_model::cluster::ClusterId;
pub use syncline_model::rest::clusters::ClusterEvent;

use crate::page::{Keyset, Page};

pub(crate) async fn add(
    tx: &mut PgConnection,
    cluster: &ClusterId,
    kind: &str,
    message: &str,
) -> Result<()> {
    let insert = query("INSERT INTO events (cluster_id, kind, message) VALUES ($1, $2, $3)");
    insert.bind(cluster.as_str()).bind(kind).bind(message).execute(tx).await.map(drop)
}

/// Gives a cluster's events to the new half of its move. Their keys are cleared, being unique only
/// within one cluster.
pub(crate) async fn hand_over(
    tx: &mut PgConnection,
    from: &ClusterId,
    to: &ClusterId,
) -> Result<()> {
    let update = query("UPDATE events SET cluster_id = $2, key = NULL WHERE cluster_id = $1");
    update.bind(from.as_str()).bind(to.as_str()).execute(tx).await.map(drop)
}

/// Adds an event from an agent, unless it is a repeat or about another location's cluster.
pub(crate) async fn add_reported(
    db: &PgPool,
    location: i64,
    cluster: &ClusterId,
    event: &Event,
) -> Result<()> {
    query(
        "INSERT INTO events (cluster_id, kind, message, key)
         SELECT id, $3, $4, $5 FROM clusters WHERE id = $1 AND location_id = $2
         ON CONFLICT DO NOTHING",
    )
    .bind(cluster.as_str())
    .bind(location)
    .bind(&event.kind)
    .bind(&event.message)
    .bind(&event.key)
    .execute(db)
    .await
    .map(drop)
}

/// Lists a cluster's events, with those of its read locations.
pub(crate) async fn list(
    db: &PgPool,
    cluster: &ClusterId,
    keyset: Keyset<i64>,
) -> Result<Page<ClusterEvent>> {
    let select = query_as(
        "SELECT e.id, to_json(at) AS at, e.kind,
             CASE WHEN c.id = $1 THEN message ELSE format('In `%s`: %s', l.name, message) END
                 AS message
         FROM clusters c JOIN locations l ON l.id = location_id JOIN events e ON cluster_id = c.id
         WHERE $1 IN (c.id, home_id) AND e.id < $2 ORDER BY e.id DESC LIMIT $3",
    );
    let select = select.bind(cluster.as_str()).bind(keyset.after.unwrap_or(i64::MAX));
    Ok(keyset.page(select.bind(keyset.rows).fetch_all(db).await?, |event: &ClusterEvent| event.id))
}

//! How a change reaches a location: it raises the cluster's generation and the location's revision,
//! which the agent polls for.

use sqlx::types::Json;
use sqlx::{PgConnection, Result, query, query_scalar};
use syncline_model::cluster::ClusterId;

use crate::access::OrgId;
use crate::wakeups::Wakeup;

/// Makes this transaction's writes the next generation of the cluster and its twins, and tells
/// their locations. It comes last, because it holds up those locations' other writers.
pub async fn publish(tx: &mut PgConnection, id: &ClusterId) -> Result<()> {
    let select = query_scalar(
        "SELECT json_build_array(location_id, id) FROM clusters
         WHERE $1 IN (id, twin_of) AND removed_at IS NULL FOR NO KEY UPDATE",
    );
    let places: Vec<Json<_>> = select.bind(id.as_str()).fetch_all(&mut *tx).await?;
    publish_each(tx, places.into_iter().map(|place| place.0).collect()).await
}

pub async fn publish_all(tx: &mut PgConnection, org: OrgId) -> Result<()> {
    let select = query_scalar(
        "SELECT json_build_array(location_id, id) FROM clusters
         WHERE org_id = $1 AND removed_at IS NULL ORDER BY twin_of NULLS FIRST FOR NO KEY UPDATE",
    );
    let places: Vec<Json<_>> = select.bind(org).fetch_all(&mut *tx).await?;
    publish_each(tx, places.into_iter().map(|place| place.0).collect()).await
}

/// Locks the other ends of these clusters' links: their homes and their read locations. Each comes
/// with its location's id.
pub async fn lock_peers(tx: &mut PgConnection, ids: &[&str]) -> Result<Vec<(i64, ClusterId)>> {
    let select = query_scalar(
        "SELECT json_build_array(location_id, id) FROM clusters
         WHERE removed_at IS NULL AND (home_id = ANY ($1) OR id = ANY (ARRAY(
             SELECT home_id FROM clusters WHERE id = ANY ($1))))
         ORDER BY twin_of NULLS FIRST, id FOR NO KEY UPDATE",
    );
    let places: Vec<Json<_>> = select.bind(ids).fetch_all(tx).await?;
    Ok(places.into_iter().map(|place| place.0).collect())
}

/// Tells the clusters that are linked to those of a location that its key or URL changes.
pub async fn publish_peers_of_location(tx: &mut PgConnection, location: i64) -> Result<()> {
    let select =
        query_scalar("SELECT id FROM clusters WHERE location_id = $1 AND removed_at IS NULL");
    let ids: Vec<String> = select.bind(location).fetch_all(&mut *tx).await?;
    let peers = lock_peers(tx, &Vec::from_iter(ids.iter().map(String::as_str))).await?;
    publish_each(tx, peers).await
}

/// Publishes clusters that are already locked. Each is given with its location's id.
pub async fn publish_each(tx: &mut PgConnection, mut places: Vec<(i64, ClusterId)>) -> Result<()> {
    places.sort();
    for together in places.chunk_by(|a, b| a.0 == b.0) {
        let ids: Vec<_> = together.iter().map(|(_, id)| id.as_str()).collect();
        // Each gets a revision of its own, because a poll's reply may end after any of them.
        let count = ids.len() as i64;
        let before = raise(tx, together[0].0, count).await? - count;
        let update = query(
            "UPDATE clusters c SET generation = generation + 1, revision = $2 + place
             FROM unnest($1::text[]) WITH ORDINALITY AS given (id, place) WHERE c.id = given.id",
        );
        update.bind(ids).bind(before).execute(&mut *tx).await?;
    }
    Ok(())
}

/// Sends a locked cluster to its location again, in the same generation. This is for a change that
/// only the location's record of the cluster needs.
pub async fn touch(tx: &mut PgConnection, location: i64, id: &ClusterId) -> Result<()> {
    let revision = next(tx, location).await?;
    let update = query("UPDATE clusters SET revision = $2 WHERE id = $1");
    update.bind(id.as_str()).bind(revision).execute(tx).await.map(drop)
}

/// Raises and returns a location's revision, and wakes its agent's poll on commit.
pub async fn next(tx: &mut PgConnection, id: i64) -> Result<i64> {
    raise(tx, id, 1).await
}

async fn raise(tx: &mut PgConnection, id: i64, by: i64) -> Result<i64> {
    Wakeup::Location(id).send(&mut *tx).await?;
    let update = query_scalar(
        "UPDATE locations SET revision = revision + $2 WHERE id = $1 RETURNING revision",
    );
    update.bind(id).bind(by).fetch_one(tx).await
}

/// Makes every location's agent poll again.
pub async fn wake_all(tx: &mut PgConnection) -> Result<()> {
    let select = query_scalar("SELECT id FROM locations WHERE removed_at IS NULL ORDER BY id");
    for id in select.fetch_all(&mut *tx).await? {
        next(tx, id).await?;
    }
    Ok(())
}

//! How a change to a cluster reaches its location.

use sqlx::types::Json;
use sqlx::{PgConnection, Result, query, query_scalar};
use syncline_model::cluster::ClusterId;

use crate::access::OrgId;
use crate::locations::store::next_revision;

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

/// Takes locked clusters, each after its location.
pub async fn publish_each(tx: &mut PgConnection, mut places: Vec<(i64, ClusterId)>) -> Result<()> {
    places.sort();
    for (location, id) in places {
        let revision = next_revision(tx, location).await?;
        let update =
            query("UPDATE clusters SET generation = generation + 1, revision = $2 WHERE id = $1");
        update.bind(id.as_str()).bind(revision).execute(&mut *tx).await?;
    }
    Ok(())
}

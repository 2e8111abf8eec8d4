use std::collections::HashSet;

use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, Postgres, QueryBuilder, Result};
use sqlx::{query, query_as, query_scalar};
use syncline_model::cluster::ClusterId;
use syncline_model::rest::recovery::HeldLocation;

use super::snapshot::{Org, Snapshot};
use crate::Api;
use crate::access::OrgId;
use crate::wakeups::Wakeup;

/// A row of `differences`.
#[derive(FromRow)]
pub struct Held {
    pub id: i64,
    #[sqlx(try_from = "String")]
    pub cluster: ClusterId,
    pub location_id: i64,
    pub location: String,
    /// The organisation that owns the location, unless it is the service's.
    pub location_org: Option<OrgId>,
    pub record: Option<String>,
    pub removing: bool,
}

impl Held {
    /// The cluster as its location has it.
    pub fn open(&self, api: &Api) -> Option<Snapshot> {
        Snapshot::open(api, &self.cluster, self.record.as_ref()?)
    }
}

/// Starts a query of [`Held`] rows. The caller appends a condition.
fn select() -> QueryBuilder<Postgres> {
    QueryBuilder::new(
        "SELECT d.id, cluster_id AS cluster, location_id, l.name AS location,
             l.org_id AS location_org, record, removal IS NOT NULL AS removing
         FROM differences d JOIN locations l ON l.id = location_id WHERE l.removed_at IS NULL ",
    )
}

pub async fn list(db: impl PgExecutor<'_>) -> Result<Vec<Held>> {
    select().build_query_as().fetch_all(db).await
}

pub async fn find(tx: &mut PgConnection, id: i64) -> Result<Option<Held>> {
    select().push("AND d.id = ").push_bind(id).build_query_as().fetch_optional(tx).await
}

/// Lists what a location must hear in a range of its revisions. A hold counts as its first.
pub async fn due(db: &PgPool, location: i64, (after, upto): (i64, i64)) -> Result<Vec<Held>> {
    let mut select = select();
    select.push("AND l.id = ").push_bind(location);
    select.push(" AND coalesce(removal, 1) > ").push_bind(after);
    select.push(" AND coalesce(removal, 1) <= ").push_bind(upto);
    select.build_query_as().fetch_all(db).await
}

pub async fn held_locations(db: impl PgExecutor<'_>) -> Result<Vec<HeldLocation>> {
    let select = query_as(
        "SELECT l.name, o.name AS org, hold_reason AS reason
         FROM locations l LEFT JOIN orgs o ON o.id = org_id
         WHERE hold_reason IS NOT NULL AND l.removed_at IS NULL ORDER BY l.name",
    );
    select.fetch_all(db).await
}

/// Takes the lock that serialises the work on a location's differences, and returns the revision
/// that it was last sent. It comes before any row's lock.
pub async fn lock_comparison(tx: &mut PgConnection, location: i64) -> Result<i64> {
    let lock = "SELECT pg_advisory_xact_lock(hashtextextended('recovery of ' || $1::bigint, 0))";
    query(lock).bind(location).execute(&mut *tx).await?;
    query_scalar("SELECT delivered FROM locations WHERE id = $1").bind(location).fetch_one(tx).await
}

/// Returns those of the clusters that have a row, removed or not.
pub async fn known(tx: &mut PgConnection, ids: &[&str]) -> Result<HashSet<String>> {
    let select = query_scalar("SELECT id FROM clusters WHERE id = ANY ($1)");
    Ok(select.bind(ids).fetch_all(tx).await?.into_iter().collect())
}

/// Returns those of the clusters that are held in the location.
pub async fn held(tx: &mut PgConnection, location: i64, ids: &[&str]) -> Result<HashSet<String>> {
    let select = query_scalar(
        "SELECT cluster_id FROM differences WHERE location_id = $1 AND cluster_id = ANY ($2)",
    );
    Ok(select.bind(location).bind(ids).fetch_all(tx).await?.into_iter().collect())
}

/// Whether any location holds the cluster.
pub async fn is_held(tx: &mut PgConnection, cluster: &ClusterId) -> Result<bool> {
    let select = query_scalar("SELECT EXISTS (SELECT FROM differences WHERE cluster_id = $1)");
    select.bind(cluster.as_str()).fetch_one(tx).await
}

pub async fn count(tx: &mut PgConnection, location: i64) -> Result<i64> {
    let select = query_scalar("SELECT count(*) FROM differences WHERE location_id = $1");
    select.bind(location).fetch_one(tx).await
}

pub async fn hold(
    tx: &mut PgConnection,
    location: i64,
    cluster: &ClusterId,
    record: &str,
) -> Result<()> {
    let upsert = query(
        "INSERT INTO differences (location_id, cluster_id, record) VALUES ($1, $2, $3)
         ON CONFLICT (cluster_id, location_id) DO UPDATE SET record = $3, removal = NULL",
    );
    upsert.bind(location).bind(cluster.as_str()).bind(record).execute(tx).await.map(drop)
}

/// Holds the clusters that the location was sent and no longer has. `complete_at` tells them from
/// those that were created after the restore.
pub async fn hold_missing(
    tx: &mut PgConnection,
    location: i64,
    present: &[ClusterId],
    complete_at: i64,
) -> Result<()> {
    let present: Vec<_> = present.iter().map(ClusterId::as_str).collect();
    // A database can be restored to a time when it had differences of an earlier restore.
    let forget = query(
        "DELETE FROM differences
         WHERE location_id = $1 AND cluster_id NOT IN (SELECT unnest($2::text[]))",
    );
    forget.bind(location).bind(&present).execute(&mut *tx).await?;
    let insert = query(
        "INSERT INTO differences (location_id, cluster_id)
         SELECT $1, id FROM clusters
         WHERE location_id = $1 AND deleted_at IS NULL AND id NOT IN (SELECT unnest($2::text[]))
             AND extract(epoch FROM placed_at) * 1000000 <= $3",
    );
    insert.bind(location).bind(&present).bind(complete_at).execute(tx).await.map(drop)
}

pub async fn set_hold_reason(tx: &mut PgConnection, location: i64, reason: &str) -> Result<()> {
    let update = query("UPDATE locations SET hold_reason = $2 WHERE id = $1");
    update.bind(location).bind(reason).execute(tx).await.map(drop)
}

/// Ends a location's hold, and returns its new revision, which is above any that the agent has seen.
pub async fn release(tx: &mut PgConnection, location: i64, seen: i64) -> Result<i64> {
    Wakeup::Location(location).send(&mut *tx).await?;
    let update = query_scalar(
        "UPDATE locations SET revision = greatest(revision, $2) + 1,
             delivered = greatest(revision, $2) + 1, hold_reason = NULL
         WHERE id = $1 RETURNING revision",
    );
    update.bind(location).bind(seen).fetch_one(tx).await
}

/// Ends a cluster's hold. Its generation catches up with the location's, so that an old status
/// cannot pass for that of a later change.
pub async fn settle(
    tx: &mut PgConnection,
    location: i64,
    cluster: &ClusterId,
    generation: i64,
) -> Result<()> {
    let update = query(
        "WITH settled AS (DELETE FROM differences WHERE location_id = $1 AND cluster_id = $2)
         UPDATE clusters SET generation = $3 WHERE location_id = $1 AND id = $2 AND generation < $3",
    );
    update.bind(location).bind(cluster.as_str()).bind(generation).execute(tx).await.map(drop)
}

pub async fn set_removal(tx: &mut PgConnection, id: i64, revision: i64) -> Result<()> {
    let update = query("UPDATE differences SET removal = $2 WHERE id = $1");
    update.bind(id).bind(revision).execute(tx).await.map(drop)
}

/// Forgets the record of a held cluster that its location has removed. The difference stays only if
/// the cluster has a row that is not deleted. True if it was held and had no row at all.
pub async fn drop_record(
    tx: &mut PgConnection,
    location: i64,
    cluster: &ClusterId,
) -> Result<bool> {
    let delete = query_scalar(
        "DELETE FROM differences WHERE location_id = $1 AND cluster_id = $2
             AND NOT EXISTS (SELECT FROM clusters WHERE id = $2 AND deleted_at IS NULL)
         RETURNING NOT EXISTS (SELECT FROM clusters WHERE id = $2)",
    );
    let had_no_row = delete.bind(location).bind(cluster.as_str()).fetch_optional(&mut *tx).await?;
    let update =
        query("UPDATE differences SET record = NULL WHERE location_id = $1 AND cluster_id = $2");
    update.bind(location).bind(cluster.as_str()).execute(tx).await?;
    Ok(had_no_row.unwrap_or(false))
}

/// Finds the very organisation that a snapshot names.
pub async fn find_org(db: impl PgExecutor<'_>, org: &Org) -> Result<Option<OrgId>> {
    let select = query_scalar(
        "SELECT id FROM orgs WHERE id = $1 AND created_at = $2::timestamptz AND removed_at IS NULL",
    );
    select.bind(org.id).bind(org.created_at.to_string()).fetch_optional(db).await
}

pub async fn is_deleted(tx: &mut PgConnection, org: &Org) -> Result<bool> {
    let select =
        query_scalar("SELECT EXISTS (SELECT FROM orgs WHERE id = $1 AND deleted_at IS NOT NULL)");
    select.bind(org.id).fetch_one(tx).await
}

/// Writes what a snapshot has beside its settings.
pub async fn restore_row(tx: &mut PgConnection, theirs: &Snapshot) -> Result<()> {
    query(
        "UPDATE clusters SET deleted_at = NULL, release = $2, created_at = $3::timestamptz,
             placed_at = $4::timestamptz, lifetime = make_interval(secs => $5),
             expires_at = $6::timestamptz
         WHERE id = $1",
    )
    .bind(theirs.id.as_str())
    .bind(theirs.spec.release.as_ref().map(Json))
    .bind(theirs.created_at.to_string())
    .bind(theirs.placed_at.to_string())
    .bind(theirs.lifetime_seconds)
    .bind(theirs.expires_at.map(|at| at.to_string()))
    .execute(tx)
    .await
    .map(drop)
}

/// Marks a snapshot's proved domains as proved again, unless another cluster holds the name.
pub async fn restore_proofs(tx: &mut PgConnection, theirs: &Snapshot) -> Result<()> {
    let update = query(
        "UPDATE domains d SET proved = true, problem = NULL, record_id = $2 ->> d.name
         WHERE cluster_id = $1 AND $2 ->> d.name IS NOT NULL
             AND NOT EXISTS (SELECT FROM domains WHERE name = d.name AND proved)",
    );
    update.bind(theirs.id.as_str()).bind(Json(&theirs.proved_domains)).execute(tx).await.map(drop)
}

/// Deletes the read locations that a snapshot's cluster no longer has.
pub async fn delete_former_read_locations(tx: &mut PgConnection, theirs: &Snapshot) -> Result<()> {
    let kept = theirs.spec.peers.read_locations.iter().map(|peer| peer.cluster.as_str());
    let update = query(
        "UPDATE clusters SET deleted_at = now()
         WHERE home_id = $1 AND deleted_at IS NULL AND id <> ALL ($2)",
    );
    update.bind(theirs.id.as_str()).bind(Vec::from_iter(kept)).execute(tx).await.map(drop)
}

/// Finds the new half of a cluster's move.
pub async fn new_half(tx: &mut PgConnection, id: &ClusterId) -> Result<Option<ClusterId>> {
    let select = query_scalar(
        "SELECT to_json(id) FROM clusters
         WHERE twin_of = $1 AND home_id IS NULL AND deleted_at IS NULL",
    );
    let half: Option<Json<_>> = select.bind(id.as_str()).fetch_optional(tx).await?;
    Ok(half.map(|half| half.0))
}

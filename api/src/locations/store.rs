use sqlx::types::Json;
use sqlx::{
    FromRow, PgConnection, PgExecutor, PgPool, Postgres, QueryBuilder, Result, query, query_as,
    query_scalar,
};
use syncline_model::location::LocationKind;

use super::types::with_upgrade_due;
use super::{Location, NewLocation, SILENT_SECONDS};
use crate::access::OrgId;
use crate::page::{Keyset, Page};
use crate::wakeups::Wakeup;

/// Starts a query of the service's locations and the organisation's. The caller appends a
/// condition.
fn select(org: Option<OrgId>) -> QueryBuilder<Postgres> {
    let mut select = QueryBuilder::new(format!(
        "SELECT DISTINCT ON (l.name) l.id, l.name, to_json(kind) AS kind, jurisdiction,
             url_template, next_url_template, served_url_template, outbound_addresses,
             l.version, lowest_version, allowed_ranges, public_key,
             (agent_seen_at > now() - interval '{SILENT_SECONDS} s') IS TRUE AS connected,
             last_seen_at IS NOT NULL AND agent_key IS NULL AS revoked,
             (jurisdictions = '{{}}' OR jurisdiction = ANY (jurisdictions)) IS NOT FALSE AS allowed
         FROM locations l LEFT JOIN orgs o ON o.id = "
    ));
    select
        .push_bind(org)
        .push(" WHERE coalesce(org_id, 0) IN (0, o.id) AND l.removed_at IS NULL AND ");
    select
}

/// Puts an organisation's location first, so that a later region of the same name does not hide it.
const OWN_FIRST: &str = " ORDER BY l.name, org_id NULLS LAST";

pub async fn list(
    db: &PgPool,
    org: Option<OrgId>,
    keyset: Keyset<String>,
) -> Result<Page<Location>> {
    let mut select = select(org);
    select.push("l.name > ").push_bind(keyset.after.as_deref().unwrap_or_default());
    select.push(OWN_FIRST).push(" LIMIT ").push_bind(keyset.rows);
    let rows = select.build_query_as().fetch_all(db).await?;
    Ok(keyset.page(rows.into_iter().map(with_upgrade_due).collect(), |l| l.name.clone()))
}

pub async fn find(
    db: impl PgExecutor<'_>,
    org: Option<OrgId>,
    name: &str,
) -> Result<Option<Location>> {
    let mut select = select(org);
    select.push("l.name = ").push_bind(name).push(OWN_FIRST);
    Ok(select.build_query_as().fetch_optional(db).await?.map(with_upgrade_due))
}

pub async fn get(tx: &mut PgConnection, org: OrgId, id: i64) -> Result<Location> {
    let mut select = select(Some(org));
    select.push("l.id = ").push_bind(id);
    select.build_query_as().fetch_one(tx).await.map(with_upgrade_due)
}

/// Lists where the organisation may create clusters, for the error when it names somewhere else.
pub async fn suggestions(tx: &mut PgConnection, org: OrgId) -> Result<Vec<String>> {
    let mut select = select(Some(org));
    select.push("true").push(OWN_FIRST);
    let all: Vec<Location> = select.build_query_as().fetch_all(tx).await?;
    Ok(all.into_iter().filter(|location| location.allowed).map(|location| location.name).collect())
}

/// Inserts a location. False if the name is taken.
pub async fn insert(
    tx: &mut PgConnection,
    org: Option<OrgId>,
    kind: LocationKind,
    new: &NewLocation,
) -> Result<bool> {
    let inserted = query(
        "INSERT INTO locations (org_id, kind, name, jurisdiction, url_template, outbound_addresses)
         VALUES ($1, $2 #>> '{}', $3, $4, $5, $6) ON CONFLICT DO NOTHING",
    )
    .bind(org)
    .bind(Json(kind))
    .bind(&new.name)
    .bind(&new.jurisdiction)
    .bind(&new.url_template)
    .bind(&new.outbound_addresses)
    .execute(tx)
    .await?;
    Ok(inserted.rows_affected() == 1)
}

pub async fn count(tx: &mut PgConnection, org: OrgId) -> Result<i64> {
    let select = query_scalar(
        "SELECT count(*) FROM locations WHERE coalesce(org_id, 0) = $1 AND removed_at IS NULL",
    );
    select.bind(org).fetch_one(tx).await
}

/// Stores a location's addresses. While its chart serves the present URL, a new one only waits, so
/// that clusters never show an address that does not answer.
pub async fn update(
    tx: &mut PgConnection,
    id: i64,
    url_template: &str,
    addresses: &[String],
) -> Result<()> {
    let update = query(
        "UPDATE locations SET outbound_addresses = $3,
             url_template = CASE WHEN served_url_template = url_template THEN url_template ELSE $2 END,
             next_url_template =
                 CASE WHEN served_url_template = url_template THEN nullif($2, url_template) END
         WHERE id = $1",
    );
    update.bind(id).bind(url_template).bind(addresses).execute(tx).await.map(drop)
}

pub async fn set_enrolment(
    tx: &mut PgConnection,
    id: i64,
    token_hash: &[u8],
    hours: i32,
) -> Result<()> {
    query(
        "UPDATE locations
         SET enrolment_hash = $2, enrolment_expires_at = now() + make_interval(hours => $3)
         WHERE id = $1",
    )
    .bind(id)
    .bind(token_hash)
    .bind(hours)
    .execute(tx)
    .await
    .map(drop)
}

/// Revokes the agent's key, and ends its waiting poll.
pub async fn revoke_agent(tx: &mut PgConnection, id: i64) -> Result<()> {
    query("UPDATE locations SET agent_key = NULL WHERE id = $1").bind(id).execute(&mut *tx).await?;
    Wakeup::Location(id).send(tx).await
}

/// Removes one of the organisation's locations, or with `None` all of them.
pub async fn remove(tx: &mut PgConnection, org: OrgId, id: Option<i64>) -> Result<()> {
    query(
        "UPDATE locations SET removed_at = now(), agent_key = NULL, enrolment_hash = NULL
         WHERE org_id = $1 AND id = coalesce($2, id) AND removed_at IS NULL",
    )
    .bind(org)
    .bind(id)
    .execute(tx)
    .await
    .map(drop)
}

#[derive(FromRow)]
pub struct Silent {
    pub id: i64,
    pub name: String,
    pub org_id: Option<OrgId>,
}

/// Takes a location that has stopped reporting and has caused no alert yet, and marks it.
pub async fn claim_silent(tx: &mut PgConnection) -> Result<Option<Silent>> {
    query_as(
        "UPDATE locations SET silent = true WHERE id = (
             SELECT id FROM locations
             WHERE NOT silent AND removed_at IS NULL
                 AND last_seen_at < now() - make_interval(secs => $1)
             LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
         RETURNING id, name, org_id",
    )
    .bind(SILENT_SECONDS as f64)
    .fetch_optional(tx)
    .await
}

use jiff::Timestamp;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool, Result, query, query_scalar};

use super::entry::Entry;

/// How long an entry is kept, and so how old a backup may be for the journal to cover it.
const DAYS: i32 = 90;

pub async fn forget_old(db: &PgPool) -> Result<()> {
    let delete = query("DELETE FROM journal WHERE at < now() - make_interval(days => $1)");
    delete.bind(DAYS).execute(db).await.map(drop)
}

/// Marks every change as announced, and returns the pages that have any.
pub async fn claim_changed_pages(tx: &mut PgConnection) -> Result<Vec<i32>> {
    let update = query_scalar(
        "WITH claimed AS (
             UPDATE journal SET announced = true WHERE (kind, id) IN (
                 SELECT kind, id FROM journal WHERE NOT announced FOR UPDATE SKIP LOCKED)
             RETURNING page)
         SELECT DISTINCT page FROM claimed",
    );
    update.fetch_all(tx).await
}

/// The locations that keep the journal, which are the service's own, if any change is to announce.
pub async fn regions_with_news(tx: &mut PgConnection) -> Result<Vec<i64>> {
    let select = query_scalar(
        "SELECT id FROM locations WHERE org_id IS NULL AND removed_at IS NULL
             AND EXISTS (SELECT FROM journal WHERE NOT announced) ORDER BY id",
    );
    select.fetch_all(tx).await
}

pub async fn set_revision(
    tx: &mut PgConnection,
    location: i64,
    pages: &[i32],
    revision: i64,
) -> Result<()> {
    let upsert = query(
        "INSERT INTO journal_pages SELECT $1, unnest($2::int[]), $3
         ON CONFLICT (location_id, page) DO UPDATE SET revision = $3",
    );
    upsert.bind(location).bind(pages).bind(revision).execute(tx).await.map(drop)
}

pub async fn due_pages(db: &PgPool, location: i64, (after, upto): (i64, i64)) -> Result<Vec<i32>> {
    let select = query_scalar(
        "SELECT page FROM journal_pages WHERE location_id = $1 AND revision > $2 AND revision <= $3
         UNION SELECT page FROM journal
         WHERE $2 = 0 AND announced AND (SELECT org_id IS NULL FROM locations WHERE id = $1)",
    );
    select.bind(location).bind(after).bind(upto).fetch_all(db).await
}

/// Reads a page's subjects as they are now, newest first, up to a size.
pub async fn entries(db: &PgPool, page: i32, bytes: i64) -> Result<Vec<Entry>> {
    let select = query_scalar(
        "WITH entries AS (
             SELECT j.at, jsonb_build_object('kind', j.kind, 'id', j.id, 'at', j.at) || CASE j.kind
                 WHEN 'user' THEN (
                     SELECT jsonb_build_object(
                         'created_at', coalesce(u.created_at, j.created_at),
                         'account', to_jsonb(u) || jsonb_build_object('second_factor', (
                             SELECT f FROM second_factors f
                             WHERE user_id = u.id AND last_step IS NOT NULL)))
                     FROM (SELECT) one LEFT JOIN users u ON u.id = j.id)
                 WHEN 'org' THEN (
                     SELECT to_jsonb(o) || jsonb_build_object(
                         'deleted', o.deleted_at IS NOT NULL,
                         'suspension', (
                             SELECT reason FROM suspensions WHERE org_id = o.id AND cause = 'staff'),
                         'members', ARRAY(
                             SELECT jsonb_build_object(
                                 'id', u.id, 'created_at', u.created_at, 'email', email, 'role', role)
                             FROM members JOIN users u ON u.id = user_id
                             WHERE org_id = o.id ORDER BY u.id),
                         'api_keys', ARRAY(
                             SELECT jsonb_build_array(k.id, k.created_at) FROM api_keys k
                             WHERE org_id = o.id AND NOT suspended ORDER BY k.id),
                         'webhooks', ARRAY(
                             SELECT w.id FROM webhooks w
                             WHERE org_id = o.id AND NOT suspended ORDER BY w.id))
                     FROM orgs o WHERE o.id = j.id)
                 ELSE (
                     SELECT jsonb_build_object('name', name, 'org', org_id, 'agent_key', agent_key)
                     FROM locations l WHERE l.id = j.id)
             END AS entry
             FROM journal j WHERE page = $1)
         SELECT entry FROM (
             SELECT at, entry, sum(octet_length(entry::text)) OVER (ORDER BY at DESC) AS bytes
             FROM entries) sized
         WHERE bytes <= $2 ORDER BY at DESC",
    );
    let entries: Vec<Json<Entry>> = select.bind(page).bind(bytes).fetch_all(db).await?;
    Ok(entries.into_iter().map(|entry| entry.0).collect())
}

/// Drops the entries that are no later than what this database has, or may have forgotten.
pub async fn keep_news(db: &PgPool, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    let select = query_scalar(
        "SELECT e.at > coalesce(j.at, now() - make_interval(days => $2))
         FROM ROWS FROM (jsonb_to_recordset($1) AS (kind text, id bigint, at timestamptz))
             WITH ORDINALITY AS e (kind, id, at, place)
         LEFT JOIN journal j USING (kind, id) ORDER BY place",
    );
    let mut is_news = select.bind(Json(&entries)).bind(DAYS).fetch_all(db).await?.into_iter();
    entries.retain(|_| is_news.next().unwrap_or(false));
    Ok(entries)
}

/// Gives a subject the time of the entry that it was restored from. Another region may yet bring a
/// later one.
pub async fn backdate(tx: &mut PgConnection, entry: &Entry) -> Result<()> {
    let update = query(
        "UPDATE journal SET at = ($1 ->> 'at')::timestamptz
         WHERE kind = $1 ->> 'kind' AND id = ($1 ->> 'id')::bigint",
    );
    update.bind(Json(entry)).execute(tx).await.map(drop)
}

/// The database's time, if some region has reported before and none has in the last minute.
pub async fn now_if_regions_are_silent(db: &PgPool) -> Result<Option<Timestamp>> {
    let select = query_scalar(
        "SELECT to_json(now()) FROM locations WHERE org_id IS NULL
         HAVING max(agent_seen_at) < now() - interval '1 minute'",
    );
    Ok(select.fetch_optional(db).await?.map(|now: Json<Timestamp>| now.0))
}

pub async fn has_agreed_since(db: &PgPool, time: Timestamp) -> Result<bool> {
    let select = query_scalar(
        "SELECT EXISTS (SELECT FROM locations WHERE org_id IS NULL AND agreed_at > $1::timestamptz)",
    );
    select.bind(time.to_string()).fetch_one(db).await
}

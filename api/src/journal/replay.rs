//! Brings a restored account, organisation or location up to its entry in the journal.

use jiff::Timestamp;
use sqlx::types::Json;
use sqlx::{PgConnection, query, query_as, query_scalar};

use super::entry::{Account, Entry, Org, Subject};
use super::store;
use crate::access::OrgId;
use crate::billing::closing;
use crate::wakeups::Wakeup;
use crate::{Api, Error, accounts, audit, orgs};

/// Applies an entry, unless the backup is from before its subject was made.
pub async fn apply(api: &Api, entry: &Entry) -> Result<(), Error> {
    let mut tx = api.db.begin().await?;
    let restored = match &entry.subject {
        Subject::User { created_at, account } => {
            restore_user(&mut tx, entry.id, *created_at, account.as_ref()).await?
        }
        Subject::Org(org) => restore_org(api, &mut tx, entry, org).await?,
        Subject::Location { name, org, agent_key } => {
            Wakeup::Location(entry.id).send(&mut *tx).await?;
            let update = query_as(
                "UPDATE locations SET agent_key = $4
                 WHERE id = $1 AND name = $2 AND org_id IS NOT DISTINCT FROM $3
                     AND removed_at IS NULL AND NOT EXISTS (SELECT FROM locations WHERE agent_key = $4)
                 RETURNING org_id, name",
            );
            let update = update.bind(entry.id).bind(name).bind(org).bind(agent_key);
            update.fetch_optional(&mut *tx).await?
        }
    };
    let Some((org, name)) = restored else { return Ok(()) };
    store::backdate(&mut tx, entry).await?;
    let done = audit::Entry::new("recovery.access_restored", &name);
    audit::record(&mut tx, org, "a restore of the service", done).await?;
    Ok(tx.commit().await?)
}

/// The audit log that is to tell of a subject, and the subject's name there.
type Restored = Option<(Option<OrgId>, String)>;

async fn restore_user(
    tx: &mut PgConnection,
    id: i64,
    created_at: Timestamp,
    account: Option<&Account>,
) -> Result<Restored, Error> {
    let lock = query_scalar(
        "SELECT email FROM users WHERE id = $1 AND created_at = $2::timestamptz FOR UPDATE",
    );
    let found = lock.bind(id).bind(created_at.to_string()).fetch_optional(&mut *tx).await?;
    let Some(email) = found else { return Ok(None) };
    let Some(account) = account else {
        accounts::store::delete_user(tx, id).await?;
        return Ok(Some((None, email)));
    };
    for statement in [
        "WITH sessions AS (DELETE FROM sessions WHERE user_id = $1),
             changes AS (DELETE FROM email_changes WHERE user_id = $1),
             factor AS (DELETE FROM second_factors WHERE user_id = $1)
         UPDATE users SET password_hash = $2 ->> 'password_hash', staff = ($2 -> 'staff')::boolean
         WHERE id = $1",
        "UPDATE users SET email = $2 ->> 'email', former_emails = former_emails || email
         WHERE id = $1 AND NOT EXISTS (SELECT FROM users WHERE email = $2 ->> 'email')",
        "UPDATE users SET confirmed = ($2 -> 'confirmed')::boolean
         WHERE id = $1 AND email = $2 ->> 'email'",
        "INSERT INTO second_factors
         SELECT * FROM jsonb_populate_record(NULL::second_factors, nullif($2 -> 'second_factor', 'null'))
         WHERE user_id = $1",
    ] {
        query(statement).bind(id).bind(Json(account)).execute(&mut *tx).await?;
    }
    Ok(Some((None, email)))
}

async fn restore_org(
    api: &Api,
    tx: &mut PgConnection,
    entry: &Entry,
    org: &Org,
) -> Result<Restored, Error> {
    let lock = query_as(
        "SELECT id, name, deleted_at IS NOT NULL FROM orgs
         WHERE id = $1 AND created_at = $2::timestamptz AND removed_at IS NULL FOR NO KEY UPDATE",
    );
    let found: Option<(OrgId, String, bool)> =
        lock.bind(entry.id).bind(org.created_at.to_string()).fetch_optional(&mut *tx).await?;
    let Some((id, name, was_deleted)) = found else { return Ok(None) };
    // Its clusters are left to the comparison, which erases their secrets without using them.
    if org.deleted && !was_deleted {
        orgs::store::mark_deleted(tx, id).await?;
        closing::begin(tx, id).await?;
    }
    for statement in [
        "UPDATE orgs SET version = version + 1,
             jurisdictions = ARRAY(SELECT jsonb_array_elements_text($2 -> 'jurisdictions')),
             require_second_factor = ($2 -> 'require_second_factor')::boolean
         WHERE id = $1",
        "DELETE FROM invitations WHERE org_id = $1",
        "DELETE FROM api_keys WHERE org_id = $1 AND created_at < ($2 ->> 'at')::timestamptz
             AND (id, created_at) NOT IN (
                 SELECT (key ->> 0)::bigint, (key ->> 1)::timestamptz
                 FROM jsonb_array_elements($2 -> 'api_keys') key)",
        "DELETE FROM webhooks WHERE org_id = $1 AND created_at < ($2 ->> 'at')::timestamptz
             AND NOT $2 -> 'webhooks' ? id",
        "DELETE FROM members WHERE org_id = $1",
        // An owner whose account is lost gets one without a password, and resets that by mail.
        "WITH theirs AS (
             SELECT * FROM jsonb_to_recordset($2 -> 'members')
                 AS m (id bigint, created_at timestamptz, email text, role member_role)),
         kept AS (SELECT id, role FROM theirs JOIN users USING (id, created_at)),
         made AS (
             INSERT INTO users (email, confirmed)
             SELECT email, true FROM theirs WHERE role = 'owner' AND id NOT IN (SELECT id FROM kept)
             ON CONFLICT DO NOTHING RETURNING id)
         INSERT INTO members
         SELECT $1, id, role FROM kept UNION ALL SELECT $1, id, 'owner' FROM made",
        "WITH owners AS (SELECT user_id FROM members WHERE org_id = $1 AND role = 'owner')
         UPDATE orgs SET founder_id = (SELECT min(user_id) FROM owners)
         WHERE id = $1 AND NOT EXISTS (SELECT FROM owners WHERE user_id = founder_id)",
    ] {
        query(statement).bind(id).bind(Json(entry)).execute(&mut *tx).await?;
    }
    orgs::set_suspension(api, tx, id, orgs::BY_STAFF, org.suspension.as_deref()).await?;
    Ok(Some((Some(id), name)))
}

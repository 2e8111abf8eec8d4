use sqlx::{PgConnection, PgPool, Result, query, query_as, query_scalar};

use crate::access::Role;

/// `None` if the address is taken.
pub async fn insert_user(db: &mut PgConnection, email: &str, hash: &str) -> Result<Option<i64>> {
    query_scalar(
        "INSERT INTO users (email, password_hash) VALUES ($1, $2)
         ON CONFLICT DO NOTHING RETURNING id",
    )
    .bind(email)
    .bind(hash)
    .fetch_optional(db)
    .await
}

/// The user's id and password hash.
pub async fn find_user(db: &PgPool, email: &str) -> Result<Option<(i64, String)>> {
    query_as("SELECT id, password_hash FROM users WHERE email = $1")
        .bind(email)
        .fetch_optional(db)
        .await
}

/// `None` if the name is taken.
pub async fn insert_org(db: &mut PgConnection, name: &str) -> Result<Option<i64>> {
    query_scalar("INSERT INTO orgs (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id")
        .bind(name)
        .fetch_optional(db)
        .await
}

pub async fn insert_member(db: &mut PgConnection, org: i64, user: i64, role: Role) -> Result<()> {
    query("INSERT INTO members (org_id, user_id, role) VALUES ($1, $2, $3)")
        .bind(org)
        .bind(user)
        .bind(role)
        .execute(db)
        .await
        .map(drop)
}

/// Also clears away the user's expired sessions.
pub async fn insert_session(
    db: &mut PgConnection,
    user: i64,
    hash: &[u8],
    days: i32,
) -> Result<()> {
    query(
        "WITH expired AS (DELETE FROM sessions WHERE user_id = $1 AND expires_at < now())
         INSERT INTO sessions (user_id, token_hash, expires_at)
         VALUES ($1, $2, now() + make_interval(days => $3))",
    )
    .bind(user)
    .bind(hash)
    .bind(days)
    .execute(db)
    .await
    .map(drop)
}

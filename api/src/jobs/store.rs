use std::time::Duration;

use sqlx::{PgConnection, PgPool, Result, query, query_as};

#[derive(sqlx::FromRow)]
pub struct Claimed {
    pub id: String,
    pub secrets: Vec<u8>,
    /// With this one.
    pub attempts: i32,
}

pub async fn insert(tx: &mut PgConnection, id: &str, queue: &str, secrets: Vec<u8>) -> Result<()> {
    let insert = query("INSERT INTO jobs (id, queue, secrets) VALUES ($1, $2, $3)");
    insert.bind(id).bind(queue).bind(secrets).execute(tx).await.map(drop)
}

pub async fn claim(db: &PgPool, queue: &str, lease: Duration) -> Result<Option<Claimed>> {
    query_as(
        "UPDATE jobs SET attempts = attempts + 1, run_at = now() + $2
         WHERE id = (SELECT id FROM jobs WHERE queue = $1 AND run_at <= now()
                     ORDER BY run_at LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING id, secrets, attempts",
    )
    .bind(queue)
    .bind(lease)
    .fetch_optional(db)
    .await
}

pub async fn postpone(db: &PgPool, id: &str, pause: Duration) -> Result<()> {
    let update = query("UPDATE jobs SET run_at = now() + $2 WHERE id = $1");
    update.bind(id).bind(pause).execute(db).await.map(drop)
}

pub async fn delete(db: &PgPool, id: &str) -> Result<()> {
    query("DELETE FROM jobs WHERE id = $1").bind(id).execute(db).await.map(drop)
}

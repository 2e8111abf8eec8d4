//! The tables in the app's schema. None is ever dropped: clients' pending mutations depend on
//! `clients`, and a client sends its schema only once.

use crate::scope::{CLIENT_SCHEMAS_TABLE, CLIENTS_TABLE, MUTATIONS_TABLE};
use crate::{Client, Error, Scope, quote};

pub const MAX_SCHEMA_BYTES: usize = 4 << 20;
const MAX_SCHEMAS: i64 = 1000;
const MAX_TOTAL_SCHEMA_BYTES: i64 = 64 << 20;

/// The first two have the shape that Zero's server library writes.
const TABLES: [(&str, &str); 3] = [
    (
        CLIENTS_TABLE,
        r#""clientGroupID" text NOT NULL, "clientID" text NOT NULL,
           "lastMutationID" bigint NOT NULL, "userID" text,
           PRIMARY KEY ("clientGroupID", "clientID")"#,
    ),
    (
        MUTATIONS_TABLE,
        r#""clientGroupID" text NOT NULL, "clientID" text NOT NULL,
           "mutationID" bigint NOT NULL, result json NOT NULL,
           PRIMARY KEY ("clientGroupID", "clientID", "mutationID")"#,
    ),
    (
        CLIENT_SCHEMAS_TABLE,
        "hash bigint PRIMARY KEY, schema text NOT NULL, used_at timestamptz NOT NULL DEFAULT now()",
    ),
];

/// Creates what is missing. `IF NOT EXISTS` would demand the right to create even when nothing is.
pub async fn ensure(client: &mut Client, scope: &Scope) -> Result<(), Error> {
    let schema = scope.app_schema();
    let transaction = client.transaction().await?;
    // Two clusters may start on one database at once.
    transaction.execute("SELECT pg_advisory_xact_lock(hashtext('syncline'), 0)", &[]).await?;
    let query = "SELECT array(SELECT relname::text FROM pg_class WHERE relnamespace = n.oid) \
                 FROM pg_namespace n WHERE nspname = $1";
    let existing: Vec<String> = match transaction.query_opt(query, &[&schema]).await? {
        Some(row) => row.try_get(0)?,
        None => {
            let create = format!("CREATE SCHEMA {}", quote::identifier(&schema));
            transaction.batch_execute(&create).await?;
            Vec::new()
        }
    };
    for (name, columns) in TABLES {
        if !existing.iter().any(|table| table == name) {
            let create = format!("CREATE TABLE {} ({columns})", quote::qualified(&schema, name));
            transaction.batch_execute(&create).await?;
        }
    }
    Ok(transaction.commit().await?)
}

/// Stores a client schema, and evicts the least recently used ones beyond the table's limits.
pub async fn save_schema(
    client: &Client,
    scope: &Scope,
    hash: u64,
    json: &str,
) -> Result<(), Error> {
    let table = quote::qualified(&scope.app_schema(), CLIENT_SCHEMAS_TABLE);
    let insert = format!(
        "INSERT INTO {table} (hash, schema) VALUES ($1, $2) \
         ON CONFLICT (hash) DO UPDATE SET used_at = now()"
    );
    client.execute(&insert, &[&hash.cast_signed(), &json]).await?;
    let evict = format!(
        "DELETE FROM {table} WHERE hash IN (
           SELECT hash FROM (
             SELECT hash, count(*) OVER newer AS place, sum(octet_length(schema)) OVER newer AS bytes
             FROM {table} WINDOW newer AS (ORDER BY used_at DESC, hash)) ranked
           WHERE place > $1 OR bytes > $2)"
    );
    client.execute(&evict, &[&MAX_SCHEMAS, &MAX_TOTAL_SCHEMA_BYTES]).await?;
    Ok(())
}

pub async fn load_schema(
    client: &Client,
    scope: &Scope,
    hash: u64,
) -> Result<Option<String>, Error> {
    let table = quote::qualified(&scope.app_schema(), CLIENT_SCHEMAS_TABLE);
    let query = format!("UPDATE {table} SET used_at = now() WHERE hash = $1 RETURNING schema");
    let row = client.query_opt(&query, &[&hash.cast_signed()]).await?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

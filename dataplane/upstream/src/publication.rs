//! The cluster's own publication. It names each table, so that it never makes Postgres refuse
//! writes to one that has no replica identity. The customer's publications are never altered.

use tokio_postgres::error::SqlState;

use crate::catalog::Survey;
use crate::{Client, Error, Scope, quote};

/// Creates the publication, empty, or restores the options that the stream relies on.
pub async fn ensure(client: &Client, scope: &Scope) -> Result<(), Error> {
    let name = scope.own_publication();
    let mut options =
        "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
            .to_owned();
    let mut intact =
        "pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot".to_owned();
    if client.server_version() >= 180000 {
        options += ", publish_generated_columns = stored";
        intact += " AND pubgencols = 's'";
    }
    let query = format!("SELECT {intact} FROM pg_publication WHERE pubname = $1");
    let found = client.query_opt(&query, &[&name]).await?;
    let name = quote::identifier(&name);
    let statement = match found.map(|row| row.try_get(0)).transpose()? {
        Some(true) => return Ok(()),
        Some(false) => format!("ALTER PUBLICATION {name} SET ({options})"),
        None => format!("CREATE PUBLICATION {name} WITH ({options})"),
    };
    Ok(client.batch_execute(&statement).await?)
}

/// Removes the survey's leaving tables and adds its joining ones, each in its own transaction.
/// A table that has changed since is left for the next survey, as are those that other
/// transactions have locked, whose names it returns.
pub async fn update(client: &Client, scope: &Scope, survey: &Survey) -> Result<Vec<String>, Error> {
    let name = quote::identifier(&scope.own_publication());
    let drops = survey.leaving.iter().map(|table| ("DROP", table));
    let adds = survey.joining.iter().map(|table| ("ADD", &table.sql_name));
    // Waiting for this lock holds up no reads or writes. Autovacuum yields it after a second, so
    // the tables that were busy are given that long, after all the others have had their turn.
    let mut pending: Vec<_> = drops.chain(adds).collect();
    for patience in ["10ms", "1500ms"] {
        for (verb, table) in std::mem::take(&mut pending) {
            let statement = format!(
                "SET LOCAL lock_timeout = '{patience}'; \
                 ALTER PUBLICATION {name} {verb} TABLE ONLY {table}"
            );
            match client.batch_execute(&statement).await.map_err(Error::from) {
                Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                    pending.push((verb, table))
                }
                Err(error) if OVERTAKEN.iter().any(|state| error.is(state)) => {}
                outcome => outcome?,
            }
        }
    }
    Ok(pending.into_iter().map(|(_, table)| table.clone()).collect())
}

const OVERTAKEN: [SqlState; 5] = [
    SqlState::UNDEFINED_TABLE,
    SqlState::UNDEFINED_OBJECT,
    SqlState::INVALID_SCHEMA_NAME,
    SqlState::DUPLICATE_OBJECT,
    SqlState::UNIQUE_VIOLATION,
];

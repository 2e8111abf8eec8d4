//! Fetches the SQL of views. `pg_get_viewdef` locks a view's tables, so it cannot answer during a
//! migration. Each answer is therefore kept for as long as the view's stamp stays the same.

use std::collections::HashMap;

use tokio::sync::Mutex;
use tokio_postgres::SimpleQueryMessage;

use super::raw::{RawCatalog, View};
use super::read;
use crate::{Client, Error, Scope};

/// The SQL of views, by their oid and stamp.
pub type Known = HashMap<(u32, String), String>;

#[derive(Default)]
pub struct Viewdefs(Mutex<Known>);

/// The SQL of those of the catalog's views that can be had. It may read the catalog again.
pub async fn fetch(
    client: &Client,
    scope: &Scope,
    catalog: &mut RawCatalog,
) -> Result<Known, Error> {
    let mut known = client.viewdefs.0.lock().await;
    let missing = Vec::from_iter(
        catalog.views.iter().map(View::version).filter(|it| !known.contains_key(it)),
    );
    let mut fetched = Known::new();
    for version in missing {
        fetched.extend(ask(client, version.0).await?.map(|sql| (version, sql)));
    }
    // An answer belongs to a stamp only if the view still has that stamp afterwards.
    if !fetched.is_empty() {
        *catalog = read(client, scope).await?;
    }
    known.extend(fetched);
    known.retain(|version, _| catalog.views.iter().any(|view| view.version() == *version));
    Ok(known.clone())
}

/// `None` if one of the view's tables is locked, or the view was dropped meanwhile.
async fn ask(client: &Client, oid: u32) -> Result<Option<String>, Error> {
    let query =
        format!("SET LOCAL lock_timeout = '20ms'; SELECT pg_get_viewdef({oid}::oid, false)");
    let sql = |message: &SimpleQueryMessage| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        Some(row.try_get(0).ok()??.to_owned())
    };
    match client.simple_query(&query).await.map_err(Error::from) {
        Ok(messages) => Ok(messages.iter().find_map(sql)),
        Err(Error::Server(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

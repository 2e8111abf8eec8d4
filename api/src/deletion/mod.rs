//! Deletes organisations and locations, which reaches into the clusters and the billing in them.

pub mod orgs;
pub(crate) mod routes;
mod store;

use sqlx::PgConnection;
use syncline_model::advice;
use syncline_model::cluster::ClusterId;

use crate::access::{Caller, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::{Api, Error, clusters, locations};

/// Deletes a location whose clusters have been deleted. Those that it has not removed yet are
/// abandoned, which is the way out when the location is gone for good.
pub async fn delete_location(
    api: &Api,
    caller: &Caller,
    org: &str,
    name: &str,
) -> Result<(), Error> {
    let (mut change, org) = Change::in_org(api, caller, org, Role::Admin).await?;
    let location = locations::find_owned(&mut change.tx, Some(org.id), name).await?;
    for (id, name, deleted) in clusters::store::in_location(&mut change.tx, location.id).await? {
        if !deleted {
            return Err(Error::Conflict(format!(
                "The cluster `{name}` runs there, or is moving there. Delete or move it first, or \
                 remove this from its read locations."
            )));
        }
        abandon(api, &mut change.tx, location.id, &id).await?;
    }
    locations::store::remove(&mut change.tx, org.id, Some(location.id)).await?;
    change.commit(Entry::new("location.deleted", &location.name), ()).await
}

/// Gives up on a deleted cluster that its location will never remove, and says what is left to do.
async fn abandon(
    api: &Api,
    tx: &mut PgConnection,
    location: i64,
    id: &ClusterId,
) -> Result<(), Error> {
    let leftovers = format!(
        "Its location was deleted first. Stop whatever still runs there. Its slot keeps WAL until \
         the database's disk is full. {}\n{}",
        advice::RUN_CLEANUP,
        advice::cleanup(id),
    );
    clusters::finish_removal(api, tx, location, id, Some(leftovers)).await
}

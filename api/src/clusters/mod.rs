//! Organisations' clusters. An operation only records what should be; the location makes it so.

pub(crate) mod routes;
mod rules;
mod store;
mod types;

use syncline_model::cluster::{ClusterId, ClusterSecrets};

pub use types::*;

use crate::access::{Caller, OrgId, Role};
use crate::keyring::Sealed;
use crate::{Api, Error, locations, names};

pub async fn create(
    api: &Api,
    caller: &Caller,
    org: &str,
    request: NewCluster,
) -> Result<Cluster, Error> {
    let org = caller.require(api, org, Role::Developer).await?;
    let new = rules::new_cluster(request, api.check_upstream)?;
    let Some(location) = locations::store::find(&api.db, &new.location).await? else {
        let known = locations::store::list(&api.db).await?;
        let known: Vec<_> = known.into_iter().map(|location| location.name).collect();
        return Err(Error::invalid("location", format!("use one of: {}", known.join(", "))));
    };
    let id = rules::random_id();
    let secrets = api.keyring.seal(&secrets_row(&id), &new.secrets)?;

    let mut tx = api.db.begin().await?;
    if !store::insert(&mut tx, &id, org, location, &new, &secrets).await? {
        return Err(Error::Conflict(format!(
            "A cluster named `{}` exists or is still being deleted. Choose another name.",
            new.name
        )));
    }
    store::publish(&mut tx, &id, location).await?;
    let cluster = store::get(&mut tx, &id).await?;
    tx.commit().await?;
    Ok(cluster)
}

pub async fn list(api: &Api, caller: &Caller, org: &str) -> Result<ClusterList, Error> {
    let org = caller.require(api, org, Role::Viewer).await?;
    let items = store::list(&api.db, org).await?;
    Ok(ClusterList { items, leftovers: store::leftovers(&api.db, org).await? })
}

pub async fn get(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let (org, name) = resolve(api, caller, at, Role::Viewer).await?;
    if let Some(cluster) = store::find(&api.db, org, &name).await? {
        return Ok(cluster);
    }
    let leftovers = store::leftovers(&api.db, org).await?.into_iter().find(|l| l.name == name);
    Err(leftovers.map_or_else(not_found, |leftovers| Error::Gone(leftovers.detail)))
}

/// A change that changes nothing keeps the generation, so nothing restarts.
pub async fn update(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    change: ClusterChange,
) -> Result<Cluster, Error> {
    let (org, name) = resolve(api, caller, at, Role::Developer).await?;
    let mut tx = api.db.begin().await?;
    let current = store::lock(&mut tx, org, &name).await?.ok_or_else(not_found)?;
    if current.deleted {
        return Err(Error::Conflict("This cluster is being deleted.".into()));
    }
    let (spec, secrets) = rules::changed(&current.spec, change, api.check_upstream)?;
    let old_secrets = open_secrets(api, &current.id, current.secrets);
    let secrets = secrets.filter(|new| Some(new) != old_secrets.as_ref());
    if spec != current.spec || secrets.is_some() {
        let sealed = secrets.map(|new| api.keyring.seal(&secrets_row(&current.id), &new));
        store::update(&mut tx, &current.id, &spec, sealed.transpose()?).await?;
        store::publish(&mut tx, &current.id, current.location_id).await?;
    }
    let cluster = store::get(&mut tx, &current.id).await?;
    tx.commit().await?;
    Ok(cluster)
}

/// Leaves a tombstone. The cluster is listed until its location has removed it.
pub async fn delete(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let (org, name) = resolve(api, caller, at, Role::Admin).await?;
    let mut tx = api.db.begin().await?;
    let current = store::lock(&mut tx, org, &name).await?.ok_or_else(not_found)?;
    if !current.deleted {
        store::mark_deleted(&mut tx, &current.id).await?;
        store::publish(&mut tx, &current.id, current.location_id).await?;
    }
    let cluster = store::get(&mut tx, &current.id).await?;
    tx.commit().await?;
    Ok(cluster)
}

pub(crate) fn open_secrets(api: &Api, id: &ClusterId, sealed: Sealed) -> Option<ClusterSecrets> {
    api.keyring.open(&secrets_row(id), sealed)
}

fn secrets_row(id: &ClusterId) -> String {
    format!("clusters/{id}")
}

async fn resolve(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    needed: Role,
) -> Result<(OrgId, String), Error> {
    let org = caller.require(api, &at.org, needed).await?;
    Ok((org, names::normalise(&at.name).map_err(|_| not_found())?))
}

fn not_found() -> Error {
    Error::NotFound("The organisation has no cluster of this name.".into())
}

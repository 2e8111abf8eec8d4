//! Recovery from a restore of the control plane's database.
//!
//! Each location keeps a receipt for the last revision that it heard, and a record of each cluster.
//! A receipt that this database never gave leads to a [`comparison`]. A cluster that differs is
//! then held as its location has it, until the staff adopt that version, remove the cluster or
//! revert it.

mod adoption;
pub(crate) mod comparison;
pub(crate) mod routes;
pub(crate) mod snapshot;
mod store;

use serde_json::json;
use sqlx::PgConnection;
pub use syncline_model::rest::recovery::{
    Adopted, Adoption, Difference, DifferenceKind, HeldLocation, Recovery, RefusedAdoption,
};

use crate::access::Caller;
use crate::audit::Entry;
use crate::change::Change;
use crate::{Api, Error, clusters, domains, events, revisions};
use snapshot::Snapshot;
use store::Held;

/// What the staff decide for a held cluster.
pub enum Decision {
    /// The location is right.
    Adopt(Adoption),
    /// The cluster is deleted.
    Remove,
    /// The restored database is right.
    Revert,
}

/// A held cluster as the location has it, and as the database does. At least one of them has it.
struct Versions {
    held: Held,
    theirs: Option<Snapshot>,
    ours: Option<Snapshot>,
}

impl Versions {
    fn kind(&self) -> DifferenceKind {
        let is_deleted = self.theirs.as_ref().is_none_or(|theirs| theirs.deleted);
        match self.ours {
            Some(_) if is_deleted => DifferenceKind::Deleted,
            Some(_) => DifferenceKind::Changed,
            None if is_deleted || self.held.removing => DifferenceKind::Removing,
            None => DifferenceKind::Created,
        }
    }

    fn either(&self) -> Option<&Snapshot> {
        self.ours.as_ref().or(self.theirs.as_ref())
    }

    fn fields(&self) -> Vec<String> {
        match (&self.theirs, &self.ours) {
            (Some(theirs), Some(ours)) if !theirs.deleted => theirs.fields_changed_from(ours),
            _ => Vec::new(),
        }
    }
}

/// Lists the differences. Deletions come first because they free names, and a move's new half
/// follows the cluster that it belongs to.
pub async fn list(api: &Api, caller: &Caller) -> Result<Recovery, Error> {
    caller.require_staff()?;
    let db = &mut *api.db.acquire().await?;
    let all = store::list(&mut *db).await?;
    let mut differences = Vec::new();
    for versions in open(api, db, all).await? {
        let Some(cluster) = versions.either() else { continue };
        let is_lost =
            versions.ours.is_none() && store::find_org(&mut *db, &cluster.org).await?.is_none();
        let difference = Difference {
            id: versions.held.id,
            kind: versions.kind(),
            location: versions.held.location.clone(),
            cluster: cluster.id.clone(),
            name: cluster.name.clone(),
            org: cluster.org.name.clone(),
            lost_owner: is_lost.then(|| cluster.org.owner.clone().unwrap_or_default()),
            fields: versions.fields(),
            created_at: cluster.created_at,
        };
        differences.push(((difference.kind, cluster.placed_at, difference.id), difference));
    }
    differences.sort_by_key(|(order, _)| *order);
    Ok(Recovery {
        held_locations: store::held_locations(db).await?,
        differences: differences.into_iter().map(|(_, difference)| difference).collect(),
    })
}

/// Adopts every difference that needs no further choice, each in a change of its own.
pub async fn adopt_all(api: &Api, caller: &Caller) -> Result<Adopted, Error> {
    // A key names one change. Repeating this is harmless without one.
    let caller = &caller.without_idempotency();
    let mut outcome = Adopted::default();
    let differences = list(api, caller).await?.differences;
    for Difference { id, .. } in
        differences.into_iter().filter(|it| it.kind != DifferenceKind::Removing)
    {
        match decide(api, caller, id, Decision::Adopt(Adoption::default())).await {
            Ok(()) => outcome.adopted += 1,
            Err(error @ (Error::Conflict(_) | Error::Invalid(_) | Error::NotFound(_))) => {
                outcome.refused.push(RefusedAdoption { id, reason: error.to_string() });
            }
            Err(error) => return Err(error),
        }
    }
    Ok(outcome)
}

/// Settles one difference, which ends the cluster's hold.
pub async fn decide(api: &Api, caller: &Caller, id: i64, decision: Decision) -> Result<(), Error> {
    let mut change = Change::by_staff(api, caller).await?;
    let location = find(api, &mut change.tx, id).await?.held.location_id;
    store::lock_comparison(&mut change.tx, location).await?;
    if let Some(ours) = find(api, &mut change.tx, id).await?.ours {
        let org = store::find_org(&mut *change.tx, &ours.org).await?.ok_or_else(not_found)?;
        change.enter(org).await?;
        clusters::store::lock(&mut change.tx, org, &ours.name).await?;
    }
    // Whoever held a lock before may have changed either version.
    let versions = find(api, &mut change.tx, id).await?;
    let (kind, cluster) = (versions.kind(), versions.either().ok_or_else(not_found)?);
    let action = match (decision, kind) {
        (_, DifferenceKind::Removing) => {
            return Err(Error::Conflict("Its location is removing this cluster.".into()));
        }
        (Decision::Adopt(_), DifferenceKind::Deleted) | (Decision::Remove, _) => {
            remove(api, &mut change.tx, &versions).await?;
            "recovery.removed"
        }
        (Decision::Adopt(adoption), _) => {
            adoption::adopt(&mut change, &versions, adoption).await?;
            let message = "Its settings were recovered from its location, after a restore.";
            resume(&mut change.tx, &versions, message).await?;
            "recovery.adopted"
        }
        (Decision::Revert, DifferenceKind::Created) => {
            let why = "The backup has no such cluster to revert to. Adopt it or remove it.";
            return Err(Error::Conflict(why.into()));
        }
        (Decision::Revert, _) if store::is_deleted(&mut change.tx, &cluster.org).await? => {
            let why = "Its organisation was deleted after the backup. Remove the cluster.";
            return Err(Error::Conflict(why.into()));
        }
        (Decision::Revert, _) => {
            let message = "It was returned to the settings in the service's backup.";
            resume(&mut change.tx, &versions, message).await?;
            "recovery.reverted"
        }
    };
    let details = json!({"id": cluster.id, "kind": kind, "fields": versions.fields()});
    change.commit(Entry::new(action, &cluster.name).with(details), ()).await
}

/// Deletes a held cluster. Its location cleans its database, with the secrets that it uses now.
async fn remove(api: &Api, tx: &mut PgConnection, versions: &Versions) -> Result<(), Error> {
    let Held { id, cluster, location_id, .. } = &versions.held;
    if versions.ours.is_none() {
        let revision = revisions::next(tx, *location_id).await?;
        return Ok(store::set_removal(tx, *id, revision).await?);
    }
    match store::new_half(tx, cluster).await? {
        Some(heir) => domains::store::hand_over(tx, cluster, &heir).await?,
        None => drop(domains::store::set(tx, cluster, &[]).await?),
    }
    clusters::store::mark_deleted(tx, cluster).await?;
    match &versions.theirs {
        Some(theirs) => {
            adoption::copy_settings(api, tx, theirs).await?;
            resume(tx, versions, "Deleted, after a restore.").await
        }
        // The location is done with it, so the secrets that the backup brought back go unused.
        None => {
            store::settle(tx, *location_id, cluster, 0).await?;
            let peers = revisions::lock_peers(tx, &[cluster.as_str()]).await?;
            revisions::publish_each(tx, peers).await?;
            clusters::finish_removal(api, tx, *location_id, cluster, None).await
        }
    }
}

/// Ends the hold, and sends the location the cluster's row as its next generation.
async fn resume(tx: &mut PgConnection, versions: &Versions, message: &str) -> Result<(), Error> {
    let Held { cluster, location_id, .. } = &versions.held;
    let generation = versions.theirs.as_ref().map_or(0, |theirs| theirs.generation);
    store::settle(tx, *location_id, cluster, generation).await?;
    events::add(tx, cluster, "recovered", message).await?;
    let mut places = revisions::lock_peers(tx, &[cluster.as_str()]).await?;
    places.push((*location_id, cluster.clone()));
    Ok(revisions::publish_each(tx, places).await?)
}

async fn find(api: &Api, tx: &mut PgConnection, id: i64) -> Result<Versions, Error> {
    let held = store::find(tx, id).await?.ok_or_else(not_found)?;
    open(api, tx, vec![held]).await?.pop().ok_or_else(not_found)
}

async fn open(api: &Api, db: &mut PgConnection, all: Vec<Held>) -> Result<Vec<Versions>, Error> {
    let ids = all.iter().map(|held| held.cluster.as_str()).collect();
    let mut rows = snapshot::of(api, db, ids).await?;
    let versions = |held: Held| {
        let theirs = held.open(api);
        if held.record.is_some() && theirs.is_none() {
            return Err(Error::Conflict(format!(
                "None of the encryption keys opens the record of the cluster {}. Add the key that \
                 was in use when it was held to SYNCLINE_ENCRYPTION_KEYS.",
                held.cluster
            )));
        }
        let is_here = rows.get(&held.cluster).is_some_and(|row| row.location == held.location_id);
        let ours = if is_here { rows.remove(&held.cluster) } else { None };
        Ok(Versions { held, theirs, ours })
    };
    all.into_iter().map(versions).collect()
}

fn not_found() -> Error {
    Error::NotFound("No difference has this id. It may have been settled.".into())
}

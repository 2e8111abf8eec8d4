//! Writes a location's version of a cluster into the database.

use sqlx::PgConnection;
use syncline_model::cluster::{ClusterId, ClusterSpec, Home, Peer};

use super::snapshot::{self, Snapshot};
use super::{Adoption, Versions, not_found, store};
use crate::access::OrgId;
use crate::change::Change;
use crate::keyring::Table;
use crate::{Api, Error, clusters, domains, names, orgs};

/// Quotas are not checked, because the cluster is running already.
pub(super) async fn adopt(
    change: &mut Change<'_>,
    versions: &Versions,
    adoption: Adoption,
) -> Result<(), Error> {
    let (api, theirs) = (change.api, versions.theirs.as_ref().ok_or_else(not_found)?);
    let identity = &versions.ours.as_ref().unwrap_or(theirs).org;
    let org = match (store::find_org(&mut *change.tx, identity).await?, adoption.org) {
        (Some(org), None) => org,
        (Some(_), Some(_)) => {
            return Err(Error::invalid(
                "org",
                "leave it out, since the cluster's own still exists",
            ));
        }
        (None, name) => successor(&mut change.tx, theirs, name).await?,
    };
    if versions.held.location_org.is_some_and(|owner| owner != org) {
        return Err(Error::invalid(
            "org",
            "name the organisation that owns the cluster's location",
        ));
    }
    change.enter(org).await?;
    let tx = &mut *change.tx;
    let is_suspended = check_org(tx, org, theirs).await?;
    require_home(api, tx, theirs).await?;
    let twin_of = match &versions.ours {
        Some(ours) => ours.twin_of.clone(),
        None => insert(api, tx, (org, versions.held.location_id), theirs).await?,
    };
    copy_settings(api, tx, theirs).await?;
    store::restore_row(tx, theirs).await?;
    store::delete_former_read_locations(tx, theirs).await?;
    // The suspension that stopped it was lost, and it must not start because of that.
    if theirs.suspended && !is_suspended {
        let spec = ClusterSpec { paused: true, ..theirs.spec.clone() };
        clusters::store::update(tx, &theirs.id, &spec, None).await?;
    }
    if twin_of.is_none() {
        let names: Vec<_> = theirs.spec.domains.iter().map(|domain| &*domain.name).collect();
        domains::store::set(tx, &theirs.id, &names).await?;
        store::restore_proofs(tx, theirs).await?;
    }
    Ok(())
}

pub(super) async fn copy_settings(
    api: &Api,
    tx: &mut PgConnection,
    theirs: &Snapshot,
) -> Result<(), Error> {
    let rest = (&theirs.upgrades, seal_secrets(api, theirs)?);
    Ok(clusters::store::update(tx, &theirs.id, &theirs.spec, Some(rest)).await?)
}

fn seal_secrets(api: &Api, theirs: &Snapshot) -> Result<Vec<u8>, Error> {
    api.config.keyring.seal(Table::Clusters, theirs.id.as_str(), &theirs.settings().secrets)
}

/// The organisation that takes a lost one's cluster. A name alone is never trusted, since anyone
/// may have signed up with it after the restore.
async fn successor(
    tx: &mut PgConnection,
    theirs: &Snapshot,
    name: Option<String>,
) -> Result<OrgId, Error> {
    let Some(name) = name else {
        let lost = &theirs.org.name;
        let detail =
            format!("`{lost}` is not in the backup; have its owner sign up again, and name theirs");
        return Err(Error::invalid("org", detail));
    };
    let found = orgs::store::find(tx, &names::normalise(&name).unwrap_or_default()).await?;
    found.ok_or_else(|| Error::invalid("org", "no organisation has this name"))
}

/// Refuses an organisation whose state would stop the cluster. Returns whether it is suspended.
async fn check_org(tx: &mut PgConnection, org: OrgId, theirs: &Snapshot) -> Result<bool, Error> {
    let org = orgs::store::get(tx, org).await?;
    if org.deleting {
        return Err(Error::Conflict("Its organisation is being deleted. Remove it.".into()));
    }
    if org.suspension.is_some() && !theirs.suspended && !theirs.spec.paused {
        let why = "Its organisation is suspended, so adopting would pause it. Lift the suspension \
                   first, or revert or remove the cluster.";
        return Err(Error::Conflict(why.into()));
    }
    Ok(org.suspension.is_some())
}

/// Refuses a read location whose cluster is missing or deleted.
async fn require_home(api: &Api, tx: &mut PgConnection, theirs: &Snapshot) -> Result<(), Error> {
    let Some(Home { peer: Peer { cluster, .. }, .. }) = &theirs.spec.peers.home else {
        return Ok(());
    };
    match snapshot::of(api, tx, vec![cluster.as_str()]).await?.remove(cluster) {
        Some(home) if !home.deleted => Ok(()),
        _ => Err(Error::Conflict(format!(
            "This is a read location of the cluster {cluster}. Adopt that first, or remove this."
        ))),
    }
}

/// Gives a cluster that was created after the backup its row. Returns the cluster that it is a read
/// location of, or the new half of if that move is still under way.
async fn insert(
    api: &Api,
    tx: &mut PgConnection,
    (org, location): (OrgId, i64),
    theirs: &Snapshot,
) -> Result<Option<ClusterId>, Error> {
    if !store::known(tx, &[theirs.id.as_str()]).await?.is_empty() {
        return Err(Error::Conflict("Another location has this cluster. Remove this copy.".into()));
    }
    clusters::store::lock(tx, org, &theirs.name).await?;
    let mut twin_of = None;
    if let Some(home) = &theirs.spec.peers.home {
        twin_of = Some(home.peer.cluster.clone());
    } else if let Some(old) = &theirs.twin_of {
        let holder = snapshot::of(api, &mut *tx, vec![old.as_str()]).await?.remove(old);
        if holder.is_none() && store::is_held(tx, old).await? {
            let why = format!("This is the new half of a move. Settle the cluster {old} first.");
            return Err(Error::Conflict(why));
        }
        if let Some(other) = store::new_half(tx, old).await? {
            let why = format!("Its cluster has another new half, {other}. Remove one of the two.");
            return Err(Error::Conflict(why));
        }
        twin_of = holder.map(|holder| holder.id);
    }
    let row = clusters::store::NewRow {
        id: &theirs.id,
        org,
        name: &theirs.name,
        location,
        twin_of: twin_of.as_ref(),
        is_read_location: theirs.spec.is_read_location(),
        settings: &theirs.settings(),
        secrets: seal_secrets(api, theirs)?,
        release: theirs.spec.release.clone(),
    };
    if !clusters::store::insert(tx, row).await? {
        return Err(Error::Conflict(format!(
            "Another cluster is named `{}`. Adopt that one's deletion first, or have it deleted.",
            theirs.name
        )));
    }
    Ok(twin_of)
}

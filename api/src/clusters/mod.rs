//! Organisations' clusters. An operation only records what should be; the location makes it so.

mod apply;
mod diagnostics;
pub(crate) mod expiry;
mod moves;
mod read_locations;
pub(crate) mod routes;
pub(crate) mod rules;
mod settings;
pub(crate) mod status;
pub(crate) mod store;
mod trial;
mod types;
mod upgrades;

use jiff::SignedDuration;
use serde_json::json;
use sqlx::{PgConnection, PgExecutor};
use syncline_model::cluster::{ClusterId, ClusterSecrets, ClusterSpec};

pub use apply::{Applied, ApplyOptions, apply};
pub(crate) use diagnostics::ask;
pub use diagnostics::{InspectorPassword, inspector_password, logs, metrics};
pub use expiry::keep;
pub use moves::{cancel_move, finish_move};
pub use settings::update;
pub use types::*;
pub use upgrades::{UpgradeSetting, update_all};

use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::domains::DomainList;
use crate::events::ClusterEvent;
use crate::keyring::Table;
use crate::locations::Location;
use crate::mailer::Mail;
use crate::page::{Page, Paging};
use crate::{
    Api, Error, domains, events, locations, mail, names, orgs, quotas, releases, revisions,
};

pub async fn create(
    api: &Api,
    caller: &Caller,
    org: &str,
    request: NewCluster,
) -> Result<Cluster, Error> {
    let (change, org) = Change::in_org(api, caller, org, Role::Developer).await?;
    add(change, caller, org.id, request, None).await
}

/// Creates a cluster, which is temporary if it has a lifetime.
async fn add(
    mut change: Change<'_>,
    caller: &Caller,
    org: OrgId,
    mut request: NewCluster,
    lifetime: Option<SignedDuration>,
) -> Result<Cluster, Error> {
    let api = change.api;
    orgs::require_active(&orgs::store::get(&mut *change.tx, org).await?)?;
    let wanted = request.0.read_locations.take();
    let location = resolve_location(&mut change.tx, org, request.0.location.as_deref()).await?;
    let (name, new) = rules::new_cluster(request, &location, api.config.parsers)?;
    let id = rules::random_id();
    let row = store::NewRow {
        id: &id,
        org,
        name: &name,
        location: location.id,
        twin_of: None,
        is_read_location: false,
        settings: &new,
        secrets: api.config.keyring.seal(Table::Clusters, id.as_str(), &new.secrets)?,
        release: releases::choose(&mut change.tx, &new.upgrades, &location).await?,
    };
    if !store::insert(&mut change.tx, row).await? {
        return Err(Error::Conflict(format!(
            "A cluster named `{name}` exists or is still being deleted. Choose another name."
        )));
    }
    domains::track(&mut change.tx, &id, &new.spec).await?;
    let mut details = json!({"id": id, "location": location.name});
    if wanted.is_some() {
        let cluster = store::get(&mut change.tx, &id).await?;
        let home = read_locations::Home { org, cluster: &cluster, old: &new, new: &new };
        let changes = read_locations::revise(api, &mut change.tx, home, wanted).await?;
        changes.describe(&mut details);
    }
    if lifetime.is_some() {
        details["expires_at"] = json!(store::expiry::start(&mut change.tx, &id, lifetime).await?);
    }
    let entry = Entry::new("cluster.created", &name).with(details);
    publish(change, caller, &id, ("created", "Created"), entry).await
}

/// Lists the clusters by name: all of them, or those that a search finds.
pub async fn list(
    api: &Api,
    caller: &Caller,
    org: &str,
    search: &str,
    paging: Paging,
) -> Result<ClusterList, Error> {
    let org = caller.require(api, org, Role::Viewer).await?;
    // Postgres refuses a NUL. No name has a space, so that finds nothing either.
    let search = search.trim().to_ascii_lowercase().replace('\0', " ");
    let page = store::list(&api.db, org.id, &search, paging.keyset()?).await?;
    let leftovers = store::leftovers(&api.db, org.id, None).await?;
    Ok(ClusterList { items: page.items, next_cursor: page.next_cursor, leftovers })
}

pub async fn get(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let org = caller.require(api, &at.org, Role::Viewer).await?;
    let name = names::normalise(&at.name).unwrap_or_default();
    if let Some(cluster) = store::find(&api.db, org.id, &name).await? {
        return Ok(cluster);
    }
    let leftovers = store::leftovers(&api.db, org.id, Some(&name)).await?.into_iter().next();
    Err(leftovers.map_or_else(not_found, |leftovers| Error::Gone(leftovers.detail)))
}

/// Lists a cluster's events, newest first.
pub async fn list_events(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    paging: Paging,
) -> Result<Page<ClusterEvent>, Error> {
    let org = caller.require(api, &at.org, Role::Viewer).await?;
    let cluster = find(&api.db, org.id, &at.name).await?;
    Ok(events::list(&api.db, &cluster.id, paging.keyset()?).await?)
}

pub async fn list_domains(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
) -> Result<DomainList, Error> {
    let org = caller.require(api, &at.org, Role::Viewer).await?;
    domains::list(api, &find(&api.db, org.id, &at.name).await?.id).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Stops the cluster, and drops its slot and publication.
    Pause,
    /// Starts it with a fresh copy.
    Resume,
    /// Copies every table again, while the old copy is served.
    Resync,
}

pub async fn act(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    action: Action,
) -> Result<Cluster, Error> {
    let (mut change, org, cluster) = begin(api, caller, at, Role::Developer).await?;
    require_present(&cluster)?;
    if action != Action::Pause {
        orgs::require_active(&orgs::store::get(&mut *change.tx, org).await?)?;
    }
    let (audited, event) = match action {
        Action::Pause => ("cluster.paused", ("pausing", "Pause asked for")),
        Action::Resume => ("cluster.resumed", ("resuming", "Resumed")),
        Action::Resync if cluster.spec.paused => {
            return Err(Error::Conflict("This cluster is paused. Resuming copies afresh.".into()));
        }
        Action::Resync => ("cluster.resynced", ("resyncing", "Resync asked for")),
    };
    let paused = action == Action::Pause;
    if action != Action::Resync && paused == cluster.spec.paused {
        return change.commit_unchanged(cluster).await;
    }
    let read_locations = cluster.read_locations.iter().filter(|_| action != Action::Resync);
    for half in cluster.halves().chain(read_locations) {
        let resyncs = half.spec.resyncs.wrapping_add((action == Action::Resync).into());
        let spec = ClusterSpec { paused, resyncs, ..half.spec.clone() };
        store::update(&mut change.tx, &half.id, &spec, None).await?;
    }
    publish(change, caller, &cluster.id, event, Entry::new(audited, &cluster.name)).await
}

/// Marks a cluster as deleted. It is listed until its location has removed it. A developer may
/// delete a temporary one, so a pipeline needs no key that could delete any other.
pub async fn delete(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let needed = |it: &Cluster| if it.expires_at.is_some() { Role::Developer } else { Role::Admin };
    let (mut change, _, cluster) = begin_as(api, caller, at, Role::Developer, needed).await?;
    if require_present(&cluster).is_err() {
        return change.commit_unchanged(cluster).await;
    }
    for half in cluster.halves() {
        store::mark_deleted(&mut change.tx, &half.id).await?;
    }
    let entry = Entry::new("cluster.deleted", &cluster.name);
    publish(change, caller, &cluster.id, ("deleting", "Deleted"), entry).await
}

/// Ends a deletion. If the database could not be cleaned, the admins are told what to run.
pub(crate) async fn finish_removal(
    api: &Api,
    tx: &mut PgConnection,
    location: i64,
    id: &ClusterId,
    leftovers: Option<String>,
) -> Result<(), Error> {
    let removed = store::mark_removed(tx, location, id, leftovers.as_deref()).await?;
    let Some(store::Removed { org_id: org, name, was_twin, was_read_location }) = removed else {
        return Ok(());
    };
    if was_read_location {
        let message = match leftovers {
            None => "Its replicas are erased.",
            Some(_) => "It gets no more rows, but has not confirmed that its replicas are erased.",
        };
        return Ok(events::add(tx, id, "read_location_removed", message).await?);
    }
    let Some(body) = leftovers else { return Ok(()) };
    let culprit = if was_twin { "Moving the" } else { "The deleted" };
    let subject = format!("{culprit} cluster {name} left something in its database");
    mail::queue_for_org(api, tx, org, Mail { subject, body }).await
}

pub(crate) async fn find(
    db: impl PgExecutor<'_>,
    org: OrgId,
    name: &str,
) -> Result<Cluster, Error> {
    store::find(db, org, &names::normalise(name).unwrap_or_default()).await?.ok_or_else(not_found)
}

pub(crate) fn open_secrets(api: &Api, id: &ClusterId, sealed: Vec<u8>) -> Option<ClusterSecrets> {
    api.config.keyring.open(Table::Clusters, id.as_str(), sealed)
}

async fn begin<'a>(
    api: &'a Api,
    caller: &'a Caller,
    at: &ClusterName,
    needed: Role,
) -> Result<(Change<'a>, OrgId, Cluster), Error> {
    begin_as(api, caller, at, needed, |_| needed).await
}

/// Begins a change that needs the role `least`, and more for some clusters.
async fn begin_as<'a>(
    api: &'a Api,
    caller: &'a Caller,
    at: &ClusterName,
    least: Role,
    needed: impl FnOnce(&Cluster) -> Role,
) -> Result<(Change<'a>, OrgId, Cluster), Error> {
    let (mut change, org) = Change::in_org(api, caller, &at.org, least).await?;
    store::lock(&mut change.tx, org.id, &names::normalise(&at.name).unwrap_or_default()).await?;
    let cluster = find(&mut *change.tx, org.id, &at.name).await?;
    org.require(needed(&cluster))?;
    require_not_held(&cluster)?;
    change.check_version(&cluster.version())?;
    Ok((change, org.id, cluster))
}

/// Commits the change as the next generation of the cluster, and of its new half.
async fn publish(
    mut change: Change<'_>,
    caller: &Caller,
    id: &ClusterId,
    (kind, what): (&str, &str),
    entry: Entry,
) -> Result<Cluster, Error> {
    quotas::admit_cluster(change.api, &mut change.tx, id).await?;
    events::add(&mut change.tx, id, kind, &format!("{what} by {}.", caller.actor())).await?;
    revisions::publish(&mut change.tx, id).await?;
    let cluster = store::get(&mut change.tx, id).await?;
    change.commit(entry, cluster).await
}

pub(crate) async fn resolve_location(
    tx: &mut PgConnection,
    org: OrgId,
    name: Option<&str>,
) -> Result<Location, Error> {
    let name = names::normalise(name.unwrap_or_default()).unwrap_or_default();
    let why = match locations::store::find(&mut *tx, Some(org), &name).await? {
        Some(location) if location.allowed => return Ok(location),
        Some(location) => format!("the organisation does not allow `{}`; ", location.jurisdiction),
        None => String::new(),
    };
    let choices = match locations::store::suggestions(tx, org).await?.join(", ") {
        none if none.is_empty() => "no location is open to the organisation".into(),
        names => format!("use one of: {names}"),
    };
    Err(Error::invalid("location", why + &choices))
}

fn not_found() -> Error {
    Error::NotFound("The organisation has no cluster of this name.".into())
}

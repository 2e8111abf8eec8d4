//! The places where clusters run: regions that staff manage, and customers' own.

mod install;
pub(crate) mod routes;
mod rules;
pub(crate) mod store;
mod types;

use serde_json::json;
use sqlx::PgConnection;
use syncline_model::agent::HEARTBEAT_SECONDS;
use syncline_model::location::LocationKind;

pub use types::*;

use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::error::FieldErrors;
use crate::page::{Page, Paging};
use crate::versions::is_older;
use crate::{Api, Error, names, orgs, quotas, revisions, statuses, token};

const MAX_LOCATIONS_PER_ORG: i64 = 100;
const ENROLMENT_HOURS: i32 = 24;
/// A location that has missed this many seconds of heartbeats counts as disconnected.
pub(crate) const SILENT_SECONDS: u64 = 4 * HEARTBEAT_SECONDS;

pub(crate) fn is_upgrade_due(agent_version: Option<&str>) -> bool {
    agent_version.is_some_and(|version| is_older(version, env!("CARGO_PKG_VERSION")))
}

/// A template from a location's chart, spelt as a stored one would be.
pub(crate) fn served_url_template(reported: &str) -> Option<String> {
    rules::url_template(reported, LocationKind::Customer).ok()
}

/// Lists the regions and, for an organisation, its own locations too.
pub async fn list(
    api: &Api,
    caller: &Caller,
    owner: Owner<'_>,
    paging: Paging,
) -> Result<Page<Location>, Error> {
    let org = match owner {
        Owner::Org(org) => Some(caller.require(api, org, Role::Viewer).await?.id),
        Owner::Service => caller.require_staff().map(|()| None)?,
    };
    let mut page = store::list(&api.db, org, paging.keyset()?).await?;
    page.items = page.items.into_iter().map(|location| with_url_command(api, location)).collect();
    Ok(page)
}

pub async fn create(
    api: &Api,
    caller: &Caller,
    owner: Owner<'_>,
    request: NewLocation,
) -> Result<Enrolling, Error> {
    let (mut change, org) = begin(api, caller, owner).await?;
    if let Some(org) = org {
        orgs::require_active(&orgs::store::get(&mut *change.tx, org).await?)?;
        quotas::admit_location(api, &mut change.tx, org).await?;
        if store::count(&mut change.tx, org).await? >= MAX_LOCATIONS_PER_ORG {
            return Err(Error::Conflict(format!(
                "The organisation has {MAX_LOCATIONS_PER_ORG} locations. Delete one."
            )));
        }
    }
    let kind = if org.is_some() { LocationKind::Customer } else { LocationKind::Region };
    let new = rules::new_location(request, kind)?;
    let is_taken = store::find(&mut *change.tx, org, &new.name).await?.is_some();
    if is_taken || !store::insert(&mut change.tx, org, kind, &new).await? {
        return Err(Error::Conflict(format!(
            "A location named `{}` exists. Choose another name.",
            new.name
        )));
    }
    let enrolling = await_agent(api, &mut change.tx, org, &new.name).await?;
    let entry =
        Entry::new("location.created", &new.name).with(json!({"jurisdiction": new.jurisdiction}));
    change.commit(entry, enrolling).await
}

/// Adds or updates one of the service's locations, for the command line. It is idempotent: an
/// existing location keeps its clusters and, until the new token is spent, its agent.
pub async fn register(
    api: &Api,
    kind: LocationKind,
    request: NewLocation,
) -> Result<Enrolling, Error> {
    let caller = Caller::command_line();
    let mut change = Change::by_staff(api, &caller).await?;
    let new = rules::new_location(request, kind)?;
    store::insert(&mut change.tx, None, kind, &new).await?;
    let old = find_owned(&mut change.tx, None, &new.name).await?;
    if old.jurisdiction != new.jurisdiction {
        let detail = format!("this location is in `{}`, and that cannot change", old.jurisdiction);
        return Err(Error::invalid("jurisdiction", detail));
    }
    if kind == LocationKind::Local {
        // The statuses are out of date, because a local location's clusters stopped with its last
        // run.
        statuses::forget(&mut change.tx, old.id).await?;
    }
    if old.url_template != new.url_template {
        revisions::publish_peers_of_location(&mut change.tx, old.id).await?;
    }
    store::update(&mut change.tx, old.id, &new.url_template, &new.outbound_addresses).await?;
    let enrolling = await_agent(api, &mut change.tx, None, &new.name).await?;
    change.commit(Entry::new("location.registered", &new.name), enrolling).await
}

pub async fn update(
    api: &Api,
    caller: &Caller,
    owner: Owner<'_>,
    name: &str,
    request: LocationChange,
) -> Result<Location, Error> {
    let (mut change, org) = begin(api, caller, owner).await?;
    let old = find_owned(&mut change.tx, org, name).await?;
    let mut url_template = old.wanted_url_template().to_owned();
    let (mut addresses, mut errors) = (old.outbound_addresses, FieldErrors::default());
    errors.set("url_template", &mut url_template, request.url_template, |text| {
        rules::url_template(&text, old.kind)
    });
    errors.set("outbound_addresses", &mut addresses, request.outbound_addresses, rules::addresses);
    errors.finish(())?;
    if old.url_template != url_template {
        revisions::publish_peers_of_location(&mut change.tx, old.id).await?;
    }
    store::update(&mut change.tx, old.id, &url_template, &addresses).await?;
    let location = with_url_command(api, find_owned(&mut change.tx, org, name).await?);
    let details = json!({"url_template": url_template, "outbound_addresses": addresses});
    change.commit(Entry::new("location.changed", &location.name).with(details), location).await
}

fn with_url_command(api: &Api, location: Location) -> Location {
    let is_own = location.kind == LocationKind::Customer;
    let url_command = install::url_command(&api.config, &location).filter(|_| is_own);
    Location { url_command, ..location }
}

/// Cuts the location's agent off at once, and makes a token for the next. Clusters keep running.
pub async fn replace_agent(
    api: &Api,
    caller: &Caller,
    owner: Owner<'_>,
    name: &str,
) -> Result<Enrolling, Error> {
    let (mut change, org) = begin(api, caller, owner).await?;
    let location = find_owned(&mut change.tx, org, name).await?;
    store::revoke_agent(&mut change.tx, location.id).await?;
    let enrolling = await_agent(api, &mut change.tx, org, &location.name).await?;
    change.commit(Entry::new("location.agent_revoked", &location.name), enrolling).await
}

async fn begin<'a>(
    api: &'a Api,
    caller: &'a Caller,
    owner: Owner<'_>,
) -> Result<(Change<'a>, Option<OrgId>), Error> {
    match owner {
        Owner::Org(org) => {
            let (change, org) = Change::in_org(api, caller, org, Role::Admin).await?;
            Ok((change, Some(org.id)))
        }
        Owner::Service => Ok((Change::by_staff(api, caller).await?, None)),
    }
}

pub(crate) async fn find_owned(
    tx: &mut PgConnection,
    org: Option<OrgId>,
    name: &str,
) -> Result<Location, Error> {
    match store::find(tx, org, &names::normalise(name).unwrap_or_default()).await? {
        None => Err(Error::NotFound("No location has this name.".into())),
        Some(location) if org.is_some() && location.kind != LocationKind::Customer => {
            Err(Error::Forbidden("This location is the service's, not the organisation's.".into()))
        }
        Some(location) => Ok(location),
    }
}

async fn await_agent(
    api: &Api,
    tx: &mut PgConnection,
    org: Option<OrgId>,
    name: &str,
) -> Result<Enrolling, Error> {
    let (location, enrolment_token) = (find_owned(tx, org, name).await?, token::generate("sle_"));
    store::set_enrolment(tx, location.id, &token::hash(&enrolment_token), ENROLMENT_HOURS).await?;
    let install_command = org.map(|_| install::command(&api.config, &location, &enrolment_token));
    let reconnect_command = (org.is_some() && location.revoked)
        .then(|| install::reconnect_command(&api.config, &enrolment_token));
    Ok(Enrolling { location, enrolment_token, install_command, reconnect_command })
}

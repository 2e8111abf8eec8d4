//! Adding, changing and removing a cluster's read locations.
//!
//! Each is a row of its own with the cluster's name, so it has its own desired state, status, usage
//! and record. Its settings are derived from the cluster's whenever those change.

use serde_json::{Value, json};
use sqlx::PgConnection;
use syncline_model::cluster::{NewReadLocation, ReadLocationSettings};

use super::rules::read_locations::{self as rules, Followed};
use super::rules::{Settings, random_id};
use super::{Cluster, resolve_location, settings, store};
use crate::access::OrgId;
use crate::keyring::Table;
use crate::locations::Location;
use crate::{Api, Error, events, locations, orgs};

pub(super) const FIELD: &str = "read_locations";

/// The cluster that read locations follow, with its settings before and after a change.
#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    pub org: OrgId,
    pub cluster: &'a Cluster,
    pub old: &'a Settings,
    pub new: &'a Settings,
}

/// What one read location is to become.
pub(super) struct Planned<'a> {
    pub location: Location,
    /// Absent for a new one.
    pub existing: Option<(&'a Cluster, Settings)>,
    pub settings: Settings,
}

/// The names of the locations that a change concerned.
#[derive(Default)]
pub(super) struct Changes {
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
}

impl Changes {
    pub fn any(&self) -> bool {
        !(self.added.is_empty() && self.changed.is_empty() && self.removed.is_empty())
    }

    /// Adds them to the details of an audit entry.
    pub fn describe(&self, details: &mut Value) {
        let Self { added, changed, removed } = self;
        if self.any() {
            details[FIELD] = json!({"added": added, "changed": changed, "removed": removed});
        }
    }
}

/// Checks the wanted read locations. With `None`, the cluster keeps those that it has.
pub(super) async fn plan<'a>(
    api: &Api,
    tx: &mut PgConnection,
    home: Home<'a>,
    wanted: Option<Vec<NewReadLocation>>,
) -> Result<Vec<Planned<'a>>, Error> {
    let Home { org, cluster, old, new } = home;
    let kept = cluster.read_locations.iter().map(|it| NewReadLocation::Name(it.location.clone()));
    let wanted = rules::list(wanted.unwrap_or_else(|| kept.collect()), &cluster.location);
    let mut planned = Vec::new();
    for given in wanted.map_err(|why| Error::invalid(FIELD, why))? {
        let name = given.location.clone();
        let one = async {
            let (location, existing) =
                match cluster.read_locations.iter().find(|it| it.location == name) {
                    Some(it) => (
                        locations::store::get(tx, org, it.location_id).await?,
                        Some((it, settings::read(api, tx, it).await?)),
                    ),
                    None => (admit(tx, home, &given).await?, None),
                };
            let own = existing.as_ref().map(|(_, settings)| settings);
            let settings = rules::derive(Followed { old, new }, own, given, &location)?;
            Ok(Planned { location, existing, settings })
        };
        planned.push(one.await.map_err(|error| blame(&name, error))?);
    }
    Ok(planned)
}

/// Finds a location that may become one of the cluster's.
async fn admit(
    tx: &mut PgConnection,
    Home { org, cluster, .. }: Home<'_>,
    given: &ReadLocationSettings,
) -> Result<Location, Error> {
    orgs::require_active(&orgs::store::get(&mut *tx, org).await?)?;
    let location = resolve_location(tx, org, Some(&given.location)).await?;
    let home = locations::store::get(tx, org, cluster.location_id).await?;
    let linked = rules::require_link((&home, &cluster.url), &location);
    linked.map(|()| location).map_err(|why| Error::invalid("location", why))
}

/// Stores the wanted read locations, and marks the others as deleted. The caller publishes them.
pub(super) async fn revise(
    api: &Api,
    tx: &mut PgConnection,
    home: Home<'_>,
    wanted: Option<Vec<NewReadLocation>>,
) -> Result<Changes, Error> {
    let planned = plan(api, tx, home, wanted).await?;
    let (Home { org, cluster, .. }, mut changes) = (home, Changes::default());
    let is_wanted = |it: &&Cluster| planned.iter().any(|plan| plan.location.id == it.location_id);
    for removed in cluster.read_locations.iter().filter(|it| !is_wanted(it)) {
        store::mark_deleted(tx, &removed.id).await?;
        let message = "It is no longer a read location, and is erasing its replicas.";
        events::add(tx, &removed.id, "deleting", message).await?;
        changes.removed.push(removed.location.clone());
    }
    for Planned { location, existing, settings } in planned {
        let id = existing.as_ref().map_or_else(random_id, |(it, _)| it.id.clone());
        let secrets = api.config.keyring.seal(Table::Clusters, id.as_str(), &settings.secrets)?;
        match existing {
            Some((_, old)) if settings.fields_changed_from(&old).is_empty() => {}
            Some(_) => {
                store::update(tx, &id, &settings.spec, Some((&settings.upgrades, secrets))).await?;
                changes.changed.push(location.name);
            }
            None => {
                // A pin in the same request has chosen another release than `cluster` shows.
                let release = store::get(tx, &cluster.id).await?.spec.release;
                let row = store::NewRow {
                    id: &id,
                    org,
                    name: &cluster.name,
                    location: location.id,
                    twin_of: Some(&cluster.id),
                    is_read_location: true,
                    settings: &settings,
                    secrets,
                    release,
                };
                store::insert(tx, row).await?;
                events::add(tx, &id, "read_location_added", "Added as a read location.").await?;
                changes.added.push(location.name);
            }
        }
    }
    Ok(changes)
}

/// Puts the faults of one read location's settings on the request's field.
pub(super) fn blame(location: &str, mut error: Error) -> Error {
    if let Error::Invalid(faults) = &mut error {
        for fault in faults {
            let field = std::mem::replace(&mut fault.field, FIELD.into());
            fault.detail = format!("`{field}` of `{location}`: {}", fault.detail);
        }
    }
    error
}

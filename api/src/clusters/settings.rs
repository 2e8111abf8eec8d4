//! Changing a cluster's settings, in its read locations too, and in both halves while it moves.

use serde_json::json;
use sqlx::PgConnection;

use super::rules::{self, Settings};
use super::{
    Cluster, ClusterName, ClusterSettings, begin, moves, open_secrets, publish, read_locations,
    require_present, store, trial,
};
use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::keyring::Table;
use crate::{Api, Error, domains, locations, releases};

/// A change that changes nothing keeps the generation, so nothing restarts. Another `location`
/// starts a move, and from then on addresses the new half alone.
pub async fn update(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    request: ClusterSettings,
) -> Result<Cluster, Error> {
    trial::vet(api, caller, at, &request).await?;
    let is_forced = request.force == Some(true);
    let (mut change, org, cluster) = begin(api, caller, at, Role::Developer).await?;
    require_present(&cluster)?;
    let elsewhere = request.location.as_deref().map(str::trim);
    let elsewhere = elsewhere.filter(|name| !name.eq_ignore_ascii_case(&cluster.location));
    if cluster.moving_to.is_some() && request.read_locations.iter().flatten().count() > 0 {
        let why = "This cluster is moving. Add read locations once it has moved.";
        return Err(Error::Conflict(why.into()));
    }
    let (tx, mut details) = (&mut *change.tx, json!({}));
    let fields = match (elsewhere, cluster.moving_to.as_deref()) {
        (Some(_), None) => {
            return moves::start((api, caller), change, (org, cluster), request).await;
        }
        (Some(name), Some(half)) if name.eq_ignore_ascii_case(&half.location) => {
            let (new, fields) = revise(api, tx, org, half, request).await?;
            rules::moves::require_same_domains(&new.spec.domains, &cluster.spec.domains)?;
            fields
        }
        (Some(_), Some(half)) => {
            return Err(Error::Conflict(format!(
                "This cluster is moving to `{}`. Finish that move, or call it off.",
                half.location
            )));
        }
        (None, half) => {
            let old = read(api, tx, &cluster).await?;
            let (new, mut fields) = revise(api, tx, org, &cluster, request.clone()).await?;
            domains::track(tx, &cluster.id, &new.spec).await?;
            let home = read_locations::Home { org, cluster: &cluster, old: &old, new: &new };
            let changes = read_locations::revise(api, tx, home, request.read_locations.clone());
            let changes = changes.await?;
            changes.describe(&mut details);
            if changes.any() && (request.read_locations.is_some() || fields.is_empty()) {
                fields.push(read_locations::FIELD.into());
            }
            if let Some(half) = half {
                let shared = rules::moves::shared(request, &half.spec, half.location_kind);
                let revised = revise(api, tx, org, half, shared).await;
                fields.extend(revised.map_err(|error| blame(half, error))?.1);
                fields.sort();
                fields.dedup();
            }
            fields
        }
    };
    if fields.is_empty() {
        return change.commit_unchanged(cluster).await;
    }
    details["fields"] = json!(fields);
    if is_forced {
        details["forced"] = true.into();
    }
    let entry = Entry::new("cluster.changed", &cluster.name).with(details);
    let what = format!("Settings ({}) changed", fields.join(", "));
    publish(change, caller, &cluster.id, ("changed", &what), entry).await
}

pub(super) async fn read(
    api: &Api,
    tx: &mut PgConnection,
    cluster: &Cluster,
) -> Result<Settings, Error> {
    let sealed = store::secrets(tx, &cluster.id).await?;
    let secrets = open_secrets(api, &cluster.id, sealed).unwrap_or_default();
    Ok(Settings { spec: cluster.spec.clone(), upgrades: cluster.upgrades.clone(), secrets })
}

/// Stores one half's new settings, and returns them with the names of those that changed.
async fn revise(
    api: &Api,
    tx: &mut PgConnection,
    org: OrgId,
    half: &Cluster,
    request: ClusterSettings,
) -> Result<(Settings, Vec<String>), Error> {
    let location = locations::store::get(tx, org, half.location_id).await?;
    let old = read(api, tx, half).await?;
    let new = rules::changed(&half.name, &old, request, &location, api.config.parsers)?;
    let fields = new.fields_changed_from(&old);
    if !fields.is_empty() {
        let secrets = api.config.keyring.seal(Table::Clusters, half.id.as_str(), &new.secrets)?;
        store::update(tx, &half.id, &new.spec, Some((&new.upgrades, secrets))).await?;
    }
    let pin = &new.upgrades.pinned_version;
    if pin.is_some() && *pin != old.upgrades.pinned_version {
        releases::pin(tx, &half.id, &new.upgrades, &location).await?;
    }
    Ok((new, fields))
}

fn blame(half: &Cluster, mut error: Error) -> Error {
    if let Error::Invalid(errors) = &mut error {
        for fault in errors {
            fault.detail = format!("in `{}`, where it is moving: {}", half.location, fault.detail);
        }
    }
    error
}

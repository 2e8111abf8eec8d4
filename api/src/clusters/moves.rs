//! Moving a cluster to another location. The new half is a cluster of its own, with its own id,
//! slot and publication, so that the two never disturb each other. It takes the name at the end.

use serde_json::json;
use syncline_model::cluster::Phase;

use super::{
    Cluster, ClusterName, ClusterSettings, begin, publish, resolve_location, rules, settings, store,
};
use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::keyring::Table;
use crate::{Api, Error, domains, events, orgs, releases, revisions};

pub(super) async fn start(
    (api, caller): (&Api, &Caller),
    mut change: Change<'_>,
    (org, cluster): (OrgId, Cluster),
    request: ClusterSettings,
) -> Result<Cluster, Error> {
    if !cluster.read_locations.is_empty() || request.read_locations.iter().flatten().count() > 0 {
        return Err(Error::Conflict(
            "A cluster moves without read locations. Remove them first, and add them once it has \
             moved."
                .into(),
        ));
    }
    let tx = &mut *change.tx;
    orgs::require_active(&orgs::store::get(&mut *tx, org).await?)?;
    let to = resolve_location(tx, org, request.location.as_deref()).await?;
    let old = settings::read(api, tx, &cluster).await?;
    let new = rules::moves::moved(&cluster.name, &old, request, &to, api.config.parsers)?;
    rules::moves::require_same_domains(&new.spec.domains, &old.spec.domains)?;
    let id = rules::random_id();
    let row = store::NewRow {
        id: &id,
        org,
        name: &cluster.name,
        location: to.id,
        twin_of: Some(&cluster.id),
        is_read_location: false,
        settings: &new,
        secrets: api.config.keyring.seal(Table::Clusters, id.as_str(), &new.secrets)?,
        release: releases::choose(tx, &new.upgrades, &to).await?,
    };
    store::insert(tx, row).await?;
    let had_keys = old.secrets.query_api_key.is_some() || old.secrets.mutate_api_key.is_some();
    if let Some(secret) = new.spec.upstream_secret.as_ref().filter(|_| had_keys) {
        let message = format!("API keys are not sent to `{}`. Put them in {secret}.", to.name);
        events::add(tx, &cluster.id, "moving", &message).await?;
    }
    let entry = Entry::new("cluster.move_started", &cluster.name)
        .with(json!({"from": cluster.location, "to": to.name, "id": id}));
    let what = format!("A move to `{}` was started", to.name);
    publish(change, caller, &cluster.id, ("moving", &what), entry).await
}

/// Gives the name to the new half, and retires the old one, whose URL then stops working.
pub async fn finish_move(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let (mut change, _, old) = begin(api, caller, at, Role::Admin).await?;
    let new = new_half(&old)?;
    if ![Phase::Ready, Phase::Sleeping, Phase::Paused].contains(&new.status.phase) {
        let (phase, reason) = (new.status.phase.as_str(), new.status.reason.as_deref());
        return Err(Error::Conflict(format!(
            "In `{}` the cluster is {phase}. Finish the move once it is ready. {}",
            new.location,
            reason.unwrap_or_default()
        )));
    }
    let tx = &mut *change.tx;
    store::hand_over(tx, &old.id, &new.id).await?;
    domains::store::hand_over(tx, &old.id, &new.id).await?;
    events::hand_over(tx, &old.id, &new.id).await?;
    let (from, to) = (&old.location, &new.location);
    let message = format!("Moved from `{from}` to `{to}` by {}.", caller.actor());
    events::add(tx, &new.id, "moved", &message).await?;
    let entry =
        Entry::new("cluster.moved", &old.name).with(json!({"from": from, "to": to, "id": new.id}));
    retire(change, &old, new, entry).await
}

/// Retires the new half. The old one is untouched.
pub async fn cancel_move(api: &Api, caller: &Caller, at: &ClusterName) -> Result<Cluster, Error> {
    let (mut change, _, old) = begin(api, caller, at, Role::Developer).await?;
    let new = new_half(&old)?;
    let message = format!("The move to `{}` was called off by {}.", new.location, caller.actor());
    events::add(&mut change.tx, &old.id, "move_cancelled", &message).await?;
    let entry = Entry::new("cluster.move_cancelled", &old.name).with(json!({"to": new.location}));
    retire(change, new, &old, entry).await
}

async fn retire(
    mut change: Change<'_>,
    leaving: &Cluster,
    staying: &Cluster,
    entry: Entry,
) -> Result<Cluster, Error> {
    store::mark_deleted(&mut change.tx, &leaving.id).await?;
    revisions::publish_each(&mut change.tx, vec![(leaving.location_id, leaving.id.clone())])
        .await?;
    let cluster = store::get(&mut change.tx, &staying.id).await?;
    change.commit(entry, cluster).await
}

fn new_half(cluster: &Cluster) -> Result<&Cluster, Error> {
    cluster.moving_to.as_deref().ok_or_else(|| {
        Error::Conflict("This cluster is not moving. To move it, change its `location`.".into())
    })
}

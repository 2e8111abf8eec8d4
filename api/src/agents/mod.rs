//! The control plane's side of the agent protocol.

mod identity;
pub(crate) mod routes;
mod store;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use syncline_model::agent::{
    DesiredState, Inventory, MAX_WAIT_SECONDS, Observed, Poll, Receipt, Report,
};
use syncline_model::cluster::{ClusterId, ClusterStatus};
use syncline_model::usage::{MAX_MEASUREMENTS, Measurements};
use tokio::time::{Instant, sleep_until};

pub use identity::{Agent, enrol};

use crate::recovery::comparison;
use crate::recovery::snapshot::{self, Snapshot};
use crate::wakeups::Wakeup;
use crate::{Api, Error, charts, clusters, events, inquiries, journal, ledger, signing, statuses};

const CLUSTERS_PER_REPLY: usize = 500;
const MAX_REPORTED_CLUSTERS: usize = 1000;
const MAX_TEXT_CHARS: usize = 4000;
const MAX_LIST_ITEMS: usize = 20;

/// Answers as soon as the location has changes after `poll.after`, or when the wait is over.
pub async fn desired(api: &Api, agent: &Agent, poll: Poll) -> Result<DesiredState, Error> {
    let deadline = Instant::now() + Duration::from_secs(poll.wait_seconds.min(MAX_WAIT_SECONDS));
    let mut wakeup = api.wakeups.subscribe(Wakeup::Location(agent.location));
    loop {
        let (revision, delivered) =
            store::revisions(&api.db, agent).await?.ok_or(identity::NOT_ENROLLED)?;
        if poll.receipt().is_some_and(|it| comparison::is_ahead(&it, agent.location, delivered)) {
            return Ok(DesiredState { held: true, ..DesiredState::default() });
        }
        // A revision that was never sent is from before a restore, and says nothing of what it has.
        let after = if poll.after > delivered { 0 } else { poll.after };
        if revision != after {
            return changes(api, agent, &poll, (after, revision)).await;
        }
        tokio::select! {
            _ = wakeup.changed() => continue,
            () = sleep_until(deadline) => {}
            () = api.stop.cancelled() => {}
        }
        return Ok(DesiredState { revision, ..DesiredState::default() });
    }
}

async fn changes(
    api: &Api,
    agent: &Agent,
    poll: &Poll,
    (after, upto): (i64, i64),
) -> Result<DesiredState, Error> {
    let location = agent.location;
    let now = store::mark_delivered(&api.db, agent, (after, upto)).await?;
    let rows = snapshot::changed(api, location, (after, upto), CLUSTERS_PER_REPLY).await?;
    let revision = rows.get(CLUSTERS_PER_REPLY - 1).map_or(upto, |last| last.revision);
    // A deletion must finish even without its secrets. The location then reports what it could not
    // clean.
    let (rows, unreadable): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.secrets.is_some() || row.deleted);
    record(api, agent, &unreadable.into_iter().map(lacks_secrets).collect::<Vec<_>>()).await?;
    let mut clusters = comparison::held_clusters(api, location, (after, revision)).await?;
    clusters.extend(rows.iter().map(Snapshot::desired));
    let complete_at = if revision == upto { now } else { poll.receipt_complete_at };
    let jwks = serde_json::to_string(&signing::public_keys(api).await?).map_err(Error::internal)?;
    Ok(DesiredState {
        revision,
        clusters,
        admin_jwks: Some(jwks),
        inquiries: inquiries::waiting(api, location, after, revision).await?,
        records: rows.iter().map(|row| row.seal(api)).collect::<Result<_, _>>()?,
        journal: journal::pages(api, location, (after, revision)).await?,
        receipt: Some(Receipt { location, revision: upto, complete_at }),
        held: false,
    })
}

fn lacks_secrets(cluster: Snapshot) -> (ClusterId, ClusterStatus) {
    tracing::error!(cluster = %cluster.id, "no key opens this cluster's secrets");
    let reason =
        "The stored secrets cannot be decrypted. Set `upstream_url` and any API keys again.";
    let status = clusters::status::degraded("secrets", reason);
    (cluster.id, ClusterStatus { observed_generation: cluster.generation, ..status })
}

/// Takes what a location has, after a restore. Returns its receipt from here on.
pub async fn take_inventory(api: &Api, agent: &Agent, part: Inventory) -> Result<Receipt, Error> {
    api.rate_limits.admit_report(agent.location)?;
    let is_readable = journal::restore(api, &part.journal).await?;
    comparison::compare(api, agent.location, part, is_readable).await
}

/// Stores an agent's statuses and events. It is idempotent, and ignores other locations' clusters.
pub async fn report(api: &Api, agent: &Agent, report: Report) -> Result<(), Error> {
    api.rate_limits.admit_report(agent.location)?;
    if report.clusters.len() > MAX_REPORTED_CLUSTERS {
        return Err(Error::invalid(
            "clusters",
            format!("send at most {MAX_REPORTED_CLUSTERS} at once"),
        ));
    }
    store::mark_seen(&api.db, agent, &storable(&report.location)?).await?;
    let mut statuses = Vec::new();
    for cluster in report.clusters {
        match storable(&cluster.observed)? {
            Observed::Status(status) => statuses.push((cluster.id, *status)),
            Observed::Event(event) => {
                events::add_reported(&api.db, agent.location, &cluster.id, &event).await?;
            }
            Observed::Removed { leftovers } => {
                let mut tx = api.db.begin().await?;
                let (location, id) = (agent.location, &cluster.id);
                comparison::note_removal(api, &mut tx, location, id, leftovers.as_deref()).await?;
                clusters::finish_removal(api, &mut tx, location, id, leftovers).await?;
                tx.commit().await?;
            }
        }
    }
    record(api, agent, &statuses).await
}

/// Stores an agent's usage and chart samples. Repeated usage is counted once, but a repeated sample
/// is charted twice.
pub async fn measure(api: &Api, agent: &Agent, measurements: Measurements) -> Result<(), Error> {
    api.rate_limits.admit_report(agent.location)?;
    let Measurements { readings, samples } = measurements;
    for (field, count) in [("readings", readings.len()), ("samples", samples.len())] {
        if count > MAX_MEASUREMENTS {
            return Err(Error::invalid(field, format!("send at most {MAX_MEASUREMENTS} at once")));
        }
    }
    ledger::record(api, agent.location, readings).await?;
    Ok(charts::store::record(&api.db, agent.location, &samples).await?)
}

async fn record(
    api: &Api,
    agent: &Agent,
    reported: &[(ClusterId, ClusterStatus)],
) -> Result<(), Error> {
    if reported.is_empty() {
        return Ok(());
    }
    let mut tx = api.db.begin().await?;
    statuses::record(&mut tx, agent.location, reported).await?;
    Ok(tx.commit().await?)
}

fn is_public_key(text: &str) -> bool {
    BASE64_URL_SAFE_NO_PAD.decode(text).is_ok_and(|bytes| bytes.len() == 32)
}

/// Truncates an agent's texts and lists, and removes the NULs that Postgres refuses. Anyone can run
/// an agent, so its reports are untrusted.
fn storable<T: Serialize + DeserializeOwned>(reported: &T) -> Result<T, Error> {
    fn cut(value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = text.chars().filter(|&c| c != '\0').take(MAX_TEXT_CHARS).collect()
            }
            Value::Array(items) => {
                items.truncate(MAX_LIST_ITEMS);
                items.iter_mut().for_each(cut);
            }
            Value::Object(fields) => fields.values_mut().for_each(cut),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(reported).map_err(Error::internal)?;
    cut(&mut value);
    serde_json::from_value(value).map_err(Error::internal)
}

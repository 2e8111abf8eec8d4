//! The control plane's side of the agent protocol.

mod identity;
pub(crate) mod routes;
mod store;
mod wakeups;

use std::time::Duration;

use syncline_model::agent::{
    DesiredCluster, DesiredState, MAX_WAIT_SECONDS, Observed, Poll, Report,
};
use syncline_model::cluster::{ClusterStatus, Phase};
use tokio::time::{Instant, sleep_until};

pub use identity::{Agent, enrol};
pub(crate) use wakeups::Wakeups;

use crate::{Api, Error, clusters};

const CLUSTERS_PER_REPLY: usize = 500;
const MAX_TEXT_CHARS: usize = 4000;

/// Answers as soon as the location has changes after `poll.after`, or when the wait is over.
pub async fn desired(api: &Api, agent: &Agent, poll: Poll) -> Result<DesiredState, Error> {
    let deadline = Instant::now() + Duration::from_secs(poll.wait_seconds.min(MAX_WAIT_SECONDS));
    // Subscribed before reading, so that no change falls between the two.
    let mut wakeup = api.wakeups.subscribe(agent.location);
    loop {
        let revision = store::revision(&api.db, agent).await?.ok_or(identity::NOT_ENROLLED)?;
        if revision != poll.after {
            // An agent is ahead only if our database was restored, and then needs everything.
            let after = if poll.after > revision { 0 } else { poll.after };
            return changes(api, agent, after, revision).await;
        }
        tokio::select! {
            _ = wakeup.changed() => continue,
            () = sleep_until(deadline) => {}
            () = api.stop.cancelled() => {}
        }
        return Ok(DesiredState { revision, ..Default::default() });
    }
}

async fn changes(api: &Api, agent: &Agent, after: i64, upto: i64) -> Result<DesiredState, Error> {
    let rows = store::changes(&api.db, agent, after, upto, CLUSTERS_PER_REPLY).await?;
    let revision = rows.get(CLUSTERS_PER_REPLY - 1).map_or(upto, |last| last.revision);
    let mut clusters = Vec::with_capacity(rows.len());
    for store::Change { id, generation, spec, secrets, tombstone, .. } in rows {
        if let Some(secrets) = clusters::open_secrets(api, &id, secrets) {
            clusters.push(DesiredCluster { id, generation, spec, secrets, tombstone });
            continue;
        }
        tracing::error!(cluster = %id, "no key opens this cluster's secrets");
        let reason = "The stored connection string cannot be decrypted. Set `upstream_url` again.";
        let status = ClusterStatus {
            phase: Phase::Degraded,
            reason: Some(reason.into()),
            observed_generation: generation,
            ..Default::default()
        };
        store::set_statuses(&api.db, agent, &[(id, status)]).await?;
    }
    Ok(DesiredState { revision, clusters, ..Default::default() })
}

/// Safe to repeat. Whatever is not about the agent's own clusters is ignored.
pub async fn report(api: &Api, agent: &Agent, report: Report) -> Result<(), Error> {
    store::mark_seen(&api.db, agent).await?;
    let mut statuses = Vec::new();
    for cluster in report.clusters {
        match cluster.observed {
            Observed::Status(mut status) => {
                status.reason = status.reason.map(storable);
                statuses.push((cluster.id, *status));
            }
            Observed::Event(_) => {}
            Observed::Removed { leftovers } => {
                store::mark_removed(&api.db, agent, &cluster.id, leftovers.map(storable)).await?;
            }
        }
    }
    if !statuses.is_empty() {
        store::set_statuses(&api.db, agent, &statuses).await?;
    }
    Ok(())
}

fn storable(text: String) -> String {
    text.chars().filter(|&c| c != '\0').take(MAX_TEXT_CHARS).collect()
}

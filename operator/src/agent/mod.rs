//! Brings desired state down from the control plane and takes reports up.

mod client;
mod identity;

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::StatusCode;
use syncline_model::Secret;
use syncline_model::agent::{
    ClusterReport, DesiredCluster, HEARTBEAT_SECONDS, MAX_WAIT_SECONDS, Observed, Poll, Report,
};
use syncline_model::cluster::ClusterId;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, MissedTickBehavior};

pub use client::ControlPlane;
pub use identity::Identity;

use crate::AgentEnd;
use crate::backoff::Backoff;
use client::Error;

/// Reading everything now and then repairs whatever a restore of the control plane undid.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(600);
const CLUSTERS_PER_REPORT: usize = 50;

/// Runs until the driver stops. The token is spent only if the control plane does not know our key.
pub async fn run(control: ControlPlane, enrolment_token: Option<Secret>, link: AgentEnd) {
    let session = async {
        join(&control, enrolment_token).await;
        tokio::select! {
            () = follow(&control, &link.desired) => {}
            () = report(&control, link.reports) => {}
        }
    };
    tokio::select! {
        biased;
        () = link.desired.closed() => {}
        () = session => {}
    }
}

fn retries() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(10))
}

async fn join(control: &ControlPlane, token: Option<Secret>) {
    let mut backoff = retries();
    loop {
        let outcome = match (control.report(&Report { clusters: Vec::new() }).await, &token) {
            (Err(Error::Refused { status: StatusCode::UNAUTHORIZED, .. }), Some(token)) => {
                control.enrol(token.clone()).await
            }
            (outcome, _) => outcome,
        };
        let Err(error) = outcome else { return };
        tracing::warn!(%error, "cannot join the control plane");
        backoff.pause().await;
    }
}

async fn follow(control: &ControlPlane, driver: &UnboundedSender<DesiredCluster>) {
    let mut backoff = retries();
    let mut poll = Poll { after: 0, wait_seconds: MAX_WAIT_SECONDS };
    let mut full_read = Instant::now();
    loop {
        if full_read.elapsed() > FULL_READ_INTERVAL {
            (poll.after, full_read) = (0, Instant::now());
        }
        match control.desired(&poll).await {
            Ok(state) => {
                backoff.reset();
                poll.after = state.revision;
                if state.clusters.into_iter().any(|cluster| driver.send(cluster).is_err()) {
                    return;
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot read the desired state; clusters keep running");
                poll.after = 0;
                backoff.pause().await;
            }
        }
    }
}

/// Sends each change at once, and every status again on each heartbeat.
async fn report(control: &ControlPlane, mut driver: UnboundedReceiver<ClusterReport>) {
    let mut backoff = retries();
    let mut heartbeat = tokio::time::interval(Duration::from_secs(HEARTBEAT_SECONDS));
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut latest = BTreeMap::<ClusterId, Observed>::new();
    loop {
        let mut changes = Vec::new();
        let mut unsent = tokio::select! {
            _ = heartbeat.tick() => latest.clone(),
            count = driver.recv_many(&mut changes, usize::MAX) => {
                if count == 0 { return } else { BTreeMap::new() }
            }
        };
        loop {
            changes.extend(std::iter::from_fn(|| driver.try_recv().ok()));
            for ClusterReport { id, observed } in changes.drain(..) {
                match observed {
                    Observed::Status(_) => latest.insert(id.clone(), observed.clone()),
                    Observed::Removed { .. } => latest.remove(&id),
                };
                unsent.insert(id, observed);
            }
            let Err(error) = send(control, &unsent).await else { break };
            tracing::warn!(%error, "cannot report");
            backoff.pause().await;
        }
        backoff.reset();
    }
}

async fn send(control: &ControlPlane, all: &BTreeMap<ClusterId, Observed>) -> Result<(), Error> {
    let mut rest = all
        .iter()
        .map(|(id, observed)| ClusterReport { id: id.clone(), observed: observed.clone() });
    loop {
        let clusters = rest.by_ref().take(CLUSTERS_PER_REPORT).collect();
        control.report(&Report { clusters }).await?;
        if rest.len() == 0 {
            return Ok(());
        }
    }
}

//! The driver that runs clusters as child processes of this one.

mod cluster;
mod diagnostics;
mod folder;
mod node;
mod nodes;
mod plan;
mod process;
mod teardown;

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use syncline_model::agent::{ClusterReport, DesiredCluster};
use syncline_model::cluster::ClusterId;
use syncline_model::routing::Routes;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::meter::{Checkpointer, Meter, Millis, Store};
use crate::{DriverEnd, LocationKey, check, files};
use diagnostics::Diagnostics;

pub struct Config {
    /// The `syncline` binary.
    pub program: PathBuf,
    /// Each cluster gets a folder here.
    pub data_dir: PathBuf,
    /// The client that polls nodes' statuses. It must not use a proxy.
    pub http: reqwest::Client,
    pub key: LocationKey,
    /// The gateway's routes, which the driver keeps up to date.
    pub routes: watch::Sender<Routes>,
    /// Adds workers at this many connections each, if the size would allow more.
    pub connections_per_worker: Option<NonZeroU64>,
}

/// The ways to reach one cluster's supervisor.
struct Supervised {
    updates: watch::Sender<DesiredCluster>,
    wake: Arc<Notify>,
    diagnostics: Diagnostics,
}

/// What all supervisors share.
struct Driver {
    config: Config,
    reports: mpsc::UnboundedSender<ClusterReport>,
    meter: Meter,
    stop: CancellationToken,
}

impl Config {
    /// The keys that verify admin tokens. The dot keeps the name apart from every cluster's id.
    fn jwks_file(&self) -> PathBuf {
        self.data_dir.join("admin.jwks")
    }

    fn releases_dir(&self) -> PathBuf {
        self.data_dir.join("releases.d")
    }
}

/// Runs until `stop` is cancelled and every child has exited. `wake_requests` names the clusters
/// that a client is waiting for.
pub async fn run(
    config: Config,
    channels: DriverEnd,
    wake_requests: mpsc::UnboundedReceiver<ClusterId>,
    stop: CancellationToken,
) {
    let mut checkpointer =
        Checkpointer::new(channels.meter.clone(), Store::Folder(config.data_dir.clone()));
    tokio::select! {
        () = checkpointer.run() => {}
        () = drive(config, channels, wake_requests, stop) => {}
    }
    checkpointer.save(Millis::MAX).await;
}

async fn drive(
    config: Config,
    mut channels: DriverEnd,
    mut wake_requests: mpsc::UnboundedReceiver<ClusterId>,
    stop: CancellationToken,
) {
    let (reports, meter) = (channels.reports, channels.meter);
    let driver = Arc::new(Driver { config, reports, meter, stop: stop.clone() });
    let mut clusters = HashMap::<ClusterId, Supervised>::new();
    let mut supervisors = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = supervisors.join_next() => clusters.retain(|_, c| !c.updates.is_closed()),
            Ok(()) = channels.admin_jwks.changed() => {
                let jwks = channels.admin_jwks.borrow_and_update().clone();
                if let Err(error) = files::replace(&driver.config.jwks_file(), &jwks) {
                    tracing::error!(%error, "cannot store the keys of admin tokens");
                }
            }
            Some(desired) = channels.desired.recv() => {
                if clusters.get(&desired.id).is_some_and(|c| c.updates.send(desired.clone()).is_ok()) {
                    continue;
                }
                let id = desired.id.clone();
                let span = tracing::error_span!("cluster", %id);
                let (updates, desired) = watch::channel(desired);
                let diagnostics = Diagnostics::default();
                let wake = Arc::new(Notify::new());
                let supervise =
                    cluster::supervise(driver.clone(), desired, wake.clone(), diagnostics.clone());
                supervisors.spawn(supervise.instrument(span));
                clusters.insert(id, Supervised { updates, wake, diagnostics });
            }
            Some(id) = wake_requests.recv() => {
                clusters.get(&id).inspect(|cluster| cluster.wake.notify_one());
            }
            Some(mut inquiry) = channels.inquiries.recv() => {
                if let Some(trial) = inquiry.check.take().map(check::trial) {
                    check::answer(driver.config.program.clone(), inquiry, Ok(trial), None);
                } else if let Some(cluster) = clusters.get(&inquiry.cluster) {
                    let http = driver.config.http.clone();
                    tokio::spawn(cluster.diagnostics.clone().answer(http, inquiry));
                }
            }
        }
    }
    supervisors.join_all().await;
}

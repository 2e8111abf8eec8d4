//! The driver that runs clusters as child processes of this one.

mod cluster;
mod node;
mod plan;
mod process;
mod teardown;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use syncline_model::agent::{ClusterReport, DesiredCluster};
use syncline_model::cluster::ClusterId;
use syncline_model::routing::Routes;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::DriverEnd;

pub struct Config {
    /// The `syncline` binary.
    pub program: PathBuf,
    /// Each cluster gets a folder here.
    pub data_dir: PathBuf,
    /// For asking nodes their status. It must not use a proxy.
    pub http: reqwest::Client,
    /// Whether two connection strings reach the same database as the same role.
    pub same_target: fn(&str, &str) -> bool,
    /// Kept up to date for the gateway.
    pub routes: watch::Sender<Routes>,
}

struct Driver {
    config: Config,
    reports: mpsc::UnboundedSender<ClusterReport>,
    stop: CancellationToken,
}

/// Runs until `stop` is cancelled and every child has exited.
pub async fn run(config: Config, mut link: DriverEnd, stop: CancellationToken) {
    let driver = Arc::new(Driver { config, reports: link.reports, stop: stop.clone() });
    let mut clusters = HashMap::<ClusterId, watch::Sender<DesiredCluster>>::new();
    let mut supervisors = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = supervisors.join_next() => clusters.retain(|_, inbox| !inbox.is_closed()),
            Some(desired) = link.desired.recv() => {
                if clusters.get(&desired.id).is_some_and(|i| i.send(desired.clone()).is_ok()) {
                    continue;
                }
                let id = desired.id.clone();
                let span = tracing::error_span!("cluster", %id);
                let (inbox, desired) = watch::channel(desired);
                clusters.insert(id, inbox);
                supervisors.spawn(cluster::supervise(driver.clone(), desired).instrument(span));
            }
        }
    }
    supervisors.join_all().await;
}

//! Keeps a replica equal to the customer's Postgres without harming it.
//!
//! `supervisor` runs one `session` after another. A session reads the slot into the `store`,
//! which one thread owns, while `repair` copies the tables that the stream cannot keep right, and
//! `verify` looks for any that it missed. `guard` outlives sessions and limits retained WAL.
//! In a cluster with a standby, `failover` decides when any of that runs.

mod advice;
mod config;
mod failover;
mod failure;
mod fence;
mod guard;
mod interruption;
mod layout;
mod lease;
mod repair;
mod replicas;
mod report;
mod requests;
mod scan;
mod session;
mod store;
mod supervisor;
mod verify;
mod verify_views;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use syncline_coordinator_api::{CoordinatorEnd, Duty};
use syncline_model::replication::ReplicationStatus;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use supervisor::Context;

pub use config::{Config, Identity};
pub use failover::Follow;
pub use syncline_upstream::TeardownError;

/// A running coordinator.
pub struct Coordinator {
    pub status: watch::Receiver<ReplicationStatus>,
    /// The coordinator's task. It ends soon after the token is cancelled, and never before.
    pub task: JoinHandle<()>,
}

/// Starts a coordinator. It never fails: problems go to the status, and are retried until they are
/// gone.
pub fn start(config: Config, end: CoordinatorEnd, stop: CancellationToken) -> Coordinator {
    spawn(config, end, |context| async move { replicate(&context, &stop).await })
}

/// Starts one of two coordinators, which stands by while the other is active.
pub fn start_in_pair(
    (config, identity): (Config, Identity),
    end: CoordinatorEnd,
    follow: Follow,
    stop: CancellationToken,
) -> Coordinator {
    end.followers.set_duty(Duty::Standby);
    spawn(Config { identity: Some(identity.clone()), ..config }, end, |context| {
        context.report.change_duty(false);
        async move { failover::run(context, identity, follow, &stop).await }
    })
}

fn spawn<F: Future<Output = ()> + Send + 'static>(
    config: Config,
    CoordinatorEnd { heads, followers, requests }: CoordinatorEnd,
    run: impl FnOnce(Arc<Context>) -> F,
) -> Coordinator {
    let (report, status) = report::Reporter::new();
    let (inbox, routing) = requests::route(config.clone(), requests);
    let (lease, fence) = (Arc::new(lease::CatalogLease::expired()), fence::Fence::default());
    let running = run(Arc::new(Context { config, report, heads, followers, fence, inbox, lease }));
    let task = tokio::spawn(async move {
        tokio::select! {
            () = running => {}
            never = routing => match never {},
        }
    });
    Coordinator { status, task }
}

/// Runs sessions, and the guard beside them, until told to stop.
async fn replicate(context: &Arc<Context>, stop: &CancellationToken) {
    let guard = guard::run(context.config.clone(), context.report.clone(), context.lease.clone());
    tokio::select! {
        () = supervisor::run(context.clone(), stop) => {}
        never = guard => match never {},
    }
}

/// Drops the cluster's slots and publication in bounded time. Stop its coordinator first.
pub async fn teardown(config: &Config) -> Result<Vec<String>, TeardownError> {
    syncline_upstream::teardown(&config.upstream, &config.scope()).await
}

/// Delays that double from `first` up to `longest`, without end.
fn backoff(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .without_max_times()
        .build()
}

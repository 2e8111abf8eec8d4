//! Makes each cluster match its `SyncCluster`. Every reconcile reads the whole intended state, so a
//! first start, a change, drift and recovery from a crash are the same code.

mod access;
mod cluster;
mod decide;
mod heal;
mod hold;
mod inputs;
mod lifecycle;
mod monitor;
mod outcome;
mod replace;
mod status;
mod symptoms;
mod target;
mod trial;
mod write;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::ResourceExt;
use kube::runtime::controller::{self, Action, Controller};
use parking_lot::Mutex;
use tracing::Instrument;

pub use lifecycle::{LEFTOVERS, leftovers_name};
pub use monitor::fetch;
pub use write::{apply, dynamic};

use super::Context;
use super::cache::Changes;
use super::crd::SyncCluster;
use cluster::Reconciler;
use target::Target;

const CONCURRENCY: u16 = 32;
/// Lets the watches catch up with a reconcile's own writes before the next.
const DEBOUNCE: Duration = Duration::from_millis(100);

struct State {
    context: Arc<Context>,
    /// By the uid of the `SyncCluster`.
    reconcilers: Mutex<HashMap<String, Reconciler>>,
}

pub async fn run(context: Arc<Context>, mut changes: Changes) {
    let new_jwks = stream::unfold(context.admin_jwks.clone(), async |mut jwks| {
        jwks.changed().await.ok().map(|()| ((), jwks))
    });
    let clusters = context.cache.clusters.clone();
    let state = Arc::new(State { context, reconcilers: Mutex::default() });
    Controller::for_stream(stream::pending(), clusters)
        .reconcile_on(stream::poll_fn(move |waker| changes.poll_recv(waker)))
        .reconcile_all_on(new_jwks)
        .with_config(controller::Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE))
        .run(reconcile, |_, never: &Infallible, _| match *never {}, state)
        .for_each(async |_| {})
        .await;
}

async fn reconcile(cluster: Arc<SyncCluster>, state: Arc<State>) -> Result<Action, Infallible> {
    let (Some(id), Some(uid), Some(namespace)) = (cluster.id(), cluster.uid(), cluster.namespace())
    else {
        return Ok(Action::await_change());
    };
    let context = &*state.context;
    let target = Target { context, cluster: &cluster, id: &id, namespace: &namespace };
    let known = state.reconcilers.lock().remove(&uid);
    let mut reconciler = known.unwrap_or_else(|| Reconciler::new(&cluster));
    let span = tracing::error_span!("cluster", %id);
    let Some(requeue) = reconciler.reconcile(target).instrument(span).await else {
        context.config.phases.lock().remove(&id);
        return Ok(Action::await_change());
    };
    state.reconcilers.lock().insert(uid, reconciler);
    Ok(Action::requeue(requeue))
}

//! Keeps clients away from a worker that has lost its coordinator while another has not.
//!
//! A worker cannot tell that from a coordinator that is down, when all must keep serving. So the
//! gateway asks each worker of a cluster how fresh it is, and compares.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{Freshness, Routes, WorkerAddress};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::handover;
use crate::probe::Prober;

const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const CLUSTERS_AT_ONCE: usize = 256;
/// The least difference in age that makes a worker stale. Workers hear from an idle coordinator
/// only every three seconds.
const MARGIN_MS: u64 = 5_000;
/// The longest that a stale worker's clients take to leave, once they have begun.
const LONGEST_HANDOVER: Duration = Duration::from_secs(5);

type Workers = Mutex<HashMap<ClusterId, HashMap<WorkerAddress, WorkerState>>>;

/// Knows the workers that are stale, and those that have connections.
pub struct FreshnessMonitor(Arc<Workers>);

#[derive(Default)]
struct WorkerState {
    stale_since: Option<Instant>,
    /// Whether its clients are to leave. Each connection holds a receiver.
    evicting: watch::Sender<bool>,
}

impl FreshnessMonitor {
    /// Starts comparing workers. One keeps its clients for `grace` after it is found stale.
    pub fn start(routes: watch::Receiver<Routes>, grace: Duration) -> Self {
        let workers = Arc::default();
        tokio::spawn(keep_comparing(Arc::downgrade(&workers), routes, grace));
        Self(workers)
    }

    /// The workers that may take new clients: all but the stale ones, unless only those are left.
    pub fn usable<'a>(
        &self,
        cluster: &ClusterId,
        ready: &'a [WorkerAddress],
    ) -> Vec<&'a WorkerAddress> {
        let all = self.0.lock();
        let stale_since = |worker| all.get(cluster)?.get(worker)?.stale_since;
        let fresh: Vec<_> = ready.iter().filter(|&worker| stale_since(worker).is_none()).collect();
        if fresh.is_empty() { ready.iter().collect() } else { fresh }
    }

    /// Resolves when it is the turn of the connection with this key to leave a stale worker.
    pub fn evicted(
        &self,
        cluster: &ClusterId,
        worker: &WorkerAddress,
        key: &str,
    ) -> impl Future<Output = ()> + use<> {
        let mut all = self.0.lock();
        let worker = all.entry(cluster.clone()).or_default().entry(worker.clone()).or_default();
        let (everyone, mut evicting) = (worker.evicting.clone(), worker.evicting.subscribe());
        let key = key.to_owned();
        async move {
            while evicting.wait_for(|&evicting| evicting).await.is_ok() {
                sleep(handover::stagger(&key, everyone.receiver_count(), LONGEST_HANDOVER)).await;
                if *evicting.borrow() {
                    return;
                }
            }
        }
    }
}

async fn keep_comparing(workers: Weak<Workers>, routes: watch::Receiver<Routes>, grace: Duration) {
    let prober = Prober::default();
    while let Some(workers) = workers.upgrade() {
        prober.sweep();
        let clusters = to_compare(&routes.borrow(), &workers);
        let compare = |(cluster, ready, unrouted)| {
            compare(&workers, &prober, cluster, ready, unrouted, grace)
        };
        stream::iter(clusters).for_each_concurrent(CLUSTERS_AT_ONCE, compare).await;
        sleep(INTERVAL).await;
    }
}

/// Each cluster with several workers: the ready ones, and those that have left its route but still
/// have connections. All else is forgotten.
fn to_compare(
    routes: &Routes,
    workers: &Workers,
) -> Vec<(ClusterId, Vec<WorkerAddress>, Vec<WorkerAddress>)> {
    let mut all = workers.lock();
    all.retain(|cluster, known| {
        let ready = routes.get(cluster).map_or(&[][..], |route| &route.workers);
        known.retain(|address, worker| {
            if ready.iter().all(|peer| peer == address) {
                worker.note(false, Duration::ZERO);
            }
            !worker.evicting.is_closed()
                || (worker.stale_since.is_some() && ready.contains(address))
        });
        !known.is_empty()
    });
    let several = routes.iter().filter_map(|(cluster, route)| {
        let known = all.get(cluster).into_iter().flat_map(HashMap::keys);
        let unrouted: Vec<_> = known.filter(|it| !route.workers.contains(it)).cloned().collect();
        (route.workers.len() + unrouted.len() > 1)
            .then(|| (cluster.clone(), route.workers.clone(), unrouted))
    });
    several.collect()
}

async fn compare(
    workers: &Workers,
    prober: &Prober,
    cluster: ClusterId,
    ready: Vec<WorkerAddress>,
    unrouted: Vec<WorkerAddress>,
    grace: Duration,
) {
    let asked = || ready.iter().chain(&unrouted);
    let probes = asked().map(|worker| prober.probe(Some(&cluster), worker, PROBE_TIMEOUT));
    let answers: Vec<_> = join_all(probes).await.into_iter().map(|it| it??.freshness).collect();
    let peers = || answers[..ready.len()].iter().flatten();

    let mut all = workers.lock();
    let known = all.entry(cluster.clone()).or_default();
    for (address, own) in asked().zip(&answers) {
        let worker = known.entry(address.clone()).or_default();
        let was_stale = worker.stale_since.is_some();
        let is_stale = match own {
            Some(own) => peers().any(|peer| is_staler(own, peer)),
            // Failing to answer does not make it fresh.
            None => was_stale && peers().next().is_some(),
        };
        if is_stale && !was_stale {
            tracing::warn!(%cluster, worker = address.name, "avoiding a worker that is behind its peers");
        }
        worker.note(is_stale, grace);
    }
}

impl WorkerState {
    fn note(&mut self, is_stale: bool, grace: Duration) {
        self.stale_since = is_stale.then(|| self.stale_since.unwrap_or_else(Instant::now));
        let evicts = self.stale_since.is_some_and(|since| since.elapsed() >= grace);
        self.evicting.send_if_modified(|evicting| std::mem::replace(evicting, evicts) != evicts);
    }
}

/// Whether a worker is stale beside this peer. Workers that lost their coordinator together are
/// equals, even if one got a commit more.
fn is_staler(own: &Freshness, peer: &Freshness) -> bool {
    let is_following = |it: &Freshness| it.age_ms.is_some_and(|age| age < MARGIN_MS);
    let lost_it_earlier = match (own.age_ms, peer.age_ms) {
        (Some(own), Some(peer)) => own > peer.saturating_add(MARGIN_MS),
        _ => !is_following(own),
    };
    lost_it_earlier && (is_following(peer) || (peer.epoch, peer.version) > (own.epoch, own.version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_stale_only_beside_a_peer_that_has_done_better() {
        let at = |(version, seconds): (u64, Option<u64>)| Freshness {
            epoch: 1,
            version,
            age_ms: seconds.map(|seconds| seconds * 1000),
        };
        for (own, peer, expected, why) in [
            ((7, Some(1)), (9, Some(0)), false, "both follow"),
            ((7, Some(6)), (7, Some(0)), true, "it alone is cut off"),
            ((7, Some(61)), (8, Some(60)), false, "the coordinator is down"),
            ((7, Some(600)), (8, Some(60)), true, "it was cut off before that"),
            ((7, Some(600)), (7, Some(60)), false, "and missed nothing"),
            ((7, None), (7, Some(0)), true, "it restarted, and is cut off"),
            ((7, None), (7, Some(60)), false, "it restarted while the coordinator is down"),
            ((7, None), (8, Some(60)), true, "with older data"),
            ((8, Some(60)), (7, None), false, "its peer did that"),
            ((7, Some(0)), (8, None), false, "it follows, and its peer does not"),
        ] {
            assert_eq!(is_staler(&at(own), &at(peer)), expected, "{why}");
        }
    }
}

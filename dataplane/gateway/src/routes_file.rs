//! Routes from a JSON file, for a gateway that no driver feeds.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::uri::Authority;
use futures_util::future::join_all;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{Identity, Route, Routes, WorkerAddress};
use tokio::sync::watch;

use crate::ownership::Pins;
use crate::probe::Prober;
use crate::table;

const INTERVAL: Duration = Duration::from_millis(500);
/// How often a ready worker is asked. One that stops being ready refuses clients meanwhile.
const READY_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("cannot use the routes in {path}: {cause}")]
pub struct Error {
    path: PathBuf,
    cause: String,
}

/// The file's routes, less the workers that are not ready or are another cluster's, kept current
/// while anyone listens. A faulty edit is logged and the last good routes stay.
pub async fn follow(path: PathBuf) -> Result<watch::Receiver<Routes>, Error> {
    let mut listed = read(&path)?;
    let mut health = HealthCheck::new();
    let (sender, routes) = watch::channel(health.usable(&listed).await);
    tokio::spawn(async move {
        let mut fault = None;
        while !sender.is_closed() {
            tokio::time::sleep(INTERVAL).await;
            match read(&path) {
                Ok(routes) => (listed, fault) = (routes, None),
                Err(error) if fault.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!("{error}; keeping the last good routes");
                    fault = Some(error);
                }
            }
            let ready = health.usable(&listed).await;
            sender.send_if_modified(|routes| std::mem::replace(routes, ready) != *routes);
        }
    });
    Ok(routes)
}

/// It blocks, since waking another thread costs many times more than reading a cached file.
fn read(path: &Path) -> Result<Routes, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
    text.and_then(|text| parse(&text)).map_err(|cause| Error { path: path.into(), cause })
}

fn parse(text: &str) -> Result<Routes, String> {
    let text = text.trim_start_matches('\u{feff}');
    let routes: Routes = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let has_port = |text: &str| Authority::try_from(text).map(|a| a.port().is_some()).ok();
    let mut hosts = HashSet::new();
    let names = routes.values().flat_map(|route| route.hosts.iter().chain(&route.domains));
    for host in names.map(|host| table::canonical(host)) {
        if has_port(&host) != Some(false) {
            return Err(format!("write the host `{host}` as a bare name, without scheme or port"));
        }
        if let Some(host) = hosts.replace(host) {
            return Err(format!("the host `{host}` is listed twice"));
        }
    }
    let mut coordinators = routes.values().flat_map(|route| &route.coordinators);
    if let Some(address) = coordinators.find(|address| has_port(address) != Some(true)) {
        return Err(format!("write the coordinator `{address}` as host:port"));
    }
    let mut workers = routes.values().flat_map(|route| &route.workers);
    match workers.find(|worker| has_port(&worker.address) != Some(true)) {
        Some(worker) => Err(format!("write the address of `{}` as host:port", worker.name)),
        None => Ok(routes),
    }
}

/// Finds out which of the listed workers can be used.
struct HealthCheck {
    prober: Prober,
    pins: Pins,
    /// The workers that were refused last time, and have been logged.
    refused: HashSet<(ClusterId, WorkerAddress)>,
}

impl HealthCheck {
    fn new() -> Self {
        let prober = Prober::remembering(READY_INTERVAL);
        Self { prober, pins: Pins::default(), refused: HashSet::new() }
    }

    async fn usable(&mut self, listed: &Routes) -> Routes {
        self.prober.sweep();
        let prober = &self.prober;
        let ready = join_all(listed.values().map(|route| ready_workers(prober, route))).await;
        let found = listed.keys().zip(&ready).map(|(name, workers)| {
            (name, workers.iter().filter_map(|(_, identity)| identity.as_ref()).collect())
        });
        self.pins.update(listed, &found.collect::<BTreeMap<_, _>>());

        let logged = std::mem::take(&mut self.refused);
        let mut routes = listed.clone();
        for ((name, route), ready) in routes.iter_mut().zip(ready) {
            route.workers.clear();
            for (worker, identity) in ready {
                let Some(stranger) = identity.as_ref().filter(|it| !self.pins.holds(name, it))
                else {
                    let fingerprint = identity.map(|identity| identity.fingerprint);
                    route.workers.push(WorkerAddress { fingerprint, ..worker });
                    continue;
                };
                let refused = (name.clone(), worker);
                if !logged.contains(&refused) {
                    tracing::warn!(
                        "not using {} for `{name}`: it is a worker of another cluster, whose id is \
                         `{}`. If the route is to lead there, give it that `cluster_id`",
                        refused.1.address,
                        stranger.cluster_id,
                    );
                }
                self.refused.insert(refused);
            }
        }
        routes
    }
}

/// A route's ready workers, each with its identity unless its release gives none.
async fn ready_workers(prober: &Prober, route: &Route) -> Vec<(WorkerAddress, Option<Identity>)> {
    let probes = route.workers.iter().map(|worker| prober.probe(None, worker, PROBE_TIMEOUT));
    let answers = route.workers.iter().zip(join_all(probes).await);
    answers.filter_map(|(worker, it)| Some((worker.clone(), it?.map(|it| it.identity)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            (r#"{"a": {"worker": []}}"#, "unknown field `worker`"),
            (r#"{"A!": {}}"#, "lower-case"),
            (r#"{"a": {"hosts": ["https://a.test"]}}"#, "bare name"),
            (r#"{"a": {"hosts": ["x.test"]}, "b": {"hosts": ["X.test."]}}"#, "twice"),
            (r#"{"a": {"workers": [{"name": "w", "address": "w.test"}]}}"#, "host:port"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}

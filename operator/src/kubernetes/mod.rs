//! The driver that runs clusters on Kubernetes.
//!
//! The reconciler serves `SyncCluster` objects, whoever wrote them. With a control plane,
//! `location` writes them from the agent's desired state.

mod cache;
pub mod certificates;
pub mod crd;
mod key;
mod lease;
mod location;
mod objects;
mod reconcile;
mod referenced;
pub mod routes;
mod settings;
mod shutdown;
pub mod uninstall;
mod wake;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use kube::Client;
use kube::runtime::events::{Recorder, Reporter};
use parking_lot::Mutex;
use syncline_model::Secret;
use syncline_model::agent::{ClusterReport, Observed};
use syncline_model::cluster::{ClusterId, ClusterSecrets};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use location::Uplink;
pub use settings::Settings;

use crate::LocationKey;
use crate::meter::Meter;
use cache::Cache;
use lease::Lease;
use referenced::Referenced;

/// The field manager of what the reconciler writes, and the name of the leader's Lease.
const OPERATOR: &str = "syncline-operator";
const TEARDOWNS_AT_ONCE: usize = 16;

/// Gives the hosts, ports and database of a connection string, or why it cannot be used.
pub type DatabaseOf = fn(&str) -> Result<String, String>;

pub struct Config {
    pub client: Client,
    pub settings: Settings,
    /// This process's name in the leader election.
    pub identity: String,
    /// The `syncline` binary.
    pub program: PathBuf,
    /// The client that polls nodes' statuses. It must not use a proxy.
    pub http: reqwest::Client,
    pub database_of: DatabaseOf,
    pub uplink: Option<Uplink>,
    /// The driver keeps this up to date for metrics. It is empty while another process leads.
    pub phases: Phases,
}

/// The phase of each cluster.
pub type Phases = Arc<Mutex<BTreeMap<ClusterId, &'static str>>>;

/// What the parts share for one term as leader.
struct Context {
    config: Arc<Config>,
    key: LocationKey,
    cache: Cache,
    referenced: Referenced,
    events: Recorder,
    admin_jwks: watch::Receiver<String>,
    reports: mpsc::UnboundedSender<ClusterReport>,
    meter: Meter,
    /// The desired generations that the location would not take, and why.
    refusals: Mutex<HashMap<ClusterId, (i64, String)>>,
    /// Limits the teardowns that run at once.
    teardowns: Arc<Semaphore>,
}

impl Context {
    /// Passes a report to the agent. Without a control plane it is dropped.
    fn report(&self, id: &ClusterId, observed: Observed) {
        let _ = self.reports.send(ClusterReport { id: id.clone(), observed });
    }
}

/// Leads whenever it can, until `stop`. Clusters keep running while nobody leads.
pub async fn run(config: Config, stop: CancellationToken) {
    let config = Arc::new(config);
    let mut lease = Lease::new(&config.client, &config.settings.namespace, &config.identity);
    let terms = async {
        loop {
            lease.acquire().await;
            tracing::info!("leading");
            tokio::select! {
                () = lease.renew_until_lost() => tracing::warn!("no longer leading; clusters keep running"),
                () = lead(config.clone()) => {}
            }
            config.phases.lock().clear();
        }
    };
    let end = async {
        stop.cancelled().await;
        shutdown::delete_clusters_with_namespace(&config).await;
    };
    tokio::select! {
        _ = terms => {}
        () = end => {}
    }
    lease.release().await;
}

async fn lead(config: Arc<Config>) {
    let (ended, terminations) = mpsc::unbounded_channel();
    let (cache, changes) = Cache::fill(&config.client, &config.settings, ended).await;
    let (agent_end, driver_end) = crate::channels();
    let reporter =
        Reporter { controller: OPERATOR.into(), instance: Some(config.identity.clone()) };
    let context = Arc::new(Context {
        events: Recorder::new(config.client.clone(), reporter),
        admin_jwks: driver_end.admin_jwks.clone(),
        reports: driver_end.reports.clone(),
        meter: driver_end.meter.clone(),
        refusals: Mutex::default(),
        teardowns: Arc::new(Semaphore::new(TEARDOWNS_AT_ONCE)),
        referenced: Referenced::watch(&config.client, &config.settings).await,
        key: key::load(&config).await,
        cache,
        config,
    });
    let location = async {
        match &context.config.uplink {
            Some(uplink) => {
                location::run(&context, uplink, agent_end, driver_end, terminations).await
            }
            None => drop((agent_end, terminations)),
        }
    };
    tokio::join!(reconcile::run(context.clone(), changes), location);
}

/// The values of a Secret that are text, without the line end that a file leaves on them.
fn secret_text(secret: k8s_openapi::api::core::v1::Secret) -> BTreeMap<String, Secret> {
    let values = secret.data.into_iter().flatten().filter_map(|(key, bytes)| {
        Some((key, Secret::new(String::from_utf8(bytes.0).ok()?.trim())))
    });
    values.collect()
}

/// Treats "not found" as success.
pub(crate) fn unless_absent<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// The API server's own sentence, if it gave one.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        error => error.to_string(),
    }
}

/// What an owner's Secret holds.
fn cluster_secrets(mut values: BTreeMap<String, Secret>) -> ClusterSecrets {
    ClusterSecrets {
        upstream_url: values.remove("upstream_url"),
        database: None,
        query_api_key: values.remove("query_api_key"),
        mutate_api_key: values.remove("mutate_api_key"),
        inspector_password: values.remove("inspector_password"),
    }
}

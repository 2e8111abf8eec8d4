//! Routes Zero's WebSocket connections to the workers of their cluster.
//!
//! Besides the sync route, only `/q`, `/admin` and relays' links are forwarded.

mod admin;
mod admission;
mod connect;
mod dial;
mod frames;
mod freshness;
mod handover;
mod metrics;
mod mux;
mod ownership;
mod probe;
mod relays;
mod rendezvous;
mod requests;
pub mod routes_file;
mod spread;
mod table;
pub mod tls;
mod tunnel;
mod wake;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_request_with_state;
use axum::routing::get;
use syncline_model::address::Ranges;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{CLIENT_HEADER, Routes};
use syncline_server::Trusted;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use admission::Admissions;
use connect::{SocketOptions, connect};
use freshness::FreshnessMonitor;
use handover::Drain;
use metrics::Metrics;
use spread::Spread;
use table::RouteTable;
use wake::Waker;

pub struct Config {
    /// How long a connection waits for a ready worker before it is told to come back.
    pub hold: Duration,
    /// How long a worker has to answer before the next one is tried.
    pub worker_timeout: Duration,
    /// The time within which a drain hands all clients over, however many there are.
    pub drain_window: Duration,
    /// How long a worker that is staler than its peers keeps the clients that it has. Workers do
    /// not all find a restarted coordinator at the same moment.
    pub stale_grace: Duration,
    /// Gets the clusters that may be asleep while a client waits for them.
    pub knocks: Option<mpsc::UnboundedSender<ClusterId>>,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Ranges,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            // The stock client gives up on a connection after ten seconds.
            hold: Duration::from_secs(7),
            worker_timeout: Duration::from_secs(3),
            drain_window: Duration::from_secs(10),
            stale_grace: Duration::from_secs(4),
            knocks: None,
            trusted_proxies: Ranges::default(),
        }
    }
}

pub struct Gateway {
    config: Config,
    table: RouteTable,
    admissions: Admissions,
    retiring: CancellationToken,
    drain: Drain,
    metrics: Metrics,
    muxes: mux::Pool,
    socket_options: SocketOptions,
    waker: Waker,
    spread: Spread,
    freshness: FreshnessMonitor,
    /// How many plain HTTP requests have been passed on.
    requests: AtomicU64,
}

impl Gateway {
    pub fn new(config: Config, routes: watch::Receiver<Routes>) -> Arc<Self> {
        let metrics = Metrics::new();
        let gateway = Arc::new(Self {
            muxes: mux::Pool::new(metrics.sent_bytes.clone()),
            socket_options: SocketOptions::new(),
            waker: Waker::new(config.knocks.clone()),
            spread: Spread::new(routes.clone()),
            freshness: FreshnessMonitor::start(routes.clone(), config.stale_grace),
            requests: AtomicU64::new(0),
            config,
            table: RouteTable::new(routes),
            admissions: Admissions::default(),
            retiring: CancellationToken::new(),
            drain: Drain::default(),
            metrics,
        });
        metrics::define(&gateway);
        gateway
    }

    /// The gateway's routes. It has no fallback and leaves `/` alone, so it can share a port with
    /// other routes.
    pub fn router(self: &Arc<Self>) -> Router {
        let routes = Router::new()
            .route("/healthz", get("OK"))
            .route("/readyz", get(readiness))
            .route("/{base}", get(cluster_readiness))
            .route("/sync/{version}/connect", get(connect))
            .route("/{base}/sync/{version}/connect", get(connect))
            .merge(admin::routes())
            .merge(relays::routes())
            .merge(requests::routes());
        // A cluster may itself be named `q` or `admin`.
        let routes = requests::ROOTS.into_iter().fold(routes, |routes, root| {
            routes.route(&format!("/{root}/sync/{{version}}/connect"), get(connect))
        });
        let trusted =
            Trusted { proxies: self.config.trusted_proxies.clone(), ..Trusted::default() };
        let routes = routes.route_layer(map_request_with_state(trusted, name_client));
        syncline_telemetry::http::observe(routes.with_state(self.clone()))
    }

    /// Stops being ready, gives load balancers `notice` to see that, then hands every client over
    /// in paced batches. Keep serving until it returns.
    pub async fn drain(&self, notice: Duration) {
        self.retiring.cancel();
        tokio::time::sleep(notice).await;
        let window = self.config.drain_window;
        self.drain.begin(self.admissions.total(), window);
        let limit = window + tunnel::LINGER * 2;
        let _ = tokio::time::timeout(limit, self.admissions.emptied()).await;
    }
}

/// Tells the worker whose request this is, whatever the client had claimed.
async fn name_client(State(trusted): State<Trusted>, mut request: Request) -> Request {
    let address = trusted.client(request.extensions(), request.headers()).0.to_string();
    let address = HeaderValue::try_from(address).expect("an address is ASCII");
    request.headers_mut().insert(CLIENT_HEADER, address);
    request
}

const UNKNOWN: (StatusCode, &str) = (StatusCode::NOT_FOUND, "No cluster has this address.");

async fn readiness(State(gateway): State<Arc<Gateway>>) -> (StatusCode, &'static str) {
    if gateway.retiring.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "Draining");
    }
    (StatusCode::OK, "OK")
}

/// What someone sees who opens a cluster's URL.
async fn cluster_readiness(
    State(gateway): State<Arc<Gateway>>,
    Path(base): Path<String>,
    request: Request,
) -> (StatusCode, &'static str) {
    match gateway.table.find(&request, Some(&base)) {
        None => UNKNOWN,
        Some((_, route)) if route.workers.is_empty() && route.sleeps => {
            (StatusCode::OK, "This cluster starts a worker when a client connects.")
        }
        Some((_, route)) if route.workers.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "This cluster has no ready worker.")
        }
        Some(_) => (StatusCode::OK, "OK"),
    }
}

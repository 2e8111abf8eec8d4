//! Serves Zero clients from a replica.
//!
//! Each `socket` has a `session`, which talks to the client and to the `app`. The `shards`, one on
//! each core, keep their queries live and decide what each is sent. They also serve `reads` over
//! HTTP, while `history` goes straight to the replica.

mod app;
mod clock;
mod config;
mod explain;
mod fair;
mod health;
mod history;
mod insights;
mod local;
mod metrics;
mod owners;
mod password;
mod problem;
mod rate_limit;
mod reads;
mod record;
mod retry;
mod schemas;
mod session;
mod shards;
mod socket;
mod spans;
mod terms;
mod used_indexes;

use std::sync::Arc;
use std::time::Duration;

pub use app::{EndpointConfig, EndpointUrl, MutationLimit};
use axum::Router;
use axum::routing::get;
pub use config::{Config, InspectorAccess};
pub use health::trial::try_endpoints;
pub use local::is_local;
use parking_lot::Mutex;
pub use password::{AdminPassword, PasswordRefusal};
pub use problem::Problem;
use syncline_coordinator_api::CoordinatorHandle;
use syncline_model::explain::Explanation;
use syncline_model::history::{Query, Read, Reply};
use syncline_model::insights::Insights;
use syncline_model::node::ServingStatus;
use syncline_resume::Records;
pub use syncline_shard::{ColumnPolicy, Keys, is_secret};
use syncline_shard::{Context, Memory, Settings, SystemClock};
use syncline_socket::{mux, websocket};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::{Endpoint, KnownUsers, RecentMutations};
use crate::fair::FairSemaphore;
use crate::health::{Health, Subject};
use crate::metrics::Metrics;
use crate::owners::Owners;
use crate::rate_limit::RateLimiter;
use crate::record::RecordStore;
use crate::schemas::Schemas;
use crate::shards::{Services, Shards};

/// The most connections between their handshake and joining their group. More are told to retry.
const ADMISSIONS_AT_ONCE: usize = 4_096;
const LAST_TURN_TIMEOUT: Duration = Duration::from_secs(3);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot set up calls to the app: {0}")]
    Http(#[from] reqwest::Error),
}

#[derive(Clone)]
pub struct Worker(Arc<Shared>);

struct Shared {
    config: Config,
    coordinator: CoordinatorHandle,
    store: RecordStore,
    schemas: Arc<Schemas>,
    owners: Owners,
    query: Endpoint,
    mutate: Endpoint,
    health: Health,
    known_users: KnownUsers,
    recent_mutations: Option<Mutex<RecentMutations>>,
    context: Arc<Context>,
    shards: Shards,
    /// Limits how many long pokes have their frames made at once.
    downloads: FairSemaphore,
    socket_options: websocket::Options,
    metrics: Arc<Metrics>,
    cached_insights: insights::CachedInsights,
    admissions: Semaphore,
    connection_limiter: RateLimiter<Arc<str>>,
    cookie_warnings: RateLimiter<()>,
    url_warnings: RateLimiter<()>,
    reads: reads::Limits,
    history_permits: Arc<Semaphore>,
    sessions: TaskTracker,
    draining: CancellationToken,
    stopped: CancellationToken,
}

impl Worker {
    /// Starts the worker. The receiver resolves if it can serve no more; the process should then
    /// exit.
    pub fn start(
        config: Config,
        coordinator: CoordinatorHandle,
        records: Records,
    ) -> Result<(Self, oneshot::Receiver<()>), StartError> {
        if config.query.urls.is_empty() {
            tracing::warn!("ZERO_QUERY_URL is not set, so every client will be refused");
        }
        let http = app::http_client(&config)?;
        let context = Arc::new(context(&config));
        let store = RecordStore { records: records.clone(), format: context.records.clone() };
        let schemas = Arc::new(Schemas::new(coordinator.clone(), records.clone()));
        let (metrics, stopped) = (Arc::new(Metrics::new()), CancellationToken::new());
        let index_built = Arc::default();
        let reporting = used_indexes::report(coordinator.clone(), Arc::clone(&index_built));
        tokio::spawn(stopped.clone().run_until_cancelled_owned(reporting));
        tokio::spawn(terms::adopt_cookie_keys(
            coordinator.terms.clone(),
            store.format.keys.clone(),
        ));
        let services = Services {
            index_built,
            context: context.clone(),
            heads: coordinator.heads.clone(),
            records,
            schemas: schemas.clone(),
            metrics: metrics.clone(),
            stopped: stopped.clone(),
        };
        let (shards, ended) = Shards::new(config.worker_shards.get(), services);
        let shared = Arc::new(Shared {
            downloads: FairSemaphore::new(config.worker_shards.get()),
            owners: Owners::start(coordinator.clone(), store.clone()),
            store,
            query: Endpoint::new(Subject::Query, http.clone(), &config),
            mutate: Endpoint::new(Subject::Mutate, http, &config),
            health: Health::default(),
            known_users: KnownUsers::default(),
            recent_mutations: config.mutation_limit.map(|limit| RecentMutations::new(limit).into()),
            socket_options: websocket::Options::new(config.max_frame_bytes, config.compression),
            cached_insights: Default::default(),
            connection_limiter: RateLimiter::new(rate_limit::CONNECTIONS),
            cookie_warnings: RateLimiter::new(rate_limit::WARNINGS),
            url_warnings: RateLimiter::new(rate_limit::WARNINGS),
            reads: reads::Limits::default(),
            history_permits: Arc::new(Semaphore::new(history::AT_ONCE)),
            admissions: Semaphore::new(ADMISSIONS_AT_ONCE),
            sessions: TaskTracker::new(),
            draining: CancellationToken::new(),
            config,
            coordinator,
            context,
            schemas,
            metrics,
            shards,
            stopped,
        });
        metrics::define(&shared);
        let monitor = health::monitor::run(shared.clone());
        tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(monitor));
        Ok((Self(shared), ended))
    }

    /// The socket and named queries, at the root and under any one path segment, and gateways' mux.
    pub fn routes(&self) -> Router {
        Router::new()
            .route("/sync/{version}/connect", get(session::connect))
            .route("/{base}/sync/{version}/connect", get(session::connect))
            .route(mux::PATH, get(session::accept_mux))
            .merge(reads::routes(&self.0))
            .with_state(self.0.clone())
    }

    /// Reads history. It checks no credentials: the caller must know that an admin asks.
    pub async fn read_history(&self, read: Read) -> Result<Reply, Problem> {
        history::read(&self.0, read).await
    }

    /// Explains a query. Like [`Self::read_history`], it checks no credentials.
    pub async fn explain(&self, query: Query) -> Result<Explanation, Problem> {
        explain::for_admin(&self.0, query).await
    }

    /// Counts the bytes of a reply that the caller sends itself.
    pub fn count_sent(&self, bytes: usize) {
        self.0.metrics.sent_bytes.add(bytes as u64);
    }

    pub fn status(&self) -> ServingStatus {
        let Shared { metrics, context, health, .. } = &*self.0;
        ServingStatus {
            connections: metrics.connections.get(),
            sent_bytes: metrics.sent_bytes.get(),
            connections_accepted: metrics.connections_accepted.get(),
            client_errors: metrics.client_errors(),
            pokes: metrics.pokes.get(),
            deliveries: metrics.deliveries.get(),
            delivery_micros: metrics.delivery_micros.get(),
            failing_endpoints: health.failing_endpoints(),
            failing_connections: health.trouble(Subject::Connections),
            last_refusal: health.last_refusal(),
            clients: health.clients(),
            unsatisfied_schema: context.metrics.unsatisfied(clock::now()),
            ..ServingStatus::default()
        }
    }

    pub async fn insights(&self) -> Insights {
        let Shared { query, mutate, .. } = &*self.0;
        Insights {
            workers: 1,
            queries: insights::queries(&self.0).await,
            endpoint_failures: [query.failed_calls(), mutate.failed_calls()].concat(),
        }
    }

    /// Sends clients elsewhere at a steady pace, lets their last pushes finish, and stops.
    pub async fn drain(&self) {
        let shared = &self.0;
        shared.draining.cancel();
        shared.sessions.close();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, shared.sessions.wait()).await;
        let _ = tokio::time::timeout(LAST_TURN_TIMEOUT, shared.shards.finish_turn()).await;
        shared.stopped.cancel();
        shared.owners.flush().await;
        shared.store.records.flush().await;
    }
}

fn context(config: &Config) -> Context {
    let settings = Settings {
        retransform_every: config.retransform_every,
        renew_every: config.renew_every,
        slow_load: config.slow_load,
        ..Settings::new(config.app_schema(), config.columns.clone())
    };
    let (keys, clock) = (Keys::new(&config.cluster_id, &config.cluster_key), Arc::new(SystemClock));
    let budget = usize::try_from(config.memory_budget).unwrap_or(usize::MAX);
    let memory = Memory::new(budget, Box::new(config.memory_in_use), clock.clone());
    Context::new(settings, keys, memory, clock)
}

//! Puts a node together from its parts, and takes it down in order.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_request_with_state};
use secrecy::{ExposeSecret, SecretString};
use syncline_coordinator::Coordinator;
use syncline_coordinator_api::{CoordinatorEnd, CoordinatorHandle};
use syncline_link::{ReadLocations, Tier};
use syncline_model::routing::Identity;
use syncline_resume::{Records, RecordsError};
use syncline_worker::{Keys, StartError, Worker};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::admin_auth::{AdminAuth, note_client};
use crate::relay::Relay;
use crate::state::{NodeState, ReplicaSource};
use crate::usage::Meter;
use crate::{SettingError, Settings, binding, data_dir, history, metrics, routes};

const SHARDS_TIMEOUT: Duration = Duration::from_secs(2);
const RELAY_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reads Postgres and serves clients.
    Engine,
    /// Reads Postgres and serves workers.
    Coordinator,
    /// Follows a coordinator and serves clients.
    Worker,
    /// Follows a coordinator in another location, and serves this location's workers.
    Relay,
}

impl Role {
    fn reads_postgres(self) -> bool {
        matches!(self, Self::Engine | Self::Coordinator)
    }

    fn serves_clients(self) -> bool {
        matches!(self, Self::Engine | Self::Worker)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("cannot use the folder {}: {cause}. Set SYNCLINE_DATA_DIR to another", path.display())]
    DataDir { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Records(#[from] RecordsError),
    #[error(transparent)]
    Worker(#[from] StartError),
    #[error("a part of the node stopped unexpectedly; start it again")]
    Crashed,
}

impl NodeError {
    pub fn is_disk_failure(&self) -> bool {
        matches!(self, Self::DataDir { cause, .. } if data_dir::is_disk_failure(cause))
    }
}

pub struct Node {
    state: Arc<NodeState>,
    routes: Router,
    /// The task that writes the replica: the coordinator, or the link to one.
    source_task: JoinHandle<()>,
    stop_source: CancellationToken,
    worker_ended: Option<oneshot::Receiver<()>>,
    /// A coordinator's or a relay's resume records, to flush on exit. A worker flushes its own as it drains.
    records: Option<Records>,
    usage_file: Option<PathBuf>,
    data_dir: PathBuf,
    _lock: File,
}

impl Node {
    /// Starts a node. It touches neither Postgres nor a coordinator unless every setting is sound.
    /// `memory_in_use` comes from the program, which chooses the allocator.
    pub fn start(
        role: Role,
        settings: &Settings,
        memory_in_use: fn() -> usize,
    ) -> Result<Self, NodeError> {
        let access = settings.admin_access()?;
        if role == Role::Engine && settings.standby {
            let problem = "is set, but an engine has no standby; run two coordinators and a worker";
            return Err(SettingError::new("SYNCLINE_STANDBY", problem).into());
        }
        let coordinator = role.reads_postgres().then(|| settings.coordinator()).transpose()?;
        let listed = (role == Role::Coordinator).then(|| settings.read_locations()).transpose()?;
        let path = &settings.data_dir;
        let unusable = |cause| NodeError::DataDir { path: path.clone(), cause };
        let lock = data_dir::claim(path).map_err(unusable)?;
        let key = match (&settings.cluster_key, role) {
            (Some(key), _) => key.clone(),
            (None, Role::Engine) => data_dir::own_key(path).map_err(unusable)?,
            (None, _) => {
                let problem = "is not set; give all of a cluster's nodes the same random text";
                return Err(SettingError::new("SYNCLINE_CLUSTER_KEY", problem).into());
            }
        };
        let worker = || settings.worker(key.clone(), access.clone(), memory_in_use);
        let worker = role.serves_clients().then(worker).transpose()?;
        let identity = Arc::new(identity(&settings.cluster_id, worker.as_ref(), &key));
        let mut records = Records::open(&path.join("records.db"), settings.records)?;

        let ((mut handle, end), stop_source) =
            (CoordinatorHandle::pair(), CancellationToken::new());
        let locations: ReadLocations = listed.map(|list| list.follow()).unwrap_or_default();
        let (source, tier, source_task) = if let Some(config) = coordinator {
            config.upstream.notices().iter().for_each(|notice| tracing::info!("{notice}"));
            let stop = stop_source.clone();
            let coordinator = match role {
                Role::Coordinator => {
                    start_coordinator(config, settings, (&key, &records), end, stop)?
                }
                _ => syncline_coordinator::start(config, end, stop),
            };
            let tier = Tier::Coordinator {
                locations: locations.clone(),
                cookie_key: Keys::new(&settings.cluster_id, &key).secret(),
                replication: coordinator.status.clone(),
            };
            (ReplicaSource::Postgres(coordinator.status), tier, coordinator.task)
        } else {
            let config = match role {
                Role::Relay => settings.relay(records.clone())?,
                _ => settings.follower(key.expose_secret().to_owned())?,
            };
            let follower = syncline_link::follow(config, end, stop_source.clone());
            records = records.backed_by(follower.records);
            handle.terms = follower.terms.subscribe();
            let link = follower.status.clone();
            let source = match role {
                Role::Relay => ReplicaSource::Home(Relay { link, traffic: follower.traffic }),
                _ => ReplicaSource::Coordinator(link),
            };
            (source, Tier::Relay { status: follower.status, terms: follower.terms }, follower.task)
        };
        let (heads, watched) = (handle.heads.clone(), handle.clone());
        let own_records = worker.is_none().then(|| records.clone());
        let (routes, worker, worker_ended) = match worker {
            Some(config) => {
                let (worker, ended) = Worker::start(config, handle, records)?;
                let past = history::router(worker.clone(), access.clone(), settings.admin_tokens());
                (worker.routes().merge(past), Some(worker), Some(ended))
            }
            None => (syncline_link::router(handle, records, key.expose_secret(), tier), None, None),
        };

        let meter = Meter::new(settings.size, path.clone());
        if role.serves_clients() {
            tokio::spawn(meter.clone().count_compute(heads.clone()));
        }
        if let ReplicaSource::Postgres(status) = &source {
            tokio::spawn(meter.clone().count_standby(status.clone()));
        }
        if role != Role::Worker {
            tokio::spawn(meter.clone().count_storage(heads));
        }
        let state =
            NodeState::new(watched, source, locations, worker, meter, settings.keepalive_timeout);
        let (state, usage_file) = (Arc::new(state), settings.usage_file.clone());
        metrics::define(&state);
        let auth =
            AdminAuth::new(key, access, settings.operator_password(), settings.admin_tokens());
        let routes = routes.merge(routes::router(state.clone(), auth, identity.clone()));
        let routes = routes.layer(from_fn_with_state(identity, binding::refuse_misdirected));
        let routes = routes.layer(map_request_with_state(settings.trusted.clone(), note_client));
        tracing::info!(?role, version = env!("CARGO_PKG_VERSION"), "started");
        let (records, _lock) = (own_records, lock);
        Ok(Self {
            state,
            routes,
            source_task,
            stop_source,
            worker_ended,
            records,
            usage_file,
            data_dir: path.clone(),
            _lock,
        })
    }

    pub fn routes(&self) -> Router {
        self.routes.clone()
    }

    /// Runs until `stop`, then drains. Its routes must be served until it returns.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), NodeError> {
        let outcome = self.serve(stop).await;
        if let Some(records) = &self.records
            && !outcome.as_ref().is_err_and(NodeError::is_disk_failure)
        {
            records.flush().await;
        }
        // The meter cannot poll a stopped node, so the final usage is left in a file.
        if let Some(path) = &self.usage_file {
            let usage = serde_json::to_vec(&self.state.status().usage).unwrap_or_default();
            if let Err(error) = std::fs::write(path, usage) {
                tracing::warn!(%error, "cannot write SYNCLINE_USAGE_FILE");
            }
        }
        outcome
    }

    async fn serve(&mut self, stop: CancellationToken) -> Result<(), NodeError> {
        let worker_ended = async {
            match self.worker_ended.as_mut() {
                Some(ended) => drop(ended.await),
                None => std::future::pending().await,
            }
        };
        let stopped = async {
            stop.cancelled().await;
            self.state.hold.ended().await;
        };
        tokio::select! {
            () = stopped => {}
            () = self.state.keepalive_lapsed() => {}
            cause = data_dir::failure(&self.data_dir) => {
                return Err(NodeError::DataDir { path: self.data_dir.clone(), cause });
            }
            () = worker_ended => return Err(NodeError::Crashed),
            _ = &mut self.source_task => return Err(NodeError::Crashed),
        }
        tracing::info!("draining");
        self.state.drain().await;
        // The shards' threads use this runtime's timers, and panic if they outlive them.
        if let Some(ended) = self.worker_ended.take() {
            let _ = tokio::time::timeout(SHARDS_TIMEOUT, ended).await;
        }
        // A relay's last records leave by the link.
        if let (ReplicaSource::Home(_), Some(records)) = (&self.state.source, &self.records) {
            let _ = tokio::time::timeout(RELAY_FLUSH_TIMEOUT, records.flush()).await;
        }
        self.stop_source.cancel();
        (&mut self.source_task).await.map_err(|_| NodeError::Crashed)
    }
}

/// Starts a coordinator that has workers of its own: alone, or as one of a pair.
fn start_coordinator(
    mut config: syncline_coordinator::Config,
    settings: &Settings,
    (key, records): (&SecretString, &Records),
    end: CoordinatorEnd,
    stop: CancellationToken,
) -> Result<Coordinator, NodeError> {
    let path = &settings.data_dir;
    let disk = data_dir::disk_id(path);
    let identity =
        disk.map(|disk| syncline_coordinator::Identity { disk, link: syncline_link::protocol() });
    if !settings.standby {
        // A full disk must not stop it, because only a running replica can free space.
        config.identity = identity.ok();
        return Ok(syncline_coordinator::start(config, end, stop));
    }
    let identity = identity.map_err(|cause| NodeError::DataDir { path: path.clone(), cause })?;
    let (link, records) = (settings.follower(key.expose_secret().to_owned())?, records.clone());
    let follow =
        move |end| tokio::spawn(syncline_link::stand_by(link.clone(), records.clone(), end));
    Ok(syncline_coordinator::start_in_pair((config, identity), end, Box::new(follow), stop))
}

/// Which cluster the node belongs to.
fn identity(
    cluster_id: &str,
    worker: Option<&syncline_worker::Config>,
    key: &SecretString,
) -> Identity {
    let urls = worker.into_iter().flat_map(|it| it.query.urls.iter().chain(&it.mutate.urls));
    let urls: Vec<_> = urls.map(|url| url.as_str()).collect();
    Identity::new(cluster_id, key.expose_secret(), &urls)
}

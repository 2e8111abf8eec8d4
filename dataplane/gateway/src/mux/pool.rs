//! Keeps the muxes to each worker, and remembers the workers that have none.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, HOST, UPGRADE};
use parking_lot::Mutex;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::WorkerAddress;
use syncline_socket::mux::{MAX_CHANNELS, PATH, PROTOCOL};
use tokio::time::Instant;

use super::Mux;
use crate::dial;

/// One task writes to all the clients of a mux. So past this many a worker gets another mux, up to
/// one for each core.
const CLIENTS_PER_MUX: usize = 1_024;
/// How long a worker that declined a mux is not asked again. It may be upgraded at its address.
const DECLINED_TIME: Duration = Duration::from_secs(30);

/// It is locked while a mux is opened, so that clients who come together share that one.
type SharedMuxes = Arc<tokio::sync::Mutex<Muxes>>;

pub struct Pool {
    workers: Mutex<HashMap<(ClusterId, WorkerAddress), SharedMuxes>>,
    cores: usize,
    sent_bytes: Arc<AtomicU64>,
}

/// What the pool has for one worker.
#[derive(Default)]
struct Muxes {
    open: Vec<Arc<Mux>>,
    declined_at: Option<Instant>,
}

impl Muxes {
    fn has_declined(&self) -> bool {
        self.declined_at.is_some_and(|at| at.elapsed() < DECLINED_TIME)
    }

    fn is_in_use(&mut self) -> bool {
        self.open.retain(|mux| mux.clients().is_some());
        !self.open.is_empty() || self.has_declined()
    }
}

impl Pool {
    pub fn new(sent_bytes: Arc<AtomicU64>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { workers: Mutex::default(), cores, sent_bytes }
    }

    /// A mux for one more client of this worker. `None` if the worker takes none, as those of older
    /// releases do not.
    pub async fn get(
        &self,
        cluster: &ClusterId,
        worker: &WorkerAddress,
    ) -> Result<Option<Arc<Mux>>, BoxError> {
        let muxes = self.muxes_of((cluster.clone(), worker.clone()));
        let muxes = &mut *muxes.lock().await;
        if muxes.is_in_use() && muxes.has_declined() {
            return Ok(None);
        }
        let loads = muxes.open.iter().filter_map(|mux| Some((mux.clients()?, mux)));
        let most = if muxes.open.len() < self.cores { CLIENTS_PER_MUX } else { MAX_CHANNELS / 2 };
        if let Some((_, mux)) = loads.min_by_key(|it| it.0).filter(|it| it.0 < most) {
            return Ok(Some(mux.clone()));
        }
        let mux = self.connect(cluster, worker).await?;
        muxes.declined_at = mux.is_none().then(Instant::now);
        muxes.open.extend(mux.clone());
        Ok(mux)
    }

    fn muxes_of(&self, worker: (ClusterId, WorkerAddress)) -> SharedMuxes {
        let mut workers = self.workers.lock();
        // Workers that have gone are forgotten whenever the table would have to grow.
        if workers.len() == workers.capacity() {
            workers.retain(|_, it| Arc::get_mut(it).is_none_or(|it| it.get_mut().is_in_use()));
            workers.reserve(1);
        }
        workers.entry(worker).or_default().clone()
    }

    async fn connect(
        &self,
        cluster: &ClusterId,
        worker: &WorkerAddress,
    ) -> Result<Option<Arc<Mux>>, BoxError> {
        let request = Request::get(PATH).header(HOST, &worker.address);
        let request = request.header(CONNECTION, "upgrade").header(UPGRADE, PROTOCOL);
        let mut reply = dial::call(cluster, worker, request.body(Body::empty())?).await?;
        let status = reply.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            tracing::debug!(%cluster, worker.name, %status, "a worker takes no mux");
            return Ok(None);
        }
        let (stream, unread) = syncline_server::take_socket(hyper::upgrade::on(&mut reply)).await?;
        let mux = Arc::<Mux>::default();
        let (running, sent_bytes) = (mux.clone(), self.sent_bytes.clone());
        let (cluster, worker) = (cluster.clone(), worker.name.clone());
        tokio::spawn(async move {
            if let Err(error) = running.run(stream, unread, &sent_bytes).await {
                tracing::info!(%cluster, worker, %error, "lost the connection to a worker");
            }
        });
        Ok(Some(mux))
    }
}

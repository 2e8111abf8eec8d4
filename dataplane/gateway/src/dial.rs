//! Takes a client's handshake to a worker that accepts it.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION,
    TRANSFER_ENCODING, UPGRADE,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{CLUSTER_HEADER, Routes, WorkerAddress};
use syncline_server::Stream;
use syncline_socket::Compression;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::mux::Seat;
use crate::{Gateway, rendezvous};

/// How long to wait before workers that refused are asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_REFUSAL_BYTES: usize = 4096;

/// A client's request to open a WebSocket.
pub struct Handshake {
    /// The path segment before `sync`.
    pub base: Option<String>,
    headers: HeaderMap,
    /// The path and query that the worker is asked for.
    target: Uri,
    pub client_group: String,
}

pub enum DialOutcome {
    Connected(Path, WorkerAddress),
    /// The worker found fault with the request, as any other would.
    Declined(Response),
    NoWorker,
    NoCluster,
}

/// The way to a worker that has accepted a client.
pub enum Path {
    Carried(Seat, Compression),
    /// A connection of the client's own, and the worker's reply on it.
    Tunnel(Response, Upgraded),
}

impl DialOutcome {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Connected(..) => "connected",
            Self::Declined(_) => "declined",
            Self::NoWorker => "no_worker",
            Self::NoCluster => "no_cluster",
        }
    }
}

impl Handshake {
    /// Parses a request. `None` unless it is a WebSocket upgrade of `[/<base>]/sync/v<N>/connect`.
    pub fn read(request: &Request) -> Option<Self> {
        let mut segments = request.uri().path().rsplit('/');
        let version: u32 = segments.nth(1)?.strip_prefix('v')?.parse().ok()?;
        let base = segments.nth(1).filter(|base| !base.is_empty()).map(String::from);
        let query = request.uri().query().unwrap_or_default();
        let group = query.split('&').find_map(|pair| pair.strip_prefix("clientGroupID="));

        let mut headers = request.headers().clone();
        let is_upgrade = request.method() == Method::GET
            && headers.get(UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket")
            && headers.get(SEC_WEBSOCKET_VERSION)? == "13"
            && headers.contains_key(SEC_WEBSOCKET_KEY);
        // No body is forwarded, so none may be announced.
        for name in [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT] {
            headers.remove(name);
        }
        // A proxy on the way to the worker would drop any header that the client named here.
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        let target = format!("/sync/v{version}/connect?{query}").parse().ok()?;
        let client_group = group.unwrap_or_default().into();
        is_upgrade.then_some(Self { base, headers, target, client_group })
    }
}

/// Offers a cluster's ready workers in one key's order. Asking for the next says that the last one
/// refused. When all have, it wakes the cluster and waits, for as long as a connection is held.
pub struct WorkerSearch<'a> {
    gateway: &'a Gateway,
    cluster: &'a ClusterId,
    key: &'a str,
    routes: watch::Receiver<Routes>,
    tried: HashSet<WorkerAddress>,
    deadline: Instant,
}

impl<'a> WorkerSearch<'a> {
    pub fn new(gateway: &'a Gateway, cluster: &'a ClusterId, key: &'a str) -> Self {
        let (routes, deadline) = (gateway.table.subscribe(), Instant::now() + gateway.config.hold);
        Self { gateway, cluster, key, routes, tried: HashSet::new(), deadline }
    }

    pub async fn next(&mut self) -> Result<WorkerAddress, DialOutcome> {
        let mut retry = Instant::now() + RETRY_PAUSE;
        while Instant::now() < self.deadline {
            {
                let routes = self.routes.borrow_and_update();
                let Some(route) = routes.get(self.cluster) else {
                    return Err(DialOutcome::NoCluster);
                };
                let usable = self.gateway.freshness.usable(self.cluster, &route.workers);
                let untried = usable.into_iter().filter(|worker| !self.tried.contains(*worker));
                if let Some(worker) = rendezvous::best(self.key, untried) {
                    self.tried.insert(worker.clone());
                    return Ok(worker.clone());
                }
                if route.sleeps {
                    self.gateway.waker.knock(self.cluster);
                }
            }
            tokio::select! {
                Ok(()) = self.routes.changed() => {}
                () = sleep_until(retry.min(self.deadline)) => {
                    self.tried.clear();
                    retry += RETRY_PAUSE;
                }
            }
        }
        Err(DialOutcome::NoWorker)
    }
}

/// Takes the handshake to the first worker, in its client group's order, that accepts it.
pub async fn reach(gateway: &Gateway, cluster: &ClusterId, handshake: &Handshake) -> DialOutcome {
    let mut search = WorkerSearch::new(gateway, cluster, &handshake.client_group);
    loop {
        let worker = match search.next().await {
            Ok(worker) => worker,
            Err(outcome) => return outcome,
        };
        let limit = search.deadline.min(Instant::now() + gateway.config.worker_timeout);
        match timeout_at(limit, ask(gateway, cluster, &worker, handshake)).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(error)) => tracing::debug!(%cluster, worker.name, %error, "a worker refused"),
            Err(_) => tracing::debug!(%cluster, worker.name, "a worker did not answer"),
        }
    }
}

async fn ask(
    gateway: &Gateway,
    cluster: &ClusterId,
    worker: &WorkerAddress,
    handshake: &Handshake,
) -> Result<DialOutcome, axum::BoxError> {
    if let Some(mux) = gateway.muxes.get(cluster, worker).await? {
        let (seat, compression) = mux.open(&handshake.target, &handshake.headers).await?;
        return Ok(DialOutcome::Connected(Path::Carried(seat, compression), worker.clone()));
    }
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = handshake.target.clone();
    *request.headers_mut() = handshake.headers.clone();
    let mut reply = call(cluster, worker, request).await?;
    match reply.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            let socket = hyper::upgrade::on(&mut reply).await?;
            Ok(DialOutcome::Connected(
                Path::Tunnel(reply.map(|_| Body::empty()), socket),
                worker.clone(),
            ))
        }
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(status.to_string().into())
        }
        _ => {
            let (head, body) = reply.into_parts();
            let body = axum::body::to_bytes(body, MAX_REFUSAL_BYTES).await?;
            Ok(DialOutcome::Declined(Response::from_parts(head, body.into())))
        }
    }
}

/// The address leads to a node of another cluster, which has done nothing with the request.
#[derive(Debug, thiserror::Error)]
#[error("it belongs to another cluster")]
pub struct Misdirected;

/// Sends one request to a worker, on a connection of its own. It names the cluster, whatever its
/// client had named.
pub async fn call(
    cluster: &ClusterId,
    worker: &WorkerAddress,
    mut request: Request,
) -> Result<Response, axum::BoxError> {
    name_cluster(&mut request, cluster, worker)?;
    let reply = send(&worker.address, request).await?;
    if reply.status() == StatusCode::MISDIRECTED_REQUEST {
        return Err(Misdirected.into());
    }
    Ok(reply)
}

pub fn name_cluster(
    request: &mut Request,
    cluster: &ClusterId,
    worker: &WorkerAddress,
) -> Result<(), axum::BoxError> {
    let name = worker.fingerprint.as_deref().unwrap_or(cluster.as_str());
    request.headers_mut().insert(CLUSTER_HEADER, name.try_into()?);
    Ok(())
}

pub async fn send(address: &str, request: Request) -> Result<Response, axum::BoxError> {
    let mut sender = open(address).await?;
    Ok(sender.send_request(request).await?.map(Body::new))
}

pub async fn open(address: &str) -> Result<SendRequest<Body>, axum::BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(Stream::Left(stream))).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

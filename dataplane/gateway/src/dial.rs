//! Takes a client's handshake to a worker that accepts it.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, EXPECT, SEC_WEBSOCKET_KEY, TRANSFER_ENCODING, UPGRADE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::Response;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use syncline_model::cluster::ClusterId;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Gateway, choice};

/// Before workers that refused are asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_REFUSAL_BYTES: usize = 4096;

pub struct Handshake {
    /// The path segment before `sync`.
    pub base: Option<String>,
    pub headers: HeaderMap,
    /// What the worker is asked for.
    target: Uri,
    client_group: String,
}

pub enum Outcome {
    Upgraded(Response, Upgraded),
    /// The worker found fault with the request, as any other would.
    Declined(Response),
    NoWorker,
    NoCluster,
}

impl Outcome {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Upgraded(..) => "connected",
            Self::Declined(_) => "declined",
            Self::NoWorker => "no_worker",
            Self::NoCluster => "no_cluster",
        }
    }
}

impl Handshake {
    /// `None` unless it is a WebSocket upgrade of `[/<base>]/sync/v<N>/connect`.
    pub fn read(request: &Request) -> Option<Self> {
        let mut segments = request.uri().path().rsplit('/');
        let version: u32 = segments.nth(1)?.strip_prefix('v')?.parse().ok()?;
        let base = segments.nth(1).filter(|base| !base.is_empty()).map(String::from);
        let query = request.uri().query().unwrap_or_default();
        let group = query.split('&').find_map(|pair| pair.strip_prefix("clientGroupID="));

        let mut headers = request.headers().clone();
        let is_upgrade = request.method() == Method::GET
            && headers.get(UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket")
            && headers.contains_key(SEC_WEBSOCKET_KEY);
        // No body is forwarded, so none may be announced.
        for name in [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT] {
            headers.remove(name);
        }
        let target = format!("/sync/v{version}/connect?{query}").parse().ok()?;
        let client_group = group.unwrap_or_default().into();
        is_upgrade.then_some(Self { base, headers, target, client_group })
    }
}

/// Tries the ready workers in the client group's order, and waits for one if all refuse.
pub async fn reach(gateway: &Gateway, cluster: &ClusterId, handshake: &Handshake) -> Outcome {
    let deadline = Instant::now() + gateway.config.hold;
    let mut routes = gateway.table.subscribe();
    let mut refused = HashSet::new();
    let search = async {
        loop {
            let next = match routes.borrow_and_update().get(cluster) {
                Some(route) => {
                    let untried = route.workers.iter().filter(|w| !refused.contains(*w));
                    choice::best(&handshake.client_group, untried).cloned()
                }
                None => return Outcome::NoCluster,
            };
            let Some(worker) = next else {
                tokio::select! {
                    Ok(()) = routes.changed() => {}
                    () = tokio::time::sleep(RETRY_PAUSE) => refused.clear(),
                }
                continue;
            };
            match timeout(gateway.config.worker_timeout, ask(&worker.address, handshake)).await {
                Ok(Ok(outcome)) => return outcome,
                Ok(Err(error)) => {
                    tracing::debug!(%cluster, worker.name, %error, "a worker refused")
                }
                Err(_) => tracing::debug!(%cluster, worker.name, "a worker did not answer"),
            }
            refused.insert(worker);
        }
    };
    timeout_at(deadline, search).await.unwrap_or(Outcome::NoWorker)
}

async fn ask(address: &str, handshake: &Handshake) -> Result<Outcome, axum::BoxError> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = handshake.target.clone();
    *request.headers_mut() = handshake.headers.clone();
    let mut reply = call(address, request).await?;
    match reply.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            let worker = hyper::upgrade::on(&mut reply).await?;
            Ok(Outcome::Upgraded(reply.map(|_| Body::empty()), worker))
        }
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(status.to_string().into())
        }
        _ => {
            let (head, body) = reply.into_parts();
            let body = axum::body::to_bytes(body, MAX_REFUSAL_BYTES).await?;
            Ok(Outcome::Declined(Response::from_parts(head, body.into())))
        }
    }
}

/// One request on a connection of its own.
pub async fn call(address: &str, request: Request) -> Result<Response, axum::BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?.map(Body::new))
}

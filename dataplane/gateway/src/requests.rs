//! Passes plain HTTP to a worker: reads under `/q`, and what takes an admin token under `/admin`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, CONNECTION, CONTENT_TYPE, EXPECT, RETRY_AFTER, TE, UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::StreamExt;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{Route, WorkerAddress};
use tokio::time::timeout;

use crate::admission::Admission;
use crate::dial::{self, Misdirected, WorkerSearch};
use crate::probe::Prober;
use crate::{Gateway, UNKNOWN};

pub const ROOTS: [&str; 2] = ["q", "admin"];
const WAKING: [&str; 3] = ["/q/", "/admin/history/", "/admin/explain"];
/// How long to wait for the head of a worker's reply. Its body may take any time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

enum Refusal {
    NoWorker,
    Silent,
}

pub fn routes() -> Router<Arc<Gateway>> {
    ROOTS.into_iter().fold(Router::new(), |routes, root| {
        let routes = routes.route(&format!("/{root}/{{*rest}}"), any(forward));
        routes.route(&format!("/{{base}}/{root}/{{*rest}}"), any(forward))
    })
}

async fn forward(State(gateway): State<Arc<Gateway>>, mut request: Request) -> Response {
    let Some((cluster, route)) = address(&gateway, &mut request) else {
        return UNKNOWN.into_response();
    };
    let Some(admission) = gateway.admissions.admit(&cluster, route.connection_limit()) else {
        return retry_after("5", "The cluster is at its connection limit.");
    };
    let (mut head, body) = request.into_parts();
    drop_hop_headers(&mut head.headers);
    if route.workers.is_empty() && !WAKING.iter().any(|it| head.uri.path().starts_with(it)) {
        return retry_after("1", "The cluster has no ready worker.");
    }
    // Requests have no group to keep together, so they take turns.
    let turn = gateway.requests.fetch_add(1, Ordering::Relaxed).to_string();
    match send(&gateway, (&cluster, &turn), head, body).await {
        Ok((reply, worker)) => {
            let evicted = gateway.freshness.evicted(&cluster, &worker, &turn);
            relay(gateway, reply, admission, evicted)
        }
        Err(Refusal::NoWorker) => retry_after("1", "The cluster has no ready worker yet."),
        Err(Refusal::Silent) => {
            (StatusCode::BAD_GATEWAY, "The worker did not answer.").into_response()
        }
    }
}

/// Finds the request's cluster, and takes that cluster's segment off its path.
fn address(gateway: &Gateway, request: &mut Request) -> Option<(ClusterId, Route)> {
    let target = request.uri().path_and_query()?.as_str().to_owned();
    let (first, rest) = target.split_at(target.get(1..)?.find('/')? + 1);
    let base = &first[1..];
    let is_root = |segment: &str| ROOTS.contains(&segment);
    let (cluster, route) = gateway.table.find(request, Some(base))?;
    // A cluster may itself be named `q` or `admin`.
    if !is_root(base) || (cluster.as_str() == base && route.hosts.is_empty()) {
        rest.split('/').nth(1).filter(|segment| is_root(segment))?;
        *request.uri_mut() = rest.parse().ok()?;
    }
    Some((cluster, route))
}

/// Sends a request to a worker. One without a body goes on to the next worker if one is leaving. A
/// body can be sent only once, so its worker is asked first whether it is ready.
async fn send(
    gateway: &Gateway,
    (cluster, turn): (&ClusterId, &str),
    head: Parts,
    body: Body,
) -> Result<(Response, WorkerAddress), Refusal> {
    let limit = gateway.config.worker_timeout;
    let mut search = WorkerSearch::new(gateway, cluster, turn);
    let prober = Prober::default();
    let repeatable = head.method.is_safe() && body.is_end_stream();
    while let Ok(worker) = search.next().await {
        let probe = || prober.probe(Some(cluster), &worker, limit);
        if repeatable {
            let call =
                dial::call(cluster, &worker, Request::from_parts(head.clone(), Body::empty()));
            let Ok(reply) = timeout(REPLY_TIMEOUT, call).await.map_err(|_| Refusal::Silent)? else {
                continue;
            };
            let refused = reply.status() == StatusCode::SERVICE_UNAVAILABLE;
            if !refused || probe().await.is_some() {
                return Ok((reply, worker));
            }
        } else if probe().await.is_some() {
            let call = dial::call(cluster, &worker, Request::from_parts(head, body));
            return match timeout(REPLY_TIMEOUT, call).await {
                Ok(Ok(reply)) => Ok((reply, worker)),
                Ok(Err(error)) if error.is::<Misdirected>() => Err(Refusal::NoWorker),
                _ => Err(Refusal::Silent),
            };
        }
    }
    Err(Refusal::NoWorker)
}

/// Passes a worker's reply on. An event stream ends when the gateway drains, or on `evicted`.
fn relay(
    gateway: Arc<Gateway>,
    reply: Response,
    admission: Admission,
    evicted: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let (mut head, body) = reply.into_parts();
    drop_hop_headers(&mut head.headers);
    if body.is_end_stream() {
        return Response::from_parts(head, body);
    }
    let kind = head.headers.get(CONTENT_TYPE);
    let is_endless = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    let drained = gateway.clone();
    let leave = async move {
        // Its client drops an unfinished event, and comes back with the last whole one's id.
        tokio::select! {
            () = drained.drain.my_turn(), if is_endless => {}
            () = evicted, if is_endless => {}
            else => std::future::pending().await,
        }
    };
    let chunks = body.into_data_stream().take_until(leave).inspect(move |chunk| {
        let _held = &admission;
        let bytes = chunk.as_ref().map_or(0, |bytes| bytes.len() as u64);
        gateway.metrics.sent_bytes.fetch_add(bytes, Ordering::Relaxed);
    });
    Response::from_parts(head, Body::from_stream(chunks))
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION, UPGRADE, TE, EXPECT] {
        headers.remove(name);
    }
}

/// A reply that tells the client when to retry. Any origin may read it, or a page's script could
/// not tell it from a refusal.
fn retry_after(seconds: &'static str, why: &'static str) -> Response {
    let headers = [(RETRY_AFTER, seconds), (ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    (StatusCode::SERVICE_UNAVAILABLE, headers, why).into_response()
}

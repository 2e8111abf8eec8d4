//! Passes a read location's link to its cluster's coordinator. The two authenticate each other
//! inside it, so the gateway carries only ciphertext.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::time::timeout;

use crate::{Gateway, UNKNOWN, dial};

const PATH: &str = "/link/relay";
/// The connections that relays may open beyond the cluster's limit, so that its own clients never
/// cut a location off.
const RESERVED_CONNECTIONS: usize = 256;
const BUFFER_BYTES: usize = 64 << 10;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new().route(PATH, get(forward)).route(&format!("/{{base}}{PATH}"), get(forward))
}

async fn forward(State(gateway): State<Arc<Gateway>>, mut request: Request) -> Response {
    let base = request.uri().path().strip_suffix(PATH).and_then(|it| it.strip_prefix('/'));
    let Some((cluster, route)) = gateway.table.find(&request, base) else {
        return UNKNOWN.into_response();
    };
    let limit = route.connection_limit().saturating_add(RESERVED_CONNECTIONS);
    let admission = gateway.admissions.admit(&cluster, limit);
    let Some(admission) = admission.filter(|_| !gateway.retiring.is_cancelled()) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "This gateway takes no more.").into_response();
    };
    let relay = hyper::upgrade::on(&mut request);
    let Some(mut reply) = ask(&gateway, &route.coordinators, request).await else {
        if route.sleeps {
            gateway.waker.knock(&cluster);
        }
        let why = "This cluster has no coordinator that read locations can reach.";
        return (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
    };
    if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
        return reply;
    }
    let coordinator = hyper::upgrade::on(&mut reply);
    tokio::spawn(async move {
        let Ok((relay, coordinator)) = tokio::try_join!(relay, coordinator) else { return };
        let (mut relay, mut coordinator) = (TokioIo::new(relay), TokioIo::new(coordinator));
        let carry =
            copy_bidirectional_with_sizes(&mut relay, &mut coordinator, BUFFER_BYTES, BUFFER_BYTES);
        // The relay dials again at once, and goes on where it was.
        tokio::select! {
            _ = carry => {}
            () = gateway.drain.begun() => {}
        }
        drop(admission);
    });
    reply.map(|_| Body::empty())
}

/// Asks all coordinators at once, since only the active one accepts. Failing that, returns a
/// refusal, and a standby's only if there is no other.
async fn ask(gateway: &Gateway, coordinators: &[String], request: Request) -> Option<Response> {
    let mut headers = request.into_parts().0.headers;
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT] {
        headers.remove(name);
    }
    let mut calls = FuturesUnordered::new();
    for address in coordinators {
        let mut request = Request::get(PATH).body(Body::empty()).ok()?;
        *request.headers_mut() = headers.clone();
        calls.push(timeout(gateway.config.worker_timeout, dial::send(address, request)));
    }
    let mut refusal = None;
    while let Some(outcome) = calls.next().await {
        let Ok(Ok(reply)) = outcome else { continue };
        match reply.status() {
            StatusCode::SWITCHING_PROTOCOLS => return Some(reply),
            StatusCode::SERVICE_UNAVAILABLE => refusal = refusal.or(Some(reply)),
            _ => refusal = Some(reply),
        }
    }
    refusal
}

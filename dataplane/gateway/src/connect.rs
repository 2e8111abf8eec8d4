//! From a client's request to its WebSocket, which leads to a worker or tells it why not.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use syncline_socket::Compression;
use syncline_socket::websocket::{Agreement, MAX_PIECE_BYTES, Options, SharedStream, WebSocket};

use crate::dial::{self, DialOutcome, Handshake, Path};
use crate::handover::{self, Disconnect};
use crate::{Gateway, UNKNOWN, mux, tunnel};

const NOT_A_SOCKET: (StatusCode, &str) =
    (StatusCode::BAD_REQUEST, "This route takes a Zero client's WebSocket.");

/// Each worker says which of these its clients get.
pub struct SocketOptions {
    plain: Options,
    compressed: Options,
}

impl SocketOptions {
    pub fn new() -> Self {
        let [plain, compressed] = [false, true].map(|it| Options::new(MAX_PIECE_BYTES, it));
        Self { plain, compressed }
    }
}

pub async fn connect(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let Some(handshake) = Handshake::read(&request) else { return NOT_A_SOCKET.into_response() };
    let Some((cluster, route)) = gateway.table.find(&request, handshake.base.as_deref()) else {
        return UNKNOWN.into_response();
    };
    let Some(admission) = gateway.admissions.admit(&cluster, route.connection_limit()) else {
        gateway.metrics.count("full");
        return refuse(&gateway, request, Disconnect::Full);
    };
    let spread = gateway.spread.watch(&cluster);
    let outcome = tokio::select! {
        biased;
        () = gateway.drain.begun() => {
            gateway.metrics.count("draining");
            return refuse(&gateway, request, Disconnect::Leaving);
        }
        outcome = dial::reach(&gateway, &cluster, &handshake) => outcome,
    };
    gateway.metrics.count(outcome.code());
    let (path, worker) = match outcome {
        DialOutcome::Connected(path, worker) => (path, worker),
        DialOutcome::Declined(reply) => return reply,
        DialOutcome::NoWorker => return refuse(&gateway, request, Disconnect::NoWorker),
        DialOutcome::NoCluster => return UNKNOWN.into_response(),
    };
    let group = handshake.client_group;
    let (own, evicted) = (gateway.clone(), gateway.freshness.evicted(&cluster, &worker, &group));
    // In a box, since each future that it is passed through would otherwise have room for it.
    let leave = Box::pin(async move {
        tokio::select! {
            () = own.drain.my_turn() => Disconnect::Leaving,
            () = spread.lost(&group, &worker) => Disconnect::Spreading,
            () = evicted => Disconnect::Stale,
        }
    });
    let sent_bytes = gateway.metrics.sent_bytes.clone();
    match path {
        Path::Carried(seat, compression) => {
            let options = match compression {
                Compression::IfLarge => &gateway.socket_options.compressed,
                Compression::Never => &gateway.socket_options.plain,
            };
            accept(options, request, move |socket| async move {
                mux::relay(seat, socket, leave, &sent_bytes).await;
                drop(admission);
            })
        }
        Path::Tunnel(reply, socket) => {
            let client = hyper::upgrade::on(request);
            tokio::spawn(async move {
                if let Ok(client) = client.await {
                    tunnel::run(client, socket, leave, &sent_bytes).await;
                }
                drop(admission);
            });
            reply
        }
    }
}

/// Completes the upgrade only to tell the client why it is refused.
fn refuse(gateway: &Gateway, request: Request, reason: Disconnect) -> Response {
    let options = &gateway.socket_options.plain;
    accept(options, request, move |socket| handover::send_away(socket, reason))
}

/// Answers a request for a WebSocket, and has `serve` take over once that reply is out.
fn accept<F: Future<Output = ()> + Send>(
    options: &Options,
    mut request: Request,
    serve: impl FnOnce(WebSocket) -> F + Send + 'static,
) -> Response {
    let upgrade = hyper::upgrade::on(&mut request);
    let Some((reply, agreement)) = options.accept(&mut request) else {
        return NOT_A_SOCKET.into_response();
    };
    let socket = Box::pin(open(upgrade, agreement));
    tokio::spawn(async move {
        let Some(socket) = socket.await else { return };
        serve(socket).await;
    });
    reply.map(|()| Body::empty())
}

async fn open(upgrade: OnUpgrade, agreement: Agreement) -> Option<WebSocket> {
    let (stream, unread) = syncline_server::take_socket(upgrade).await.ok()?;
    agreement.open(SharedStream::splitting(stream, &unread).ok()?).ok()
}

//! From an HTTP request to a session, and from its ending to a closed socket.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::header::{SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, StatusCode};
use hyper::upgrade::OnUpgrade;
use syncline_protocol::connect::{Connect, protocol_of};
use syncline_protocol::down::{Error, Kind};
use syncline_server::ClientAddress;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use yawc::close::CloseCode;
use yawc::{DeflatePool, Options, Role, WebSocket};

use super::reader::Source;
use crate::socket::{
    CloseReason, GREETING_TIME, LEAST_COMPRESSED_BYTES, SharedTcp, Socket, SocketState,
};
use crate::{Config, Shared, is_local};

/// How long a closing socket may take to receive the reason.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) fn socket_options(config: &Config) -> Options {
    // The library refuses a payload that reaches its limit, not only one that passes it.
    let limit = config.max_frame_bytes.saturating_add(1);
    let options = Options::default()
        .with_limits(limit, limit)
        .with_read_buffer_capacity(1 << 10)
        .with_write_buffer_capacity(1 << 10)
        .with_backpressure_boundary(2 << 10);
    if !config.compression {
        return options.without_compression();
    }
    // Without context takeover, idle sockets hold no compressor of their own.
    let options = options.with_low_latency_compression().with_deflate_pool(DeflatePool::new(8));
    let options = options.with_compression_threshold(LEAST_COMPRESSED_BYTES);
    options.server_no_context_takeover().client_no_context_takeover()
}

/// Upgrades even a request that will be refused, because the client cannot see HTTP statuses.
pub(crate) async fn connect(
    State(shared): State<Arc<Shared>>,
    Extension(address): Extension<ClientAddress>,
    mut request: Request,
) -> Response {
    // The exceptions, which have the gateway try another worker.
    if shared.draining.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "This server is shutting down.\n")
            .into_response();
    }
    if shared.coordinator.terms.borrow().expired {
        return (StatusCode::SERVICE_UNAVAILABLE, crate::terms::EXPIRED).into_response();
    }
    if shared.context.memory.is_full() {
        shared.metrics.count_error(format!("{:?}", Kind::ServerOverloaded));
        return (StatusCode::SERVICE_UNAVAILABLE, "This server has no memory for more clients.\n")
            .into_response();
    }
    let upgrade = hyper::upgrade::on(&mut request);
    let Ok((response, _)) =
        WebSocket::upgrade_with_options(&mut request, shared.socket_options.clone())
    else {
        return (StatusCode::UPGRADE_REQUIRED, "This is a WebSocket for Zero clients.\n")
            .into_response();
    };
    let mut response = response.map(|_| Body::empty());
    let source = Source { address, is_local: is_local(&request) };
    let (request, _) = request.into_parts();
    let protocol = request.headers.get(SEC_WEBSOCKET_PROTOCOL);
    response.headers_mut().extend(protocol.map(|value| (SEC_WEBSOCKET_PROTOCOL, value.clone())));
    let agreed = response.headers().get(SEC_WEBSOCKET_EXTENSIONS);
    let agreed = agreed.and_then(|value| value.to_str().ok()).map(str::to_owned);

    let version = request.uri.path().rsplit('/').nth(1).unwrap_or_default();
    protocol_of(version).inspect(|&protocol| shared.health.count_client(protocol));
    let query = request.uri.query().unwrap_or_default();
    let connect = Connect::parse(version, query, protocol.map(|value| value.as_bytes()));
    shared.sessions.spawn(serve(shared.clone(), upgrade, agreed, connect, request.headers, source));
    response
}

async fn serve(
    shared: Arc<Shared>,
    upgrade: OnUpgrade,
    extensions: Option<String>,
    connect: Result<Connect, Error>,
    headers: HeaderMap,
    source: Source,
) {
    let Some(socket) = open(&shared, upgrade, extensions).await else { return };
    // The shard has the wire too, so a panic here would otherwise leave it open.
    let _ender = scopeguard::guard(&socket, |socket| drop(socket.end()));
    shared.metrics.connections.add(1);
    shared.metrics.connections_accepted.add(1);
    let close_reason = match connect {
        Ok(connect) => super::run(&shared, &socket, connect, headers, source).await,
        Err(error) => error.into(),
    };
    shared.metrics.connections.subtract(1);

    let _ = timeout(LINGER, say_why(&shared, &socket, &close_reason)).await;
    let Some(mut io) = socket.end() else { return };
    // Closing with input unread would reset the connection, and the client would lose the reason.
    if io.shutdown().await.is_ok() && !matches!(close_reason, CloseReason::Gone) {
        let _ = timeout(LINGER, Box::pin(tokio::io::copy(&mut io, &mut tokio::io::sink()))).await;
    }
}

async fn open(shared: &Shared, upgrade: OnUpgrade, agreed: Option<String>) -> Option<Arc<Socket>> {
    let taken = syncline_server::take_socket(upgrade).await;
    let (tcp, unread) = taken.inspect_err(|error| tracing::debug!("{error}")).ok()?;
    let tcp = SharedTcp::new(tcp, &unread);
    let (io, options) = (tcp.clone(), shared.socket_options.clone());
    let stream =
        WebSocket::from_stream_with_extensions(io, Role::Server, agreed.as_deref(), options);
    let (sent_bytes, memory) = (shared.metrics.sent_bytes.clone(), shared.context.memory.clone());
    let state = SocketState::new(stream.ok()?, tcp, shared.config.max_frame_bytes);
    Some(Socket::new(state, sent_bytes, memory).into())
}

async fn say_why(shared: &Shared, socket: &Socket, close_reason: &CloseReason) {
    match close_reason {
        CloseReason::Gone => drop(socket.flush().await),
        CloseReason::FrameTooLarge => {
            shared.metrics.count_error("FrameTooLarge".into());
            socket.close(CloseCode::Size).await;
        }
        CloseReason::Refused(error) => {
            tracing::debug!(kind = ?error.kind, "closing a connection");
            shared.metrics.count_error(format!("{:?}", error.kind));
            socket.let_greeting_land(GREETING_TIME).await;
            // After half a message, only a close frame is still valid.
            if !socket.is_mid_message() {
                let _ = socket.queue(error.frame()).await;
            }
            socket.close(CloseCode::Normal).await;
        }
    }
}

//! From an HTTP request to a session, and from its ending to a closed socket.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderMap, StatusCode, Uri};
use syncline_protocol::connect::{Connect, protocol_of};
use syncline_protocol::down::{Error, Kind};
use syncline_server::ClientAddress;
use syncline_socket::GREETING_TIME;
use syncline_socket::websocket::SharedStream;
use tokio::time::timeout;
use yawc::close::CloseCode;

use super::reader::Source;
use crate::socket::{CloseReason, Socket, Transport};
use crate::{Shared, is_local};

/// How long a closing socket may take to receive the reason.
const LINGER: Duration = Duration::from_secs(5);

/// Upgrades even a request that will be refused, because the client cannot see HTTP statuses.
pub(crate) async fn connect(
    State(shared): State<Arc<Shared>>,
    Extension(address): Extension<ClientAddress>,
    mut request: Request,
) -> Response {
    if let Some(why) = refusal(&shared) {
        return (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
    }
    let upgrade = hyper::upgrade::on(&mut request);
    let Some((response, agreement)) = shared.socket_options.accept(&mut request) else {
        return (StatusCode::UPGRADE_REQUIRED, "This is a WebSocket for Zero clients.\n")
            .into_response();
    };
    let transport = Box::pin(async move {
        let taken = syncline_server::take_socket(upgrade).await;
        let (stream, unread) = taken.inspect_err(|error| tracing::debug!("{error}")).ok()?;
        agreement.open(SharedStream::new(stream, &unread)).ok().map(Transport::Direct)
    });
    let source = Source { address, is_local: is_local(&request) };
    let (request, _) = request.into_parts();
    start(&shared, transport, request.uri, request.headers, source);
    response.map(|()| Body::empty())
}

/// Why the worker takes no client at all, which has a gateway try another.
pub(super) fn refusal(shared: &Shared) -> Option<&'static str> {
    if shared.draining.is_cancelled() {
        return Some("This server is shutting down.\n");
    }
    if shared.coordinator.terms.borrow().expired {
        return Some(crate::terms::EXPIRED);
    }
    if shared.context.memory.is_full() {
        shared.metrics.count_error(format!("{:?}", Kind::ServerOverloaded));
        return Some("This server has no memory for more clients.\n");
    }
    None
}

/// Starts the session of a client that asked for `target`.
pub(super) fn start(
    shared: &Arc<Shared>,
    transport: BoxFuture<'static, Option<Transport>>,
    target: Uri,
    headers: HeaderMap,
    source: Source,
) {
    shared.sessions.spawn(serve(shared.clone(), transport, target, headers, source));
}

async fn serve(
    shared: Arc<Shared>,
    transport: BoxFuture<'static, Option<Transport>>,
    target: Uri,
    headers: HeaderMap,
    source: Source,
) {
    let Some(transport) = transport.await else { return };
    let (sent_bytes, memory) = (shared.metrics.sent_bytes.clone(), shared.context.memory.clone());
    let socket =
        Arc::new(Socket::new(transport, shared.config.max_frame_bytes, sent_bytes, memory));
    // The shard has the socket too, so a panic here would otherwise leave it open.
    let _ender = scopeguard::guard(&socket, |socket| drop(socket.end()));
    shared.metrics.connections.add(1);
    shared.metrics.connections_accepted.add(1);
    let close_reason = match parse(&shared, target, &headers) {
        Ok(connect) => super::run(&shared, &socket, connect, headers, source).await,
        Err(error) => error.into(),
    };
    shared.metrics.connections.subtract(1);

    let _ = timeout(LINGER, say_why(&shared, &socket, &close_reason)).await;
    if let Some(transport) = socket.end() {
        let _ = timeout(LINGER, transport.close(!matches!(close_reason, CloseReason::Gone))).await;
    }
}

fn parse(shared: &Shared, target: Uri, headers: &HeaderMap) -> Result<Connect, Error> {
    let version = target.path().rsplit('/').nth(1).unwrap_or_default();
    protocol_of(version).inspect(|&protocol| shared.health.count_client(protocol));
    let protocol = headers.get(SEC_WEBSOCKET_PROTOCOL).map(|value| value.as_bytes());
    Connect::parse(version, target.query().unwrap_or_default(), protocol)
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

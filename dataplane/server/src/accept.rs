//! The accept loop, with limits on what a stranger can make us hold.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// The limit on a request's headers. The stock client puts up to 8 KB in one header, and browsers
/// add cookies.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The time between requests. A load balancer must be the one to close an idle connection, or it
/// may send a request on one that is closing. Google's keep theirs longest, for 600 seconds.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(620);

/// A client's connection, plain or encrypted.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// What hyper is given for each connection, and so what an upgrade gives back.
type Io = TokioIo<Stream>;

/// Serves until it is dropped. Connections that are open by then carry on.
pub async fn serve(mut listener: TcpListener, router: Router) -> ! {
    loop {
        // This `accept` waits out errors such as a lack of file descriptors.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);
        serve_connection(Stream::Left(stream), peer, router.clone());
    }
}

/// Starts serving one connection. It is apart from the `async fn`, which is compiled with its
/// caller, and so optimised less.
pub fn serve_connection(stream: Stream, peer: SocketAddr, router: Router) {
    take(stream, peer, router, FIRST_REQUEST_TIMEOUT);
}

fn take(stream: Stream, peer: SocketAddr, router: Router, first_request_timeout: Duration) {
    let routes = TowerToHyperService::new(router);
    let has_request = Arc::new(AtomicBool::new(false));
    let requested = has_request.clone();
    let service = service_fn(move |mut request| {
        requested.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(KEEP_ALIVE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(Io::new(stream), service);
    let mut connection = Box::pin(connection.with_upgrades());
    tokio::spawn(async move {
        let is_open = tokio::time::timeout(first_request_timeout, &mut connection).await.is_err();
        if is_open && has_request.load(Ordering::Relaxed) {
            let _ = connection.await;
        }
    });
}

#[derive(Debug, thiserror::Error)]
pub enum UpgradeError {
    #[error("the connection was not upgraded: {0}")]
    Failed(#[from] hyper::Error),
    #[error("the connection was accepted by another server than `syncline_server::serve`")]
    OtherServer,
}

/// Waits for an upgrade. Returns its socket, and the bytes that were read past the request.
pub async fn take_socket(upgrade: OnUpgrade) -> Result<(Stream, Bytes), UpgradeError> {
    let parts = upgrade.await?.downcast::<Io>().map_err(|_| UpgradeError::OtherServer)?;
    Ok((parts.io.into_inner(), parts.read_buf))
}

#[cfg(test)]
mod tests {
    use axum::extract::Request;
    use axum::http::StatusCode;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::mpsc;

    use super::*;

    /// Sends a request to upgrade and five more bytes, in one write, to the server that `start` runs.
    async fn upgrade(start: impl FnOnce(TcpListener, Router)) -> (TcpStream, OnUpgrade) {
        let (sender, mut upgrades) = mpsc::unbounded_channel();
        let router = Router::new().fallback(async move |request: Request| {
            sender.send(hyper::upgrade::on(request)).unwrap();
            StatusCode::SWITCHING_PROTOCOLS
        });
        let listener = crate::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        start(listener, router);
        let request = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: b\r\n\r\nearly";
        client.write_all(request.as_bytes()).await.unwrap();
        (client, upgrades.recv().await.unwrap())
    }

    #[tokio::test]
    async fn an_upgrade_gives_the_socket_and_loses_no_byte() {
        let (mut client, upgrade) =
            upgrade(|listener, router| drop(tokio::spawn(serve(listener, router)))).await;
        let (mut socket, unread) = take_socket(upgrade).await.unwrap();
        client.write_all(b"late").await.unwrap();
        let mut rest = [0; 4];
        socket.read_exact(&mut rest).await.unwrap();
        assert_eq!((&unread[..], &rest), (&b"early"[..], b"late"));
    }

    #[tokio::test]
    async fn a_connection_that_has_made_a_request_outlasts_one_that_has_not() {
        let listener = crate::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let connect = async |sent: &str| {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            client.write_all(sent.as_bytes()).await.unwrap();
            let (stream, peer) = listener.accept().await.unwrap();
            stream.readable().await.unwrap();
            take(Stream::Left(stream), peer, Router::new(), Duration::from_millis(50));
            client
        };
        let mut kept = connect("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        let mut unfinished = connect("GET / HT").await;
        assert_eq!(unfinished.read(&mut [0]).await.unwrap(), 0);

        kept.write_all(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await.unwrap();
        let mut replies = String::new();
        kept.read_to_string(&mut replies).await.unwrap();
        assert_eq!(replies.matches("HTTP/1.1 404").count(), 2);
    }

    #[tokio::test]
    async fn another_servers_upgrade_is_an_error() {
        let (_client, upgrade) = upgrade(|listener, router| {
            tokio::spawn(axum::serve(listener, router).into_future());
        })
        .await;
        assert!(matches!(take_socket(upgrade).await, Err(UpgradeError::OtherServer)));
    }
}

//! Ends TLS, so that a load balancer that only passes connections on is enough.

mod certificates;
mod folder;
mod proxy_protocol;

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Path, Request};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_request;
use axum::routing::get;
use axum::serve::Listener;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use syncline_model::address::Ranges;
use syncline_server::{Stream, is_proxy_header};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use self::certificates::{Certificates, Pem};
pub use self::folder::{FolderError, follow_folder};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A port that faces a load balancer, or the clients themselves.
pub struct PublicPort {
    acceptor: Option<TlsAcceptor>,
    /// The peers that begin each connection with a PROXY protocol header.
    balancers: Ranges,
}

impl PublicPort {
    pub fn tls(certificates: Arc<Certificates>, balancers: Ranges) -> Result<Self, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
        Ok(Self { acceptor: Some(Arc::new(config).into()), balancers })
    }

    /// One without TLS, for [`challenge_routes`].
    pub fn plain(balancers: Ranges) -> Self {
        Self { acceptor: None, balancers }
    }

    /// Serves until it is dropped.
    pub async fn serve(self, mut listener: TcpListener, router: Router) -> ! {
        let (server, router) = (Arc::new(self), router.layer(map_request(replace_proxy_headers)));
        loop {
            let (tcp, peer) = Listener::accept(&mut listener).await;
            let (server, router) = (server.clone(), router.clone());
            tokio::spawn(timeout(HANDSHAKE_TIMEOUT, async move {
                match server.accept(tcp, peer).await {
                    Ok((stream, client)) => {
                        syncline_server::serve_connection(stream, client, router)
                    }
                    Err(error) => tracing::debug!(%error, "a connection was not accepted"),
                }
            }));
        }
    }

    async fn accept(
        &self,
        mut tcp: TcpStream,
        peer: SocketAddr,
    ) -> io::Result<(Stream, SocketAddr)> {
        tcp.set_nodelay(true)?;
        let mut client = peer;
        if self.balancers.contains(peer.ip().to_canonical()) {
            client = proxy_protocol::read_client(&mut tcp).await?.unwrap_or(peer);
        }
        let Some(acceptor) = &self.acceptor else { return Ok((Stream::Left(tcp), client)) };
        Ok((Stream::Right(acceptor.accept(tcp).await?.into()), client))
    }
}

/// The one route of port 80, by which an authority checks that a domain leads here. `answer` gives
/// the key authorization for a token of ACME's HTTP-01 challenge.
pub fn challenge_routes(
    answer: impl Fn(&str) -> Option<String> + Clone + Send + Sync + 'static,
) -> Router {
    let handler =
        move |Path(token): Path<String>| ready(answer(&token).ok_or(StatusCode::NOT_FOUND));
    let routes = Router::new().route("/.well-known/acme-challenge/{token}", get(handler));
    routes.fallback((StatusCode::NOT_FOUND, "This gateway serves only https://."))
}

/// No proxy has seen a request that arrives encrypted, so whatever it says of proxies is its
/// client's own claim. That holds even if the balancer's address is among the trusted proxies.
async fn replace_proxy_headers(mut request: Request) -> Request {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let client = peer.and_then(|peer| peer.ip().to_canonical().to_string().try_into().ok());
    let headers = request.headers_mut();
    let claims: Vec<_> = headers.keys().filter(|name| is_proxy_header(name)).cloned().collect();
    claims.iter().for_each(|name| drop(headers.remove(name)));
    if let Some(client) = client {
        headers.insert("x-forwarded-for", client);
    }
    headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
    request
}

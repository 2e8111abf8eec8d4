//! A byte stream to the server, with TLS already settled.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

pub struct Transport {
    stream: Box<dyn Stream>,
    security: Security,
}

pub enum Security {
    Plain,
    /// A Unix socket, on which Postgres never uses TLS.
    Local,
    Tls {
        certificate_hash: Option<Vec<u8>>,
    },
}

impl Transport {
    pub fn new(stream: impl Stream + 'static, security: Security) -> Self {
        Self { stream: Box::new(stream), security }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.security, Security::Local)
    }

    /// What SCRAM binds a login to.
    pub fn certificate_hash(&self) -> Option<Vec<u8>> {
        match &self.security {
            Security::Tls { certificate_hash } => certificate_hash.clone(),
            _ => None,
        }
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl TlsStream for Transport {
    fn channel_binding(&self) -> ChannelBinding {
        self.certificate_hash().map_or(ChannelBinding::none(), ChannelBinding::tls_server_end_point)
    }
}

/// Hands a [`Transport`] to the driver as though it had done the handshake itself, since it knows
/// only three of libpq's six modes.
pub struct Negotiated;

impl TlsConnect<Transport> for Negotiated {
    type Stream = Transport;
    type Error = Infallible;
    type Future = Ready<Result<Transport, Infallible>>;

    fn connect(self, stream: Transport) -> Self::Future {
        ready(Ok(stream))
    }
}

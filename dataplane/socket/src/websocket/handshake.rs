//! The reply that opens a WebSocket, and what it agrees to.

use http::header::{SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL};
use http::{Request, Response};
use yawc::{DeflatePool, Role};

use super::{LEAST_COMPRESSED_BYTES, SharedStream, WebSocket};

/// How a server's sockets are set up. Clones share their compressors.
#[derive(Clone)]
pub struct Options(yawc::Options);

/// The terms of a socket whose request has been answered.
pub struct Agreement {
    options: Options,
    extensions: Option<String>,
}

impl Options {
    pub fn new(max_frame_bytes: usize, compression: bool) -> Self {
        // The library refuses a payload that reaches its limit, not only one that passes it.
        let limit = max_frame_bytes.saturating_add(1);
        let options = yawc::Options::default()
            .with_limits(limit, limit)
            .with_read_buffer_capacity(1 << 10)
            .with_write_buffer_capacity(1 << 10)
            .with_backpressure_boundary(2 << 10);
        if !compression {
            return Self(options.without_compression());
        }
        // Without context takeover, idle sockets hold no compressor of their own.
        let options = options.with_low_latency_compression().with_deflate_pool(DeflatePool::new(8));
        let options = options.with_compression_threshold(LEAST_COMPRESSED_BYTES);
        Self(options.server_no_context_takeover().client_no_context_takeover())
    }

    /// The reply to a request for a WebSocket, or `None` if it is not one. Take the request's
    /// upgrade first, since this discards it.
    pub fn accept<B>(&self, request: &mut Request<B>) -> Option<(Response<()>, Agreement)> {
        let (reply, _) =
            yawc::WebSocket::upgrade_with_options::<B>(&mut *request, self.0.clone()).ok()?;
        let mut reply = reply.map(drop);
        if let Some(protocol) = request.headers().get(SEC_WEBSOCKET_PROTOCOL) {
            reply.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, protocol.clone());
        }
        let extensions = reply.headers().get(SEC_WEBSOCKET_EXTENSIONS);
        let extensions = extensions.and_then(|value| value.to_str().ok()).map(str::to_owned);
        Some((reply, Agreement { options: self.clone(), extensions }))
    }
}

impl Agreement {
    pub fn open(self, stream: SharedStream) -> yawc::Result<WebSocket> {
        let Self { options, extensions } = self;
        let (io, agreed) = (stream.clone(), extensions.as_deref());
        let frames =
            yawc::WebSocket::from_stream_with_extensions(io, Role::Server, agreed, options.0)?;
        Ok(WebSocket::new(frames, stream, agreed.is_some()))
    }
}

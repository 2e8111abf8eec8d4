//! What a client's frames travel on. Nothing above this knows which it is.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use syncline_socket::Compression;
use syncline_socket::mux::{Channel, Closed};
use syncline_socket::websocket::WebSocket;
use yawc::WebSocketError;
use yawc::frame::Frame;

pub(crate) enum Transport {
    /// The client's own connection.
    Direct(WebSocket),
    /// A channel of a gateway's mux. The gateway has the WebSocket.
    Carried(Carried),
}

/// A channel that ends when it is dropped.
pub(crate) struct Carried(pub Arc<Channel>);

impl Drop for Carried {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Transport {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<yawc::Result<Frame>> {
        match self {
            Self::Direct(socket) => socket.poll_frame(cx),
            Self::Carried(Carried(channel)) => {
                let packet = ready!(channel.poll_next(cx)).map_err(gone)?;
                Poll::Ready(packet.frame().ok_or(WebSocketError::InvalidFragment))
            }
        }
    }

    /// How much it holds of a frame that is not whole yet.
    pub fn partial_bytes(&self) -> usize {
        match self {
            Self::Direct(socket) => socket.partial_bytes(),
            Self::Carried(_) => 0,
        }
    }

    pub fn is_mid_message(&self) -> bool {
        match self {
            Self::Direct(socket) => socket.is_mid_message(),
            Self::Carried(Carried(channel)) => channel.is_mid_message(),
        }
    }

    /// Whether [`Self::send_plain`] may begin a message.
    pub fn is_free(&self) -> bool {
        match self {
            Self::Direct(socket) => socket.is_free(),
            Self::Carried(Carried(channel)) => channel.is_free(),
        }
    }

    /// Buffers a frame, or gives it back if a flush must come first.
    pub fn put(&mut self, frame: Frame, compression: Compression) -> yawc::Result<Option<Frame>> {
        match self {
            Self::Direct(socket) => socket.put(frame, compression),
            Self::Carried(Carried(channel)) => channel.put(frame, compression).map_err(gone),
        }
    }

    /// Writes messages uncompressed. Returns false if some of them is left for a flush.
    pub fn send_plain(
        &mut self,
        frames: impl Iterator<Item = Frame>,
        scratch: &mut BytesMut,
    ) -> yawc::Result<bool> {
        match self {
            Self::Direct(socket) => socket.send_plain(frames, scratch),
            Self::Carried(Carried(channel)) => Ok(channel.send_plain(frames, scratch)),
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<yawc::Result<()>> {
        match self {
            Self::Direct(socket) => socket.poll_flush(cx),
            Self::Carried(Carried(channel)) => channel.poll_flush(cx).map_err(gone),
        }
    }

    /// Closes. With `linger` it waits for the other end to close too, which shows that a close
    /// frame has arrived.
    pub async fn close(self, linger: bool) {
        match self {
            Self::Direct(socket) => socket.into_stream().close(linger).await,
            Self::Carried(carried) => {
                while linger && std::future::poll_fn(|cx| carried.0.poll_next(cx)).await.is_ok() {}
            }
        }
    }
}

fn gone(_: Closed) -> WebSocketError {
    WebSocketError::ConnectionClosed
}

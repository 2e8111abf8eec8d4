//! The state of one client's socket. Nothing here waits.

use std::task::{Context, Poll, ready};

use yawc::WebSocketError;
use yawc::frame::Frame;

use super::fragments::Fragments;
use super::transport::Transport;

pub(super) struct SocketState {
    /// `None` once the session is over.
    pub open: Option<Transport>,
    fragments: Fragments,
    pub is_ending: bool,
}

impl SocketState {
    pub fn new(transport: Transport, max_message_bytes: usize) -> Self {
        let fragments = Fragments::new(max_message_bytes);
        Self { open: Some(transport), fragments, is_ending: false }
    }

    pub fn transport(&mut self) -> yawc::Result<&mut Transport> {
        self.open.as_mut().ok_or(WebSocketError::ConnectionClosed)
    }

    /// The next control frame or whole message.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<yawc::Result<Frame>> {
        loop {
            let frame = ready!(self.transport()?.poll_frame(cx))?;
            if let Some(frame) = self.fragments.add(frame)? {
                return Poll::Ready(Ok(frame));
            }
        }
    }

    /// How much it holds of a message that is not whole yet.
    pub fn unfinished_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, Transport::partial_bytes) + self.fragments.bytes()
    }

    /// Frees a message that was refused, since saying why may take a while.
    pub fn drop_fragments(&mut self) {
        self.fragments = Fragments::default();
    }
}

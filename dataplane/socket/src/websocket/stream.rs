//! The connection under a WebSocket, which can also be written to directly.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use socket2::SockRef;
use syncline_server::Stream;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, copy, sink};

use super::splitter::Splitter;

const SPLIT_READ_BYTES: usize = 16 << 10;

/// A cloneable connection, which closes with its last clone.
#[derive(Clone)]
pub struct SharedStream(Arc<Mutex<State>>);

struct State {
    stream: Stream,
    /// What the kernel did not take of a direct write. It goes out before anything else.
    unsent: Bytes,
    /// What arrived together with the HTTP request, or has been split and not read yet.
    unread: Bytes,
    splitter: Option<Splitter>,
    received_bytes: usize,
}

impl SharedStream {
    pub fn new(stream: Stream, unread: &[u8]) -> Self {
        Self::with(stream, Bytes::copy_from_slice(unread), None)
    }

    /// One whose frames are cut into fragments as they arrive, so that its reader never holds more
    /// than [`super::MAX_PIECE_BYTES`] of a message.
    pub fn splitting(stream: Stream, unread: &[u8]) -> io::Result<Self> {
        let mut splitter = Splitter::default();
        Ok(Self::with(stream, splitter.split(unread)?, Some(splitter)))
    }

    fn with(stream: Stream, unread: Bytes, splitter: Option<Splitter>) -> Self {
        let state = State { stream, unsent: Bytes::new(), unread, splitter, received_bytes: 0 };
        Self(Arc::new(state.into()))
    }

    /// How much was read since the last call.
    pub(super) fn take_received_bytes(&self) -> usize {
        std::mem::take(&mut self.0.lock().received_bytes)
    }

    /// Writes without waiting. If it returns false, a flush writes the rest or reports why it
    /// cannot.
    pub(super) fn send_now(&self, bytes: &[u8]) -> bool {
        let State { stream, unsent, .. } = &mut *self.0.lock();
        let (taken, is_out) = if unsent.is_empty() { try_send(stream, bytes) } else { (0, false) };
        if taken < bytes.len() {
            *unsent = [unsent, &bytes[taken..]].concat().into();
        }
        is_out && unsent.is_empty()
    }

    /// Closes, and with `linger` reads on until the client does too. Closing with input unread
    /// would reset the connection, and the client would lose what it was last sent.
    pub async fn close(mut self, linger: bool) {
        self.0.lock().splitter = None;
        if self.shutdown().await.is_ok() && linger {
            let _ = Box::pin(copy(&mut self, &mut sink())).await;
        }
    }
}

/// Returns how much the stream took, and whether the kernel has all of that.
fn try_send(stream: &mut Stream, bytes: &[u8]) -> (usize, bool) {
    match stream {
        Stream::Left(tcp) => (SockRef::from(&*tcp).send(bytes).unwrap_or(0), true),
        Stream::Right(tls) => {
            let (tcp, session) = tls.get_mut();
            let taken = session.writer().write(bytes).unwrap_or(0);
            let socket = SockRef::from(&*tcp);
            while session.wants_write() && session.write_tls(&mut &*socket).is_ok_and(|n| n > 0) {}
            (taken, !session.wants_write())
        }
    }
}

impl State {
    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            drop(self.unsent.split_to(sent));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for SharedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let State { stream, unread, splitter, received_bytes, .. } = &mut *self.0.lock();
        while unread.is_empty() {
            let Some(splitter) = splitter else {
                let before = buffer.filled().len();
                let read = Pin::new(stream).poll_read(cx, buffer);
                *received_bytes += buffer.filled().len() - before;
                return read;
            };
            let mut space = [MaybeUninit::uninit(); SPLIT_READ_BYTES];
            let mut arrived = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut arrived))?;
            if arrived.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            *unread = splitter.split(arrived.filled())?;
        }
        buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        ready!(state.poll_unsent(cx))?;
        Pin::new(&mut state.stream).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        ready!(state.poll_unsent(cx))?;
        Pin::new(&mut state.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}

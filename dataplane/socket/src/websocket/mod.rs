//! The server's end of one WebSocket. Nothing here waits.

mod handshake;
mod splitter;
mod stream;

use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_util::SinkExt;
use tokio_util::codec::Encoder as _;
use yawc::Role;
use yawc::codec::Encoder;
use yawc::frame::{Frame, OpCode};
use yawc::streaming::Streaming;

pub use self::handshake::{Agreement, Options};
pub use self::splitter::MAX_PIECE_BYTES;
pub use self::stream::SharedStream;
use crate::{BUFFER_BYTES, Compression};

/// The smallest message that is compressed. Compressing a message of a row or two would double its
/// CPU, to save a third of its bytes.
const LEAST_COMPRESSED_BYTES: usize = 1 << 10;

pub struct WebSocket {
    /// The box keeps all that a plain write needs in one cache line.
    frames: Box<Streaming<SharedStream>>,
    stream: SharedStream,
    buffered_bytes: usize,
    /// What has arrived of a frame that is not whole yet.
    partial_bytes: usize,
    /// Whether its owner waits to write. The library remembers only one waiter.
    is_blocked: bool,
    is_mid_message: bool,
    compresses: bool,
}

impl WebSocket {
    fn new(frames: yawc::WebSocket<SharedStream>, stream: SharedStream, compresses: bool) -> Self {
        Self {
            frames: frames.into_streaming().into(),
            stream,
            buffered_bytes: 0,
            partial_bytes: 0,
            is_blocked: false,
            is_mid_message: false,
            compresses,
        }
    }

    /// The next frame, which may be a fragment. The answer to a control frame waits for a flush.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<yawc::Result<Frame>> {
        let frame = self.frames.poll_next_frame(cx);
        self.partial_bytes += self.stream.take_received_bytes();
        let frame = ready!(frame)?;
        self.partial_bytes = 0;
        Poll::Ready(Ok(frame))
    }

    pub fn partial_bytes(&self) -> usize {
        self.partial_bytes
    }

    pub fn is_flushed(&self) -> bool {
        self.buffered_bytes == 0 && !self.is_blocked
    }

    pub fn is_mid_message(&self) -> bool {
        self.is_mid_message
    }

    /// Whether [`Self::send_plain`] may begin a message.
    pub fn is_free(&self) -> bool {
        self.is_flushed() && !self.is_mid_message
    }

    /// Whether the library would compress this frame.
    pub fn would_compress(&self, frame: &Frame) -> bool {
        let is_whole = frame.is_fin() && frame.opcode() != OpCode::Continuation;
        self.compresses && (!is_whole || frame.payload().len() >= LEAST_COMPRESSED_BYTES)
    }

    /// Buffers a frame, or gives it back if a flush must come first.
    pub fn put(&mut self, frame: Frame, compression: Compression) -> yawc::Result<Option<Frame>> {
        if compression == Compression::Never && self.would_compress(&frame) {
            if !self.is_flushed() {
                return Ok(Some(frame));
            }
            self.send_plain([frame].into_iter(), &mut BytesMut::new())?;
        } else if self.buffered_bytes >= BUFFER_BYTES {
            // We bound the buffer ourselves, since the library does not.
            return Ok(Some(frame));
        } else {
            self.buffer(frame)?;
        }
        Ok(None)
    }

    fn buffer(&mut self, frame: Frame) -> yawc::Result<()> {
        self.buffered_bytes += frame.payload().len() + 2;
        self.note(&frame);
        self.frames.start_send_unpin(frame)
    }

    fn note(&mut self, frame: &Frame) {
        if !frame.opcode().is_control() {
            self.is_mid_message = !frame.is_fin();
        }
    }

    /// Writes frames uncompressed to a socket that is flushed. Returns false if some of it is left
    /// for a flush. It is also cheap, since it leaves alone the library's own buffer and state,
    /// which have long left the processor's cache.
    pub fn send_plain(
        &mut self,
        mut frames: impl Iterator<Item = Frame>,
        scratch: &mut BytesMut,
    ) -> yawc::Result<bool> {
        scratch.clear();
        frames.try_for_each(|frame| {
            self.note(&frame);
            Encoder::new(Role::Server).encode(frame, scratch)
        })?;
        self.is_blocked = !self.stream.send_now(scratch);
        Ok(!self.is_blocked)
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<yawc::Result<()>> {
        self.is_blocked = true;
        // This writes what the library owes: answers to the client's ping and close frames.
        ready!(self.frames.poll_ready_unpin(cx))?;
        ready!(self.frames.poll_flush_unpin(cx))?;
        (self.is_blocked, self.buffered_bytes) = (false, 0);
        Poll::Ready(Ok(()))
    }

    /// Takes back the connection under it.
    pub fn into_stream(self) -> SharedStream {
        self.stream
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use syncline_server::Stream;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    fn websocket(tcp: SharedStream, role: Role) -> yawc::WebSocket<SharedStream> {
        let options = yawc::Options::default().without_compression();
        yawc::WebSocket::from_stream_with_extensions(tcp, role, None, options).unwrap()
    }

    async fn connected(unread: &[u8]) -> (WebSocket, yawc::WebSocket<SharedStream>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let tcp = SharedStream::new(Stream::Left(listener.accept().await.unwrap().0), unread);
        let server = WebSocket::new(websocket(tcp.clone(), Role::Server), tcp, false);
        (server, websocket(SharedStream::new(Stream::Left(client), &[]), Role::Client))
    }

    #[tokio::test]
    async fn what_a_full_socket_left_of_a_plain_write_goes_out_first() {
        let message = |n: usize| Frame::text(format!("{n:>701}"));
        for followers in [0, 2] {
            let (mut server, mut client) = connected(&[]).await;
            let (mut scratch, mut sent) = (BytesMut::new(), 0);
            while server.is_free() {
                let is_written = server.send_plain((sent..sent + 3).map(message), &mut scratch);
                assert_eq!(is_written.unwrap(), server.is_free());
                sent += 3;
            }
            (sent..sent + followers).for_each(|n| server.buffer(message(n)).unwrap());

            let read = async {
                for n in 0..sent + followers {
                    assert_eq!(client.next_frame().await.unwrap().payload(), message(n).payload());
                }
            };
            tokio::join!(poll_fn(|cx| server.poll_flush(cx)), read).0.unwrap();
            assert!(server.is_free());
        }
    }

    #[tokio::test]
    async fn a_message_that_came_with_the_request_is_read_first() {
        let mut early = BytesMut::new();
        Encoder::new(Role::Client).encode(Frame::text("early".repeat(500)), &mut early).unwrap();
        let (mut server, mut client) = connected(&early).await;
        client.send(Frame::text("late")).await.unwrap();
        for expected in ["early".repeat(500), "late".into()] {
            assert_eq!(poll_fn(|cx| server.poll_frame(cx)).await.unwrap().payload(), &expected);
        }
    }

    #[tokio::test]
    async fn a_plain_write_to_a_client_that_has_gone_fails_the_flush() {
        let (mut server, client) = connected(&[]).await;
        drop(client);
        while server.send_plain([Frame::text("a")].into_iter(), &mut BytesMut::new()).unwrap() {}
        assert!(poll_fn(|cx| server.poll_flush(cx)).await.is_err());
    }
}

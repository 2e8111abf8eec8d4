//! One client's socket, shared by the parts of a session that read it and write it, and the batch
//! writer.

mod fragments;
mod state;
mod transport;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use smallvec::SmallVec;
use syncline_protocol::down::Error;
use syncline_protocol::poke::Poke;
use syncline_shard::metrics::Counter;
use syncline_shard::{Charge, Memory, Party, overloaded};
use syncline_socket::{Compression, FRAGMENT_BYTES, SILENCE_TIMEOUT};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use yawc::WebSocketError;
use yawc::close::CloseCode;
use yawc::frame::{Frame, OpCode};

use self::state::SocketState;
pub(crate) use self::transport::{Carried, Transport};

/// How long a client may take no part of a poke before it is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A frame up to this size counts as part of what every connection costs.
const UNCHARGED_BYTES: usize = 128 << 10;

/// Why a session is over.
pub(crate) enum CloseReason {
    Gone,
    /// The client sent too large a frame. Close code 1009 stops it from sending that again for
    /// ever.
    FrameTooLarge,
    Refused(Error),
}

impl From<Error> for CloseReason {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// What became of a poke that was offered without waiting.
pub(crate) enum Offered {
    Written,
    /// It goes out at the next flush.
    Buffered,
    Declined(Box<Poke>),
}

/// One client's messages: reading, writing and timeouts, on top of a [`Transport`].
pub(crate) struct Socket {
    state: Mutex<SocketState>,
    /// Held for one whole message, so that another cannot come between its fragments.
    message_lock: tokio::sync::Mutex<()>,
    active: AtomicBool,
    pong: Notify,
    heard: Notify,
    /// When `connected` was sent, until the client is next heard from.
    greeted_at: Mutex<Option<Instant>>,
    sent_bytes: Arc<Counter>,
    memory: Arc<Memory>,
    /// The party that is charged for its large frames.
    party: Mutex<Party>,
}

impl Socket {
    pub(crate) fn new(
        transport: Transport,
        max_message_bytes: usize,
        sent_bytes: Arc<Counter>,
        memory: Arc<Memory>,
    ) -> Self {
        Self {
            state: SocketState::new(transport, max_message_bytes).into(),
            message_lock: Default::default(),
            active: true.into(),
            pong: Notify::new(),
            heard: Notify::new(),
            greeted_at: Mutex::default(),
            sent_bytes,
            memory,
            party: Party::NewSockets.into(),
        }
    }

    pub fn party(&self) -> Party {
        *self.party.lock()
    }

    pub fn set_party(&self, party: Party) {
        *self.party.lock() = party;
    }

    /// Charges the client's party for a frame that is kept in memory, if it is a large one.
    pub fn charge(&self, bytes: usize) -> Result<Option<Box<Charge>>, CloseReason> {
        if bytes <= UNCHARGED_BYTES {
            return Ok(None);
        }
        let mut charge = self.memory.charge(self.party());
        let refusal = |_| overloaded("This server has no memory left for so large a message.");
        charge.resize_essential(bytes).map_err(refusal)?;
        Ok(Some(charge.into()))
    }

    /// The next frame. A client is charged for as much of it as has arrived.
    async fn next_frame(&self) -> Result<yawc::Result<Frame>, CloseReason> {
        let mut _memory = None;
        poll_fn(|cx| {
            let mut state = self.state.lock();
            let frame = state.poll_frame(cx);
            _memory = None;
            _memory =
                self.charge(state.unfinished_bytes()).inspect_err(|_| state.drop_fragments())?;
            frame.map(Ok)
        })
        .await
    }

    /// The payload of the next text or binary frame.
    pub async fn receive(&self) -> Result<Bytes, CloseReason> {
        loop {
            let frame = self.next_frame().await?;
            self.active.store(true, Relaxed);
            match frame {
                Ok(frame) if frame.opcode() == OpCode::Close => return Err(CloseReason::Gone),
                Ok(frame) if frame.opcode() == OpCode::Pong => self.pong.notify_waiters(),
                // Answers would pile up for a client that pings and does not read.
                Ok(frame) if frame.opcode().is_control() => self.flush().await?,
                Ok(frame) => {
                    if self.greeted_at.lock().take().is_some() {
                        self.heard.notify_waiters();
                    }
                    return Ok(frame.into_payload());
                }
                Err(WebSocketError::FrameTooLarge) => return Err(CloseReason::FrameTooLarge),
                Err(_) => return Err(CloseReason::Gone),
            }
        }
    }

    pub async fn greet(&self, connected: String) -> Result<(), CloseReason> {
        *self.greeted_at.lock() = Some(Instant::now());
        self.queue(connected).await
    }

    /// Waits until the client is heard from, or `patience` after the greeting. The stock client
    /// handles `connected` asynchronously, and mishandles some messages that overtake it.
    pub async fn let_greeting_land(&self, patience: Duration) {
        let heard = self.heard.notified();
        let greeted_at = *self.greeted_at.lock();
        if let (Some(at), Ok(())) = (greeted_at, self.flush().await) {
            let _ = timeout_at(at + patience, heard).await;
        }
    }

    pub async fn send(&self, text: impl Into<Bytes>) -> Result<(), CloseReason> {
        self.queue(text).await?;
        self.flush().await
    }

    /// Buffers a message. Small ones go out together, in one write, at the next flush.
    pub async fn queue(&self, text: impl Into<Bytes>) -> Result<(), CloseReason> {
        self.queue_with(text, Compression::Never).await
    }

    pub async fn queue_with(
        &self,
        text: impl Into<Bytes>,
        compression: Compression,
    ) -> Result<(), CloseReason> {
        let mut rest: Bytes = text.into();
        let bytes = rest.len();
        let _guard = self.message_lock.lock().await;
        let mut frame = Frame::text(rest.split_to(rest.len().min(FRAGMENT_BYTES)));
        loop {
            self.put(frame.with_fin(rest.is_empty()), compression).await?;
            if rest.is_empty() {
                break;
            }
            frame = Frame::continuation(rest.split_to(rest.len().min(FRAGMENT_BYTES)));
        }
        // It is billed, so a message that the socket did not take is not counted.
        self.sent_bytes.add(bytes as u64);
        Ok(())
    }

    /// Writes a small poke from outside the session, if nothing else is being written.
    pub fn offer(&self, poke: Poke, scratch: &mut BytesMut) -> Offered {
        let mut state = self.state.lock();
        let is_ending = state.is_ending;
        let Some(transport) = state.open.as_mut().filter(|it| !is_ending && it.is_free()) else {
            return Offered::Declined(poke.into());
        };
        let messages: SmallVec<[Vec<u8>; 4]> = poke.into_frames().collect();
        let bytes: usize = messages.iter().map(Vec::len).sum();
        let written = transport.send_plain(messages.into_iter().map(Frame::text), scratch);
        let Ok(is_written) = written else {
            // Part of a poke may be out, so nothing may follow it.
            state.open = None;
            return Offered::Buffered;
        };
        self.sent_bytes.add(bytes as u64);
        if !is_written {
            return Offered::Buffered;
        }
        self.active.store(true, Relaxed);
        Offered::Written
    }

    pub fn decline_offers(&self) {
        self.state.lock().is_ending = true;
    }

    pub async fn flush(&self) -> Result<(), CloseReason> {
        let mut flush = poll_fn(|cx| self.state.lock().transport()?.poll_flush(cx));
        // Most writes never wait, and so need no timer.
        let flushed = match poll_immediate(&mut flush).await {
            Some(flushed) => Ok(flushed),
            None => Box::pin(timeout(STALL_TIMEOUT, flush)).await,
        };
        flushed.ok().and_then(Result::ok).ok_or(CloseReason::Gone)?;
        self.active.store(true, Relaxed);
        Ok(())
    }

    /// Waits until the client has received all that was sent, which buffers may still hold.
    pub async fn delivered(&self) -> Result<(), CloseReason> {
        let pong = self.pong.notified();
        self.put(Frame::ping(""), Compression::Never).await?;
        self.flush().await?;
        timeout(SILENCE_TIMEOUT, pong).await.map_err(|_| CloseReason::Gone)
    }

    pub async fn close(&self, code: CloseCode) {
        let _ = self.put(Frame::close(code, ""), Compression::Never).await;
        let _ = self.flush().await;
    }

    pub fn is_mid_message(&self) -> bool {
        self.state.lock().open.as_ref().is_some_and(Transport::is_mid_message)
    }

    /// Takes the transport, after which the socket can no longer be used.
    pub fn end(&self) -> Option<Transport> {
        self.state.lock().open.take()
    }

    /// Ends when nothing has gone either way for a long time. A gateway answers its clients' pings,
    /// and so does this for them.
    pub async fn fall_silent(&self) {
        if matches!(self.state.lock().open, Some(Transport::Carried(_))) {
            return std::future::pending().await;
        }
        syncline_socket::fall_silent(&self.active).await;
    }

    async fn put(&self, mut frame: Frame, compression: Compression) -> Result<(), CloseReason> {
        loop {
            let put = self.state.lock().transport().and_then(|it| it.put(frame, compression));
            let Some(returned) = put.map_err(|_| CloseReason::Gone)? else { return Ok(()) };
            frame = returned;
            self.flush().await?;
        }
    }
}

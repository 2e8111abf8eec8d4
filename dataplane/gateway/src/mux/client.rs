//! Passes frames between one client's WebSocket and its channel, and answers its pings.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use syncline_socket::mux::{Channel, Closed, Kind, Packet};
use syncline_socket::websocket::WebSocket;
use syncline_socket::{Compression, GREETING_TIME, fall_silent};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
use yawc::frame::{Frame, OpCode};

use super::Seat;
use crate::handover::{self, Disconnect};
use crate::tunnel::{LINGER, STALL_TIMEOUT};

/// Zero's ping as the stock client writes it. Any other spelling is left to the worker.
const PING: &[u8] = br#"["ping",{}]"#;
const PONG: &str = r#"["pong",{}]"#;

/// One carried client. Its own task and its mux's both write to it.
pub(super) struct Client {
    pub channel: Channel,
    /// `None` before the upgrade and after the end.
    writer: Mutex<Option<Writer>>,
    active: AtomicBool,
}

struct Writer {
    socket: WebSocket,
    /// When the worker's first message was written.
    greeted_at: Option<Instant>,
}

/// Why frames are no longer passed.
enum Ending {
    Closed,
    SendAway(Disconnect),
}

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self { channel, writer: Mutex::default(), active: true.into() }
    }

    /// Takes packets from the worker. It writes whole messages itself if that needs no waiting,
    /// since waking the client's task would cost about as much as the write.
    pub fn receive(&self, packets: &[Packet], scratch: &mut BytesMut, sent_bytes: &AtomicU64) {
        if !self.write_now(packets, scratch, sent_bytes) {
            self.channel.receive(packets);
        }
    }

    fn write_now(
        &self,
        packets: &[Packet],
        scratch: &mut BytesMut,
        sent_bytes: &AtomicU64,
    ) -> bool {
        // Its task may be compressing, and the mux's other clients must not wait for that.
        let mut writer = self.writer.try_lock();
        let Some(Some(Writer { socket, greeted_at })) = writer.as_deref_mut() else { return false };
        let is_plain = |packet: &Packet| {
            let compresses = || packet.frame().is_some_and(|it| socket.would_compress(&it));
            let is_whole = packet.kind == Kind::Text && packet.is_fin;
            is_whole && (packet.compression == Compression::Never || !compresses())
        };
        if !(socket.is_free() && packets.iter().all(is_plain) && self.channel.bypass(packets)) {
            return false;
        }
        if !socket.send_plain(packets.iter().filter_map(Packet::frame), scratch).unwrap_or(false) {
            self.channel.wake_reader();
        }
        greeted_at.get_or_insert_with(Instant::now);
        self.active.store(true, Relaxed);
        sent_bytes.fetch_add(packets.iter().map(|it| it.payload.len() as u64).sum(), Relaxed);
        true
    }
}

/// Relays until either side closes. When `leave` resolves, the client is sent away after the
/// message that it is receiving.
pub async fn relay(
    seat: Seat,
    socket: WebSocket,
    leave: impl Future<Output = Disconnect>,
    sent_bytes: &AtomicU64,
) {
    let client = &*seat.client;
    *client.writer.lock() = Some(Writer { socket, greeted_at: None });
    let (ending, writer) = {
        let expire = pin!(async {
            tokio::select! {
                reason = leave => Ending::SendAway(reason),
                () = fall_silent(&client.active) => Ending::Closed,
            }
        });
        // This is polled only when woken for its own sake, and not at every ping.
        let mut expire = FuturesUnordered::from_iter([expire]);
        let mut relay = Relay::new(client, sent_bytes);
        let ended = poll_fn(|cx| {
            if let Poll::Ready(Some(ending)) = expire.poll_next_unpin(cx) {
                relay.ending.get_or_insert(ending);
            }
            let mut writer = client.writer.lock();
            let Some(open) = writer.as_mut() else { return Poll::Ready(None) };
            let ending = ready!(relay.poll(cx, open));
            Poll::Ready(writer.take().map(|writer| (ending, writer)))
        });
        let Some(ended) = ended.await else { return };
        ended
    };
    drop(seat);
    Box::pin(finish(writer, ending)).await;
}

async fn finish(Writer { mut socket, greeted_at }: Writer, ending: Ending) {
    match ending {
        Ending::SendAway(reason) => {
            if let Some(at) = greeted_at {
                sleep_until(at + GREETING_TIME).await;
            }
            handover::send_away(socket, reason).await;
        }
        Ending::Closed => {
            let _ = timeout(LINGER, poll_fn(|cx| socket.poll_flush(cx))).await;
            let _ = timeout(LINGER, socket.into_stream().close(true)).await;
        }
    }
}

/// What only the client's own task needs.
struct Relay<'a> {
    client: &'a Client,
    sent_bytes: &'a AtomicU64,
    /// A frame that the socket takes only after a flush.
    held: Option<(Frame, Compression)>,
    pongs_owed: u64,
    /// Whether the library's answer to a control frame has yet to be flushed.
    owes_answer: bool,
    /// Runs while the client takes nothing.
    stall: Option<Pin<Box<Sleep>>>,
    /// Takes effect once the current message is out.
    ending: Option<Ending>,
}

impl<'a> Relay<'a> {
    fn new(client: &'a Client, sent_bytes: &'a AtomicU64) -> Self {
        let (held, stall, ending) = (None, None, None);
        Self { client, sent_bytes, held, pongs_owed: 0, owes_answer: false, stall, ending }
    }

    fn poll(&mut self, cx: &mut Context<'_>, writer: &mut Writer) -> Poll<Ending> {
        if self.poll_up(cx, &mut writer.socket).is_ready() {
            return Poll::Ready(Ending::Closed);
        }
        self.poll_down(cx, writer)
    }

    /// Passes on the client's frames as far as the worker's credit goes, until the client closes.
    fn poll_up(&mut self, cx: &mut Context<'_>, socket: &mut WebSocket) -> Poll<()> {
        let channel = &self.client.channel;
        // A channel that has closed is the other direction's to notice, after its last frames.
        while let Poll::Ready(Ok(())) = channel.poll_flush(cx) {
            // Answers would pile up for a client that pings and does not read.
            if self.owes_answer && ready!(socket.poll_flush(cx)).is_err() {
                return Poll::Ready(());
            }
            self.owes_answer = false;
            let Ok(frame) = ready!(socket.poll_frame(cx)) else { return Poll::Ready(()) };
            self.client.active.store(true, Relaxed);
            match frame.opcode() {
                OpCode::Close => return Poll::Ready(()),
                OpCode::Ping => self.owes_answer = true,
                OpCode::Text if frame.is_fin() && frame.payload() == PING => self.pongs_owed += 1,
                _ => channel.buffer(&Packet::of_frame(channel.id(), frame, Compression::Never)),
            }
        }
        Poll::Pending
    }

    /// Writes what the worker has sent, and pongs, as fast as the client takes them.
    fn poll_down(&mut self, cx: &mut Context<'_>, writer: &mut Writer) -> Poll<Ending> {
        loop {
            let next = match self.held.take() {
                Some(held) => Some(held),
                None => self.next_frame(cx, writer),
            };
            if let Some((frame, compression)) = next {
                match writer.socket.put(frame, compression) {
                    Ok(None) => continue,
                    Ok(Some(returned)) => self.held = Some((returned, compression)),
                    Err(_) => return Poll::Ready(Ending::Closed),
                }
            }
            if !ready!(self.poll_flush(cx, &mut writer.socket)) {
                return Poll::Ready(Ending::Closed);
            }
            if self.held.is_none() {
                let is_due = self.is_ending(&writer.socket);
                return self.ending.take_if(|_| is_due).map_or(Poll::Pending, Poll::Ready);
            }
        }
    }

    /// Whether nothing more is to be written.
    fn is_ending(&self, socket: &WebSocket) -> bool {
        match self.ending {
            Some(Ending::Closed | Ending::SendAway(Disconnect::WorkerLost)) => true,
            Some(Ending::SendAway(_)) => !socket.is_mid_message(),
            None => false,
        }
    }

    fn next_frame(
        &mut self,
        cx: &mut Context<'_>,
        writer: &mut Writer,
    ) -> Option<(Frame, Compression)> {
        if self.is_ending(&writer.socket) {
            return None;
        }
        let channel = &self.client.channel;
        if self.pongs_owed > 0 && !writer.socket.is_mid_message() {
            self.pongs_owed -= 1;
            channel.outbox().count_pong(PONG.len());
            self.sent_bytes.fetch_add(PONG.len() as u64, Relaxed);
            return Some((Frame::text(PONG), Compression::Never));
        }
        let packet = match channel.poll_next(cx) {
            Poll::Pending => return None,
            Poll::Ready(Ok(packet)) => packet,
            Poll::Ready(Err(closed)) => {
                let lost = Ending::SendAway(Disconnect::WorkerLost);
                self.ending = Some(if closed == Closed::Lost { lost } else { Ending::Closed });
                return None;
            }
        };
        let frame = packet.frame();
        if frame.as_ref().is_none_or(|frame| frame.opcode() == OpCode::Close) {
            self.ending = Some(Ending::Closed);
        }
        writer.greeted_at.get_or_insert_with(Instant::now);
        self.sent_bytes.fetch_add(packet.payload.len() as u64, Relaxed);
        Some((frame?, packet.compression))
    }

    /// Resolves to false if the client has gone, or has taken nothing for too long.
    fn poll_flush(&mut self, cx: &mut Context<'_>, socket: &mut WebSocket) -> Poll<bool> {
        if !socket.is_flushed() {
            let Poll::Ready(flushed) = socket.poll_flush(cx) else {
                let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT)));
                return stall.as_mut().poll(cx).map(|()| false);
            };
            if flushed.is_err() {
                return Poll::Ready(false);
            }
            if self.owes_answer {
                // Reading waited for this flush.
                cx.waker().wake_by_ref();
            }
            self.client.active.store(true, Relaxed);
        }
        self.stall = None;
        Poll::Ready(true)
    }
}

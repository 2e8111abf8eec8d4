//! One client's part of a mux. It is the same at both ends, and nothing here waits.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use yawc::frame::Frame;

use super::packet::{MAX_PACKET_BYTES, size_of_first};
use super::{Kind, Outbox, Packet};
use crate::{BUFFER_BYTES, Compression};

/// Each end's first credit. A sender with any credit left may send one more packet, so a receiver
/// holds at most this and a packet. It is part of the protocol.
pub(super) const WINDOW_BYTES: usize = 128 << 10;

/// Why a channel carries nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// One end has finished with it.
    Ended,
    /// Its mux has failed.
    Lost,
}

pub struct Channel {
    id: u64,
    outbox: Arc<Outbox>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What was sent, and has not been given back as credit.
    in_flight: usize,
    /// Encoded packets that wait for a flush, or for credit.
    unsent: BytesMut,
    /// Resolves when the last write has had its turn.
    turn: Option<oneshot::Receiver<()>>,
    is_mid_message: bool,
    writer: Option<Waker>,

    inbox: VecDeque<Packet>,
    inbox_bytes: usize,
    /// What was taken from the inbox, and has not been given back as credit.
    taken: usize,
    reader: Option<Waker>,

    closed: Option<Closed>,
    has_sent_end: bool,
}

impl Channel {
    pub fn new(id: u64, outbox: Arc<Outbox>) -> Self {
        Self { id, outbox, state: Mutex::default() }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Answers the packet that opened it. That must come before any other use.
    pub fn accept(&self, open: &Packet, compression: Compression) {
        let accept = Packet { compression, ..Packet::new(self.id, Kind::Accept, "") };
        let state = &mut *self.state.lock();
        state.in_flight += accept.size();
        self.outbox.push(&accept);
        self.give_credit(state, open.size());
    }

    /// Takes in packets from the other end.
    pub fn receive(&self, packets: &[Packet]) {
        let state = &mut *self.state.lock();
        for packet in packets {
            match packet.kind {
                _ if state.closed.is_some() => {}
                Kind::Credit => {
                    let credit = usize::try_from(packet.count()).unwrap_or(usize::MAX);
                    state.in_flight = state.in_flight.saturating_sub(credit);
                    wake(&mut state.writer);
                }
                Kind::End => state.close(Closed::Ended),
                _ if state.inbox_bytes + packet.size() > WINDOW_BYTES + MAX_PACKET_BYTES => {
                    state.close(Closed::Ended);
                }
                _ => {
                    state.inbox_bytes += packet.size();
                    // A share of the mux's buffer would keep all of it for a slow client.
                    let payload = Bytes::copy_from_slice(&packet.payload);
                    state.inbox.push_back(Packet { payload, ..*packet });
                    wake(&mut state.reader);
                }
            }
        }
    }

    /// Counts packets as received and taken, for a caller that handles them itself. Returns false,
    /// and does nothing, if they would overtake others.
    pub fn bypass(&self, packets: &[Packet]) -> bool {
        let state = &mut *self.state.lock();
        let is_next = state.inbox.is_empty() && state.closed.is_none();
        if is_next {
            self.give_credit(state, packets.iter().map(Packet::size).sum());
        }
        is_next
    }

    /// Wakes whoever waits for the next packet, to finish what a bypass began.
    pub fn wake_reader(&self) {
        wake(&mut self.state.lock().reader);
    }

    /// The next packet. All that arrived before the channel closed is given out first.
    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Result<Packet, Closed>> {
        let state = &mut *self.state.lock();
        if let Some(packet) = state.inbox.pop_front() {
            state.inbox_bytes -= packet.size();
            self.give_credit(state, packet.size());
            return Poll::Ready(Ok(packet));
        }
        state.inbox.shrink_to_fit();
        if let Some(closed) = state.closed {
            return Poll::Ready(Err(closed));
        }
        register(&mut state.reader, cx);
        Poll::Pending
    }

    fn give_credit(&self, state: &mut State, bytes: usize) {
        state.taken += bytes;
        if state.taken >= WINDOW_BYTES / 2 && state.closed.is_none() {
            let taken = std::mem::take(&mut state.taken) as u64;
            self.outbox.push(&Packet::of_count(self.id, Kind::Credit, taken));
        }
    }

    /// Buffers a packet for the next flush.
    pub fn buffer(&self, packet: &Packet) {
        let state = &mut *self.state.lock();
        if matches!(packet.kind, Kind::Text | Kind::Continuation) {
            state.is_mid_message = !packet.is_fin;
        }
        packet.encode(&mut state.unsent);
    }

    /// Buffers a frame, or gives it back if a flush must come first.
    pub fn put(&self, frame: Frame, compression: Compression) -> Result<Option<Frame>, Closed> {
        {
            let state = self.state.lock();
            state.check_open()?;
            if state.unsent.len() >= BUFFER_BYTES {
                return Ok(Some(frame));
            }
        }
        self.buffer(&Packet::of_frame(self.id, frame, compression));
        Ok(None)
    }

    pub fn is_mid_message(&self) -> bool {
        self.state.lock().is_mid_message
    }

    /// Whether [`Self::send_plain`] may begin a message.
    pub fn is_free(&self) -> bool {
        let state = self.state.lock();
        let is_flushed = state.unsent.is_empty() && state.turn.is_none();
        is_flushed && !state.is_mid_message && state.closed.is_none()
    }

    /// Sends whole messages, uncompressed, on a channel that is free. Returns false if they are
    /// left for a flush.
    pub fn send_plain(&self, frames: impl Iterator<Item = Frame>, scratch: &mut BytesMut) -> bool {
        scratch.clear();
        for frame in frames {
            Packet::of_frame(self.id, frame, Compression::Never).encode(scratch);
        }
        let state = &mut *self.state.lock();
        let is_sent =
            state.in_flight + scratch.len() <= WINDOW_BYTES && self.outbox.try_write(scratch);
        match is_sent {
            true => state.in_flight += scratch.len(),
            false => state.unsent.extend_from_slice(scratch),
        }
        is_sent
    }

    /// Hands what is buffered to the mux, as the other end's credit allows.
    pub fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        let state = &mut *self.state.lock();
        loop {
            state.check_open()?;
            if let Some(turn) = &mut state.turn {
                let _ = ready!(Pin::new(turn).poll(cx));
                state.turn = None;
            }
            if state.unsent.is_empty() {
                state.unsent = BytesMut::new();
                return Poll::Ready(Ok(()));
            }
            let mut length = 0;
            while state.in_flight + length < WINDOW_BYTES
                && let Some(size) = size_of_first(&state.unsent[length..])
            {
                length += size;
            }
            if length == 0 {
                register(&mut state.writer, cx);
                return Poll::Pending;
            }
            state.in_flight += length;
            let bytes = state.unsent.split_to(length).freeze();
            if state.closed.is_none() && !self.outbox.try_write(&bytes) {
                state.turn = Some(self.outbox.write_in_turn(bytes));
            }
        }
    }

    /// Finishes with the channel, and tells the other end, after all that was flushed.
    pub fn end(&self) {
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.has_sent_end, true) {
            let mut end = BytesMut::new();
            Packet::new(self.id, Kind::End, "").encode(&mut end);
            if state.turn.is_some() || !self.outbox.try_write(&end) {
                drop(self.outbox.write_in_turn(end.freeze()));
            }
        }
        (state.inbox, state.inbox_bytes, state.unsent) = Default::default();
        state.close(Closed::Ended);
    }

    /// Says that its mux has failed.
    pub fn lose(&self) {
        self.state.lock().close(Closed::Lost);
    }
}

impl State {
    /// Writes to a closed channel are dropped without an error for as long as it has packets to
    /// read and credit left, so that a client's last push is not lost to a poke.
    fn check_open(&self) -> Result<(), Closed> {
        match self.closed {
            Some(closed) if self.inbox.is_empty() || self.in_flight >= WINDOW_BYTES => Err(closed),
            _ => Ok(()),
        }
    }

    fn close(&mut self, why: Closed) {
        self.closed.get_or_insert(why);
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

fn register(slot: &mut Option<Waker>, cx: &Context<'_>) {
    slot.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
}

fn wake(slot: &mut Option<Waker>) {
    if let Some(waker) = slot.take() {
        waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn context() -> Context<'static> {
        Context::from_waker(Waker::noop())
    }

    /// The packets of an outbox's next write.
    fn written(outbox: &Outbox) -> Vec<Packet> {
        let batch = outbox.next_batch(BytesMut::new()).now_or_never();
        let mut batch = batch.map(Result::unwrap).unwrap_or_default();
        std::iter::from_fn(|| Packet::decode(&mut batch).unwrap()).collect()
    }

    fn text(channel: u64, bytes: usize) -> Packet {
        Packet::new(channel, Kind::Text, vec![b'a'; bytes])
    }

    #[test]
    fn a_sender_stops_at_its_credit_and_goes_on_as_the_receiver_takes() {
        let [sender, receiver] = [(); 2].map(|()| Channel::new(1, Arc::default()));
        sender.buffer(&text(1, 3_000_000));
        let mut payload = Vec::new();
        while payload.len() < 3_000_000 {
            for _ in 0..3 {
                let _ = sender.poll_flush(&mut context());
                receiver.receive(&written(&sender.outbox));
            }
            assert!(receiver.state.lock().inbox_bytes <= WINDOW_BYTES + MAX_PACKET_BYTES);
            let Poll::Ready(Ok(packet)) = receiver.poll_next(&mut context()) else { panic!() };
            assert_eq!(packet.kind == Kind::Text, payload.is_empty());
            payload.extend(packet.payload);
            assert_eq!(packet.is_fin, payload.len() == 3_000_000);
            sender.receive(&written(&receiver.outbox));
        }
        assert!(sender.poll_flush(&mut context()).is_ready() && sender.is_free());
    }

    #[test]
    fn a_sender_that_ignores_its_credit_loses_the_channel() {
        let receiver = Channel::new(1, Arc::default());
        receiver.receive(&vec![text(1, 100_000); 10]);
        let taken = (0..10).map(|_| receiver.poll_next(&mut context()).map(|it| it.err()));
        assert_eq!(taken.filter(|it| *it == Poll::Ready(None)).count(), 3);
        assert_eq!(receiver.poll_next(&mut context()), Poll::Ready(Err(Closed::Ended)));
    }

    #[test]
    fn a_small_message_overtakes_other_channels_downloads_and_an_end_does_not_its_own() {
        let outbox = Arc::<Outbox>::default();
        let channels: Vec<_> = (0..20).map(|id| Channel::new(id, outbox.clone())).collect();
        for channel in &channels[1..] {
            channel.buffer(&text(channel.id, 100_000));
            let _ = channel.poll_flush(&mut context());
        }
        channels[19].end();
        assert!(channels[0].send_plain([Frame::text("a")].into_iter(), &mut BytesMut::new()));
        let all: Vec<_> = (0..20).flat_map(|_| written(&outbox)).collect();
        assert_eq!(all.iter().position(|packet| packet.channel == 0), Some(2));
        let last: Vec<_> = all[19..].iter().map(|packet| (packet.channel, packet.kind)).collect();
        assert_eq!(last, [(19, Kind::Text), (19, Kind::End)]);
    }
}

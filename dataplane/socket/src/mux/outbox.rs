//! What waits to be written to a mux. All that gathers during one write goes out in the next.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Error, Kind, Packet};

/// Large writes fill a batch only this far, and then take turns. So that is about all that a small
/// write can find ahead of it, however many downloads there are.
const BATCH_BYTES: usize = 128 << 10;
const SMALL_BYTES: usize = 16 << 10;
/// Past this, small writes take turns too.
const CROWDED_BYTES: usize = 4 << 20;
/// Only a peer that provokes answers and reads none can make a batch this large.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    filled: Notify,
    pong_bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    batch: BytesMut,
    /// The writes that wait for their turn. Each one's sender is dropped when that comes.
    line: VecDeque<(Bytes, oneshot::Sender<()>)>,
    is_closed: bool,
}

impl Outbox {
    /// Refuses a client, for which no [`super::Channel`] was made.
    pub fn refuse(&self, channel: u64) {
        self.push(&Packet::new(channel, Kind::End, ""));
    }

    /// Counts a pong that a gateway sent for its worker, which meters it.
    pub fn count_pong(&self, bytes: usize) {
        self.pong_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn beat(&self) {
        self.push(&Packet::of_count(0, Kind::Heartbeat, self.pong_bytes.swap(0, Relaxed)));
    }

    /// Adds a packet ahead of all who wait for their turn.
    pub(super) fn push(&self, packet: &Packet) {
        self.add(&mut self.state.lock(), |batch| packet.encode(batch));
    }

    /// Adds encoded packets, unless they would have to wait for their turn.
    pub(super) fn try_write(&self, bytes: &[u8]) -> bool {
        let state = &mut *self.state.lock();
        let has_room = match bytes.len() {
            ..=SMALL_BYTES => state.batch.len() < CROWDED_BYTES,
            _ => state.batch.len() < BATCH_BYTES && state.line.is_empty(),
        };
        if has_room {
            self.add(state, |batch| batch.extend_from_slice(bytes));
        }
        has_room
    }

    /// Adds encoded packets in their turn. The receiver then resolves.
    pub(super) fn write_in_turn(&self, bytes: Bytes) -> oneshot::Receiver<()> {
        let (sender, turn) = oneshot::channel();
        let state = &mut *self.state.lock();
        if !state.is_closed {
            state.line.push_back((bytes, sender));
            self.filled.notify_one();
        }
        turn
    }

    fn add(&self, state: &mut State, write: impl FnOnce(&mut BytesMut)) {
        if state.is_closed {
            return;
        }
        if state.batch.is_empty() {
            self.filled.notify_one();
        }
        write(&mut state.batch);
        state.is_closed = state.batch.len() > MAX_BYTES;
    }

    /// Waits for the next batch. `spent` is the last one, whose memory is used again.
    pub(super) async fn next_batch(&self, mut spent: BytesMut) -> Result<BytesMut, Error> {
        spent.clear();
        if spent.capacity() > 2 * BATCH_BYTES {
            spent = BytesMut::new();
        }
        loop {
            {
                let state = &mut *self.state.lock();
                if state.is_closed {
                    return Err(Error::Stalled);
                }
                // At least one gets its turn, so that small writes cannot starve large ones.
                while let Some((bytes, _turn)) = state.line.pop_front() {
                    state.batch.extend_from_slice(&bytes);
                    if state.batch.len() >= BATCH_BYTES {
                        break;
                    }
                }
                if !state.batch.is_empty() {
                    return Ok(std::mem::replace(&mut state.batch, spent));
                }
            }
            self.filled.notified().await;
        }
    }

    pub(super) fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
    }
}

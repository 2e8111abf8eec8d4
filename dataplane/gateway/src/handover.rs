//! Sends a client away so that it comes back by itself.
//!
//! A browser hides HTTP statuses from the Zero client, which then waits five seconds. An `error`
//! message on an open socket can ask for less.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use syncline_socket::Compression;
use syncline_socket::websocket::WebSocket;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use yawc::close::CloseCode;
use yawc::frame::Frame;

use crate::tunnel::{LINGER, STALL_TIMEOUT};

const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const MIN_BATCH: usize = 50;
/// The time that each connection adds to a move between workers.
const PACE: Duration = Duration::from_millis(20);

/// Why the gateway sends a client away.
#[derive(Clone, Copy)]
pub enum Disconnect {
    Leaving,
    Spreading,
    Stale,
    WorkerLost,
    NoWorker,
    Full,
}

impl Disconnect {
    /// The error message for the client, and then a Close frame.
    pub fn frames(self) -> [Frame; 2] {
        let (kind, message, backoff_ms) = match self {
            Self::Leaving => ("Rehome", "The gateway is restarting.", 250),
            Self::Spreading => ("Rehome", "Another worker has more room.", 250),
            Self::Stale => ("Rehome", "Another worker has fresher data.", 250),
            Self::WorkerLost => ("Rehome", "The gateway has lost its worker.", 500),
            Self::NoWorker => ("Rehome", "The cluster has no ready worker yet.", 500),
            Self::Full => ("ServerOverloaded", "The cluster is at its connection limit.", 5000),
        };
        // Without this origin, the client takes any error as final.
        let body = json!({"kind": kind, "message": message, "origin": "zeroCache", "maxBackoffMs": backoff_ms});
        [Frame::text(json!(["error", body]).to_string()), Frame::close(CloseCode::Away, "")]
    }
}

/// Tells a client why it is sent away, and closes its socket.
pub async fn send_away(mut socket: WebSocket, reason: Disconnect) {
    // After half a message, only a close frame is still valid.
    for frame in reason.frames().into_iter().skip(socket.is_mid_message().into()) {
        let _ = socket.put(frame, Compression::Never);
    }
    let _ = timeout(STALL_TIMEOUT, poll_fn(|cx| socket.poll_flush(cx))).await;
    let _ = timeout(LINGER, socket.into_stream().close(true)).await;
}

/// How long a connection waits when this many move to other workers. Those with the same key, such
/// as a client group's tabs, go together.
pub fn stagger(key: &str, connections: usize, longest: Duration) -> Duration {
    let window = longest.min(PACE.saturating_mul(connections as u32));
    window * blake3::hash(key.as_bytes()).as_bytes()[0].into() / 256
}

/// Gives each open connection its moment to leave, so that they do not all return at once.
#[derive(Default)]
pub struct Drain {
    begun: CancellationToken,
    schedule: OnceLock<Schedule>,
    next_place: AtomicUsize,
}

struct Schedule {
    start: Instant,
    batch: usize,
}

impl Schedule {
    fn new(open: usize, window: Duration) -> Self {
        let batches = window.div_duration_f64(BATCH_INTERVAL) as usize;
        Self { start: Instant::now(), batch: open.div_ceil(batches.max(1)).max(MIN_BATCH) }
    }

    fn delay(&self, place: usize) -> Duration {
        BATCH_INTERVAL * (place / self.batch) as u32
    }
}

impl Drain {
    pub fn begin(&self, open: usize, window: Duration) {
        self.schedule.get_or_init(|| Schedule::new(open, window));
        self.begun.cancel();
    }

    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    pub async fn my_turn(&self) {
        self.begun().await;
        if let Some(schedule) = self.schedule.get() {
            let place = self.next_place.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep_until(schedule.start + schedule.delay(place)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_leave_at_once_and_many_are_spread_over_the_window() {
        let last = |open| Schedule::new(open, Duration::from_secs(10)).delay(open - 1).as_millis();
        assert_eq!([last(50), last(51), last(1000), last(100_000)], [0, 100, 1900, 9900]);
    }
}

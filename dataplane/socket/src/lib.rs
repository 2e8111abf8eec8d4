//! The two ways in which a client's frames travel: on its own [`websocket`], which a worker or a
//! gateway serves, and on the [`mux`], which carries many clients between those two.

pub mod mux;
pub mod websocket;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long a client may be silent. Clients ping after five seconds, but a browser may hold a
/// hidden tab's timers for a minute.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long an error waits after the greeting, the `connected` message. One that overtakes it is
/// overwritten, and the client never retries.
pub const GREETING_TIME: Duration = Duration::from_secs(1);
/// A large message is written in pieces, so that a slow link is not taken for a stalled one.
pub const FRAGMENT_BYTES: usize = 256 << 10;
/// Messages gather for one write until there is this much.
const BUFFER_BYTES: usize = 64 << 10;

/// Whether a message may be compressed. Only downloads are compressed. A user whose own text
/// travels beside a secret could otherwise change that text again and again, and learn the secret
/// from the sizes of the updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    IfLarge,
    Never,
}

/// Ends when nobody has set `active` for a long time.
pub async fn fall_silent(active: &AtomicBool) {
    while active.swap(false, Relaxed) {
        tokio::time::sleep(SILENCE_TIMEOUT).await;
    }
}

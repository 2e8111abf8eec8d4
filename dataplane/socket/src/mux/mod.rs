//! The multiplexed connection, or mux, which carries a gateway's clients to a worker.
//!
//! Each client is a [`Channel`] of WebSocket frames, with credit of its own in both directions. So
//! both ends can always read the connection, and a slow client holds back only itself. Frames for
//! many clients share a write, which is most of what a delivery costs.

mod channel;
mod outbox;
mod packet;

use std::convert::Infallible;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

pub use self::channel::{Channel, Closed};
pub use self::outbox::Outbox;
pub use self::packet::{Kind, Packet};

/// Where a gateway asks a worker to upgrade a connection to [`PROTOCOL`]. A worker that does not
/// know that protocol refuses, and then gets a connection for each client.
pub const PATH: &str = "/mux";
pub const PROTOCOL: &str = "syncline-mux/1";
/// The most clients that one mux carries.
pub const MAX_CHANNELS: usize = 65_536;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A peer is given up after this many intervals of silence. They are counted rather than timed, so
/// that a pause of our own is not held against it.
const SILENT_INTERVALS: u32 = 4;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Reads are small until one is full, so that the mux of a quiet cluster takes little memory.
const SMALL_READ_BYTES: usize = 4 << 10;
const LARGE_READ_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the peer closed it")]
    Closed,
    #[error("the peer has fallen silent")]
    Silent,
    #[error("the peer does not read")]
    Stalled,
    #[error("the peer broke the protocol")]
    Malformed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Runs a mux until it fails. `unread` arrived with its upgrade. `receive` gets the packets of each
/// read in order, a channel's consecutive ones together, and must not wait.
pub async fn run(
    stream: impl AsyncRead + AsyncWrite,
    unread: Bytes,
    outbox: &Outbox,
    receive: impl FnMut(&[Packet]),
) -> Error {
    let (reader, writer) = tokio::io::split(stream);
    let silent_intervals = AtomicU32::new(0);
    let Err(error) = tokio::select! {
        failed = read(reader, unread[..].into(), &silent_intervals, receive) => failed,
        failed = write(writer, outbox) => failed,
        failed = beat(outbox, &silent_intervals) => failed,
    };
    outbox.close();
    error
}

async fn read(
    mut reader: impl AsyncRead + Unpin,
    mut input: BytesMut,
    silent_intervals: &AtomicU32,
    mut receive: impl FnMut(&[Packet]),
) -> Result<Infallible, Error> {
    let (mut run, mut was_full) = (Vec::<Packet>::new(), false);
    loop {
        loop {
            let next = Packet::decode(&mut input)?;
            let channel = next.as_ref().map(|packet| packet.channel);
            if run.last().is_some_and(|last| Some(last.channel) != channel) {
                receive(&run);
                run.clear();
            }
            let Some(packet) = next else { break };
            run.push(packet);
        }
        if was_full {
            tokio::task::yield_now().await;
        }
        input.reserve(if was_full { LARGE_READ_BYTES } else { SMALL_READ_BYTES });
        if reader.read_buf(&mut input).await? == 0 {
            return Err(Error::Closed);
        }
        was_full = input.len() == input.capacity();
        silent_intervals.store(0, Relaxed);
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, outbox: &Outbox) -> Result<Infallible, Error> {
    let mut batch = BytesMut::new();
    loop {
        batch = outbox.next_batch(batch).await?;
        timeout(STALL_TIMEOUT, writer.write_all(&batch)).await.map_err(|_| Error::Stalled)??;
    }
}

async fn beat(outbox: &Outbox, silent_intervals: &AtomicU32) -> Result<Infallible, Error> {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        if silent_intervals.fetch_add(1, Relaxed) >= SILENT_INTERVALS {
            return Err(Error::Silent);
        }
        outbox.beat();
    }
}

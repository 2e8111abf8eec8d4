//! Passes a client's bytes both ways on a connection of its own, for a worker that takes no mux.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use syncline_socket::GREETING_TIME;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink, split};
use tokio::time::{sleep, timeout};

use crate::frames::{self, FrameCursor};
use crate::handover::Disconnect;

/// How long one direction may outlast the other. Closing with unread input resets the socket,
/// which could cost the client the Close frame that tells it why.
pub const LINGER: Duration = Duration::from_secs(2);
/// A client that takes nothing for this long is dropped.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 8 * 1024;

/// Relays until either side closes. When `leave` resolves, the client is sent away after the
/// message that it is receiving.
pub async fn run(
    client: Upgraded,
    worker: Upgraded,
    leave: impl Future<Output = Disconnect>,
    sent_bytes: &AtomicU64,
) {
    let leave = async { tokio::join!(leave, sleep(GREETING_TIME)).0 };
    let (mut from_client, mut to_client) = split(TokioIo::new(client));
    let (from_worker, mut to_worker) = split(TokioIo::new(worker));
    let mut up = pin!(async {
        let _ = copy(&mut from_client, &mut to_worker).await;
        let _ = to_worker.shutdown().await;
        let _ = copy(&mut from_client, &mut sink()).await;
    });
    let mut down = pin!(async {
        let _ = relay_down(from_worker, &mut to_client, leave, sent_bytes).await;
        let _ = to_client.shutdown().await;
    });
    let _ = tokio::select! {
        () = &mut up => timeout(LINGER, down).await,
        () = &mut down => timeout(LINGER, up).await,
    };
}

async fn relay_down(
    mut worker: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    leave: impl Future<Output = Disconnect>,
    sent_bytes: &AtomicU64,
) -> io::Result<()> {
    let mut leave = pin!(leave);
    let mut leaving = None;
    let mut cursor = FrameCursor::default();
    let mut buffer = vec![0; BUFFER_BYTES];
    while !(leaving.is_some() && cursor.between_messages()) {
        let read = tokio::select! {
            biased;
            reason = &mut leave, if leaving.is_none() => {
                leaving = Some(reason);
                continue;
            }
            read = worker.read(&mut buffer) => read.unwrap_or(0),
        };
        if read == 0 {
            return Ok(());
        }
        let mut passed = 0;
        while passed < read && !(leaving.is_some() && cursor.between_messages()) {
            passed += cursor.advance(&buffer[passed..read]);
        }
        timeout(STALL_TIMEOUT, client.write_all(&buffer[..passed])).await??;
        timeout(STALL_TIMEOUT, client.flush()).await??;
        sent_bytes.fetch_add(passed as u64, Ordering::Relaxed);
    }
    if let Some(reason) = leaving.filter(|_| !cursor.closed()) {
        timeout(STALL_TIMEOUT, client.write_all(&frames::encode(reason.frames())?)).await??;
    }
    Ok(())
}

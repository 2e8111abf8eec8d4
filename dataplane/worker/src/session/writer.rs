//! Writes to the client what its shard sends.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::poll_immediate;
use syncline_protocol::poke::Poke;
use syncline_socket::Compression;
use tokio::time::sleep;

use crate::Shared;
use crate::shards::{Outgoing, SessionHandle};
use crate::socket::CloseReason;

/// How long a mutation's result waits after `connected`. A mutation whose id overtakes `connected`
/// is reported as a success, whatever its result. A client that still waits for one pushes it again
/// at once, which ends this delay.
const RESULT_DELAY: Duration = Duration::from_secs(4);
const APPLY_TIME: Duration = Duration::from_millis(250);
/// How many frames of a poke go out without a download permit. Most pokes have three.
const FREE_FRAMES: usize = 4;

pub(super) async fn write(
    shared: &Shared,
    session: &SessionHandle,
    message: Outgoing,
) -> Result<(), CloseReason> {
    let socket = &session.socket;
    match message {
        Outgoing::Frame(frame) => socket.send(frame).await,
        Outgoing::Close(error) => Err(CloseReason::Refused(*error)),
        Outgoing::CloseAfterPoke(error) => {
            socket.delivered().await?;
            sleep(APPLY_TIME).await;
            Err(CloseReason::Refused(*error))
        }
        Outgoing::Poke { poke, committed_at, settles_mutation } => {
            if settles_mutation {
                socket.let_greeting_land(RESULT_DELAY).await;
            }
            Box::pin(queue_poke(shared, session, *poke)).await?;
            finish_poke(shared, session, committed_at).await
        }
        Outgoing::BufferedPoke { committed_at } => finish_poke(shared, session, committed_at).await,
    }
}

/// Writes a poke. Each frame of a long one is made only once the client has taken the last, and
/// under a download permit. So hundreds of downloads take little memory, and leave threads free for
/// small pokes.
async fn queue_poke(
    shared: &Shared,
    session: &SessionHandle,
    poke: Poke,
) -> Result<(), CloseReason> {
    let socket = &session.socket;
    let compression = if poke.is_download() { Compression::IfLarge } else { Compression::Never };
    let free_frames = if poke.diff.is_some() { 1 } else { FREE_FRAMES };
    let mut frames = poke.into_frames();
    for position in 0.. {
        let mut permit = None;
        if position >= free_frames {
            socket.flush().await?;
            permit = shared.downloads.acquire(socket.party()).await.ok();
        }
        let Some(frame) = frames.next() else { break };
        let _memory = socket.charge(frame.len())?;
        let mut queued = pin!(async {
            if frame.is_empty() { Ok(()) } else { socket.queue_with(frame, compression).await }
        });
        let outcome = poll_immediate(&mut queued).await;
        // While the permit is held no other download is ready, so the thread looks at its sockets.
        if permit.is_some() {
            tokio::task::yield_now().await;
        }
        drop(permit);
        match outcome {
            Some(outcome) => outcome?,
            None => queued.await?,
        }
    }
    Ok(())
}

async fn finish_poke(
    shared: &Shared,
    session: &SessionHandle,
    committed_at: Option<SystemTime>,
) -> Result<(), CloseReason> {
    session.socket.flush().await?;
    shared.metrics.count_poke(committed_at);
    session.poke_written().await;
    Ok(())
}

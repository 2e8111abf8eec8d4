//! Carries the stream to the writer, in bounded memory, and notices a dead link.

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use syncline_upstream::{ReplicationStream, StreamEvent};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::failure::Failure;
use crate::store::writer::{Chunk, Content};

const MAX_WAITING_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 256 << 10;
const MESSAGE_OVERHEAD: usize = 64;

pub async fn read(
    stream: &mut ReplicationStream,
    chunks: mpsc::UnboundedSender<Chunk>,
    link_timeout: Duration,
) -> Result<Infallible, Failure> {
    let feedback = stream.feedback();
    let probe = async {
        loop {
            sleep(link_timeout / 4).await;
            feedback.request_keepalive();
        }
    };
    tokio::select! {
        failure = forward(stream, chunks, link_timeout) => failure,
        never = probe => never,
    }
}

async fn forward(
    stream: &mut ReplicationStream,
    chunks: mpsc::UnboundedSender<Chunk>,
    link_timeout: Duration,
) -> Result<Infallible, Failure> {
    let memory = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
    let (mut payloads, mut bytes, mut in_transaction) = (Vec::new(), 0, false);
    loop {
        let event = timeout(link_timeout, stream.next()).await;
        let event = event.map_err(|_| Failure::Silence(link_timeout))?;
        let content = match event.map_err(Failure::of_stream)? {
            StreamEvent::Keepalive { .. } if in_transaction => continue,
            StreamEvent::Keepalive { wal_end } => Content::Position(wal_end),
            StreamEvent::Data { payload, .. } => {
                let tag = payload.first().copied();
                in_transaction |= tag == Some(b'B');
                // Outside a transaction there are only other people's logical messages.
                if !in_transaction {
                    continue;
                }
                in_transaction = tag != Some(b'C');
                bytes += payload.len() + MESSAGE_OVERHEAD;
                payloads.push(payload);
                if in_transaction && bytes < CHUNK_BYTES {
                    continue;
                }
                Content::Messages { payloads: mem::take(&mut payloads), commits: !in_transaction }
            }
        };
        let share = mem::take(&mut bytes).clamp(MESSAGE_OVERHEAD, MAX_WAITING_BYTES) as u32;
        if let Ok(_memory) = memory.clone().acquire_many_owned(share).await {
            // If the writer has failed, the session is about to end with its error.
            let _ = chunks.send(Chunk { content, _memory });
        }
    }
}

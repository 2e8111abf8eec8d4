//! A TCP proxy that stands for the distance between two locations.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 1024;

/// Delays each direction, and counts the bytes of both, until it is dropped.
pub(crate) struct DelayLine {
    pub address: SocketAddr,
    bytes: Arc<AtomicU64>,
    _task: JoinSet<()>,
}

impl DelayLine {
    pub async fn to(target: SocketAddr, delay: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, bytes) = (listener.local_addr()?, Arc::<AtomicU64>::default());
        let (counter, mut task) = (bytes.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(join(near, target, delay, counter.clone()));
            }
        });
        Ok(Self { address, bytes, _task: task })
    }

    pub fn bytes(&self) -> f64 {
        self.bytes.load(Relaxed) as f64
    }
}

async fn join(
    mut near: TcpStream,
    target: SocketAddr,
    delay: Duration,
    bytes: Arc<AtomicU64>,
) -> io::Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let (up, down) =
        (pass(from_near, to_far, delay, &bytes), pass(from_far, to_near, delay, &bytes));
    tokio::try_join!(up, down).map(drop)
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
    bytes: &AtomicU64,
) -> io::Result<()> {
    let (sent, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            bytes.fetch_add(length as u64, Relaxed);
            let _ = sent.send((Instant::now() + delay, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            sleep_until(due).await;
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}

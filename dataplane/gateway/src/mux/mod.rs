//! The gateway's end of the connections that carry its clients to workers.

mod client;
mod pool;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::{HeaderMap, Uri};
use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use syncline_server::Stream;
use syncline_socket::Compression;
use syncline_socket::mux::{self, Channel, Kind, Outbox, Packet};

use self::client::Client;
pub use self::client::relay;
pub use self::pool::Pool;

/// A mux that has had no client for this long is closed.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// One connection to a worker.
#[derive(Default)]
pub struct Mux {
    outbox: Arc<Outbox>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    clients: foldhash::HashMap<u64, Arc<Client>>,
    last_channel: u64,
    is_closed: bool,
}

/// A client's place on a mux, which it leaves on drop.
pub struct Seat {
    mux: Arc<Mux>,
    client: Arc<Client>,
}

/// The worker takes no clients now, or its connection has failed.
#[derive(Debug, thiserror::Error)]
#[error("it did not accept the client")]
pub struct Refused;

impl Mux {
    /// Runs until the connection fails, with that error, or is idle. Then its clients are told.
    async fn run(
        &self,
        stream: Stream,
        unread: Bytes,
        sent_bytes: &AtomicU64,
    ) -> Result<(), mux::Error> {
        let _closer = scopeguard::guard(self, Self::close);
        let mut scratch = BytesMut::new();
        let receive = |packets: &[Packet]| {
            let find = |packet: &Packet| self.state.lock().clients.get(&packet.channel).cloned();
            if let Some(client) = packets.first().and_then(find) {
                client.receive(packets, &mut scratch, sent_bytes);
            }
        };
        tokio::select! {
            error = mux::run(stream, unread, &self.outbox, receive) => match self.clients() {
                Some(0) => Ok(()),
                _ => Err(error),
            },
            () = self.become_idle() => Ok(()),
        }
    }

    async fn become_idle(&self) {
        let mut last_seen = None;
        loop {
            {
                let state = &mut *self.state.lock();
                let seen = state.clients.is_empty().then_some(state.last_channel);
                if seen.is_some() && seen == last_seen {
                    state.is_closed = true;
                    return;
                }
                last_seen = seen;
            }
            tokio::time::sleep(IDLE_TIME).await;
        }
    }

    fn close(&self) {
        let state = &mut *self.state.lock();
        state.is_closed = true;
        state.clients.values().for_each(|client| client.channel.lose());
    }

    /// How many clients it carries. `None` once it is closed.
    fn clients(&self) -> Option<usize> {
        let state = self.state.lock();
        (!state.is_closed).then_some(state.clients.len())
    }

    /// Asks the worker to serve a client. It also says whether the client may use compression.
    pub async fn open(
        self: Arc<Self>,
        target: &Uri,
        headers: &HeaderMap,
    ) -> Result<(Seat, Compression), Refused> {
        let client = {
            let state = &mut *self.state.lock();
            if state.is_closed {
                return Err(Refused);
            }
            state.last_channel += 1;
            let client = Client::new(Channel::new(state.last_channel, self.outbox.clone()));
            state.clients.entry(state.last_channel).or_insert(client.into()).clone()
        };
        let seat = Seat { mux: self, client };
        let channel = &seat.client.channel;
        channel.buffer(&Packet::open(channel.id(), target, headers));
        poll_fn(|cx| channel.poll_flush(cx)).await.map_err(|_| Refused)?;
        match poll_fn(|cx| channel.poll_next(cx)).await {
            Ok(Packet { kind: Kind::Accept, compression, .. }) => Ok((seat, compression)),
            _ => Err(Refused),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.client.channel.end();
        self.mux.state.lock().clients.remove(&self.client.channel.id());
    }
}

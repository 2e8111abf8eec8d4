//! The channels between one connection's session and its shard.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use syncline_protocol::down::Error;
use syncline_protocol::poke::Poke;
use syncline_shard::metrics::QueryCost;
use syncline_shard::{ConnectionId, Input, Join, QueryStats, Question, Request, WriteState};
use tokio::sync::{Notify, mpsc, oneshot};

use super::placement::{GroupKey, Placement};
use crate::socket::Socket;

/// How many frames other than pokes may wait for a client before it is dropped.
const WAITING_FRAMES: usize = 1_024;

/// What a shard's thread is sent.
pub(super) enum Command {
    Join(Box<Peer>, Box<Join>),
    Input(Input),
    QueryStats(oneshot::Sender<Vec<(Arc<QueryCost>, QueryStats)>>),
    /// A marker that is dropped once the shard has acted on every earlier command.
    Barrier(oneshot::Sender<()>),
}

/// What a session is given to write.
pub(crate) enum Outgoing {
    Poke {
        poke: Box<Poke>,
        committed_at: Option<SystemTime>,
        /// Whether it has the result of one of this client's own mutations.
        settles_mutation: bool,
    },
    /// The batch writer has left a poke in the socket's buffer.
    BufferedPoke {
        committed_at: Option<SystemTime>,
    },
    Frame(String),
    Close(Box<Error>),
    /// Closes once the client has had time to apply its last poke, which it would otherwise drop.
    CloseAfterPoke(Box<Error>),
}

/// A session's end of its channels to a shard. The batch writer uses it too.
pub(crate) struct SessionHandle {
    pub(super) id: ConnectionId,
    pub socket: Arc<Socket>,
    pub writes: Arc<WriteState>,
    /// Whether pokes that tell of mutations must pass through the session, which holds them back
    /// until the user is known to own the group.
    pub awaits_claim: AtomicBool,
    /// Set once it has joined a shard.
    pub(super) assignment: OnceLock<ShardAssignment>,
    pub(super) handled: Notify,
    /// The session's own queue. It is weak because a session ends when the shard drops its sender.
    outgoing: mpsc::WeakSender<Outgoing>,
}

/// The shard that a connection has joined. The group stays there until this is dropped.
pub(super) struct ShardAssignment {
    pub commands: mpsc::Sender<Command>,
    pub group: GroupKey,
    pub placement: Arc<Mutex<Placement>>,
}

impl Drop for ShardAssignment {
    fn drop(&mut self) {
        self.placement.lock().leave(&self.group);
    }
}

/// A shard's end of its channels to a session.
pub(crate) struct Peer {
    pub(super) outgoing: mpsc::Sender<Outgoing>,
    pub(super) questions: mpsc::UnboundedSender<Question>,
    pub(super) session: Arc<SessionHandle>,
}

/// The channels between one session and its shard: both ends, and the session's receivers.
pub(crate) struct SessionChannels {
    pub session: Arc<SessionHandle>,
    pub peer: Peer,
    pub questions: mpsc::UnboundedReceiver<Question>,
    pub outgoing: mpsc::Receiver<Outgoing>,
}

impl SessionChannels {
    pub(super) fn new(id: ConnectionId, socket: Arc<Socket>) -> Self {
        let (frames, outgoing) = mpsc::channel(WAITING_FRAMES);
        let (asks, questions) = mpsc::unbounded_channel();
        let (writes, awaits_claim, assignment, handled) = Default::default();
        let session = SessionHandle {
            id,
            socket,
            writes,
            awaits_claim,
            assignment,
            handled,
            outgoing: frames.downgrade(),
        };
        let session = Arc::new(session);
        let peer = Peer { outgoing: frames, questions: asks, session: session.clone() };
        Self { session, peer, questions, outgoing }
    }
}

impl SessionHandle {
    pub async fn send(&self, request: Request) {
        // A shard that has stopped has also dropped the peer, which ends the session.
        if let Some(assignment) = self.assignment.get() {
            let _ =
                assignment.commands.send(Command::Input(Input::Request(self.id, request))).await;
        }
    }

    /// Sends a request that came from the client, and waits for the shard to act on it. So no
    /// client can queue more than one there.
    pub async fn forward(&self, request: Request) {
        self.send(request).await;
        self.handled.notified().await;
    }

    pub async fn poke_written(&self) {
        if self.writes.finish() {
            self.send(Request::PokeWritten).await;
        }
    }

    /// Gives the session something to write from outside it. If it has ended, the shard is told.
    pub async fn hand_over(&self, message: Outgoing) {
        if let Some(outgoing) = self.outgoing.upgrade()
            && outgoing.send(message).await.is_err()
        {
            self.send(Request::Leave).await;
        }
    }
}

//! One shard's thread: feeds it the replica's heads and the sessions' messages, and carries out
//! its effects. It never waits for the network.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use syncline_replica::Replica;
use syncline_shard::{ConnectionId, Delivery, Effect, Input, Request, Shard, StoreHead};
use tokio::sync::{mpsc, oneshot, watch};

use super::batch_writer::BatchWriter;
use super::channels::{Command, Outgoing, Peer};
use super::services::{Mailboxes, Services};
use crate::clock;

/// How many commands are taken before the shard gets to work on them.
const COMMANDS_AT_ONCE: usize = 256;
const LONGEST_SLEEP: u64 = 3_600_000;

pub(super) async fn run(
    services: &Services,
    mailboxes: &Mailboxes,
    own: mpsc::Sender<Command>,
    mut commands: mpsc::Receiver<Command>,
) {
    let mut heads = Heads { receiver: services.heads.clone(), store: None };
    let mut shard = loop {
        let head = heads.latest().map(|head| Shard::new(services.context.clone(), head));
        match head {
            Some(Ok(shard)) => break shard,
            Some(Err(error)) => tracing::error!(%error, "cannot serve from the replica"),
            None => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let batch_writer = BatchWriter::new(services.metrics.clone(), services.stopped.clone());
    let mut effects = Effects {
        services,
        mailboxes,
        own,
        batch_writer,
        peers: Default::default(),
        dropped: Vec::new(),
    };
    let mut barriers: Vec<oneshot::Sender<()>> = Vec::new();
    loop {
        let mut first = None;
        if shard.is_busy() {
            tokio::task::yield_now().await;
        } else {
            let wait =
                shard.next_timer().map_or(LONGEST_SLEEP, |at| at.saturating_sub(clock::now()));
            tokio::select! {
                biased;
                Ok(()) = heads.receiver.changed() => {}
                command = commands.recv() => first = command,
                () = tokio::time::sleep(Duration::from_millis(wait)) => {}
            }
        }
        let waiting = std::iter::from_fn(|| commands.try_recv().ok());
        for command in first.into_iter().chain(waiting).take(COMMANDS_AT_ONCE) {
            match command {
                Command::Join(peer, join) => {
                    shard.receive(Input::Join(peer.session.id, join));
                    effects.peers.insert(peer.session.id, *peer);
                }
                Command::Input(input) => {
                    if let Input::Request(connection, Request::Leave) = &input {
                        effects.peers.remove(connection);
                    }
                    shard.receive(input);
                }
                Command::QueryStats(reply) => drop(reply.send(shard.query_stats())),
                Command::Barrier(done) => barriers.push(done),
            }
        }
        if let Some(head) = heads.latest()
            && let Err(error) = shard.follow(&head, &mut |effect| effects.carry_out(effect))
        {
            tracing::error!(%error, "cannot follow the replica");
        }
        effects.batch_writer.flush();
        shard.work(&mut |effect| effects.carry_out(effect));
        effects.batch_writer.flush();
        effects.dropped.drain(..).for_each(|id| shard.receive(Input::Request(id, Request::Leave)));
        if !shard.has_tasks() {
            barriers.clear();
        }
    }
}

/// Converts the coordinator's heads to the form that a shard takes.
struct Heads {
    receiver: watch::Receiver<Option<syncline_coordinator_api::Head>>,
    /// The current store, kept because a shard tells stores apart by their address.
    store: Option<Arc<Replica>>,
}

impl Heads {
    fn latest(&mut self) -> Option<StoreHead> {
        let head = self.receiver.borrow_and_update();
        let syncline_coordinator_api::Head { ref replica, version, committed_at } =
            *head.as_ref()?;
        self.store.take_if(|store| !store.is(replica));
        let store = self.store.get_or_insert_with(|| replica.clone().into()).clone();
        Some(StoreHead { store, version, committed_at })
    }
}

struct Effects<'a> {
    services: &'a Services,
    mailboxes: &'a Mailboxes,
    own: mpsc::Sender<Command>,
    batch_writer: BatchWriter,
    peers: foldhash::HashMap<ConnectionId, Peer>,
    /// Connections that are too far behind or gone, which the shard has yet to hear of.
    dropped: Vec<ConnectionId>,
}

impl Effects<'_> {
    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Poke(connection, delivery) => self.poke(connection, delivery),
            Effect::Frame(connection, frame) => self.send(connection, Outgoing::Frame(frame)),
            Effect::Close(connection, error) => self.close(connection, Outgoing::Close(error)),
            Effect::CloseAfterPoke(connection, error) => {
                self.close(connection, Outgoing::CloseAfterPoke(error));
            }
            Effect::Ask(connection, question) => {
                drop(self.peers.get(&connection).map(|peer| peer.questions.send(question)));
            }
            Effect::Handled(connection) => {
                self.peers
                    .get(&connection)
                    .into_iter()
                    .for_each(|it| it.session.handled.notify_one());
            }
            Effect::Store(key, body) => self.services.records.put(key, body),
            Effect::KeepSchema(schema) => drop(self.services.schemas.keep(&schema)),
            Effect::Run(job) => self.mailboxes.run(job, self.own.clone(), self.services),
            Effect::Discard(garbage) => drop(tokio::task::spawn_blocking(move || drop(garbage))),
            Effect::Reclaim(party) => self.mailboxes.reclaim(party),
        }
    }

    fn poke(&mut self, connection: ConnectionId, delivery: Delivery) {
        let Delivery { poke, is_update, committed_at, settles_mutation } = delivery;
        let Some(Peer { session, .. }) = self.peers.get(&connection) else { return };
        let is_held = session.awaits_claim.load(Relaxed) && poke.tells_of_mutations();
        // Any other poke must keep its place among the session's frames, or wait for its greeting.
        if !is_update || settles_mutation || is_held || !BatchWriter::accepts(&poke) {
            let poke = Box::new(poke);
            self.send(connection, Outgoing::Poke { poke, committed_at, settles_mutation });
        } else {
            self.batch_writer.push(session.clone(), poke, committed_at);
        }
    }

    fn send(&mut self, connection: ConnectionId, message: Outgoing) {
        if self.peers.get(&connection).is_some_and(|peer| peer.outgoing.try_send(message).is_err())
        {
            self.peers.remove(&connection);
            self.dropped.push(connection);
        }
    }

    fn close(&mut self, connection: ConnectionId, message: Outgoing) {
        self.send(connection, message);
        self.peers.remove(&connection);
    }
}

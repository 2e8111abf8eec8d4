//! A worker's queue of reads and writes for its coordinator's records, which let a client resume on
//! another worker. Whoever is connected to the coordinator takes them off the queue in batches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::QUEUED_REQUESTS;

/// How long a read waits. Past this, a client is better off with a full download.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How long it waits if the coordinator is merely busy, which downloads would make worse.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_BYTES: usize = 1 << 20;
const BATCH_KEYS: usize = 1024;

type Found = HashMap<u64, Bytes>;

/// How the coordinator is doing, which decides how long a read waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Up,
    /// It answers, but this worker is not following it.
    Degraded,
    /// It went away a moment ago, and may be back at once.
    Restarting,
    Down,
}

enum Request {
    Put(u64, Bytes),
    Get(Asker),
}

struct Asker {
    keys: Vec<u64>,
    /// Whether a client downloads afresh without these records.
    needed: bool,
    reply: oneshot::Sender<Found>,
}

/// The sending end of the queue.
#[derive(Clone)]
pub struct Remote {
    requests: mpsc::Sender<Request>,
    availability: Arc<dyn Fn() -> Availability + Send + Sync>,
}

impl Remote {
    pub fn new(availability: impl Fn() -> Availability + Send + Sync + 'static) -> (Self, Batches) {
        let (requests, queue) = mpsc::channel(QUEUED_REQUESTS);
        (Self { requests, availability: Arc::new(availability) }, Batches(queue))
    }

    pub(crate) fn put(&self, key: u64, body: Bytes) {
        let _ = self.requests.try_send(Request::Put(key, body));
    }

    /// Reads records, or returns none if the coordinator is away. Only a read that is `needed`
    /// waits for a coordinator that is restarting or busy.
    pub(crate) async fn get(&self, keys: Vec<u64>, needed: bool) -> Found {
        let is_worth_asking = match (self.availability)() {
            Availability::Up | Availability::Degraded => true,
            Availability::Restarting => needed,
            Availability::Down => false,
        };
        if !is_worth_asking {
            return Found::new();
        }
        let (reply, mut answer) = oneshot::channel();
        let _ = self.requests.try_send(Request::Get(Asker { keys, needed, reply }));
        let asked = Instant::now();
        loop {
            if let Ok(found) = timeout(TIMEOUT, &mut answer).await {
                return found.unwrap_or_default();
            }
            let is_up = (self.availability)() == Availability::Up;
            if !(needed && is_up && asked.elapsed() < BUSY_TIMEOUT) {
                return Found::new();
            }
        }
    }
}

/// The receiving end of the queue.
pub struct Batches(mpsc::Receiver<Request>);

/// The work of one call to the coordinator: store `put`, and then look up `get`.
pub struct Batch {
    pub put: Vec<(u64, Bytes)>,
    pub get: Vec<u64>,
    pub askers: Askers,
}

/// Those who wait for a batch's reads. Dropping it tells them that nothing was found.
pub struct Askers(Vec<Asker>);

impl Batches {
    /// Waits for a request, and returns it with the others that are queued, up to a batch's size.
    pub async fn next(&mut self) -> Option<Batch> {
        let (mut put, mut get, mut askers) = (Vec::new(), BTreeSet::new(), Vec::new());
        let (mut next, mut bytes) = (Some(self.0.recv().await?), 0);
        while let Some(request) = next.take() {
            match request {
                Request::Put(key, body) => {
                    bytes += body.len();
                    put.push((key, body));
                }
                Request::Get(asker) if asker.reply.is_closed() => {}
                Request::Get(asker) => {
                    get.extend(&asker.keys);
                    askers.push(asker);
                }
            }
            if bytes < BATCH_BYTES && put.len() + get.len() < BATCH_KEYS {
                next = self.0.try_recv().ok();
            }
        }
        Some(Batch { put, get: get.into_iter().collect(), askers: Askers(askers) })
    }
}

impl Askers {
    /// Takes out those who need a record that was not found. Returns them, with the missing keys.
    pub fn split_off_needy(&mut self, found: &Found) -> Option<(Self, Vec<u64>)> {
        let is_missing = |key: &u64| !found.contains_key(key);
        let is_needy = |asker: &mut Asker| asker.needed && asker.keys.iter().any(is_missing);
        let needy = Vec::from_iter(self.0.extract_if(.., is_needy));
        let keys = needy.iter().flat_map(|asker| asker.keys.iter().copied());
        let missing = Vec::from_iter(keys.filter(is_missing));
        (!needy.is_empty()).then_some((Self(needy), missing))
    }

    /// Gives each asker the records that it asked for.
    pub fn answer(self, found: &Found) {
        for Asker { keys, reply, .. } in self.0 {
            let theirs = keys.into_iter().filter_map(|key| Some((key, found.get(&key)?.clone())));
            let _ = reply.send(theirs.collect());
        }
    }
}

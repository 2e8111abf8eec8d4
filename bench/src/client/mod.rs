//! One simulated tab. It speaks Zero's protocol as the stock 1.11.3 client does.

mod connection;
mod handshake;
pub mod rows;
mod sink;
mod store;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use crate::deliveries::Deliveries;
use crate::oracle::{self, Expected};
use crate::workload::{Query, Workload};
pub use connection::PING_AFTER;
use handshake::Identity;
pub use sink::Sink;
use store::Store;

/// What the clients of one server have in common.
pub struct Shared {
    pub address: SocketAddr,
    compression: bool,
    workload: Workload,
    schema: Mutex<Value>,
    pub deliveries: Deliveries,
    /// While it is set, the server is starting, and is tried again at once.
    pub eager: AtomicBool,
    pub pinging: AtomicBool,
    pub pongs: AtomicU64,
    /// The bytes read from the sockets, so after compression.
    pub bytes: AtomicU64,
    /// Connections that were refused or lost.
    pub retries: AtomicU64,
    /// Collects every frame of a poke, while it is `Some`.
    pub recording: Mutex<Option<Vec<String>>>,
    pub failure: Mutex<Option<anyhow::Error>>,
    /// The next number for a client group or a socket.
    ids: AtomicU64,
}

pub struct Client {
    pub user: usize,
    /// Its channel, or its project.
    pub place: usize,
    tab: Arc<Tab>,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// The part of a client that its connection's task shares.
struct Tab {
    shared: Arc<Shared>,
    identity: Identity,
    /// Its queries, with their hashes.
    queries: Mutex<Vec<(String, Query)>>,
    queries_changed: Notify,
    /// The push of each mutation that it has made. A mutation's id is its place here, from 1.
    pushes: Mutex<Vec<String>>,
    mutated: Notify,
    /// The store's last confirmed mutation, for those who wait for it.
    confirmed: watch::Sender<usize>,
    store: Mutex<Store>,
    /// When this connection came to have all its queries.
    complete: watch::Sender<Option<Instant>>,
}

impl Shared {
    pub fn new(address: SocketAddr, workload: Workload, compression: bool) -> Arc<Self> {
        Arc::new(Self {
            address,
            compression,
            workload,
            schema: workload.client_schema().into(),
            deliveries: Deliveries::default(),
            eager: true.into(),
            pinging: true.into(),
            pongs: 0.into(),
            bytes: 0.into(),
            retries: 0.into(),
            recording: Mutex::default(),
            failure: Mutex::default(),
            ids: 0.into(),
        })
    }

    /// A fresh start with the same schema, for another server.
    pub fn at(&self, address: SocketAddr) -> Arc<Self> {
        let shared = Self::new(address, self.workload, self.compression);
        shared.schema.lock().clone_from(&self.schema.lock());
        shared.ids.store(self.ids.load(Relaxed), Relaxed);
        // The marks of earlier writes are still in the rows, so the numbering goes on.
        (0..self.deliveries.next()).for_each(|_| shared.deliveries.expect(0));
        shared
    }

    /// Adds a text column to the schema of the clients that connect from now on.
    pub fn declare(&self, table: &str, column: &str) {
        self.schema.lock()["tables"][table]["columns"][column] = json!({"type": "string"});
    }
}

impl Client {
    /// A client with an empty store, not yet connected.
    pub fn new(shared: &Arc<Shared>, user: usize, place: usize, queries: Vec<Query>) -> Self {
        let mut store = Store::default();
        store.count_from(shared.deliveries.next());
        let tab = Tab {
            shared: shared.clone(),
            identity: Identity::new(shared, user),
            queries: Mutex::default(),
            queries_changed: Notify::new(),
            pushes: Mutex::default(),
            mutated: Notify::new(),
            confirmed: watch::Sender::new(0),
            store: Mutex::new(store),
            complete: watch::Sender::new(None),
        };
        let client = Self { user, place, tab: Arc::new(tab), task: Mutex::default() };
        queries.into_iter().for_each(|query| client.want(query));
        client
    }

    pub fn want(&self, query: Query) {
        self.tab.queries.lock().push((query.id(), query));
        self.tab.complete.send_replace(None);
        self.tab.queries_changed.notify_one();
    }

    /// Connects if it is not connected, and returns how long until every query was complete.
    pub async fn load(&self) -> Duration {
        let began = Instant::now();
        self.task.lock().get_or_insert_with(|| tokio::spawn(connection::keep(self.tab.clone())));
        let mut complete = self.tab.complete.subscribe();
        let at = complete.wait_for(Option::is_some).await.ok().and_then(|at| *at);
        at.unwrap_or(began).saturating_duration_since(began)
    }

    /// Makes a mutation, and returns its id.
    pub fn mutate(&self, name: &str, args: Value) -> usize {
        let mut pushes = self.tab.pushes.lock();
        let id = pushes.len() + 1;
        pushes.push(self.tab.identity.push(id, name, args));
        self.tab.mutated.notify_one();
        id
    }

    /// Waits until it has applied the poke that confirms this mutation.
    pub async fn confirmed(&self, id: usize) {
        let _ = self.tab.confirmed.subscribe().wait_for(|last| *last >= id).await;
    }

    /// Loses its socket and keeps its store.
    pub fn cut(&self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
        }
        self.tab.complete.send_replace(None);
    }

    pub fn rows(&self) -> usize {
        self.tab.store.lock().rows.len()
    }

    pub fn judge(&self, expected: &[&[Expected]]) -> Result<()> {
        oracle::judge(&self.tab.store.lock().rows, expected)
            .with_context(|| format!("user {} differs from Postgres", self.user))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.cut();
    }
}

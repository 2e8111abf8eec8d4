//! A stand-in for a node that says who it is and how fresh, and refuses other clusters' requests.

use std::sync::Arc;

use parking_lot::Mutex;
use syncline_model::routing::{Announcement, Freshness, Identity, Route, WorkerAddress};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::harness::read_request;

pub struct Node {
    pub address: WorkerAddress,
    state: Arc<Mutex<State>>,
}

struct State {
    announcement: Announcement,
    probes: usize,
    /// The heads of the other requests that it accepted.
    served: Vec<String>,
}

impl Node {
    pub async fn start(name: &'static str, identity: Identity) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = WorkerAddress::new(name.into(), listener.local_addr().unwrap().to_string());
        let announcement = Announcement { identity, freshness: None };
        let state = Arc::new(Mutex::new(State { announcement, probes: 0, served: Vec::new() }));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(answer(socket, name, shared.clone()));
            }
        });
        Self { address, state }
    }

    /// Another cluster's node takes over the address.
    pub fn replace_with(&self, identity: Identity) {
        self.state.lock().announcement.identity = identity;
    }

    pub fn set_freshness(&self, version: u64, seconds: u64) {
        let freshness = Freshness { epoch: 1, version, age_ms: Some(seconds * 1000) };
        self.state.lock().announcement.freshness = Some(freshness);
    }

    pub fn probes(&self) -> usize {
        self.state.lock().probes
    }

    pub fn served(&self) -> Vec<String> {
        self.state.lock().served.clone()
    }
}

pub fn cluster(id: &str, key: &str) -> Identity {
    Identity::new(id, key, &[key])
}

pub fn route_to(nodes: &[&Node]) -> Route {
    Route { workers: nodes.iter().map(|node| node.address.clone()).collect(), ..Route::default() }
}

/// Every reply gives the node's name. A socket then echoes, and a stream stays open.
async fn answer(
    mut socket: TcpStream,
    name: &str,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let head = read_request(&mut socket).await?;
    let reply = {
        let state = &mut *state.lock();
        let identity = &state.announcement.identity;
        let mut named = head.lines().filter_map(|line| line.strip_prefix("syncline-cluster: "));
        if !named.all(|cluster| identity.answers_to(cluster.as_bytes())) {
            "421 X\r\ncontent-length: 0".to_owned()
        } else if head.starts_with("GET /readyz") {
            state.probes += 1;
            let announcement = serde_json::to_string(&state.announcement).unwrap();
            format!("200 X\r\ncontent-length: 0\r\nsyncline-node: {announcement}")
        } else {
            state.served.push(head.clone());
            match head.split(' ').nth(1).unwrap() {
                "/q/stream" => "200 X\r\ncontent-type: text/event-stream",
                path if path.starts_with("/sync") => {
                    "101 X\r\nconnection: upgrade\r\nupgrade: websocket"
                }
                _ => "200 X\r\ncontent-length: 0",
            }
            .to_owned()
        }
    };
    socket.write_all(format!("HTTP/1.1 {reply}\r\nnode: {name}\r\n\r\n").as_bytes()).await?;
    let (mut reader, mut writer) = socket.split();
    tokio::io::copy(&mut reader, &mut writer).await.map(drop)
}

impl crate::harness::Client {
    /// The name of the node that answered, if one did.
    pub fn node(&self) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix("node: "))
    }
}

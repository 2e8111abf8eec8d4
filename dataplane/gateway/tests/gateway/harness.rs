use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use syncline_gateway::{Config, Gateway};
use syncline_model::routing::{Route, Routes, WorkerAddress};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const DEADLINE: Duration = Duration::from_secs(60);

pub const SILENT: u16 = 0;
pub const HANG_UP: u16 = 1;
/// Upgrades, then closes with 1009 at the first byte.
pub const TOO_BIG: u16 = 2;

pub fn patient() -> Config {
    Config { hold: DEADLINE, worker_timeout: DEADLINE, ..Config::default() }
}

pub fn route(workers: &[&Worker]) -> Route {
    Route { workers: workers.iter().map(|w| w.address.clone()).collect(), ..Route::default() }
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(DEADLINE, wait).await.unwrap();
}

pub async fn read_head(socket: &mut TcpStream) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await?.into());
    }
    Ok(head)
}

/// Reads the head of a request, as a worker of a release that has no mux.
pub async fn read_request(socket: &mut TcpStream) -> std::io::Result<String> {
    let head = read_head(socket).await?;
    if head.starts_with("GET /mux ") {
        socket.write_all(b"HTTP/1.1 404 X\r\ncontent-length: 0\r\n\r\n").await?;
        return Err(std::io::ErrorKind::Unsupported.into());
    }
    Ok(head)
}

/// Answers with one status. After a 101 it sends its name, then echoes.
pub struct Worker {
    address: WorkerAddress,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Worker {
    pub async fn start(name: &'static str, status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let seen = heads.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let seen = seen.clone();
                tokio::spawn(async move {
                    let head = read_request(&mut socket).await?;
                    seen.lock().push(head);
                    answer(socket, name, status).await
                });
            }
        });
        Self { address: WorkerAddress::new(name.into(), address), heads }
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().clone()
    }
}

async fn answer(mut socket: TcpStream, name: &str, status: u16) -> std::io::Result<()> {
    match status {
        SILENT => return socket.read_u8().await.map(drop),
        HANG_UP => return Ok(()),
        101 | TOO_BIG => {}
        _ => {
            let reply = format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n");
            return socket.write_all(reply.as_bytes()).await;
        }
    }
    let head = b"HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    socket.write_all(&[head, &[0x81, name.len() as u8][..], name.as_bytes()].concat()).await?;
    if status == TOO_BIG {
        socket.set_nodelay(true)?;
        socket.read_u8().await?;
        return socket.write_all(&[0x88, 2, 0x03, 0xf1]).await;
    }
    let (mut reader, mut writer) = socket.split();
    tokio::io::copy(&mut reader, &mut writer).await.map(drop)
}

pub struct Rig {
    pub gateway: Arc<Gateway>,
    address: SocketAddr,
    routes: watch::Sender<Routes>,
}

impl Rig {
    pub async fn start(config: Config) -> Self {
        let (routes, table) = watch::channel(Routes::new());
        Self { routes, ..Self::around(Gateway::new(config, table)).await }
    }

    pub async fn around(gateway: Arc<Gateway>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(syncline_server::serve(listener, gateway.router()));
        Self { gateway, address, routes: watch::Sender::default() }
    }

    pub fn route(&self, id: &str, route: Route) {
        let id = id.to_owned().try_into().unwrap();
        self.routes.send_modify(|routes| drop(routes.insert(id, route)));
    }

    pub async fn get(&self, path: &str) -> u16 {
        self.request(path, "gw", "").await.status()
    }

    pub async fn connect(&self, cluster: &str, group: &str) -> Client {
        let path = format!("/{cluster}/sync/v51/connect?clientID=c&clientGroupID={group}");
        self.upgrade(&path, "gw", "").await
    }

    pub async fn upgrade(&self, path: &str, host: &str, headers: &str) -> Client {
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
        self.request(path, host, &format!("{upgrade}{headers}")).await
    }

    async fn request(&self, path: &str, host: &str, headers: &str) -> Client {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")).await
    }

    pub async fn send(&self, request: &str) -> Client {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        Client { head: read_head(&mut socket).await.unwrap(), socket }
    }
}

pub struct Client {
    pub head: String,
    pub socket: TcpStream,
}

impl Client {
    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub async fn frame(&mut self) -> (u8, Vec<u8>) {
        assert_eq!(self.status(), 101);
        let kind = tokio::time::timeout(DEADLINE, self.socket.read_u8()).await.unwrap().unwrap();
        let length = match self.socket.read_u8().await.unwrap() {
            126 => self.socket.read_u16().await.unwrap(),
            short => short.into(),
        };
        let mut payload = vec![0; length.into()];
        self.socket.read_exact(&mut payload).await.unwrap();
        (kind, payload)
    }

    pub async fn text(&mut self) -> String {
        let (kind, payload) = self.frame().await;
        assert_eq!(kind, 0x81);
        String::from_utf8(payload).unwrap()
    }

    /// The kind and backoff of an error that the stock client retries, followed by a close.
    pub async fn farewell(&mut self) -> (String, u64) {
        let message: Value = serde_json::from_str(&self.text().await).unwrap();
        assert_eq!((&message[0], &message[1]["origin"]), (&"error".into(), &"zeroCache".into()));
        assert_eq!(self.frame().await.0, 0x88);
        (message[1]["kind"].as_str().unwrap().into(), message[1]["maxBackoffMs"].as_u64().unwrap())
    }
}

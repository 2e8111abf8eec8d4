//! A WebSocket server that only repeats pokes or answers pings: the floor under any other.
//!
//! Each line of its input is a JSON list of frames. The first is what a new client is sent, and
//! each later one goes to every client. After an empty list, every message is answered as a ping.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures_util::SinkExt;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::net::TcpListener;
use tokio::sync::broadcast::{self, Receiver};
use yawc::frame::Frame;
use yawc::{IncomingUpgrade, Options, UpgradeFut};

type Frames = Arc<[Bytes]>;

pub async fn serve(port: u16) -> Result<()> {
    let mut lines = BufReader::new(stdin()).lines();
    let greeting = parse(&lines.next_line().await?.context("no greeting was given")?)?;
    let pokes = broadcast::Sender::new(1024);
    let subscriptions = pokes.clone();
    let router = Router::new().fallback(async move |upgrade: IncomingUpgrade| {
        match upgrade.upgrade(Options::default().without_compression()) {
            Ok((response, socket)) => {
                tokio::spawn(repeat(socket, greeting, subscriptions.subscribe()));
                response.into_response()
            }
            Err(error) => error.to_string().into_response(),
        }
    });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
    while let Some(line) = lines.next_line().await? {
        pokes.send(parse(&line)?).context("there are no clients")?;
    }
    Ok(())
}

async fn repeat(socket: UpgradeFut, mut frames: Frames, mut pokes: Receiver<Frames>) -> Result<()> {
    let mut socket = socket.await?;
    while !frames.is_empty() {
        for frame in frames.iter() {
            socket.feed(Frame::text(frame.clone())).await?;
        }
        socket.flush().await?;
        frames = pokes.recv().await?;
    }
    // A client pings only once it has been greeted.
    socket.send(Frame::text(r#"["connected",{}]"#)).await?;
    loop {
        socket.next_frame().await?;
        socket.send(Frame::text(r#"["pong",{}]"#)).await?;
    }
}

fn parse(line: &str) -> Result<Frames> {
    Ok(serde_json::from_str::<Vec<String>>(line)?.into_iter().map(Bytes::from).collect())
}

//! `syncline gateway`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use syncline_gateway::{Config, Gateway, routes_file};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    /// A JSON file of clusters and their workers, which is read again when it changes.
    #[arg(long, env = "SYNCLINE_ROUTES", value_name = "FILE")]
    routes: PathBuf,
    #[arg(long, env = "SYNCLINE_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:4848")]
    listen: SocketAddr,
    /// On SIGTERM, how long /readyz fails before clients are handed over.
    #[arg(
        long,
        env = "SYNCLINE_DRAIN_NOTICE_SECONDS",
        value_name = "SECONDS",
        default_value_t = 5
    )]
    drain_notice: u16,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let gateway = Gateway::new(Config::default(), routes_file::follow(args.routes).await?);
    let listener = crate::listen::bind(args.listen, "--listen").await?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::spawn(syncline_gateway::serve(listener, gateway.router()));
    stop.cancelled().await;
    gateway.drain(Duration::from_secs(args.drain_notice.into())).await;
    Ok(())
}

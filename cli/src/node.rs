//! `syncline engine`, `coordinator`, `worker` and `teardown`, which take their settings from the
//! environment.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use syncline_node::{Node, Role, Settings, Variables};
use tokio_util::sync::CancellationToken;

use crate::listen::bind;

const OTHER_ADDRESS: &str = "another ZERO_PORT";

pub async fn run(role: Role, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    let settings = Settings::read(Variables::from_environment())?;
    let address = settings.listen;
    let listener = match bind(address, OTHER_ADDRESS).await {
        // All addresses, on a machine without IPv6.
        Err(_) if address.ip().is_unspecified() => {
            bind(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), address.port()), OTHER_ADDRESS).await
        }
        bound => bound,
    }?;
    let node = Node::start(role, &settings)?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::spawn(syncline_gateway::serve(listener, node.routes()));
    node.run(stop).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn teardown() -> anyhow::Result<ExitCode> {
    let config = Settings::read(Variables::from_environment())?.coordinator()?;
    let Err(error) = syncline_node::teardown(&config).await else { return Ok(ExitCode::SUCCESS) };
    eprintln!("error: {error}. Run this in the database:");
    println!("{}", error.sql);
    Ok(ExitCode::FAILURE)
}

//! The `syncline` binary: arguments and wiring. Each subcommand is a module with `Args` and `run`.

mod api;
mod check;
mod dev;
mod gateway;
mod listen;
mod logging;
mod node;
mod postgres;
mod shutdown;

use std::process::ExitCode;

use clap::Parser;
use syncline_node::Role;

/// Sync as a service for Zero apps.
#[derive(Parser)]
#[command(name = "syncline", version)]
enum Command {
    /// Say what stands between a database and syncing. Changes nothing.
    Check(check::Args),
    /// Run the whole service on this machine.
    Dev(dev::Args),
    /// Sync one database, in place of zero-cache. Reads its ZERO_* variables.
    Engine,
    /// Read a database for a cluster's workers.
    Coordinator,
    /// Serve clients from the coordinator at SYNCLINE_COORDINATOR_URL.
    Worker,
    /// Remove a stopped cluster's slots and publication from its database.
    Teardown,
    /// Route clients to the workers of their cluster.
    Gateway(gateway::Args),
    /// Run one copy of the control plane.
    Api(Box<api::Args>),
    /// Set the service up: its staff, regions and encryption keys.
    Staff(api::staff::Args),
    /// Run a local Postgres, for the example app and the tests.
    #[command(hide = true)]
    Postgres(postgres::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    logging::init()?;
    let shutdown = shutdown::on_signal()?;
    match command {
        Command::Check(args) => check::run(args, shutdown).await,
        Command::Dev(args) => dev::run(args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Engine => node::run(Role::Engine, shutdown).await,
        Command::Coordinator => node::run(Role::Coordinator, shutdown).await,
        Command::Worker => node::run(Role::Worker, shutdown).await,
        Command::Teardown => node::teardown().await,
        Command::Gateway(args) => gateway::run(args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Api(args) => api::run(*args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Staff(args) => api::staff::run(args).await.map(|()| ExitCode::SUCCESS),
        Command::Postgres(args) => postgres::run(args, shutdown).await,
    }
}

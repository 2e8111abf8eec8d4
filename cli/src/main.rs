//! The `syncline` binary: arguments and wiring. Each subcommand is a module with `Args` and `run`.

mod allocator;
mod api;
mod check;
mod dev;
mod env_files;
mod gateway;
mod listen;
mod logging;
mod node;
mod operator;
mod postgres;
mod shutdown;
mod telemetry;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use syncline_node::Role;
use tokio_util::sync::CancellationToken;

use crate::env_files::EnvFiles;

/// Sync as a service for Zero apps.
#[derive(Parser)]
// Deferred, so that a node never runs, and keeps in memory, the code for other commands' options.
#[command(name = "syncline", version, defer = true)]
enum Command {
    /// Say what stands between a database and syncing. Changes nothing.
    Check(check::Args),
    /// Run the whole service on this machine.
    Dev(dev::Args),
    /// Sync one database, in place of zero-cache. Reads its ZERO_* variables.
    Engine(EnvFiles),
    /// Read a database for a cluster's workers.
    Coordinator(EnvFiles),
    /// Serve clients from the coordinator at SYNCLINE_COORDINATOR_URL.
    Worker(EnvFiles),
    /// Bring the changes of the cluster at SYNCLINE_HOME_URL to this location's workers.
    Relay(EnvFiles),
    /// Remove a stopped cluster's slots and publication from its database.
    Teardown(EnvFiles),
    /// Route clients to the workers of their cluster.
    Gateway(gateway::Args),
    /// Run clusters on Kubernetes.
    Operator(operator::Args),
    /// Run one copy of the control plane.
    Api(Box<api::Args>),
    /// Set the service up: its staff, regions and encryption keys.
    Staff(api::staff::Args),
    /// Create the plans' products, prices and meters at Stripe. It is safe to repeat.
    StripeSetup(api::stripe::Args),
    #[command(flatten)]
    Client(syncline_rest::Command),
    /// Print a shell's completions.
    Completions { shell: clap_complete::Shell },
    /// Run a local Postgres, for the example app and the tests.
    #[command(hide = true)]
    Postgres(postgres::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Command::command().get_matches();
    let command = Command::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    if let Command::Check(check::Args { env_files, .. })
    | Command::Engine(env_files)
    | Command::Coordinator(env_files)
    | Command::Worker(env_files)
    | Command::Relay(env_files)
    | Command::Teardown(env_files) = &command
        && env_files.are_given()
    {
        return env_files.restart_with_variables();
    }
    let name = arguments.subcommand_name().unwrap_or_default();
    match telemetry::around(name, run(command)).await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The customer's commands have nothing to clean up, so Ctrl-C keeps its usual effect.
    let shutdown = match command {
        Command::Client(_) | Command::StripeSetup(_) => CancellationToken::new(),
        _ => shutdown::on_signal()?,
    };
    match command {
        Command::Check(args) => check::run(args, shutdown).await,
        Command::Dev(args) => dev::run(args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Engine(_) => node::run(Role::Engine, shutdown).await,
        Command::Coordinator(_) => node::run(Role::Coordinator, shutdown).await,
        Command::Worker(_) => node::run(Role::Worker, shutdown).await,
        Command::Relay(_) => node::run(Role::Relay, shutdown).await,
        Command::Teardown(_) => node::teardown().await,
        Command::Gateway(args) => gateway::run(args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Operator(args) => operator::run(args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Api(args) => api::run(*args, shutdown).await.map(|()| ExitCode::SUCCESS),
        Command::Staff(args) => api::staff::run(args).await.map(|()| ExitCode::SUCCESS),
        Command::StripeSetup(args) => api::stripe::run(args).await.map(|()| ExitCode::SUCCESS),
        Command::Client(command) => Ok(syncline_rest::run(command).await),
        Command::Completions { shell } => completions(shell),
        Command::Postgres(args) => postgres::run(args, shutdown).await,
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The library panics if it cannot write, as when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "syncline", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

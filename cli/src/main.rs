//! The `syncline` binary: arguments and wiring. Each subcommand is a module with `Args` and `run`.

mod logging;
mod shutdown;

use std::process::ExitCode;

use clap::Parser;

/// Sync as a service for Zero apps.
#[derive(Parser)]
#[command(name = "syncline", version)]
enum Command {}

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
    let _shutdown = shutdown::on_signal()?;
    match command {}
}

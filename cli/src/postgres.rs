//! `syncline postgres`: a local Postgres for the example app and the end-to-end tests.
//! It runs until a signal or the end of its input, so it does not outlive a parent that holds a pipe.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use syncline_local_postgres::{Options, Postgres};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    /// Where the database lives. It is created if it is absent.
    #[arg(long)]
    data_dir: PathBuf,
    /// The port on loopback. A free one by default.
    #[arg(long)]
    port: Option<u16>,
    /// A server setting.
    #[arg(short = 'c', long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<ExitCode> {
    let Args { data_dir, port, settings } = args;
    let port = port.filter(|&port| port != 0);
    let options = Options { data_dir, port, settings, bin_dir: None };
    let postgres = spawn_blocking(|| Postgres::start(options)).await??;
    println!("listening on {}", postgres.url("postgres"));
    let orphaned = shutdown.clone().drop_guard();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(orphaned);
    });
    shutdown.cancelled().await;
    spawn_blocking(|| drop(postgres)).await?;
    Ok(ExitCode::SUCCESS)
}

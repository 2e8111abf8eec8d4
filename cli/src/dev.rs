//! `syncline dev`: the control plane, its Postgres and one location, on one loopback port.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::net::Ipv4Addr;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use syncline_api::locations::{self, NewLocation};
use syncline_api::{Api, Config, Keyring, Mailer};
use syncline_gateway::Gateway;
use syncline_local_postgres::{Options, Postgres};
use syncline_model::Secret;
use syncline_model::agent::LocationReport;
use syncline_model::location::LocationKind;
use syncline_model::routing::Routes;
use syncline_operator::agent::{self, ControlPlane, Identity, MemoryStore};
use syncline_operator::{LocationKey, files, local};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::api::PARSERS;

const LOCATION: &str = "local";

#[derive(clap::Args)]
pub struct Args {
    /// The port of the dashboard, the API and every cluster. 0 picks a free one.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Where accounts, keys and replicas are kept.
    #[arg(long, value_name = "DIR", default_value = ".syncline")]
    data_dir: PathBuf,
    /// Add workers at this many connections each, to watch a cluster scale with few clients.
    #[arg(long, value_name = "N")]
    connections_per_worker: Option<NonZeroU64>,
}

pub async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<()> {
    let dir = std::path::absolute(&args.data_dir)?;
    let _claim = claim(&dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let listener = crate::listen::bind((Ipv4Addr::LOCALHOST, args.port).into(), "--port")?;

    let options = Options { data_dir: dir.join("postgres"), ..Options::default() };
    let postgres = spawn_blocking(|| Postgres::start(options)).await?;
    if stop.is_cancelled() {
        return Ok(());
    }
    let postgres = postgres?;
    serve(listener, &dir, &postgres, args.connections_per_worker, stop).await
}

/// Keeps other copies out of the folder for as long as the file is open.
fn claim(dir: &Path) -> anyhow::Result<File> {
    if !dir.exists() {
        files::create_private_dir(dir)?;
        // It holds keys, and by default it lies in someone's project.
        fs::write(dir.join(".gitignore"), "*\n")?;
    }
    let lock = File::create(dir.join("dev.lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(error.into()),
        Err(TryLockError::WouldBlock) => {
            bail!("another `syncline dev` is using it. Stop that one, or pass --data-dir")
        }
    }
}

async fn serve(
    listener: TcpListener,
    dir: &Path,
    postgres: &Postgres,
    connections_per_worker: Option<NonZeroU64>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let url = format!("http://{}", listener.local_addr()?);
    let api = start_api(dir, postgres, &url).await?;
    let location = NewLocation {
        name: LOCATION.into(),
        jurisdiction: LOCATION.into(),
        url_template: format!("{url}/{{id}}"),
        outbound_addresses: Vec::new(),
    };
    let token = locations::register(&api, LocationKind::Local, location).await?.enrolment_token;

    let key_file = dir.join("agent.key");
    let identity = Identity::parse(&files::keep_secret(&key_file, Identity::generate_key)?)
        .with_context(|| format!("{} is damaged. Delete it", key_file.display()))?;
    // Loopback only, so it needs neither a proxy nor the system's certificates.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let control = ControlPlane { http: http.clone(), url: url.clone(), identity };

    let (routes, table) = watch::channel(Routes::new());
    let key =
        LocationKey::parse(&files::keep_secret(&dir.join("location.key"), LocationKey::generate)?)
            .context("location.key is damaged. Delete it")?;
    let location = LocationReport {
        version: env!("CARGO_PKG_VERSION").into(),
        public_key: Some(key.public_key().into()),
        ..Default::default()
    };
    let program = std::env::current_exe()?;
    let driver = local::Config {
        program,
        data_dir: dir.join("clusters"),
        http,
        key,
        routes,
        connections_per_worker,
    };
    // Nowhere else can take the clients, so there is no point in spreading their departure.
    let (drain_window, (knock, knocks)) = (Duration::ZERO, mpsc::unbounded_channel());
    let config =
        syncline_gateway::Config { drain_window, knocks: Some(knock), ..Default::default() };
    let gateway = Gateway::new(config, table);

    let greeting = greeting(&url, dir);
    let router =
        syncline_telemetry::http::observe(crate::api::router(&api)).merge(gateway.router());
    tokio::spawn(syncline_server::serve(listener, router));
    let (agent_end, driver_end) = syncline_operator::channels();
    let stop_driver = CancellationToken::new();
    let driver = tokio::spawn(local::run(driver, driver_end, knocks, stop_driver.clone()));
    // A script may close the pipe once it has read the first line.
    let _ = write!(std::io::stdout(), "listening on {url}\n\n{greeting}");
    api.start_background_work()?;

    let keep_key = |key: Secret| {
        std::future::ready(files::replace(&key_file, key.expose()).map_err(|why| why.to_string()))
    };
    let records = MemoryStore::Folder(dir.join("records"));
    let agent = agent::run(control, Some(token), keep_key, records, location, agent_end);
    stop.run_until_cancelled(agent).await;
    gateway.drain(Duration::ZERO).await;
    stop_driver.cancel();
    driver.await?;
    api.close().await;
    Ok(())
}

async fn start_api(dir: &Path, db: &Postgres, url: &str) -> anyhow::Result<Api> {
    let key_file = dir.join("secrets.key");
    let keyring = Keyring::parse(&files::keep_secret(&key_file, Keyring::generate_key)?)
        .map_err(|cause| anyhow!("{} is damaged: {cause}", key_file.display()))?;
    let config =
        Config::new(Secret::new(db.url("postgres")), url, keyring, PARSERS, Mailer::Stdout);
    let config = Config { open_signup: true, webhook_guard: None, ..config };
    Api::start(config).await.context("cannot set up the control plane's database")
}

fn greeting(url: &str, dir: &Path) -> String {
    let dir = dir.display();
    format!(
        r#"Syncline is running, with the location `{LOCATION}`.

  Dashboard  {url}/signup
  API        {url}/v1
  Reference  {url}/v1/reference
  Data       {dir}

Or sign up for a token:

  curl {url}/v1/signup -d '{{"email": "me@example.com", "password": "choose one", "org": "acme"}}'
"#
    )
}

//! `syncline gateway`

mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use syncline_gateway::{Config, Gateway, routes_file};
use syncline_model::address::Ranges;
use syncline_operator::kubernetes::routes::discover;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    /// A JSON file of clusters and their workers, which is read again when it changes.
    #[arg(
        long,
        env = "SYNCLINE_ROUTES",
        value_name = "FILE",
        required_unless_present = "kubernetes"
    )]
    routes: Option<PathBuf>,
    /// Find clusters and their workers in Kubernetes instead.
    #[arg(long, conflicts_with = "routes")]
    kubernetes: bool,
    /// Look in this namespace only.
    #[arg(long, conflicts_with = "routes")]
    namespace: Option<String>,
    /// Reach clusters by host name, such as {id}.sync.example.com, and not by path.
    #[arg(long, conflicts_with = "routes", value_name = "HOST")]
    host_template: Option<String>,
    #[arg(long, env = "SYNCLINE_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:4848")]
    listen: SocketAddr,
    /// The ranges of the proxies whose X-Forwarded-For is believed.
    #[arg(long, env = "SYNCLINE_TRUSTED_PROXIES", value_name = "RANGES")]
    trusted_proxies: Option<Ranges>,
    #[command(flatten)]
    tls: tls::Args,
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
    let notice = Duration::from_secs(args.drain_notice.into());
    let Some(gateway) = stop.run_until_cancelled(start(args)).await.transpose()? else {
        return Ok(());
    };
    stop.cancelled().await;
    gateway.drain(notice).await;
    Ok(())
}

async fn start(args: Args) -> anyhow::Result<Arc<Gateway>> {
    let trusted_proxies = args.trusted_proxies.unwrap_or_default();
    let mut config = Config { trusted_proxies, ..Config::default() };
    let (routes, kubernetes) = match args.routes {
        Some(file) => (routes_file::follow(file).await?, None),
        None => {
            let client = crate::operator::client().await?;
            let (knock, knocks) = tokio::sync::mpsc::unbounded_channel();
            config.knocks = Some(knock);
            let (namespace, host) = (args.namespace.as_deref(), args.host_template);
            let (routes, clusters) = discover(client.clone(), namespace, host, knocks).await;
            (routes.clone(), Some(tls::Kubernetes { client, clusters, routes }))
        }
    };
    let gateway = Gateway::new(config, routes);
    // The plain port answers probes, so it opens only once there are certificates.
    let tls_address = tls::start(args.tls, kubernetes, gateway.router()).await?;
    let listener = crate::listen::bind(args.listen, "--listen")?;
    let also = tls_address.map(|address| format!("\nlistening on https://{address}"));
    println!("listening on http://{}{}", listener.local_addr()?, also.unwrap_or_default());
    tokio::spawn(syncline_server::serve(listener, gateway.router()));
    Ok(gateway)
}

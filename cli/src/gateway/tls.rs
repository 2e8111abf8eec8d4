//! The gateway's options for ending TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use kube::runtime::reflector::Store;
use syncline_gateway::tls::{Certificates, Pem, PublicPort, challenge_routes, follow_folder};
use syncline_model::address::Ranges;
use syncline_model::routing::Routes;
use syncline_operator::kubernetes::certificates::{Change, Secrets, challenges};
use syncline_operator::kubernetes::crd::SyncCluster;
use tokio::sync::watch;

use crate::listen::bind;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also listen here, with TLS.
    #[arg(long, env = "SYNCLINE_TLS_LISTEN", value_name = "IP:PORT")]
    tls_listen: Option<SocketAddr>,
    /// A folder of NAME.crt and NAME.key files, which is read again when it changes.
    #[arg(long, env = "SYNCLINE_CERTIFICATES", value_name = "FOLDER", requires = "tls_listen")]
    certificates: Option<PathBuf>,
    /// The Secret with the gateway's certificate. Those of custom domains are beside it.
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "tls_listen", conflicts_with = "routes")]
    certificate_secret: Option<String>,
    /// Answer cert-manager's HTTP-01 challenges here, and nothing else.
    #[arg(long, value_name = "IP:PORT", requires = "certificate_secret")]
    challenge_listen: Option<SocketAddr>,
    /// The ranges of the load balancers that send the PROXY protocol to those ports.
    #[arg(long, env = "SYNCLINE_PROXY_PROTOCOL", value_name = "RANGES", requires = "tls_listen")]
    proxy_protocol: Option<Ranges>,
}

pub struct Kubernetes {
    pub client: kube::Client,
    pub clusters: Store<SyncCluster>,
    pub routes: watch::Receiver<Routes>,
}

/// Loads the certificates and opens the ports, if TLS is asked for. Returns its address.
pub async fn start(
    args: Args,
    kubernetes: Option<Kubernetes>,
    router: Router,
) -> anyhow::Result<Option<SocketAddr>> {
    let Some(address) = args.tls_listen else { return Ok(None) };
    ensure!(
        args.certificates.is_some() || args.certificate_secret.is_some(),
        "--tls-listen needs --certificates, or on Kubernetes --certificate-secret"
    );
    let certificates = Arc::<Certificates>::default();
    let balancers = args.proxy_protocol.unwrap_or_default();
    if let Some(folder) = args.certificates {
        follow_folder(folder, certificates.clone())?;
    }
    if let Some((secret, Kubernetes { client, clusters, routes })) =
        args.certificate_secret.zip(kubernetes)
    {
        let (namespace, name) =
            secret.split_once('/').context("write --certificate-secret as NAMESPACE/NAME")?;
        if let Some(address) = args.challenge_listen {
            let routes = challenge_routes(challenges(client.clone(), namespace));
            let listener = bind(address, "--challenge-listen")?;
            tokio::spawn(PublicPort::plain(balancers.clone()).serve(listener, routes));
        }
        let certificates = certificates.clone();
        let secrets = Secrets::new(
            client,
            namespace,
            Arc::new(move |it: Change<'_>| apply(&certificates, it)),
        );
        secrets.follow_own(name, args.challenge_listen.is_some()).await;
        secrets.follow_domains(clusters, routes).await;
    }
    let listener = bind(address, "--tls-listen")?;
    let address = listener.local_addr()?;
    tokio::spawn(PublicPort::tls(certificates, balancers)?.serve(listener, router));
    Ok(Some(address))
}

fn apply(certificates: &Certificates, change: Change<'_>) -> bool {
    let source =
        |domain: Option<&str>| format!("the Secret of {}", domain.unwrap_or("the gateway"));
    match change {
        Change::Read { domain, chain, key } => {
            certificates.update(&source(domain), &Pem { chain, key }, domain)
        }
        Change::Removed { domain } => {
            certificates.remove(&source(Some(domain)));
            true
        }
    }
}

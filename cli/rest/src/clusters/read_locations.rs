//! Adding, changing and removing one of a cluster's read locations.

use syncline_model::Secret;
use syncline_model::cluster::{
    ClusterSettings, NewReadLocation, ReadLocationSettings, WorkersChange,
};
use syncline_model::rest::clusters::Cluster;

use super::{Change, keeps_secrets, wait_and_show};
use crate::error::{Kind, Result};
use crate::output::Output;
use crate::rest::Rest;
use crate::{input, locations};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    change: Change,
    /// Where the workers run.
    #[arg(long, value_name = "NAME")]
    location: String,
    /// The fewest workers there. At 0, it sleeps while it has no clients [default: the cluster's]
    #[arg(long, value_name = "NUMBER")]
    min_workers: Option<u32>,
    /// The most workers there [default: the cluster's]
    #[arg(long, value_name = "NUMBER")]
    max_workers: Option<u32>,
    /// How long it is without clients before it sleeps [default: the cluster's]
    #[arg(long, value_name = "NUMBER")]
    idle_seconds: Option<u32>,
    /// The query endpoint that its workers call. An empty one returns to the cluster's.
    #[arg(long, value_name = "URL")]
    query_url: Option<String>,
    /// The mutate endpoint that its workers call. An empty one returns to the cluster's.
    #[arg(long, value_name = "URL")]
    mutate_url: Option<String>,
    /// Sent to its query endpoint as X-Api-Key. An empty one removes it.
    #[arg(long, value_name = "-|@FILE|TEXT", allow_hyphen_values = true)]
    query_api_key: Option<String>,
    /// Sent to its mutate endpoint as X-Api-Key. An empty one removes it.
    #[arg(long, value_name = "-|@FILE|TEXT", allow_hyphen_values = true)]
    mutate_api_key: Option<String>,
    /// In your own location: the Kubernetes Secret there that holds those keys.
    #[arg(long, value_name = "NAME")]
    upstream_secret: Option<String>,
    /// Save new endpoints without trying them.
    #[arg(long)]
    force: bool,
}

pub async fn add(output: Output, org: &Rest, args: Args) -> Result<()> {
    let location = locations::choose(org, Some(&args.location)).await?;
    let key = |option: &str, given: Option<String>| {
        match given {
        Some(_) if keeps_secrets(&location) => Err(Kind::Input.because(format!(
            "--{option} stays in your own location: put it in the Secret that --upstream-secret names"
        ))),
        given => given.map(|it| input::secret_option(option, &it).map(Secret::new)).transpose(),
    }
    };
    let settings = ReadLocationSettings {
        location: location.name.clone(),
        workers: Some(WorkersChange {
            min: args.min_workers,
            max: args.max_workers,
            idle_seconds: args.idle_seconds,
        }),
        query_url: args.query_url,
        mutate_url: args.mutate_url,
        query_api_key: key("query-api-key", args.query_api_key)?,
        mutate_api_key: key("mutate-api-key", args.mutate_api_key)?,
        upstream_secret: args.upstream_secret,
    };
    change(output, &org.at("clusters"), args.change, |cluster| {
        let mut list = cluster.read_locations_except(&location.name);
        list.push(NewReadLocation::Whole(settings));
        let force = args.force.then_some(true);
        Ok(ClusterSettings { read_locations: Some(list), force, ..Default::default() })
    })
    .await
}

pub async fn remove(output: Output, clusters: &Rest, at: Change, location: &str) -> Result<()> {
    change(output, clusters, at, |cluster| {
        let list = cluster.read_locations_except(location.trim());
        if list.len() == cluster.read_locations.len() {
            let why = format!("{} has no read location {location}", cluster.name);
            return Err(Kind::NotFound.because(why));
        }
        Ok(ClusterSettings { read_locations: Some(list), ..Default::default() })
    })
    .await
}

/// The whole list is written, so it must still be the one that was just read.
async fn change(
    output: Output,
    clusters: &Rest,
    Change { name, wait }: Change,
    request: impl FnOnce(&Cluster) -> Result<ClusterSettings>,
) -> Result<()> {
    let address = clusters.named(&name)?;
    let cluster = address.get::<Cluster>().await?.read()?;
    let changed = address.patch_version(&cluster.version(), &request(&cluster)?).await?;
    wait_and_show(output, clusters, changed, wait).await
}

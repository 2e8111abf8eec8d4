//! `syncline clusters`

mod apply;
mod consent;
mod exposure;
mod moves;
mod read_locations;
mod settings;
pub mod view;
mod wait;

use serde_json::json;
use syncline_model::cluster::ClusterSettings;
use syncline_model::location::LocationKind;
use syncline_model::rest::Page;
use syncline_model::rest::clusters::{
    AdminToken, Cluster, ClusterEvent, ClusterList, InspectorPassword,
};
use syncline_model::rest::locations::Location;

use self::consent::Consent;
use self::settings::Settings;
pub use self::wait::WaitOptions;
use crate::error::{Kind, Result};
use crate::output::{Output, note, table};
use crate::rest::{Reply, Rest};
use crate::session::Session;
use crate::{input, locations};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start syncing a database, wait until it is ready, and print the client's cacheURL.
    Create {
        #[command(flatten)]
        change: Change,
        /// Where it runs [default: the only location]
        #[arg(long, value_name = "NAME")]
        location: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Create a cluster or, if it exists, change the settings that are given and renew its expiry.
    Apply(apply::Args),
    /// Print a cluster's cacheURL, which it has from the start.
    Url {
        name: String,
        /// That of one of its read locations.
        #[arg(long, value_name = "NAME")]
        location: Option<String>,
    },
    /// Wait until a cluster is ready with its latest settings.
    Wait(Change),
    /// Make a temporary cluster permanent.
    Keep { name: String },
    /// List the organisation's clusters.
    List {
        /// Only those that have this in their name, or as their id.
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Show a cluster's settings, status and problems.
    Show { name: String },
    /// Change the settings that are given. A new database or endpoint is tried first.
    Update {
        #[command(flatten)]
        change: Change,
        /// Save the change without trying it.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: Settings,
    },
    /// Build the cluster in another location, beside the running one. Settings are for the new place.
    Move {
        #[command(flatten)]
        change: Change,
        /// Where it goes.
        #[arg(long, value_name = "NAME")]
        location: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Retire the old half of a moving cluster.
    FinishMove {
        name: String,
        /// Do not ask first.
        #[arg(long, short)]
        yes: bool,
    },
    /// Call a move off, and remove what it has built.
    CancelMove { name: String },
    /// Run workers in a further location, or change their settings there.
    AddLocation(read_locations::Args),
    /// Erase a read location's replicas, and end its access. Its URL stops working.
    RemoveLocation {
        #[command(flatten)]
        change: Change,
        /// The read location.
        #[arg(long, value_name = "NAME")]
        location: String,
    },
    /// Stop a cluster, drop its replication slot, and erase its history.
    Pause(Erasing),
    /// Start a paused cluster again.
    Resume(Change),
    /// Copy every table again, while the old copy is served, and erase the history.
    Resync(Erasing),
    /// Delete a cluster, with its slot and publication.
    Delete {
        #[command(flatten)]
        change: Change,
        /// Do not ask first.
        #[arg(long, short)]
        yes: bool,
        /// Succeed if there is no such cluster.
        #[arg(long)]
        if_exists: bool,
    },
    /// Show what has happened to a cluster, oldest first.
    Events {
        name: String,
        /// How many of the latest.
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a cluster's recent logs.
    Logs { name: String },
    /// Show a cluster's metrics, in Prometheus's format.
    Metrics { name: String },
    /// Print the password of the Zero client's inspector.
    InspectorPassword { name: String },
    /// Print a short-lived token for the cluster's /admin routes.
    AdminToken { name: String },
}

#[derive(clap::Args)]
struct Change {
    /// The cluster's name.
    name: String,
    #[command(flatten)]
    wait: WaitOptions,
}

#[derive(clap::Args)]
struct Erasing {
    #[command(flatten)]
    change: Change,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: Session, Args { action }: Args) -> Result<()> {
    let (org, output) = (session.organisation().await?, session.output);
    let clusters = org.at("clusters");
    let order = async |change: Change, verb| {
        let cluster = clusters.named(&change.name)?.at(verb).trigger().await?;
        wait_and_show(output, &clusters, cluster, change.wait).await
    };
    let plain = async |name: &str, part| {
        let text = clusters.named(name)?.at(part).text().await?;
        output.result(&json!({"lines": text.lines().collect::<Vec<_>>()}), &text)
    };
    match action {
        Action::Create { change, location, settings } => {
            let location = locations::choose(&org, location.as_deref()).await?;
            let settings = settings.for_creation(keeps_secrets(&location))?;
            let (name, location) = (Some(change.name.trim().into()), Some(location.name));
            create(output, &org, ClusterSettings { name, location, ..settings }, change.wait).await
        }
        Action::Update { change, force, consent, settings } => {
            let cluster = clusters.named(&change.name)?;
            let spec = cluster.get::<Cluster>().await?.read()?.spec;
            let request = settings.for_change(spec.upstream_secret.is_some())?;
            let request = ClusterSettings { force: force.then_some(true), ..request };
            let changed = consent.change(&change.name, request, async |it| cluster.patch(it).await);
            wait_and_show(output, &clusters, changed.await?, change.wait).await
        }
        Action::Apply(args) => apply::run(output, &org, args).await,
        Action::Url { name, location } => {
            let cluster = clusters.named(&name)?.get::<Cluster>().await?.read()?;
            let location = location.as_deref().unwrap_or(&cluster.location).trim();
            let found = cluster.locations().find(|it| it.location.eq_ignore_ascii_case(location));
            let missing = || Kind::NotFound.because(format!("{name} does not run in {location}"));
            let url = &found.ok_or_else(missing)?.url;
            output.result(&json!({"url": url}), url)
        }
        Action::AddLocation(args) => read_locations::add(output, &org, args).await,
        Action::RemoveLocation { change, location } => {
            read_locations::remove(output, &clusters, change, &location).await
        }
        Action::Wait(Change { name, wait }) => {
            wait_and_show(output, &clusters, clusters.named(&name)?.get().await?, wait).await
        }
        Action::Keep { name } => {
            let reply = clusters.named(&name)?.at("keep").trigger().await?;
            output.reply(&reply, |it: &Cluster| format!("Cluster {} is permanent.", it.name))
        }
        Action::Move { change, location, settings } => {
            moves::start(output, &org, change, &location, settings).await
        }
        Action::FinishMove { name, yes } => moves::finish(output, &clusters, &name, yes).await,
        Action::CancelMove { name } => moves::cancel(output, &clusters, &name).await,
        Action::Pause(Erasing { change, consent }) => {
            consent.to("pause", &change.name, "A pause drops the slot and erases the history.")?;
            order(change, "pause").await
        }
        Action::Resume(change) => order(change, "resume").await,
        Action::Resync(Erasing { change, consent }) => {
            consent.to("resync", &change.name, "A resync erases the history.")?;
            order(change, "resync").await
        }
        Action::Delete { change, yes, if_exists } => {
            let name = change.name.trim().to_owned();
            match delete(output, &clusters, change, yes).await {
                Err(error) if if_exists && error.kind == Kind::NotFound => {
                    // A misspelt organisation is not found either, and must still fail.
                    clusters.list::<ClusterList>(1).await?;
                    let text = format!("There is no cluster {name}.");
                    output.result(&json!({"name": name, "deleted": true}), text)
                }
                outcome => outcome,
            }
        }
        Action::List { search } => {
            let found = clusters.clone().with_parameter("search", &search.unwrap_or_default());
            let reply = found.list(usize::MAX).await?;
            let ClusterList { items, leftovers, .. } = reply.read()?;
            for left in leftovers {
                note(format!("The deleted cluster {}: {}\n", left.name, left.detail));
            }
            output.result(&reply.json, table(&items, &view::COLUMNS))
        }
        Action::Show { name } => output.reply(&clusters.named(&name)?.get().await?, view::whole),
        Action::Events { name, limit } => {
            let mut list = clusters
                .named(&name)?
                .at("events")
                .list::<Page<ClusterEvent>>(limit as usize)
                .await?;
            list.reverse();
            output.reply(&list, |list| table(&list.items, &view::EVENT_COLUMNS))
        }
        Action::Logs { name } => plain(&name, "logs").await,
        Action::Metrics { name } => plain(&name, "metrics").await,
        Action::InspectorPassword { name } => {
            let reply = clusters.named(&name)?.at("inspector-password").get().await?;
            output.reply(&reply, |it: &InspectorPassword| it.password.expose().into())
        }
        Action::AdminToken { name } => {
            let reply = clusters.named(&name)?.at("admin-token").trigger().await?;
            output.reply(&reply, |it: &AdminToken| it.token.expose().into())
        }
    }
}

/// Whether the location holds its clusters' secrets itself, so that none is sent to the API.
fn keeps_secrets(location: &Location) -> bool {
    location.kind == LocationKind::Customer
}

async fn create(
    output: Output,
    org: &Rest,
    settings: ClusterSettings,
    wait: WaitOptions,
) -> Result<()> {
    let clusters = org.at("clusters");
    let cluster = clusters.post(&settings).await?;
    let cluster = wait.until_settled(&clusters, cluster).await?;
    // Only now is the location sure to be connected, and so able to check.
    if wait.waits() {
        let advice = exposure::advice(org, settings).await;
        if !advice.is_empty() {
            note(advice);
        }
    }
    output.reply(&cluster, view::outcome)
}

async fn wait_and_show(
    output: Output,
    clusters: &Rest,
    cluster: Reply<Cluster>,
    wait: WaitOptions,
) -> Result<()> {
    let cluster = wait.until_settled(clusters, cluster).await?;
    output.reply(&cluster, view::outcome)
}

async fn confirm(cluster: &Rest, name: &str, url: &str, verb: &str) -> Result<()> {
    if input::is_interactive() {
        cluster.get::<Cluster>().await?;
    }
    input::confirm(false, verb, name, &format!("{url} will stop working for good."))
}

async fn delete(output: Output, clusters: &Rest, change: Change, yes: bool) -> Result<()> {
    let (name, cluster) = (change.name.trim(), clusters.named(&change.name)?);
    if !yes {
        confirm(&cluster, name, "Its URL", "delete").await?;
    }
    let deleted = change.wait.until_gone(clusters, cluster.delete().await?).await?;
    let state = if deleted { "deleted" } else { "being deleted" };
    output.result(&json!({"name": name, "deleted": deleted}), format!("Cluster {name} is {state}."))
}

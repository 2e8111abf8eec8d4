//! `syncline locations`

use serde_json::json;
use syncline_model::rest::Page;
use syncline_model::rest::locations::{Enrolling, Location, LocationChange, NewLocation};

use crate::error::{Kind, Result};
use crate::output::{Field, Output, details, note, table};
use crate::rest::{Reply, Rest};
use crate::session::Session;

const COLUMNS: [Field<Location>; 8] = [
    ("Name", |it| json!(it.name)),
    ("Kind", |it| json!(it.kind)),
    ("Jurisdiction", |it| json!(it.jurisdiction)),
    ("Allowed", |it| json!(it.allowed)),
    ("Connected", |it| json!(it.connected)),
    ("Upgrade due", |it| json!(it.upgrade_due)),
    ("Outbound addresses", |it| json!(it.outbound_addresses)),
    ("Public key", |it| json!(it.public_key)),
];
const ADDRESSES: [Field<Location>; 5] = [
    ("Location", |it| json!(it.name)),
    ("URL", |it| json!(it.url_template)),
    ("Next URL", |it| json!(it.next_url_template)),
    ("Serve it with", |it| json!(it.url_command)),
    ("Outbound addresses", |it| json!(it.outbound_addresses)),
];
const ENROLMENT: [Field<Enrolling>; 4] = [
    ("Location", |it| json!(it.location.name)),
    ("Enrolment token", |it| json!(it.enrolment_token)),
    ("Reconnect with", |it| json!(it.reconnect_command)),
    ("Install with", |it| json!(it.install_command)),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the locations. This is the default.
    List,
    /// Add your own Kubernetes, and print the token that its agent enrols with.
    Create {
        name: String,
        /// How clients reach a cluster there, such as https://{id}.sync.example.com
        #[arg(long, value_name = "URL")]
        url_template: String,
        /// Whose law applies there, such as eu.
        #[arg(long)]
        jurisdiction: String,
    },
    /// Change the addresses of a location of your own.
    Update {
        name: String,
        /// How clients reach a cluster there. It takes over once the chart serves it.
        #[arg(long, value_name = "URL")]
        url_template: Option<String>,
        /// Where its connections come from, for allow-lists. Give none to clear them.
        #[arg(long, value_name = "RANGES", value_delimiter = ',', num_args = 0..=1)]
        outbound_addresses: Option<Vec<String>>,
    },
    /// Cut a location's agent off at once, and print the token for the next.
    Revoke { name: String },
    /// Remove a location of your own, and shut its agent out.
    Delete { name: String },
}

pub async fn run(session: Session, Args { action }: Args) -> Result<()> {
    let (locations, output) = (session.organisation().await?.at("locations"), session.output);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let list = locations.list(usize::MAX).await?;
            output.reply(&list, |list: &Page<Location>| table(&list.items, &COLUMNS))
        }
        Action::Create { name, url_template, jurisdiction } => {
            let body =
                NewLocation { name, url_template, jurisdiction, outbound_addresses: Vec::new() };
            show_enrolment(output, &locations.post(&body).await?)
        }
        Action::Update { name, url_template, outbound_addresses } => {
            let change = LocationChange { url_template, outbound_addresses };
            let location = locations.named(&name)?.patch(&change).await?;
            output.reply(&location, |location| details(location, &ADDRESSES))
        }
        Action::Revoke { name } => {
            let agent = locations.named(&name)?.at("enrolment-token");
            show_enrolment(output, &agent.trigger().await?)
        }
        Action::Delete { name } => {
            locations.named(&name)?.delete::<()>().await?;
            output.result(
                &json!({"name": name, "deleted": true}),
                format!("Location {name} is deleted."),
            )
        }
    }
}

fn show_enrolment(output: Output, location: &Reply<Enrolling>) -> Result<()> {
    note("The token works once, and is shown only now.");
    output.reply(location, |location| details(location, &ENROLMENT))
}

/// The location with this name, or else the only one that the organisation may use.
pub async fn choose(org: &Rest, name: Option<&str>) -> Result<Location> {
    let all = org.at("locations").list::<Page<Location>>(usize::MAX).await?.read()?.items;
    let names: Vec<_> = all.iter().filter(|it| it.allowed).map(|it| it.name.clone()).collect();
    let name = name.or(names.first().filter(|_| names.len() == 1).map(String::as_str));
    let is_named =
        |it: &Location| name.is_some_and(|name| it.name.eq_ignore_ascii_case(name.trim()));
    all.into_iter().find(is_named).ok_or_else(|| {
        Kind::Input.because(match names.is_empty() {
            true => "your organisation may use no location; see `syncline locations`".into(),
            false => format!("pass --location with one of: {}", names.join(", ")),
        })
    })
}

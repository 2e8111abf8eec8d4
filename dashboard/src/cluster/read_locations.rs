//! Where a cluster runs: its home and its read locations.

use askama::Template;
use syncline_api::Error;
use syncline_api::clusters::{self, Cluster, ClusterSettings};
use syncline_api::locations::Location;
use syncline_model::Secret;
use syncline_model::cluster::{NewReadLocation, ReadLocationSettings, WorkersChange};

use super::load;
use crate::human::{Prose, Quantity};
use crate::org::locations;
use crate::web::{Form, Reply, Visit};

#[derive(Template)]
#[template(path = "cluster/read_locations.html")]
struct LocationsPage<'a> {
    visit: &'a Visit,
    cluster: Cluster,
    /// The locations that may be chosen, each with its label.
    choices: Vec<(String, String)>,
    /// The read location whose settings the form shows.
    editing: Option<String>,
}

pub async fn page(mut visit: Visit) -> Reply {
    let cluster = load(&visit).await?;
    if visit.form.is_posted() {
        // The whole list is written, so it must still be the one that was just read.
        visit.caller.expected_versions = Some(vec![cluster.version()]);
        let outcome = change(&visit, &cluster).await;
        if let Some(reply) = visit.settle(outcome) {
            return Ok(reply);
        }
    }
    let edited = cluster.read_locations.iter().find(|it| it.location == visit.form.query("edit"));
    if let Some(Cluster { spec, .. }) = edited {
        visit.form.prefill("min_workers", spec.workers.min);
        visit.form.prefill("max_workers", spec.workers.max);
        visit.form.prefill("query_url", &spec.query_url);
        visit.form.prefill("mutate_url", &spec.mutate_url);
        visit.form.prefill("upstream_secret", spec.upstream_secret.as_deref().unwrap_or_default());
    }
    let editing = edited.map(|it| it.location.clone());
    let is_free = |it: &Location| it.allowed && cluster.locations().all(|c| c.location != it.name);
    let choice = |it: Location| (it.name.clone(), format!("{} ({})", it.name, it.jurisdiction));
    let choices = locations::all(&visit).await?.into_iter().filter(is_free).map(choice).collect();
    visit.show(&LocationsPage { visit: &visit, cluster, choices, editing })
}

async fn change(visit: &Visit, cluster: &Cluster) -> Result<&'static str, Error> {
    let form = &visit.form;
    let (location, notice) = match form.intent() {
        "add" => (form.text("location"), "Location added."),
        "edit" => (form.target(), "Location changed."),
        "remove" => (form.target(), "Location removed. Its replicas are being erased."),
        _ => return Err(form.unknown_intent()),
    };
    let mut list = cluster.read_locations_except(location);
    if form.intent() != "remove" {
        list.push(NewReadLocation::Whole(settings(form, location)?));
    }
    let settings = ClusterSettings { read_locations: Some(list), ..ClusterSettings::default() };
    clusters::update(&visit.api, &visit.caller, &visit.cluster(), settings).await.map(|_| notice)
}

fn settings(form: &Form, location: &str) -> Result<ReadLocationSettings, Error> {
    let (min, max) = (form.number("min_workers")?, form.number("max_workers")?);
    Ok(ReadLocationSettings {
        location: location.into(),
        workers: Some(WorkersChange { min, max, idle_seconds: None }),
        query_url: Some(form.text("query_url").into()),
        mutate_url: Some(form.text("mutate_url").into()),
        query_api_key: form.given("query_api_key").map(Secret::new),
        mutate_api_key: form.given("mutate_api_key").map(Secret::new),
        upstream_secret: Some(form.text("upstream_secret").into()),
    })
}

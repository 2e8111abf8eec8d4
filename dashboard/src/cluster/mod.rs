//! An organisation's clusters.
//!
//! To add a tab, give it a row in [`TABS`], a route, and a template that extends
//! `cluster/frame.html` over a struct with `visit` and `cluster`.

mod activity;
mod charts;
mod create;
mod domains;
mod history;
mod insights;
mod moving;
mod overview;
mod read_locations;
mod settings;
pub mod sizes;
mod tables;

use askama::Template;
use axum::Router;
use axum::routing::get;
use syncline_api::access::Role;
use syncline_api::clusters::{self, Cluster, ClusterList};
use syncline_api::{Api, Error};
use syncline_model::cluster::Phase;

use crate::human::{Moment, Prose, Quantity};
use crate::web::{Reply, Visit, with_forms};

/// The label, the end of the address, and the least role that is shown the tab.
const TABS: &[(&str, &str, Role)] = &[
    ("Overview", "", Role::Viewer),
    ("Connect", "/connect", Role::Viewer),
    ("Queries", "/queries", Role::Viewer),
    ("Tables", "/tables", Role::Viewer),
    ("History", "/history", Role::Admin),
    ("Events", "/events", Role::Viewer),
    ("Logs", "/logs", Role::Developer),
    ("Locations", "/locations", Role::Viewer),
    ("Domains", "/domains", Role::Viewer),
    ("Settings", "/settings", Role::Viewer),
];

pub fn routes() -> Router<Api> {
    let tab = |end: &str| format!("/console/orgs/{{org}}/clusters/{{name}}{end}");
    Router::new()
        .route("/console/orgs/{org}/clusters", get(list))
        .route("/console/orgs/{org}/new-cluster", with_forms(create::page))
        .route(&tab(""), get(overview::page))
        .route(&tab("/connect"), get(overview::connect))
        .route(&tab("/queries"), with_forms(insights::queries))
        .route(&tab("/tables"), with_forms(tables::page))
        .route(&tab("/history"), with_forms(history::page))
        .route(&tab("/events"), get(activity::events))
        .route(&tab("/logs"), get(activity::logs))
        .route(&tab("/locations"), with_forms(read_locations::page))
        .route(&tab("/domains"), with_forms(domains::page))
        .route(&tab("/settings"), with_forms(settings::page))
        .route(&tab("/settings/move"), with_forms(moving::page))
}

#[derive(Template)]
#[template(path = "cluster/list.html")]
struct ListPage<'a> {
    visit: &'a Visit,
    search: &'a str,
    clusters: ClusterList,
}

impl ListPage<'_> {
    /// Whether the organisation may have clusters that the page does not show.
    fn is_partial(&self) -> bool {
        let is_later_page = !self.visit.form.query("cursor").is_empty();
        is_later_page || self.clusters.next_cursor.is_some() || !self.search.is_empty()
    }
}

async fn list(visit: Visit) -> Reply {
    let Visit { api, caller, org, form, .. } = &visit;
    let search = form.query("search").trim();
    let clusters = clusters::list(api, caller, org, search, form.paging()).await?;
    visit.show(&ListPage { visit: &visit, search, clusters })
}

/// The cluster that the address names.
async fn load(visit: &Visit) -> Result<Cluster, Error> {
    clusters::get(&visit.api, &visit.caller, &visit.cluster()).await
}

/// The version of the cluster that a form of settings is based on. A refused form still holds the
/// one that it was opened with, until its sender has been warned.
fn version_seen(visit: &Visit, cluster: &Cluster, intent: &str) -> String {
    let posted = visit.form.given("_version").filter(|_| visit.form.intent() == intent);
    posted.filter(|_| !visit.form.was_outdated()).unwrap_or_else(|| cluster.version())
}

/// A form that was opened before someone else's change must not undo it.
fn expect_version_seen(visit: &mut Visit) {
    visit.caller.expected_versions = visit.form.given("_version").map(|seen| vec![seen]);
}

fn explain_outdated(error: Error) -> Error {
    match error {
        Error::Outdated(_) => Error::Outdated(
            "Someone changed this cluster while you were editing, so nothing was saved. \
             Save again to overwrite their change.",
        ),
        other => other,
    }
}

/// The address of one of a cluster's tabs.
pub fn link(visit: &Visit, cluster: &Cluster, end: &str) -> String {
    visit.link(&format!("clusters/{}{end}", cluster.name))
}

/// Each tab's label and address, and whether this page belongs to it.
fn tabs(visit: &Visit, cluster: &Cluster) -> Vec<(&'static str, String, bool)> {
    let tab = |(label, end, _): &(&'static str, &str, Role)| {
        let address = link(visit, cluster, end);
        let is_current = visit.path == address || (!end.is_empty() && visit.is_below(&address));
        (*label, address, is_current)
    };
    TABS.iter().filter(|(_, _, role)| visit.role() >= *role).map(tab).collect()
}

/// When a temporary cluster is deleted, in words.
fn expiry(cluster: &Cluster) -> Option<String> {
    let at = cluster.expires_at.filter(|_| cluster.status.phase != Phase::Deleting)?;
    Some(at.utc())
}

/// The stylesheet's name for a phase's colour.
fn tone(phase: &Phase) -> &'static str {
    match phase {
        Phase::Ready => "good",
        Phase::Provisioning | Phase::Syncing => "busy",
        Phase::Degraded => "bad",
        Phase::Sleeping | Phase::Paused | Phase::Deleting => "quiet",
    }
}

/// A location's answer, or the words for why it gave none. The rest of the page shows either way.
fn from_location<T>(answer: Result<T, Error>) -> Result<Result<T, String>, Error> {
    match answer {
        Err(Error::Conflict(why) | Error::Unavailable(why)) => Ok(Err(why)),
        answer => answer.map(Ok),
    }
}

//! A cluster in words.

use serde_json::json;
use syncline_model::certificates::Certificates;
use syncline_model::cluster::Phase;
use syncline_model::cluster::settings::{self, Kind, Section};
use syncline_model::node::ClientVersion;
use syncline_model::replication::Problem;
use syncline_model::rest::clusters::{Cluster, ClusterEvent};

use crate::output::{Field, details, labelled, table, words};

pub const COLUMNS: [Field<Cluster>; 6] = [
    ("Name", |it| json!(it.name)),
    ("Location", |it| json!(it.location)),
    ("Phase", |it| json!(it.status.phase)),
    ("Workers", |it| json!(it.status.ready_workers)),
    ("URL", |it| json!(it.url)),
    ("Expires", |it| json!(it.expires_at)),
];
pub const EVENT_COLUMNS: [Field<ClusterEvent>; 3] = [
    ("Time", |it| json!(it.at)),
    ("Kind", |it| json!(it.kind)),
    ("Message", |it| json!(it.message)),
];

const LOCATION_COLUMNS: [Field<Cluster>; 7] = [
    ("Read location", |it| json!(it.location)),
    ("Phase", |it| json!(it.status.phase)),
    ("Workers", |it| json!(it.status.ready_workers)),
    ("Connections", |it| json!(it.status.connections)),
    ("Lag (ms)", |it| json!(it.status.lag_ms)),
    ("URL", |it| json!(it.url)),
    ("Reason", |it| json!(it.status.reason)),
];

const DETAILS: [Field<Cluster>; 21] = [
    ("Name", |it| json!(it.name)),
    ("cacheURL", |it| json!(it.url)),
    ("Location", |it| json!(it.location)),
    ("Phase", |it| json!(it.status.phase)),
    ("Reason", |it| json!(it.status.reason)),
    ("Moving to", |it| json!(it.moving_to.as_ref().map(|half| &half.location))),
    ("  cacheURL", |it| json!(it.moving_to.as_ref().map(|half| &half.url))),
    ("  phase", |it| json!(it.moving_to.as_ref().map(|half| &half.status.phase))),
    ("  reason", |it| json!(it.moving_to.as_ref().map(|half| &half.status.reason))),
    ("Retiring from", |it| json!(it.retiring_from)),
    ("Version", |it| json!(it.status.release.as_ref().map(|release| &release.version))),
    ("Ready workers", |it| json!(it.status.ready_workers)),
    ("Connections", |it| json!(it.status.connections)),
    ("Clients", |it| {
        let refused = |version: &ClientVersion| if version.refused { " (refused)" } else { "" };
        json!(Vec::from_iter(it.status.clients.iter().map(|it| it.releases.clone() + refused(it))))
    }),
    ("Last refusal", |it| {
        json!(it.status.last_refusal.as_ref().map(|it| format!("{}: {}", it.at, it.message)))
    }),
    ("Lag (ms)", |it| json!(it.status.lag_ms)),
    ("Retained WAL (bytes)", |it| json!(it.status.retained_wal_bytes)),
    ("WAL headroom (bytes)", |it| json!(it.status.wal_headroom_bytes)),
    ("Rows copied", |it| json!(it.status.copy.as_ref().map(|copy| copy.rows))),
    ("Created", |it| json!(it.created_at)),
    ("Expires", |it| json!(it.expires_at)),
];

/// The status, the settings and any problems.
pub fn whole(cluster: &Cluster) -> String {
    let status = DETAILS.map(|(label, pick)| (label.into(), words(&pick(cluster))));
    let values = json!(cluster);
    let settings = settings::all().map(|setting| {
        let is_endpoints = matches!(setting.section, Section::Query | Section::Mutate);
        let indent = if is_endpoints && setting.kind != Kind::Url { "  " } else { "" };
        let mut text = setting.show(setting.get(&values));
        if setting.kind == Kind::Certificates
            && let Ok(bundle) = text.parse::<Certificates>()
        {
            text = format!("{} in PEM, which --json shows", bundle.as_slice().len());
        }
        (format!("{indent}{}", setting.label), text)
    });
    labelled(status.into_iter().chain(settings)) + &read_locations(cluster) + &problems(cluster)
}

fn read_locations(cluster: &Cluster) -> String {
    match cluster.read_locations.is_empty() {
        true => String::new(),
        false => format!("\n{}", table(&cluster.read_locations, &LOCATION_COLUMNS)),
    }
}

/// What a command that changed the cluster ends with.
pub fn outcome(cluster: &Cluster) -> String {
    let Cluster { name, url, .. } = cluster;
    let phase = is_applied(cluster).then_some(cluster.status.phase);
    if cluster.spec.paused {
        let state = if phase == Some(Phase::Paused) { "paused" } else { "pausing" };
        return format!("Cluster {name} is {state}.");
    }
    let state = phase.map_or("on its way", Phase::as_str);
    let text = format!(
        "{}\nCluster {name} is {state}. Give your Zero client:\n\n  cacheURL: '{url}'",
        problems(cluster)
    );
    let others = cluster
        .read_locations
        .iter()
        .map(|it| format!("\n  cacheURL: '{}' in {}", it.url, it.location));
    others.fold(text.trim_start().to_owned(), |text, line| text + &line)
}

/// What is known of a cluster before it is ready.
pub fn address(cluster: &Cluster) -> String {
    let Cluster { name, url, expires_at, .. } = cluster;
    let expiry =
        expires_at.map(|at| format!(" It is deleted at {at}, unless it is applied again."));
    format!("Cluster {name} is at {url}.{}", expiry.unwrap_or_default())
}

/// Whether the status describes the latest settings.
pub fn is_applied(cluster: &Cluster) -> bool {
    cluster.status.observed_generation >= cluster.generation
}

/// A paragraph for each piece of advice and each failing condition, leaving out repeats.
pub fn problems(cluster: &Cluster) -> String {
    let reason = cluster.status.reason.as_deref().unwrap_or_default();
    let mut text = String::new();
    for advice in &cluster.status.advice {
        if ![&advice.message].into_iter().chain(&advice.fix).all(|part| reason.contains(part)) {
            text += &finding(advice);
        }
    }
    for condition in cluster.status.conditions.iter().filter(|condition| !condition.ok) {
        if let Some(detail) = condition.detail.as_ref().filter(|detail| !reason.contains(*detail)) {
            text += &format!("\nproblem [{}]: {detail}\n", condition.kind);
        }
    }
    text
}

/// A paragraph for one finding of the database check.
pub fn finding(finding: &Problem) -> String {
    let level = if finding.blocking { "problem" } else { "warning" };
    let fix = details(finding, &[("    fix:", |it| json!(it.fix))]);
    format!("\n{level} [{}]: {}\n{fix}", finding.code, finding.message)
}

//! A cluster's tables and views, as its location reports them, and the columns that may leave them.

use askama::Template;
use syncline_api::clusters::{self, Cluster, ClusterSettings};
use syncline_api::{Error, insights};
use syncline_model::insights::Tables;
use syncline_model::replication::{Problem, ViewState, ViewStatus};

use super::{expect_version_seen, explain_outdated, from_location, load};
use crate::human::{Moment, Prose, Quantity};
use crate::web::{Reply, Visit};

#[derive(Template)]
#[template(path = "cluster/tables.html")]
struct TablesPage<'a> {
    visit: &'a Visit,
    cluster: Cluster,
    answer: Result<Tables, String>,
}

fn tone(view: &ViewStatus) -> &'static str {
    match view.state {
        ViewState::Building => "busy",
        ViewState::Live => "good",
        ViewState::Refused | ViewState::Failed => "bad",
    }
}

/// Why each view is refused or has failed.
fn problems(listing: &Tables) -> Vec<&Problem> {
    listing.views.iter().filter_map(|view| view.problem.as_ref()).collect()
}

pub async fn page(mut visit: Visit) -> Reply {
    if visit.form.is_posted() {
        expect_version_seen(&mut visit);
        let outcome = save_columns(&visit).await.map_err(explain_outdated);
        if let Some(reply) = visit.settle(outcome) {
            return Ok(reply);
        }
    }
    let cluster = load(&visit).await?;
    let columns = cluster.spec.columns.as_ref().map(|columns| format!("{columns:#}"));
    visit.form.prefill("columns", columns.unwrap_or_default());
    let answer = insights::tables(&visit.api, &visit.caller, &visit.cluster()).await;
    visit.show(&TablesPage { visit: &visit, cluster, answer: from_location(answer)? })
}

async fn save_columns(visit: &Visit) -> Result<&'static str, Error> {
    if visit.form.intent() != "columns" {
        return Err(visit.form.unknown_intent());
    }
    let columns = Some(visit.form.text("columns").into());
    let settings = ClusterSettings { columns, ..ClusterSettings::default() };
    clusters::update(&visit.api, &visit.caller, &visit.cluster(), settings).await?;
    Ok("Columns saved.")
}

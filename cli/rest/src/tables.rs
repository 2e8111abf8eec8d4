//! `syncline tables`: the tables and views that a cluster syncs, and why it leaves any out.

use serde_json::json;
use syncline_model::insights::Tables;
use syncline_model::node::NodeStatus;
use syncline_model::replication::{NotSynced, TableStatus, ViewStatus};

use crate::admin::Cluster;
use crate::clusters::view::finding;
use crate::error::{Kind, Result};
use crate::output::{Field, note, table};
use crate::session::Session;

const TABLE_COLUMNS: [Field<TableStatus>; 5] = [
    ("Table", |it| json!(it.name)),
    ("Rows", |it| json!(it.rows)),
    ("Bytes", |it| json!(it.bytes)),
    ("Verified", |it| json!(it.verified_at)),
    ("Skipped columns", |it| json!(it.skipped_columns)),
];

const VIEW_COLUMNS: [Field<ViewStatus>; 8] = [
    ("View", |it| json!(it.name)),
    ("State", |it| json!(it.state)),
    ("Key", |it| json!(it.key)),
    ("Rows", |it| json!(it.rows)),
    ("Bytes", |it| json!(it.bytes)),
    ("Changes", |it| json!(it.changes)),
    ("Each", |it| json!(it.micros_per_change().map(|micros| format!("{micros:.1} µs")))),
    ("Verified", |it| json!(it.verified_at)),
];

const NOT_SYNCED_COLUMNS: [Field<NotSynced>; 3] = [
    ("Not synced", |it| json!(it.table)),
    ("Reason", |it| json!(it.reason)),
    ("Fix", |it| json!(it.fix)),
];

pub async fn run(session: Session, cluster: Cluster) -> Result<()> {
    let listing: Tables = match cluster.direct("/status")? {
        Some(route) => {
            let status: NodeStatus = route.get().await?.read()?;
            let why = "that URL is a worker's. Give the coordinator's, or the cluster's name";
            status.replication.ok_or_else(|| Kind::Input.because(why))?.into()
        }
        None => cluster.in_api(&session).await?.at("tables").get().await?.read()?,
    };
    if listing.left_out > 0 {
        note(format!("{} more did not fit in this list.", listing.left_out));
    }
    session.output.result(&json!(listing), text(&listing))
}

fn text(Tables { tables, not_synced, views, .. }: &Tables) -> String {
    let mut text = table(tables, &TABLE_COLUMNS);
    if !not_synced.is_empty() {
        text += &format!("\n{}", table(not_synced, &NOT_SYNCED_COLUMNS));
    }
    if !views.is_empty() {
        text += &format!("\n{}", table(views, &VIEW_COLUMNS));
    }
    text.extend(views.iter().filter_map(|view| view.problem.as_ref()).map(finding));
    text
}

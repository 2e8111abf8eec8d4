//! Finds the changes that an admin wants undone. Syncline only ever prints the SQL.

use std::sync::Arc;

use syncline_model::history::{Moment, Reply, Undo};
use syncline_query::{Source, TableView};
use syncline_shard::{Allowance, SystemClock};

use super::lineage::Lineage;
use super::row;
use super::script::{Script, names_column};
use super::table::{MOST_ROWS, Pair, Sides};
use super::timeline::{Range, Timeline};
use crate::Problem;

pub(super) fn sql(
    timeline: &Timeline,
    moments: (Option<Moment>, Moment),
    undo: &Undo,
) -> Result<Reply, Problem> {
    let range = timeline.forward_range(moments)?;
    if range.is_cut {
        return Err(timeline.too_old());
    }
    check_skipped(timeline, undo)?;
    let (mut script, mut room) = (Script::new(undo), MOST_ROWS);
    for lineage in lineages(timeline, range, undo)? {
        let name = &lineage.latest.name;
        let exists = lineage.spans.first().is_some_and(|span| span.table.is_some());
        let (Some(old), Some(new), true) = (lineage.at(range.from)?, lineage.at(range.to)?, exists)
        else {
            script.leave(name, "it has not been synced all the time since");
            continue;
        };
        let [old, new] = [old, new].map(|table| Arc::new(TableView::complete(table)));
        let sides = Sides { old, new };
        let (pairs, more) = match &undo.key {
            Some(key) => (vec![one_row(timeline, &lineage, &sides, key, range)?], false),
            None => sides.compare(timeline, range, room)?,
        };
        if more {
            return Err(Script::too_large());
        }
        room = room.saturating_sub(pairs.len());
        let shown = timeline.shown(&sides.new.table, name);
        if shown.is_sent() {
            script.add(&lineage.latest, &sides, &shown, &pairs)?;
        } else if !pairs.is_empty() {
            script.leave(name, "none of its columns may leave the cluster");
        }
    }
    Ok(Reply { sql: script.finish(range)?, ..range.reply() })
}

/// The table that was asked for, or all of the app's that may have changed.
fn lineages(timeline: &Timeline, range: Range, undo: &Undo) -> Result<Vec<Lineage>, Problem> {
    if let Some(table) = &undo.table {
        let lineage = Lineage::shown(timeline, table)?;
        if timeline.is_ours(&lineage.latest) {
            let why =
                "That table records which mutations have run. Undoing it would run them again.";
            return Err(Problem::malformed(why));
        }
        if lineage.latest.origin.is_view {
            return Err(Problem::malformed(
                "That is a view. Undo the changes to its tables instead.",
            ));
        }
        return Ok(vec![lineage]);
    }
    if undo.key.is_some() {
        return Err(Problem::malformed("Give the `table` that the key is of."));
    }
    let (replica, (from, to)) = (&timeline.replica, range.versions());
    let [then, later] = [from, to].map(|version| replica.catalog_at(version));
    let explain = |error| timeline.explain(error);
    let (then, later, now) = (then.map_err(explain)?, later.map_err(explain)?, replica.catalog());
    let changed = now.tables.values().filter(|table| replica.changed_since(table.id, from));
    let dropped = then.tables.values().filter(|table| {
        !now.tables.contains_key(&table.name) && later.tables.values().all(|it| it.id != table.id)
    });
    let apps = changed.chain(dropped).filter(|table| !timeline.is_ours(table));
    // Views follow their tables, and what is synced only for views may not leave.
    let apps = apps.filter(|table| !table.origin.is_view && table.failure.is_none());
    let mut lineages: Vec<_> =
        apps.map(|table| Lineage::of(timeline, &table.name)).collect::<Result<_, _>>()?;
    // One that came only afterwards has nothing to do with the range.
    lineages.retain(|it| it.listed_at(from).or(it.listed_at(to)).is_some());
    Ok(lineages)
}

/// Refuses a misspelt column to skip, since the real one would be restored.
fn check_skipped(timeline: &Timeline, undo: &Undo) -> Result<(), Problem> {
    let catalog = timeline.replica.catalog();
    let is_known = |given: &&String| {
        catalog.tables.values().any(|table| {
            let names = table.columns.iter().map(|column| &column.name);
            names.chain(&table.origin.unsynced_columns).any(|name| names_column(given, table, name))
        })
    };
    match undo.skip.iter().find(|given| !is_known(given)) {
        Some(given) => {
            Err(Problem::malformed(format!("No table has the column {given:?} to skip.")))
        }
        None => Ok(()),
    }
}

fn one_row(
    timeline: &Timeline,
    lineage: &Lineage,
    sides: &Sides,
    key: &serde_json::Value,
    range: Range,
) -> Result<Pair, Problem> {
    let (from, to) = range.versions();
    let named = row::locate(timeline, lineage, key, to)?;
    let source = Allowance::FULL.limit(&timeline.reader, &SystemClock);
    let [old, new] = [(&sides.old, from), (&sides.new, to)].map(|(view, version)| {
        let address = named.within(&view.table).ok_or_else(|| {
            Problem::unanswerable("The table had no such key then. Undo the whole table's changes.")
        })?;
        let rows = address.scan(|scan| source.page(version, scan, 1, &mut source.budget()));
        rows.map(|mut rows| rows.pop()).map_err(|error| timeline.explain(error))
    });
    Ok([old?, new?])
}

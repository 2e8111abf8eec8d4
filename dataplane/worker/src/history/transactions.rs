//! The versions of a time range, with how much each wrote to which tables.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use syncline_model::history::{Moment, Reply, TableWrites, Transaction};
use syncline_query::{Catalog, Table, Version};
use syncline_replica::Writes;
use syncline_shard::{Allowance, SystemClock};

use super::lineage::Lineage;
use super::timeline::Timeline;
use crate::Problem;

const MOST_LISTED: usize = 1_000;

pub(super) fn list(
    timeline: &Timeline,
    (from, to): (Moment, Moment),
    table: Option<&str>,
    min_rows: u64,
) -> Result<Reply, Problem> {
    let range = timeline.forward_range((Some(from), to))?;
    let lineage = table.map(|table| Lineage::shown(timeline, table)).transpose()?;
    let copies = lineage.map(|lineage| {
        BTreeSet::from_iter(lineage.spans.iter().filter_map(|span| Some(span.table.as_ref()?.id)))
    });
    let is_listed = |table: &Arc<Table>| match &copies {
        Some(copies) => copies.contains(&table.id),
        None => !timeline.is_ours(table) && timeline.shown(table, &table.name).is_sent(),
    };
    let catalogs = BTreeMap::from_iter(timeline.replica.catalogs());
    let catalog_at = |version: Version| catalogs.range(..=version).next_back().map(|it| it.1);

    let (mut listed, mut earlier) = (Vec::new(), None);
    let mut budget = Allowance::FULL.limit(&timeline.reader, &SystemClock).budget();
    let visited = timeline.reader.visit_writes(range.versions(), &mut budget, |version, writes| {
        let (Some(before), Some(after)) = (catalog_at(version - 1), catalog_at(version)) else {
            return ControlFlow::Break(());
        };
        let tables = written([before, after], &writes, is_listed);
        let rows: u64 = tables.iter().map(TableWrites::rows).sum();
        if !tables.is_empty() && (rows >= min_rows || tables.iter().any(|table| table.whole)) {
            if listed.len() == MOST_LISTED {
                earlier = Some(version);
                return ControlFlow::Break(());
            }
            listed.push((version, tables));
        }
        ControlFlow::Continue(())
    });
    visited.map_err(|error| timeline.explain(error))?;

    let transaction = |(version, tables)| Ok(Transaction { at: timeline.point(version)?, tables });
    let transactions = listed.into_iter().map(transaction).collect::<Result<_, Problem>>()?;
    let reply = match earlier {
        Some(version) => {
            Reply { more: true, ..Reply::empty(Some(timeline.point(version)?), range.to) }
        }
        None => range.reply(),
    };
    Ok(Reply { transactions, ..reply })
}

/// What one version did to each table, given its catalog and the one before.
fn written(
    [before, after]: [&Arc<Catalog>; 2],
    writes: &[Writes],
    is_listed: impl Fn(&Arc<Table>) -> bool,
) -> Vec<TableWrites> {
    let mut tables = BTreeMap::new();
    for &Writes { table: id, added, changed, removed, .. } in writes {
        let table = after.tables.values().find(|table| table.id == id);
        if let Some(table) = table.filter(|table| table.is_readable() && is_listed(table)) {
            let writes = TableWrites { added, changed, removed, ..TableWrites::default() };
            tables.insert(&table.name, writes);
        }
    }
    if !Arc::ptr_eq(before, after) {
        let [was, is] = [before, after].map(|catalog| {
            BTreeMap::from_iter(
                catalog.tables.values().map(|table| (table.id, !table.is_readable())),
            )
        });
        let came =
            after.tables.values().filter(|it| it.is_readable() && was.get(&it.id) != Some(&false));
        let went = before.tables.values().filter(|it| !is.contains_key(&it.id));
        for table in came.chain(went).filter(|table| is_listed(table)) {
            tables.entry(&table.name).or_default().whole = true;
        }
    }
    tables.into_iter().map(|(name, writes)| TableWrites { table: name.clone(), ..writes }).collect()
}

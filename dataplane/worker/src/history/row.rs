//! Everything that one row has held, across renames and new copies of its table.

use serde_json::Value as Json;
use syncline_model::history::{Change, Moment, Reply};
use syncline_protocol::nested::{MAX_BYTES, flat};
use syncline_query::{Budget, ClientRow, ReadError, Source, Version};
use syncline_shard::{Allowance, SystemClock};

use super::address::{Address, primary_key};
use super::lineage::Lineage;
use super::results::WITHOUT_INDEXES;
use super::timeline::Timeline;
use super::{raw, table, values};
use crate::Problem;

const MOST_CHANGES: usize = 1_000;

/// A run of versions in which a row has one address.
struct Stay {
    first: Version,
    last: Version,
    /// `None` if the table or its key was not there.
    address: Option<Address>,
}

pub(super) fn changes(
    timeline: &Timeline,
    table: &str,
    key: &Json,
    until: Moment,
) -> Result<Reply, Problem> {
    let to = timeline.find(until)?;
    let lineage = Lineage::shown(timeline, table)?;
    let named = locate(timeline, &lineage, key, to.version.number)?;
    let batch = timeline.reader.batch();
    let source = Allowance::FULL.limit(&batch, &SystemClock);
    let mut budget = source.budget();
    let explain = |error| timeline.explain(error);
    let json = |row: &Option<ClientRow>| row.as_ref().map(|row| flat(row.columns()));

    let (mut reply, mut bytes) = (Reply::empty(None, to), 0);
    // Going back in time: what the row held, and the earliest version known to have that.
    let mut later: Option<(Option<ClientRow>, Version)> = None;
    'stays: for stay in stays(timeline, &lineage, &named, to.version.number) {
        for version in stay.changed_versions(timeline, &mut budget).map_err(explain)? {
            let mut held = None;
            if let Some(address) = &stay.address {
                let rows = address.scan(|scan| source.page(version, scan, 1, &mut budget));
                let view = timeline.shown(&address.table, &lineage.latest.name);
                held = rows.map_err(explain)?.first().map(|row| ClientRow::new(&view, row));
            }
            match &later {
                None => {
                    reply.rows = Some(raw(format!("[{}]", json(&held).unwrap_or_default()))?);
                    reply.texts = held.as_ref().map(values::texts).unwrap_or_default();
                }
                Some((after, since)) if json(after) != json(&held) => {
                    if reply.changes.len() == MOST_CHANGES || bytes > MAX_BYTES {
                        reply.more = true;
                        break 'stays;
                    }
                    let change = table::change([held.as_ref(), after.as_ref()], flat(named.key()))?;
                    bytes += table::size(&change);
                    let at = Some(timeline.point(*since)?);
                    reply.changes.push(Change { table: table.into(), at, ..change });
                }
                Some(_) => {}
            }
            later = Some((held, version));
        }
    }
    let from = timeline.point(later.map_or(to.version.number, |(_, since)| since))?;
    Ok(Reply { from: Some(from), history_begins: !reply.more, ..reply })
}

/// The address of the row that a key names. For any but the primary key, that is the last row to
/// have had those values by `until`, so that it is followed through changes to them.
pub(super) fn locate(
    timeline: &Timeline,
    lineage: &Lineage,
    key: &Json,
    until: Version,
) -> Result<Address, Problem> {
    let latest = &lineage.latest;
    let view = timeline.shown(latest, &latest.name);
    let given = Address::parse(&view, key)?;
    if given.is_by_primary_key() {
        return Ok(given);
    }
    if timeline.replica.size(latest.id).is_some_and(|size| size.rows > WITHOUT_INDEXES.rows)
        && let Err(error) = timeline.replica.ensure_indexes(&[given.scan(|scan| scan.index())])
    {
        tracing::warn!(%error, "cannot build an index; a row is looked for without it");
    }
    let batch = timeline.reader.batch();
    let source = Allowance::FULL.limit(&batch, &SystemClock);
    let mut budget = source.budget();
    let explain = |error| timeline.explain(error);
    for stay in stays(timeline, lineage, &given, until) {
        let Some(address) = &stay.address else { continue };
        for version in stay.changed_versions(timeline, &mut budget).map_err(explain)? {
            let rows = address.scan(|scan| source.page(version, scan, 2, &mut budget));
            let (table, primary) = (&address.table, primary_key(&address.table));
            match &rows.map_err(explain)?[..] {
                [] => {}
                [row] => {
                    let is_usable = primary_key(latest).iter().all(|it| view.columns.contains(it))
                        && !primary
                            .iter()
                            .any(|&it| values::is_cut(&table.columns[it], row.get(it)));
                    let found = Address::of(table, primary, row).within(latest);
                    return Ok(found.filter(|_| is_usable).unwrap_or(given));
                }
                _ => {
                    return Err(Problem::malformed(format!(
                        "Several rows of {:?} have these values. Name one by a unique column.",
                        latest.name
                    )));
                }
            }
        }
    }
    Ok(given)
}

/// Splits the history up to `until` by the row's address, newest first.
fn stays(timeline: &Timeline, lineage: &Lineage, named: &Address, until: Version) -> Vec<Stay> {
    let (mut newer, mut stays) = (named.clone(), Vec::new());
    for span in &lineage.spans {
        let address = span.table.as_ref().and_then(|table| newer.within(table));
        newer = address.clone().unwrap_or(newer);
        let (first, last) = (span.first.max(timeline.oldest()), span.last.min(until));
        // What a table held while it was behind is nothing that Postgres had.
        if first <= last && span.table.as_ref().is_none_or(|table| table.is_readable()) {
            stays.push(Stay { first, last, address });
        }
    }
    stays
}

impl Stay {
    /// The versions at which the row may differ from the one before, newest first.
    fn changed_versions(
        &self,
        timeline: &Timeline,
        budget: &mut Budget,
    ) -> Result<Vec<Version>, ReadError> {
        let Some(address) = &self.address else { return Ok(vec![self.first]) };
        let mut versions = address.scan(|scan| timeline.reader.versions_changing(scan, budget))?;
        versions.insert(self.first);
        Ok(versions.range(self.first..=self.last).rev().copied().collect())
    }
}

//! One table through the history, across renames and new copies.

use std::sync::Arc;

use http::StatusCode;
use syncline_model::history::Point;
use syncline_query::{Table, Version};
use syncline_shard::Withheld;

use super::timeline::Timeline;
use crate::Problem;

pub(super) struct Lineage {
    /// The last table to have the name that was asked for.
    pub latest: Arc<Table>,
    /// Newest first.
    pub spans: Vec<Span>,
}

/// A run of versions that have the same catalog.
pub(super) struct Span {
    pub first: Version,
    pub last: Version,
    /// `None` if it was not synced.
    pub table: Option<Arc<Table>>,
}

impl Lineage {
    /// Follows a table back. It keeps its id through a rename, and its name through a new copy.
    pub fn of(timeline: &Timeline, name: &str) -> Result<Self, Problem> {
        let name = name.trim();
        let name = name.strip_prefix("public.").unwrap_or(name);
        let (mut newer, mut last, mut spans) = (None::<Arc<Table>>, Version::MAX, Vec::new());
        for (first, catalog) in timeline.replica.catalogs().into_iter().rev() {
            let named = catalog.tables.get(newer.as_ref().map_or(name, |newer| &newer.name));
            let is_same = |table: &&Arc<Table>| newer.as_ref().is_some_and(|it| it.id == table.id);
            let same = named.filter(is_same).or_else(|| catalog.tables.values().find(is_same));
            let table = same.or(named).cloned();
            newer = table.clone().or(newer);
            spans.push(Span { first, last, table });
            last = first.saturating_sub(1);
        }
        let latest = spans.iter().find_map(|span| span.table.clone()).ok_or_else(|| {
            let detail = format!("No table {name:?} is synced, or was in the retained history.");
            Problem::new(StatusCode::NOT_FOUND, detail)
        })?;
        Ok(Self { latest, spans })
    }

    /// Like [`Self::of`], but refuses a table of which no column may leave.
    pub fn shown(timeline: &Timeline, name: &str) -> Result<Self, Problem> {
        let lineage = Self::of(timeline, name)?;
        let name = &lineage.latest.name;
        if !timeline.shown(&lineage.latest, name).is_sent() {
            return Err(Problem::query_failed(Withheld::Table(name.clone())));
        }
        Ok(lineage)
    }

    /// The table as a version lists it.
    pub fn listed_at(&self, version: Version) -> Option<&Arc<Table>> {
        self.spans.iter().find(|span| span.first <= version)?.table.as_ref()
    }

    /// The copy that a version has, with the last names and columns that this copy had.
    pub fn at(&self, point: Point) -> Result<Option<&Arc<Table>>, Problem> {
        let Some(then) = self.listed_at(point.version.number) else { return Ok(None) };
        if !then.is_readable() {
            return Err(behind(then, point));
        }
        Ok(self.spans.iter().filter_map(|span| span.table.as_ref()).find(|it| it.id == then.id))
    }
}

/// Why a table cannot be read at a moment when it was behind.
pub(super) fn behind(table: &Table, at: Point) -> Problem {
    if let Some(failure) = &table.failure {
        return Problem::unanswerable(format!("At {}, {failure}.", at.time));
    }
    Problem::unanswerable(format!(
        "The table {:?} was being copied or migrated at {}. Ask for an earlier or a later moment.",
        table.name, at.time
    ))
}

/// The position in one table of a column of another in its lineage. Columns keep their places in
/// one copy, and their names from one copy to the next.
pub(super) fn same_column(table: &Table, other: &Table, column: usize) -> Option<usize> {
    match table.id == other.id {
        true => (column < table.columns.len()).then_some(column),
        false => table.column(&other.columns[column].name),
    }
}

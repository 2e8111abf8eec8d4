//! Turns an AST into shapes, for one client schema at one catalog.

mod cover;
mod indexes;
mod normalise;
mod predicate;

use std::convert::Infallible;
use std::sync::Arc;

use foldhash::HashSet;

pub use indexes::IndexRole;

use crate::filter::{Filter, Truth};
use crate::shape::{Link, SharedShape, WindowKey};
use crate::{FeedKey, IndexSpec, Outline, Row, Shapes, Table, TableView, Views, ast};

/// The most subqueries that one query may have, at any depth.
pub const MAX_SUBQUERIES: usize = 256;
/// How deep subqueries may nest.
pub const MAX_DEPTH: usize = 16;
/// The most comparisons in one query. A list for `IN` counts once.
pub const MAX_COMPARISONS: usize = 2_000;
/// The longest `LIKE` pattern, in bytes.
pub const MAX_PATTERN_BYTES: usize = 2_048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("the table {0:?} does not exist or is not synced")]
    UnknownTable(String),
    #[error("the column {table:?}.{column:?} does not exist or is not synced")]
    UnknownColumn { table: String, column: String },
    #[error("the table {0:?} has no primary key, so its rows cannot be told apart")]
    Keyless(String),
    #[error("{0}")]
    Unreadable(String),
    #[error("it has more than {limit} {what}; split it into smaller queries")]
    TooLarge { what: &'static str, limit: usize },
    #[error("{0}")]
    Invalid(&'static str),
}

/// A query that is ready to run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub(crate) body: WindowKey,
    /// Conditions that read only pinned columns, and so hold for all rows or for none. Taking
    /// them out of the body lets users with different rights share it.
    pub(crate) gate: Filter,
    /// A row with just the pinned values, for the gate to read.
    pub(crate) pinned: Row,
}

impl Plan {
    pub fn new(query: &ast::Query, views: &Views, shapes: &mut Shapes) -> Result<Self, PlanError> {
        Ok(normalise::Planner::new(views, None, shapes).plan(query)?.0)
    }

    /// For a result that is read as a [`crate::Tree`]. It shares the windows of clients that have
    /// the views in `beside`, wherever that cannot change the result.
    pub fn outlined(
        query: &ast::Query,
        complete: &Views,
        beside: Option<&Views>,
        shapes: &mut Shapes,
    ) -> Result<(Self, Outline), PlanError> {
        let (plan, outline) = normalise::Planner::new(complete, beside, shapes).plan(query)?;
        let mut pending = vec![&outline];
        while let Some(Outline { view, related, .. }) = pending.pop() {
            if !view.is_sent() {
                return Err(PlanError::Keyless(view.table.name.clone()));
            }
            pending.extend(related.iter().map(|relation| &relation.outline));
        }
        Ok((plan, outline))
    }

    /// Names its rows apart from the witnesses of its gate.
    pub fn body(&self) -> FeedKey {
        FeedKey(self.body.clone())
    }

    /// Whether its gate is open. `has_rows` answers for each of the gate's subqueries, by position.
    pub(crate) fn is_open(&self, has_rows: impl Fn(usize) -> bool) -> bool {
        let subqueries = self.gate.subqueries();
        if subqueries.is_empty() {
            return true;
        }
        let Ok(open) = self.gate.matches::<Infallible>(&self.pinned, &mut |exists| {
            Ok(subqueries.iter().position(|it| Arc::ptr_eq(exists, it)).is_some_and(&has_rows))
        });
        open == Truth::Known(true)
    }

    /// The tables that it reads; some may come up twice.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.shapes().iter().map(|(shape, _)| shape.table().clone()).collect()
    }

    /// How its rows are sent, those that prove an `EXISTS` included; some may come up twice.
    pub fn views(&self) -> Vec<&TableView> {
        self.shapes().into_iter().map(|(shape, _)| &*shape.view).collect()
    }

    /// The indexes that its loads and probes need.
    pub fn indexes(&self) -> Vec<IndexSpec> {
        let needed = self.index_roles().into_iter().filter(|it| it.1 != IndexRole::Pushdown);
        needed.map(|(index, _)| index).collect()
    }

    /// Every index that it can use, and what for.
    pub fn index_roles(&self) -> Vec<(IndexSpec, IndexRole)> {
        indexes::of_shapes(self.shapes().into_iter().map(|(shape, null)| (&**shape, null)))
    }

    /// Its shapes, each with the columns that it pins to null.
    fn shapes(&self) -> HashSet<(&SharedShape, Vec<usize>)> {
        let gates = self.gate.subqueries().into_iter().map(|exists| exists.link.nulls());
        let mut pending: Vec<_> = gates.chain([self.body.nulls()]).collect();
        let mut seen = HashSet::default();
        while let Some((shape, null)) = pending.pop() {
            if seen.insert((shape, null)) {
                pending.extend(shape.children.iter().map(Link::nulls));
                pending.extend(shape.dependencies().into_iter().map(WindowKey::nulls));
                pending.extend(shape.filter.subqueries().into_iter().map(|e| e.link.nulls()));
            }
        }
        seen
    }
}

//! Finds the narrowest set of equalities that every row of a window meets. It serves twice: as
//! the index ranges that the window is read from, and as the keys under which changes find it.

use crate::filter::{Filter, Test};
use crate::shape::{Branch, Exists, Shape, WindowKey, key_order, unique_key_within};
use crate::{Row, Shapes, Value};

/// How many rows of an `EXISTS` are followed before the parent is scanned in order instead.
const DRIVER_ROWS: usize = 2_048;
/// The same for a parent that has a telling equality of its own to scan by.
const DRIVER_ROWS_WHEN_PINNED: usize = 256;

/// Lower is narrower.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    UniqueValues,
    UniqueDriver,
    Driver,
    Values,
}

pub(super) fn find(shape: &Shape, pins: &Row, shapes: &mut Shapes) -> Vec<Branch> {
    if unique_key_within(shape.table(), &shape.pins).is_some() {
        return Vec::new();
    }
    let rows = if pins.values().any(is_telling) { DRIVER_ROWS_WHEN_PINNED } else { DRIVER_ROWS };
    let mut search = Search { shape, rows, shapes };
    search.of(&shape.filter).map(|(_, branches)| branches).unwrap_or_default()
}

/// Booleans and nulls split a table too coarsely to start from.
fn is_telling(value: Value<'_>) -> bool {
    !matches!(value, Value::Null | Value::Bool(_))
}

struct Search<'a> {
    shape: &'a Shape,
    rows: usize,
    shapes: &'a mut Shapes,
}

impl Search<'_> {
    fn of(&mut self, filter: &Filter) -> Option<(Width, Vec<Branch>)> {
        match filter {
            Filter::All(parts) => parts.iter().filter_map(|p| self.of(p)).min_by_key(|c| c.0),
            Filter::Any(parts) => {
                let mut union = (Width::UniqueValues, Vec::new());
                for part in parts.iter().filter(|part| !part.is_never()) {
                    let (width, branches) = self.of(part)?;
                    union.0 = union.0.max(width);
                    union.1.extend(branches);
                }
                Some(union)
            }
            Filter::Column(column, Test::OneOf(values)) => {
                let fixed = [&self.shape.pins[..], &[*column]].concat();
                let unique = unique_key_within(self.shape.table(), &fixed).is_some();
                let width = if unique { Width::UniqueValues } else { Width::Values };
                Some((width, vec![Branch::Values { column: *column, values: values.clone() }]))
            }
            Filter::Column(..) => None,
            Filter::Exists(exists) => self.driver(exists),
        }
    }

    fn driver(&mut self, exists: &Exists) -> Option<(Width, Vec<Branch>)> {
        let WindowKey { shape: all, pins } = &exists.probe;
        if exists.negated || !pins.values().any(is_telling) && all.cover.is_empty() {
            return None;
        }
        let unique = unique_key_within(all.table(), &all.pins).is_some();
        let order = if all.start.is_some() { all.order.clone() } else { key_order(&all.view.key) };
        let shape = Shape { probe: None, limit: Some(self.rows + 1), order, ..Shape::clone(all) };
        let window = WindowKey { shape: self.shapes.share(shape), pins: pins.clone() };
        let width = if unique { Width::UniqueDriver } else { Width::Driver };
        Some((width, vec![Branch::Driver { window, join: exists.join.clone() }]))
    }
}

//! Finds the windows that a changed row may belong to, by hashing its values.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::WindowId;
use crate::select::Range;
use crate::{Row, TableId, Value};

/// One range of one window. A hash may collide, since windows check the rows they are given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    hash: u64,
    /// The slot of its columns in the table's `column_sets`.
    columns: u32,
}

pub(super) type Routes = SmallVec<[Route; 1]>;

#[derive(Default)]
pub(super) struct Router {
    tables: HashMap<TableId, TableRoutes>,
    hasher: RandomState,
}

#[derive(Default)]
struct TableRoutes {
    /// The sets of columns that windows fix, each with the number of routes that use it.
    column_sets: slab::Slab<(Vec<usize>, usize)>,
    routes: BTreeSet<(Route, WindowId)>,
}

impl Router {
    pub fn add(&mut self, table: TableId, window: WindowId, ranges: &[Range<'_>]) -> Routes {
        let mut added = Routes::new();
        for range in ranges {
            let hash = self.hash(range.iter().map(|(_, value)| *value));
            let TableRoutes { column_sets, routes } = self.tables.entry(table).or_default();
            let columns = || range.iter().map(|(column, _)| *column);
            let known = column_sets.iter().find(|(_, (set, _))| set.iter().copied().eq(columns()));
            let slot = match known {
                Some((slot, _)) => slot,
                None => column_sets.insert((columns().collect(), 0)),
            };
            let route = Route { hash, columns: slot as u32 };
            if routes.insert((route, window)) {
                column_sets[slot].1 += 1;
                added.push(route);
            }
        }
        added
    }

    pub fn remove(&mut self, table: TableId, window: WindowId, removed: &Routes) {
        let Some(TableRoutes { column_sets, routes }) = self.tables.get_mut(&table) else { return };
        for route in removed {
            routes.remove(&(*route, window));
            let slot = route.columns as usize;
            column_sets[slot].1 -= 1;
            if column_sets[slot].1 == 0 {
                column_sets.remove(slot);
            }
        }
        if routes.is_empty() {
            self.tables.remove(&table);
        }
    }

    /// Appends the windows with a range that the row may be in; some may come up twice.
    pub fn find(&self, table: TableId, row: &Row, windows: &mut Vec<WindowId>) {
        let Some(TableRoutes { column_sets, routes }) = self.tables.get(&table) else { return };
        for (slot, (columns, _)) in column_sets {
            let hash = self.hash(columns.iter().map(|&column| row.get(column)));
            let route = Route { hash, columns: slot as u32 };
            let matching = routes.range((route, WindowId(0))..=(route, WindowId(u32::MAX)));
            windows.extend(matching.map(|(_, window)| *window));
        }
    }

    pub fn all(&self, table: TableId) -> impl Iterator<Item = WindowId> {
        self.tables.get(&table).into_iter().flat_map(|t| t.routes.iter().map(|(_, window)| *window))
    }

    fn hash<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        values.for_each(|value| value.hash(&mut hasher));
        hasher.finish()
    }
}

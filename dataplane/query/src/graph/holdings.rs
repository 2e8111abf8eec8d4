//! The union of one client group's queries.

use hashbrown::HashTable;

use super::feed::Feed;
use super::{FeedId, Graph, QueryId};
use crate::{Held, Priors, RowPatch};

/// Holds references into its graph: update it with no queries before dropping it.
#[derive(Default)]
pub struct Holdings {
    /// Sorted and distinct.
    feeds: Vec<FeedId>,
}

impl Holdings {
    /// Moves to what `queries` show now, and notes in each of `outboxes` what may have changed.
    /// Call it when the queries change, and when [`Graph::advance`] reports that one has moved.
    pub fn update(
        &mut self,
        graph: &mut Graph,
        queries: impl Iterator<Item = QueryId>,
        outboxes: &mut [&mut Priors],
    ) {
        let mut now: Vec<FeedId> = queries.flat_map(|query| graph.shown(query)).collect();
        now.sort_unstable();
        now.dedup();
        self.note_way_to(graph, &now, outboxes);
        if now != self.feeds {
            now.iter().for_each(|&id| graph.retain_feed(id));
            std::mem::replace(&mut self.feeds, now).into_iter().for_each(|id| graph.close_feed(id));
        }
    }

    /// Does for [`Holdings::update`] when its queries have changed and none has moved.
    pub fn follow(&self, graph: &Graph, outboxes: &mut [&mut Priors]) {
        self.note_way_to(graph, &self.feeds, outboxes);
    }

    fn note_way_to(&self, graph: &Graph, now: &[FeedId], outboxes: &mut [&mut Priors]) {
        if outboxes.is_empty() {
            return;
        }
        let feed = |id: &FeedId| &graph.feeds[id.slot()];
        let entered = now.iter().filter(|id| self.feeds.binary_search(id).is_err());
        let left = self.feeds.iter().filter(|id| now.binary_search(id).is_err());
        let changed = self.feeds(graph).filter_map(|feed| feed.priors.as_ref());
        let rows: Vec<&Held> = (changed.flat_map(Priors::iter).map(|prior| &prior.row))
            .chain(entered.chain(left).flat_map(|id| feed(id).rows()))
            .collect();
        let find = self.finder(graph, rows.len());
        for row in rows {
            let prior = find(row);
            outboxes.iter_mut().for_each(|out| out.note(prior.unwrap_or(row), prior.is_some()));
        }
    }

    /// Notes every row held as new to a client, unless `outbox` says that it had the row.
    pub fn note_all(&self, graph: &Graph, outbox: &mut Priors) {
        outbox.reserve(self.feeds(graph).map(Feed::len).max().unwrap_or(0));
        self.feeds(graph).flat_map(Feed::rows).for_each(|row| outbox.note(row, false));
    }

    /// What a client with these priors must be sent.
    pub fn patches(&self, graph: &Graph, outbox: Priors) -> Vec<RowPatch> {
        let find = self.finder(graph, outbox.len());
        outbox.into_patches(find).collect()
    }

    /// Finds rows as of when the graph last settled. For many lookups in many feeds it merges the
    /// feeds first, so that the work never grows as rows times queries.
    fn finder<'a>(
        &'a self,
        graph: &'a Graph,
        lookups: usize,
    ) -> impl Fn(&Held) -> Option<&'a Held> {
        let rows: usize = self.feeds(graph).map(Feed::len).sum();
        let merged = (lookups * self.feeds.len() > 4 * rows).then(|| {
            let mut merged = HashTable::<&Held>::with_capacity(rows);
            for row in self.feeds(graph).flat_map(Feed::settled_rows) {
                merged
                    .entry(row.hash(), |other| other.same_row(row), |other| other.hash())
                    .or_insert(row);
            }
            merged
        });
        move |row| match &merged {
            Some(merged) => merged.find(row.hash(), |other| other.same_row(row)).copied(),
            None => self.feeds(graph).find_map(|feed| feed.find_settled(row)),
        }
    }

    fn feeds<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = &'a Feed> {
        self.feeds.iter().map(|id| &graph.feeds[id.slot()])
    }
}

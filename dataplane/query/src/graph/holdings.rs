//! The union of one client group's queries.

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
    /// Call it when the queries change, and when [`Graph::advance`] reports one of them.
    pub fn update(
        &mut self,
        graph: &mut Graph,
        queries: impl Iterator<Item = QueryId>,
        outboxes: &mut [&mut Priors],
    ) {
        let mut now: Vec<FeedId> = queries.flat_map(|query| graph.shown(query)).collect();
        now.sort_unstable();
        now.dedup();
        let feed = |id: &FeedId| &graph.feeds[id.slot()];
        let mut note = |row: &Held| {
            let prior = self.feeds.iter().find_map(|id| feed(id).find_settled(row));
            outboxes.iter_mut().for_each(|out| out.note(prior.unwrap_or(row), prior.is_some()));
        };
        let entered = now.iter().filter(|id| self.feeds.binary_search(id).is_err());
        let left = self.feeds.iter().filter(|id| now.binary_search(id).is_err());
        let changed = self.feeds.iter().filter_map(|id| feed(id).priors.as_ref());
        changed.flat_map(Priors::iter).for_each(|prior| note(&prior.row));
        entered.chain(left).flat_map(|id| feed(id).rows()).for_each(note);

        if now != self.feeds {
            now.iter().for_each(|&id| graph.retain_feed(id));
            std::mem::replace(&mut self.feeds, now).into_iter().for_each(|id| graph.close_feed(id));
        }
    }

    /// Every row held; one that several queries hold comes up more than once.
    pub fn rows<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = &'a Held> {
        self.feeds(graph).flat_map(Feed::rows)
    }

    /// What a client with these priors must be sent.
    pub fn patches(&self, graph: &Graph, outbox: Priors) -> Vec<RowPatch> {
        outbox.into_patches(|row| self.feeds(graph).find_map(|feed| feed.find(row))).collect()
    }

    fn feeds<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = &'a Feed> {
        self.feeds.iter().map(|id| &graph.feeds[id.slot()])
    }
}

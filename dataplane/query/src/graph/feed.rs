//! The distinct rows under one top-level window, counted once for all who share it.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use smallvec::SmallVec;

use super::{FeedId, Graph, MAX_QUERY_ROWS, QueryFault, WindowId};
use crate::select::Selector;
use crate::shape::WindowKey;
use crate::{Held, Priors, ReadError};

pub(super) type FeedIds = SmallVec<[FeedId; 2]>;

pub(super) struct Feed {
    pub root: WindowId,
    /// Each row with the number of windows that have it.
    rows: HashTable<(Held, u32)>,
    /// A bit for each row that it has had. Most lookups in a small feed fail, and this spares them
    /// a visit to memory that has long left the processor's cache.
    sieve: u128,
    /// What changed since the graph last settled; `None` if nothing did.
    pub priors: Option<Priors>,
    pub fault: Option<Box<QueryFault>>,
    references: u32,
}

impl Feed {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Held> {
        self.rows.iter().map(|(row, _)| row)
    }

    fn find(&self, row: &Held) -> Option<&Held> {
        if self.sieve & sieve_bit(row) == 0 {
            return None;
        }
        self.rows.find(row.hash(), |(held, _)| held.same_row(row)).map(|(held, _)| held)
    }

    /// Like [`Feed::find`], as of when the graph last settled.
    pub fn find_settled(&self, row: &Held) -> Option<&Held> {
        match self.priors.as_ref().and_then(|priors| priors.find(row)) {
            Some(prior) => prior.was_held.then_some(&prior.row),
            None => self.find(row),
        }
    }

    pub fn settled_rows(&self) -> impl Iterator<Item = &Held> {
        let priors = self.priors.as_ref();
        let unchanged = self.rows().filter(move |row| priors.is_none_or(|p| p.find(row).is_none()));
        let changed = priors.into_iter().flat_map(Priors::iter).filter(|prior| prior.was_held);
        unchanged.chain(changed.map(|prior| &prior.row))
    }

    pub fn add(&mut self, row: Held) {
        let too_many = (self.rows.len() > MAX_QUERY_ROWS).then_some(QueryFault::TooManyRows);
        if let Some(fault) = row.fault().or(too_many) {
            self.fault = Some(Box::new(fault));
        }
        match self.rows.entry(row.hash(), |(held, _)| held.same_row(&row), |(held, _)| held.hash())
        {
            Entry::Occupied(mut entry) => {
                let (held, count) = entry.get_mut();
                if let Some(priors) = &mut self.priors {
                    priors.note(held, true);
                }
                // Rows are only ever added at the graph's version, so this one is the newer.
                *held = row;
                *count += 1;
            }
            Entry::Vacant(entry) => {
                if let Some(priors) = &mut self.priors {
                    priors.note(&row, false);
                }
                self.sieve |= sieve_bit(&row);
                entry.insert((row, 1));
            }
        }
    }

    pub fn remove(&mut self, row: &Held) {
        let Ok(mut entry) = self.rows.find_entry(row.hash(), |(held, _)| held.same_row(row)) else {
            return;
        };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            let ((held, _), _) = entry.remove();
            if let Some(priors) = &mut self.priors {
                priors.note(&held, true);
            }
        }
    }
}

fn sieve_bit(row: &Held) -> u128 {
    1 << (row.hash() % 128)
}

impl Graph {
    pub(super) fn open_feed(
        &mut self,
        key: &WindowKey,
        selector: &mut Selector<'_>,
        donor: Option<&Graph>,
    ) -> Result<FeedId, ReadError> {
        let root = self.open(key, selector, donor)?;
        if let Some(&id) = self.feed_by_root.get(&root) {
            self.close(root);
            self.retain_feed(id);
            return Ok(id);
        }
        let rows = HashTable::new();
        let feed = Feed { root, rows, sieve: 0, priors: None, fault: None, references: 1 };
        let id = FeedId::new(self.feeds.insert(feed));
        self.feed_by_root.insert(root, id);
        self.include(root, id);
        Ok(id)
    }

    pub(super) fn retain_feed(&mut self, id: FeedId) {
        self.feeds[id.slot()].references += 1;
    }

    pub(super) fn close_feed(&mut self, id: FeedId) {
        let feed = &mut self.feeds[id.slot()];
        feed.references -= 1;
        if feed.references == 0 {
            let root = feed.root;
            (feed.rows, feed.priors) = (HashTable::new(), None);
            self.exclude(root, id);
            self.feeds.remove(id.slot());
            self.feed_by_root.remove(&root);
            self.close(root);
        }
    }

    /// Starts recording a feed's changes, and marks its queries for a second look.
    pub(super) fn unsettle(&mut self, id: FeedId) -> &mut Feed {
        let feed = &mut self.feeds[id.slot()];
        if feed.priors.is_none() {
            feed.priors = Some(Priors::default());
            self.unsettled.push(id);
        }
        feed
    }

    /// Forgets what the last [`Graph::advance`] changed. Call it once all [`super::Holdings`]
    /// that it affected are updated.
    pub fn settle(&mut self) {
        for id in std::mem::take(&mut self.unsettled) {
            if let Some(feed) = self.feeds.get_mut(id.slot()) {
                feed.priors = None;
            }
        }
    }

    pub(super) fn feeds_of(&self, window: WindowId) -> FeedIds {
        let all = (window, FeedId(0))..=(window, FeedId(u32::MAX));
        self.inclusions.range(all).map(|((_, feed), _)| *feed).collect()
    }

    pub(super) fn include(&mut self, window: WindowId, feed: FeedId) {
        let mut pending = vec![window];
        while let Some(id) = pending.pop() {
            let count = self.inclusions.entry((id, feed)).or_default();
            *count += 1;
            if *count > 1 {
                continue;
            }
            let (window, feed) = (&self.windows[id.slot()], &mut self.feeds[feed.slot()]);
            if let Some(fault) = &window.fault {
                feed.fault = Some(Box::new(QueryFault::Read(ReadError::clone(fault))));
            }
            let view = &window.key.shape.view;
            for member in &window.members {
                if view.is_sent() {
                    feed.add(Held::new(view, &member.row));
                }
                pending.extend(&member.children);
            }
        }
    }

    pub(super) fn exclude(&mut self, window: WindowId, feed: FeedId) {
        let mut pending = vec![window];
        while let Some(id) = pending.pop() {
            let Some(count) = self.inclusions.get_mut(&(id, feed)) else { continue };
            *count -= 1;
            if *count > 0 {
                continue;
            }
            self.inclusions.remove(&(id, feed));
            let (window, feed) = (&self.windows[id.slot()], &mut self.feeds[feed.slot()]);
            let view = &window.key.shape.view;
            for member in &window.members {
                if view.is_sent() && !feed.rows.is_empty() {
                    feed.remove(&Held::new(view, &member.row));
                }
                pending.extend(&member.children);
            }
        }
    }
}

//! The live and shadow tables, and which of them each change is for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use syncline_replica::Transaction;
use syncline_upstream::catalog::SourceTable;
use syncline_upstream::pgoutput::{Message, Relation};

use super::feed::{Feed, Held};
use super::shadow::Shadow;
use crate::failure::Failure;

/// A relation as the stream last described it.
pub struct Described {
    pub relation: Arc<Relation>,
    pub payload: Vec<u8>,
}

pub struct Change<'a> {
    pub xid: u32,
    pub payload: &'a [u8],
    pub message: &'a Message<'a>,
    /// Absent for a truncation.
    pub described: Option<&'a Described>,
}

impl Change<'_> {
    pub fn apply(&self, tx: &mut Transaction, feed: &mut Feed) -> syncline_replica::Result<()> {
        match (self.message, self.described) {
            (Message::Truncate { relations }, _) => feed.truncate(tx, relations),
            (message, Some(described)) => feed.apply(tx, &described.relation, message),
            (_, None) => Ok(()),
        }
    }
}

/// A table by its oid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Live(u32),
    Shadow(u32),
}

#[derive(Default)]
pub struct Tables {
    live: BTreeMap<u32, Feed>,
    shadows: BTreeMap<u32, Shadow>,
    described: HashMap<u32, Described>,
    /// By relation id, filled as they are needed.
    routes: HashMap<u32, Arc<[Target]>>,
    /// Whether a live table's [`Held`] has changed since they were saved.
    pub unsaved: bool,
}

impl Tables {
    pub fn new(live: Vec<Held>) -> Self {
        let live = live.into_iter().map(|held| (held.source.oid, Feed::new(held))).collect();
        Self { live, ..Self::default() }
    }

    pub fn held(&self) -> Vec<Held> {
        self.live.values().map(|feed| feed.held.clone()).collect()
    }

    pub fn live(&mut self, oid: u32) -> Option<&mut Feed> {
        self.live.get_mut(&oid)
    }

    pub fn shadow(&mut self, oid: u32) -> Option<&mut Shadow> {
        self.shadows.get_mut(&oid)
    }

    pub fn describe(&mut self, relation: Relation, payload: &[u8]) {
        let described = Described { relation: Arc::new(relation), payload: payload.to_vec() };
        self.described.insert(described.relation.id, described);
    }

    pub fn wants(&mut self, relations: &[u32]) -> bool {
        relations.iter().any(|&relation| !self.route(relation).is_empty())
    }

    /// Hands a change of `relations` to their tables. Returns whether one of those is live.
    pub fn apply(
        &mut self,
        tx: &mut Transaction,
        xid: u32,
        relations: &[u32],
        message: &Message<'_>,
        payload: &[u8],
    ) -> Result<bool, Failure> {
        let (targets, described) = match (message, relations) {
            (Message::Truncate { .. }, _) | (_, []) => {
                let mut all: Vec<_> =
                    relations.iter().flat_map(|&r| self.route(r).to_vec()).collect();
                all.sort_unstable();
                all.dedup();
                (all.into(), None)
            }
            (_, [relation, ..]) => {
                let targets = self.route(*relation);
                let unknown = syncline_upstream::Error::Protocol("a change to an unknown relation");
                (targets, Some(self.described.get(relation).ok_or(unknown)?))
            }
        };
        let change = Change { xid, payload, message, described };
        let mut reached_live = false;
        for target in targets.iter() {
            if let Target::Live(oid) = target
                && let Some(feed) = self.live.get_mut(oid)
            {
                let before = (feed.held.id, feed.held.damaged);
                change.apply(tx, feed)?;
                self.unsaved |= before != (feed.held.id, feed.held.damaged);
                reached_live = true;
            } else if let Target::Shadow(oid) = target
                && let Some(shadow) = self.shadows.get_mut(oid)
            {
                shadow.take(tx, &change)?;
            }
        }
        Ok(reached_live)
    }

    pub fn add_shadow(&mut self, shadow: Shadow) {
        self.routes.clear();
        self.shadows.insert(shadow.feed.held.source.oid, shadow);
    }

    pub fn drop_shadow(&mut self, tx: &mut Transaction, oid: u32) -> Result<(), Failure> {
        if let Some(shadow) = self.shadows.remove(&oid) {
            self.routes.clear();
            tx.drop_shadow(shadow.feed.held.id)?;
        }
        Ok(())
    }

    /// Puts the `ready` shadows in place of their live tables, lets `arrange` choose which tables
    /// stay and under what names, and makes that the replica's catalog.
    pub fn switch(
        &mut self,
        tx: &mut Transaction,
        ready: &[u32],
        arrange: impl FnOnce(&[Held]) -> Vec<Arc<SourceTable>>,
    ) -> Result<(), Failure> {
        let mut promoted = Vec::new();
        for &oid in ready {
            if self.shadows.get(&oid).is_some_and(Shadow::is_following)
                && let Some(shadow) = self.shadows.remove(&oid)
            {
                promoted.push(shadow.feed.held.id);
                self.live.insert(oid, shadow.feed);
            }
        }
        let arranged = arrange(&self.held());
        let mut former = std::mem::take(&mut self.live);
        let mut outdated = tx.catalog().tables.clone();
        for source in arranged {
            let Some(mut feed) = former.remove(&source.oid) else { continue };
            tx.publish(source.to_table(feed.held.id))?;
            outdated.remove(&source.name);
            feed.rename(source);
            self.live.insert(feed.held.source.oid, feed);
        }
        for name in outdated.keys() {
            tx.unpublish(name)?;
        }
        for feed in former.values().filter(|feed| promoted.contains(&feed.held.id)) {
            tx.drop_shadow(feed.held.id)?;
        }
        self.routes.clear();
        self.unsaved = true;
        Ok(())
    }

    fn route(&mut self, relation: u32) -> Arc<[Target]> {
        let find = || {
            let takes = |feed: &Feed| feed.held.source.streams_as.contains(&relation);
            let live = self.live.iter().filter(|(_, feed)| takes(feed));
            let shadows = self.shadows.iter().filter(|(_, shadow)| takes(&shadow.feed));
            let live = live.map(|(&oid, _)| Target::Live(oid));
            live.chain(shadows.map(|(&oid, _)| Target::Shadow(oid))).collect()
        };
        self.routes.entry(relation).or_insert_with(find).clone()
    }
}

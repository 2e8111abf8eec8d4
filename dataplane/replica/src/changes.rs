//! Net row changes, in bounded memory: those of one transaction, and those of recent commits.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use syncline_query::{Changes, Row, RowChange, TableChanges, TableId, Version};

const COMMIT_BYTES: usize = 4 << 20;
const RING_BYTES: usize = 8 << 20;
/// Roughly what a map entry and its allocations add.
const OVERHEAD: usize = 160;

/// Changes by table and encoded key. `None` stands for too many.
#[derive(Default)]
pub(crate) struct ChangeSet {
    tables: BTreeMap<TableId, Option<Listed>>,
    bytes: usize,
}

#[derive(Default)]
struct Listed {
    rows: BTreeMap<Vec<u8>, RowChange>,
    bytes: usize,
}

impl ChangeSet {
    pub fn record(&mut self, table: TableId, key: &[u8], old: Option<&Row>, new: Option<&Row>) {
        self.add(table, key, old, new);
        if self.bytes > COMMIT_BYTES {
            let sizes = self.tables.iter().filter_map(|(&id, t)| Some((t.as_ref()?.bytes, id)));
            if let Some((_, largest)) = sizes.max() {
                self.give_up(largest);
            }
        }
    }

    pub fn give_up(&mut self, table: TableId) {
        self.bytes -= self.tables.insert(table, None).flatten().map_or(0, |listed| listed.bytes);
    }

    pub fn forget(&mut self, table: TableId) {
        self.give_up(table);
        self.tables.remove(&table);
    }

    fn add(&mut self, table: TableId, key: &[u8], old: Option<&Row>, new: Option<&Row>) {
        let Some(listed) = self.tables.entry(table).or_insert(Some(Listed::default())) else {
            return;
        };
        let size = |row: Option<&Row>| row.map_or(0, |row| row.as_bytes().len());
        let (mut added, mut removed) = (size(new), 0);
        match listed.rows.entry(key.to_vec()) {
            Entry::Vacant(entry) => {
                added += OVERHEAD + key.len() + size(old);
                entry.insert(RowChange { old: old.cloned(), new: new.cloned() });
            }
            Entry::Occupied(mut entry) => {
                removed = size(entry.get().new.as_ref());
                entry.get_mut().new = new.cloned();
            }
        }
        listed.bytes = listed.bytes + added - removed;
        self.bytes = self.bytes + added - removed;
    }

    /// Adds a later commit's changes to these.
    pub fn extend(&mut self, later: &Self) {
        for (&table, listed) in &later.tables {
            let Some(listed) = listed else {
                self.give_up(table);
                continue;
            };
            for (key, change) in &listed.rows {
                self.add(table, key, change.old.as_ref(), change.new.as_ref());
            }
        }
    }

    pub fn to_changes(&self) -> Changes {
        let net = |listed: &Option<Listed>| {
            let Some(listed) = listed else { return Some(TableChanges::Many) };
            let rows: Vec<_> = listed.rows.values().filter(|c| c.old != c.new).cloned().collect();
            (!rows.is_empty()).then_some(TableChanges::Rows(rows))
        };
        self.tables.iter().filter_map(|(&table, listed)| Some((table, net(listed)?))).collect()
    }

    fn weight(&self) -> usize {
        // Even a map of one entry allocates a whole node.
        self.bytes + 4 * OVERHEAD * (1 + self.tables.len())
    }
}

/// The changes of the newest versions, with none missing in between.
pub(crate) struct Ring {
    /// The version before the first commit.
    base: Version,
    commits: VecDeque<Arc<ChangeSet>>,
    bytes: usize,
}

impl Ring {
    pub fn new(head: Version) -> Self {
        Self { base: head, commits: VecDeque::new(), bytes: 0 }
    }

    pub fn push(&mut self, commit: ChangeSet) {
        self.bytes += commit.weight();
        self.commits.push_back(Arc::new(commit));
        while self.bytes > RING_BYTES
            && let Some(oldest) = self.commits.pop_front()
        {
            self.bytes -= oldest.weight();
            self.base += 1;
        }
    }

    /// The commits after `from` up to `to`, if it has them all.
    pub fn between(&self, from: Version, to: Version) -> Option<Vec<Arc<ChangeSet>>> {
        let offset = |version: Version| usize::try_from(version.checked_sub(self.base)?).ok();
        let (start, end) = (offset(from)?, offset(to)?);
        (start <= end && end <= self.commits.len())
            .then(|| self.commits.range(start..end).cloned().collect())
    }
}

//! What a location keeps in case the control plane is restored from a backup: the receipt for what
//! it last heard, the encrypted record of each cluster, and in a region the journal's pages.

mod store;

use std::collections::{BTreeMap, BTreeSet};

use backon::BackoffBuilder;
use syncline_model::agent::{Inventory, JournalPage, Receipt, Record};
use syncline_model::cluster::ClusterId;

pub use store::MemoryStore;

use super::BACKOFF;
use store::Error;

const RECEIPT: &str = "syncline-receipt";
const RECORD_PREFIX: &str = "syncline-record-";
const PAGE_PREFIX: &str = "syncline-journal-";
/// The size at which a part of the inventory ends, which is a quarter of what a request may hold.
const PART_BYTES: usize = 256 * 1024;

/// A store that fails holds up no change. What it lacks is written at the next chance.
pub struct Memory {
    store: MemoryStore,
    receipt: Option<Receipt>,
    records: BTreeMap<ClusterId, Record>,
    journal: BTreeMap<i32, JournalPage>,
    stored_receipt: Option<Receipt>,
    /// What the store has yet to write or delete.
    unsaved: BTreeSet<Item>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Page(i32),
    Record(ClusterId),
}

impl Memory {
    /// Waits until the store can be read. Without it, a restore would go unnoticed.
    pub async fn load(store: MemoryStore) -> Self {
        let mut delays = BACKOFF.build();
        let entries = loop {
            match store.read_all().await {
                Ok(entries) => break entries,
                Err(error) => tracing::warn!(%error, "cannot read the location's records"),
            }
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        };
        let (mut receipt, mut records, mut journal) = (None, BTreeMap::new(), BTreeMap::new());
        for (name, text) in entries {
            let outcome = match name.as_str() {
                RECEIPT => serde_json::from_slice(&text).map(|read| receipt = Some(read)),
                _ if name.starts_with(RECORD_PREFIX) => serde_json::from_slice(&text)
                    .map(|record: Record| drop(records.insert(record.cluster.clone(), record))),
                _ if name.starts_with(PAGE_PREFIX) => serde_json::from_slice(&text)
                    .map(|page: JournalPage| drop(journal.insert(page.number, page))),
                _ => Ok(()),
            };
            if outcome.is_err() {
                tracing::warn!(name, "this is damaged, and the control plane will send it again");
            }
        }
        Self { store, receipt, records, journal, stored_receipt: receipt, unsaved: BTreeSet::new() }
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.receipt
    }

    /// Keeps a reply's records and pages, and its receipt if any of them is new. Other replies lose nothing
    /// in a restore, so they cost no write.
    pub async fn note(
        &mut self,
        records: Vec<Record>,
        pages: Vec<JournalPage>,
        receipt: Option<Receipt>,
    ) {
        for page in pages {
            if self.journal.get(&page.number).is_none_or(|kept| kept.digest != page.digest) {
                self.receipt = receipt.or(self.receipt);
                self.unsaved.insert(Item::Page(page.number));
                self.journal.insert(page.number, page);
            }
        }
        for record in records {
            let is_same =
                |kept: &Record| kept.revision == record.revision && kept.key == record.key;
            if !self.records.get(&record.cluster).is_some_and(is_same) {
                self.receipt = receipt.or(self.receipt);
                self.unsaved.insert(Item::Record(record.cluster.clone()));
                self.records.insert(record.cluster.clone(), record);
            }
        }
        self.save().await;
    }

    pub async fn set_receipt(&mut self, receipt: Receipt) {
        self.receipt = Some(receipt);
        self.save().await;
    }

    /// Drops the record of a cluster that has been removed.
    pub async fn forget(&mut self, cluster: &ClusterId) {
        if self.records.remove(cluster).is_some() {
            self.unsaved.insert(Item::Record(cluster.clone()));
            self.save().await;
        }
    }

    /// All that it has, in parts that each fit in a request. It is empty without a receipt.
    pub fn inventory(&self) -> Vec<Inventory> {
        let Some(receipt) = self.receipt else { return Vec::new() };
        let empty =
            || Inventory { receipt, journal: Vec::new(), records: Vec::new(), clusters: None };
        let journal = in_parts(self.journal.values(), |page| page.sealed.len());
        let records = in_parts(self.records.values(), |record| record.sealed.len());
        let mut parts: Vec<_> = journal.map(|journal| Inventory { journal, ..empty() }).collect();
        parts.extend(records.map(|records| Inventory { records, ..empty() }));
        parts.push(Inventory { clusters: Some(self.records.keys().cloned().collect()), ..empty() });
        parts
    }

    async fn save(&mut self) {
        if let Err(error) = self.try_to_save().await {
            tracing::warn!(%error, "cannot store the location's records");
        }
    }

    /// The receipt comes last, because it vouches for the records.
    async fn try_to_save(&mut self) -> Result<(), Error> {
        while let Some(item) = self.unsaved.first() {
            let (name, text) = match item {
                Item::Page(number) => (
                    format!("{PAGE_PREFIX}{number}"),
                    self.journal.get(number).map(serde_json::to_string),
                ),
                Item::Record(id) => (
                    format!("{RECORD_PREFIX}{id}"),
                    self.records.get(id).map(serde_json::to_string),
                ),
            };
            match text {
                Some(text) => self.store.write(&name, text?).await?,
                None => self.store.remove(&name).await?,
            }
            self.unsaved.pop_first();
        }
        if self.receipt != self.stored_receipt {
            self.store.write(RECEIPT, serde_json::to_string(&self.receipt)?).await?;
            self.stored_receipt = self.receipt;
        }
        Ok(())
    }
}

/// Groups items, and ends a group once it has [`PART_BYTES`].
fn in_parts<'a, T: Clone + 'a>(
    items: impl Iterator<Item = &'a T>,
    size: fn(&T) -> usize,
) -> impl Iterator<Item = Vec<T>> {
    let (mut parts, mut bytes) = (Vec::<Vec<T>>::new(), PART_BYTES);
    for item in items {
        if bytes >= PART_BYTES {
            parts.push(Vec::new());
            bytes = 0;
        }
        bytes += size(item);
        parts.last_mut().into_iter().for_each(|part| part.push(item.clone()));
    }
    parts.into_iter()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn record(cluster: &str, revision: i64) -> Record {
        let cluster = String::from(cluster).try_into().unwrap();
        Record { cluster, revision, key: "k".into(), sealed: "s".repeat(PART_BYTES / 2) }
    }

    fn receipt(revision: i64) -> Option<Receipt> {
        Some(Receipt { location: 1, revision, complete_at: 0 })
    }

    async fn load(folder: &Path) -> Memory {
        Memory::load(MemoryStore::Folder(folder.into())).await
    }

    #[tokio::test]
    async fn the_next_agent_has_the_records_and_the_receipt_of_the_last_change() {
        let dir = tempfile::tempdir().unwrap();
        let mut first = load(dir.path()).await;
        first
            .note(["a", "b", "c", "d"].map(|id| record(id, 2)).into(), Vec::new(), receipt(2))
            .await;
        first.note(vec![record("a", 2)], Vec::new(), receipt(3)).await;
        first.forget(&record("b", 2).cluster).await;
        std::fs::write(dir.path().join("syncline-record-e"), "{").unwrap();

        let second = load(dir.path()).await;
        assert_eq!(second.receipt(), receipt(2));
        let size = |part: &Inventory| (part.records.len(), part.clusters.as_ref().map(Vec::len));
        let sizes: Vec<_> = second.inventory().iter().map(size).collect();
        assert_eq!(sizes, [(2, None), (1, None), (0, Some(3))]);
    }

    #[tokio::test]
    async fn what_could_not_be_stored_is_stored_later_and_the_receipt_waits_for_it() {
        let dir = tempfile::tempdir().unwrap();
        let mut memory = load(dir.path()).await;
        let obstacle = dir.path().join("syncline-record-a");
        std::fs::create_dir(&obstacle).unwrap();
        memory.note(vec![record("a", 2)], Vec::new(), receipt(2)).await;
        assert_eq!(memory.receipt(), receipt(2));
        assert!(!dir.path().join(RECEIPT).exists());

        std::fs::remove_dir(obstacle).unwrap();
        memory.note(Vec::new(), Vec::new(), None).await;
        assert_eq!(load(dir.path()).await.inventory()[0].records, [record("a", 2)]);
    }
}

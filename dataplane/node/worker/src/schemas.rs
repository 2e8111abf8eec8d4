//! Client schemas by hash. A client sends its own only once, so they are kept in Postgres, where
//! they outlive every disk of ours.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use syncline_link::{Origin, Records, Unavailable};
use syncline_query::ClientSchema;
use tokio::runtime::Handle;

/// Bounds what clients can have this process write to the customer's database.
const MOST_SAVED: usize = 1_000;
const SAVE_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Schema {
    /// Zero when the schema is unknown.
    pub hash: u64,
    pub declared: Option<Arc<ClientSchema>>,
}

impl Schema {
    pub fn new(declared: ClientSchema) -> Self {
        let hash = blake3::hash(&serde_json::to_vec(&declared).unwrap_or_default());
        let hash = u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]));
        Self { hash: hash.max(1), declared: Some(Arc::new(declared)) }
    }

    fn parse(json: &[u8], hash: u64) -> Option<Self> {
        serde_json::from_slice(json).ok().map(Self::new).filter(|schema| schema.hash == hash)
    }
}

pub(crate) struct Schemas {
    origin: Origin,
    records: Records,
    runtime: Handle,
    saved: Mutex<HashSet<u64>>,
}

impl Schemas {
    pub fn new(origin: Origin, records: Records) -> Self {
        Self { origin, records, runtime: Handle::current(), saved: Mutex::default() }
    }

    /// An unknown schema if nobody stored it.
    pub async fn find(&self, hash: u64) -> Result<Schema, Unavailable> {
        if hash == 0 {
            return Ok(Schema::default());
        }
        let local = self.records.get(vec![hash]).await;
        if let Some(schema) = local.get(&hash).and_then(|json| Schema::parse(json, hash)) {
            return Ok(schema);
        }
        let json = self.origin.load_schema(hash).await?;
        Ok(json.and_then(|json| Schema::parse(json.as_bytes(), hash)).unwrap_or_default())
    }

    /// Stores a schema that fits the replica, in the background.
    pub fn keep(&self, schema: &Schema) {
        let Some(Ok(json)) = schema.declared.as_ref().map(serde_json::to_string) else { return };
        self.records.put(schema.hash, json.clone().into());
        let mut saved = self.saved.lock();
        if saved.len() < MOST_SAVED && saved.insert(schema.hash) {
            let (origin, hash) = (self.origin.clone(), schema.hash);
            self.runtime.spawn(async move {
                while origin.save_schema(hash, json.clone()).await.is_err() {
                    tokio::time::sleep(SAVE_RETRY).await;
                }
            });
        }
    }
}

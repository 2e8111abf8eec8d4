//! Client schemas by hash. A client sends its own only once, so they are kept in Postgres, where
//! they outlive every disk of ours.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use syncline_link::{Origin, Records, Unavailable};
use syncline_query::ClientSchema;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// Bounds what clients can have this process write to the customer's database.
const MOST_SAVED: usize = 1_000;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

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
    /// Each token is cancelled once its schema is in Postgres.
    saved: Mutex<HashMap<u64, CancellationToken>>,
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

    pub fn is_saved(&self, schema: &Schema) -> bool {
        self.saved.lock().get(&schema.hash).is_some_and(CancellationToken::is_cancelled)
    }

    /// Stores a schema that fits the replica. That goes on whether or not the caller waits for it.
    pub fn keep(&self, schema: &Schema) -> impl Future<Output = ()> + use<> {
        let saving = self.start_saving(schema);
        async move {
            if let Some(saving) = saving {
                saving.cancelled().await;
            }
        }
    }

    fn start_saving(&self, schema: &Schema) -> Option<CancellationToken> {
        let json = serde_json::to_string(schema.declared.as_ref()?).ok()?;
        self.records.put(schema.hash, json.clone().into());
        let mut saved = self.saved.lock();
        if saved.len() < MOST_SAVED && !saved.contains_key(&schema.hash) {
            let (origin, hash) = (self.origin.clone(), schema.hash);
            let done = saved.entry(hash).or_default().clone();
            self.runtime.spawn(async move {
                let mut wait = FIRST_RETRY;
                while origin.save_schema(hash, json.clone()).await.is_err() {
                    tokio::time::sleep(wait).await;
                    wait = LONGEST_RETRY.min(wait * 2);
                }
                done.cancel();
            });
        }
        saved.get(&schema.hash).cloned()
    }
}

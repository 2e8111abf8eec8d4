//! The catalog as it is now. It is read in full only when its digest has changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_upstream::catalog::{self, SourceTable, Survey};
use syncline_upstream::{Client, Scope};
use tokio::sync::Mutex;

use crate::Config;
use crate::failure::{Failure, within};

/// Changes to roles are not in the digest, so every so many polls read everything.
const POLLS_PER_FULL_READ: u32 = 15;

pub struct Inspector {
    client: Arc<Client>,
    scope: Scope,
    time_limit: Duration,
    max_age: Duration,
    last: Mutex<Option<(String, Instant, Arc<Survey>)>>,
}

impl Inspector {
    pub fn new(client: Arc<Client>, config: &Config) -> Self {
        Self {
            client,
            scope: config.scope(),
            time_limit: config.stall_timeout(),
            max_age: config.poll_interval * POLLS_PER_FULL_READ,
            last: Mutex::default(),
        }
    }

    pub async fn survey(&self) -> Result<Arc<Survey>, Failure> {
        let mut last = self.last.lock().await;
        let digest = within(self.time_limit, catalog::digest(&self.client)).await?;
        if let Some((known, read_at, survey)) = &*last
            && *known == digest
            && read_at.elapsed() < self.max_age
        {
            return Ok(survey.clone());
        }
        let survey = within(self.time_limit, catalog::survey(&self.client, &self.scope)).await?;
        Ok(last.insert((digest, Instant::now(), Arc::new(survey))).2.clone())
    }

    /// `None` unless the table is published and can be copied.
    pub async fn table(&self, oid: u32) -> Result<Option<Arc<SourceTable>>, Failure> {
        Ok(self.survey().await?.tables.iter().find(|table| table.oid == oid).cloned())
    }
}

//! Keeps a survey of Postgres's catalog. That is read in full only when its digest has changed.

use std::sync::Arc;
use std::time::Duration;

use syncline_upstream::catalog::{self, DdlDetector, SourceTable, Survey};
use syncline_upstream::{Client, Scope};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::failure::{Failure, within};
use crate::lease::CatalogLease;
use crate::supervisor::Context;

pub struct CatalogWatcher {
    client: Arc<Client>,
    scope: Scope,
    time_limit: Duration,
    max_age: Duration,
    /// The same for a survey that a lock kept from reading some view.
    max_partial_age: Duration,
    lease: Arc<CatalogLease>,
    /// The digest of the latest survey, and when that was made.
    last_read: Mutex<Option<(String, Instant)>>,
    latest: watch::Sender<Arc<Survey>>,
    /// It is put back only once the latest survey has all that it has detected.
    detector: Mutex<DdlDetector>,
}

impl CatalogWatcher {
    pub fn new(client: Arc<Client>, context: &Context) -> Self {
        Self {
            client,
            scope: context.config.scope(),
            time_limit: context.config.stall_timeout(),
            max_age: context.config.max_survey_age(),
            max_partial_age: context.config.poll_interval,
            lease: context.lease.clone(),
            last_read: Mutex::default(),
            latest: watch::Sender::default(),
            detector: Mutex::default(),
        }
    }

    /// Watches the latest survey, whichever task made it.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Survey>> {
        self.latest.subscribe()
    }

    pub async fn survey(&self) -> Result<Arc<Survey>, Failure> {
        let mut last_read = self.last_read.lock().await;
        let digest = within(self.time_limit, catalog::digest(&self.client)).await?;
        let has_changed = last_read.as_ref().is_none_or(|(known, _)| *known != digest);
        if has_changed {
            self.lease.report_change();
        }
        let is_partial = self.latest.borrow().is_partial();
        let max_age = if is_partial { self.max_partial_age } else { self.max_age };
        if has_changed || last_read.as_ref().is_some_and(|(_, at)| at.elapsed() >= max_age) {
            let survey =
                within(self.time_limit, catalog::survey(&self.client, &self.scope)).await?;
            self.latest.send_replace(Arc::new(survey));
            *last_read = Some((digest, Instant::now()));
        }
        Ok(self.latest.borrow().clone())
    }

    /// From when the catalog is read in full again, even if its digest is the same.
    pub async fn expiry(&self) -> Instant {
        self.last_read.lock().await.as_ref().map_or_else(Instant::now, |(_, at)| *at + self.max_age)
    }

    /// A table as it is now, if it is published and can be copied. Unless some table was altered,
    /// the cost of asking does not grow with the catalog.
    pub async fn table(&self, oid: u32) -> Result<Option<Arc<SourceTable>>, Failure> {
        let mut kept = self.detector.lock().await;
        let (mut detector, mut survey) = (std::mem::take(&mut *kept), self.latest.borrow().clone());
        if within(self.time_limit, detector.has_changed(&self.client, &survey.relations)).await? {
            survey = self.survey().await?;
        }
        *kept = detector;
        Ok(survey.tables.iter().find(|table| table.oid == oid).cloned())
    }
}

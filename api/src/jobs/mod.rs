//! The outbox: deliveries that commit with their cause, and are made at least once by any copy.

mod store;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::access::OrgId;
use crate::keyring::Table;
use crate::mail::Letter;
use crate::{Api, Error, token, webhooks};

/// Apart, so that tenants' slow endpoints cannot hold up anyone's mail.
pub const QUEUES: [(&str, usize); 2] = [(MAIL, 8), (WEBHOOKS, 64)];
const MAIL: &str = "mail";
const WEBHOOKS: &str = "webhooks";

/// An organisation's waiting deliveries are spread out, so that others' come between them.
const SPACING: Duration = Duration::from_millis(500);
const MAX_PENDING_PER_ORG: i64 = 1000;

const IDLE_PAUSE: Duration = Duration::from_millis(500);
const TIME_LIMIT: Duration = Duration::from_secs(45);
/// After this, a job whose copy of the API died is anyone's again.
const LEASE: Duration = Duration::from_secs(60);
/// The pause after each failed attempt: about a day and a half in all.
const RETRY_SECONDS: [u64; 10] = [2, 10, 60, 300, 900, 3600, 7200, 21_600, 43_200, 43_200];

#[derive(Serialize, Deserialize)]
pub enum Job {
    Mail { to: String, letter: Letter },
    Webhook { webhook: String, body: String },
}

/// With `org`, the job counts towards that organisation's share of the queue.
pub async fn add(
    api: &Api,
    tx: &mut PgConnection,
    org: Option<OrgId>,
    job: &Job,
) -> Result<(), Error> {
    let queue = if matches!(job, Job::Mail { .. }) { MAIL } else { WEBHOOKS };
    let id = token::random_id("msg_");
    let sealed = api.config.keyring.seal(Table::Jobs, &id, job)?;
    store::insert(tx, &id, queue, org, sealed, SPACING).await?;
    if let Some(org) = org
        && store::trim(tx, org, MAX_PENDING_PER_ORG).await? > 0
    {
        tracing::warn!("an organisation has too many deliveries waiting, so one is given up");
    }
    Ok(())
}

/// Runs until it is dropped, with at most `width` jobs at once.
pub async fn serve(api: Api, http: reqwest::Client, queue: &str, width: usize) {
    let slots = Arc::new(Semaphore::new(width));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        match store::claim(&api.db, queue, LEASE).await {
            Ok(Some(claimed)) => {
                let span =
                    tracing::info_span!("job", otel.kind = "internal", id = claimed.id, queue);
                let (api, http) = (api.clone(), http.clone());
                api.work.clone().spawn(
                    async move {
                        if let Err(error) = attempt(&api, &http, claimed).await {
                            tracing::warn!(%error, "cannot record how a job went");
                        }
                        drop(slot);
                    }
                    .instrument(span),
                );
                continue;
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "cannot look for jobs"),
        }
        tokio::time::sleep(IDLE_PAUSE).await;
    }
}

async fn attempt(api: &Api, http: &reqwest::Client, claimed: store::Claimed) -> sqlx::Result<()> {
    let store::Claimed { id, secrets, attempts } = claimed;
    let deliver = async {
        match api.config.keyring.open(Table::Jobs, &id, secrets) {
            Some(Job::Mail { to, letter }) => api.config.mailer.send(&id, &to, letter).await,
            Some(Job::Webhook { webhook, body }) => {
                webhooks::deliver(api, http, &id, &webhook, body).await
            }
            None => Err("no key opens it".into()),
        }
    };
    let outcome = tokio::time::timeout(TIME_LIMIT, deliver).await;
    if let Err(error) = outcome.unwrap_or_else(|_| Err("it took too long".into())) {
        if let Some(&seconds) = RETRY_SECONDS.get(attempts as usize - 1) {
            tracing::warn!(error, attempts, "a delivery failed and will be tried again");
            return store::postpone(&api.db, &id, Duration::from_secs(seconds)).await;
        }
        tracing::error!(error, attempts, "a delivery is given up");
    }
    store::delete(&api.db, &id).await
}

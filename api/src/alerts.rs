//! Tells people, by mail and webhook, when a cluster is degraded or ready.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use syncline_model::cluster::Phase;

use crate::mailer::Mail;
use crate::tasks::Next;
use crate::{Api, Error, clusters, locations, mail, statuses, webhooks};

/// Queues the mail and webhooks of the alert that has waited longest, if any is due.
pub async fn send_next(api: &Api) -> Result<Next, Error> {
    let mut tx = api.db.begin().await?;
    let Some(due) = statuses::claim_alert(&mut tx).await? else { return Ok(Next::Later) };
    let statuses::DueAlert { id, name, org_id, org, read_location, status, alerted_phase } = due;
    let phase = status.phase.as_str();
    if alerted_phase.as_deref() != Some(phase) {
        let subject = if read_location.is_some() { "read_location" } else { "cluster" };
        let mut event = json!({
            "type": format!("{subject}.{phase}"),
            "timestamp": Timestamp::now(),
            "data": {"org": org, "name": name, "id": id, "phase": phase, "reason": status.reason},
        });
        if let Some(location) = &read_location {
            event["data"]["location"] = json!(location);
        }
        webhooks::queue(api, &mut tx, org_id, &event).await?;
        let recovered = alerted_phase.as_deref() == Some(Phase::Degraded.as_str());
        if status.phase == Phase::Degraded || recovered {
            let reason = status.reason.map(|reason| reason + "\n\n").unwrap_or_default();
            let place = read_location.map(|it| format!(" in {it}")).unwrap_or_default();
            let mail = Mail {
                subject: format!("The cluster {org}/{name} is {phase}{place}"),
                body: format!(
                    "{reason}For its status, run: syncline clusters show {name} --org {org}"
                ),
            };
            mail::queue_for_org(api, &mut tx, org_id, mail).await?;
        }
    }
    tx.commit().await?;
    Ok(Next::Now)
}

/// Looks for silent locations, except just after this instance started or lost its database: then
/// every location may look silent, until it has had time to report.
pub struct SilenceDetector {
    listening_since: Mutex<Instant>,
}

impl SilenceDetector {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { listening_since: Mutex::new(Instant::now()) })
    }

    pub async fn check(self: Arc<Self>, api: Api) -> Result<(), Error> {
        let listened = self.listening_since.lock().elapsed();
        let outcome = if listened.as_secs() > locations::SILENT_SECONDS {
            notice_silent_locations(&api).await
        } else {
            // An outage during the wait must restart it.
            sqlx::query("SELECT").execute(&api.db).await.map(drop).map_err(Error::from)
        };
        outcome.inspect_err(|_| *self.listening_since.lock() = Instant::now())
    }
}

/// Tells those who run a location that has stopped reporting, and marks its clusters degraded.
pub async fn notice_silent_locations(api: &Api) -> Result<(), Error> {
    loop {
        let mut tx = api.db.begin().await?;
        let Some(location) = locations::store::claim_silent(&mut tx).await? else { return Ok(()) };
        let running = statuses::of_running_clusters(&mut tx, location.id).await?;
        let degraded =
            running.into_iter().map(|(id, last)| (id, clusters::status::location_silent(last)));
        statuses::record(&mut tx, location.id, &degraded.collect::<Vec<_>>()).await?;
        let mail = Mail {
            subject: format!("The location {} has stopped reporting", location.name),
            body: "Its clusters may still be serving, but changes do not reach them.\n\
                   Check that its agent runs and can reach the control plane."
                .into(),
        };
        match location.org_id {
            Some(org) => mail::queue_for_org(api, &mut tx, org, mail).await?,
            None => mail::queue_for_staff(api, &mut tx, mail).await?,
        }
        tx.commit().await?;
    }
}

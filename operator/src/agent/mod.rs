//! Brings desired state down from the control plane and takes reports up.

mod client;
mod identity;
mod measurements;
mod memory;
mod outbox;

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::StatusCode;
use syncline_model::Secret;
use syncline_model::agent::{
    Answer, CHECK_SECONDS, ClusterReport, DesiredCluster, DesiredState, HEARTBEAT_SECONDS, Inquiry,
    LocationReport, MAX_ANSWER_BYTES, Observed, Poll, Report,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, sleep, timeout};

pub use client::ControlPlane;
pub use identity::Identity;
pub use memory::MemoryStore;

use crate::{AgentEnd, PendingInquiry};
use client::Error;
use memory::Memory;
use outbox::{BATCH_ITEMS, Outbox};

/// Reading everything now and then renews the records whose encryption key was replaced.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(600);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// For every call to the control plane. Jitter, which up to doubles a delay, spreads locations out.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

/// Runs until the driver stops. The token is spent only if the control plane does not know our key.
///
/// If the key was revoked, a new one is enrolled, once `keep_key` has stored it for the next start.
pub async fn run<Kept: Future<Output = Result<(), String>>>(
    mut control: ControlPlane,
    enrolment_token: Option<Secret>,
    keep_key: impl Fn(Secret) -> Kept,
    store: MemoryStore,
    location: LocationReport,
    channels: AgentEnd,
) {
    let session = async {
        join(&mut control, enrolment_token, keep_key, &location).await;
        let (control, memory) = (Arc::new(control), Mutex::new(Memory::load(store).await));
        tokio::select! {
            () = poll_desired(&control, &memory, &channels.desired, &channels.admin_jwks, &channels.inquiries) => {}
            () = report(&control, &memory, &location, channels.reports) => {}
            () = measurements::send(&control, &channels.meter) => {}
        }
    };
    tokio::select! {
        biased;
        () = channels.desired.closed() => {}
        () = session => {}
    }
}

/// Returns once the control plane accepts our key, which it enrols or replaces if need be.
async fn join<Kept: Future<Output = Result<(), String>>>(
    control: &mut ControlPlane,
    token: Option<Secret>,
    keep_key: impl Fn(Secret) -> Kept,
    location: &LocationReport,
) {
    let empty_report = Report { location: location.clone(), clusters: Vec::new() };
    for delay in BACKOFF.build() {
        let outcome = match (control.report(&empty_report).await, &token) {
            (Err(Error::Refused { status: StatusCode::UNAUTHORIZED, .. }), Some(token)) => {
                control.enrol(token.clone()).await
            }
            (outcome, _) => outcome,
        };
        match outcome {
            Ok(()) => return,
            // Only this answer says that the key is of no more use. A 401 may be a wrong clock.
            Err(Error::Refused { status: StatusCode::GONE, .. }) => {
                tracing::info!("this location's key was revoked, so it makes a new one");
                let key = Identity::generate_key();
                let identity = Identity::parse(&key).expect("a generated key is valid");
                match keep_key(key).await {
                    Ok(()) => control.identity = identity,
                    Err(error) => tracing::warn!(error, "cannot store the new key"),
                }
            }
            Err(error) => tracing::warn!(%error, "cannot join the control plane"),
        }
        sleep(delay).await;
    }
}

/// Long-polls for the desired state and for inquiries, and passes them to the driver.
async fn poll_desired(
    control: &Arc<ControlPlane>,
    memory: &Mutex<Memory>,
    driver: &UnboundedSender<DesiredCluster>,
    admin_jwks: &watch::Sender<String>,
    inquiries: &UnboundedSender<PendingInquiry>,
) {
    let mut after = 0;
    let mut full_read = Instant::now();
    loop {
        if full_read.elapsed() > FULL_READ_INTERVAL {
            (after, full_read) = (0, Instant::now());
        }
        for delay in BACKOFF.build() {
            match read_desired(control, memory, after).await {
                Ok(state) => {
                    after = state.revision;
                    if let Some(jwks) =
                        state.admin_jwks.filter(|jwks| *jwks != *admin_jwks.borrow())
                    {
                        admin_jwks.send_replace(jwks);
                    }
                    if state.clusters.into_iter().any(|cluster| driver.send(cluster).is_err()) {
                        return;
                    }
                    for inquiry in state.inquiries {
                        tokio::spawn(answer(control.clone(), inquiries.clone(), inquiry));
                    }
                    break;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot read the desired state; clusters keep running");
                    after = 0;
                    sleep(delay).await;
                }
            }
        }
    }
}

/// Polls once, and stores the reply's records before the driver can act on it. A control plane that
/// was restored gets the inventory instead, and then everything is read again.
async fn read_desired(
    control: &ControlPlane,
    memory: &Mutex<Memory>,
    after: i64,
) -> Result<DesiredState, Error> {
    let receipt = memory.lock().await.receipt();
    let mut state = control.desired(&Poll::new(after, receipt)).await?;
    if !state.held {
        let (records, journal) = (take(&mut state.records), take(&mut state.journal));
        memory.lock().await.note(records, journal, state.receipt).await;
        return Ok(state);
    }
    tracing::warn!("the control plane lacks changes that this location has; clusters are held");
    let inventory = memory.lock().await.inventory();
    for part in inventory {
        let receipt = control.inventory(&part).await?;
        memory.lock().await.set_receipt(receipt).await;
    }
    Ok(DesiredState::default())
}

async fn answer(
    control: Arc<ControlPlane>,
    driver: UnboundedSender<PendingInquiry>,
    inquiry: Inquiry,
) {
    let (reply, replied) = oneshot::channel();
    let Inquiry { id, cluster, topic, check } = inquiry;
    let time_limit =
        ANSWER_TIMEOUT + Duration::from_secs(check.as_ref().map_or(0, |_| CHECK_SECONDS));
    let _ = driver.send(PendingInquiry { cluster, topic, check, reply });
    let text = timeout(time_limit, replied).await.ok().and_then(Result::ok);
    let text = text.map(|text| last_lines(&text, MAX_ANSWER_BYTES).to_owned());
    if let Err(error) = control.answer(&Answer { inquiry: id, text }).await {
        tracing::warn!(%error, "cannot answer an inquiry");
    }
}

fn last_lines(text: &str, max_bytes: usize) -> &str {
    if text.len() <= max_bytes {
        return text;
    }
    let tail = &text[text.ceil_char_boundary(text.len() - max_bytes)..];
    tail.split_once('\n').map_or("", |(_, whole)| whole)
}

/// Sends news at once, and every status again on each heartbeat.
async fn report(
    control: &ControlPlane,
    memory: &Mutex<Memory>,
    location: &LocationReport,
    mut driver: UnboundedReceiver<ClusterReport>,
) {
    let mut heartbeat = tokio::time::interval(Duration::from_secs(HEARTBEAT_SECONDS));
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut outbox = Outbox::default();
    loop {
        let mut heartbeat_due = false;
        tokio::select! {
            _ = heartbeat.tick() => {
                outbox.repeat_statuses();
                heartbeat_due = true;
            }
            report = driver.recv() => match report {
                Some(report) => outbox.add(report),
                None => return,
            }
        }
        let (mut max_items, mut delays) = (BATCH_ITEMS, BACKOFF.build());
        loop {
            std::iter::from_fn(|| driver.try_recv().ok()).for_each(|report| outbox.add(report));
            let report =
                Report { location: location.clone(), clusters: outbox.next_batch(max_items) };
            if report.clusters.is_empty() && !heartbeat_due {
                break;
            }
            for ClusterReport { id, observed } in &report.clusters {
                if let Observed::Removed { .. } = observed {
                    memory.lock().await.forget(id).await;
                }
            }
            match control.report(&report).await {
                Ok(()) => {
                    outbox.delivered(&report.clusters);
                    delays = BACKOFF.build();
                    heartbeat_due = false;
                }
                // Halves the batch until the refused item is alone, and goes on without it.
                Err(error) if error.refuses_the_body() && !report.clusters.is_empty() => {
                    max_items = report.clusters.len() / 2;
                    if let [refused] = &report.clusters[..] {
                        tracing::error!(%error, cluster = %refused.id, "a report is dropped");
                        outbox.delivered(&report.clusters);
                        max_items = BATCH_ITEMS;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot report");
                    sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }
}

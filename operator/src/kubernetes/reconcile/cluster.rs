//! The sequence of one cluster's reconcile: observe, decide, store the decision, and act on it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::events::EventType;
use syncline_model::cluster::{ClusterStatus, Phase};

use super::decide::Decider;
use super::hold::Holder;
use super::inputs::{self, SecretReader};
use super::lifecycle::LifecycleDriver;
use super::monitor::{self, Monitor};
use super::outcome::{Error, Outcome, POLL, RESYNC, SOON, WATCHFUL};
use super::status::StatusWriter;
use super::target::Target;
use super::trial::TrialRunner;
use super::write::{self, Applier};
use super::{access, heal, replace};
use crate::kubernetes::crd::{Pinned, SyncCluster};
use crate::kubernetes::describe;
use crate::kubernetes::objects::{self, FINALIZER, Kind, Plan, Role};
use crate::kubernetes::settings::Region;
use crate::rules::lifecycle::Goal;

/// How long a cluster that the chart no longer allows waits for that to be put right.
const REVOKED_DATA_KEPT: SignedDuration = SignedDuration::from_hours(24);
const ERROR_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(RESYNC)
    .without_max_times();

/// What lasts from one reconcile of a cluster to the next. Losing it only costs a few calls that
/// change nothing.
pub struct Reconciler {
    secrets: SecretReader,
    trial: TrialRunner,
    monitor: Monitor,
    decider: Decider,
    holder: Holder,
    lifecycle: LifecycleDriver,
    applier: Applier,
    status: StatusWriter,
    error_delays: ExponentialBackoff,
}

impl Reconciler {
    pub fn new(cluster: &SyncCluster) -> Self {
        Self {
            secrets: SecretReader::default(),
            trial: TrialRunner::default(),
            monitor: Monitor::default(),
            decider: Decider::restore(cluster.status.clone().unwrap_or_default()),
            holder: Holder::default(),
            lifecycle: LifecycleDriver::default(),
            applier: Applier::default(),
            status: StatusWriter::default(),
            error_delays: ERROR_BACKOFF.build(),
        }
    }

    /// Returns when to look again, or `None` once the cluster is gone.
    pub async fn reconcile(&mut self, target: Target<'_>) -> Option<Duration> {
        let outcome = self.try_reconcile(target).await;
        self.holder.settle(target).await;
        let outcome = match outcome {
            Ok(outcome) => outcome?,
            // Someone else wrote first, and the watch is about to show it.
            Err(Error::Api(_, kube::Error::Api(status))) if status.code == 409 => {
                return Some(SOON);
            }
            Err(error) => {
                let requeue = self.error_delays.next().unwrap_or(RESYNC);
                Outcome::new(Phase::Degraded, explain(target, error).await, requeue)
            }
        };
        if outcome.status.phase != Phase::Degraded {
            self.error_delays = ERROR_BACKOFF.build();
        }
        match self.status.publish(target, &self.decider, &outcome).await {
            Ok(()) => Some(outcome.requeue),
            Err(error) => {
                tracing::warn!(error = describe(&error), "cannot write the status");
                Some(outcome.requeue.min(POLL))
            }
        }
    }

    async fn try_reconcile(&mut self, target: Target<'_>) -> Result<Option<Outcome>, Error> {
        let cluster = target.cluster;
        if cluster.metadata.deletion_timestamp.is_some() {
            if !cluster.finalizers().iter().any(|name| name == FINALIZER) {
                return Ok(None);
            }
            return self.advance(target, Goal::Delete, None).await;
        }
        let home = target.settings().namespace_of(target.id.as_str());
        if target.namespace != home {
            return Err(Error::Unusable(format!("Create this cluster in the namespace {home}.")));
        }
        write::set_finalizer(target, true).await?;
        let revoked = self.revoked(target).await?;
        let refused = access::ensure(target, &mut self.applier, revoked.is_none()).await?;
        match &revoked {
            None if !cluster.spec.paused => return self.serve(target, refused).await.map(Some),
            Some((why, until)) if Timestamp::now() < *until => {
                return Ok(Some(stop_serving(target, why, *until).await?));
            }
            _ => {}
        }
        let pinned = self.pin(target).await?;
        let mut status = self.decider.pause(target, &pinned.release());
        if let Some((why, _)) = revoked {
            (status.phase, status.reason) = (Phase::Degraded, Some(format!("{why} It is paused.")));
        }
        self.pause(target, status).await.map(Some)
    }

    /// If the chart's lists no longer cover the cluster: why, and until when it keeps its data. It
    /// goes by the live object, so that a control plane cannot keep one running by saying nothing.
    async fn revoked(&mut self, target: Target<'_>) -> kube::Result<Option<(String, Timestamp)>> {
        let settings = target.settings();
        let why = settings.allow.revokes(target.cluster).filter(|_| settings.region.is_none());
        let mut status = self.status.last(target);
        status.revoked_at = why.as_ref().map(|_| status.revoked_at.unwrap_or_else(Timestamp::now));
        let until = status.revoked_at.map(|since| since + REVOKED_DATA_KEPT);
        self.status.write(target, &self.decider, status).await?;
        Ok(why.zip(until))
    }

    /// Reconciles a cluster that its owner has neither paused nor deleted. `refused` says why one of
    /// its read locations gets no rows.
    async fn serve(
        &mut self,
        target: Target<'_>,
        refused: Option<Error>,
    ) -> Result<Outcome, Error> {
        if target.settings().region.as_ref().and_then(Region::exposure).is_some() {
            return Err(Error::Unusable(Region::NOT_READY.into()));
        }
        let pinned = self.pin(target).await?;
        let mut inputs = self.secrets.inputs(target).await?;
        let held_back = self.trial.hold_back(target, &mut self.secrets, &mut inputs).await?;
        write::ensure_wake_object(target).await?;
        let templates = Role::BOTH.map(|role| inputs::template(target, &inputs, role));
        let pods = target.context.cache.pods(target.namespace, target.id.as_str());
        let (release, key) = (&pinned.release(), &inputs.cluster_key);
        let nodes = self.monitor.observe(target, &pods, &templates, release, key).await;

        let orders = self.decider.decide(target, release, &nodes).await;
        // What the rules have decided is stored before it is acted on.
        self.status.write(target, &self.decider, self.status.last(target)).await?;
        self.monitor.meter(target, &nodes, &orders);
        if orders.dormant {
            return self.pause(target, orders.status).await;
        }
        if let Some(moving) = self.advance(target, Goal::Run, Some(&inputs.database)).await? {
            return Ok(moving);
        }

        for (node, (.., pod)) in nodes.iter().zip(&pods) {
            if let Some(repair) = orders.repairs.iter().find(|it| node.is(it.role, it.ordinal)) {
                heal::repair(target, repair, node, pod).await?;
            }
            if orders.sole_worker.is_some_and(|ordinal| node.is(Role::Worker, ordinal)) {
                self.holder.want(pod, key);
            }
        }

        let admin_jwks = target.context.admin_jwks.borrow().clone();
        let referenced = target.context.referenced.current().map_err(Error::Unusable)?;
        let plan = Plan {
            settings: target.settings(),
            cluster: target.cluster,
            pinned: &pinned,
            fallback: orders.fallback.as_ref(),
            inputs: &inputs,
            coordinator: &templates[0],
            worker: &templates[1],
            coordinators: *orders.coordinators.start()..orders.coordinators.end() + 1,
            workers: orders.workers,
            grown_gib: self.decider.orchestrator.saved.storage_gib,
            admin_jwks: &admin_jwks,
            referenced: &referenced,
        };
        let objects = objects::build(&plan);
        let refused_object = self.applier.ensure_all(target, &objects).await?;
        let minor_error = refused_object.or(refused).or(inputs::refused_version(target, &pinned));
        for (node, (.., pod)) in nodes.iter().zip(&pods) {
            if orders.replace.contains(&(node.role, node.ordinal)) {
                replace::replace(target, node, pod, &plan).await?;
                self.monitor.mark_replaced(node);
            }
        }
        write::delete_unused_claims(target, &orders, &nodes).await?;
        write::delete_routes_except(target, &objects).await?;

        let mut status = orders.status;
        let is_held_back = held_back.is_some();
        if let Some((phase, reason)) = held_back {
            (status.phase, status.reason) = (phase, Some(reason));
        }
        // Until a pod runs there is nothing to poll, and the watch says when one appears.
        let can_poll = pods.iter().any(|(.., pod)| monitor::address(pod).is_some());
        let requeue = match status.phase {
            _ if pods.is_empty() && minor_error.is_none() && !is_held_back => RESYNC,
            _ if nodes.iter().any(|node| node.symptom.is_some()) => WATCHFUL,
            Phase::Provisioning | Phase::Syncing if can_poll || is_held_back => SOON,
            _ => POLL,
        };
        if let Some(error) = minor_error {
            (status.phase, status.reason) = (Phase::Degraded, Some(explain(target, error).await));
        }
        Ok(Outcome { status, progressing: orders.rolling, requeue })
    }

    /// Works towards running nothing. The cluster has `status` once it gets there.
    async fn pause(&mut self, target: Target<'_>, status: ClusterStatus) -> Result<Outcome, Error> {
        let pausing = self.advance(target, Goal::Pause, None).await?;
        Ok(pausing.unwrap_or(Outcome { status, progressing: false, requeue: RESYNC }))
    }

    async fn advance(
        &mut self,
        target: Target<'_>,
        goal: Goal,
        database: Option<&str>,
    ) -> Result<Option<Outcome>, Error> {
        let last = self.status.last(target);
        Ok(self.lifecycle.advance(target, goal, database, &mut self.secrets, &last).await?)
    }

    /// Chooses the cluster's release and storage class, and stores them before they are used.
    async fn pin(&mut self, target: Target<'_>) -> kube::Result<Pinned> {
        let mut status = self.status.last(target);
        let (spec, proven) = (&target.cluster.spec, self.decider.orchestrator.saved.release());
        let pinned = inputs::pin(target.settings(), spec, status.pinned.take(), proven);
        status.pinned = Some(pinned.clone());
        self.status.write(target, &self.decider, status).await?;
        Ok(pinned)
    }
}

/// Removes the workers, and leaves the coordinator to keep the slot and the history.
async fn stop_serving(target: Target<'_>, why: &str, until: Timestamp) -> kube::Result<Outcome> {
    if let Some(workers) = target.cached(Kind::StatefulSet, &Role::Worker.name(target.id.as_str()))
    {
        write::delete(target, Kind::StatefulSet, &workers).await?;
    }
    let reason = format!(
        "{why} It serves no clients, and keeps its slot and history until {}.",
        until.strftime("%-d %b at %H:%M UTC")
    );
    Ok(Outcome::new(Phase::Degraded, reason, RESYNC))
}

/// The status's reason for an error. It may leave the location, so Kubernetes's own words go only
/// into an event.
async fn explain(target: Target<'_>, error: Error) -> String {
    match error {
        Error::Unusable(reason) => reason,
        Error::Api(what, error) => {
            let note = format!("Kubernetes did not accept {what}: {}", describe(&error));
            target.record_event(EventType::Warning, "NotAccepted", note).await;
            format!("Kubernetes did not accept {what}. The SyncCluster's events say why.")
        }
    }
}

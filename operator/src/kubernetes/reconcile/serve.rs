//! A pass over a cluster that should be running.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::events::EventType;
use kube::{Api, ResourceExt};
use syncline_model::cluster::Phase;

use super::release::Release;
use super::{Fault, Outcome, POLL, Pass, RESYNC, SOON, health, inputs, write};
use crate::kubernetes::crd::Pinned;
use crate::kubernetes::objects::{
    self, DATABASE, INPUTS, Inputs, Kind, MOST_WORKERS, Object, Plan, REVISION, Revision, Role,
    Template,
};
use crate::kubernetes::rollout::{self, Worker};
use crate::kubernetes::unless_absent;

impl Pass<'_> {
    pub(super) async fn serve(&mut self) -> Result<Outcome, Fault> {
        let pinned = self.pin().await?;
        let inputs = self.inputs().await?;
        if let Some(waiting) = self.leave_old_database(&inputs).await? {
            return Ok(waiting);
        }
        let [coordinator, worker] = Role::BOTH.map(|role| self.template(&pinned, &inputs, role));
        let pod = |role: Role, ordinal| {
            self.context.cache.pod(self.namespace, &role.pod(self.id.as_str(), ordinal))
        };
        let coordinator_pod = pod(Role::Coordinator, 0);
        let workers: BTreeMap<u32, Arc<Pod>> =
            (0..MOST_WORKERS).filter_map(|n| Some((n, pod(Role::Worker, n)?))).collect();
        let states = workers.iter().map(|(&ordinal, pod)| (ordinal, state(pod, &worker)));
        let step = rollout::next_step(self.cluster.spec.wanted_workers(), &states.collect());

        let admin_jwks = self.context.admin_jwks.borrow().clone();
        let objects = objects::build(&Plan {
            settings: self.settings,
            cluster: self.cluster,
            pinned: &pinned,
            inputs: &inputs,
            coordinator: &coordinator,
            worker: &worker,
            workers: step.replicas,
            admin_jwks: &admin_jwks,
        });
        let shortfall = self.ensure_all(&objects).await?;

        // The coordinator goes first, because new workers may be unable to follow the old one.
        let outdated = coordinator_pod.as_ref().filter(|pod| !state(pod, &coordinator).current);
        if let Some(pod) = outdated.or(step.replace.and_then(|ordinal| workers.get(&ordinal))) {
            self.replace(pod).await?;
        }
        let rolling = outdated.is_some() || !step.finished;
        self.drop_unused_claims(step.replicas, &workers).await?;
        self.drop_ingresses(&objects).await?;

        let mut status =
            self.listen(coordinator_pod.as_deref(), &workers, &inputs.cluster_key).await;
        // Until one runs there is nobody to ask, and the watch says when that changes.
        let can_ask = coordinator_pod
            .iter()
            .chain(workers.values())
            .any(|pod| health::address(pod).is_some());
        let again = match status.phase {
            _ if !can_ask && shortfall.is_none() => RESYNC,
            Phase::Provisioning | Phase::Syncing => SOON,
            _ => POLL,
        };
        if status.phase == Phase::Ready && rolling {
            status.phase = Phase::Provisioning;
            status.reason = Some("Starting workers. Clients are served meanwhile.".into());
        }
        if let Some(fault) = shortfall {
            (status.phase, status.reason) = (Phase::Degraded, Some(self.explain(fault).await));
        }
        Ok(Outcome { status, progressing: rolling, again })
    }

    /// Stored before anything is built on it.
    async fn pin(&mut self) -> Result<Pinned, Fault> {
        let mut status = self.last_status();
        let pinned = inputs::pin(self.settings, &self.cluster.spec, status.pinned.take());
        let pinned = pinned.map_err(Fault::Unusable)?;
        status.pinned = Some(pinned.clone());
        self.write_status(status).await?;
        Ok(pinned)
    }

    /// Otherwise the old slot would keep WAL there for ever.
    async fn leave_old_database(&mut self, inputs: &Inputs) -> Result<Option<Outcome>, Fault> {
        let name = Role::Coordinator.name(self.id.as_str());
        let record = self.context.cache.get(Kind::Secret, self.namespace, &name);
        let recorded = record.as_ref().and_then(|secret| secret.annotations().get(DATABASE));
        // A teardown that a pause began must end before a new slot is made.
        if recorded.is_none_or(|mark| *mark == inputs.database) && self.memory.teardown.is_none() {
            return Ok(None);
        }
        if let Release::Failed(advice) = self.release(true).await? {
            let message = format!("In the previous database: {advice}");
            self.announce(EventType::Warning, "Leftovers", message.clone()).await;
            self.tell_control_plane("leftovers", &inputs.database, message);
        }
        Ok(Some(Outcome::new(Phase::Provisioning, "Leaving the previous database.", SOON)))
    }

    fn template(&self, pinned: &Pinned, inputs: &Inputs, role: Role) -> Template {
        let name = role.name(self.id.as_str());
        let live =
            self.context.cache.get(Kind::StatefulSet, self.namespace, &name).and_then(|set| {
                let read = |key| set.annotations().get(key).cloned();
                Some(Revision { name: read(REVISION)?, inputs: read(INPUTS)? })
            });
        Template::new(self.settings, (self.id, self.cluster), &pinned.version, inputs, role, live)
    }

    /// A volume that cannot grow or a refused Ingress holds nothing else up, and is returned.
    async fn ensure_all(&mut self, objects: &[Object]) -> Result<Option<Fault>, Fault> {
        let mut shortfall = None;
        for object in objects {
            match (self.ensure(object).await, object.kind) {
                (Err(fault), Kind::PersistentVolumeClaim | Kind::Ingress) => {
                    shortfall = Some(fault)
                }
                (outcome, _) => outcome?,
            }
        }
        Ok(shortfall)
    }

    async fn replace(&mut self, pod: &Pod) -> kube::Result<()> {
        if pod.metadata.deletion_timestamp.is_some() || self.memory.replaced == pod.metadata.uid {
            return Ok(());
        }
        let (api, name) =
            (Api::<Pod>::namespaced(self.client().clone(), self.namespace), pod.name_any());
        unless_absent(api.delete(&name, &write::only(&pod.metadata)).await)?;
        self.memory.replaced = pod.uid();
        let message = format!("Replacing {name}, because its settings or version changed.");
        self.announce(EventType::Normal, "Replacing", message.clone()).await;
        self.tell_control_plane("node_replaced", &pod.uid().unwrap_or_default(), message);
        Ok(())
    }

    async fn drop_unused_claims(
        &mut self,
        replicas: u32,
        workers: &BTreeMap<u32, Arc<Pod>>,
    ) -> kube::Result<()> {
        const CLAIM: Kind = Kind::PersistentVolumeClaim;
        for ordinal in (replicas..MOST_WORKERS).filter(|ordinal| !workers.contains_key(ordinal)) {
            let name = Role::Worker.claim(self.id.as_str(), ordinal);
            if let Some(claim) = self.context.cache.get(CLAIM, self.namespace, &name) {
                self.delete(CLAIM, &claim).await?;
            }
        }
        Ok(())
    }

    /// Those that are not `wanted`, with the certificates that were issued for them.
    pub(super) async fn drop_ingresses(&self, wanted: &[Object]) -> kube::Result<()> {
        let cache = &self.context.cache;
        for ingress in cache.of_cluster(Kind::Ingress, self.id.as_str()) {
            let name = ingress.name_any();
            if wanted.iter().all(|object| object.name != name) {
                self.delete(Kind::Ingress, &ingress).await?;
                if let Some(issued) = cache.get(Kind::Secret, &self.settings.namespace, &name) {
                    self.delete(Kind::Secret, &issued).await?;
                }
            }
        }
        Ok(())
    }
}

fn state(pod: &Pod, template: &Template) -> Worker {
    Worker {
        current: pod.annotations().get(REVISION) == Some(&template.revision.name),
        ready: health::is_ready(pod),
        terminating: pod.metadata.deletion_timestamp.is_some(),
    }
}

//! Makes one `SyncCluster` what the control plane asks for, within the location's own rules.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use serde_json::json;
use syncline_model::agent::{DesiredCluster, Observed};
use syncline_model::cluster::{ClusterStatus, Phase};
use tokio::time::Instant;

use super::RETRY;
use crate::kubernetes::crd::{GENERATION, Spec, SyncCluster};
use crate::kubernetes::objects::{self, Kind, Object};
use crate::kubernetes::reconcile::{LEFTOVERS, apply, dynamic, leftovers_name};
use crate::kubernetes::{Context, describe, unless_absent};

const AGENT: &str = "syncline-agent";

/// A cluster that the control plane asks for, and how far the agent has got in writing it.
pub struct ManagedCluster {
    pub desired: DesiredCluster,
    state: State,
}

enum State {
    New,
    Written(Versions),
    Deleting,
    Failed(Instant),
    Removed,
}

/// The versions of the objects that were written, which change when someone else edits one.
#[derive(PartialEq)]
struct Versions {
    uid: Option<String>,
    generation: Option<i64>,
    secret_version: Option<String>,
}

impl Versions {
    fn of(cluster: &ObjectMeta, secret_version: Option<String>) -> Self {
        Self { uid: cluster.uid.clone(), generation: cluster.generation, secret_version }
    }
}

enum Refusal {
    Policy(String),
    Api(kube::Error),
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

impl ManagedCluster {
    pub fn new(desired: DesiredCluster) -> Self {
        Self { desired, state: State::New }
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.state, State::Removed)
    }

    pub async fn sync(&mut self, context: &Context) {
        let id = &self.desired.id;
        let namespace = context.config.settings.namespace_of(id.as_str());
        if self.is_settled(context, &namespace) {
            return;
        }
        let api = Api::namespaced(context.config.client.clone(), &namespace);
        let outcome = match self.desired.tombstone {
            true => self.remove(context, &api).await,
            false => self.write(context, &api, &namespace).await,
        };
        let reason = match outcome {
            Ok(state) => {
                context.refusals.lock().remove(id);
                self.state = state;
                return;
            }
            Err(Refusal::Policy(reason)) => reason,
            Err(Refusal::Api(error)) => {
                tracing::warn!(%id, error = describe(&error), "cannot write a SyncCluster");
                "Kubernetes did not accept the cluster. The operator's log says why.".into()
            }
        };
        let generation = self.desired.generation;
        context.refusals.lock().insert(id.clone(), (generation, reason.clone()));
        // Where an older generation runs, its reconciler reports the refusal with its measurements.
        if !context.config.phases.lock().contains_key(id) || matches!(self.state, State::New) {
            let status = ClusterStatus {
                phase: Phase::Degraded,
                reason: Some(reason),
                observed_generation: generation,
                ..Default::default()
            };
            context.report(id, Observed::Status(status.into()));
        }
        self.state = State::Failed(Instant::now());
    }

    /// Whether the watches show nothing to do.
    fn is_settled(&self, context: &Context, namespace: &str) -> bool {
        let id = self.desired.id.as_str();
        let live = context.cache.clusters.get(&ObjectRef::new(id).within(namespace));
        let is_region = context.config.settings.region.is_some();
        let secret = context.cache.get(Kind::Secret, namespace, &objects::name(id, "upstream"));
        match (&self.state, live) {
            (State::Failed(at), _) => at.elapsed() < RETRY,
            (State::Written(_) | State::Deleting, Some(live))
                if live.metadata.deletion_timestamp.is_some() =>
            {
                true
            }
            (State::Written(written), Some(live)) => {
                let secret =
                    secret.filter(|_| is_region).and_then(|secret| secret.resource_version());
                *written == Versions::of(&live.metadata, secret)
            }
            _ => false,
        }
    }

    async fn write(
        &self,
        context: &Context,
        api: &Api<SyncCluster>,
        namespace: &str,
    ) -> Result<State, Refusal> {
        let live = api.get_opt(self.desired.id.as_str()).await?;
        if live.as_ref().is_some_and(|live| live.control_generation().is_none()) {
            let reason =
                "The location has a SyncCluster of this name that is not the control plane's.";
            return Err(Refusal::Policy(reason.into()));
        }
        let outcome = self.write_spec(context, api, namespace).await;
        // A pause and the removal of a read location go through even when the rest does not.
        match live.filter(|_| outcome.is_err()) {
            Some(live) if self.desired.spec.paused && !live.spec.paused => {
                pause(context, &live).await?;
            }
            Some(live) => self.drop_removed_read_locations(api, live).await?,
            None => {}
        }
        outcome
    }

    /// It applies the whole spec, because a list that a patch had written would outlast later applies.
    async fn drop_removed_read_locations(
        &self,
        api: &Api<SyncCluster>,
        live: SyncCluster,
    ) -> kube::Result<()> {
        let (wanted, mut spec) = (&self.desired.spec.peers.read_locations, live.spec.clone());
        spec.read_locations.retain(|it| wanted.iter().any(|peer| peer.cluster.as_str() == it.name));
        match live.control_generation() {
            Some(generation) if spec != live.spec => {
                self.apply_spec(api, spec, generation).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn apply_spec(
        &self,
        api: &Api<SyncCluster>,
        spec: Spec,
        generation: i64,
    ) -> kube::Result<ObjectMeta> {
        let id = self.desired.id.as_str();
        let mut cluster = SyncCluster::new(id, spec);
        cluster.metadata.annotations = Some([(GENERATION.into(), generation.to_string())].into());
        let params = PatchParams::apply(AGENT).force();
        Ok(api.patch_metadata(id, &params, &Patch::Apply(&cluster)).await?.metadata)
    }

    async fn write_spec(
        &self,
        context: &Context,
        api: &Api<SyncCluster>,
        namespace: &str,
    ) -> Result<State, Refusal> {
        let DesiredCluster { id, spec, generation, .. } = &self.desired;
        let (client, settings) = (&context.config.client, &context.config.settings);
        let (upstream_secret, secret_version) = match settings.region {
            Some(_) => {
                let secret = self.upstream_secret(namespace);
                apply(client, &objects::namespace(settings, id.as_str())).await?;
                let version = apply(client, &secret).await?.resource_version;
                (Some(secret.name), version)
            }
            // Whatever secrets the control plane sent are ignored.
            None => (settings.allow.check(spec).map_err(Refusal::Policy)?.map(String::from), None),
        };
        let spec = Spec::from_model(spec.clone(), upstream_secret);
        let written = self.apply_spec(api, spec, *generation).await?;
        Ok(State::Written(Versions::of(&written, secret_version)))
    }

    fn upstream_secret(&self, namespace: &str) -> Object {
        let (id, secrets) = (self.desired.id.as_str(), &self.desired.secrets);
        let values = [
            ("upstream_url", &secrets.upstream_url),
            ("query_api_key", &secrets.query_api_key),
            ("mutate_api_key", &secrets.mutate_api_key),
            ("inspector_password", &secrets.inspector_password),
        ];
        let values = values.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        Object::new(
            Kind::Secret,
            id,
            namespace,
            objects::name(id, "upstream"),
            objects::secret(values),
        )
    }

    /// The reconciler's finalizer does the work. This says so once the object has gone.
    async fn remove(&self, context: &Context, api: &Api<SyncCluster>) -> Result<State, Refusal> {
        let (id, config) = (&self.desired.id, &context.config);
        if let Some(live) = api.get_opt(id.as_str()).await?
            && live.control_generation().is_some()
        {
            unless_absent(api.delete(id.as_str(), &DeleteParams::default()).await)?;
            return Ok(State::Deleting);
        }
        // One that never got its SyncCluster has no finalizer to do this.
        let namespace = config.settings.namespace_of(id.as_str());
        if context.cache.get(Kind::Namespace, "", &namespace).is_some() {
            let namespaces = dynamic(&config.client, Kind::Namespace, "");
            unless_absent(namespaces.delete(&namespace, &DeleteParams::default()).await)?;
        }
        let records =
            Api::<ConfigMap>::namespaced(config.client.clone(), &config.settings.namespace);
        let record = records.get_opt(&leftovers_name(id)).await?;
        let leftovers = record.and_then(|record| record.data?.remove(LEFTOVERS));
        context.report(id, Observed::Removed { leftovers });
        Ok(State::Removed)
    }
}

/// Naming the version keeps it from pausing a spec that has since been put right.
async fn pause(context: &Context, cluster: &SyncCluster) -> kube::Result<()> {
    let namespace = cluster.namespace().unwrap_or_default();
    let api = Api::<SyncCluster>::namespaced(context.config.client.clone(), &namespace);
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": cluster.metadata.resource_version},
        "spec": {"paused": true},
    }));
    unless_absent(api.patch_metadata(&cluster.name_any(), &PatchParams::default(), &patch).await)
}

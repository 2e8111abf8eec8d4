//! A pass's writes, each skipped when the watches show that it would change nothing.

use std::hash::{DefaultHasher, Hash, Hasher};

use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Fault, Pass};
use crate::kubernetes::cache::Metadata;
use crate::kubernetes::crd::SyncCluster;
use crate::kubernetes::objects::{FINALIZER, GIB, Kind, Object};
use crate::kubernetes::{OPERATOR, unless_absent};

/// Hashes of what was sent and of what the API server made of it.
#[derive(PartialEq)]
pub struct Applied {
    body: u64,
    result: u64,
}

pub fn dynamic(client: &Client, kind: Kind, namespace: &str) -> Api<Metadata> {
    match kind {
        Kind::Namespace => Api::all_with(client.clone(), &kind.resource()),
        _ => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
    }
}

pub async fn apply(client: &Client, object: &Object) -> kube::Result<ObjectMeta> {
    let api = dynamic(client, object.kind, &object.namespace);
    let params = PatchParams::apply(OPERATOR).force();
    Ok(api.patch_metadata(&object.name, &params, &Patch::Apply(&object.body)).await?.metadata)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Changes with every edit. Where a kind counts generations, it ignores the status.
fn edition(kind: Kind, metadata: &ObjectMeta) -> u64 {
    // Only of an Ingress do the watches keep them all. They also store none as an empty map.
    let annotations = metadata.annotations.iter().flatten().filter(|_| kind == Kind::Ingress);
    let version = metadata.resource_version.as_ref().filter(|_| metadata.generation.is_none());
    hash((
        &metadata.uid,
        metadata.generation,
        version,
        &metadata.labels,
        annotations.collect::<Vec<_>>(),
    ))
}

/// The patch that adds or removes our finalizer, unless it is as wanted. Naming the version keeps
/// it from undoing a change to others' finalizers.
pub fn finalizer_patch(metadata: &ObjectMeta, held: bool) -> Option<Patch<Value>> {
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    if finalizers.iter().any(|name| name == FINALIZER) == held {
        return None;
    }
    finalizers.retain(|name| name != FINALIZER);
    finalizers.extend(held.then(|| FINALIZER.into()));
    let metadata = json!({"resourceVersion": metadata.resource_version, "finalizers": finalizers});
    Some(Patch::Merge(json!({"metadata": metadata})))
}

impl Pass<'_> {
    pub(super) fn client(&self) -> &Client {
        &self.context.config.client
    }

    pub(super) fn clusters(&self) -> Api<SyncCluster> {
        Api::namespaced(self.client().clone(), self.namespace)
    }

    /// Adds or removes the cluster's finalizer.
    pub(super) async fn hold(&self, held: bool) -> kube::Result<()> {
        let Some(patch) = finalizer_patch(&self.cluster.metadata, held) else { return Ok(()) };
        let (api, params) = (self.clusters(), PatchParams::default());
        unless_absent(api.patch_metadata(self.id.as_str(), &params, &patch).await)
    }

    pub(super) async fn ensure(&mut self, object: &Object) -> Result<(), Fault> {
        let (key, body) = ((object.kind, object.name.clone()), hash(&object.body));
        if let Some(live) = self.context.cache.get(object.kind, &object.namespace, &object.name) {
            let applied = Applied { body, result: edition(object.kind, &live.metadata) };
            if self.memory.applied.get(&key) == Some(&applied) || is_large_enough(&live, object) {
                return Ok(());
            }
        }
        let live = apply(self.client(), object)
            .await
            .map_err(|error| Fault::Api(format!("the {:?} {}", object.kind, object.name), error))?;
        self.memory.applied.insert(key, Applied { body, result: edition(object.kind, &live) });
        Ok(())
    }

    /// Deletes this very object, and not a successor of the same name.
    pub(super) async fn delete(&self, kind: Kind, object: &Metadata) -> kube::Result<()> {
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let api = dynamic(self.client(), kind, &object.namespace().unwrap_or_default());
        unless_absent(api.delete(&object.name_any(), &only(&object.metadata)).await)
    }
}

pub fn only(metadata: &ObjectMeta) -> DeleteParams {
    let preconditions = Preconditions { uid: metadata.uid.clone(), resource_version: None };
    DeleteParams::background().preconditions(preconditions)
}

/// A claim cannot shrink, so one that someone grew further is left alone.
fn is_large_enough(live: &Metadata, wanted: &Object) -> bool {
    let asked = live.annotations().get(GIB).and_then(|gib| gib.parse::<u32>().ok());
    let wanted = wanted.body["metadata"]["annotations"][GIB].as_str();
    wanted.and_then(|gib| gib.parse().ok()).is_some_and(|wanted| asked >= Some(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_ingress_annotation_is_drift_and_a_new_status_is_not() {
        let written = ObjectMeta { generation: Some(1), ..Default::default() };
        let mut live = ObjectMeta { resource_version: Some("2".into()), ..written.clone() };
        live.annotations = Some(Default::default());
        assert_eq!(edition(Kind::Ingress, &live), edition(Kind::Ingress, &written));
        live.annotations = Some([("issuer".into(), "other".into())].into());
        assert_ne!(edition(Kind::Ingress, &live), edition(Kind::Ingress, &written));
        assert_eq!(edition(Kind::StatefulSet, &live), edition(Kind::StatefulSet, &written));
    }
}

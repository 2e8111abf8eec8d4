//! Applies and deletes a cluster's objects. A write is skipped if the watches show that it would
//! change nothing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::outcome::Error;
use super::target::Target;
use crate::kubernetes::cache::Metadata;
use crate::kubernetes::crd::SyncCluster;
use crate::kubernetes::objects::{FINALIZER, GIB, Kind, Object, Role};
use crate::kubernetes::{OPERATOR, unless_absent, wake};
use crate::rules::{Node, Orders};

/// Applies the objects that are missing, have changed or have been edited by someone else.
#[derive(Default)]
pub struct Applier {
    applied: HashMap<(Kind, String), Applied>,
}

/// Hashes of what was sent and of what the API server made of it.
#[derive(PartialEq)]
struct Applied {
    body: u64,
    result: u64,
}

impl Applier {
    /// Applies the objects in order. A volume that cannot grow or a refused route holds nothing
    /// else up, so its error comes back inside `Ok`.
    pub async fn ensure_all(
        &mut self,
        target: Target<'_>,
        objects: &[Object],
    ) -> Result<Option<Error>, Error> {
        let mut refused = None;
        for object in objects {
            match (self.ensure(target, object).await, object.kind) {
                (Err(error), Kind::PersistentVolumeClaim) => refused = Some(error),
                (Err(error), kind) if Kind::ROUTING.contains(&kind) => refused = Some(error),
                (result, _) => result?,
            }
        }
        Ok(refused)
    }

    pub async fn ensure(&mut self, target: Target<'_>, object: &Object) -> Result<(), Error> {
        let (key, body) = ((object.kind, object.name.clone()), hash(&object.body));
        if let Some(live) = target.context.cache.get(object.kind, &object.namespace, &object.name) {
            let applied = Applied { body, result: fingerprint(object.kind, &live.metadata) };
            if self.applied.get(&key) == Some(&applied) || is_large_enough(&live, object) {
                return Ok(());
            }
        }
        let live = apply(target.client(), object)
            .await
            .map_err(|error| Error::Api(format!("the {:?} {}", object.kind, object.name), error))?;
        self.applied.insert(key, Applied { body, result: fingerprint(object.kind, &live) });
        Ok(())
    }
}

/// The API for the metadata of objects of any kind.
pub fn dynamic(client: &Client, kind: Kind, namespace: &str) -> Api<Metadata> {
    match kind {
        Kind::Namespace => Api::all_with(client.clone(), &kind.resource()),
        _ => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
    }
}

/// A server-side apply, which overrules other managers of the same fields.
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

/// A hash that changes with every edit. Where a kind counts generations, it ignores the status.
fn fingerprint(kind: Kind, metadata: &ObjectMeta) -> u64 {
    // The watches keep every annotation only of a route, and turn none into an empty map.
    let annotations =
        metadata.annotations.iter().flatten().filter(|_| Kind::ROUTING.contains(&kind));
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
pub fn finalizer_patch(metadata: &ObjectMeta, present: bool) -> Option<Patch<Value>> {
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    if finalizers.iter().any(|name| name == FINALIZER) == present {
        return None;
    }
    finalizers.retain(|name| name != FINALIZER);
    finalizers.extend(present.then(|| FINALIZER.into()));
    let metadata = json!({"resourceVersion": metadata.resource_version, "finalizers": finalizers});
    Some(Patch::Merge(json!({"metadata": metadata})))
}

/// Adds or removes the finalizer of the `SyncCluster`.
pub async fn set_finalizer(target: Target<'_>, present: bool) -> kube::Result<()> {
    let Some(patch) = finalizer_patch(&target.cluster.metadata, present) else { return Ok(()) };
    let (api, params) = (target.api::<SyncCluster>(), PatchParams::default());
    unless_absent(api.patch_metadata(target.id.as_str(), &params, &patch).await)
}

/// Creates the `SyncKnock`. It is apart from the other objects, since a dormant cluster needs it
/// too.
pub async fn ensure_wake_object(target: Target<'_>) -> Result<(), Error> {
    if target.context.cache.wake_request(target.namespace, target.id.as_str()).is_none() {
        let refused = |error| Error::Api(format!("the SyncKnock {}", target.id), error);
        let object = wake::object(target.cluster, target.namespace);
        apply(target.client(), &object).await.map_err(refused)?;
    }
    Ok(())
}

/// Deletes this very object, and not a successor of the same name.
pub async fn delete(target: Target<'_>, kind: Kind, object: &Metadata) -> kube::Result<()> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let api = dynamic(target.client(), kind, &object.namespace().unwrap_or_default());
    unless_absent(api.delete(&object.name_any(), &same_uid(&object.metadata)).await)
}

pub async fn delete_unused_claims(
    target: Target<'_>,
    orders: &Orders,
    nodes: &[Node],
) -> kube::Result<()> {
    const CLAIM: Kind = Kind::PersistentVolumeClaim;
    for (role, ordinal) in Role::places() {
        let in_use = nodes.iter().any(|node| (node.role, node.ordinal) == (role, ordinal));
        if in_use || orders.keeps_volume(role, ordinal) {
            continue;
        }
        if let Some(claim) = target.cached(CLAIM, &role.claim(target.id.as_str(), ordinal)) {
            delete(target, CLAIM, &claim).await?;
        }
    }
    Ok(())
}

/// Deletes the cluster's other routes, with the certificates that were issued for them.
pub async fn delete_routes_except(target: Target<'_>, wanted: &[Object]) -> kube::Result<()> {
    let cache = &target.context.cache;
    for kind in Kind::ROUTING {
        for route in cache.of_cluster(kind, target.id.as_str()) {
            let name = route.name_any();
            if wanted.iter().all(|object| (object.kind, &object.name) != (kind, &name)) {
                delete(target, kind, &route).await?;
            }
            if wanted.iter().all(|object| object.name != name)
                && let Some(issued) = cache.get(Kind::Secret, &target.settings().namespace, &name)
            {
                delete(target, Kind::Secret, &issued).await?;
            }
        }
    }
    Ok(())
}

/// Parameters that make a deletion fail if the name now belongs to another object.
pub fn same_uid(metadata: &ObjectMeta) -> DeleteParams {
    let preconditions = Preconditions { uid: metadata.uid.clone(), resource_version: None };
    DeleteParams::background().preconditions(preconditions)
}

/// Whether a claim has at least the wanted size. It cannot shrink, so a larger one is left alone.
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
        assert_eq!(fingerprint(Kind::Ingress, &live), fingerprint(Kind::Ingress, &written));
        live.annotations = Some([("issuer".into(), "other".into())].into());
        assert_ne!(fingerprint(Kind::Ingress, &live), fingerprint(Kind::Ingress, &written));
        assert_eq!(fingerprint(Kind::StatefulSet, &live), fingerprint(Kind::StatefulSet, &written));
    }
}

//! From a `SyncCluster` to the objects that run it. No I/O.

mod domains;
mod extras;
mod kind;
mod network;
mod nodes;
mod revision;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};
use syncline_model::Secret;
use syncline_model::cluster::Release;

pub use crate::rules::Role;
pub use domains::certificate_secret;
pub use extras::{Reference, references};
pub use kind::Kind;
pub use nodes::{DATA_MOUNT, image, storage_gib};
pub use revision::{Inputs, Revision, Template, database_mark, hash};

use super::Settings;
use super::crd::{Pinned, SyncCluster};

pub const PORT: u16 = 4848;
const METRICS_PORT: u16 = 9464;
/// The most worker pods: the CRD's limit, and a rollout's spare.
const MOST_WORKERS: u32 = 33;
/// The part of a pod's grace period in which its node drains and stops.
pub const DRAIN_SECONDS: u32 = 45;
pub const FINALIZER: &str = "syncline.dev/teardown";

/// Names the Secret that lists a coordinator's read locations and their keys, and its one entry.
pub const ACCESS: &str = "read-locations";

/// The label on every object of a cluster.
pub const CLUSTER: &str = "syncline.dev/cluster";
pub const ROLE: &str = "syncline.dev/role";
/// On a pod and its StatefulSet. A pod whose revision differs is replaced.
pub const REVISION: &str = "syncline.dev/revision";
/// On a pod: the release that it runs, which can change without replacing the pod.
pub const VERSION: &str = "syncline.dev/version";
pub const DIGEST: &str = "syncline.dev/digest";
/// On a pod: its container's restart count, once it runs that release.
pub const RESTARTS: &str = "syncline.dev/restarts";
/// On a StatefulSet: what its revision was worked out from.
pub const INPUTS: &str = "syncline.dev/inputs";
/// On the coordinator's Secret: a hash of the database that may hold our slot.
pub const DATABASE: &str = "syncline.dev/database";
/// On a claim: the size that we last asked for.
pub const GIB: &str = "syncline.dev/gib";

impl Role {
    /// Every role and ordinal that a pod can have.
    pub fn places() -> impl Iterator<Item = (Self, u32)> {
        let workers = (0..MOST_WORKERS).map(|ordinal| (Self::Worker, ordinal));
        [(Self::Coordinator, 0), (Self::Coordinator, 1)].into_iter().chain(workers)
    }

    /// The name of the role's StatefulSet, Service and Secret.
    pub fn name(self, cluster: &str) -> String {
        name(cluster, self.as_str())
    }

    pub fn pod(self, cluster: &str, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.name(cluster))
    }

    pub fn claim(self, cluster: &str, ordinal: u32) -> String {
        format!("data-{}", self.pod(cluster, ordinal))
    }
}

/// An object's name. It has a prefix because a Service's name cannot start with a digit.
pub fn name(cluster: &str, part: &str) -> String {
    format!("sync-{cluster}-{part}")
}

/// A Kubernetes object, ready for a server-side apply. It has no `Debug`, because it may hold
/// secrets.
pub struct Object {
    pub kind: Kind,
    /// The namespace that it is in. A Namespace has its own name here.
    pub namespace: String,
    pub name: String,
    pub body: Value,
}

impl Object {
    pub fn new(kind: Kind, cluster: &str, namespace: &str, name: String, mut body: Value) -> Self {
        let resource = kind.resource();
        (body["apiVersion"], body["kind"]) = (json!(resource.api_version), json!(resource.kind));
        let metadata = &mut body["metadata"];
        metadata["name"] = json!(name);
        metadata["labels"][CLUSTER] = json!(cluster);
        metadata["labels"]["app.kubernetes.io/managed-by"] = json!(super::OPERATOR);
        drop_nulls(&mut body);
        Self { kind, namespace: namespace.into(), name, body }
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Everything that decides a running cluster's objects.
pub struct Plan<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a SyncCluster,
    pub pinned: &'a Pinned,
    /// What new workers run, if not the pinned release.
    pub fallback: Option<&'a Release>,
    pub inputs: &'a Inputs,
    pub coordinator: &'a Template,
    pub worker: &'a Template,
    /// The coordinators' ordinals.
    pub coordinators: Range<u32>,
    /// The number of workers, counting a rollout's spare.
    pub workers: u32,
    /// What the volumes have grown to by themselves.
    pub grown_gib: u32,
    /// The JWKS that verifies admin tokens, or nothing while it is unknown.
    pub admin_jwks: &'a str,
    /// The objects that [`references`] names, as far as they exist.
    pub referenced: &'a [(Kind, Arc<DynamicObject>)],
}

/// A cluster's objects, in the order to apply them: no pod starts before what confines and
/// configures it.
pub fn build(plan: &Plan<'_>) -> Vec<Object> {
    let id = plan.cluster.name_any();
    let mut objects = Vec::new();
    if plan.settings.region.is_some() {
        objects.extend([namespace(plan.settings, &id), nodes::quota(plan)]);
        if !plan.admin_jwks.is_empty() {
            let data = json!({"data": {"jwks.json": plan.admin_jwks}});
            objects.push(plan.owned(Kind::ConfigMap, name(&id, "jwks"), data));
        }
    }
    objects.push(network::policy(plan));
    objects.extend(extras::objects(plan));
    let keys = [
        ("cluster_key", &plan.inputs.cluster_key),
        ("admin_password", &plan.inputs.admin_password),
    ];
    objects.push(plan.owned(Kind::Secret, name(&id, "keys"), secret(keys)));
    for role in Role::BOTH {
        let mut settings =
            secret(plan.template(role).env.iter().map(|(name, value)| (*name, value)));
        if role == Role::Coordinator {
            // Teardown needs it, even after its namespace has been deleted.
            settings["metadata"] =
                json!({"finalizers": [FINALIZER], "annotations": {DATABASE: plan.inputs.database}});
        }
        objects.push(plan.owned(Kind::Secret, role.name(&id), settings));
        objects.push(network::service(plan, role));
        objects.extend(plan.ordinals(role).map(|ordinal| nodes::claim(plan, role, ordinal)));
        objects.push(nodes::stateful_set(plan, role));
    }
    objects.push(nodes::disruption_budget(plan, Role::Worker));
    let has_standby = plan.cluster.spec.to_model().standby;
    objects.extend(has_standby.then(|| nodes::disruption_budget(plan, Role::Coordinator)));
    objects.extend(plan.cluster.spec.domains.iter().flat_map(|it| domains::objects(plan, it)));
    objects
}

/// A cluster's own, in a region.
pub fn namespace(settings: &Settings, cluster: &str) -> Object {
    let name = settings.namespace_of(cluster);
    let body =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    Object::new(Kind::Namespace, cluster, &name, name.clone(), body)
}

/// The Secret from which a cluster's coordinators learn who may follow them.
pub fn access_secret(cluster: &SyncCluster, namespace: &str, list: &Secret) -> Object {
    let (id, mut body) = (cluster.name_any(), secret([(ACCESS, list)]));
    body["metadata"]["ownerReferences"] = json!([cluster.controller_owner_ref(&())]);
    Object::new(Kind::Secret, &id, namespace, name(&id, ACCESS), body)
}

/// A Secret's body. It uses `data`, since an apply cannot remove what it wrote as `stringData`.
pub fn secret<'a>(values: impl IntoIterator<Item = (&'a str, &'a Secret)>) -> Value {
    let encode = |(key, value): (&str, &Secret)| {
        (key.to_owned(), json!(BASE64_STANDARD.encode(value.expose())))
    };
    json!({"data": values.into_iter().map(encode).collect::<Map<_, _>>()})
}

impl Plan<'_> {
    fn template(&self, role: Role) -> &Template {
        match role {
            Role::Coordinator => self.coordinator,
            Role::Worker => self.worker,
        }
    }

    fn release(&self, role: Role) -> Release {
        let fallback = self.fallback.filter(|_| role == Role::Worker);
        fallback.cloned().unwrap_or_else(|| self.pinned.release())
    }

    fn ordinals(&self, role: Role) -> Range<u32> {
        match role {
            Role::Coordinator => self.coordinators.clone(),
            Role::Worker => 0..self.workers,
        }
    }

    fn selector(&self, role: Role) -> Value {
        json!({CLUSTER: self.cluster.name_any(), ROLE: role.as_str()})
    }

    fn owned(&self, kind: Kind, name: String, mut body: Value) -> Object {
        let id = self.cluster.name_any();
        body["metadata"]["ownerReferences"] = json!([self.cluster.controller_owner_ref(&())]);
        Object::new(kind, &id, &self.settings.namespace_of(&id), name, body)
    }
}

//! The pods of a cluster, their volumes and their limits.

use kube::ResourceExt;
use serde_json::{Value, json};
use syncline_model::cluster::{Release, Size};
use syncline_model::routing::CLUSTER_HEADER;
use syncline_model::size::Resources;

use super::revision::{ACCESS_FOLDER, JWKS_FOLDER};
use super::{
    ACCESS, DIGEST, DRAIN_SECONDS, GIB, INPUTS, Kind, Object, PORT, Plan, REVISION, Role, VERSION,
    name,
};
use crate::kubernetes::Settings;
use crate::kubernetes::crd::Spec;

/// The id of the image's `nonroot` user.
/// Where a node has its volume.
pub const DATA_MOUNT: &str = "/data";
const USER: u32 = 65532;
/// How long an evicted worker may go on serving while a spare starts.
const SPARE_SECONDS: u32 = 120;

pub fn storage_gib(spec: &Spec) -> u32 {
    spec.storage_gib.unwrap_or(spec.size.allowance().storage_gib)
}

/// A release's image, which is always in the location's own repository.
pub fn image(settings: &Settings, release: &Release) -> String {
    let is_charts_version = release.version == settings.image.version.to_string();
    match release.digest.as_ref().or(settings.image.digest.as_ref().filter(|_| is_charts_version)) {
        Some(digest) => format!("{}@{digest}", settings.image.repository),
        None => format!("{}:{}", settings.image.repository, release.version),
    }
}

pub fn stateful_set(plan: &Plan<'_>, role: Role) -> Object {
    let name = role.name(&plan.cluster.name_any());
    let revision = &plan.template(role).revision;
    let Release { version, digest } = plan.release(role);
    let annotations = json!({REVISION: revision.name, VERSION: version, DIGEST: digest});
    let mut body = json!({
        "metadata": {"annotations": {REVISION: revision.name, INPUTS: revision.inputs}},
        "spec": {
            "replicas": plan.ordinals(role).len(),
            "ordinals": {"start": plan.ordinals(role).start},
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": plan.selector(role)},
            "template": {
                "metadata": {"labels": plan.selector(role), "annotations": annotations},
                "spec": pod(plan, role),
            },
            "volumeClaimTemplates": [{
                "metadata": {"name": "data"},
                "spec": claim_spec(plan, plan.pinned.first_storage_gib),
            }],
        },
    });
    super::extras::extend(plan, &mut body["spec"]["template"]);
    plan.owned(Kind::StatefulSet, name, body)
}

fn pod(plan: &Plan<'_>, role: Role) -> Value {
    let (id, settings) = (plan.cluster.name_any(), plan.settings);
    let allowance = plan.cluster.spec.size.allowance();
    let Resources { vcpus, reserved_millicores, memory_gib } = match role {
        Role::Coordinator => allowance.coordinator,
        Role::Worker => allowance.worker,
    };
    let memory = format!("{memory_gib}Gi");
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": "http", "httpHeaders": [{"name": CLUSTER_HEADER, "value": id}]},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let spread = ["topology.kubernetes.io/zone", "kubernetes.io/hostname"].map(|key| {
        json!({
            "topologyKey": key,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": plan.selector(role)},
        })
    });
    let pull_secrets = settings.image.pull_secrets.iter().map(|name| json!({"name": name}));
    let spec = &plan.cluster.spec;
    let is_relay = role == Role::Coordinator && spec.home.is_some();
    let mut mounts = vec![
        json!({"name": "data", "mountPath": DATA_MOUNT}),
        json!({"name": "jwks", "mountPath": JWKS_FOLDER, "readOnly": true}),
    ];
    let mut volumes =
        vec![json!({"name": "jwks", "configMap": {"name": name(&id, "jwks"), "optional": true}})];
    if role == Role::Coordinator && !spec.read_locations.is_empty() {
        mounts.push(json!({"name": ACCESS, "mountPath": ACCESS_FOLDER, "readOnly": true}));
        volumes.push(
            json!({"name": ACCESS, "secret": {"secretName": name(&id, ACCESS), "optional": true}}),
        );
    }
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": DRAIN_SECONDS + if role == Role::Worker { SPARE_SECONDS } else { 0 },
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "imagePullSecrets": pull_secrets.collect::<Vec<_>>(),
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "affinity": settings.affinity,
        "priorityClassName": settings.priority_class_name,
        "topologySpreadConstraints": spread,
        "containers": [{
            "name": role.as_str(),
            "image": image(settings, &plan.release(role)),
            "imagePullPolicy": settings.image.pull_policy,
            "args": [if is_relay { "relay" } else { role.as_str() }],
            // Unlike values under `env`, these are not searched for `$(NAME)`.
            "envFrom": [{"secretRef": {"name": role.name(&id)}}],
            "env": [
                {"name": "SYNCLINE_DATA_DIR", "value": format!("{DATA_MOUNT}/node")},
                {"name": "SYNCLINE_USAGE_FILE", "value": "/dev/termination-log"},
                {"name": "SYNCLINE_LOWEST_VERSION", "value": settings.image.lowest_version},
                // Its network policy lets no client reach it except through a gateway.
                {"name": "SYNCLINE_TRUSTED_GATEWAYS", "value": "0.0.0.0/0,::/0"},
                {"name": "TMPDIR", "value": DATA_MOUNT},
                {"name": "ZERO_LOG_FORMAT", "value": "json"},
            ],
            "ports": [{"name": "http", "containerPort": PORT}],
            "readinessProbe": probe("/readyz", 1, 5),
            "livenessProbe": probe("/healthz", 10, 9),
            "resources": {
                "requests": {"cpu": format!("{reserved_millicores}m"), "memory": memory},
                "limits": {"cpu": vcpus.to_string(), "memory": memory},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }],
        "volumes": volumes,
    })
}

/// A node's volume claim. It is made ahead of its StatefulSet, whose own template could not grow.
pub fn claim(plan: &Plan<'_>, role: Role, ordinal: u32) -> Object {
    let gib = storage_gib(&plan.cluster.spec).max(plan.grown_gib);
    let body = json!({
        "metadata": {"labels": plan.selector(role), "annotations": {GIB: gib.to_string()}},
        "spec": claim_spec(plan, gib),
    });
    plan.owned(Kind::PersistentVolumeClaim, role.claim(&plan.cluster.name_any(), ordinal), body)
}

fn claim_spec(plan: &Plan<'_>, gib: u32) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": plan.pinned.storage_class,
        "resources": {"requests": {"storage": format!("{gib}Gi")}},
    })
}

/// Lets one node of a role be evicted at a time. With `minAvailable` instead, a cluster of one
/// worker would block its machine's drain.
pub fn disruption_budget(plan: &Plan<'_>, role: Role) -> Object {
    let body = json!({"spec": {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": plan.selector(role)},
    }});
    plan.owned(Kind::PodDisruptionBudget, role.name(&plan.cluster.name_any()), body)
}

/// The quota of a tenant's namespace. It counts nodes and not cores, so that pods of an old size
/// cannot block those of the new.
pub fn quota(plan: &Plan<'_>) -> Object {
    // With a rollout's spare, and the two coordinators of a rebuild.
    let nodes = plan.cluster.spec.most_workers() + 3;
    let largest = Size::Large.allowance().worker;
    let body = json!({"spec": {"hard": {
        "pods": nodes.to_string(),
        "persistentvolumeclaims": nodes.to_string(),
        "limits.cpu": (nodes * largest.vcpus).to_string(),
        "limits.memory": format!("{}Gi", nodes * largest.memory_gib),
        "services.loadbalancers": "0",
        "services.nodeports": "0",
    }}});
    plan.owned(Kind::ResourceQuota, name(&plan.cluster.name_any(), "quota"), body)
}

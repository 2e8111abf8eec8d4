//! The `SyncCluster` resource. The chart's CRD is printed from these types.

mod convert;
mod plain;
mod status;

use kube::{CustomResource, CustomResourceExt, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use syncline_model::cluster::{self, ClusterId, Size};
use syncline_model::columns::{Columns, ColumnsError};

pub use plain::PlainSettings;
pub use status::{Condition, Pinned, Status};

/// On an object that the agent wrote: the control plane's generation of it.
pub const GENERATION: &str = "syncline.dev/generation";

/// One Postgres database, synced to Zero clients.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "syncline.dev",
    version = "v1alpha1",
    kind = "SyncCluster",
    namespaced,
    status = "Status",
    doc = "One Postgres database, synced to Zero clients.",
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]{1,32}$')")
        .message("the name must be 1 to 32 lower-case letters and digits, because it names a replication slot"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Workers", type_ = "integer", json_path = ".status.readyWorkers"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.pinned.version"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason")
)]
#[x_kube(validation = Rule::new("!has(self.storageGiB) || !has(oldSelf.storageGiB) || self.storageGiB >= oldSelf.storageGiB")
    .message("volumes can grow but not shrink"))]
#[x_kube(validation = Rule::new("!has(self.digest) || has(self.version)").message("digest needs version"))]
#[x_kube(validation = Rule::new("has(self.upstreamSecret) || has(self.home)")
    .message("upstreamSecret is required, unless the cluster has a home"))]
#[x_kube(validation = Rule::new("!has(self.home) || !has(self.readLocations) && !self.standby")
    .message("a cluster with a home can have neither readLocations nor a standby"))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The Secret that holds `upstream_url` and, if needed, `query_api_key` and `mutate_api_key`.
    /// With `home`, only those keys are read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub upstream_secret: Option<String>,
    #[serde(flatten)]
    pub plain: PlainSettings,
    /// The image's tag. Without it, the cluster keeps the version that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$"))]
    pub version: Option<String>,
    /// The image's digest, in place of the tag. It needs `version`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// Sets each node's CPU, memory and volume.
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["small", "medium", "large"]))]
    pub size: Size,
    #[serde(default)]
    pub workers: Workers,
    /// Each node's volume, in place of what `size` gives. It grows by itself before it fills.
    #[serde(rename = "storageGiB", default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65536))]
    pub storage_gib: Option<u32>,
    /// The columns that may leave: `all`, or a list such as `users(id,name),messages(id,body)`.
    // Text, so that a mistake in one object cannot stop the watch from reading the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<String>,
    /// More host names that reach the cluster. Each gets an Ingress.
    #[serde(default)]
    #[schemars(length(max = 20))]
    pub domains: Vec<Domain>,
    /// A paused cluster runs nothing, and holds no volume, slot or publication.
    #[serde(default)]
    pub paused: bool,
    /// Raising it has every table copied again.
    #[serde(default)]
    #[schemars(with = "i64", range(min = 0, max = 4294967295u32))]
    pub resyncs: u32,
    /// The clusters in other locations that may follow this one. Each gets all of its synced rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub read_locations: Vec<Peer>,
    /// Makes this a read location, which follows a cluster elsewhere and has no database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// The name of its SyncCluster.
    #[schemars(pattern(r"^[a-z0-9]{1,32}$"))]
    pub name: String,
    /// The `public_key` in the Secret `syncline-location` of its operator.
    #[schemars(pattern(r"^[A-Za-z0-9_-]{43}$"))]
    pub public_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Home {
    #[serde(flatten)]
    pub peer: Peer,
    /// The URL at which its gateway serves it.
    #[schemars(length(max = 2048), pattern(r"^https?://[^,\s]+$"))]
    pub url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.max) || self.min <= self.max")
    .message("workers.min must not exceed workers.max"))]
#[serde(rename_all = "camelCase")]
pub struct Workers {
    /// At 0, a cluster without clients goes to sleep.
    #[schemars(with = "i32", range(min = 0, max = 32))]
    pub min: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 32))]
    pub max: Option<u32>,
    /// How long it is quiet before a worker is removed, or without clients before it sleeps.
    #[serde(default = "default_idle_seconds")]
    #[schemars(with = "i32", range(min = 1))]
    pub idle_seconds: u32,
}

fn default_idle_seconds() -> u32 {
    cluster::Workers::default().idle_seconds
}

impl Default for Workers {
    fn default() -> Self {
        Self { min: 1, max: None, idle_seconds: default_idle_seconds() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Domain {
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z]([a-z0-9-]*[a-z0-9])?$")
    )]
    pub name: String,
    /// A TLS Secret in the gateway's namespace. Without it, cert-manager is asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_secret: Option<String>,
}

impl SyncCluster {
    /// `None` only if the CRD's rule on names was bypassed.
    pub fn id(&self) -> Option<ClusterId> {
        self.name_any().try_into().ok()
    }

    /// `None` unless the agent wrote the object.
    pub fn control_generation(&self) -> Option<i64> {
        self.annotations().get(GENERATION)?.parse().ok()
    }
}

impl Spec {
    pub fn parse_columns(&self) -> Result<Option<Columns>, ColumnsError> {
        Columns::parse_optional(self.columns.as_deref().unwrap_or_default())
    }

    pub fn most_workers(&self) -> u32 {
        self.workers.max.unwrap_or(self.workers.min.max(1))
    }
}

/// The CustomResourceDefinition, as JSON.
pub fn definition() -> String {
    let mut definition = serde_json::json!(SyncCluster::crd());
    definition.sort_all_objects();
    format!("{definition:#}\n")
}

#[cfg(test)]
impl SyncCluster {
    pub fn example() -> Self {
        let spec = serde_json::json!({
            "upstreamSecret": "database",
            "query": {"url": "https://app.test/query"},
            "mutate": {"url": "https://app.test/mutate"},
        });
        let mut cluster = Self::new("shop", serde_json::from_value(spec).unwrap());
        (cluster.metadata.uid, cluster.metadata.generation) = (Some("uid".into()), Some(1));
        cluster
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_charts_crd_matches_the_types() {
        let file = "helm/syncline-operator/crds/syncclusters.json";
        let chart = std::fs::read_to_string(format!("../{file}")).unwrap();
        assert!(chart == super::definition(), "run `syncline operator --print-crd > {file}`");
    }
}

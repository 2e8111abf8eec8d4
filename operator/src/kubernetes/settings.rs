//! What whoever installed the chart has decided. The control plane has no say in it.

use std::collections::BTreeMap;

use semver::Version;
use serde::Deserialize;
use serde_json::Value;

use super::location::AllowLists;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// The operator's and the gateway's.
    pub namespace: String,
    /// Present where tenants are strangers.
    pub region: Option<Region>,
    pub image: Image,
    pub storage_class: Option<String>,
    #[serde(default)]
    pub node_selector: BTreeMap<String, String>,
    #[serde(default)]
    pub tolerations: Vec<Value>,
    /// Those whose pods may reach nodes too, such as Prometheus's.
    #[serde(default)]
    pub monitoring_namespaces: Vec<String>,
    #[serde(default)]
    pub ingress: Ingress,
    #[serde(default)]
    pub allow: AllowLists,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Region {
    /// Exceptions to the address guard, in CIDR form.
    pub allowed_ranges: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    pub repository: String,
    /// For new clusters.
    pub version: Version,
    pub lowest_version: Version,
    pub pull_policy: Option<String>,
    #[serde(default)]
    pub pull_secrets: Vec<String>,
}

/// For clusters' own domains.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ingress {
    pub gateway_service: String,
    pub class_name: Option<String>,
    /// Of cert-manager.
    pub cluster_issuer: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

impl Settings {
    /// Where a cluster's `SyncCluster` and pods are. It makes a cluster's name unique.
    pub fn namespace_of(&self, cluster: &str) -> String {
        match self.region {
            Some(_) => format!("sync-{cluster}"),
            None => self.namespace.clone(),
        }
    }

    /// The one namespace that the operator has rights in, unless it has them in all.
    pub fn scope(&self) -> Option<&str> {
        self.region.is_none().then_some(&self.namespace)
    }
}

#[cfg(test)]
impl Settings {
    pub fn example(region: bool) -> Self {
        let settings = serde_json::json!({
            "namespace": "syncline",
            "region": region.then(|| serde_json::json!({"allowedRanges": ["10.1.0.0/16"]})),
            "image": {"repository": "syncline", "version": "1.2.0", "lowestVersion": "1.1.0"},
            "ingress": {"gatewayService": "gateway", "clusterIssuer": "acme"},
        });
        serde_json::from_value(settings).unwrap()
    }
}

//! What whoever installed the chart has decided. The control plane has no say in it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU64;

use k8s_openapi::api::core::v1::{ConfigMapKeySelector, EnvVar};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncline_model::address::{AddressGuard, Ranges};

use super::location::AllowLists;

pub const DENIED_RANGES: &str = "SYNCLINE_DENIED_RANGES";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// The namespace of the operator and the gateway.
    pub namespace: String,
    /// Set in a region of the service, where tenants do not trust each other.
    pub region: Option<Region>,
    pub image: Image,
    /// The cluster URLs that the gateway and its Ingress are set up for.
    pub url_template: Option<String>,
    pub storage_class: Option<String>,
    /// Adds workers at this many connections each, if the size would allow more.
    pub connections_per_worker: Option<NonZeroU64>,
    #[serde(default)]
    pub node_selector: BTreeMap<String, String>,
    #[serde(default)]
    pub tolerations: Vec<Value>,
    pub affinity: Option<Value>,
    pub priority_class_name: Option<String>,
    #[serde(default)]
    pub pods: Pods,
    /// Rules that a region's network policies gain, such as one for a collector.
    #[serde(default)]
    pub extra_egress: Vec<Value>,
    /// The namespaces whose pods may reach nodes too, such as Prometheus's.
    #[serde(default)]
    pub monitoring_namespaces: Vec<String>,
    #[serde(default)]
    pub ingress: Ingress,
    pub gateway_api: Option<GatewayApi>,
    pub gateway_tls: Option<GatewayTls>,
    #[serde(default)]
    pub allow: AllowLists,
}

/// What the chart adds to every node's pod. A change replaces the pods. A change to where they may
/// run does not, since a pod's volume may be unable to follow it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Pods {
    pub pod_labels: BTreeMap<String, String>,
    pub pod_annotations: BTreeMap<String, String>,
    pub extra_env: Vec<EnvVar>,
    /// By size. They take the place of that size's own.
    pub resources: BTreeMap<String, Resources>,
    /// Certificates to trust besides the image's.
    pub ca_bundle: Option<ConfigMapKeySelector>,
    /// If there are any, each cluster gets a ServiceAccount that has them.
    pub service_account_annotations: BTreeMap<String, String>,
    /// Whether nodes serve their metrics, with no credential, on a port of their own.
    pub metrics_port: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub requests: BTreeMap<String, Value>,
    pub limits: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Region {
    /// Exceptions to the address guard, in CIDR form.
    pub allowed_ranges: Vec<String>,
    /// The region's own ranges that look public.
    #[serde(default)]
    pub denied_ranges: Ranges,
    /// The addresses of the operator's pod, which show what kind of network its tenants are on.
    #[serde(skip)]
    pub own_addresses: Vec<IpAddr>,
}

impl Region {
    /// What a cluster's owner is told while [`Self::exposure`] finds something.
    pub const NOT_READY: &str =
        "This region runs nothing until its staff list its own networks in `region.deniedRanges`.";

    /// How tenants could reach the region's own network, and the fix.
    pub fn exposure(&self) -> Option<String> {
        let guard = AddressGuard::default().denying(self.denied_ranges.clone());
        let is_exposed = |address: &&IpAddr| {
            guard.permits(**address) || (address.is_ipv6() && !self.denied_ranges.has_ipv6())
        };
        self.own_addresses.iter().find(is_exposed).map(|address| {
            format!(
                "this pod has the address {address}, so the region's own network may look public \
                 to the address guard. No tenant starts until `region.deniedRanges` lists the \
                 ranges of the region's VPC, pods and Services"
            )
        })
    }

    /// The variables that turn on the address guard of a process that runs a tenant's settings.
    pub fn guard_variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("SYNCLINE_ADDRESS_GUARD", true.to_string()),
            ("SYNCLINE_ALLOWED_RANGES", self.allowed_ranges.join(",")),
            (DENIED_RANGES, self.denied_ranges.to_string()),
        ]
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    pub repository: String,
    /// The version that new clusters get.
    pub version: Version,
    /// The digest of that version's image.
    pub digest: Option<String>,
    pub lowest_version: Version,
    pub pull_policy: Option<String>,
    #[serde(default)]
    pub pull_secrets: Vec<String>,
}

/// How the Ingresses for clusters' own domains are made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ingress {
    pub gateway_service: String,
    pub class_name: Option<String>,
    /// The cert-manager issuer of their certificates.
    pub cluster_issuer: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

/// How the Gateway API's objects for clusters' own domains are made.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayApi {
    /// A route's reference to the Gateway's HTTPS listener.
    pub parent_ref: Value,
    /// The port of a domain's own listener.
    pub port: u16,
    /// Whether a domain with a certificate gets a ListenerSet.
    pub listener_sets: bool,
    /// The cert-manager issuer of their certificates.
    pub cluster_issuer: Option<String>,
    pub annotations: BTreeMap<String, String>,
    /// An HTTPRoute's rules, which lead to the gateway's Service.
    pub rules: Value,
    /// Whether domains get an Ingress as well.
    pub beside_ingress: bool,
}

/// How clusters' own domains get their certificates to a gateway that ends TLS.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayTls {
    /// The gateway's, which is given the right to read them.
    pub service_account: String,
    /// The cert-manager issuer of their certificates.
    pub cluster_issuer: Option<String>,
    /// Whether domains get an Ingress as well.
    pub beside_ingress: bool,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_exposed_until_its_own_public_looking_addresses_are_denied() {
        for (addresses, denied, is_exposed) in [
            ("10.0.0.5", "", false),
            ("10.0.0.5 2600:1::5", "", true),
            ("10.0.0.5 2600:1::5", "11.0.0.0/8", true),
            ("2600:1::5", "2600:2::/56", true),
            ("2600:1::5", "2600:1::/56", false),
            ("fd00::5", "", true),
            ("fd00::5", "2600:1::/56", false),
            ("11.0.0.5", "", true),
            ("11.0.0.5", "11.0.0.0/8", false),
        ] {
            let region = Region {
                allowed_ranges: vec!["::/0".into()],
                denied_ranges: denied.parse().unwrap(),
                own_addresses: addresses.split(' ').map(|it| it.parse().unwrap()).collect(),
            };
            assert_eq!(region.exposure().is_some(), is_exposed, "{addresses} {denied}");
        }
    }
}

//! The kinds of object that the operator writes and watches.

use k8s_openapi::api::{apps, core, networking, policy, rbac};
use kube::api::{ApiResource, GroupVersionKind};

use crate::kubernetes::Settings;

pub const GATEWAY_API: &str = "gateway.networking.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Namespace,
    ResourceQuota,
    NetworkPolicy,
    Secret,
    ConfigMap,
    Service,
    PersistentVolumeClaim,
    StatefulSet,
    PodDisruptionBudget,
    ServiceAccount,
    Ingress,
    HttpRoute,
    ListenerSet,
    Certificate,
    Role,
    RoleBinding,
    SyncKnock,
}

impl Kind {
    /// The kinds that route a cluster's domains. They lie beside the gateway's Service, and their
    /// annotations configure them.
    pub const ROUTING: [Self; 6] = [
        Self::Ingress,
        Self::HttpRoute,
        Self::ListenerSet,
        Self::Certificate,
        Self::Role,
        Self::RoleBinding,
    ];

    pub fn watched(settings: &Settings) -> impl Iterator<Item = Self> + use<> {
        use Kind::*;
        let in_regions = settings.region.as_ref().map(|_| [Namespace, ResourceQuota, ConfigMap]);
        let gateway_api = settings.gateway_api.as_ref();
        let tls = settings.gateway_tls.as_ref();
        let optional = [
            (!settings.pods.service_account_annotations.is_empty()).then_some(ServiceAccount),
            gateway_api.map(|_| HttpRoute),
            gateway_api.filter(|api| api.listener_sets).map(|_| ListenerSet),
            tls.filter(|tls| tls.cluster_issuer.is_some()).map(|_| Certificate),
            tls.map(|_| Role),
            tls.map(|_| RoleBinding),
        ];
        [
            NetworkPolicy,
            Secret,
            Service,
            PersistentVolumeClaim,
            StatefulSet,
            PodDisruptionBudget,
            Ingress,
        ]
        .into_iter()
        .chain(in_regions.into_iter().flatten())
        .chain(optional.into_iter().flatten())
    }

    /// Whether Kubernetes may lack the kind, because its CRD is installed apart.
    pub fn may_be_missing(self) -> bool {
        matches!(self, Self::HttpRoute | Self::ListenerSet | Self::Certificate)
    }

    pub fn resource(self) -> ApiResource {
        let custom = |group, version, kind, plural| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
        };
        match self {
            Self::Namespace => ApiResource::erase::<core::v1::Namespace>(&()),
            Self::ResourceQuota => ApiResource::erase::<core::v1::ResourceQuota>(&()),
            Self::NetworkPolicy => ApiResource::erase::<networking::v1::NetworkPolicy>(&()),
            Self::Secret => ApiResource::erase::<core::v1::Secret>(&()),
            Self::ConfigMap => ApiResource::erase::<core::v1::ConfigMap>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
            Self::PersistentVolumeClaim => {
                ApiResource::erase::<core::v1::PersistentVolumeClaim>(&())
            }
            Self::StatefulSet => ApiResource::erase::<apps::v1::StatefulSet>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<policy::v1::PodDisruptionBudget>(&()),
            Self::Ingress => ApiResource::erase::<networking::v1::Ingress>(&()),
            Self::ServiceAccount => ApiResource::erase::<core::v1::ServiceAccount>(&()),
            Self::HttpRoute => custom(GATEWAY_API, "v1", "HTTPRoute", "httproutes"),
            Self::ListenerSet => custom(GATEWAY_API, "v1", "ListenerSet", "listenersets"),
            Self::Certificate => custom("cert-manager.io", "v1", "Certificate", "certificates"),
            Self::Role => ApiResource::erase::<rbac::v1::Role>(&()),
            Self::RoleBinding => ApiResource::erase::<rbac::v1::RoleBinding>(&()),
            Self::SyncKnock => custom("syncline.dev", "v1alpha1", "SyncKnock", "syncknocks"),
        }
    }
}

//! The kinds of object that the operator writes and watches.

use k8s_openapi::api::{apps, core, networking, policy};
use kube::api::{ApiResource, GroupVersionKind};

use crate::kubernetes::Settings;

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
    Ingress,
    SyncKnock,
}

impl Kind {
    pub fn watched(settings: &Settings) -> impl Iterator<Item = Self> + use<> {
        use Kind::*;
        let in_regions = settings.region.as_ref().map(|_| [Namespace, ResourceQuota, ConfigMap]);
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
    }

    pub fn resource(self) -> ApiResource {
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
            Self::SyncKnock => {
                let kind = GroupVersionKind::gvk("syncline.dev", "v1alpha1", "SyncKnock");
                ApiResource::from_gvk_with_plural(&kind, "syncknocks")
            }
        }
    }
}

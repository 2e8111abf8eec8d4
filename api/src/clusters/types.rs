//! What owners send and see.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use syncline_model::Secret;
use syncline_model::cluster::{ClusterId, ClusterSpec, ClusterStatus, Size};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ClusterName {
    pub org: String,
    pub name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCluster {
    pub name: String,
    pub location: String,
    /// The Postgres to sync. It is encrypted at rest and never returned.
    pub upstream_url: Secret,
    pub query_url: String,
    pub mutate_url: String,
    pub size: Option<Size>,
    pub workers: Option<WorkersChange>,
    /// `zero` by default.
    pub app_id: Option<String>,
    pub publications: Option<Vec<String>>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterChange {
    pub upstream_url: Option<Secret>,
    pub query_url: Option<String>,
    pub mutate_url: Option<String>,
    pub size: Option<Size>,
    pub workers: Option<WorkersChange>,
}

/// A bound that is left out moves only as far as the other one pushes it.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkersChange {
    pub min: Option<u32>,
    pub max: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
    pub location: String,
    /// The Zero client's `cacheURL`.
    pub url: String,
    #[serde(flatten)]
    pub spec: ClusterSpec,
    /// Rises with every change.
    pub generation: i64,
    pub status: ClusterStatus,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterList {
    pub items: Vec<Cluster>,
    /// Recently deleted clusters whose database could not be cleaned, newest first.
    pub leftovers: Vec<Leftovers>,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Leftovers {
    pub name: String,
    /// What to run in that database.
    pub detail: String,
}

//! Clusters, and what can be read about one. Requests for settings are in [`crate::cluster`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::Secret;
use crate::cluster::{
    Channel, ClusterId, ClusterSettings, ClusterSpec, ClusterStatus, NewReadLocation, Window,
};
use crate::location::LocationKind;

/// The settings of a new cluster, of which some are required.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct NewCluster(pub ClusterSettings);

impl PartialSchema for NewCluster {
    fn schema() -> RefOr<Schema> {
        let mut schema = ClusterSettings::schema();
        if let RefOr::T(Schema::Object(object)) = &mut schema {
            object.description = Some("Give `upstream_url` or `upstream_secret` too.".into());
            object.required =
                ["name", "location", "query_url", "mutate_url"].map(String::from).into();
        }
        schema
    }
}

impl ToSchema for NewCluster {}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
    pub location: String,
    /// The Zero client's `cacheURL`.
    pub url: String,
    #[serde(flatten)]
    pub spec: ClusterSpec,
    #[serde(flatten)]
    pub upgrades: Upgrades,
    /// Rises with every change.
    pub generation: i64,
    pub status: ClusterStatus,
    /// During a move: the cluster in its new location, with an id and a URL of its own.
    #[schema(no_recursion)]
    pub moving_to: Option<Box<Cluster>>,
    /// The cluster in each of its further locations, with an id, a URL and a status of its own.
    #[schema(no_recursion)]
    #[serde(default)]
    pub read_locations: Vec<Cluster>,
    /// The locations that it has left, and that have yet to remove their part.
    pub retiring_from: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When a temporary cluster is deleted, unless it is applied again. Null for a permanent one.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// When a client first got data from it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_client_at: Option<Timestamp>,
    #[serde(skip)]
    pub location_id: i64,
    #[serde(skip)]
    pub location_kind: LocationKind,
    #[serde(skip)]
    pub location_connected: bool,
}

impl Cluster {
    /// The version of its settings, for `ETag` and `If-Match`. A new status does not change it.
    pub fn version(&self) -> String {
        let new_half = self.moving_to.as_ref().map(|half| format!("-{}", half.version()));
        format!("{}-{}{}", self.id, self.generation, new_half.unwrap_or_default())
    }

    /// Itself and, during a move, its new half.
    pub fn halves(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.moving_to.as_deref())
    }

    /// Itself and its read locations.
    pub fn locations(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.read_locations)
    }

    /// The list for a request that keeps all its read locations but one.
    pub fn read_locations_except(&self, location: &str) -> Vec<NewReadLocation> {
        let others =
            self.read_locations.iter().filter(|it| !it.location.eq_ignore_ascii_case(location));
        others.map(|it| NewReadLocation::Name(it.location.clone())).collect()
    }
}

/// When a cluster's owner wants it upgraded, and to what.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Upgrades {
    pub channel: Channel,
    /// While it is set, the cluster runs this version and ignores its channel.
    pub pinned_version: Option<String>,
    /// The time of each week in which upgrades may begin.
    #[schema(value_type = Option<String>, example = "Sunday 02:00-04:00 Europe/Berlin")]
    pub maintenance_window: Option<Window>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ClusterList {
    pub items: Vec<Cluster>,
    /// The `cursor` for the next page. Null on the last one.
    pub next_cursor: Option<String>,
    /// Recently deleted clusters whose database could not be cleaned, newest first.
    pub leftovers: Vec<Leftovers>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Leftovers {
    pub name: String,
    /// What to run in that database.
    pub detail: String,
}

/// A request to check a database before it has a cluster. Its fields mean what they do in a new
/// cluster.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DatabaseCheck {
    #[schema(example = "eu-west")]
    pub location: String,
    /// The connection string. It is kept, encrypted, only until the location has answered.
    #[schema(value_type = Option<String>, format = Password, example = "postgres://app:password@db.test/app")]
    pub upstream_url: Option<Secret>,
    /// In the organisation's own location, in place of `upstream_url`.
    pub upstream_secret: Option<String>,
    pub upstream_ca: Option<String>,
    pub publications: Option<Vec<String>>,
    pub app_id: Option<String>,
    pub shard_num: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct ClusterEvent {
    pub id: i64,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// A phase that the cluster entered, or something like `created` or `recopy`.
    pub kind: String,
    pub message: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DomainList {
    pub items: Vec<DomainStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DomainStatus {
    pub name: String,
    /// Whether its DNS record has been seen. Until then it is not routed.
    pub proved: bool,
    /// The TXT record that proves it.
    pub record: Record,
    /// Why the last look at DNS did not.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Record {
    pub name: String,
    pub value: String,
}

impl Record {
    /// The TXT record that proves a cluster's claim. A cluster's id is random and never reused, so
    /// it proves no other's.
    pub fn proving(domain: &str, cluster: &ClusterId) -> Self {
        Self { name: format!("_syncline.{domain}"), value: format!("syncline-cluster={cluster}") }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct InspectorPassword {
    /// The password for Zero's inspector, in place of `ZERO_ADMIN_PASSWORD`.
    pub password: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AdminToken {
    pub token: Secret,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HistoryGrant {
    /// Where to `POST` the read, with the token as its bearer.
    pub url: String,
    #[serde(flatten)]
    pub token: AdminToken,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Jwks {
    #[schema(value_type = Vec<Object>)]
    pub keys: Vec<serde_json::Value>,
}

//! A cluster's read locations: further places whose workers follow its one coordinator.
//!
//! Each is a cluster of its own to its location, with a relay in the coordinator's place. The
//! cluster that reads Postgres is its *home*.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClusterId, WorkersChange};
use crate::Secret;

pub const MAX_READ_LOCATIONS: usize = 8;

/// A read location in a request: its name alone, or with settings of its own.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "a location's name, or `{location}` with any of `workers`, `query_url`, \
                 `mutate_url`, `query_api_key`, `mutate_api_key` and `upstream_secret`"
)]
pub enum NewReadLocation {
    Name(String),
    Whole(ReadLocationSettings),
}

/// What a read location may choose for itself. What is left out stays as it is. A value that is the
/// same as the cluster's goes on changing with it.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadLocationSettings {
    #[schema(example = "us-east")]
    pub location: String,
    pub workers: Option<WorkersChange>,
    /// An empty one returns to the cluster's.
    pub query_url: Option<String>,
    /// An empty one returns to the cluster's.
    pub mutate_url: Option<String>,
    pub query_api_key: Option<Secret>,
    pub mutate_api_key: Option<Secret>,
    /// In your own location: the Kubernetes Secret there that holds the API keys, if there are any.
    pub upstream_secret: Option<String>,
}

impl From<NewReadLocation> for ReadLocationSettings {
    fn from(given: NewReadLocation) -> Self {
        match given {
            NewReadLocation::Name(location) => Self { location, ..Self::default() },
            NewReadLocation::Whole(settings) => settings,
        }
    }
}

/// The clusters in other locations that a cluster is linked to. Nothing in it is secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Peers {
    /// Present if this is a read location.
    pub home: Option<Home>,
    pub read_locations: Vec<Peer>,
}

impl Peers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Peer {
    pub cluster: ClusterId,
    /// The X25519 key of its location, in unpadded base64url.
    pub public_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Home {
    #[serde(flatten)]
    pub peer: Peer,
    /// Its cluster URL, where the relay connects.
    pub url: String,
}

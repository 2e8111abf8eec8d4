//! A cluster's id, what it should be, and how it is doing.

mod read_locations;
pub mod settings;
mod status;
mod values;
mod window;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use read_locations::{
    Home, MAX_READ_LOCATIONS, NewReadLocation, Peer, Peers, ReadLocationSettings,
};
pub use settings::{ClusterSettings, ClusterSpec};
pub use status::{ClusterStatus, Condition, Counters, NodeSummary, Phase};
pub use values::{
    Channel, ClusterSecrets, Domain, NewDomain, Release, Size, Workers, WorkersChange,
};
pub use window::Window;

/// Random and never reused. It is safe in a path, a host name and a Postgres identifier.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct ClusterId(String);

#[derive(Debug, thiserror::Error)]
#[error("a cluster id is 1 to 32 lower-case letters and digits")]
pub struct InvalidClusterId;

impl ClusterId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ClusterId {
    type Error = InvalidClusterId;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let plain = id.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
        if plain && (1..=32).contains(&id.len()) { Ok(Self(id)) } else { Err(InvalidClusterId) }
    }
}

impl std::borrow::Borrow<str> for ClusterId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_could_leave_its_folder_is_refused() {
        for id in ["", "..", "a/b", "A", &"a".repeat(33)] {
            assert!(serde_json::from_value::<ClusterId>(id.into()).is_err(), "{id}");
        }
        assert!(serde_json::from_value::<ClusterId>("c7x".into()).is_ok());
    }
}

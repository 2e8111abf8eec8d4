//! What a cluster should be, and how it is doing.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Secret;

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

/// The settings that a cluster's owner can read back. Specs are stored and sent between versions,
/// so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterSpec {
    /// The app's endpoint that turns query names into queries.
    pub query_url: String,
    /// The app's endpoint that runs mutations.
    pub mutate_url: String,
    pub size: Size,
    pub workers: Workers,
    /// Names the schema that holds clients' mutation ids, as `ZERO_APP_ID` does.
    pub app_id: String,
    /// What to sync. If empty, Syncline keeps a publication of its own.
    pub publications: Vec<String>,
    /// Whether clients' cookies reach the app's endpoints.
    pub forward_cookies: bool,
}

/// The settings that only the cluster's location reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterSecrets {
    pub upstream_url: Secret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    #[default]
    Small,
    Medium,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Workers {
    pub min: u32,
    pub max: u32,
}

impl Default for Workers {
    fn default() -> Self {
        Self { min: 1, max: 1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ClusterStatus {
    pub phase: Phase,
    /// What is happening or wrong, and what to do about it.
    pub reason: Option<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    pub ready_workers: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Provisioning,
    Syncing,
    Ready,
    Sleeping,
    Paused,
    Degraded,
    Deleting,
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

    #[test]
    fn debug_hides_secrets() {
        let secrets = ClusterSecrets { upstream_url: Secret::new("postgres://u:hunter2@h/d") };
        assert!(!format!("{secrets:?}").contains("hunter2"));
    }
}

//! A cluster as requests name it and replies show it.

use serde::Deserialize;
pub use syncline_model::cluster::ClusterSettings;
use syncline_model::cluster::Phase;
pub use syncline_model::rest::clusters::{Cluster, ClusterList, Leftovers, NewCluster};

use super::status;
use crate::Error;

#[derive(Deserialize)]
pub struct ClusterName {
    pub org: String,
    pub name: String,
}

pub(super) fn require_present(cluster: &Cluster) -> Result<(), Error> {
    match cluster.status.phase {
        Phase::Deleting => Err(Error::Conflict("This cluster is being deleted.".into())),
        _ => Ok(()),
    }
}

/// Refuses a change that the staff's recovery of the cluster would overwrite.
pub(super) fn require_not_held(cluster: &Cluster) -> Result<(), Error> {
    match cluster.halves().chain(&cluster.read_locations).any(|it| status::is_held(&it.status)) {
        true => Err(Error::Conflict(status::HELD.into())),
        false => Ok(()),
    }
}

//! What a coordinator hands to the link while it stands by.

use std::path::PathBuf;

use syncline_replica::{Replica, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The link keeps `replica` in step with the active coordinator's until `stop`, and then gives back
/// the replica that it has, with no write under way.
pub struct StandbyEnd {
    /// Names this spell of standing by. A later one has a higher id.
    pub id: u64,
    pub replica: Option<Replica>,
    /// Chooses the folder for a snapshot.
    pub new_folder: Box<dyn Fn() -> Result<PathBuf> + Send + Sync>,
    pub contact: watch::Sender<Contact>,
    pub stop: CancellationToken,
}

/// Whether a standby follows the active coordinator.
#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    Untried,
    Following,
    /// It does not, for this reason.
    Lost(String),
}

//! The network connection between a worker and its coordinator.
//!
//! A worker runs [`follow`], which keeps its replica in step and forwards its requests. The
//! coordinator serves [`router`]. `wire` defines their messages, and `tls` protects them.
//! A standby coordinator runs [`stand_by`]. A read location's relay runs both [`follow`] and
//! [`router`], so that it is a worker to the coordinator and a coordinator to its own workers.

mod client;
mod compression;
mod continuity;
mod dial;
mod feed;
mod follow;
mod forward;
mod locations;
mod mirror;
mod peer;
mod replica_dir;
mod serve;
mod standby;
mod status;
mod terms;
mod tls;
mod wire;

pub use compression::Traffic;
pub use follow::{FollowConfig, Follower, RelayConfig, follow};
pub use locations::{Listing, ListingError, ReadLocations};
pub use serve::{Tier, router};
pub use standby::stand_by;
pub use status::{FollowStatus, LinkError};
pub use wire::protocol;

/// Runs work that waits for the disk off the runtime's own threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

//! What every operation needs.

use std::ops::Deref;
use std::sync::Arc;

use sqlx::PgPool;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::passwords::Passwords;
use crate::rate_limits::RateLimits;
use crate::wakeups::Wakeups;

/// A handle to one running instance of the control plane. All durable state is in Postgres, so
/// several instances can run at once.
#[derive(Clone)]
pub struct Api(pub(crate) Arc<Shared>);

pub struct Shared {
    pub(crate) config: Config,
    pub(crate) db: PgPool,
    pub(crate) passwords: Passwords,
    pub(crate) rate_limits: RateLimits,
    pub(crate) wakeups: Arc<Wakeups>,
    /// Tracks the requests and background work in progress, which shutdown waits for.
    pub(crate) work: TaskTracker,
    /// Cancelled at shutdown, to end background work and answer waiting polls.
    pub(crate) stop: CancellationToken,
    /// Cancelled once a region has had its chance to say that the database was restored.
    pub(crate) caught_up: CancellationToken,
}

impl Deref for Api {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

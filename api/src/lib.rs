//! The control plane.
//!
//! Each subject is a module. Its `mod.rs` holds the operations, which check permissions and know
//! nothing of HTTP; `rules` is pure, `store` is SQL, and `routes` exposes the operations as REST.
//! Whatever a caller changes goes through a [`change::Change`].
//!
//! The modules are declared in layers, separated by blank lines. A module imports only from the
//! layers declared before its own, and `tests/api/layers.rs` fails if one does otherwise.

// Values, rules and helpers that need no other module.
mod addresses;
mod error;
mod names;
mod pricing;
mod request_id;
mod token;
mod versions;
mod wakeups;

// Clients of other services, and what else an instance holds in memory.
mod identity_provider;
pub mod keyring;
mod mailer;
pub mod page;
mod passwords;
mod rate_limits;
mod stripe;

mod config;

mod state;

// Mechanisms that the subjects share.
pub mod access;

pub mod events;
mod http;
mod revisions;
mod statuses;
mod throttle;

pub mod audit;
mod inquiries;

mod change;

pub mod tasks;

mod jobs;

mod mail;

// The subjects that a cluster depends on.
pub mod domains;
pub mod orgs;
mod quotas;

pub mod locations;

pub mod releases;

pub mod clusters;

// The subjects that depend on clusters.
pub mod billing;
pub mod charts;
pub mod checks;
pub mod insights;
mod ledger;
pub mod recovery;
mod revocation;
pub mod signing;
pub mod webhooks;

pub mod accounts;
mod alerts;
pub mod api_keys;
pub mod deletion;
pub mod history;

mod journal;
pub mod members;

pub mod agents;

// Wiring.
mod background;
mod router;

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use config::{Config, Parsers, Upstream};
pub use error::{Error, FieldError};
pub use http::pages;
pub use keyring::Keyring;
pub use mailer::Mailer;
pub use state::Api;

const POOL_WAIT: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_secs(15);

impl Api {
    /// Connects and migrates.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let stop = CancellationToken::new();
        let pool = PgPoolOptions::new().max_connections(config.database_connections);
        let db = pool.acquire_timeout(POOL_WAIT).connect(config.database_url.expose()).await;
        let db = db.map_err(Error::internal)?;
        sqlx::migrate!().run(&db).await.map_err(Error::internal)?;
        let wakeups = wakeups::Wakeups::listen(PgListener::connect_with(&db).await?, &stop).await?;
        let api = Self(Arc::new(state::Shared {
            rate_limits: rate_limits::RateLimits::new(config.requests_per_minute),
            config,
            db,
            passwords: passwords::Passwords::default(),
            wakeups,
            work: TaskTracker::new(),
            stop,
            caught_up: CancellationToken::new(),
        }));
        signing::ensure_key(&api).await?;
        journal::admit_people(&api).await?;
        Ok(api)
    }

    /// Starts the background tasks. Any number of instances may run them at once.
    pub fn start_background_work(&self) -> Result<(), Error> {
        background::tasks(self)?.into_iter().for_each(|task| task.spawn(self));
        Ok(())
    }

    /// Looks for silent locations, announces the journal's changes and runs the housekeeping tasks
    /// once, without their timers.
    pub async fn sweep(&self) -> Result<(), Error> {
        alerts::notice_silent_locations(self).await?;
        journal::announce(self).await?;
        for task in background::housekeeping() {
            task.run_once(self).await?;
        }
        Ok(())
    }

    /// Re-encrypts every stored secret with the first encryption key, while the service runs.
    pub async fn reencrypt(&self) -> Result<keyring::Reencrypted, Error> {
        keyring::reencrypt(&self.db, &self.config.keyring).await
    }

    /// Lets what is in progress finish, then leaves the database.
    pub async fn close(&self) {
        self.stop.cancel();
        self.work.close();
        let _ = tokio::time::timeout(CLOSE_WAIT, self.work.wait()).await;
        self.db.close().await;
    }

    pub async fn is_ready(&self) -> bool {
        !self.stop.is_cancelled() && sqlx::query("SELECT").execute(&self.db).await.is_ok()
    }

    /// The REST API, under `/v1`.
    pub fn router(&self) -> axum::Router {
        router::router(self.clone())
    }
}

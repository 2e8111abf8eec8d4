//! The control plane.
//!
//! Each subject is a module. Its `mod.rs` holds the operations, which check permissions and know
//! nothing of HTTP; `rules` is pure, `store` is SQL, and `routes` exposes the operations as REST.

pub mod access;
pub mod accounts;
pub mod agents;
pub mod clusters;
mod error;
mod http;
mod keyring;
pub mod locations;
mod names;
mod token;

use std::sync::Arc;

use sqlx::PgPool;
use sqlx::postgres::{PgListener, PgPoolOptions};
use syncline_model::Secret;
use tokio_util::sync::CancellationToken;

pub use error::{Error, FieldError};
pub use keyring::Keyring;

/// Says what is wrong with a connection string, without quoting it.
pub type UpstreamCheck = fn(&str) -> Result<(), String>;

pub struct Config {
    pub database_url: Secret,
    pub keyring: Keyring,
    /// The engine's own parser, so that the two accept the same strings.
    pub check_upstream: UpstreamCheck,
}

/// What every operation needs. All state is in Postgres, so several can run at once.
#[derive(Clone)]
pub struct Api {
    db: PgPool,
    keyring: Arc<Keyring>,
    check_upstream: UpstreamCheck,
    passwords: accounts::Passwords,
    wakeups: Arc<agents::Wakeups>,
    /// Ends background work and answers waiting polls.
    stop: CancellationToken,
}

impl Api {
    /// Connects and migrates.
    pub async fn start(config: Config) -> Result<Self, sqlx::Error> {
        let stop = CancellationToken::new();
        let db = PgPoolOptions::new().connect(config.database_url.expose()).await?;
        sqlx::migrate!().run(&db).await?;
        let wakeups = agents::Wakeups::listen(PgListener::connect_with(&db).await?, &stop).await?;
        Ok(Self {
            db,
            keyring: Arc::new(config.keyring),
            check_upstream: config.check_upstream,
            passwords: accounts::Passwords::default(),
            wakeups,
            stop,
        })
    }

    /// Lets operations in progress finish, then leaves the database.
    pub async fn close(&self) {
        self.stop.cancel();
        self.db.close().await;
    }

    /// The REST API, under `/v1`.
    pub fn router(&self) -> axum::Router {
        http::router(self.clone())
    }
}

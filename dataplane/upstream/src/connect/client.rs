//! An ordinary SQL connection.

use std::collections::HashMap;
use std::error::Error as _;
use std::ops::{Deref, DerefMut};

use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio_postgres::config::{Config, SslMode, SslNegotiation};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, SimpleQueryMessage, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::transport::{Negotiated, Transport};
use super::{Login, SESSION_QUERY, SessionInfo, TextRow};
use crate::catalog::{Omissions, Viewdefs};
use crate::{ConnectOptions, Error, LoginError};

/// A connection with a backend of its own, never one shared through a pooler. Dropping it closes
/// the socket at once, even in the middle of a statement.
pub struct Client {
    driver: tokio_postgres::Client,
    session: SessionInfo,
    /// The statements that stay prepared, by their text.
    statements: Mutex<HashMap<String, Statement>>,
    pub(crate) omissions: Omissions,
    pub(crate) viewdefs: Viewdefs,
    _connection: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub async fn connect(options: &ConnectOptions) -> Result<Client, Error> {
    super::open(options).await
}

impl Client {
    /// The server's version, as in `server_version_num`: 150004 for 15.4.
    pub fn server_version(&self) -> u32 {
        self.session.server_version
    }

    pub fn backend_pid(&self) -> i32 {
        self.session.backend_pid
    }

    /// Runs a query that is asked again and again. It is prepared once for the connection, since
    /// that takes a round trip, and planning costs Postgres more than running it.
    pub(crate) async fn cached(&self, sql: &str, with: Parameters<'_>) -> Result<Vec<Row>, Error> {
        Ok(self.query(&self.statement(sql).await?, with).await?)
    }

    /// Like [`Self::cached`], for a query that has one row.
    pub(crate) async fn cached_one(&self, sql: &str, with: Parameters<'_>) -> Result<Row, Error> {
        Ok(self.query_one(&self.statement(sql).await?, with).await?)
    }

    async fn statement(&self, sql: &str) -> Result<Statement, Error> {
        let mut statements = self.statements.lock().await;
        if !statements.contains_key(sql) {
            statements.insert(sql.to_owned(), self.prepare(sql).await?);
        }
        Ok(statements[sql].clone())
    }
}

impl Login for Client {
    async fn login(transport: Transport, options: &ConnectOptions) -> Result<Self, Error> {
        let mut config = Config::new();
        config
            .user(&options.user)
            .dbname(&options.database)
            .application_name(&options.application_name)
            .options(super::startup_options(options))
            .channel_binding(options.channel_binding)
            // These two make the driver take the transport as it is.
            .ssl_mode(SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        if let Some(password) = &options.password {
            config.password(password.expose_secret());
        }
        let (driver, connection) =
            config.connect_raw(transport, Negotiated).await.map_err(login_failure)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let replies = driver.simple_query(SESSION_QUERY).await?;
        let session = SessionInfo::from_rows(&Vec::from_iter(replies.iter().filter_map(text_row)))?;
        Ok(Self {
            driver,
            session,
            statements: Mutex::default(),
            omissions: Omissions::default(),
            viewdefs: Viewdefs::default(),
            _connection: connection,
        })
    }

    fn session(&self) -> &SessionInfo {
        &self.session
    }
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.driver
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.driver
    }
}

fn text_row(reply: &SimpleQueryMessage) -> Option<TextRow> {
    let SimpleQueryMessage::Row(row) = reply else { return None };
    Some((0..row.len()).map(|column| Some(row.try_get(column).ok()??.to_owned())).collect())
}

/// Classifies a failed login. The driver tells the causes apart only by their text.
fn login_failure(error: tokio_postgres::Error) -> Error {
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    match (&*error.to_string(), &*cause) {
        (_, "password missing") => LoginError::NoPassword.into(),
        (_, "server did not use channel binding") => LoginError::NoChannelBinding.into(),
        (_, "unsupported authentication method" | "unsupported SASL mechanism") => {
            LoginError::UnsupportedMethod.into()
        }
        ("authentication error", _) => LoginError::ServerProof.into(),
        _ => error.into(),
    }
}

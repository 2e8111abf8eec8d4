//! Failures in our own words. Postgres's messages can quote row values, so they are kept only to
//! be searched and are never shown.

use std::error::Error as _;
use std::{fmt, io};

use postgres_protocol::message::backend::ErrorResponseBody;
use tokio_postgres::error::SqlState;
use tokio_postgres::fallible_iterator::FallibleIterator;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("the address leads to a connection pooler, not to Postgres itself")]
    Pooler,
    #[error("none of the hosts is a primary")]
    NoPrimary,
    #[error("{0}")]
    Server(Box<ServerError>),
    #[error("the connection to Postgres failed: {0}")]
    Io(io::ErrorKind),
    #[error("the connection to Postgres was closed")]
    Closed,
    #[error("Postgres sent {0}")]
    Protocol(&'static str),
    /// The driver's own description, which holds nothing that the server sent.
    #[error("the Postgres driver failed: {0}")]
    Driver(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    #[error("the host name does not resolve")]
    UnknownHost,
    #[error("the host has only IPv6 addresses, and this machine has no IPv6 route")]
    NoIpv6Route,
    #[error("nothing accepts connections at that host and port")]
    Refused,
    #[error("there is no route to the host")]
    NoRoute,
    #[error("the host did not answer in time")]
    TimedOut,
    #[error("the connection string names an address or a file that may not be used from here")]
    Forbidden,
    #[error("the server at that host and port is not Postgres")]
    NotPostgres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    #[error("the connection string requires TLS, and the server does not offer it")]
    NotOffered,
    #[error("the server's certificate was not issued by a trusted authority")]
    Untrusted,
    #[error("the server's certificate is for another host name")]
    WrongName,
    #[error("the server's certificate has expired or is not valid yet")]
    Expired,
    #[error("the server's certificate is malformed or of a kind that cannot be verified")]
    BadCertificate,
    #[error("the file or text in {0} is not readable PEM of the right kind")]
    Unreadable(&'static str),
    #[error("the TLS handshake failed")]
    Handshake,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the server asks for a password, and the connection string has none")]
    NoPassword,
    #[error("the connection string requires channel binding, and the server did not use it")]
    NoChannelBinding,
    #[error("the server asks for a login method other than a password or a certificate")]
    UnsupportedMethod,
    #[error("the server could not prove that it knows the password")]
    ServerProof,
}

/// An error that the server reported.
pub struct ServerError {
    code: SqlState,
    hidden_text: String,
}

impl Error {
    pub fn sqlstate(&self) -> Option<&SqlState> {
        match self {
            Self::Server(error) => Some(&error.code),
            _ => None,
        }
    }

    pub fn is(&self, code: &SqlState) -> bool {
        self.sqlstate() == Some(code)
    }

    /// Whether the server's message or detail contains this text.
    pub fn mentions(&self, text: &str) -> bool {
        matches!(self, Self::Server(error) if error.hidden_text.contains(text))
    }

    pub(crate) fn from_response(response: &ErrorResponseBody) -> Self {
        let mut error = ServerError { code: SqlState::INTERNAL_ERROR, hidden_text: String::new() };
        let mut fields = response.fields();
        while let Ok(Some(field)) = fields.next() {
            let value = String::from_utf8_lossy(field.value_bytes());
            match field.type_() {
                b'C' => error.code = SqlState::from_code(&value),
                b'M' | b'D' => error.hidden_text.extend([&value, "\n"]),
                _ => {}
            }
        }
        Self::Server(Box::new(error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Closed,
            kind => Self::Io(kind),
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(report) = error.as_db_error() {
            let hidden_text = [report.message(), report.detail().unwrap_or_default()].join("\n");
            Self::Server(Box::new(ServerError { code: report.code().clone(), hidden_text }))
        } else if let Some(cause) = error.source().and_then(|e| e.downcast_ref::<io::Error>()) {
            io::Error::from(cause.kind()).into()
        } else if error.is_closed() {
            Self::Closed
        } else {
            Self::Driver(error.to_string())
        }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.code();
        // The code is the server's text too, so only a well-formed one is shown.
        let well_formed = code.len() == 5 && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let code = if well_formed { code } else { "XX000" };
        write!(f, "{} (SQLSTATE {code})", meaning(code))
    }
}

impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn meaning(code: &str) -> &'static str {
    match code {
        "22021" | "22P05" => "Postgres holds text that cannot be converted to UTF-8",
        "25006" => "Postgres is read-only",
        "28000" => "Postgres does not let this role log in from here",
        "28P01" => "Postgres rejected the user name or password",
        "3D000" => "the database does not exist",
        "3F000" | "42P01" | "42703" | "42704" => "Postgres found no such object",
        "40001" | "40P01" => "Postgres ended the transaction because of a conflict",
        "42501" => "Postgres denied permission",
        "42710" | "42P06" | "42P07" => "the object already exists in Postgres",
        "53100" => "Postgres's disk is full",
        "53200" => "Postgres is out of memory",
        "53300" => "Postgres has no connection to spare",
        "53400" => "Postgres has reached a configured limit",
        "55000" => "an object in Postgres is not in the required state",
        "55006" => "an object in Postgres is in use",
        "55P03" => "Postgres did not grant a lock in time",
        "57014" => "Postgres cancelled the statement",
        "57P01" | "57P02" => "Postgres ended the session",
        "57P03" => "Postgres is starting up or shutting down",
        _ => "Postgres reported an error",
    }
}

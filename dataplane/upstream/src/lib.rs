//! Everything that talks to the customer's Postgres.

pub mod activity;
pub mod app_tables;
pub mod catalog;
pub mod check;
mod connect;
pub mod copy;
mod decode;
mod error;
mod lsn;
mod options;
pub mod pgoutput;
pub mod publication;
pub mod quote;
mod replication;
mod scope;
pub mod slot;
mod snapshot;
pub mod standbys;
mod teardown;

pub use connect::{Client, connect};
pub use decode::{Converter, CopyRow, CopySplitter, PgType, ValueError};
pub use error::{DialError, Error, LoginError, ServerError, TlsError};
pub use lsn::Lsn;
pub use options::{ConnectOptions, ParseError};
pub use replication::{
    Feedback, ReplicationClient, ReplicationStream, StreamEvent, SystemIdentity,
};
pub use scope::{Scope, parse_views};
pub use snapshot::Snapshot;
pub use teardown::{TeardownError, teardown};
pub use tokio_postgres::error::SqlState;

//! Everything that talks to the customer's Postgres.

mod connect;
mod decode;
mod error;
mod lsn;
mod options;
pub mod pgoutput;
pub mod quote;
mod replication;

pub use connect::{Canceller, Client, connect};
pub use decode::{Converter, CopyRow, CopySplitter, PgType, ValueError};
pub use error::{DialError, Error, LoginError, ServerError, TlsError};
pub use lsn::Lsn;
pub use options::{ConnectOptions, ParseError};
pub use replication::{
    Feedback, ReplicationClient, ReplicationStream, StreamEvent, SystemIdentity,
};

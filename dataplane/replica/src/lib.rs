//! The versioned row store: tables that can be read as of any recent version.
//!
//! SQLite serves as an ordered store. It never sees a column: rows are blobs, and keys and indexes
//! are blobs that sort as clients sort. Every call blocks.

mod build;
mod candidates;
mod changes;
mod commit;
mod entries;
mod error;
mod file;
mod hints;
mod index;
mod indexing;
mod junction;
mod large;
mod log;
mod maintenance;
mod page;
mod past;
mod plan;
mod pressure;
mod quota;
mod reader;
mod reclaim;
mod replay;
mod replica;
mod rows;
mod search;
mod signature;
mod snapshot;
mod sort;
mod space;
mod state;
mod transaction;
mod trim;
mod turns;
mod writer;
mod writes;

pub use commit::Durability;
pub use error::{Error, Result};
pub use file::FORMAT;
pub use log::{LogCursor, Position};
pub use reader::{Batch, Reader};
pub use replay::{Replayed, Replayer};
pub use replica::{Options, Replica};
pub use snapshot::Download;
pub use space::Volume;
pub use state::TableSize;
pub use transaction::Transaction;
pub use writes::{Selection, Writes};

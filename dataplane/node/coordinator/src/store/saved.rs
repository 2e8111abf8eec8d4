//! The coordinator's state in the replica, committed together with the rows.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use syncline_replica::{Replica, Result, Transaction};
use syncline_upstream::Lsn;

use super::Held;

const BOOKMARK: &str = "bookmark";
const TABLES: &str = "tables";

/// Which stream the live tables follow, and how far they have got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub system_id: u64,
    pub database: u32,
    pub publications: Vec<u32>,
    pub resyncs: u32,
    pub slot: String,
    /// Every transaction that committed before this is applied.
    pub position: Lsn,
    /// The last transaction that the stream delivered.
    pub last: CommitId,
}

/// Tells a transaction from any that another history has at the same position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitId {
    pub lsn: Lsn,
    pub time_us: i64,
}

/// `None` if the tables follow no stream, or were saved in another format.
pub fn load(replica: &Replica) -> Result<Option<(Bookmark, Vec<Held>)>> {
    let meta = replica.meta()?;
    Ok(parse(meta.get(BOOKMARK)).zip(parse(meta.get(TABLES))))
}

fn parse<T: DeserializeOwned>(json: Option<&Vec<u8>>) -> Option<T> {
    serde_json::from_slice(json?).ok()
}

pub fn set_bookmark(tx: &mut Transaction, bookmark: &Bookmark) -> Result<()> {
    tx.set_meta(BOOKMARK, &serde_json::to_vec(bookmark)?)
}

pub fn clear_bookmark(tx: &mut Transaction) -> Result<()> {
    tx.delete_meta(BOOKMARK)
}

pub fn set_tables(tx: &mut Transaction, tables: &[Held]) -> Result<()> {
    tx.set_meta(TABLES, &serde_json::to_vec(tables)?)
}

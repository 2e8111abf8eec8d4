//! The coordinator's state in the replica, committed together with the rows.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use syncline_replica::{Durability, Replica, Result, Transaction};
use syncline_upstream::Lsn;

use super::tracked::{Stored, TrackedTable};
use super::views::Computation;

const BOOKMARK: &str = "bookmark";
/// The prefixes of the entries that hold each table's state, and the pages of its spool.
const TABLES: &str = "table/";
pub const SPOOLS: &str = "spool/";
/// The prefix of the entries that hold each view's computation.
const VIEWS: &str = "view/";

/// Which stream the tables follow, and how far they have got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub system_id: u64,
    pub database: u32,
    pub publications: Vec<u32>,
    pub resyncs: u32,
    pub slot: String,
    /// The position before which every committed transaction is applied.
    pub position: Lsn,
    /// The last transaction that the stream delivered.
    pub last: CommitId,
}

/// Identifies a commit. Its time tells it from one that another history has at the same position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitId {
    pub lsn: Lsn,
    pub time_us: i64,
}

/// Reads the saved state. `None` if the tables follow no stream, or were saved in another format.
pub fn load(replica: &Replica) -> Result<Option<(Bookmark, Vec<TrackedTable>)>> {
    let bookmark = replica.meta_under(BOOKMARK)?.values().find_map(|json| parse(json));
    let tables = replica.meta_under(TABLES)?.values().map(|json| parse(json)).collect();
    let Some((bookmark, mut tables)): Option<(_, Vec<TrackedTable>)> = bookmark.zip(tables) else {
        return Ok(None);
    };
    // Each session numbers its own markers.
    tables
        .iter_mut()
        .filter_map(|tracked| tracked.settles_at.as_mut())
        .for_each(|marker| *marker = 1);
    Ok(Some((bookmark, tables)))
}

/// The saved computations, by their view's name.
pub fn load_views(replica: &Replica) -> Result<BTreeMap<String, Computation>> {
    let saved = replica.meta_under(VIEWS)?;
    Ok(saved.values().filter_map(|json| parse(json)).collect())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

pub fn set_bookmark(tx: &mut Transaction, bookmark: &Bookmark) -> Result<()> {
    tx.set_meta(BOOKMARK, &serde_json::to_vec(bookmark)?)
}

pub fn set_table(tx: &mut Transaction, oid: u32, tracked: Option<&TrackedTable>) -> Result<()> {
    let name = format!("{TABLES}{oid}");
    match tracked {
        Some(tracked) => tx.set_meta(&name, &serde_json::to_vec(tracked)?),
        None => tx.take_meta(&name).map(drop),
    }
}

pub fn set_view(tx: &mut Transaction, view: &str, computation: Option<&Computation>) -> Result<()> {
    let name = format!("{VIEWS}{view}");
    match computation {
        Some(computation) => tx.set_meta(&name, &serde_json::to_vec(&(view, computation))?),
        None => tx.take_meta(&name).map(drop),
    }
}

/// Deletes the saved state, so that the replica's tables are never taken to follow the next slot.
pub fn detach(replica: &Replica) -> Result<()> {
    let mut tx = replica.begin()?;
    replica.shadows().iter().try_for_each(|shadow| tx.drop_shadow(shadow.id))?;
    tx.delete_meta_under("")?;
    tx.commit(Durability::Synced).map(drop)
}

/// Gives up the unfinished copies of whole tables, which frees their space.
pub fn drop_shadows(replica: &Replica) -> Result<()> {
    let Some((_, tables)) = load(replica)? else { return detach(replica) };
    let mut tx = replica.begin()?;
    for mut tracked in
        tables.into_iter().filter(|tracked| matches!(tracked.stored, Stored::Shadow(_)))
    {
        let source = tracked.layout.source.clone();
        tracked.discard(&mut tx, source.clone())?;
        set_table(&mut tx, source.oid, Some(&tracked))?;
    }
    tx.commit(Durability::Unsynced).map(drop)
}

//! The log of operations that followers repeat.
//!
//! A commit is a header entry, then as many further parts as it says. The header is written last
//! and holds the operations that came after the last part, so a small commit is one entry.

use std::collections::BTreeSet;
use std::time::SystemTime;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use syncline_query::{Row, TableId, Version};

use crate::file::{self, blob, first, run, unsigned};
use crate::state::Counters;
use crate::{Error, Reader, Result, large};

const PART_BYTES: usize = 256 << 10;
const PART_BITS: u32 = 24;

/// A place in the log: a commit that changed any table, listed or shadow, or the owner's state.
///
/// The stamp is random, and a commit is repeated only on top of the position that it followed. So
/// replicas at the same position have the same history, whatever became of their leaders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub sequence: u64,
    pub stamp: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Op {
    Create,
    Upsert,
    Delete,
    Publish,
    Unpublish,
    Drop,
    /// A hint to start building what a later commit will need.
    Prepare,
    /// An upsert that leaves out the large values which the row already has.
    Update,
    /// Replaces the list of indexes to build in advance.
    Hints,
    /// This and the rest change the owner's state, which only a standby needs.
    SetMeta,
    DeleteMeta,
    DeleteMetaUnder,
    SetEntry,
    DeleteEntry,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub follows: Position,
    pub position: Position,
    pub head: Version,
    pub moment: u64,
    pub upstream_time: Option<SystemTime>,
    /// Shadow tables that are best prepared before the commit is begun.
    pub needs: BTreeSet<TableId>,
    pub parts: u32,
}

pub(crate) struct LogWriter {
    enabled: bool,
    sequence: u64,
    used: bool,
    buffer: Vec<u8>,
    parts: u32,
    bytes: u64,
    needs: BTreeSet<TableId>,
    pub upstream_time: Option<SystemTime>,
}

impl LogWriter {
    pub fn new(counters: &Counters) -> Self {
        Self {
            enabled: counters.logging,
            sequence: counters.position.sequence + 1,
            used: false,
            buffer: Vec::new(),
            parts: 0,
            bytes: 0,
            needs: BTreeSet::new(),
            upstream_time: None,
        }
    }

    pub fn has_operations(&self) -> bool {
        self.used
    }

    pub fn need_prepared(&mut self, table: TableId) {
        self.needs.insert(table);
    }

    pub fn push(&mut self, db: &Connection, op: Op, table: TableId, payload: &[u8]) -> Result<()> {
        self.used = true;
        if !self.enabled {
            return Ok(());
        }
        self.buffer.push(op as u8);
        self.buffer.extend_from_slice(&table.0.to_le_bytes());
        push_sized(&mut self.buffer, payload);
        if self.buffer.len() >= PART_BYTES {
            self.parts += 1;
            let id = entry_id(self.sequence, self.parts);
            run(db, "INSERT INTO log VALUES (?1, 0, 0, 0, ?2)", (id, &self.buffer))?;
            self.bytes += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Logs a change to the owner's state.
    pub fn push_meta(&mut self, db: &Connection, op: Op, name: &[u8], value: &[u8]) -> Result<()> {
        let mut payload = Vec::new();
        if self.enabled {
            push_sized(&mut payload, name);
            payload.extend_from_slice(value);
        }
        self.push(db, op, TableId(0), &payload)
    }

    /// Logs a write of `new` over `old`, whose key is in the columns `key`.
    pub fn push_upsert(
        &mut self,
        db: &Connection,
        (table, key): (TableId, &[usize]),
        old: Option<&Row>,
        new: &Row,
    ) -> Result<()> {
        let old = old.filter(|_| self.enabled);
        let Some(difference) = old.map_or(Ok(None), |old| large::difference(old, new))? else {
            return self.push(db, Op::Upsert, table, new.as_bytes());
        };
        let mut payload = Vec::new();
        push_sized(&mut payload, new.project(key).as_bytes());
        payload.extend(difference);
        self.need_prepared(table);
        self.push(db, Op::Update, table, &payload)
    }

    /// Leaves this commit out of the log, so that followers need a snapshot to get past it.
    pub fn abandon(&mut self, db: &Connection) -> Result<()> {
        self.enabled = false;
        run(db, "DELETE FROM log WHERE id >= ?1", [entry_id(self.sequence, 0)]).map(drop)
    }

    /// Writes the header, and returns the size of the commit's entries.
    pub fn finish(
        &mut self,
        db: &Connection,
        before: &Counters,
        after: &Counters,
        now: u64,
    ) -> Result<u64> {
        if !self.enabled {
            return Ok(0);
        }
        let header = Header {
            follows: before.position,
            position: after.position,
            head: after.head,
            moment: after.moment,
            upstream_time: self.upstream_time,
            needs: std::mem::take(&mut self.needs),
            parts: self.parts,
        };
        let mut body = Vec::new();
        push_sized(&mut body, &serde_json::to_vec(&header)?);
        body.extend_from_slice(&self.buffer);
        let (id, follows) = (entry_id(self.sequence, 0), before.position.stamp.cast_signed());
        let values = (id, now as i64, follows, self.parts, &body);
        file::run(db, "INSERT INTO log VALUES (?1, ?2, ?3, ?4, ?5)", values)?;
        Ok(self.bytes + body.len() as u64)
    }
}

pub(crate) fn entry_id(sequence: u64, part: u32) -> i64 {
    (sequence << PART_BITS | u64::from(part)).cast_signed()
}

fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn take_word(input: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*input.split_off(..4)?.first_chunk()?))
}

fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_word(input)? as usize;
    input.split_off(..length)
}

fn unreadable() -> Error {
    Error::Damaged("a log entry is unreadable".into())
}

/// Parses a commit's header, and leaves the operations that follow it in `entry`.
pub(crate) fn take_header(entry: &mut &[u8]) -> Result<Header> {
    Ok(serde_json::from_slice(take_sized(entry).ok_or_else(unreadable)?)?)
}

pub(crate) fn take_operation<'a>(entry: &mut &'a [u8]) -> Result<(Op, TableId, &'a [u8])> {
    use Op::*;
    let mut take = || {
        let code = *entry.split_off_first()?;
        let on_tables = [Create, Upsert, Delete, Publish, Unpublish, Drop, Prepare, Update, Hints];
        let on_state = [SetMeta, DeleteMeta, DeleteMetaUnder, SetEntry, DeleteEntry];
        let mut ops = on_tables.into_iter().chain(on_state);
        Some((ops.find(|&op| op as u8 == code)?, TableId(take_word(entry)?), take_sized(entry)?))
    };
    take().ok_or_else(unreadable)
}

/// Splits the payload of an [`Op::Update`] into the row's key and its difference from the old row.
pub(crate) fn split_update(mut payload: &[u8]) -> Result<(Row, &[u8])> {
    Ok((Row::from_bytes(take_sized(&mut payload).ok_or_else(unreadable)?), payload))
}

/// Splits the payload of a change to the owner's state into a name and a value.
pub(crate) fn split_meta(payload: &[u8]) -> Result<(&str, &[u8])> {
    let (name, value) = split_entry(payload)?;
    Ok((str::from_utf8(name).map_err(|_| unreadable())?, value))
}

/// Like [`split_meta`], where the name is any bytes.
pub(crate) fn split_entry(mut payload: &[u8]) -> Result<(&[u8], &[u8])> {
    Ok((take_sized(&mut payload).ok_or_else(unreadable)?, payload))
}

/// The next entry to read. It holds nothing back: the log may be trimmed past it.
#[derive(Clone, Copy, Debug)]
pub struct LogCursor {
    sequence: u64,
    part: u32,
    parts: u32,
}

impl LogCursor {
    /// Whether it has read the whole of the commit at `position`.
    pub fn is_past(&self, position: Position) -> bool {
        self.sequence > position.sequence
    }
}

impl Reader {
    /// A cursor on the commit after `position`, if that is this replica's and the log reaches it.
    pub fn log_after(&self, position: Position) -> Result<Option<LogCursor>> {
        let counters = self.replica.shared().state.read().counters;
        if !counters.logging || position.sequence > counters.position.sequence {
            return Ok(None);
        }
        let cursor = LogCursor { sequence: position.sequence + 1, part: 0, parts: 0 };
        let sql = "SELECT follows FROM log WHERE id = ?1";
        let follows = first(&self.db, sql, [entry_id(cursor.sequence, 0)], |r| unsigned(r, 0))?;
        Ok((position == counters.position || follows == Some(position.stamp)).then_some(cursor))
    }

    /// The next entries for a [`Replayer`](crate::Replayer): about `bytes` of them, and none past
    /// `end`, a position that this replica has had. [`Error::LogGap`] if the first was trimmed
    /// or left out.
    pub fn read_log(
        &self,
        cursor: &mut LogCursor,
        end: Position,
        bytes: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let (mut entries, mut total) = (Vec::new(), 0);
        while total < bytes && !cursor.is_past(end) {
            let id = entry_id(cursor.sequence, cursor.part);
            let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, blob(row, 1)?.to_vec()));
            let entry = first(&self.db, "SELECT parts, body FROM log WHERE id = ?1", [id], read)?;
            // A follower needs the entries before a gap, or it would ask for them again for ever.
            let Some((parts, body)) = entry else {
                return if entries.is_empty() { Err(Error::LogGap) } else { Ok(entries) };
            };
            if cursor.part == 0 {
                cursor.parts = parts;
            }
            cursor.part += 1;
            if cursor.part > cursor.parts {
                *cursor = LogCursor { sequence: cursor.sequence + 1, part: 0, parts: 0 };
            }
            total += body.len();
            entries.push(body);
        }
        Ok(entries)
    }
}

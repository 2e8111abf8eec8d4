//! Bounds history and the log, and frees what nothing refers to, in short transactions.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use syncline_query::{TableId, Version};

use crate::file::{self, all, first, run, unsigned};
use crate::janitor::in_slices;
use crate::replica::Shared;
use crate::rows::{forget_replaced, read_found};
use crate::state::{Counters, Phase, Stored};
use crate::writer::Lease;
use crate::{Options, Replica, Result, Transaction};

const BATCH: usize = 128;
/// A follower that has been away for longer takes a snapshot.
const LOG_AGE: Duration = Duration::from_hours(24);

impl Replica {
    /// Trims now. A background thread does so by itself when something is due.
    pub fn trim(&self) -> Result<()> {
        trim(self.shared()).map(drop)
    }
}

/// Returns how long it will be until time alone makes something due.
pub(crate) fn trim(shared: &Arc<Shared>) -> Result<Duration> {
    let now = file::to_millis(SystemTime::now());
    // Looking first spares an idle replica a commit, which would wake the janitor again.
    let wait = |shared: &Arc<Shared>| -> Result<Duration> {
        let db = Lease::take(shared.clone());
        let counters = shared.state.read().counters;
        let history = next_expiry(&db, &shared.options, &counters)?;
        let log = next_log_expiry(&db, &shared.options, &counters)?;
        let due = history.into_iter().chain(log.map(|(due, ..)| due)).min();
        Ok(due.map_or(LOG_AGE, |due| Duration::from_millis(due.saturating_sub(now))))
    };
    let repeat = |step: &mut dyn FnMut(&mut Transaction) -> Result<bool>| {
        in_slices(shared, |tx| Ok(!shared.alarm.is_stopping() && step(tx)?))
    };
    if wait(shared)?.is_zero() {
        repeat(&mut |tx| Ok(tx.expire_version(now)? | tx.expire_log_entry(now)?))?;
    }
    let tables = |test: fn(&Stored, Version) -> bool| -> Vec<TableId> {
        let state = shared.state.read();
        let passing = state.tables.iter().filter(|(_, table)| test(table, state.counters.oldest));
        passing.map(|(&id, _)| id).collect()
    };
    for table in tables(is_unreachable) {
        forget_table(shared, table)?;
    }
    for table in tables(|stored, oldest| stored.purged < oldest.min(stored.written)) {
        repeat(&mut |tx| tx.purge_history(table))?;
    }
    let garbage = shared.state.read().garbage.clone();
    for name in garbage {
        let mut gone = false;
        repeat(&mut |tx| {
            gone = !tx.shrink(&name)?;
            Ok(!gone)
        })?;
        if gone {
            shared.state.write().garbage.remove(&name);
        }
    }
    wait(shared)
}

fn is_unreachable(stored: &Stored, oldest: Version) -> bool {
    matches!(stored.layout.phase, Phase::Frozen(until) if until <= oldest)
}

/// When the oldest version may go, in milliseconds since 1970.
fn next_expiry(db: &Connection, options: &Options, counters: &Counters) -> Result<Option<u64>> {
    let sql = "SELECT next.at, this.history_bytes FROM versions this, versions next \
               WHERE this.version = ?1 AND next.version = ?1 + 1";
    first(db, sql, [counters.oldest as i64], |row| {
        let kept = counters.history_bytes.saturating_sub(unsigned(row, 1)?);
        let age = if kept > options.history_bytes { Duration::ZERO } else { options.history_age };
        Ok(unsigned(row, 0)?.saturating_add(millis(age.max(options.history_grace))))
    })
}

/// When the log's first entry may go, with its id and size.
fn next_log_expiry(
    db: &Connection,
    options: &Options,
    counters: &Counters,
) -> Result<Option<(u64, i64, u64)>> {
    first(db, "SELECT at, id, length(body) FROM log ORDER BY id", [], |row| {
        let too_long = counters.log_bytes > options.log_bytes;
        let due = if too_long { 0 } else { unsigned(row, 0)? + millis(LOG_AGE) };
        Ok((due, row.get(1)?, unsigned(row, 2)?))
    })
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn forget_table(shared: &Arc<Shared>, table: TableId) -> Result<()> {
    let db = Lease::take(shared.clone());
    run(&db, "BEGIN IMMEDIATE", [])?;
    run(&db, "DELETE FROM layouts WHERE id = ?1", [table.0])?;
    run(&db, "DELETE FROM sizes WHERE id = ?1", [table.0])?;
    run(&db, "COMMIT", [])?;
    let mut state = shared.state.write();
    let storage = state.tables.remove(&table).map(|stored| stored.layout.storage());
    state.garbage.extend(storage.into_iter().flatten());
    Ok(())
}

/// Each step returns whether there may be more to do.
impl Transaction {
    fn expire_version(&mut self, now: u64) -> Result<bool> {
        let shared = &self.db.shared;
        if next_expiry(&self.db, &shared.options, &self.counters)?.is_none_or(|due| due > now) {
            return Ok(false);
        }
        let oldest = self.counters.oldest + 1;
        run(&self.db, "DELETE FROM versions WHERE version < ?1", [oldest as i64])?;
        if shared.state.read().catalogs.contains_key(&oldest) {
            run(&self.db, "DELETE FROM listings WHERE until <= ?1", [oldest as i64])?;
        }
        self.counters.oldest = oldest;
        Ok(true)
    }

    fn expire_log_entry(&mut self, now: u64) -> Result<bool> {
        let next = next_log_expiry(&self.db, &self.db.shared.options, &self.counters)?;
        let Some((_, id, bytes)) = next.filter(|&(due, ..)| due <= now) else { return Ok(false) };
        run(&self.db, "DELETE FROM log WHERE id = ?1", [id])?;
        self.counters.log_bytes = self.counters.log_bytes.saturating_sub(bytes);
        Ok(true)
    }

    fn purge_history(&mut self, table: TableId) -> Result<bool> {
        let Ok(stored) = self.touch(table).map(|touched| touched.stored.clone()) else {
            return Ok(false);
        };
        let sql = format!("SELECT id, written, row, replaced FROM history_{} ORDER BY id", table.0);
        let front = first(&self.db, &sql, [], |row| Ok((read_found(row)?, unsigned(row, 3)?)))?;
        self.touch(table)?.stored.purged = match front {
            Some((found, replaced)) if replaced <= self.counters.oldest => {
                return forget_replaced(&self.db, &stored.layout, &found, replaced).map(|()| true);
            }
            Some((_, replaced)) => replaced - 1,
            None => stored.written.min(self.counters.head),
        };
        Ok(false)
    }

    /// Dropping a large table at once would hold the writer while it visits every page.
    fn shrink(&self, name: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE name = ?1";
        if all(&self.db, sql, [name], |_| Ok(()))?.is_empty() {
            return Ok(false);
        }
        let column = if name.starts_with("index") { "key, id" } else { "id" };
        let sql = format!(
            "DELETE FROM {name} WHERE ({column}) IN (SELECT {column} FROM {name} LIMIT {BATCH})"
        );
        if run(&self.db, &sql, [])? == BATCH {
            return Ok(true);
        }
        self.db.execute_batch(&format!("DROP TABLE {name}"))?;
        Ok(false)
    }
}

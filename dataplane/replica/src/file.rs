//! The replica's folder, its connections, and the bookkeeping tables in its database.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, params_from_iter};

use crate::state::Counters;
use crate::{Error, Result};

/// The replica's format number. It changes with the schema, the bytes of rows and keys, and the
/// log's encoding.
pub const FORMAT: u32 = 7;

const PAGE_BYTES: u64 = 4096;
/// The statement that lets the file shrink. It must come before anything else is written to a new
/// database.
pub(crate) const SHRINKABLE: &str = "PRAGMA auto_vacuum = INCREMENTAL";

pub(crate) const ROWS_IN_A_STATEMENT: usize = 64;

/// Selects the entries of `meta` whose names begin with a parameter.
pub(crate) const UNDER_PREFIX: &str = "name >= ?1 AND name < ?1 || char(0x10ffff)";

/// The fixed tables. Each stored table adds `rows_<id>`, `history_<id>` and `values_<id>`, and each
/// index `index_<id>`.
const SCHEMA: &str = "
    CREATE TABLE counters (id INTEGER PRIMARY KEY, value BLOB);
    CREATE TABLE hints (id INTEGER PRIMARY KEY, value BLOB);
    CREATE TABLE meta (name TEXT PRIMARY KEY, value BLOB);
    CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, layout BLOB NOT NULL);
    CREATE TABLE sizes (id INTEGER PRIMARY KEY, written INT, rows INT, bytes INT);
    CREATE TABLE listings (id INTEGER PRIMARY KEY, name TEXT, since INT, until INT, listing BLOB);
    CREATE TABLE versions
        (version INTEGER PRIMARY KEY, at INT, stamp INT, history_bytes INT, moment INT, writes BLOB);
    CREATE TABLE log (id INTEGER PRIMARY KEY, at INT, follows INT, parts INT, body BLOB);
    INSERT INTO versions VALUES (0, 0, 0, 0, 0, x'5b5d');
";

/// A folder that this process alone uses.
pub(crate) struct Folder {
    pub path: PathBuf,
    discarded: AtomicBool,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::create(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), discarded: false.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("replica.db")
    }

    pub fn wal(&self) -> PathBuf {
        self.path.join("replica.db-wal")
    }

    /// Removes the files whose names pass the test.
    pub fn remove(&self, matches: impl Fn(&str) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if matches(&entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn remove_database(&self) -> Result<()> {
        self.remove(|name| name.starts_with("replica.db"))
    }

    /// Makes the folder and the names in it survive a power cut.
    pub fn sync(&self) -> Result<()> {
        for folder in [self.path.clone(), self.path.join("..")] {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    pub fn set_discarded(&self, discarded: bool) {
        self.discarded.store(discarded, Ordering::SeqCst);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if *self.discarded.get_mut()
            && let Err(error) = fs::remove_dir_all(&self.path)
        {
            tracing::warn!(%error, path = %self.path.display(), "cannot remove an old replica");
        }
    }
}

pub(crate) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.set_prepared_statement_cache_capacity(256);
    // Otherwise binding a value may plan the statement again.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // Without a sync at each commit, a power cut loses the last commits but never tears one.
    db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
    Ok(db)
}

pub(crate) fn connect_writer(path: &Path) -> Result<Connection> {
    let db = connect(path)?;
    // A commit checkpoints only when writes leave the maintenance thread no gap in which to finish.
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 6000")?;
    // Only a checkpoint ever waits, for readers, and commits wait behind it.
    db.busy_timeout(Duration::from_millis(20))?;
    Ok(db)
}

pub(crate) fn initialise(path: &Path, epoch: u64) -> Result<Connection> {
    File::create(path)?;
    connect(path)?.execute_batch(SHRINKABLE)?;
    let db = connect_writer(path)?;
    db.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT};"))?;
    save_counters(&db, &Counters { epoch, next_table: 1, next_index: 1, ..Counters::default() })?;
    run(&db, "COMMIT", [])?;
    Ok(db)
}

pub(crate) fn limit_size(db: &Connection, bytes: u64) -> Result<()> {
    let pages = (bytes / PAGE_BYTES).clamp(1, u64::from(u32::MAX) - 1);
    Ok(db.execute_batch(&format!("PRAGMA max_page_count = {pages}"))?)
}

/// One of SQLite's counts of pages, in bytes.
pub(crate) fn page_bytes(db: &Connection, pragma: &str) -> Result<u64> {
    let pages = first(db, &format!("PRAGMA {pragma}"), [], |row| unsigned(row, 0))?;
    Ok(pages.unwrap_or(0) * PAGE_BYTES)
}

pub(crate) fn format(db: &Connection) -> Result<u32> {
    Ok(db.query_row("PRAGMA user_version", [], |row| row.get(0))?)
}

pub(crate) fn load_counters(db: &Connection) -> Result<Counters> {
    let sql = "SELECT value FROM counters";
    Ok(serde_json::from_slice(&db.query_row(sql, [], |row| row.get::<_, Vec<u8>>(0))?)?)
}

pub(crate) fn save_counters(db: &Connection, counters: &Counters) -> Result<()> {
    run(db, "REPLACE INTO counters VALUES (1, ?1)", [serde_json::to_vec(counters)?])?;
    Ok(())
}

/// Runs a cached statement and returns how many rows it changed.
pub(crate) fn run(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

/// Inserts pairs of values, many with each statement, which spares SQLite a search for each when
/// they come in order. Returns how many rows it added.
pub(crate) fn insert_all(db: &Connection, into: &str, rows: &[[ValueRef<'_>; 2]]) -> Result<usize> {
    let (batches, rest) = rows.split_at(rows.len() - rows.len() % ROWS_IN_A_STATEMENT);
    let mut added = 0;
    for (rows, size) in [(batches, ROWS_IN_A_STATEMENT), (rest, 1)] {
        if rows.is_empty() {
            continue;
        }
        let sql = format!("{into} VALUES (?, ?){}", ", (?, ?)".repeat(size - 1));
        let mut statement = db.prepare_cached(&sql)?;
        for batch in rows.chunks(size) {
            let values = batch.as_flattened().iter().map(|&value| ToSqlOutput::Borrowed(value));
            added += statement.execute(params_from_iter(values))?;
        }
    }
    Ok(added)
}

/// The rows that a cached query returns, each through `read`.
pub(crate) fn all<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

pub(crate) fn first<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Option<T>> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.next().transpose()
}

pub(crate) fn blob<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob()?)
}

/// Reads a `u64`. SQLite's integers are signed, so unsigned ones are stored by their bits.
pub(crate) fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> Result<u64> {
    Ok(row.get_ref(column)?.as_i64()?.cast_unsigned())
}

pub(crate) fn to_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub(crate) fn to_millis_rounding_up(time: SystemTime) -> u64 {
    to_millis(time + Duration::from_micros(999))
}

pub(crate) fn from_millis(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

//! The SQLite file of resume records, kept within its limits of age and size.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rusqlite::{Connection, params};

use crate::RecordLimits;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct RecordFile {
    db: Connection,
    limits: RecordLimits,
    swept: Option<Instant>,
    failing: bool,
}

impl RecordFile {
    /// Starts afresh if the file is damaged.
    pub fn open(path: &Path, limits: RecordLimits) -> rusqlite::Result<Self> {
        let db = connect(path).or_else(|_| {
            let _ = std::fs::remove_file(path);
            connect(path)
        })?;
        Ok(Self { db, limits, swept: None, failing: false })
    }

    pub fn read(&self, key: u64) -> Option<Bytes> {
        let mut select = self.db.prepare_cached("SELECT body FROM records WHERE key = ?").ok()?;
        let body = select.query_row([key.cast_signed()], |row| row.get::<_, Vec<u8>>(0));
        body.ok().map(Bytes::from)
    }

    pub fn write(&mut self, puts: &HashMap<u64, Bytes>) {
        let mut outcome = Ok(());
        if self.swept.is_none_or(|at| at.elapsed() > SWEEP_INTERVAL) {
            self.swept = Some(Instant::now());
            outcome = self.sweep();
        }
        let outcome = outcome.and(self.insert(puts));
        if let (Err(error), false) = (&outcome, self.failing) {
            tracing::warn!(%error, "cannot store resume records; returning clients download afresh");
        }
        self.failing = outcome.is_err();
    }

    fn insert(&self, puts: &HashMap<u64, Bytes>) -> rusqlite::Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        let sql = "REPLACE INTO records VALUES (?, round(unixepoch('subsec') * 1000), ?)";
        let mut put = self.db.prepare_cached(sql)?;
        for (key, body) in puts {
            put.execute(params![key.cast_signed(), &body[..]])?;
        }
        transaction.commit()
    }

    fn sweep(&self) -> rusqlite::Result<()> {
        let aged = "DELETE FROM records WHERE put_at <= round((unixepoch('subsec') - ?) * 1000)";
        self.db.execute(aged, [self.limits.age.as_secs_f64()])?;
        let size = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let size = || self.db.query_row(size, [], |row| row.get(0).map(i64::cast_unsigned));
        let oldest =
            "DELETE FROM records WHERE key IN (SELECT key FROM records ORDER BY put_at LIMIT 64)";
        while size()? > self.limits.bytes && self.db.execute(oldest, [])? > 0 {}
        Ok(())
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
         CREATE TABLE IF NOT EXISTS records (key INTEGER PRIMARY KEY, put_at INTEGER, body BLOB);
         CREATE INDEX IF NOT EXISTS records_by_age ON records (put_at);",
    )?;
    Ok(db)
}

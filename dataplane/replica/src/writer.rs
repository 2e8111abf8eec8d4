//! The one connection that writes, lent to one transaction at a time in the order they asked.

use std::fs::File;
use std::io;
use std::path::Path;

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use crate::Result;

pub(crate) struct WriterQueue {
    line: Mutex<Line>,
    turn: Condvar,
}

struct Line {
    db: Option<Connection>,
    next_ticket: u64,
    serving: u64,
    sync_failed: bool,
}

impl WriterQueue {
    pub fn new(db: Connection) -> Self {
        let line = Line { db: Some(db), next_ticket: 0, serving: 0, sync_failed: false };
        Self { line: Mutex::new(line), turn: Condvar::new() }
    }

    pub fn take(&self) -> Connection {
        let mut line = self.line.lock();
        let ticket = line.next_ticket;
        line.next_ticket += 1;
        loop {
            if line.serving == ticket
                && let Some(db) = line.db.take()
            {
                return db;
            }
            self.turn.wait(&mut line);
        }
    }

    pub fn give_back(&self, db: Connection) {
        let mut line = self.line.lock();
        line.db = Some(db);
        line.serving += 1;
        self.turn.notify_all();
    }

    /// Makes every commit so far durable. SQLite cannot be told to once a transaction has begun.
    pub fn sync(&self, wal: &Path) -> Result<()> {
        // The kernel may have dropped the pages of a failed sync, so a later one proves nothing.
        if self.line.lock().sync_failed {
            return Err(io::Error::other("an earlier sync failed; restart the process").into());
        }
        File::open(wal)?.sync_data().inspect_err(|_| self.line.lock().sync_failed = true)?;
        Ok(())
    }
}

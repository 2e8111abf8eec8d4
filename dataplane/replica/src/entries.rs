//! An ordered map of bytes for the owner's own use, which holds the state of views. It is committed
//! with the rows and has no history. Of the replica's followers, only a standby keeps it.

use crate::file::{all, blob, first, run};
use crate::log::Op;
use crate::{Result, Transaction};

impl Transaction {
    pub fn entry(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM entries WHERE key = ?1";
        self.guarded(|tx| first(&tx.db, sql, [key], |row| Ok(row.get(0)?)))
    }

    /// The first keys and values from `start` up to, but without, `end`.
    pub fn entries(
        &mut self,
        start: &[u8],
        end: &[u8],
        limit: u32,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let sql = "SELECT key, value FROM entries WHERE key >= ?1 AND key < ?2 \
                   ORDER BY key LIMIT ?3";
        self.guarded(|tx| {
            all(&tx.db, sql, (start, end, limit), |row| Ok((blob(row, 0)?.to_vec(), row.get(1)?)))
        })
    }

    /// Stores a value, or deletes the entry.
    pub fn set_entry(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.guarded(|tx| {
            tx.db.count_write()?;
            let Some(value) = value else {
                run(&tx.db, "DELETE FROM entries WHERE key = ?1", [key])?;
                return tx.log.push_meta(&tx.db, Op::DeleteEntry, key, &[]);
            };
            let sql = "INSERT INTO entries VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
            run(&tx.db, sql, (key, value))?;
            tx.log.push_meta(&tx.db, Op::SetEntry, key, value)
        })
    }
}

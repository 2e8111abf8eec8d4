//! Reads a table's published rows under one snapshot.

use std::ops::Range;
use std::pin::Pin;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio_postgres::CopyOutStream;

use crate::catalog::SourceTable;
use crate::{Client, Error, quote};

/// Which transactions a read saw. Transaction ids wrap around, so it is good only for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    first_unseen: u32,
    /// Sorted.
    running: Vec<u32>,
}

impl Snapshot {
    /// Parses `xmin:xmax:xip,...`. The stream has only the low half of each id.
    fn parse(text: &str) -> Option<Self> {
        let xid = |text: &str| text.parse::<u64>().ok().map(|xid| xid as u32);
        let (first_unseen, running) = text.split_once(':')?.1.split_once(':')?;
        let mut running = running.split_terminator(',').map(xid).collect::<Option<Vec<_>>>()?;
        running.sort_unstable();
        Some(Self { first_unseen: xid(first_unseen)?, running })
    }

    /// Whether the read saw what a committed transaction wrote.
    pub fn sees(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.first_unseen).cast_signed() < 0
            && self.running.binary_search(&xid).is_err()
    }
}

/// An open transaction that holds a snapshot and a table's weakest lock. To abandon it, drop the
/// connection.
pub struct TableRead<'a> {
    client: &'a Client,
    select: String,
    pub snapshot: Snapshot,
}

impl<'a> TableRead<'a> {
    /// The lock comes just after the snapshot, and a table rewritten in between reads as empty.
    /// So before trusting the rows, check that `table` is still what the catalog says.
    pub async fn begin(client: &'a Client, table: &SourceTable) -> Result<Self, Error> {
        let source = table.sql_source();
        // Unlike LOCK TABLE, this needs no more than a grant on some columns.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
             SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0; \
             SELECT FROM {source} LIMIT 0"
        );
        client.batch_execute(&begin).await?;
        let query = "SELECT pg_current_snapshot()::text, coalesce((
            SELECT string_agg('(' || pg_get_expr(prqual, prrelid) || ')', ' OR ')
            FROM pg_publication_rel WHERE oid = any($1)), 'true')";
        let row = client.query_one(query, &[&table.filters]).await?;
        let snapshot = Snapshot::parse(row.try_get(0)?)
            .ok_or(Error::Protocol("the snapshot has an unknown shape"))?;
        let filter: &str = row.try_get(1)?;
        let columns: Vec<_> = table.columns.iter().map(|c| quote::identifier(&c.name)).collect();
        let select = format!("SELECT {} FROM {source} WHERE ({filter})", columns.join(", "));
        Ok(Self { client, select, snapshot })
    }

    /// The rows in `COPY`'s text format, with the table's `columns`: all of them, or those in a
    /// range of each leaf's blocks.
    pub async fn rows(&self, blocks: Option<Range<u32>>) -> Result<Rows, Error> {
        let range = blocks.map_or_else(String::new, |Range { start, end }| {
            format!(" AND ctid >= '({start},0)' AND ctid < '({end},0)'")
        });
        let copy = format!("COPY ({}{range}) TO STDOUT", self.select);
        Ok(Rows(Box::pin(self.client.copy_out(&copy).await?)))
    }

    /// The number of blocks in the largest of these leaves.
    pub async fn blocks(&self, leaves: &[u32]) -> Result<u32, Error> {
        let query = "SELECT coalesce(max(pg_relation_size(leaf)), 0) \
                     / current_setting('block_size')::int8 FROM unnest($1::oid[]) leaf";
        let blocks: i64 = self.client.query_one(query, &[&leaves]).await?.try_get(0)?;
        Ok(blocks.try_into().unwrap_or(u32::MAX))
    }

    pub async fn end(self) -> Result<Snapshot, Error> {
        self.client.batch_execute("COMMIT").await?;
        Ok(self.snapshot)
    }
}

pub struct Rows(Pin<Box<CopyOutStream>>);

impl Rows {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.next().await.transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_sees_finished_transactions_across_a_wraparound() {
        let snapshot = Snapshot::parse("4294967290:4294967301:4294967290,4294967299").unwrap();
        let seen = [4294967289, 4294967290, 4294967295, 3, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
        assert!(Snapshot::parse("7:7:").unwrap().sees(6));
    }
}

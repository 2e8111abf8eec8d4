//! Reads some of a table's published rows under one snapshot.

use std::ops::Range;
use std::pin::Pin;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio_postgres::CopyOutStream;

use crate::catalog::SourceTable;
use crate::{Client, Error, Snapshot, quote};

/// Which rows to read. A key is the text of each of the key's columns.
pub enum Part {
    All,
    /// Those in a range of each leaf's blocks.
    Blocks(Range<u32>),
    /// The first ones in the order of the key, or the first ones after a key.
    After {
        key: Option<Vec<String>>,
        limit: u64,
    },
    Keys(Vec<Vec<String>>),
}

/// An open transaction that holds a snapshot and a table's weakest lock. To abandon it, drop the
/// connection.
pub struct TableRead<'a> {
    client: &'a Client,
    table: &'a SourceTable,
    leaves: &'a [u32],
    /// The condition that selects the published rows of those leaves.
    filter: String,
    pub snapshot: Snapshot,
}

impl<'a> TableRead<'a> {
    /// Reads the whole table, or only some of its partitions.
    ///
    /// The lock comes just after the snapshot, and a table rewritten in between reads as empty.
    /// So before trusting the rows, check that `table` is still what the catalog says.
    pub async fn begin(
        client: &'a Client,
        table: &'a SourceTable,
        partitions: Option<&'a [u32]>,
    ) -> Result<Self, Error> {
        let source = table.sql_source();
        // Unlike LOCK TABLE, this needs no more than a grant on some columns. A table that stays
        // locked must not keep a connection from the others.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '1s'; \
             SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0; \
             SELECT FROM {source} LIMIT 0"
        );
        client.batch_execute(&begin).await?;
        let query = "SELECT pg_current_snapshot()::text, coalesce((
            SELECT string_agg('(' || pg_get_expr(prqual, prrelid) || ')', ' OR ')
            FROM pg_publication_rel WHERE oid = any($1)), 'true'), coalesce((
            SELECT string_agg(coalesce(pg_get_partition_constraintdef(leaf), 'true'), ' OR ')
            FROM unnest($2::oid[]) leaf), 'true')";
        let chosen = partitions.unwrap_or_default();
        let row = client.cached_one(query, &[&table.filters, &chosen]).await?;
        let snapshot = row.try_get::<_, &str>(0)?.parse()?;
        let mut filter = format!("({})", row.try_get::<_, &str>(1)?);
        let leaves = partitions.unwrap_or(&table.leaves);
        // Our lock does not keep another partition from being attached meanwhile.
        if table.partitioned && table.reads_system_columns {
            // The bounds let the planner leave the other partitions alone.
            let bounds: &str = row.try_get(2)?;
            let oids = Vec::from_iter(leaves.iter().map(u32::to_string)).join(",");
            filter += &format!(" AND ({bounds}) AND tableoid = any('{{{oids}}}'::oid[])");
        }
        Ok(Self { client, table, leaves, filter, snapshot })
    }

    pub fn leaves(&self) -> &[u32] {
        self.leaves
    }

    /// The rows in `COPY`'s text format: the table's `columns`, and then the leaf's oid if asked.
    pub async fn rows(&self, part: Part, with_leaf: bool) -> Result<Rows, Error> {
        let columns = self.table.columns.iter().map(|column| quote::identifier(&column.name));
        let columns: Vec<_> = columns.chain(with_leaf.then(|| "tableoid".to_owned())).collect();
        // A bare name in ORDER BY would be ambiguous where a key column is selected twice.
        let key = self.table.key.iter().map(|&c| format!("{}.{}", self.table.sql_name, columns[c]));
        let key = Vec::from_iter(key).join(", ");
        let tuple = |key: &Vec<String>| list(key.iter().map(|text| quote::literal(text)));
        let narrowed = match part {
            Part::All => String::new(),
            Part::Blocks(Range { start, end }) => {
                format!("AND ctid >= '({start},0)' AND ctid < '({end},0)'")
            }
            Part::After { key: after, limit } => {
                let after = after.map(|after| format!("AND ({key}) > {}", tuple(&after)));
                format!("{} ORDER BY {key} LIMIT {limit}", after.unwrap_or_default())
            }
            Part::Keys(keys) => format!("AND ({key}) IN {}", list(keys.iter().map(tuple))),
        };
        let (columns, source) = (columns.join(", "), self.table.sql_source());
        let select = format!("SELECT {columns} FROM {source} WHERE {} {narrowed}", self.filter);
        Ok(Rows(Box::pin(self.client.copy_out(&format!("COPY ({select}) TO STDOUT")).await?)))
    }

    pub async fn count(&self) -> Result<u64, Error> {
        let select =
            format!("SELECT count(*) FROM {} WHERE {}", self.table.sql_source(), self.filter);
        Ok(self.client.query_one(&select, &[]).await?.try_get::<_, i64>(0)?.unsigned_abs())
    }

    /// The number of blocks in the largest of its leaves.
    pub async fn blocks(&self) -> Result<u32, Error> {
        let query = "SELECT coalesce(max(pg_relation_size(leaf)), 0) \
                     / current_setting('block_size')::int8 FROM unnest($1::oid[]) leaf";
        let blocks: i64 = self.client.cached_one(query, &[&self.leaves]).await?.try_get(0)?;
        Ok(blocks.try_into().unwrap_or(u32::MAX))
    }

    pub async fn end(self) -> Result<Snapshot, Error> {
        self.client.batch_execute("COMMIT").await?;
        Ok(self.snapshot)
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(", "))
}

pub struct Rows(Pin<Box<CopyOutStream>>);

impl Rows {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.next().await.transpose()?)
    }
}

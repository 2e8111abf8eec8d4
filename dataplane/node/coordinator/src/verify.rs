//! Compares the live tables with Postgres in the background, at a bounded rate.
//!
//! A table is read in ranges of blocks, which needs no index and no order that both sides share.
//! Once the stream has passed a range's snapshot, every row that it has not changed since must be
//! equal in the replica. At the end, a row that was neither read nor changed should not be there.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use syncline_upstream::copy::TableRead;
use syncline_upstream::{Client, connect};
use tokio::time::sleep;

use crate::failure::notice;
use crate::report::Topic;
use crate::rows::CopyDecoder;
use crate::session::Session;
use crate::setback::{Setback, yielding};
use crate::store::{Held, row_hash};

const BLOCKS_PER_RANGE: u32 = 16;
const MAX_TRIES_PER_RANGE: u32 = 10;
const MAX_ROUND_PAUSE: Duration = Duration::from_mins(1);
/// What a range or a slice of the sweep costs besides its rows, in rows.
const STEP_COST: u64 = 100;

pub async fn run(session: &Session) -> Infallible {
    let config = &session.context.config;
    if config.verify_rows_per_second == 0 {
        return std::future::pending().await;
    }
    loop {
        sleep(config.verify_interval.min(MAX_ROUND_PAUSE)).await;
        let mut tables = session.writer.call(|store| Ok(store.held())).await;
        let age = |at| Timestamp::now().duration_since(at).unsigned_abs();
        tables.retain(|held| {
            !held.damaged && held.verified_at.is_none_or(|at| age(at) >= config.verify_interval)
        });
        tables.sort_by_key(|held| held.verified_at);
        let mut client = None;
        for table in tables {
            let outcome = verify(session, &mut client, &table).await;
            if let Err(error) = &outcome {
                tracing::info!(table = table.source.name, %error, "verification was interrupted");
                client = None;
            }
            conclude(session, &table, outcome.ok()).await;
        }
    }
}

/// Returns the number of rows that differ.
async fn verify(
    session: &Session,
    client: &mut Option<Client>,
    table: &Held,
) -> Result<u64, Setback> {
    let client = match client {
        Some(client) => client,
        none => none.insert(connect(&session.context.config.upstream).await?),
    };
    let (oid, audited) = (table.source.oid, table.clone());
    let unchanged = async || match session.inspector.table(oid).await? {
        Some(now) if now == table.source => Ok(()),
        _ => Err(Setback::Changed),
    };
    unchanged().await?;
    if !session.writer.call(move |store| Ok(store.begin_audit(&audited))).await {
        return Err(Setback::Changed);
    }

    let step = (BLOCKS_PER_RANGE / table.source.leaves.len().max(1) as u32).max(1);
    let (mut start, mut end, mut tries, mut differences) = (0_u32, None, 0, 0);
    while differences == 0 && end.is_none_or(|end| start < end) {
        let blocks = start..start.saturating_add(step);
        let next = blocks.end;
        match compare(session, client, table, blocks, &mut end).await? {
            Some(found) => (start, tries, differences) = (next, 0, found),
            None if tries < MAX_TRIES_PER_RANGE => (tries, end) = (tries + 1, None),
            None => return Err(Setback::Changed),
        }
    }
    let mut after = None;
    while differences == 0
        && let Some((strays, last)) =
            session.writer.call(move |store| store.sweep(oid, after.as_ref())).await
    {
        (differences, after) = (strays, Some(last));
        pace(session, STEP_COST).await;
    }
    // A migration explains any difference, and is repaired anyway.
    unchanged().await?;
    Ok(differences)
}

/// Compares one range, and learns where the table ends. `None` if it has to be read again.
async fn compare(
    session: &Session,
    client: &Client,
    table: &Held,
    blocks: Range<u32>,
    end: &mut Option<u32>,
) -> Result<Option<u64>, Setback> {
    let (source, oid) = (&table.source, table.source.oid);
    let applied = session.writer.call(move |store| Ok(store.begin_range(oid))).await;
    let applied = applied.ok_or(Setback::Changed)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let read = async {
        let read = TableRead::begin(client, source).await?;
        if end.is_none() {
            *end = Some(read.blocks(&source.leaves).await?);
        }
        let mut lines = read.rows(Some(blocks)).await?;
        let mut decoder = CopyDecoder::default();
        while let Some(line) = lines.next().await? {
            let row = decoder.decode(source, &line)?;
            rows.push((row.project(&source.key), row_hash(&row)));
            bytes += line.len() as u64;
        }
        Ok(read.end().await?)
    };
    let snapshot = yielding(session, client, read).await?;
    let count = rows.len() as u64;
    let mut differences = None;
    // A commit can reach us before it is visible, as when it waits for a synchronous standby.
    if applied.into_iter().all(|xid| snapshot.sees(xid)) {
        session.catch_up().await?;
        differences = session.writer.call(move |store| store.compare_range(oid, rows)).await;
    }
    if differences.is_some() {
        session.context.report.update(|status| status.counters.verified_rows += count);
    }
    pace(session, STEP_COST + count.max(bytes >> 10)).await;
    Ok(differences)
}

async fn conclude(session: &Session, table: &Held, differences: Option<u64>) {
    let oid = table.source.oid;
    let recorded = session.writer.call(move |store| Ok(store.end_audit(oid, differences))).await;
    if let Some(count @ 1..) = differences.filter(|_| recorded) {
        let report = &session.context.report;
        report.update(|status| status.counters.verification_differences += count);
        let name = &table.source.name;
        let message = format!("at least {count} rows of {name} differ from Postgres; repairing it");
        report.raise(Topic::Table(oid), [notice("verification_failed", message, None)]);
    }
}

async fn pace(session: &Session, rows: u64) {
    let rate = f64::from(session.context.config.verify_rows_per_second);
    sleep(Duration::from_secs_f64(rows as f64 / rate)).await;
}

//! Compares the live tables with Postgres in the background, at a bounded rate.
//!
//! A table is read in ranges of blocks, which needs no index and no order that both sides share.
//! Once the stream has passed a range's snapshot, every row that it has not changed since must be
//! equal in the replica. At the end, a row that was neither read nor changed should not be there.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use syncline_upstream::copy::TableRead;
use syncline_upstream::{Client, connect};
use tokio::time::sleep;

use crate::failure::notice;
use crate::interruption::{Interruption, yield_to_ddl};
use crate::report::Topic;
use crate::scan::{Cursor, Scan};
use crate::session::Session;
use crate::store::TableState;
use crate::store::verifying::{self, row_hash};

const BLOCKS_PER_RANGE: u32 = 16;
const MAX_TRIES_PER_RANGE: u32 = 10;
pub const MAX_ROUND_PAUSE: Duration = Duration::from_mins(1);
/// What a range or a slice of the sweep costs besides its rows, in rows.
const STEP_COST: u64 = 100;

pub async fn run(session: &Session) -> Infallible {
    let config = &session.context.config;
    if config.verify_rows_per_second == 0 {
        return std::future::pending().await;
    }
    loop {
        sleep(config.verify_interval.min(MAX_ROUND_PAUSE)).await;
        let mut tables = session.writer.call(|store| Ok(store.tables())).await;
        let age = |at| Timestamp::now().duration_since(at).unsigned_abs();
        tables.retain(|table| {
            !table.needs_copy
                && table.verified_at.is_none_or(|at| age(at) >= config.verify_interval)
        });
        tables.sort_by_key(|table| table.verified_at);
        let mut client = None;
        for table in tables {
            let outcome = verify(session, &mut client, &table).await;
            if let Err(error) = &outcome {
                tracing::info!(table = table.layout.source.name, %error, "verification was interrupted");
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
    table: &TableState,
) -> Result<u64, Interruption> {
    let client = match client {
        Some(client) => client,
        none => none.insert(connect(&session.context.config.upstream).await?),
    };
    let (oid, verified) = (table.layout.source.oid, table.clone());
    let unchanged = async || match session.catalog.table(oid).await? {
        Some(now) if now == table.layout.source => Ok(()),
        _ => Err(Interruption::Changed),
    };
    unchanged().await?;
    if !session.writer.call(move |store| Ok(verifying::begin(store, &verified))).await {
        return Err(Interruption::Changed);
    }

    let (mut cursor, mut tries, mut differences) = (Cursor::Start, 0, 0);
    while differences == 0 && cursor != Cursor::End {
        match compare(session, client, table, &cursor).await? {
            Some((found, next)) => (cursor, tries, differences) = (next, 0, found),
            None if tries < MAX_TRIES_PER_RANGE => tries += 1,
            None => return Err(Interruption::Changed),
        }
    }
    let mut after = None;
    while differences == 0
        && let Some((strays, last)) =
            session.writer.call(move |store| verifying::sweep(store, oid, after.as_ref())).await
    {
        (differences, after) = (strays, Some(last));
        pace(session, STEP_COST).await;
    }
    // A migration explains any difference, and is repaired anyway.
    unchanged().await?;
    Ok(differences)
}

/// Compares one range. Returns how many rows differ and where the next one begins, or `None` if
/// it has to be read again.
async fn compare(
    session: &Session,
    client: &Client,
    table: &TableState,
    from: &Cursor,
) -> Result<Option<(u64, Cursor)>, Interruption> {
    let (layout, oid) = (&*table.layout, table.layout.source.oid);
    let applied = session.writer.call(move |store| Ok(verifying::begin_range(store, oid))).await;
    let applied = applied.ok_or(Interruption::Changed)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let read = async {
        let read = TableRead::begin(client, &layout.source, None).await?;
        let mut scan = Scan::range(&read, layout, from, BLOCKS_PER_RANGE).await?;
        while let Some((row, size)) = scan.next().await? {
            rows.push((row.project(&layout.key), row_hash(layout, &row)));
            bytes += size as u64;
        }
        Ok((scan.end(), read.end().await?))
    };
    let (next, snapshot) = yield_to_ddl(session, client, read).await?;
    let count = rows.len() as u64;
    let mut differences = None;
    // A commit can reach us before it is visible, as when it waits for a synchronous standby.
    if applied.into_iter().all(|xid| snapshot.sees(xid)) {
        session.catch_up().await?;
        differences =
            session.writer.call(move |store| verifying::compare_range(store, oid, rows)).await;
    }
    if differences.is_some() {
        session.context.report.update(|status| status.counters.verified_rows += count);
    }
    pace(session, STEP_COST + count.max(bytes >> 10)).await;
    Ok(differences.map(|differences| (differences, next)))
}

async fn conclude(session: &Session, table: &TableState, differences: Option<u64>) {
    let oid = table.layout.source.oid;
    let recorded = session.writer.call(move |store| verifying::end(store, oid, differences)).await;
    if let Some(count @ 1..) = differences.filter(|_| recorded) {
        let report = &session.context.report;
        report.update(|status| status.counters.verification_differences += count);
        let name = &table.layout.source.name;
        let message = format!("at least {count} rows of {name} differ from Postgres; repairing it");
        report.raise(Topic::Table(oid), [notice("verification_failed", message, None)]);
    }
}

pub async fn pace(session: &Session, rows: u64) {
    let rate = f64::from(session.context.config.verify_rows_per_second);
    sleep(Duration::from_secs_f64(rows as f64 / rate)).await;
}

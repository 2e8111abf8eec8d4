//! Compares the live views with Postgres in the background, at a bounded cost.
//!
//! Each round asks Postgres for a small view whole, and for a large one's next rows by their keys.
//! A row is compared if it was the same in the replica before that read, and once the stream had
//! passed it. It might have changed and changed back, so a difference must show several times.
//! Keys cannot find a row that is missing, so a pass over a large view ends by counting its rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use syncline_model::replication::{ViewState, ViewStatus};
use syncline_query::{ColumnKind, Row};
use syncline_upstream::copy::{Part, TableRead};
use syncline_upstream::{Client, connect};
use tokio::time::sleep;

use crate::failure::notice;
use crate::interruption::{Interruption, yield_to_ddl};
use crate::layout::RowLayout;
use crate::report::Topic;
use crate::scan::Scan;
use crate::session::Session;
use crate::store::views::verifying::{self, Sample};
use crate::verify::{MAX_ROUND_PAUSE, pace};

/// How long Postgres may work on one read, and after how much work a view's turn ends.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const CONFIRMATIONS: usize = 3;

pub async fn run(session: &Session) -> Infallible {
    let config = &session.context.config;
    if config.verify_rows_per_second == 0 || config.views.is_empty() {
        return std::future::pending().await;
    }
    // A view that Postgres cannot compute in time is asked for no more often than any other.
    let mut tried = HashMap::<String, Instant>::new();
    loop {
        sleep(config.verify_interval.min(MAX_ROUND_PAUSE)).await;
        session.context.report.clear(Topic::ViewVerification);
        for view in session.writer.call(|store| Ok(store.views())).await {
            let (name, verified_at) = (view.status.name, view.status.verified_at);
            let age = verified_at.map(|at| Timestamp::now().duration_since(at).unsigned_abs());
            let mut ages = age.into_iter().chain(tried.get(&name).map(Instant::elapsed));
            if view.status.state != ViewState::Live || ages.any(|age| age < config.verify_interval)
            {
                continue;
            }
            tried.insert(name.clone(), Instant::now());
            if let Err(error) = verify(session, &name).await {
                tracing::info!(view = name, %error, "verification was interrupted");
            }
        }
    }
}

/// Verifies one sample after another, until the view ends or Postgres has had its time.
async fn verify(session: &Session, name: &str) -> Result<(), Interruption> {
    let client = connect(&session.context.config.upstream).await?;
    let limit = format!("SET statement_timeout = {}", TIME_LIMIT.as_millis());
    client.batch_execute(&limit).await.map_err(syncline_upstream::Error::from)?;
    let mut round = Round { session, client, name, spent: Duration::ZERO };
    while round.verify_sample().await? && round.spent < TIME_LIMIT {}
    Ok(())
}

/// One view's turn.
struct Round<'a> {
    session: &'a Session,
    client: Client,
    name: &'a str,
    /// How long Postgres has worked so far.
    spent: Duration,
}

impl Round<'_> {
    /// Returns whether there is a further sample.
    async fn verify_sample(&mut self) -> Result<bool, Interruption> {
        let (mut sample, mut differing) = self.compare().await?;
        for _ in 1..CONFIRMATIONS {
            if !differing.is_empty() {
                let (again, keys) = self.compare().await?;
                (sample, differing) = (again, &differing & &keys);
            }
        }
        let (mut count, has_more) = (differing.len() as u64, sample.last.is_some());
        if count == 0 && !has_more && !sample.is_whole {
            count = self.miscount(&sample).await?;
        }
        let (session, name, view) = (self.session, self.name, self.name.to_owned());
        let recorded =
            session.writer.call(move |store| verifying::end(store, &view, sample, count == 0));
        if recorded.await && count > 0 {
            let report = &session.context.report;
            report.update(|status| status.counters.verification_differences += count);
            let message = format!(
                "at least {count} rows of the view {name} differed from Postgres; it is computed again"
            );
            report.raise(Topic::ViewVerification, [notice("verification_failed", message, None)]);
        }
        Ok(has_more && count == 0)
    }

    /// By how much the view's number of rows differs, or zero if its tables changed meanwhile.
    async fn miscount(&mut self, sample: &Sample) -> Result<u64, Interruption> {
        let (session, client) = (self.session, &self.client);
        let before = live_status(session, self.name).await?;
        let started = Instant::now();
        let count = async {
            let read = TableRead::begin(client, &sample.layout.source, None).await?;
            let count = read.count().await?;
            read.end().await?;
            Ok(count)
        };
        let theirs = yield_to_ddl(session, client, count).await?;
        self.spent += started.elapsed();
        session.catalog.survey().await?;
        session.catch_up().await?;
        let after = live_status(session, self.name).await?;
        Ok(if after.changes == before.changes { after.rows.abs_diff(theirs) } else { 0 })
    }

    /// Compares a sample, and returns it with the keys of the rows that differ.
    async fn compare(&mut self) -> Result<(Sample, BTreeSet<Row>), Interruption> {
        let (session, client) = (self.session, &self.client);
        let before = sample(session, self.name).await?;
        let started = Instant::now();
        let theirs = yield_to_ddl(session, client, read(client, &before)).await?;
        self.spent += started.elapsed();
        // A new definition explains any difference.
        session.catalog.survey().await?;
        session.catch_up().await?;
        let after = sample(session, self.name).await?;
        if after.output != before.output {
            return Err(Interruption::Changed);
        }
        let [ours, later, theirs] =
            [&before.rows, &after.rows, &theirs].map(|rows| by_key(&before.layout, rows));
        let differs =
            |key: &&Row| ours.get(*key) == later.get(*key) && ours.get(*key) != theirs.get(*key);
        let differing = ours.keys().chain(theirs.keys()).filter(differs).cloned().collect();
        session.context.report.update(|status| status.counters.verified_rows += ours.len() as u64);
        pace(session, ours.len() as u64).await;
        Ok((before, differing))
    }
}

async fn live_status(session: &Session, name: &str) -> Result<ViewStatus, Interruption> {
    let views = session.writer.call(|store| Ok(store.views())).await;
    let mut statuses = views.into_iter().map(|view| view.status);
    statuses.find(|it| it.name == name && it.state == ViewState::Live).ok_or(Interruption::Changed)
}

async fn sample(session: &Session, name: &str) -> Result<Sample, Interruption> {
    let name = name.to_owned();
    session
        .writer
        .call(move |store| verifying::sample(store, &name))
        .await
        .ok_or(Interruption::Changed)
}

/// Postgres's rows for a sample.
async fn read(client: &Client, sample: &Sample) -> Result<Vec<Row>, Interruption> {
    let (layout, mut rows) = (&*sample.layout, Vec::new());
    if sample.rows.is_empty() && !sample.is_whole {
        return Ok(rows);
    }
    let read = TableRead::begin(client, &layout.source, None).await?;
    let mut scan = if sample.is_whole {
        // Rows that are added meanwhile must not push others past the limit.
        let limit = 10_000 + sample.rows.len() as u64;
        Scan::part(&read, layout, Part::After { key: None, limit }).await?
    } else {
        let keys = Vec::from_iter(sample.rows.iter().map(|row| row.project(&layout.key)));
        Scan::keys(&read, layout, &keys).await?
    };
    while let Some((row, _)) = scan.next().await? {
        rows.push(row);
    }
    read.end().await?;
    Ok(rows)
}

/// Rows as clients get them, by the key that clients know.
fn by_key(layout: &RowLayout, rows: &[Row]) -> BTreeMap<Row, Row> {
    let table = &layout.source;
    let is_visible = |&at: &usize| table.columns[at].pg_type.kind() != ColumnKind::Hidden;
    let visible = Vec::from_iter((0..table.columns.len()).filter(is_visible));
    let key = table.unique_keys.first().unwrap_or(&table.key);
    rows.iter().map(|row| (row.project(key), row.project(&visible))).collect()
}

//! Brings back the tables that are behind: it has the stream reach their migrations, and copies
//! those that need it. The first copy, and the one after a lost slot, start with every table behind.

mod copy;
mod pace;
mod progress;
mod read;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_model::replication::{
    NotSynced, ReplicationPhase, TableStatus, ViewState as ViewPhase,
};
use syncline_upstream::catalog::Survey;
use syncline_upstream::slot;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout_at};

use crate::failure::{Failure, within};
use crate::report::Topic;
use crate::requests::Refreshes;
use crate::session::Session;
use crate::store::TableState;
use crate::store::views::ViewState;
use copy::Copier;

/// Each round of refreshes commits a marker upstream, however many workers ask.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);
/// How many polls a first copy may take before its finished tables are served without the others.
const FIRST_COPY_POLLS: u32 = 3;
/// A round looks at every table, so the copies that end within this time for each share one.
const GATHERING_PER_TABLE: Duration = Duration::from_micros(100);

struct Repairs<'a> {
    session: &'a Arc<Session>,
    copier: Copier,
    copies: JoinSet<(u32, Result<(), Instant>)>,
    copying: HashSet<u32>,
    /// When to try again each table that could not be copied.
    postponed: HashMap<u32, Instant>,
    /// From when the replica is served even if some of its tables are still being copied.
    serve_from: Instant,
    /// Workers' requests for a refresh. They are taken only once the replica is served.
    refreshes: Option<Refreshes>,
}

pub async fn run(session: &Arc<Session>, whole: bool) -> Result<Infallible, Failure> {
    let config = &session.context.config;
    // While an older replica serves readers, wait longer, so that a short recopy replaces it in one
    // step.
    let grace = match session.context.served() {
        Some(_) => config.upstream_timeout,
        None => config.poll_interval * FIRST_COPY_POLLS,
    };
    let mut repairs = Repairs {
        session,
        copier: Copier::new(session.clone()),
        copies: JoinSet::new(),
        copying: HashSet::new(),
        postponed: HashMap::new(),
        serve_from: Instant::now() + grace,
        refreshes: whole.then(|| session.context.inbox.take_refreshes()),
    };
    repairs.run().await
}

impl Repairs<'_> {
    async fn run(&mut self) -> Result<Infallible, Failure> {
        let session = self.session;
        let surveys = session.catalog.subscribe();
        let mut asking = Vec::<oneshot::Sender<()>>::new();
        let mut next_refresh = Instant::now();
        let mut saved = session.progress.saved.subscribe();
        session.catch_up().await?;
        loop {
            saved.mark_unchanged();
            if !asking.is_empty() {
                session.catalog.survey().await?;
                session.catch_up().await?;
            }
            let survey = surveys.borrow().clone();
            let mut tables = self.tables().await;
            self.start_copies(&survey, &tables);
            let has_new_view = self.views().await.iter().any(|view| view.is_migrating);
            if has_new_view || tables.iter().any(|table| table.is_migrating) {
                session.catch_up().await?;
                tables = self.tables().await;
            }
            if self.is_time_to_serve(&tables).await? || !asking.is_empty() {
                tables = session.writer.call(|store| store.serve().map(|()| store.tables())).await;
                self.refreshes.get_or_insert_with(|| session.context.inbox.take_refreshes());
            }
            let views = self.views().await;
            self.report(&survey, &tables, &views);
            for reply in asking.drain(..) {
                let _ = reply.send(());
            }

            // Only a new survey ends the grace of a table that cannot be synced, or finds a view unlocked.
            if tables.iter().any(|it| it.is_unsyncable) || views.iter().any(|it| it.is_undecided) {
                session.catalog.survey().await?;
            }

            let is_settled = self.refreshes.is_some()
                && self.copies.is_empty()
                && views.iter().all(|view| view.status.state != ViewPhase::Building)
                && !tables.iter().any(|table| table.needs_copy || table.is_migrating);
            let next_round = async {
                sleep(session.context.config.poll_interval).await;
                if is_settled {
                    let _ = saved.changed().await;
                }
            };
            let refreshes = async {
                match &mut self.refreshes {
                    Some(refreshes) => {
                        sleep_until(next_refresh.into()).await;
                        refreshes.recv_many(&mut asking, usize::MAX).await
                    }
                    None => std::future::pending().await,
                }
            };
            let mut finished = tokio::select! {
                Some(copy) = self.copies.join_next() => Some(copy),
                _ = refreshes => {
                    next_refresh = Instant::now() + MIN_REFRESH_INTERVAL;
                    None
                }
                () = session.migrated.notified() => None,
                () = next_round => None,
            };
            let gathered_at = Instant::now() + GATHERING_PER_TABLE * tables.len() as u32;
            while let Some(copy) = finished {
                let (oid, outcome) = copy?;
                self.copying.remove(&oid);
                self.postponed.extend(outcome.err().map(|retry_at| (oid, retry_at)));
                let next = timeout_at(gathered_at.into(), self.copies.join_next());
                finished = next.await.unwrap_or_default();
            }
        }
    }

    async fn tables(&self) -> Vec<TableState> {
        self.session.writer.call(|store| Ok(store.tables())).await
    }

    async fn views(&self) -> Vec<ViewState> {
        if self.session.context.config.views.is_empty() {
            return Vec::new();
        }
        self.session.writer.call(|store| Ok(store.views())).await
    }

    fn start_copies(&mut self, survey: &Survey, tables: &[TableState]) {
        if self.copies.is_empty() {
            self.copier.reader.reset();
        }
        let needed = tables.iter().filter(|table| table.needs_copy && !table.is_unsyncable);
        let needed: HashSet<_> = needed.map(|table| table.layout.source.oid).collect();
        self.postponed.retain(|oid, retry_at| needed.contains(oid) && *retry_at > Instant::now());
        self.session.context.report.clear_where(|topic| {
            matches!(topic, Topic::Table(oid) if !needed.contains(&oid) && !self.copying.contains(&oid))
        });
        // A table that has yet to join our publication would miss changes.
        for oid in survey.tables.iter().map(|table| table.oid) {
            if needed.contains(&oid)
                && !self.postponed.contains_key(&oid)
                && self.copying.insert(oid)
            {
                let copier = self.copier.clone();
                let rows = survey.estimated_rows.get(&oid).copied().unwrap_or(0);
                self.copies.spawn(async move { (oid, copier.copy(oid, rows).await) });
            }
        }
    }

    /// Whether the first copy of every table is still running.
    fn is_first_copy(&self, tables: &[TableState]) -> bool {
        tables.iter().any(|it| it.in_first_copy && self.copying.contains(&it.layout.source.oid))
    }

    async fn is_time_to_serve(&self, tables: &[TableState]) -> Result<bool, Failure> {
        // The store lists a first copy's tables at its own pace, so that many share a version.
        if self.refreshes.is_some() {
            return Ok(!self.is_first_copy(tables));
        }
        // Every client reads the app's tables, so nobody could be served without them.
        let app_tables = self.session.context.config.scope().app_tables();
        if tables.iter().any(|it| it.needs_copy && app_tables.contains(&it.layout.source.name)) {
            return Ok(false);
        }
        Ok(!self.is_first_copy(tables)
            || Instant::now() >= self.serve_from && !self.has_predecessor().await?)
    }

    /// Whether another coordinator of this cluster is streaming, as during an upgrade. Its workers
    /// have every table, so no client should be drawn away from them before ours do.
    async fn has_predecessor(&self) -> Result<bool, Failure> {
        let (config, report) = (&self.session.context.config, &self.session.context.report);
        let own = report.read(|status| status.slot.clone());
        let slots =
            within(config.upstream_timeout, slot::list(&self.session.control, &config.scope()))
                .await?;
        let mut others = slots.iter().filter(|slot| Some(&slot.name) != own.as_ref());
        Ok(others.any(|slot| slot.in_this_database && slot.active_pid.is_some()))
    }

    fn report(&self, survey: &Survey, tables: &[TableState], views: &[ViewState]) {
        let report = &self.session.context.report;
        let status = |table: &TableState| {
            let size =
                table.listed.and_then(|id| self.session.replica.size(id)).unwrap_or_default();
            TableStatus {
                name: table.layout.source.name.clone(),
                rows: size.rows,
                bytes: size.bytes,
                skipped_columns: table.layout.source.skipped_columns.clone(),
                repairing: table.needs_copy || table.is_migrating,
                verified_at: table.verified_at,
            }
        };
        let mut statuses: Vec<_> =
            tables.iter().filter(|it| !it.is_unsyncable).map(status).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        let not_synced = survey.unsynced.iter().map(|unsynced| NotSynced {
            table: unsynced.table.clone(),
            code: unsynced.code.to_owned(),
            reason: unsynced.reason.clone(),
            fix: unsynced.fix.clone(),
        });
        // The check reports the views that are refused.
        let failed = views.iter().filter(|view| view.status.state == ViewPhase::Failed);
        report.raise(Topic::FailedViews, failed.filter_map(|view| view.status.problem.clone()));
        report.update(|status| {
            if self.refreshes.is_some() {
                status.tables = statuses;
            }
            status.not_synced = not_synced.collect();
            status.views = views.iter().map(|view| view.status.clone()).collect();
            status.copy = (!self.copies.is_empty()).then(|| self.copier.reader.progress.read());
        });
        if self.refreshes.is_some() {
            let is_first_copy = self.is_first_copy(tables);
            report.set_phase(match is_first_copy {
                true => ReplicationPhase::Copying,
                false => ReplicationPhase::Streaming,
            });
            report.clear_where(|topic| matches!(topic, Topic::Session | Topic::Recopy));
        }
    }
}

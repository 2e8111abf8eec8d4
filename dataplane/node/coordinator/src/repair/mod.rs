//! The one way in which a table enters the replica or is put right: polling finds that it needs
//! a copy, the copy fills a shadow table, and the shadow takes the live table's place.
//!
//! The first copy, and the one after a lost slot, are repairs of every table at once.

mod copy;
mod plan;
mod progress;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_link::Freshness;
use syncline_model::replication::{NotSynced, ReplicationPhase, TableStatus};
use syncline_upstream::catalog::Survey;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::failure::Failure;
use crate::report::Topic;
use crate::requests::Refreshes;
use crate::session::Session;
use crate::store::Held;
use copy::{Copier, Outcome};
use plan::Plan;

/// Each round of refreshes commits a marker upstream, however many workers ask.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);

struct Repairs<'a> {
    session: &'a Arc<Session>,
    copier: Arc<Copier>,
    /// Tables found together are swapped in together, as a migration changed them together.
    groups: JoinSet<Vec<(u32, Outcome)>>,
    copying: HashSet<u32>,
    /// When to try again each table that could not be copied.
    postponed: HashMap<u32, Instant>,
    /// Absent until the replica is whole.
    refreshes: Option<Refreshes>,
}

pub async fn run(session: &Arc<Session>, whole: bool) -> Result<Infallible, Failure> {
    let mut repairs = Repairs {
        session,
        copier: Arc::new(Copier::new(session.clone())),
        groups: JoinSet::new(),
        copying: HashSet::new(),
        postponed: HashMap::new(),
        refreshes: whole.then(|| session.context.inbox.take_refreshes()),
    };
    repairs.run().await
}

impl Repairs<'_> {
    async fn run(&mut self) -> Result<Infallible, Failure> {
        let mut surveys = self.session.inspector.subscribe();
        let (mut finished, mut asking) = (None, Vec::<oneshot::Sender<Freshness>>::new());
        let (mut first, mut next_refresh) = (true, Instant::now());
        loop {
            if finished.is_some() || !asking.is_empty() {
                self.session.inspector.survey().await?;
            }
            let survey = surveys.borrow_and_update().clone();
            // The next session puts this right, before anything is taken away from clients.
            if !self.session.is_set_up(&survey) {
                return Err(Failure::SetupChanged);
            }

            let mut held = self.session.writer.call(|store| Ok(store.held())).await;
            let switching = finished.is_some() || Plan::new(&survey, &held).changes_catalog();
            if switching || !asking.is_empty() || std::mem::take(&mut first) {
                self.session.catch_up().await?;
                if switching {
                    self.switch(&survey, finished.take().unwrap_or_default()).await?;
                }
                held = self.session.writer.call(|store| Ok(store.held())).await;
            }
            let plan = Plan::new(&survey, &held);
            self.start_copies(&survey, &plan);
            let repairing = plan.repairing();
            self.report(&survey, &held, &repairing);
            for reply in asking.drain(..) {
                let _ = reply.send(Freshness { repairing: repairing.clone() });
            }

            let refreshes = async {
                match &mut self.refreshes {
                    Some(refreshes) => {
                        sleep_until(next_refresh.into()).await;
                        refreshes.recv_many(&mut asking, usize::MAX).await
                    }
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                Some(group) = self.groups.join_next() => finished = Some(group?),
                _ = refreshes => next_refresh = Instant::now() + MIN_REFRESH_INTERVAL,
                _ = surveys.changed() => {}
                () = sleep(self.session.context.config.poll_interval) => {}
            }
        }
    }

    async fn switch(
        &mut self,
        survey: &Arc<Survey>,
        group: Vec<(u32, Outcome)>,
    ) -> Result<(), Failure> {
        let context = &self.session.context;
        let mut ready = Vec::new();
        for (oid, outcome) in group {
            self.copying.remove(&oid);
            match outcome {
                Outcome::Ready => ready.push(oid),
                Outcome::Failed { retry_at } => drop(self.postponed.insert(oid, retry_at)),
                Outcome::Unwanted => {}
            }
        }
        if self.refreshes.is_none() {
            let copied = survey.tables.iter().filter(|table| ready.contains(&table.oid));
            let copied: HashSet<_> = copied.map(|table| &table.name).collect();
            if !context.config.scope().app_tables().iter().all(|name| copied.contains(name)) {
                return Err(Failure::SetupChanged);
            }
            self.refreshes = Some(context.inbox.take_refreshes());
        }
        let (survey, copies) = (survey.clone(), ready.len() as u64);
        let arrange = move |held: &[Held]| Plan::new(&survey, held).arrange();
        self.session.writer.call(move |store| store.switch(&ready, arrange)).await;
        context.report.update(|status| status.counters.table_copies += copies);
        Ok(())
    }

    fn start_copies(&mut self, survey: &Survey, plan: &Plan<'_>) {
        if self.groups.is_empty() {
            self.copier.progress.reset();
        } else if self.refreshes.is_none() {
            // The first group to finish makes the replica whole, so there must be no other.
            return;
        }
        let needed: HashSet<_> = plan.to_copy().map(|table| table.oid).collect();
        self.postponed.retain(|_, retry_at| *retry_at > Instant::now());
        self.session.context.report.clear_where(|topic| {
            matches!(topic, Topic::Table(oid) if !needed.contains(&oid) && !self.copying.contains(&oid))
        });
        let due = |oid: &u32| !self.copying.contains(oid) && !self.postponed.contains_key(oid);
        let estimate = |oid| (oid, survey.estimated_rows.get(&oid).copied().unwrap_or(0));
        let group: Vec<_> = needed.iter().copied().filter(due).map(estimate).collect();
        if !group.is_empty() {
            self.copying.extend(group.iter().map(|(oid, _)| oid));
            self.groups.spawn(self.copier.clone().copy_group(group));
        }
    }

    fn report(&self, survey: &Survey, held: &[Held], repairing: &[String]) {
        let report = &self.session.context.report;
        let repairing: HashSet<_> = repairing.iter().collect();
        let table = |held: &Held| TableStatus {
            name: held.source.name.clone(),
            rows: self.session.replica.size(held.id).map_or(0, |size| size.rows),
            bytes: self.session.replica.size(held.id).map_or(0, |size| size.bytes),
            skipped_columns: held.source.skipped_columns.clone(),
            repairing: repairing.contains(&held.source.name),
            verified_at: held.verified_at,
        };
        let mut tables: Vec<_> = held.iter().map(table).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let not_synced = survey.unsynced.iter().map(|unsynced| NotSynced {
            table: unsynced.table.clone(),
            code: unsynced.code.to_owned(),
            reason: unsynced.reason.clone(),
            fix: unsynced.fix.clone(),
        });
        report.update(|status| {
            if self.refreshes.is_some() {
                status.tables = tables;
            }
            status.not_synced = not_synced.collect();
            status.copy = (!self.groups.is_empty()).then(|| self.copier.progress.read());
        });
        if self.refreshes.is_some() {
            report.set_phase(ReplicationPhase::Streaming);
            report.clear_where(|topic| matches!(topic, Topic::Session | Topic::Recopy));
        }
    }
}

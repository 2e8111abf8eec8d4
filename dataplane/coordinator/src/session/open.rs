//! Sets the database up, and either resumes the replica's stream or starts a new one.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncline_coordinator_api::Duty;
use syncline_fault_point::fault_point;
use syncline_model::replication::ReplicationPhase;
use syncline_replica::Replica;
use syncline_upstream::catalog::Survey;
use syncline_upstream::slot::{self, Slot};
use syncline_upstream::{
    Client, Lsn, ReplicationClient, ReplicationStream, Scope, SqlState, activity, app_tables,
    check, connect, publication,
};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::CatalogWatcher;
use crate::failure::{Discontinuity, Failure, waiting_for, within};
use crate::report::Topic;
use crate::store::saved::{self, Bookmark, CommitId};
use crate::store::{Start, TrackedTable};
use crate::supervisor::{Carryover, Context};
use crate::{Config, advice, replicas};

/// How long a predecessor's sender may take to notice that its client is gone.
const RELEASE_TIME: Duration = Duration::from_secs(3);

pub struct Opened {
    pub control: Arc<Client>,
    pub catalog: CatalogWatcher,
    pub stream: ReplicationStream,
    pub start: Start,
}

struct Opening<'a> {
    context: &'a Arc<Context>,
    scope: Scope,
    control: &'a Client,
    replication: ReplicationClient,
    /// The database as it is, with the end of its WAL for a position and no slot.
    here: Bookmark,
}

pub async fn open(context: &Arc<Context>, carryover: &mut Carryover) -> Result<Opened, Failure> {
    let Context { config, report, .. } = &**context;
    let setting_up = context.inbox.setting_up.clone().drop_guard();
    let served = context.served();
    let saved = match served.clone().filter(|_| carryover.broken.is_none()) {
        Some(replica) => spawn_blocking(move || saved::load(&replica)).await??,
        None => None,
    };
    context.fence.check(context).await?;
    if let Some((bookmark, _)) = &saved {
        report.update(|status| status.slot = Some(bookmark.slot.clone()));
    }

    // Nothing is created in a database that cannot be synced.
    if saved.is_none() {
        advice::ensure_no_blockers(config).await?;
    }

    let (scope, limit) = (config.scope(), config.stall_timeout());
    let mut control = connect(&config.upstream).await?;
    fault_point!(async "tables-creating");
    within(limit, app_tables::ensure(&mut control, &scope)).await?;
    drop(setting_up);
    context.fence.claim(context).await;
    within(limit, publication::ensure(&control, &scope)).await?;
    let control = Arc::new(control);
    let catalog = CatalogWatcher::new(control.clone(), context);
    let survey = publish_tables(&control, &catalog, config, saved.is_some()).await?;

    let mut replication = connect_replication(config).await?;
    let system = within(limit, replication.identify_system()).await?;
    let here = Bookmark {
        system_id: system.system_id,
        database: within(limit, slot::database_oid(&control)).await?,
        publications: survey.publications.clone(),
        resyncs: config.resyncs,
        slot: String::new(),
        position: system.position,
        last: CommitId::default(),
    };
    let opening = Opening { context, scope, control: &control, replication, here };
    let (stream, start) = match (served, saved) {
        (Some(replica), Some((bookmark, live))) => opening.resume(replica, bookmark, live).await?,
        (served, _) => opening.start_afresh(served, carryover).await?,
    };
    Ok(Opened { control, catalog, stream, start })
}

pub async fn connect_replication(config: &Config) -> Result<ReplicationClient, Failure> {
    let mut replication = ReplicationClient::connect(&config.upstream).await?;
    // With a longer timeout or none, a dead connection would keep the slot from us.
    let set_timeout = format!("SET wal_sender_timeout = {}", config.upstream_timeout.as_millis());
    within(config.stall_timeout(), replication.simple_query(&set_timeout)).await?;
    Ok(replication)
}

/// Brings our publication up to date, and fails if the app's own tables cannot be synced.
async fn publish_tables(
    control: &Client,
    catalog: &CatalogWatcher,
    config: &Config,
    resuming: bool,
) -> Result<Arc<Survey>, Failure> {
    let scope = config.scope();
    let mut survey = catalog.survey().await?;
    advice::refuse_if_blocked(check::table_findings(&survey, &scope))?;
    // A stream that can resume leaves new tables, which may be busy, for later.
    if !resuming || !survey.leaving.is_empty() || !has_app_tables(&survey, &scope) {
        publication::update(control, &scope, &survey).await?;
        survey = catalog.survey().await?;
    }
    if has_app_tables(&survey, &scope) { Ok(survey) } else { Err(Failure::SetupChanged) }
}

pub fn has_app_tables(survey: &Survey, scope: &Scope) -> bool {
    scope.app_tables().iter().all(|name| survey.tables.iter().any(|table| table.name == *name))
}

impl Opening<'_> {
    async fn slots(&self) -> Result<Vec<Slot>, Failure> {
        within(self.context.config.upstream_timeout, slot::list(self.control, &self.scope)).await
    }

    async fn resume(
        self,
        replica: Replica,
        mut bookmark: Bookmark,
        live: Vec<TrackedTable>,
    ) -> Result<(ReplicationStream, Start), Failure> {
        if replica.epoch() <= *self.context.inbox.outdated_epoch.borrow() {
            return Err(Discontinuity::WorkerAhead.into());
        }
        let slots = self.slots().await?;
        continuity(&bookmark, &self.here, &slots)?;

        let Self { context, scope, control, replication, here } = self;
        let (limit, publications) = (context.config.upstream_timeout, scope.all_publications());
        // The other coordinator of a pair may be frozen, and still hold the slot.
        if context.followers.duty() == Duty::Active
            && let Some(pid) =
                slots.iter().find(|it| it.name == bookmark.slot).and_then(|it| it.active_pid)
        {
            within(limit, activity::end_sender(control, pid)).await?;
        }
        let started = replication.start(&bookmark.slot, bookmark.last.lsn, &publications);
        let stream = match within(limit, started).await {
            Err(Failure::Upstream(error)) if error.is(&SqlState::OBJECT_IN_USE) => {
                let message = format!(
                    "the replication slot {} is in use, by another coordinator or by a \
                     connection that Postgres has yet to time out",
                    bookmark.slot
                );
                return Err(Failure::blocked("slot_in_use", message, None));
            }
            started => started?,
        };
        // Only now that we hold the slot can nobody else move it.
        let slots = within(limit, slot::list(control, &scope)).await?;
        let confirmed = continuity(&bookmark, &here, &slots)?;
        // What the slot has confirmed is in its history. If our last transaction is later than
        // that, the stream starts with it, unless this database has another history.
        let expected = (confirmed <= bookmark.last.lsn).then_some(bookmark.last);
        bookmark.position = confirmed;
        let resumed = replica.clone();
        let views = spawn_blocking(move || saved::load_views(&resumed)).await??;
        Ok((stream, Start { replica, bookmark, live: Some(live), views, expected }))
    }

    async fn start_afresh(
        mut self,
        served: Option<Replica>,
        carryover: &mut Carryover,
    ) -> Result<(ReplicationStream, Start), Failure> {
        let context = self.context.clone();
        let Context { config, report, .. } = &*context;
        let outdated_epoch = *context.inbox.outdated_epoch.borrow();
        let mut in_place = None;
        if let Some(replica) = served {
            let cause = announce_recopy(&context, carryover)?;
            if cause.needs_new_epoch() {
                carryover.led_epoch = None;
            }
            if cause != Discontinuity::ReplicaDamaged {
                let detached = replica.clone();
                spawn_blocking(move || saved::detach(&detached)).await??;
                carryover.broken = None;
            }
            let epoch = replica.epoch();
            in_place =
                (carryover.led_epoch == Some(epoch) && epoch > outdated_epoch).then_some(replica);
        }
        carryover.slots_given_up = report.read(|status| status.counters.slots_given_up);
        let (slot, position) = self.create_slot().await?;
        let publications = self.scope.all_publications();
        let stream = self.replication.start(&slot, position, &publications);
        let stream = within(config.upstream_timeout, stream).await?;
        let replica = match in_place {
            Some(replica) => replica,
            None => {
                let (config, served) = (config.clone(), context.served());
                let create = move || {
                    // If there is still no room, the copy says so.
                    let _ = served.as_ref().map(Replica::make_room_for_copy);
                    replicas::create(&config, served.map_or(0, |it| it.epoch()).max(outdated_epoch))
                };
                spawn_blocking(create).await??
            }
        };
        carryover.broken = None;
        report.set_phase(ReplicationPhase::Copying);
        report.clear(Topic::Session);
        let bookmark = Bookmark { slot, position, ..self.here };
        Ok((
            stream,
            Start { replica, bookmark, live: None, views: BTreeMap::new(), expected: None },
        ))
    }

    /// Drops the idle slots of our predecessors, and creates one under the first free name.
    async fn create_slot(&mut self) -> Result<(String, Lsn), Failure> {
        let Context { config, report, .. } = &**self.context;
        let (control, limit) = (self.control, config.upstream_timeout);
        report.update(|status| status.slot = None);
        let started = Instant::now();
        let mut names = self.scope.slot_names();
        for slot in self.slots().await? {
            while slot.in_this_database
                && !within(limit, slot::drop_idle(control, &slot.name)).await?
                && started.elapsed() < RELEASE_TIME
            {
                sleep(Duration::from_millis(100)).await;
            }
        }
        let taken = self.slots().await?;
        names.retain(|name| taken.iter().all(|slot| slot.name != *name));
        let Some(name) = names.into_iter().next() else {
            let message = "other coordinators or databases use every slot name of this cluster";
            let fix = "Give each cluster on this server its own SYNCLINE_CLUSTER_ID.";
            return Err(Failure::blocked("slot_names_taken", message.into(), Some(fix.into())));
        };
        report.update(|status| status.slot = Some(name.clone()));

        let (pid, started) = (self.replication.backend_pid(), Instant::now());
        let position = {
            let mut created =
                pin!(slot::create(&mut self.replication, &name, config.slot_failover));
            loop {
                if let Ok(position) = timeout(config.poll_interval, &mut created).await {
                    break position?;
                }
                if let Some(open) =
                    within(limit, activity::blockers_of(control, pid)).await?.first()
                {
                    let mut problem = waiting_for("the replication slot", open, started.elapsed());
                    problem.blocking = true;
                    report.raise(Topic::Session, [problem]);
                }
            }
        };
        Ok((name, position))
    }
}

/// The slot's confirmed position, if the stream can carry on from `ours`.
fn continuity(ours: &Bookmark, here: &Bookmark, slots: &[Slot]) -> Result<Lsn, Discontinuity> {
    if (ours.system_id, ours.database) != (here.system_id, here.database) {
        return Err(Discontinuity::OtherDatabase);
    }
    if here.position <= ours.last.lsn {
        return Err(Discontinuity::HistoryDiverged);
    }
    let slot = slots.iter().find(|slot| slot.name == ours.slot && slot.in_this_database);
    let slot = slot.ok_or(Discontinuity::SlotMissing)?;
    match slot.confirmed {
        _ if slot.invalidated => Err(Discontinuity::SlotInvalidated),
        // Postgres would skip ahead without a word.
        Some(confirmed) if confirmed > ours.position => Err(Discontinuity::SlotAhead),
        None => Err(Discontinuity::SlotAhead),
        _ if ours.publications != here.publications => Err(Discontinuity::OtherPublications),
        _ if ours.resyncs != here.resyncs => Err(Discontinuity::Requested),
        Some(confirmed) => Ok(confirmed),
    }
}

fn announce_recopy(context: &Context, carryover: &Carryover) -> Result<Discontinuity, Failure> {
    let Context { config, report, .. } = context;
    let given_up = report.read(|status| status.counters.slots_given_up) > carryover.slots_given_up;
    let cause = match carryover.broken {
        Some(Discontinuity::SlotMissing) if given_up => Discontinuity::SlotGivenUp,
        broken => broken.unwrap_or(Discontinuity::Unfinished),
    };
    if !config.auto_reset {
        return Err(cause.into());
    }
    let mut problem = cause.problem();
    // A second attempt at the same recopy keeps the first one's reason.
    if cause != Discontinuity::Unfinished || report.read(|status| status.last_recopy.is_none()) {
        report.update(|status| {
            status.counters.recopies += 1;
            status.last_recopy = Some(problem.clone());
        });
        problem.message += "; every table is being copied again";
        report.raise(Topic::Recopy, [problem]);
    }
    Ok(cause)
}

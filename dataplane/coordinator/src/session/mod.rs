//! One connection to the slot, from its start to the first error, and all that runs beside it.

mod acknowledge;
mod catalog;
mod ddl_barrier;
mod heartbeat;
mod indexes;
mod open;
mod poller;
mod progress;
mod publisher;
mod reader;

use std::convert::Infallible;
use std::sync::Arc;

use syncline_replica::Replica;
use syncline_upstream::Client;
use syncline_upstream::catalog::Survey;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use catalog::CatalogWatcher;
pub use heartbeat::Markers;
pub use progress::StreamProgress;

use crate::failure::{Discontinuity, Failure};
use crate::store::writer::Writer;
use crate::store::{Store, saved};
use crate::supervisor::{Carryover, Context};
use crate::{advice, repair, verify, verify_views};

/// What a session's tasks share.
pub struct Session {
    pub context: Arc<Context>,
    /// The connection for short statements that wait for no lock.
    pub control: Arc<Client>,
    pub catalog: CatalogWatcher,
    pub writer: Writer,
    pub replica: Replica,
    /// Signalled when the store has taken a new survey.
    pub migrated: Notify,
    pub progress: Arc<StreamProgress>,
    /// The oids of the publications that the stream reads.
    publications: Vec<u32>,
    markers: Arc<Markers>,
}

impl Session {
    /// Whether the publications and the app's tables are still as the session found them.
    pub fn is_set_up(&self, survey: &Survey) -> bool {
        survey.publications == self.publications
            && open::has_app_tables(survey, &self.context.config.scope())
    }
}

/// Runs one session. It returns `Ok` only when told to stop.
pub async fn run(
    context: &Arc<Context>,
    carryover: &mut Carryover,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let Some(opened) = stop.run_until_cancelled(open::open(context, carryover)).await else {
        return Ok(());
    };
    let open::Opened { control, catalog, mut stream, start } = opened?;
    let (replica, whole) = (start.replica.clone(), start.live.is_some());
    let publications = start.bookmark.publications.clone();
    let markers = Arc::new(Markers::new(&context.config));
    let (chunks, arrived) = mpsc::unbounded_channel();
    let (passed, chunk_receiver) = mpsc::unbounded_channel();
    let progress = Arc::<StreamProgress>::default();
    let store =
        Store::new(context.clone(), start, stream.feedback(), markers.clone(), progress.clone());
    let (writer, mut writing) = Writer::spawn(store, chunk_receiver);
    let context = context.clone();
    let migrated = Notify::new();
    let session = Arc::new(Session {
        context,
        control,
        catalog,
        writer,
        replica,
        migrated,
        progress,
        publications,
        markers,
    });

    // A task of its own, so that reading a large catalog never delays the stream.
    let mut tasks = AbortOnDropHandle::new(tokio::spawn(run_tasks(session.clone(), whole)));
    let mut written = None;
    let outcome = tokio::select! {
        Err(failure) = reader::read(&session, &mut stream, chunks) => Err(failure),
        Err(failure) = ddl_barrier::run(&session, arrived, passed) => Err(failure),
        ended = &mut tasks => ended.map_err(Failure::from).flatten().map(|never| match never {}),
        ended = &mut writing => {
            written = Some(ended);
            Ok(())
        }
        () = stop.cancelled() => Ok(()),
    };
    drop(tasks);
    let written = match written {
        Some(written) => written,
        None => heartbeat::stall_during(&session.context, writing).await,
    };
    let outcome = written.map_err(Failure::from).flatten().and(outcome);
    if outcome.is_ok() {
        acknowledge::close(&session, stream).await;
    }
    clean_up(&session, carryover, matches!(outcome, Err(Failure::Storage(_)))).await;
    outcome
}

async fn run_tasks(session: Arc<Session>, whole: bool) -> Result<Infallible, Failure> {
    let mut outdated = session.context.inbox.outdated_epoch.subscribe();
    let epoch = session.replica.epoch();
    tokio::select! {
        failure = repair::run(&session, whole) => failure,
        failure = heartbeat::run(&session) => failure,
        failure = poller::run(&session) => failure,
        failure = publisher::run(&session) => failure,
        failure = session.context.fence.watch(&session.context) => failure,
        never = advice::run(&session.context, session.catalog.subscribe()) => match never {},
        never = indexes::run(&session) => match never {},
        never = verify::run(&session) => match never {},
        never = verify_views::run(&session) => match never {},
        _ = async { outdated.wait_for(|&outdated| epoch <= outdated).await.map(drop) } => {
            Err(Discontinuity::WorkerAhead.into())
        }
    }
}

async fn clean_up(session: &Session, carryover: &mut Carryover, storage_failed: bool) {
    let replica = session.replica.clone();
    if replica.head() == 0 {
        replica.discard();
    } else if session.markers.any_arrived() {
        carryover.led_epoch = Some(replica.epoch());
    }
    // The next session goes on with unfinished copies, unless they may be what filled the disk.
    if storage_failed
        && let Ok(Err(error)) = spawn_blocking(move || saved::drop_shadows(&replica)).await
    {
        tracing::warn!(%error, "cannot drop unfinished copies");
    }
}

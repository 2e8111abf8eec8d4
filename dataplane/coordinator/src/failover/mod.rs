//! One coordinator of a pair: it stands by until it is elected, and is active until it is not.
//!
//! The active one holds an advisory lock, which Postgres frees when it dies or falls silent. The
//! record in Postgres says who may then take over. `election` waits for that, and `term` keeps the
//! record true.

mod election;
mod pace;
mod term;

use std::sync::Arc;
use std::time::Duration;

use syncline_coordinator_api::{Contact, Duty, StandbyEnd};
use syncline_replica::{Durability, Replica};
use syncline_upstream::app_tables::coordinators::Register;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Identity;
use crate::failure::{Failure, within};
use crate::supervisor::Context;
use crate::{fence, replicas};
use election::{Claim, Election};
use term::Term;

/// How long Postgres lets the active coordinator be silent before it frees its lock.
const SILENCE: Duration = Duration::from_secs(4);
/// How often each coordinator reads the record.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a statement on the record may take.
const STATEMENT_TIME: Duration = Duration::from_secs(3);
/// How long a coordinator that stops waits for its standby to have its last commit.
const HANDOVER_TIME: Duration = Duration::from_millis(300);
/// How long a coordinator whose term has ended leaves the election to the other.
const GIVE_WAY_TIME: Duration = Duration::from_secs(2);

/// Starts the link's work for a standby, which returns the replica when it is told to stop.
pub type Follow = Box<dyn Fn(StandbyEnd) -> JoinHandle<Option<Replica>> + Send + Sync>;

pub async fn run(context: Arc<Context>, me: Identity, follow: Follow, stop: &CancellationToken) {
    let Context { config, followers, report, .. } = &*context;
    let on_disk = config.clone();
    let open = move || {
        let opened = replicas::open_newest(&on_disk);
        opened.inspect_err(|error| tracing::warn!(%error, "cannot open the replica")).ok()?
    };
    let mut replica = spawn_blocking(open).await.ok().flatten();
    let (mut election, mut pause) = (Election::new(&context, &me), Duration::ZERO);
    loop {
        let (contact, contacts) = watch::channel(Contact::Untried);
        let (id, stop_following, folders) = (standby_id(), stop.child_token(), config.clone());
        let following = follow(StandbyEnd {
            id,
            replica: replica.take(),
            new_folder: Box::new(move || replicas::folder_for_snapshot(&folders)),
            contact,
            stop: stop_following.clone(),
        });
        let elected = stop
            .run_until_cancelled(async {
                sleep(pause).await;
                election.win(id.cast_signed(), contacts).await
            })
            .await;
        let Some((register, claim)) = elected else { return drop(following.await) };

        tracing::info!(?claim, "taking over as the active coordinator");
        report.change_duty(true);
        stop_following.cancel();
        let (mut term, stop_sessions) = (Term::new(&context, &me, register), stop.child_token());
        let serve = async {
            if let Some(replica) = take_over(following, claim).await {
                context.serve(replica);
            }
            if stop_sessions.is_cancelled() {
                return;
            }
            followers.set_duty(Duty::Active);
            crate::replicate(&context, &stop_sessions).await;
            if let Some(replica) = context.served() {
                let _ = timeout(HANDOVER_TIME, followers.wait_for_release(&replica)).await;
            }
        };
        let mut serve = std::pin::pin!(serve);
        let ended = tokio::select! {
            () = &mut serve => None,
            reason = term.keep() => Some(reason),
        };
        // Nothing more may leave before the lock does.
        followers.set_duty(Duty::Standby);
        drop(term);
        let Some(reason) = ended else { return };
        tracing::warn!("standing by, because {reason}");
        stop_sessions.cancel();
        serve.await;
        replica = context.heads.send_replace(None).map(|head| head.replica);
        report.change_duty(false);
        pause = GIVE_WAY_TIME;
    }
}

/// The replica to go on from, made durable, if there is one that has all that was ever served.
async fn take_over(following: JoinHandle<Option<Replica>>, claim: Claim) -> Option<Replica> {
    let replica = following.await.ok()??;
    let prepare = move || {
        if claim == Claim::Vacancy {
            replica.discard();
            return None;
        }
        // If the disk is failing, the first session says so.
        let _ = replica.begin().and_then(|tx| tx.commit(Durability::Synced));
        Some(replica)
    };
    spawn_blocking(prepare).await.ok()?
}

/// Rises with the clock, so that a replacement is preferred to a standby that should have stopped.
fn standby_id() -> u64 {
    replicas::clock_millis() << 16 | u64::from(rand::random::<u16>())
}

/// Opens the connection that holds the lock, if this coordinator gets that.
async fn connect(context: &Context, me: &Identity) -> Result<Register, Failure> {
    let register =
        within(context.config.upstream_timeout, fence::open_register(&context.config, me)).await?;
    within(STATEMENT_TIME, register.end_after_silence(SILENCE)).await?;
    Ok(register)
}

//! Gathers what each part of the coordinator knows into one status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use syncline_model::replication::{FailoverStatus, Problem, ReplicationPhase, ReplicationStatus};
use tokio::sync::watch;

/// The part of the coordinator that raised a problem. The status lists problems in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Session,
    Heartbeat,
    Sender,
    Wal,
    Standby,
    Recopy,
    Publication,
    Table(u32),
    FailedViews,
    ViewVerification,
    Check,
}

/// A handle through which any task updates the status.
#[derive(Clone)]
pub struct Reporter(Arc<Inner>);

struct Inner {
    status: watch::Sender<ReplicationStatus>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The phase that is reported unless a problem blocks replication.
    phase: ReplicationPhase,
    problems: BTreeMap<Topic, Vec<Problem>>,
    stalled_since: Option<Instant>,
    last_progress: Option<Instant>,
}

impl Reporter {
    pub fn new() -> (Self, watch::Receiver<ReplicationStatus>) {
        let (status, receiver) = watch::channel(ReplicationStatus::default());
        (Self(Arc::new(Inner { status, state: Mutex::default() })), receiver)
    }

    /// Changes any field of the status but the phase and the problems.
    pub fn update(&self, change: impl FnOnce(&mut ReplicationStatus)) {
        self.0.status.send_modify(change);
    }

    pub fn read<T>(&self, look: impl FnOnce(&ReplicationStatus) -> T) -> T {
        look(&self.0.status.borrow())
    }

    /// Forgets all but the counters, as one of a pair becomes the active one or the standby.
    pub fn change_duty(&self, active: bool) {
        *self.0.state.lock() = State::default();
        self.update(|status| {
            let failover = Some(FailoverStatus { active, ready: false });
            *status =
                ReplicationStatus { counters: status.counters, failover, ..Default::default() };
        });
    }

    pub fn set_failover_ready(&self, ready: bool) {
        self.update(|status| status.failover.iter_mut().for_each(|it| it.ready = ready));
    }

    pub fn set_phase(&self, phase: ReplicationPhase) {
        self.change(|state| std::mem::replace(&mut state.phase, phase) != phase);
    }

    /// Replaces a topic's problems, and logs those of a new kind.
    pub fn raise(&self, topic: Topic, problems: impl IntoIterator<Item = Problem>) {
        let problems: Vec<_> = problems.into_iter().collect();
        self.change(|state| {
            let old = state.problems.remove(&topic).unwrap_or_default();
            for problem in problems.iter().filter(|new| old.iter().all(|p| p.code != new.code)) {
                tracing::warn!(code = problem.code, fix = problem.fix, "{}", problem.message);
            }
            let changed = old != problems;
            state.problems.extend((!problems.is_empty()).then_some((topic, problems)));
            changed
        });
    }

    pub fn clear(&self, topic: Topic) {
        self.raise(topic, None);
    }

    pub fn clear_where(&self, outdated: impl Fn(Topic) -> bool) {
        self.change(|state| {
            let before = state.problems.len();
            state.problems.retain(|&topic, _| !outdated(topic));
            state.problems.len() != before
        });
    }

    /// Records that the stream delivered changes, or moved on through the WAL.
    pub fn note_progress(&self) {
        self.0.state.lock().last_progress = Some(Instant::now());
    }

    pub fn since_progress(&self) -> Duration {
        self.0.state.lock().last_progress.map_or(Duration::MAX, |time| time.elapsed())
    }

    pub fn stalled_for(&self) -> Option<Duration> {
        self.0.state.lock().stalled_since.map(|time| time.elapsed())
    }

    fn change(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.0.state.lock();
        if !change(&mut state) {
            return;
        }
        let mut problems: Vec<_> = state.problems.values().flatten().cloned().collect();
        problems.sort_by_key(|problem| !problem.blocking);
        let stalled = problems.first().is_some_and(|problem| problem.blocking);
        state.stalled_since = stalled.then(|| state.stalled_since.unwrap_or_else(Instant::now));
        self.update(|status| {
            status.phase = if stalled { ReplicationPhase::Stalled } else { state.phase };
            status.problems = problems;
        });
    }
}

//! When nodes are replaced.
//!
//! A spare worker, with the next ordinal, goes first as the canary and serves while the others are
//! replaced one by one. The coordinator goes last, once no client is moving. Workers of another
//! replica format get a second coordinator, which takes the first one's place at the end.
//!
//! A standby is replaced once the canary has passed, and takes over when the active one is replaced.
//! If the format changes, it is that second coordinator.
//!
//! Until the canary has passed, the cluster's own workers start on the last good release.
//!
//! The spare also stands in for an evicted worker that has no peer.

use std::time::{Duration, Instant};

use syncline_model::cluster::Release;

use super::{Health, Node, Role, View};
use crate::status::STALE_SECONDS;

/// How long a release's first worker must keep up before any other node runs that release.
const CANARY_TIME: Duration = Duration::from_secs(10);

/// Tries a new release on one worker.
#[derive(Default)]
pub struct Canary {
    /// The instance of the canary that keeps up, its restarts, and since when it has.
    worker: Option<(String, u32, Instant)>,
    passed: Option<Release>,
}

impl Canary {
    /// Whether the wanted release has yet to show that it may replace another.
    pub fn is_pending(&mut self, view: &View<'_>) -> bool {
        let is_wanted = |node: &Node| node.release == *view.release;
        self.passed.take_if(|passed| passed != view.release);
        if self.passed.is_some() || view.nodes.iter().all(is_wanted) {
            self.worker = None;
            return false;
        }
        let canary = view.nodes.iter().find(|node| is_wanted(node) && node.is_fresh());
        self.worker = canary.map(|node| match self.worker.take() {
            Some(same) if (&same.0, same.1) == (&node.instance, node.restarts) => same,
            _ => (node.instance.clone(), node.restarts, view.now),
        });
        if self.worker.as_ref().is_some_and(|(.., since)| view.now - *since >= CANARY_TIME) {
            self.passed = Some(view.release.clone());
        }
        self.passed.is_none()
    }
}

pub struct Step {
    pub workers: u32,
    /// The ordinal of the coordinator that the cluster depends on.
    pub coordinator: u32,
    /// Whether the other ordinal runs as a coordinator of another format.
    pub rebuilding: bool,
    pub replace: Vec<(Role, u32)>,
    /// The worker that is wanted, and that no other could stand in for.
    pub sole_worker: Option<u32>,
    /// What workers start on for now, in place of the wanted release.
    pub fallback: Option<Release>,
}

/// The next step of a rollout. `proven` is the last release that ran on every node.
pub fn next_step(
    wanted: u32,
    (coordinator, standby): (u32, bool),
    nodes: &[Node],
    on_trial: bool,
    proven: Option<&Release>,
) -> Step {
    let workers: Vec<&Node> = nodes.iter().filter(|node| node.role == Role::Worker).collect();
    let has_outdated = workers.iter().any(|worker| !worker.current);
    let coordinator = main_coordinator(coordinator, nodes, !has_outdated && !on_trial);
    let (main, other) =
        (coordinator_at(nodes, coordinator), coordinator_at(nodes, 1 - coordinator));
    let is_one_format =
        main.and_then(Node::link).is_some_and(|link| other.and_then(Node::link) == Some(link));
    // With a standby there is always a second coordinator, which alone is no sign of a rebuild.
    let wants_format = wants_another_format(main, &workers);
    let is_pair =
        standby && (is_one_format || other.is_none_or(|it| it.link().is_none()) && !wants_format);
    let rebuilding = !is_pair && needs_both(main, other, &workers);

    // A cluster that is asleep has a worker for as long as there is something to try.
    let wanted = wanted.max(u32::from(on_trial || rebuilding));
    // Its workers may be unable to follow a coordinator of any other release.
    let proven = proven.filter(|&it| on_trial && main.is_some_and(|main| main.release == *it));
    let restoring = proven.and_then(|_| restore_workers(wanted, &workers));
    let fallback = restoring.and(proven).cloned();
    let (count, worker) =
        restoring.unwrap_or_else(|| roll_workers(wanted, &workers, on_trial, proven));
    let settled = !has_outdated && workers.iter().all(|worker| worker.ordinal < wanted);
    let outdated = main.filter(|main| !main.current && !rebuilding).filter(|main| {
        // One of a pair waits for the other to be ready, which then takes its place.
        let is_due = settled && !(standby && main.failover().is_some());
        feeds_nobody(main, &workers) || (!on_trial && (is_due || is_stalled(main)))
    });
    let outdated_standby = other.filter(|it| standby && !it.current && !rebuilding);
    let outdated_standby = outdated_standby
        .filter(|it| !on_trial || wants_format || matches!(it.health, Health::Down(_)));
    let replace = outdated
        .into_iter()
        .chain(outdated_standby)
        .chain(worker)
        .map(|node| (node.role, node.ordinal));
    let sole = sole_worker(wanted, &workers)
        .filter(|sole| worker.is_none_or(|it| it.ordinal != sole.ordinal));
    Step {
        workers: if sole.is_some_and(|sole| sole.evicted) { wanted + 1 } else { count },
        coordinator,
        rebuilding,
        replace: replace.collect(),
        sole_worker: sole.map(|sole| sole.ordinal),
        fallback,
    }
}

/// The ordinal that the cluster depends on from now. That passes to the other coordinator when it has
/// taken over, or when it is up to date and the workers are done with the former.
fn main_coordinator(former: u32, nodes: &[Node], workers_are_done: bool) -> u32 {
    let at = |ordinal| coordinator_at(nodes, ordinal);
    let has_failed_over = at(1 - former)
        .is_some_and(|it| it.failover().is_some() && it.is_active())
        && !at(former).is_some_and(Node::is_active);
    let main = if has_failed_over { 1 - former } else { former };
    let hands_over = at(1 - main).is_some_and(|next| {
        next.current && at(main).is_none_or(|main| !main.current && workers_are_done && next.ready)
    });
    if hands_over { 1 - main } else { main }
}

fn coordinator_at(nodes: &[Node], ordinal: u32) -> Option<&Node> {
    nodes.iter().find(|it| it.is(Role::Coordinator, ordinal) && !it.leaving)
}

/// One of the cluster's own workers that takes clients, if no other that stays does.
fn sole_worker<'a>(wanted: u32, all: &[&'a Node]) -> Option<&'a Node> {
    let has_peer =
        |it: &Node| all.iter().any(|peer| peer.ordinal != it.ordinal && peer.is_serving());
    let mut own = all.iter().copied().filter(|it| it.ordinal < wanted);
    own.find(|it| it.ready && (it.evicted || !it.leaving) && !has_peer(it))
}

/// Takes the place of [`roll_workers`] while one of the cluster's own workers is missing, or is
/// down with the release on trial. A driver starts all workers alike, so the canary waits for
/// those.
fn restore_workers<'a>(wanted: u32, all: &[&'a Node]) -> Option<(u32, Option<&'a Node>)> {
    let at = |ordinal| all.iter().copied().find(|it| it.ordinal == ordinal && !it.leaving);
    let has_failed = |it: &&Node| it.current && !it.ready && matches!(it.health, Health::Down(_));
    let failed = (0..wanted).filter_map(at).find(has_failed);
    let is_short = failed.is_some() || (0..wanted).any(|ordinal| at(ordinal).is_none());
    is_short.then(|| (wanted + u32::from(at(wanted).is_some()), failed))
}

/// How many workers are to run, and which one is replaced now.
fn roll_workers<'a>(
    wanted: u32,
    all: &[&'a Node],
    on_trial: bool,
    proven: Option<&Release>,
) -> (u32, Option<&'a Node>) {
    if wanted == 0 {
        return (0, None);
    }
    let living = || all.iter().copied().filter(|it| !it.leaving && it.ordinal <= wanted);
    let own = || living().filter(|worker| worker.ordinal < wanted);
    let spare = living().find(|worker| worker.ordinal == wanted);
    let outdated = own().find(|worker| worker.ready && !worker.current);
    let done = own().filter(|it| it.current && it.is_fresh()).count() == wanted as usize;
    // A spare stays only while the rollout needs it.
    let in_use = spare.is_some_and(|spare| spare.ready) && !done;

    let stands_by = |worker: &Node| worker.ordinal < wanted && Some(&worker.release) == proven;
    // Any other that serves nobody need not wait, and may be why nobody is ready.
    let idle = living().find(|worker| !worker.current && !worker.ready && !stands_by(worker));
    let covered = living().filter(|worker| worker.ready).count() > wanted as usize;
    let trusted = !on_trial && living().filter(|it| it.current).all(Node::is_fresh);
    let next = match spare.filter(|spare| !spare.current) {
        Some(spare) => Some(spare),
        None => outdated.filter(|_| trusted),
    };
    let count = wanted + u32::from(outdated.is_some() || in_use || own().any(stands_by));
    (count, idle.or(next.filter(|_| covered)).filter(|worker| worker.ordinal < count))
}

/// Whether some worker depends, or is about to, on a coordinator of another format than `main`'s.
fn needs_both(main: Option<&Node>, other: Option<&Node>, workers: &[&Node]) -> bool {
    let is_outdated = main.is_some_and(|main| !main.current);
    match other {
        None => is_outdated && wants_another_format(main, workers),
        Some(other) if other.current => is_outdated,
        Some(_) => {
            workers.iter().any(|it| !it.current && it.ready && suits(it, main) != Some(true))
        }
    }
}

/// Whether a worker that is up to date cannot follow this coordinator.
fn wants_another_format(main: Option<&Node>, workers: &[&Node]) -> bool {
    workers.iter().any(|it| it.current && suits(it, main) == Some(false))
}

/// Whether a worker has a coordinator's format, if both have said.
fn suits(worker: &Node, coordinator: Option<&Node>) -> Option<bool> {
    Some(worker.link()? == coordinator?.link()?)
}

/// Whether no worker gets changes from it. Then no canary could pass, and replacing it costs
/// nothing.
fn feeds_nobody(coordinator: &Node, workers: &[&Node]) -> bool {
    let is_down = matches!(coordinator.health, Health::Down(_));
    !coordinator.ready || is_down || all_are_stale(workers.iter().copied())
}

/// Whether some workers serve, and all of those have lost their coordinator.
pub fn all_are_stale<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> bool {
    let mut serving = nodes.into_iter().filter(|node| node.is_serving()).peekable();
    serving.peek().is_some() && serving.all(|it| it.stale_seconds() >= Some(STALE_SECONDS))
}

fn is_stalled(coordinator: &Node) -> bool {
    coordinator.is_active() && !coordinator.replicates()
}

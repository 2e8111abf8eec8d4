//! What a rollout does next, given the time and what is known of its clusters. No I/O.

mod gates;
pub(crate) mod input;
mod verdicts;
mod waves;
mod window;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use semver::Version;
use serde::{Deserialize, Serialize};
use syncline_model::cluster::{ClusterId, ClusterStatus, Phase, Release};

pub use gates::{Fitness, Reading};
pub use window::Window;

use super::{Plan, State};
use crate::locations::SILENT_SECONDS;
use gates::Trial;
use verdicts::{enrol, failed_gate, review};

/// Each wave's name, and the percentage of clusters that has the release once it is over.
pub const WAVES: [(&str, usize); 4] = [("canary", 0), ("10%", 10), ("50%", 50), ("the rest", 100)];
/// A step holds up its locations' other writers, so it gives no more orders than this.
const ORDERS_PER_STEP: usize = 500;
const SILENCE: SignedDuration = SignedDuration::from_secs(SILENT_SECONDS as i64);

pub struct Course {
    pub id: i64,
    pub release: Release,
    pub plan: Plan,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub state: State,
    pub wave: usize,
    /// Why it waits, or why it halted.
    pub reason: Option<String>,
    pub stepped_at: Timestamp,
    /// How many clusters the wave needs. It is fixed once, so that new ones cannot prolong it.
    quota: Option<usize>,
    /// After an outage of our own, locations look offline until they have had time to report.
    blind_at: Timestamp,
    /// When there was last a healthy cluster to learn from.
    healthy_at: Timestamp,
    /// The most clusters that have been online at once.
    heard: usize,
    /// The record so far, which outlasts the members that a complete rollout is done with.
    passed: usize,
    failed_orgs: BTreeSet<String>,
}

impl Progress {
    pub fn new(now: Timestamp) -> Self {
        Self { stepped_at: now, healthy_at: now, ..Self::default() }
    }
}

/// A cluster that the rollout has upgraded, or that follows its channel.
#[derive(Clone, Deserialize)]
pub struct Subject {
    pub id: ClusterId,
    pub org: String,
    pub name: String,
    pub generation: i64,
    /// What it has been told to run.
    pub release: Option<Release>,
    pub window: Option<Window>,
    /// Whether another rollout may yet return it.
    pub busy: bool,
    pub site: Site,
    pub status: ClusterStatus,
    pub earlier: Reading,
    pub member: Option<Member>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Site {
    pub id: i64,
    pub online: bool,
    pub is_customers: bool,
    /// The operator's, which clusters run until they are told otherwise.
    pub version: Option<String>,
    pub lowest_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub wave: usize,
    pub verdict: Verdict,
    pub failure: Option<String>,
    pub previous: Option<Release>,
    pub returned: bool,
    upgraded_at: Timestamp,
    /// At that time.
    fitness: Fitness,
    trial: Option<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Watched,
    Passed,
    Failed,
    /// It was unhealthy beforehand, or it is stopped.
    Unjudged,
}

pub struct Step {
    pub progress: Progress,
    /// By the cluster's place in the list. Each has at most one.
    pub changes: Vec<(usize, Action, Member)>,
    /// How many clusters it has yet to reach.
    pub waiting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Note,
    Upgrade,
    Return,
}

/// `hears_any` is whether any location at all is reporting.
pub fn step(course: &Course, clusters: &[Subject], hears_any: bool, now: Timestamp) -> Step {
    let mut progress = Progress { stepped_at: now, ..course.progress.clone() };
    let gap = now.duration_since(course.progress.stepped_at);
    if gap > SILENCE || (!hears_any && !clusters.is_empty()) {
        progress.blind_at = now;
    }
    let seconds = gap.clamp(SignedDuration::ZERO, SILENCE / 2).as_secs_f64();
    let members: Vec<(usize, Member)> = (clusters.iter().enumerate())
        .filter_map(|(at, cluster)| Some((at, review(course, cluster, now, seconds)?)))
        .collect();
    if progress.state.is_in_waves()
        && let Some(reason) = failed_gate(&course.plan, clusters, &members)
    {
        (progress.state, progress.reason) = (State::Halted, Some(reason));
    }

    let (mut notes, mut orders) = (Vec::new(), Vec::new());
    for (at, member) in &members {
        let is_owed = progress.state.is_undone() || member.verdict == Verdict::Failed;
        if let Some(was) = clusters[*at].member.as_ref().filter(|was| *was != member) {
            match member.verdict {
                Verdict::Passed if was.verdict != Verdict::Passed => progress.passed += 1,
                Verdict::Failed => drop(progress.failed_orgs.insert(clusters[*at].org.clone())),
                _ => {}
            }
            notes.push((*at, Action::Note, member.clone()));
        } else if is_owed && !member.returned {
            orders.push((*at, Action::Return, Member { returned: true, ..member.clone() }));
        }
    }
    let behind = behind(course, clusters, &progress);
    let wave = progress.wave;
    let chosen = match progress.state {
        State::Running => waves::choose(course, &mut progress, clusters, &members, &behind, now),
        State::Complete => waves::catch_up(course, &mut progress, clusters, &members, &behind, now),
        _ => Vec::new(),
    };
    let upgrades = chosen.into_iter().take(ORDERS_PER_STEP);
    orders.extend(upgrades.map(|at| (at, Action::Upgrade, enrol(&clusters[at], wave, now))));
    orders.truncate(ORDERS_PER_STEP);
    let upgraded = orders.iter().filter(|(_, action, _)| *action == Action::Upgrade).count();
    notes.extend(orders);
    Step { progress, changes: notes, waiting: behind.len() - upgraded }
}

/// False if either is no version.
pub fn is_older(version: &str, than: &str) -> bool {
    matches!((Version::parse(version), Version::parse(than)), (Ok(a), Ok(b)) if a < b)
}

impl Subject {
    fn fitness(&self) -> Fitness {
        Fitness::of(&self.status, self.generation)
    }

    /// One that is starting or applying a change can be judged in a moment, but not now.
    fn is_reachable(&self) -> bool {
        let is_changing = self.fitness() == Fitness::Unwell && self.status.phase != Phase::Degraded;
        self.site.online && !is_changing
    }

    /// What runs nothing has no use for its window.
    fn is_due(&self, now: Timestamp) -> bool {
        let is_open = self.window.as_ref().is_none_or(|window| window.is_open(now));
        self.is_reachable() && !self.busy && (is_open || self.fitness() == Fitness::Stopped)
    }

    fn current_release(&self) -> Option<Release> {
        let default = || Some(Release { version: self.site.version.clone()?, digest: None });
        // A location passes over one that is below its lowest version.
        let lowest = self.site.lowest_version.as_deref().unwrap_or_default();
        let told = self.release.clone().filter(|release| !is_older(&release.version, lowest));
        told.or_else(|| self.status.release.clone()).or_else(default)
    }
}

/// Those that are on an older version, in a location that would take this one.
fn behind(course: &Course, clusters: &[Subject], progress: &Progress) -> Vec<usize> {
    let version = &course.release.version;
    let is_behind = |cluster: &Subject| {
        let lowest = cluster.site.lowest_version.as_ref();
        cluster.member.is_none()
            && cluster.current_release().is_none_or(|it| is_older(&it.version, version))
            && !lowest.is_some_and(|lowest| is_older(version, lowest))
    };
    (0..clusters.len())
        .filter(|&at| !progress.state.is_undone() && is_behind(&clusters[at]))
        .collect()
}

impl Plan {
    fn tolerates(&self, failed: usize, judged: usize) -> bool {
        failed * 100 <= judged * self.tolerated_percent as usize
    }

    fn has_soaked(&self, wave: usize, since: Timestamp, now: Timestamp) -> bool {
        let soak = self.soak_seconds.get(wave).copied().unwrap_or_default();
        now.duration_since(since).as_secs() >= soak.into()
    }
}

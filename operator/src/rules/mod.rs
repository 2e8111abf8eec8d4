//! How a cluster is rolled, scaled, healed, put to sleep, paused and deleted, for every driver. No
//! I/O and no clock.
//!
//! A driver describes the nodes that it has to an [`Orchestrator`], whose [`Orders`] say which
//! should run. A [`lifecycle::Lifecycle`] says whether any may, and how to leave a database.

mod feedback;
mod healing;
pub mod lifecycle;
mod load;
mod memory;
mod node;
mod recopy;
mod report;
mod rolling;
mod scaling;
mod sleep;
mod volume;

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use syncline_model::agent::Event;
use syncline_model::cluster::{ClusterSpec, ClusterStatus, Counters, Phase, Release};

pub use crate::status::Health;
pub use healing::{Remedy, Repair, Symptom};
pub use node::{Node, Role};

/// For this long, a coordinator that was told to restart is no fault.
const RESTART_TIME: Duration = Duration::from_secs(30);

/// What a driver stores, so that its successor carries on. The timers start again, which can only
/// put a decision off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Saved {
    /// How many workers the load needs.
    #[schemars(with = "i32", range(min = 0))]
    pub demand: u32,
    pub asleep: bool,
    /// Whether a read location may have clients, for whom the coordinator must stay.
    pub followed: bool,
    /// Whether the gateway is to even out connected clients.
    pub spreading: bool,
    /// The active coordinator's ordinal, which changes with the replica's format or a takeover.
    #[schemars(with = "i32", range(min = 0, max = 1))]
    pub coordinator: u32,
    /// What the volumes have grown to.
    #[serde(rename = "storageGiB")]
    #[schemars(with = "i32", range(min = 0))]
    pub storage_gib: u32,
    /// Of the last release that ran on every node.
    pub version: Option<String>,
    pub digest: Option<String>,
}

impl Saved {
    pub fn release(&self) -> Option<Release> {
        Some(Release { version: self.version.clone()?, digest: self.digest.clone() })
    }

    fn set_release(&mut self, release: &Release) {
        (self.version, self.digest) = (Some(release.version.clone()), release.digest.clone());
    }
}

/// A cluster as its driver sees it now.
pub struct View<'a> {
    pub now: Instant,
    pub spec: &'a ClusterSpec,
    pub release: &'a Release,
    pub nodes: &'a [Node],
    /// Whether a client has waited at the gateway since the last step.
    pub wake_requested: bool,
    /// The size that the spec gives each volume, where there are volumes.
    pub storage_gib: Option<u32>,
    /// The location's own threshold, which counts where it is lower than the size's.
    pub connections_per_worker: Option<NonZeroU64>,
}

/// Which nodes a driver should run, and what it should report.
#[derive(Debug)]
pub struct Orders {
    /// Whether the cluster sleeps with `pause_after_idle`. It is then paused, and no node runs.
    pub dormant: bool,
    /// The ordinals of the coordinators to run.
    pub coordinators: RangeInclusive<u32>,
    /// Whether one of two coordinators is there only for a change of format.
    rebuilding: bool,
    /// How many workers to run, from ordinal 0.
    pub workers: u32,
    /// How many of them are the cluster's own. The rest are there for a rollout.
    own_workers: u32,
    /// Nodes to stop, and start again as they should be.
    pub replace: Vec<(Role, u32)>,
    /// What to do about nodes whose machine or volume is gone.
    pub repairs: Vec<Repair>,
    /// The worker that no other could stand in for. If it is evicted, it is to go on serving.
    pub sole_worker: Option<u32>,
    /// The release that workers are to start on for now, if not the wanted one.
    pub fallback: Option<Release>,
    /// Whether nodes are still to be started or replaced for the spec to hold.
    pub rolling: bool,
    pub decisions: Vec<Decision>,
    /// The event for a copy of every table that a coordinator has newly begun.
    pub recopy: Option<Event>,
    /// The cluster's status, except for `observed_generation`.
    pub status: ClusterStatus,
}

impl Orders {
    pub fn wants(&self, role: Role, ordinal: u32) -> bool {
        match role {
            Role::Coordinator => self.coordinators.contains(&ordinal),
            Role::Worker => ordinal < self.workers,
        }
    }

    /// Whether a node is there only for a rollout, and so is not billed.
    pub fn is_spare(&self, role: Role, ordinal: u32) -> bool {
        match role {
            Role::Coordinator => self.rebuilding && ordinal != *self.coordinators.start(),
            Role::Worker => (self.own_workers..self.workers).contains(&ordinal),
        }
    }

    /// Whether a volume outlives its node. The first worker's does, so that it wakes quickly.
    pub fn keeps_volume(&self, role: Role, ordinal: u32) -> bool {
        self.wants(role, ordinal) || (role, ordinal) == (Role::Worker, 0)
    }

    fn keeps(&self, node: &Node) -> bool {
        let place = (node.role, node.ordinal);
        !node.leaving && self.wants(node.role, node.ordinal) && !self.replace.contains(&place)
    }
}

/// A decision to scale, sleep or wake, as an event for the cluster's owner.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub kind: &'static str,
    pub message: String,
}

/// Decides which nodes one cluster runs.
#[derive(Default)]
pub struct Orchestrator {
    pub saved: Saved,
    load: load::LoadTracker,
    canary: rolling::Canary,
    healer: healing::Healer,
    recopies: recopy::RecopyWatcher,
    scaler: scaling::Scaler,
    idle_timer: sleep::IdleTimer,
    followers: sleep::FollowerTimer,
    coordinator_replaced: Option<Instant>,
}

impl Orchestrator {
    pub fn new(saved: Saved) -> Self {
        Self { saved: Saved { coordinator: saved.coordinator.min(1), ..saved }, ..Self::default() }
    }

    /// Takes the place of a step while the cluster is paused. It resumes awake, with the fewest
    /// workers.
    pub fn pause(&mut self, release: &Release) {
        let saved = Saved { demand: 0, asleep: false, spreading: false, ..self.saved.clone() };
        let Self { load, recopies, .. } = std::mem::take(self);
        *self = Self { load, recopies, ..Self::new(saved) };
        self.saved.set_release(release);
    }

    pub fn counters(&self) -> Counters {
        self.load.counters
    }

    /// The status of a cluster that runs no nodes.
    pub fn status(&self, phase: Phase, reason: impl Into<String>) -> ClusterStatus {
        let (release, counters) = (self.saved.release(), self.load.counters);
        ClusterStatus {
            phase,
            reason: Some(reason.into()),
            release,
            counters,
            ..Default::default()
        }
    }

    pub fn step(&mut self, view: &View<'_>) -> Orders {
        let View { now, spec, release, nodes, .. } = *view;
        let saved = &mut self.saved;
        let activity = self.load.read(now, nodes);
        let changing = nodes.iter().any(|node| !node.current);

        let mut decisions = Vec::new();
        decisions.extend(self.idle_timer.decide(
            view,
            activity.active,
            changing,
            &mut saved.asleep,
        ));
        let own_workers = if saved.asleep {
            (self.scaler, saved.demand, saved.spreading) = Default::default();
            0
        } else {
            decisions.extend(self.scaler.decide(view, &activity.loads, changing, saved));
            scaling::count(spec.workers, saved.demand)
        };
        decisions.extend(volume::grow(view, &mut saved.storage_gib));

        let proven = saved.release();
        let on_trial = proven.as_ref() != Some(release) && self.canary.is_pending(view);
        let step = rolling::next_step(
            own_workers,
            (saved.coordinator, spec.standby),
            nodes,
            on_trial,
            proven.as_ref(),
        );
        self.followers.update(view, saved);
        let dormant = saved.asleep && spec.pause_after_idle && !saved.followed;
        let has_changed =
            std::mem::replace(&mut saved.coordinator, step.coordinator) != step.coordinator;
        if has_changed && spec.standby
            || step.replace.contains(&(Role::Coordinator, step.coordinator))
        {
            self.coordinator_replaced = Some(now);
        }
        let least = own_workers.min(spec.workers.min.max(1));
        let serving = nodes.iter().filter(|node| node.is_serving() && node.current).count();
        let has_extras = step.rebuilding || step.workers > own_workers;
        let mut orders = Orders {
            dormant,
            coordinators: if step.rebuilding || spec.standby {
                0..=1
            } else {
                step.coordinator..=step.coordinator
            },
            rebuilding: step.rebuilding,
            workers: step.workers,
            own_workers,
            replace: step.replace,
            repairs: self.healer.repairs(now, nodes),
            sole_worker: step.sole_worker,
            fallback: step.fallback,
            rolling: changing || has_extras || serving < least as usize,
            decisions,
            recopy: self.recopies.new_event(nodes),
            status: ClusterStatus::default(),
        };
        orders.status = self.status_after(view, &orders);
        orders
    }

    fn status_after(&mut self, view: &View<'_>, orders: &Orders) -> ClusterStatus {
        if orders.dormant {
            self.saved.set_release(view.release);
            let reason = match view.spec.is_read_location() {
                true => "It has erased its replicas. A client's connection resumes it.",
                false => "It has let go of its database. A client's connection resumes it.",
            };
            return self.status(Phase::Sleeping, reason);
        }
        let staying: Vec<&Node> = view.nodes.iter().filter(|node| orders.keeps(node)).collect();
        let coordinator =
            staying.iter().find(|it| it.is(Role::Coordinator, self.saved.coordinator));
        let replicates = coordinator.is_some_and(|node| node.replicates());
        self.coordinator_replaced.take_if(|at| replicates || view.now - *at > RESTART_TIME);
        if replicates && !orders.rolling {
            self.saved.set_release(view.release);
        }
        let release = self.saved.release();
        let inputs = report::StatusInputs {
            nodes: &staying,
            coordinator: coordinator.copied(),
            wants_standby: view.spec.standby,
            is_read_location: view.spec.is_read_location(),
            in_rollout: staying.iter().any(|node| !node.current)
                || release.as_ref().is_some_and(|release| release != view.release),
            rolling: orders.rolling,
            restarting: self.coordinator_replaced.is_some(),
            replacing: self.healer.is_replacing(Role::Coordinator, self.saved.coordinator),
            asleep: self.saved.asleep,
        };
        ClusterStatus { release, counters: self.load.counters, ..report::status(&inputs) }
    }
}

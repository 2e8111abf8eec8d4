//! The rules on a simulated clock, with simulated nodes.

mod healing;
mod lifecycle;
mod read_locations;
mod recopy;
mod rolling;
mod scaling;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use syncline_model::cluster::{ClusterSpec, Release, Workers};
use syncline_model::node::{NodeStatus, ServingStatus};
use syncline_model::replication::{FailoverStatus, ReplicationPhase, ReplicationStatus};
use syncline_operator::rules::{Health, Node, Orchestrator, Orders, Role, View};

/// Releases are named for what they do.
const CRASHES: &str = "crashes";
const FALLS_BEHIND: &str = "falls behind";
const NEW_FORMAT: &str = "new format";

struct World {
    orchestrator: Orchestrator,
    spec: ClusterSpec,
    release: Release,
    nodes: Vec<Node>,
    now: Instant,
    started: u32,
    wake_requested: bool,
    connections_per_worker: Option<NonZeroU64>,
    /// The kind of each decision so far.
    decisions: Vec<&'static str>,
}

impl World {
    fn running(workers: Workers) -> Self {
        let mut world = Self {
            orchestrator: Orchestrator::default(),
            spec: ClusterSpec { workers, ..ClusterSpec::default() },
            release: Release { version: "first".into(), digest: None },
            nodes: Vec::new(),
            now: Instant::now(),
            started: 0,
            wake_requested: false,
            connections_per_worker: None,
            decisions: Vec::new(),
        };
        while world.tick(1).status.release.is_none() {}
        world
    }

    /// Time passes, and every node takes one step towards its orders.
    fn tick(&mut self, seconds: u64) -> Orders {
        let orders = self.decide(seconds);
        let workers = self.nodes.iter().map(|node| node.ordinal + 1).fold(orders.workers, u32::max);
        let coordinators = (0..2).map(|ordinal| (Role::Coordinator, ordinal));
        for (role, ordinal) in coordinators.chain((0..workers).map(|it| (Role::Worker, it))) {
            self.advance(role, ordinal, &orders);
        }
        orders
    }

    fn decide(&mut self, seconds: u64) -> Orders {
        self.now += Duration::from_secs(seconds);
        self.nodes.iter_mut().for_each(|node| node.current = node.release == self.release);
        let orders = self.orchestrator.step(&View {
            now: self.now,
            spec: &self.spec,
            release: &self.release,
            nodes: &self.nodes,
            wake_requested: std::mem::take(&mut self.wake_requested),
            storage_gib: Some(10),
            connections_per_worker: self.connections_per_worker,
        });
        self.decisions.extend(orders.decisions.iter().map(|decision| decision.kind));
        for node in &mut self.nodes {
            node.leaving |= orders.dormant
                || !orders.wants(node.role, node.ordinal)
                || orders.replace.contains(&(node.role, node.ordinal));
        }
        orders
    }

    fn advance(&mut self, role: Role, ordinal: u32, orders: &Orders) {
        match self.nodes.iter().position(|node| (node.role, node.ordinal) == (role, ordinal)) {
            Some(at) if self.nodes[at].leaving => drop(self.nodes.remove(at)),
            Some(at) => self.run(at),
            None if orders.wants(role, ordinal) && !orders.dormant => {
                self.started += 1;
                let fallback = orders.fallback.as_ref().filter(|_| role == Role::Worker);
                self.nodes.push(Node {
                    role,
                    ordinal,
                    instance: self.started.to_string(),
                    release: fallback.unwrap_or(&self.release).clone(),
                    current: fallback.is_none(),
                    ready: false,
                    leaving: false,
                    evicted: false,
                    symptom: None,
                    restarts: 0,
                    health: Health::Starting,
                });
            }
            None => {}
        }
    }

    fn run(&mut self, at: usize) {
        let is_fed = self.is_fed(&self.nodes[at]);
        let failover = self.spec.standby.then(|| self.elect(&self.nodes[at]));
        let node = &mut self.nodes[at];
        if node.release.version == CRASHES {
            (node.health, node.restarts) =
                (Health::Down("keeps stopping".into()), node.restarts + 1);
            return;
        }
        if node.health == Health::Starting {
            let streaming =
                ReplicationStatus { phase: ReplicationPhase::Streaming, ..Default::default() };
            let status = NodeStatus {
                link: format(node).into(),
                replication: (node.role == Role::Coordinator).then_some(streaming),
                serving: (node.role == Role::Worker).then(ServingStatus::default),
                ..NodeStatus::default()
            };
            node.health = Health::Up(status.into());
        }
        node.ready |= is_fed || node.role == Role::Coordinator;
        let Health::Up(status) = &mut node.health else { return };
        status.ready = node.ready;
        if let Some((replication, failover)) = status.replication.as_mut().zip(failover) {
            replication.failover = Some(failover);
            replication.phase = if failover.active {
                ReplicationPhase::Streaming
            } else {
                ReplicationPhase::Connecting
            };
        }
        if let Some(serving) = &mut status.serving {
            let is_behind = node.release.version == FALLS_BEHIND;
            serving.stale_seconds = if is_behind { Some(60) } else { (!is_fed).then_some(1) };
        }
    }

    /// One of a pair is active unless the other has its format, and already is.
    fn elect(&self, node: &Node) -> FailoverStatus {
        let is_other = |it: &&Node| it.role == node.role && it.ordinal != node.ordinal;
        let other = self.nodes.iter().find(is_other).filter(|it| format(it) == format(node));
        FailoverStatus {
            active: !other.is_some_and(is_active),
            ready: other.is_some_and(|it| it.ready),
        }
    }

    fn is_fed(&self, worker: &Node) -> bool {
        let feeds = |it: &Node| it.ready && !it.leaving && format(it) == format(worker);
        self.nodes.iter().any(|node| node.role == Role::Coordinator && feeds(node))
    }

    fn serving(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.role == Role::Worker && node.ready && !node.leaving)
    }

    fn count(&self, kind: &str) -> usize {
        self.decisions.iter().filter(|decision| **decision == kind).count()
    }

    /// Only what a driver stores is left.
    fn restart_operator(&mut self) {
        let stored = serde_json::to_string(&self.orchestrator.saved).unwrap();
        self.orchestrator = Orchestrator::new(serde_json::from_str(&stored).unwrap());
    }
}

fn fixed(workers: u32) -> World {
    World::running(Workers { min: workers, max: workers, ..Workers::default() })
}

fn format(node: &Node) -> &'static str {
    if node.release.version == NEW_FORMAT { "1.2" } else { "1.1" }
}

fn is_active(node: &Node) -> bool {
    let failover = || node.health.status()?.replication.as_ref()?.failover;
    failover().is_some_and(|failover| failover.active)
}

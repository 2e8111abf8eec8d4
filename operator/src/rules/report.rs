//! Adds to a cluster's status what its rollout and its sleep mean.

use syncline_model::cluster::{ClusterStatus, Condition, NodeSummary, Phase};
use syncline_model::replication::ReplicationPhase;

use super::{Health, Node, Role};
use crate::status::{OperatorState, STALE_SECONDS, summarise, why_stale};

pub struct StatusInputs<'a> {
    /// The nodes that are not being removed or replaced.
    pub nodes: &'a [&'a Node],
    pub coordinator: Option<&'a Node>,
    pub wants_standby: bool,
    pub is_read_location: bool,
    /// Whether a rollout is under way, so that a current node's failure is the rollout's.
    pub in_rollout: bool,
    pub rolling: bool,
    pub restarting: bool,
    pub replacing: bool,
    pub asleep: bool,
}

pub fn status(inputs: &StatusInputs<'_>) -> ClusterStatus {
    let StatusInputs { nodes, restarting, replacing, asleep, is_read_location, .. } = *inputs;
    // While a read location is cut off, staleness says nothing of a release.
    let is_cut_off = nodes.iter().any(|node| node.is_cut_off());
    let is_judged = |node: &Node| !is_cut_off || matches!(node.health, Health::Down(_));
    let mut new = nodes.iter().filter(|node| node.current && inputs.in_rollout && is_judged(node));
    let rollout_fault = new.find_map(|node| {
        let (name, failure) = (node.name(), failure(node, nodes)?);
        let version = &node.release.version;
        Some(format!("The rollout has stopped: the new {name}, of version {version}, {failure}."))
    });
    let workers = nodes.iter().filter(|node| node.role == Role::Worker);
    let workers: Vec<&Health> = workers.map(|worker| &worker.health).collect();
    let coordinator = inputs.coordinator.map_or(&Health::Starting, |node| &node.health);
    let known = OperatorState { rollout_fault, restarting, replacing, asleep, is_read_location };
    let mut status = summarise(coordinator, &workers, known);
    if inputs.wants_standby {
        add_standby(&mut status, inputs);
    }
    if inputs.rolling && matches!(status.phase, Phase::Ready | Phase::Sleeping) {
        status.phase = Phase::Provisioning;
        status.reason = Some("Starting nodes. Clients are served meanwhile.".into());
    }
    // A rebuild's second coordinator copies while the first streams.
    let copy = |node: &&Node| node.health.status()?.replication.as_ref()?.copy.clone();
    status.copy = status.copy.take().or_else(|| nodes.iter().find_map(copy));
    let summary = |node: &&Node| NodeSummary {
        name: node.name(),
        role: match node.failover() {
            Some(failover) if !failover.active => "standby".into(),
            _ if is_read_location && node.role == Role::Coordinator => "relay".into(),
            _ => node.role.as_str().into(),
        },
        version: node.release.version.clone(),
        ready: node.ready,
        restarts: node.restarts,
        failure: failure(node, nodes).map(|failure| format!("It {failure}.")),
    };
    ClusterStatus { nodes: nodes.iter().map(summary).collect(), ..status }
}

/// Adds the condition `standby`. A cluster that has asked for one is not ready without it.
fn add_standby(status: &mut ClusterStatus, inputs: &StatusInputs<'_>) {
    let main = inputs.coordinator;
    let is_other = |it: &&&Node| {
        it.role == Role::Coordinator && main.is_none_or(|main| main.ordinal != it.ordinal)
    };
    let standby = inputs.nodes.iter().find(is_other);
    let ok = [main, standby.copied()]
        .iter()
        .all(|it| it.and_then(Node::failover).is_some_and(|it| it.ready));
    let detail = standby.and_then(|it| failure(it, inputs.nodes)).filter(|_| !ok).map(|failure| {
        format!(
            "The standby coordinator {failure}. Clients are served, but nothing would take over."
        )
    });
    if !ok && matches!(status.phase, Phase::Ready | Phase::Sleeping) {
        let problem =
            standby.and_then(|it| it.health.status()?.replication.as_ref()?.problems.first());
        let why = problem.map(|problem| format!(" ({})", problem.message)).unwrap_or_default();
        (status.phase, status.reason) = match &detail {
            Some(detail) => (Phase::Degraded, Some(detail.clone())),
            None => {
                let reason =
                    format!("The standby is catching up{why}. Clients are served meanwhile.");
                (Phase::Provisioning, Some(reason))
            }
        };
    }
    let unknown = !ok && detail.is_none();
    status.conditions.push(Condition { kind: "standby".into(), ok, unknown, detail });
}

/// What is wrong with a node, in words that follow its name in a sentence.
fn failure(node: &Node, all: &[&Node]) -> Option<String> {
    if let Health::Down(cause) = &node.health {
        return Some(cause.clone());
    }
    if let Some(replication) = &node.health.status()?.replication {
        let blocked = replication.problems.iter().any(|problem| problem.blocking);
        let stalled = blocked || replication.phase == ReplicationPhase::Stalled;
        return stalled.then(|| "does not replicate".into());
    }
    let serving = node.serving().filter(|_| node.stale_seconds() >= Some(STALE_SECONDS))?;
    // One that is not ready may be downloading, or waiting for its coordinator's first copy.
    let can_follow =
        all.iter().any(|it| it.role == Role::Coordinator && it.ready && it.link() == node.link());
    let why = why_stale(serving);
    (node.ready || (can_follow && why.is_some()))
        .then(|| format!("does not keep up with the coordinator{}", why.unwrap_or_default()))
}

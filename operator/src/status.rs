//! Turns what a cluster's nodes say into the phase and reason that its owner sees.

use std::cmp::Reverse;

use syncline_model::cluster::{ClusterStatus, Condition, Phase};
use syncline_model::node::{ClientVersion, EndpointFailure, NodeStatus, ServingStatus, Trouble};
use syncline_model::replication::{
    CopyProgress, NOTHING_TO_SYNC, Problem, ReplicationPhase, ReplicationStatus,
};

/// A worker that has lost its coordinator for this long makes the cluster degraded.
pub const STALE_SECONDS: u64 = 10;
const LAG_SECONDS: u64 = 30;
const MAX_ADVICE: usize = 20;
const NO_CHANGES: &str = "Clients see no new changes meanwhile.";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Up(Box<NodeStatus>),
    /// The text follows the node's name in a sentence, as "does not answer" does.
    Down(String),
}

impl Health {
    pub fn is_ready(&self) -> bool {
        self.status().is_some_and(|status| status.ready)
    }

    pub fn status(&self) -> Option<&NodeStatus> {
        if let Self::Up(status) = self { Some(status) } else { None }
    }
}

/// What the operator knows of a cluster and its nodes do not.
#[derive(Default)]
pub struct OperatorState {
    pub rollout_fault: Option<String>,
    /// The coordinator was told to restart a moment ago.
    pub restarting: bool,
    /// The coordinator was given up with its machine or volume, and has no ready successor yet.
    pub replacing: bool,
    pub asleep: bool,
    pub is_read_location: bool,
}

/// What the node in the coordinator's place is called, and what it follows.
#[derive(Clone, Copy)]
struct Terms {
    node: &'static str,
    source: &'static str,
}

const HOME: Terms = Terms { node: "coordinator", source: "the database" };
const READ_LOCATION: Terms = Terms { node: "relay", source: "its home location" };

/// Works out a cluster's phase, conditions and measurements from its nodes' health.
pub fn summarise(coordinator: &Health, workers: &[&Health], known: OperatorState) -> ClusterStatus {
    let starting = ReplicationStatus::default();
    let replication = coordinator.status().and_then(|s| s.replication.as_ref());
    let replication = replication.unwrap_or(&starting);
    let ready_workers = workers.iter().filter(|worker| worker.is_ready()).count() as u32;
    let serving: Vec<_> = workers.iter().filter_map(|w| w.status()?.serving.as_ref()).collect();

    let terms = if known.is_read_location { READ_LOCATION } else { HOME };
    let is_missed = ready_workers > 0 && !known.restarting;
    let is_connected =
        matches!(replication.phase, ReplicationPhase::Streaming | ReplicationPhase::Copying);
    let knows_wal = is_connected && replication.retained_wal_bytes.is_some();
    let knows_lag = is_connected && replication.lag_ms.is_some();
    let has_workers = !serving.is_empty();
    let replicating = coordinator_fault(terms, coordinator, is_missed, known.replacing)
        .or_else(|| replication_fault(terms, replication, is_missed));

    // These are in order from the database to the clients, so that the first fault is the likeliest
    // cause.
    let conditions = [
        condition("replicating", is_connected, replicating),
        condition("retained_wal", knows_wal, wal_fault(replication)),
        condition("lag", knows_lag, lag_fault(replication)),
        condition("rollout", true, known.rollout_fault),
        condition("workers", has_workers || known.asleep, worker_fault(workers)),
        condition("endpoints", has_workers, serving.iter().find_map(|it| endpoint_fault(it))),
        condition("clients", has_workers, serving.iter().find_map(|it| connection_fault(it))),
    ];
    let fault = conditions.iter().find_map(|condition| condition.detail.clone());
    let clients = clients(&serving);
    let advice = replication.problems.first().map(Problem::to_string);
    let (phase, reason) = match (fault, replication.phase) {
        (Some(fault), _) => (Phase::Degraded, Some(fault)),
        _ if *coordinator == Health::Starting => {
            (Phase::Provisioning, Some(format!("Starting the {}.", terms.node)))
        }
        (_, ReplicationPhase::Connecting) => {
            (Phase::Provisioning, Some(format!("Connecting to {}.", terms.source)))
        }
        (_, ReplicationPhase::Copying) => {
            let sentences = [copying(replication.copy.as_ref())].into_iter().chain(advice);
            (Phase::Syncing, Some(sentences.collect::<Vec<_>>().join(" ")))
        }
        _ if known.asleep => (Phase::Sleeping, Some("A client's connection wakes it.".into())),
        _ if ready_workers == 0 => {
            let why = serving.iter().find_map(|serving| why_stale(serving)).unwrap_or_default();
            (Phase::Syncing, Some(format!("The workers are catching up{why}.")))
        }
        _ => {
            let schema = serving.iter().find_map(|serving| schema_advice(serving));
            (Phase::Ready, schema.or(version_advice(&clients)).or(advice))
        }
    };
    ClusterStatus {
        phase,
        reason,
        observed_generation: 0,
        ready_workers,
        conditions: Vec::from_iter(
            conditions
                .into_iter()
                .filter(|it| !known.is_read_location || it.kind != "retained_wal"),
        ),
        lag_ms: replication.lag_ms,
        retained_wal_bytes: replication.retained_wal_bytes,
        wal_headroom_bytes: replication.wal_headroom_bytes,
        copy: replication.copy.clone(),
        advice: replication.problems.iter().take(MAX_ADVICE).cloned().collect(),
        connections: serving.iter().map(|serving| serving.connections).sum(),
        last_refusal: serving
            .iter()
            .filter_map(|it| it.last_refusal.clone())
            .max_by_key(|it| it.at),
        clients,
        ..Default::default()
    }
}

fn condition(kind: &str, is_measured: bool, fault: Option<String>) -> Condition {
    let (ok, unknown) = (fault.is_none() && is_measured, fault.is_none() && !is_measured);
    Condition { kind: kind.into(), ok, unknown, detail: fault }
}

/// What is wrong with the coordinator itself, which is no fault of the database's.
fn coordinator_fault(
    terms: Terms,
    coordinator: &Health,
    is_missed: bool,
    replacing: bool,
) -> Option<String> {
    let is_connecting = |status: &NodeStatus| {
        let replication = status.replication.as_ref();
        replication
            .is_some_and(|it| it.phase == ReplicationPhase::Connecting && it.problems.is_empty())
    };
    let cause = match coordinator {
        Health::Down(cause) => cause,
        _ if replacing && coordinator.status().is_none_or(is_connecting) => {
            "lost its machine or volume, and a new one is starting"
        }
        Health::Starting if is_missed => "is not running yet",
        _ => return None,
    };
    Some(format!("The {} {cause}. {NO_CHANGES}", terms.node))
}

fn replication_fault(
    terms: Terms,
    replication: &ReplicationStatus,
    is_reconnecting: bool,
) -> Option<String> {
    let problems = &replication.problems;
    let is_fault = |problem: &&Problem| problem.blocking || problem.code == NOTHING_TO_SYNC;
    problems.iter().find(is_fault).map(Problem::to_string).or_else(|| match replication.phase {
        ReplicationPhase::Stalled => {
            Some(problems.first().map_or("Replication has stalled.".into(), Problem::to_string))
        }
        ReplicationPhase::Connecting if is_reconnecting => {
            Some(format!("Reconnecting to {}.", terms.source))
        }
        _ => None,
    })
}

fn wal_fault(replication: &ReplicationStatus) -> Option<String> {
    (replication.retained_wal_bytes? > replication.wal_headroom_bytes?).then(|| {
        "The replication slot retains over half of the WAL that it may. Look for a long \
         transaction, raise `max_slot_wal_keep_size`, or choose a larger size."
            .into()
    })
}

fn lag_fault(replication: &ReplicationStatus) -> Option<String> {
    let streaming = replication.phase == ReplicationPhase::Streaming;
    (streaming && replication.lag_ms? > LAG_SECONDS * 1000).then(|| {
        format!(
            "Changes take over {LAG_SECONDS} s to arrive from Postgres. If no bulk write \
             explains it, choose a larger size."
        )
    })
}

fn worker_fault(workers: &[&Health]) -> Option<String> {
    workers.iter().find_map(|worker| match worker {
        Health::Down(cause) => Some(format!("A worker {cause}.")),
        Health::Up(status) if status.ready => {
            let serving = status.serving.as_ref()?;
            let why = why_stale(serving).unwrap_or_default();
            (serving.stale_seconds? >= STALE_SECONDS)
                .then(|| format!("A worker serves data that is over {STALE_SECONDS} s old{why}."))
        }
        _ => None,
    })
}

fn copying(progress: Option<&CopyProgress>) -> String {
    match progress {
        Some(CopyProgress { rows, estimated_rows: Some(total), .. }) if total >= rows => {
            format!("Copying tables: {rows} of about {total} rows.")
        }
        Some(CopyProgress { rows, .. }) => format!("Copying tables: {rows} rows so far."),
        None => "Copying tables.".into(),
    }
}

fn endpoint_fault(serving: &ServingStatus) -> Option<String> {
    let EndpointFailure { endpoint, status, trouble, .. } = serving.failing_endpoints.first()?;
    if let Some(trouble) = trouble {
        return Some(dated(trouble));
    }
    // During an upgrade, an older node gives only the status.
    let fault = match status {
        None => "does not answer".into(),
        Some(200..300) => "answers with a web page, not JSON".into(),
        Some(status) => format!("answers HTTP {status}"),
    };
    Some(format!("The app's {endpoint} endpoint {fault}. Check the app and `{endpoint}_url`."))
}

fn connection_fault(serving: &ServingStatus) -> Option<String> {
    let fault = dated(serving.failing_connections.as_ref()?);
    Some(match serving.unsatisfied_schema.is_empty() {
        true => fault,
        false => {
            format!("{fault} Missing or different: {}.", serving.unsatisfied_schema.join(", "))
        }
    })
}

fn dated(trouble: &Trouble) -> String {
    format!("{} It began on {}.", trouble.message, trouble.at.strftime("%-d %b at %H:%M:%S UTC"))
}

/// Adds up the workers' clients by protocol.
fn clients(serving: &[&ServingStatus]) -> Vec<ClientVersion> {
    let mut all = Vec::from_iter(serving.iter().flat_map(|serving| serving.clients.clone()));
    all.sort_by_key(|version| Reverse(version.protocol));
    all.dedup_by(|more, sum| {
        let is_same = more.protocol == sum.protocol;
        if is_same {
            sum.connections = sum.connections.saturating_add(more.connections);
            sum.last_seen_at = sum.last_seen_at.max(more.last_seen_at);
        }
        is_same
    });
    all
}

/// Warns of refused clients, until others have gone on connecting for an hour without one.
fn version_advice(clients: &[ClientVersion]) -> Option<String> {
    let newest = clients.iter().map(|version| version.last_seen_at).max()?;
    let is_recent = |it: &&ClientVersion| newest.duration_since(it.last_seen_at).as_hours() < 1;
    let ClientVersion { releases, protocol, .. } =
        clients.iter().filter(|version| version.refused).find(is_recent)?;
    Some(format!(
        "Clients of `@rocicorp/zero` {releases} (protocol {protocol}) were refused. Ship a release \
         that this cluster supports."
    ))
}

pub fn why_stale(serving: &ServingStatus) -> Option<String> {
    serving.stale_reason.as_ref().map(|reason| format!(" ({reason})"))
}

fn schema_advice(serving: &ServingStatus) -> Option<String> {
    (!serving.unsatisfied_schema.is_empty()).then(|| {
        format!(
            "Clients were refused because their schema names what is not synced: {}. \
             Create or publish it, or change the schema.",
            serving.unsatisfied_schema.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coordinator(phase: ReplicationPhase, blocking: Option<bool>) -> Health {
        let problem = |blocking| Problem {
            blocking,
            message: "It is off.".into(),
            fix: Some("Turn it on.".into()),
            ..Problem::default()
        };
        let problems = blocking.map(problem).into_iter().collect();
        let replication = Some(ReplicationStatus { phase, problems, ..Default::default() });
        Health::Up(NodeStatus { replication, ..Default::default() }.into())
    }

    fn measured(lag_ms: u64, retained: u64) -> Health {
        let replication = Some(ReplicationStatus {
            phase: ReplicationPhase::Streaming,
            lag_ms: Some(lag_ms),
            retained_wal_bytes: Some(retained),
            wal_headroom_bytes: Some(1000 - retained),
            ..Default::default()
        });
        Health::Up(NodeStatus { replication, ..Default::default() }.into())
    }

    fn worker(serving: ServingStatus) -> Health {
        Health::Up(NodeStatus { ready: true, serving: Some(serving), ..Default::default() }.into())
    }

    #[test]
    fn each_state_has_its_phase_and_reason() {
        use ReplicationPhase::*;
        let (starting, down) = (Health::Starting, Health::Down("does not answer".into()));
        let (streaming, ready) = (coordinator(Streaming, None), worker(ServingStatus::default()));
        let stale = worker(ServingStatus {
            stale_seconds: Some(60),
            stale_reason: Some("the disk is full".into()),
            ..Default::default()
        });
        let failure =
            EndpointFailure { endpoint: "query".into(), status: Some(500), ..Default::default() };
        let failing =
            worker(ServingStatus { failing_endpoints: vec![failure], ..Default::default() });
        for (coordinator, worker, phase, reason) in [
            (&starting, &starting, Phase::Provisioning, "Starting the coordinator"),
            (&starting, &ready, Phase::Degraded, "coordinator is not running"),
            (&coordinator(Connecting, None), &starting, Phase::Provisioning, "Connecting"),
            (&coordinator(Connecting, None), &ready, Phase::Degraded, "Reconnecting"),
            (&down, &ready, Phase::Degraded, "coordinator does not answer"),
            (&coordinator(Connecting, Some(true)), &starting, Phase::Degraded, "Fix: Turn it on."),
            (&coordinator(Stalled, None), &ready, Phase::Degraded, "stalled"),
            (&coordinator(Copying, None), &starting, Phase::Syncing, "Copying"),
            (&measured(31_000, 0), &ready, Phase::Degraded, "over 30 s"),
            (&measured(0, 501), &ready, Phase::Degraded, "half of the WAL"),
            (&streaming, &starting, Phase::Syncing, "catching up"),
            (&streaming, &down, Phase::Degraded, "worker does not answer"),
            (&streaming, &stale, Phase::Degraded, "10 s old (the disk is full)"),
            (&streaming, &failing, Phase::Degraded, "query endpoint answers HTTP 500"),
            (&coordinator(Streaming, Some(false)), &ready, Phase::Ready, "It is off."),
        ] {
            let summary = summarise(coordinator, &[worker], OperatorState::default());
            assert_eq!(summary.phase, phase, "{reason}");
            assert!(summary.reason.as_ref().unwrap().contains(reason), "{summary:?}");
            let fails = summary.conditions.iter().any(|c| !c.ok && !c.unknown);
            assert_eq!(fails, phase == Phase::Degraded);
        }
        let well =
            summarise(&measured(29_000, 500), &[&ready, &starting], OperatorState::default());
        assert_eq!((well.phase, well.reason, well.lag_ms), (Phase::Ready, None, Some(29_000)));
        assert!(well.conditions.iter().all(|condition| condition.ok && !condition.unknown));
    }

    #[test]
    fn what_nobody_measures_is_unknown() {
        let unknown = |coordinator: &Health, worker: &Health| -> Vec<String> {
            let status = summarise(coordinator, &[worker], OperatorState::default());
            assert!(status.conditions.iter().all(|it| !(it.ok && it.unknown)));
            status.conditions.into_iter().filter(|it| it.unknown).map(|it| it.kind).collect()
        };
        let down = Health::Down("does not answer".into());
        assert_eq!(unknown(&down, &worker(ServingStatus::default())), ["retained_wal", "lag"]);
        assert_eq!(unknown(&measured(0, 0), &down), ["endpoints", "clients"]);
    }
}

//! Turns what a cluster's nodes say into the phase and reason that its owner sees.

use syncline_model::cluster::Phase;
use syncline_model::node::{EndpointFailure, NodeStatus, ServingStatus};
use syncline_model::replication::{CopyProgress, Problem, ReplicationPhase, ReplicationStatus};

/// A worker that has lost its coordinator for this long makes the cluster degraded.
const STALE_SECONDS: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Up(Box<NodeStatus>),
    /// With a sentence's predicate, such as "does not answer".
    Down(String),
}

impl Health {
    pub fn is_ready(&self) -> bool {
        self.status().is_some_and(|status| status.ready)
    }

    fn status(&self) -> Option<&NodeStatus> {
        if let Self::Up(status) = self { Some(status) } else { None }
    }
}

/// The first thing that is wrong or unfinished, from the database towards the clients.
pub fn summarise(coordinator: &Health, workers: &[&Health]) -> (Phase, Option<String>) {
    let with = |phase, reason: String| (phase, Some(reason));
    let ready = workers.iter().filter(|worker| worker.is_ready()).count();
    if let Health::Down(cause) = coordinator {
        return with(Phase::Degraded, format!("The coordinator {cause}. It is being restarted."));
    }
    let starting = ReplicationStatus::default();
    let replication = coordinator.status().and_then(|s| s.replication.as_ref());
    let replication = replication.unwrap_or(&starting);
    let advice = replication.problems.first().map(describe);
    if let Some(problem) = replication.problems.iter().find(|problem| problem.blocking) {
        return with(Phase::Degraded, describe(problem));
    }
    match replication.phase {
        ReplicationPhase::Stalled => {
            return with(Phase::Degraded, advice.unwrap_or("Replication has stalled.".into()));
        }
        ReplicationPhase::Connecting if ready > 0 => {
            return with(Phase::Degraded, "Reconnecting to the database.".into());
        }
        ReplicationPhase::Connecting => {
            return with(Phase::Provisioning, "Connecting to the database.".into());
        }
        ReplicationPhase::Copying => {
            let sentences = [Some(copying(replication.copy.as_ref())), advice];
            let sentences: Vec<_> = sentences.into_iter().flatten().collect();
            return with(Phase::Syncing, sentences.join(" "));
        }
        ReplicationPhase::Streaming => {}
    }

    if let Some(Health::Down(cause)) = workers.iter().find(|w| matches!(w, Health::Down(_))) {
        return with(Phase::Degraded, format!("A worker {cause}. It is being restarted."));
    }
    let serving = || workers.iter().filter_map(|worker| worker.status()?.serving.as_ref());
    if ready == 0 {
        let why = serving().find_map(why_stale).unwrap_or_default();
        return with(Phase::Syncing, format!("The workers are catching up{why}."));
    }
    if let Some(fault) = serving().find_map(serving_fault) {
        return with(Phase::Degraded, fault);
    }
    (Phase::Ready, serving().find_map(schema_advice).or(advice))
}

fn describe(problem: &Problem) -> String {
    match &problem.fix {
        Some(fix) => format!("{} Fix: {fix}", problem.message),
        None => problem.message.clone(),
    }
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

fn serving_fault(serving: &ServingStatus) -> Option<String> {
    if let Some(seconds) = serving.stale_seconds.filter(|&seconds| seconds >= STALE_SECONDS) {
        let why = why_stale(serving).unwrap_or_default();
        return Some(format!("A worker serves data that is {seconds} s old{why}."));
    }
    let EndpointFailure { endpoint, status, .. } = serving.failing_endpoints.first()?;
    let fault = status.map_or("does not answer".into(), |status| format!("answers HTTP {status}"));
    Some(format!("The app's {endpoint} endpoint {fault}. Check the app and `{endpoint}_url`."))
}

fn why_stale(serving: &ServingStatus) -> Option<String> {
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
        let failure = EndpointFailure { endpoint: "query".into(), status: Some(500), failures: 3 };
        let failing =
            worker(ServingStatus { failing_endpoints: vec![failure], ..Default::default() });
        for (coordinator, worker, phase, reason) in [
            (&starting, &starting, Phase::Provisioning, "Connecting"),
            (&starting, &ready, Phase::Degraded, "Reconnecting"),
            (&down, &ready, Phase::Degraded, "coordinator does not answer"),
            (&coordinator(Connecting, Some(true)), &starting, Phase::Degraded, "Fix: Turn it on."),
            (&coordinator(Stalled, None), &ready, Phase::Degraded, "stalled"),
            (&coordinator(Copying, None), &starting, Phase::Syncing, "Copying"),
            (&streaming, &starting, Phase::Syncing, "catching up"),
            (&streaming, &down, Phase::Degraded, "worker does not answer"),
            (&streaming, &stale, Phase::Degraded, "60 s old (the disk is full)"),
            (&streaming, &failing, Phase::Degraded, "query endpoint answers HTTP 500"),
            (&coordinator(Streaming, Some(false)), &ready, Phase::Ready, "It is off."),
        ] {
            let summary = summarise(coordinator, &[worker]);
            assert_eq!(summary.0, phase, "{reason}");
            assert!(summary.1.as_ref().unwrap().contains(reason), "{summary:?}");
        }
        assert_eq!(summarise(&streaming, &[&ready, &starting]), (Phase::Ready, None));
    }
}

//! What each upgraded cluster shows about the release, and whether that halts the rollout.

use std::collections::HashSet;

use jiff::Timestamp;

use super::gates::{Look, Trial};
use super::{Course, Fitness, Member, Plan, Subject, Verdict};

pub fn enrol(cluster: &Subject, wave: usize, now: Timestamp) -> Member {
    let fitness = cluster.fitness();
    let trial =
        (fitness <= Fitness::Asleep).then(|| Trial::new(&cluster.earlier, &cluster.status, now));
    Member {
        wave,
        verdict: if trial.is_some() { Verdict::Watched } else { Verdict::Unjudged },
        failure: None,
        previous: cluster.current_release(),
        returned: false,
        upgraded_at: now,
        fitness,
        trial,
    }
}

/// One that has passed is still watched, for faults that take long to show.
pub fn review(course: &Course, cluster: &Subject, now: Timestamp, seconds: f64) -> Option<Member> {
    let mut member = cluster.member.clone()?;
    let Some(trial) = member.trial.as_mut().filter(|_| !course.progress.state.is_undone()) else {
        return Some(member);
    };
    let (status, fitness, plan) = (&cluster.status, cluster.fitness(), &course.plan);
    if fitness == Fitness::Stopped {
        let verdict = match member.verdict {
            Verdict::Watched => Verdict::Unjudged,
            settled => settled,
        };
        return Some(Member { verdict, trial: None, ..member });
    }
    if !cluster.site.online {
        trial.interrupt();
        return Some(member);
    }
    match trial.judge(&Look {
        status,
        fitness,
        version: &course.release.version,
        plan,
        now,
        seconds,
    }) {
        Ok(true) if trial.arrived_at.is_some_and(|at| plan.has_soaked(member.wave, at, now)) => {
            member.verdict = Verdict::Passed;
        }
        Ok(_) => {}
        Err(gate) => {
            (member.verdict, member.failure, member.trial) = (Verdict::Failed, Some(gate), None);
        }
    }
    Some(member)
}

/// It counts organisations, so that one's outage cannot halt a rollout however many clusters it has.
pub fn failed_gate(
    plan: &Plan,
    clusters: &[Subject],
    members: &[(usize, Member)],
) -> Option<String> {
    let (at, first) = members.iter().find(|(_, member)| member.verdict == Verdict::Failed)?;
    let orgs = |counts: fn(Verdict) -> bool| {
        let counted = members.iter().filter(|(_, member)| counts(member.verdict));
        counted.map(|(at, _)| &clusters[*at].org).collect::<HashSet<_>>().len()
    };
    let (failed, judged) = (orgs(|v| v == Verdict::Failed), orgs(|v| v != Verdict::Unjudged));
    let (Subject { org, name, .. }, gate) = (&clusters[*at], first.failure.as_ref()?);
    (!plan.tolerates(failed, judged)).then(|| {
        format!("A gate failed in {failed} of {judged} organisations. {org}/{name}: {gate}")
    })
}

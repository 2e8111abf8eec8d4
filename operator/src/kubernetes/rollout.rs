//! When pods are replaced. No I/O.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Worker {
    /// Whether it runs the wanted revision.
    pub current: bool,
    pub ready: bool,
    pub terminating: bool,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    pub replicas: u32,
    /// The ordinal of the pod to delete now.
    pub replace: Option<u32>,
    pub finished: bool,
}

/// A spare worker, with the next ordinal, serves while the others are replaced one by one.
pub fn next_step(wanted: u32, workers: &BTreeMap<u32, Worker>) -> Step {
    let living = |last: u32| workers.range(..=last).filter(|(_, worker)| !worker.terminating);
    let serving = |last| living(last).filter(|(_, worker)| worker.ready);
    let done = serving(wanted - 1).filter(|(_, worker)| worker.current).count() == wanted as usize;
    let outdated = serving(wanted - 1).find(|(_, worker)| !worker.current);
    let has_spare = living(wanted).any(|(&ordinal, _)| ordinal == wanted);
    let spare = outdated.is_some() || (has_spare && !done);

    // One that serves nobody need not wait, and may be why nobody is ready.
    let idle = living(wanted).find(|(_, worker)| !worker.current && !worker.ready);
    let covered = outdated.filter(|_| serving(wanted).count() > wanted as usize);
    Step {
        replicas: wanted + u32::from(spare),
        replace: idle.or(covered).map(|(&ordinal, _)| ordinal),
        finished: done,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const OLD: Worker = Worker { current: false, ready: true, terminating: false };
    const STARTING: Worker = Worker { current: true, ready: false, terminating: false };

    #[test]
    fn a_rollout_ends_and_never_serves_with_fewer_than_wanted() {
        for seed in 0..500 {
            let mut random = StdRng::seed_from_u64(seed);
            let (before, wanted) = (random.random_range(1..=4), random.random_range(1..=4));
            let mut workers: BTreeMap<_, _> = (0..before).map(|ordinal| (ordinal, OLD)).collect();
            let ended = (0..1000).any(|_| {
                let step = next_step(wanted, &workers);
                for (ordinal, worker) in &mut workers {
                    worker.terminating |=
                        Some(*ordinal) == step.replace || *ordinal >= step.replicas;
                }
                let serving = workers.values().filter(|w| w.ready && !w.terminating).count();
                assert!(serving >= wanted.min(before) as usize, "seed {seed}: {workers:?}");

                // Kubernetes gets round to one pod.
                let ordinal = random.random_range(0..=4);
                match workers.get_mut(&ordinal) {
                    Some(worker) if worker.terminating => drop(workers.remove(&ordinal)),
                    Some(worker) => worker.ready = true,
                    None if ordinal < step.replicas => drop(workers.insert(ordinal, STARTING)),
                    None => {}
                }
                step.finished && workers.len() == wanted as usize
            });
            assert!(ended && workers.values().all(|worker| worker.current), "seed {seed}");
        }
    }

    #[test]
    fn a_revision_that_never_gets_ready_replaces_nobody_and_can_be_undone() {
        let stuck = next_step(1, &[(0, OLD), (1, STARTING)].into());
        assert_eq!(stuck, Step { replicas: 2, replace: None, finished: false });
        let restored = Worker { current: true, ..OLD };
        let undone = next_step(1, &[(0, restored), (1, Worker { ready: false, ..OLD })].into());
        assert_eq!((undone.replicas, undone.finished), (1, true));
    }
}

//! When a node whose machine or volume is gone is given up, and made anew elsewhere.
//!
//! A replica is a cache, so a wrong guess costs a copy and never data. The old node may still run:
//! coordinators fence one another in Postgres, and no gateway routes to a worker that was given up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Health, Node, Role, rolling};

/// The wait that is added once a place's last replacement did not help. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_mins(15);

/// A sign that a node's machine or volume is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Its machine has stopped reporting.
    MachineNotReady,
    /// Its machine has not acknowledged it.
    NotStarted,
    /// Its time to stop is over, and its machine has not said that it has stopped.
    NotStopped,
    /// It has stopped, and its machine has not let go of it.
    NotRemoved,
    /// It was starting and has fallen silent. A dead machine shows no other sign on such a node.
    FellSilent,
    /// A machine has room for it, but none can reach its volume.
    VolumeOutOfReach,
    /// The same, or else the machines that can reach its volume are full.
    VolumeOutOfReachOrNoRoom,
    /// Its machine cannot attach or mount its volume, or the disk takes no writes.
    VolumeFails,
}

impl Symptom {
    /// What is wrong, in words that follow the node's name in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::MachineNotReady | Self::NotStarted | Self::NotStopped | Self::NotRemoved => {
                "is on a machine that has stopped responding"
            }
            Self::FellSilent => "does not answer",
            Self::VolumeOutOfReach | Self::VolumeOutOfReachOrNoRoom => {
                "has a volume that no machine with room for it can reach"
            }
            Self::VolumeFails => "has a volume that cannot be mounted or written",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Ask its machine to stop it, and keep its volume. A dead machine shows by not doing so.
    Restart,
    /// Remove it and its volume, without waiting for its machine.
    Abandon,
}

/// What to do about one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repair {
    pub role: Role,
    pub ordinal: u32,
    pub symptom: Symptom,
    pub remedy: Remedy,
}

impl Repair {
    /// The event that tells the cluster's owner.
    pub fn message(&self, node: &Node) -> String {
        let (name, why) = (node.name(), self.symptom.describe());
        match self.remedy {
            Remedy::Restart => format!("Restarting {name}, because it {why}."),
            Remedy::Abandon => format!("Giving up {name} and its volume, because it {why}."),
        }
    }
}

/// Times symptoms by our own clock, so that time in which nobody watched does not count.
#[derive(Default)]
pub struct Healer {
    places: BTreeMap<(Role, u32), Place>,
}

/// The history of one role and ordinal, since a node there was last well.
#[derive(Default)]
struct Place {
    /// The instance that shows a symptom, and since when it has.
    watched: Option<(String, Symptom, Instant)>,
    /// Whether a node here stopped answering without having been told to stop.
    went_down: bool,
    /// The instance that was last abandoned, and how many have been.
    abandoned: Option<(String, u32)>,
}

impl Healer {
    /// The repairs that are due. Each is repeated until the node is gone or well.
    pub fn repairs(&mut self, now: Instant, nodes: &[Node]) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for node in nodes {
            let Node { role, ordinal, .. } = *node;
            let is_down = matches!(node.health, Health::Down(_));
            if node.ready && !is_down && node.symptom.is_none() {
                self.places.remove(&(role, ordinal));
                continue;
            }
            let place = self.places.entry((role, ordinal)).or_default();
            place.went_down |= node.ready && is_down && !node.leaving;
            let Some((symptom, since)) = place.watch(now, node) else { continue };
            let Some(patience) = patience(symptom, node, nodes, place.went_down) else { continue };
            if now - since < patience + place.backoff(node) {
                continue;
            }
            let remedy = match symptom {
                Symptom::FellSilent => Remedy::Restart,
                _ => Remedy::Abandon,
            };
            if remedy == Remedy::Abandon {
                place.abandoned = Some((node.instance.clone(), place.failures(node) + 1));
            }
            repairs.push(Repair { role, ordinal, symptom, remedy });
        }
        repairs
    }

    /// Whether the node in this place was abandoned, and no successor has been ready yet.
    pub fn is_replacing(&self, role: Role, ordinal: u32) -> bool {
        self.places.get(&(role, ordinal)).is_some_and(|place| place.abandoned.is_some())
    }
}

impl Place {
    /// The node's symptom, and since when it has shown it without a break.
    fn watch(&mut self, now: Instant, node: &Node) -> Option<(Symptom, Instant)> {
        let (last, symptom) = (self.watched.take(), node.symptom?);
        let same = last.filter(|last| (&last.0, last.1) == (&node.instance, symptom));
        let since = same.map_or(now, |(.., since)| since);
        self.watched = Some((node.instance.clone(), symptom, since));
        Some((symptom, since))
    }

    /// How many of the node's predecessors were abandoned.
    fn failures(&self, node: &Node) -> u32 {
        let count = |(last, count): &(String, u32)| count - u32::from(*last == node.instance);
        self.abandoned.as_ref().map_or(0, count)
    }

    fn backoff(&self, node: &Node) -> Duration {
        let Some(doublings) = self.failures(node).checked_sub(1) else { return Duration::ZERO };
        FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_BACKOFF)
    }
}

/// How long a symptom must last, or `None` if the node does its job in spite of it.
///
/// Kubernetes takes up to 55 seconds to call a machine not ready, which leaves little of the 90 in
/// which a node should be replaced.
fn patience(symptom: Symptom, node: &Node, all: &[Node], went_down: bool) -> Option<Duration> {
    let seconds = match symptom {
        Symptom::MachineNotReady if matches!(node.health, Health::Down(_)) => 5,
        // Workers reach a coordinator whether or not it is ready. Gateways pass such a worker over.
        Symptom::MachineNotReady if node.role == Role::Worker || rolling::all_are_stale(all) => 30,
        Symptom::MachineNotReady => return None,
        Symptom::NotStopped | Symptom::VolumeOutOfReach => 20,
        Symptom::VolumeOutOfReachOrNoRoom if went_down => 20,
        Symptom::FellSilent => 30,
        Symptom::VolumeFails => 45,
        Symptom::NotStarted => 60,
        // Long enough for an autoscaler to add a machine, or for a slow one to unmount a volume.
        Symptom::VolumeOutOfReachOrNoRoom | Symptom::NotRemoved => 300,
    };
    Some(Duration::from_secs(seconds))
}

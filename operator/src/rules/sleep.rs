//! When an idle cluster sleeps, which is to run no worker, and when it wakes.
//!
//! A client that arrives as the last worker leaves is sent back to the gateway, which asks to wake
//! the cluster. So falling asleep needs no agreement with anyone.

use std::time::{Duration, Instant};

use super::{Decision, Node, Saved, View};

/// How long a read location that is cut off goes on serving its clients.
const LONGEST_CUT: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct IdleTimer {
    idle_since: Option<Instant>,
}

impl IdleTimer {
    pub fn decide(
        &mut self,
        view: &View<'_>,
        active: bool,
        rolling: bool,
        asleep: &mut bool,
    ) -> Option<Decision> {
        let bounds = view.spec.workers;
        if bounds.min > 0 || active || view.wake_requested {
            self.idle_since = None;
            let why =
                if bounds.min > 0 { "`workers.min` is above 0" } else { "a client connected" };
            let woke = || Decision { kind: "woke", message: format!("Waking, because {why}.") };
            return std::mem::take(asleep).then(woke);
        }
        // A silent worker may have clients, and one that is starting has yet to get them.
        let serving = || view.nodes.iter().filter(|node| node.is_serving());
        if *asleep || serving().count() == 0 || !serving().all(|node| node.health.is_ready()) {
            self.idle_since = None;
            return None;
        }
        let idle = view.now - *self.idle_since.get_or_insert(view.now);
        *asleep = !rolling && idle >= Duration::from_secs(bounds.idle_seconds.into());
        asleep.then(|| {
            let also = if view.spec.pause_after_idle && view.spec.peers.is_empty() {
                " and letting go of the database"
            } else {
                ""
            };
            let seconds = bounds.idle_seconds;
            let message = format!("Going to sleep{also}, after {seconds} s without a client.");
            Decision { kind: "slept", message }
        })
    }
}

/// Keeps a sleeping cluster's coordinator for its read locations. One that is dormant runs no relay,
/// so any relay that is connected counts, and so does one that may only be cut off.
#[derive(Default)]
pub struct FollowerTimer {
    alone_since: Option<Instant>,
}

impl FollowerTimer {
    pub fn update(&mut self, view: &View<'_>, saved: &mut Saved) {
        if view.spec.peers.read_locations.is_empty() {
            (self.alone_since, saved.followed) = (None, false);
        } else if !saved.asleep || view.nodes.iter().any(Node::feeds_a_relay) {
            (self.alone_since, saved.followed) = (None, true);
        } else if view.now - *self.alone_since.get_or_insert(view.now) >= LONGEST_CUT {
            saved.followed = false;
        }
    }
}

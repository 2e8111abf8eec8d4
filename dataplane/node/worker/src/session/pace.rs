//! Spaces out what one client does, so that one in a loop cannot keep the worker from the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub(super) struct Rate {
    spacing: Duration,
    burst: u32,
}

/// The stock client batches its changes of queries to one every 10 ms.
pub(super) const REQUESTS: Rate = Rate { spacing: Duration::from_millis(10), burst: 100 };
const CONNECTIONS: Rate = Rate { spacing: Duration::from_millis(100), burst: 50 };
const LONGEST_WAIT_TO_CONNECT: Duration = Duration::from_secs(2);

impl Rate {
    /// Books a turn and says how long to wait for it.
    pub fn book(self, paid_until: &mut Instant, now: Instant) -> Duration {
        *paid_until = now.max(*paid_until) + self.spacing;
        (*paid_until - now).saturating_sub(self.spacing * self.burst)
    }
}

/// How fast each client group connects.
#[derive(Default)]
pub(crate) struct ConnectionPace(Mutex<HashMap<Arc<str>, Instant>>);

impl ConnectionPace {
    /// `None` if the group is too far ahead to wait.
    pub(super) fn book(&self, group: &Arc<str>, now: Instant) -> Option<Duration> {
        let mut groups = self.0.lock();
        if groups.len() == groups.capacity() {
            groups.retain(|_, paid_until| *paid_until > now);
            let kept = groups.len();
            groups.reserve(kept);
        }
        let mut paid_until = groups.get(group).copied().unwrap_or(now);
        let wait = CONNECTIONS.book(&mut paid_until, now);
        (wait <= LONGEST_WAIT_TO_CONNECT).then(|| {
            groups.insert(group.clone(), paid_until);
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_in_a_loop_waits_and_is_then_refused_alone() {
        let (pace, now, group) = (ConnectionPace::default(), Instant::now(), "a".into());
        let waits: Vec<_> =
            (0..72).map(|_| pace.book(&group, now).map(|wait| wait.as_millis())).collect();
        assert_eq!(
            [waits[49], waits[50], waits[69], waits[70]],
            [Some(0), Some(100), Some(2_000), None]
        );
        assert_eq!(pace.book(&"b".into(), now), Some(Duration::ZERO));
        assert_eq!(pace.book(&group, now + Duration::from_secs(3)), Some(Duration::ZERO));
    }
}

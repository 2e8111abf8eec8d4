//! Wall-clock time as clients and records carry it.

use std::time::SystemTime;

/// Milliseconds since the Unix epoch.
pub(crate) type Millis = u64;

pub(crate) fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

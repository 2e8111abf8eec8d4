//! Request rates. Each copy of the API counts for itself, which costs the database nothing.

use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::Client;
use crate::Error;
use crate::access::Caller;

/// An office or a CI service puts many callers behind one address.
const CALLERS_PER_CLIENT: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub struct Limits {
    callers: DefaultKeyedRateLimiter<String>,
    clients: DefaultKeyedRateLimiter<IpAddr>,
}

impl Limits {
    pub fn new(per_minute: NonZeroU32) -> Self {
        Self {
            callers: RateLimiter::keyed(Quota::per_minute(per_minute)),
            clients: RateLimiter::keyed(Quota::per_minute(
                per_minute.saturating_mul(CALLERS_PER_CLIENT),
            )),
        }
    }

    pub fn admit_caller(&self, caller: &Caller) -> Result<(), Error> {
        admit(&self.callers, &caller.actor())
    }

    /// Only reports count. Tenants cause a region's polls and answers, and could use them up.
    pub fn admit_report(&self, location: i64) -> Result<(), Error> {
        admit(&self.callers, &format!("location {location}"))
    }

    pub fn admit_client(&self, client: Client) -> Result<(), Error> {
        admit(&self.clients, &client.0)
    }

    pub fn forget_the_idle(&self) {
        self.callers.retain_recent();
        self.clients.retain_recent();
    }
}

fn admit<K: Clone + Hash + Eq>(limiter: &DefaultKeyedRateLimiter<K>, key: &K) -> Result<(), Error> {
    limiter.check_key(key).map_err(|refusal| Error::Limited {
        what: "requests",
        seconds: refusal.wait_time_from(limiter.clock().now()).as_secs() + 1,
    })
}

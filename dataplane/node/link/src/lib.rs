//! What a worker gets from its coordinator, in one process or over the network.

mod origin;

pub use origin::{Freshness, Head, Origin, OriginEnd, Request, Unavailable};

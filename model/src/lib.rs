//! Types that cross a process boundary.

pub mod node;
pub mod replication;

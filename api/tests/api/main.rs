//! The REST API and the agent protocol, over HTTP and on a real Postgres.

mod accounts;
mod agents;
mod clusters;
mod harness;

//! Runs an installed Postgres on loopback, for development and tests.

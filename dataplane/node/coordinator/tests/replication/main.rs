//! The coordinator against real Postgres. `SYNCLINE_PG_BIN` chooses the version.

mod harmless;
mod migrations;
mod publications;
mod recovery;
mod setup;
mod stream;
mod support;
mod values;
mod verification;

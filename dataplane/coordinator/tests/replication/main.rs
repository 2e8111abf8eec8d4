//! The coordinator against real Postgres. `SYNCLINE_PG_BIN` chooses the version.

mod consistency;
mod copies;
mod harmless;
mod idle;
mod indexes;
mod migrations;
mod publications;
mod random_views;
mod recovery;
mod setup;
mod standbys;
mod stream;
mod support;
mod unpublishing;
mod values;
mod verification;
mod views;

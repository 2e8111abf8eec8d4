//! The coordinator against real Postgres. `SYNCLINE_PG_BIN` chooses the version.

mod stream;
mod support;
mod values;

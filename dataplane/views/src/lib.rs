//! Compiles a Postgres view, and keeps its rows up to date incrementally. No I/O.
//!
//! [`compile`] turns what `pg_get_viewdef` prints into a [`Plan`], or refuses it if its rows could
//! ever differ from Postgres's. A [`Run`] pushes changed rows through the plan's operators, which
//! keep their state in a [`Host`] and hand it the changes of the view.

mod compile;
mod expr;
mod plan;
mod run;
mod value;

pub use compile::{
    Collation, ColumnSchema, Compiled, Refusal, RelationSchema, Schema, TableColumn, compile,
};
pub use plan::{Plan, Source};
pub use run::{Batch, Entry, Halt, Host, Run, Tally, TextRow};
pub use value::{Datum, Raise, Type};

//! Values, queries, their evaluation and shared live windows. No sockets, SQL or clock.
//!
//! The rows of a query are a pure function of the query and a version of the [`Source`]. A
//! [`Plan`] is the query in normal form; a [`Graph`] keeps many plans live, sharing what they have
//! in common; a [`Forest`] is the graphs of one thread; [`Holdings`] turns its changes into patches
//! for one client group.

pub mod ast;
mod catalog;
mod client_row;
pub mod datetime;
mod diff;
mod explain;
mod filter;
mod graph;
mod like;
mod order;
mod plan;
mod pool;
mod pushdown;
mod redact;
mod row;
mod row_set;
mod select;
mod shape;
mod source;
mod tree;
mod value;
mod view;

pub use catalog::{Catalog, Column, ColumnKind, IndexHint, Origin, SqlType, Table, TableId};
pub use client_row::{ClientRow, RowPatch};
pub(crate) use client_row::{Prior, Priors};
pub use diff::{Diff, DiffStep};
pub use explain::PlanStep;
pub use graph::{
    Account, FeedKey, Forest, Graph, Holdings, LiveQuery, Load, MAX_QUERY_ROWS, Outbox, PastFeed,
    Patches, QueryFault, QueryId, Step, past_rows,
};
pub use like::Pattern;
pub use order::{Direction, SortColumn, compare_rows, decode_key, push_key, take_key};
pub use plan::{
    IndexRole, MAX_COMPARISONS, MAX_DEPTH, MAX_PATTERN_BYTES, MAX_SUBQUERIES, Plan, PlanError,
};
pub use pool::RowPool;
pub use pushdown::{Junction, Pushdown, SHORTEST_SUBSTRING, Search, SemiJoin, Substrings};
pub use redact::Redacted;
pub use row::{Row, RowBuilder};
pub use row_set::Snapshot;
pub use shape::Shapes;
pub use source::{
    Budget, Changes, IndexSpec, IndexSupport, ReadError, RowChange, Scan, Source, Start,
    TableChanges, Version,
};
pub use tree::{Node, Outline, Tree, Walk};
pub use value::{MAX_SAFE_INTEGER, Value};
pub use view::{Channel, ClientColumn, ClientSchema, ClientTable, Mismatch, TableView, Views};

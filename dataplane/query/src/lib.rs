//! Values, queries, their evaluation and shared live windows. No sockets, SQL or clock.

mod catalog;
mod order;
mod row;
mod source;
mod value;

pub use catalog::{Catalog, Column, ColumnKind, Table, TableId};
pub use order::{Direction, SortColumn, compare_rows, push_key};
pub use row::{Row, RowBuilder};
pub use source::{
    Budget, Changes, IndexSpec, ReadError, RowChange, Scan, Source, Start, TableChanges, Version,
};
pub use value::{MAX_SAFE_INTEGER, Value};

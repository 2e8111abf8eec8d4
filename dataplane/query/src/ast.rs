//! Zero's query AST, as an app's `/query` endpoint returns it.
//!
//! Unknown fields are refused: ignoring one could silently change what a query means.

use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::Direction;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Query {
    pub table: String,
    pub schema: Option<String>,
    pub alias: Option<String>,
    #[serde(rename = "where")]
    pub condition: Option<Condition>,
    #[serde(default)]
    pub related: Vec<Subquery>,
    #[serde(default)]
    pub order_by: Vec<(String, Direction)>,
    pub start: Option<Bound>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bound {
    pub row: Map<String, Json>,
    pub exclusive: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subquery {
    pub correlation: Correlation,
    pub subquery: Box<Query>,
    /// Marks a junction hop, which a view leaves out. Its rows are synced all the same.
    #[serde(default)]
    pub hidden: bool,
    #[serde(default)]
    pub system: System,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Correlation {
    pub parent_field: Vec<String>,
    pub child_field: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    #[default]
    Client,
    Test,
    /// Rows under such a subquery are never sent.
    Permissions,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", deny_unknown_fields)]
pub enum Condition {
    Simple {
        op: Operator,
        left: Operand,
        right: Operand,
    },
    And {
        conditions: Vec<Condition>,
    },
    Or {
        conditions: Vec<Condition>,
    },
    /// `flip` and `scalar` are hints for zero-cache's planner; ours reaches the same plans itself.
    CorrelatedSubquery {
        op: Existence,
        related: Subquery,
        flip: Option<bool>,
        scalar: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Existence {
    #[serde(rename = "EXISTS")]
    Exists,
    #[serde(rename = "NOT EXISTS")]
    NotExists,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Operand {
    Column { name: String },
    Literal { value: Json },
    Static { anchor: Json, field: Json },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Operator {
    #[serde(rename = "=")]
    Equal,
    #[serde(rename = "!=")]
    NotEqual,
    #[serde(rename = "<")]
    Less,
    #[serde(rename = "<=")]
    LessOrEqual,
    #[serde(rename = ">")]
    Greater,
    #[serde(rename = ">=")]
    GreaterOrEqual,
    #[serde(rename = "IS")]
    Is,
    #[serde(rename = "IS NOT")]
    IsNot,
    #[serde(rename = "IN")]
    In,
    #[serde(rename = "NOT IN")]
    NotIn,
    #[serde(rename = "LIKE")]
    Like,
    #[serde(rename = "NOT LIKE")]
    NotLike,
    #[serde(rename = "ILIKE")]
    ILike,
    #[serde(rename = "NOT ILIKE")]
    NotILike,
}

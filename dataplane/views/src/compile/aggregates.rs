//! Aggregate functions, and the grouping of rows.

use std::cmp::Ordering;

use super::keys::Dependency;
use super::refusal::type_name;
use super::relation::{Column, Relation, attributes};
use super::scalar::Typed;
use super::{Compiler, Refusal, Result, Schema};
use crate::expr::{Expr, Function};
use crate::plan::{Aggregate, Aggregation, Fold, Node, Operator};
use crate::value::Type;

/// A call of an aggregate function.
#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub fold: Fold,
    pub argument: Typed,
    pub is_distinct: bool,
    /// The type of its result.
    pub ty: Type,
}

impl AggregateCall {
    /// `None` if no supported aggregate has the name.
    pub fn new(
        schema: &Schema,
        name: &str,
        mut argument: Typed,
        is_distinct: bool,
        filter: Option<Expr>,
    ) -> Result<Option<Self>> {
        let (fold, ty) = match (name, argument.ty) {
            ("count", _) => (Fold::Count, Type::Int(64)),
            ("sum" | "avg", Type::Real | Type::Double) => {
                let what =
                    format!("{name} of floating-point numbers, which depends on their order");
                let fix = format!("Cast them, as in `{name}(amount::numeric)`, which is exact.");
                return Err(Refusal::uses(what).with_fix(fix));
            }
            ("sum" | "avg", Type::Numeric) if is_distinct => {
                let fix = "Take the DISTINCT values in a subquery.";
                return Err(Refusal::uses(format!("{name}(DISTINCT) of numeric")).with_fix(fix));
            }
            ("sum", Type::Int(..64)) => (Fold::Sum(Type::Int(64)), Type::Int(64)),
            ("sum", Type::Int(_) | Type::Numeric) => (Fold::Sum(Type::Numeric), Type::Numeric),
            ("avg", Type::Int(_) | Type::Numeric) => (Fold::Average, Type::Numeric),
            ("sum" | "avg", ty) => {
                return Err(Refusal::uses(format!("{name} of {}", type_name(ty))));
            }
            ("min" | "bool_and" | "every", ty) => (Fold::Extreme(Ordering::Less), ty),
            ("max" | "bool_or", ty) => (Fold::Extreme(Ordering::Greater), ty),
            _ => return Ok(None),
        };
        if let Fold::Extreme(_) = fold {
            argument.check_order(schema, name)?;
        } else if is_distinct {
            argument.check_equality("DISTINCT")?;
        }
        if let Some(filter) = filter {
            argument.expr = Expr::Call(Function::Case, vec![filter, argument.expr, Expr::NULL]);
        }
        Ok(Some(Self { fold, argument, is_distinct, ty }))
    }
}

/// Rewrites an expression over an input's columns, followed by `calls` aggregates, as one over what
/// [`Compiler::group`] returns. A column outside the key joins it: Postgres allows that only where
/// the key decides its value.
pub fn over_groups(expr: &mut Expr, input: &[Column], calls: usize, key: &mut Vec<Typed>) {
    if let Some(at) = key.iter().position(|part| part.expr == *expr) {
        *expr = Expr::Column(calls + at);
        return;
    }
    match expr {
        Expr::Column(at) if *at >= input.len() => *at -= input.len(),
        Expr::Column(at) => {
            key.push(Typed::column(*at, &input[*at]));
            *at = calls + key.len() - 1;
        }
        Expr::Const(_) => {}
        Expr::Call(_, args) => args.iter_mut().for_each(|arg| over_groups(arg, input, calls, key)),
    }
}

impl Compiler<'_> {
    /// Groups rows. The columns are the results of the calls, and then the key.
    pub(super) fn group(
        &mut self,
        mut input: Relation,
        key: Vec<Typed>,
        mut calls: Vec<AggregateCall>,
    ) -> Result<Relation> {
        if input.node.is_looped {
            let fix = "Group outside the recursive query. Its UNION already removes duplicates.";
            return Err(Refusal::uses("DISTINCT or GROUP BY in a recursive step").with_fix(fix));
        }
        let key_columns: Vec<_> = key.iter().map(|part| self.derive(&mut input, part)).collect();
        let mut columns = Vec::new();
        for call in &calls {
            let mut column = self.derive(&mut input, &call.argument);
            (column.ty, column.attribute, column.literals) = (call.ty, self.new_attribute(), None);
            column.is_nullable = call.fold != Fold::Count && (column.is_nullable || key.is_empty());
            column.origins.retain(|_| call.fold != Fold::Count);
            columns.push(column);
        }
        let (identity, mut dependencies) = (attributes(&key_columns), input.dependencies);
        dependencies.push(Dependency { from: identity.clone(), to: attributes(&columns) });

        // A key such as 1.0 has other spellings, so the group shows one that its rows have.
        let mut shown = Vec::from_iter((0..calls.len()).map(Expr::Column));
        let key_start = calls.len() + key.iter().filter(|part| part.ty.is_loose()).count();
        for (at, part) in key.iter().enumerate() {
            shown.push(Expr::Column(if part.ty.is_loose() { calls.len() } else { key_start + at }));
            if part.ty.is_loose() {
                let (fold, argument) = (Fold::Extreme(Ordering::Less), part.clone());
                calls.push(AggregateCall { fold, argument, is_distinct: false, ty: part.ty });
            }
        }
        let width = key_start + key.len();
        let aggregation = |AggregateCall { fold, argument, is_distinct, .. }| Aggregation {
            fold,
            argument: argument.expr,
            is_distinct,
        };
        let aggregate = Aggregate {
            id: self.new_state(),
            input: input.node,
            key: key.into_iter().map(|part| part.expr).collect(),
            aggregations: calls.into_iter().map(aggregation).collect(),
        };
        columns.extend(key_columns);
        let mut node = Node::new(Operator::Aggregate(Box::new(aggregate)), width);
        if width > columns.len() {
            node = Node::new(Operator::Map(Box::new(node), shown), columns.len());
        }
        Ok(Relation { node, columns, identity, dependencies })
    }

    pub(super) fn distinct(&mut self, input: Relation) -> Result<Relation> {
        let key = input.references();
        key.iter().try_for_each(|part| part.check_equality("DISTINCT or UNION"))?;
        self.group(input, key, Vec::new())
    }
}

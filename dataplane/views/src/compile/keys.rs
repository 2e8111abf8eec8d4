//! Infers which columns identify a row, from functional dependencies.

use std::collections::BTreeSet;

use super::relation::{Column, Relation};
use super::{Refusal, Result};
use crate::expr::{Comparison, Expr, Function};
use crate::value::Type;

/// Names a value of a row through all operators, even once no column holds it.
pub type Attribute = u32;

/// How many orders of the columns are tried, each of which may find another key.
const MAX_ORDERS: usize = 32;

/// Rows that agree on `from` agree on `to`. Here null equals null.
#[derive(Clone)]
pub struct Dependency {
    pub from: Vec<Attribute>,
    pub to: Vec<Attribute>,
}

/// Whether rows that agree on `known` agree on `wanted`.
pub fn determines<'a>(
    dependencies: impl Iterator<Item = &'a Dependency> + Clone,
    known: impl IntoIterator<Item = Attribute>,
    wanted: &[Attribute],
) -> bool {
    let mut known = BTreeSet::from_iter(known);
    loop {
        let before = known.len();
        for dependency in dependencies.clone() {
            if dependency.from.iter().all(|it| known.contains(it)) {
                known.extend(&dependency.to);
            }
        }
        if known.len() == before {
            return wanted.iter().all(|it| known.contains(it));
        }
    }
}

/// The column that an expression is, or is a widening of.
pub fn as_column(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Column(at) => Some(*at),
        Expr::Call(Function::Cast { from: Type::Int(_), to: Type::Numeric | Type::Text }, args) => {
            as_column(args.first()?)
        }
        _ => None,
    }
}

/// The attributes that an expression's value follows from. `None` if equal values of those can
/// give different results, as 1.0 and 1.00 do as text.
pub fn inputs(expr: &Expr, columns: &[Column]) -> Option<Vec<Attribute>> {
    let read = expr.columns().into_iter().map(|at| &columns[at]);
    let is_sure = |column: &Column| !column.ty.is_loose() || as_column(expr).is_some();
    read.map(|column| is_sure(column).then_some(column.attribute)).collect()
}

/// What holds among the rows that meet a condition.
pub fn implied_by(condition: &Expr, columns: &[Column]) -> Vec<Dependency> {
    let Expr::Call(Function::Compare(Comparison::EQUAL), args) = condition else {
        return Vec::new();
    };
    let fixes = |(known, column): (&Expr, &Expr)| {
        let to = vec![columns[as_column(column)?].attribute];
        Some(Dependency { from: inputs(known, columns)?, to })
    };
    args.iter().zip(args.iter().rev()).filter_map(fixes).collect()
}

/// The smallest sets of columns that identify a row and are never null. A relation that has at most
/// one row has the empty set.
pub fn minimal(relation: &Relation) -> Vec<Vec<usize>> {
    let columns = &relation.columns;
    let usable = Vec::from_iter((0..columns.len()).filter(|&at| columns[at].can_be_key()));
    if !identifies(relation, &usable) {
        return Vec::new();
    }
    let mut keys = Vec::new();
    for first in 0..usable.len().clamp(1, MAX_ORDERS) {
        let mut key = usable.clone();
        for spare in usable[first..].iter().chain(&usable[..first]).rev() {
            let without: Vec<_> = key.iter().copied().filter(|at| at != spare).collect();
            if identifies(relation, &without) {
                key = without;
            }
        }
        keys.push(key);
    }
    let is_rounded = |at: &usize| columns[*at].ty.is_loose();
    keys.sort_by_key(|key| (key.iter().any(is_rounded), key.len(), key.clone()));
    keys.dedup();
    keys
}

/// The keys that clients may declare for a view, none of which is empty.
pub fn of_view(view: &Relation) -> Result<Vec<Vec<usize>>> {
    let (keys, columns) = (minimal(view), &view.columns);
    let mut all = Vec::from_iter(0..columns.len());
    if keys.first().is_some_and(Vec::is_empty) {
        all.retain(|&at| columns[at].can_be_key());
        all.sort_by_key(|&at| columns[at].literals.is_none());
        if all.is_empty() {
            let reason = "it has one row, and no column that is never null to be its key";
            return Err(Refusal::new("view_no_key", reason).with_fix("Add the column `1 AS id`."));
        }
        return Ok(all.into_iter().map(|at| vec![at]).collect());
    }
    if !keys.is_empty() {
        return Ok(keys);
    }
    if !identifies(view, &all) {
        return Err(Refusal::new("view_no_key", "no set of its columns is sure to identify a row")
            .with_fix(
                "Select the primary key of each table that adds rows, or every GROUP BY column, or \
                 add DISTINCT. Give each branch of a UNION ALL a different constant.",
            ));
    }
    // Finds the columns that are both needed and unfit.
    for spare in (0..columns.len()).rev().filter(|&at| !columns[at].can_be_key()) {
        let without: Vec<_> = all.iter().copied().filter(|&at| at != spare).collect();
        if identifies(view, &without) {
            all = without;
        }
    }
    let unfit = Vec::from_iter(all.iter().map(|&at| &columns[at]).filter(|it| !it.can_be_key()));
    let names = Vec::from_iter(unfit.iter().map(|column| format!("{:?}", column.name))).join(", ");
    Err(match unfit.iter().any(|column| column.is_nullable) {
        true => Refusal::new(
            "view_nullable_key",
            format!("its key includes {names}, which may be null"),
        )
        .with_fix("Leave the nulls out with `WHERE … IS NOT NULL`, or group by a `COALESCE`."),
        false => Refusal::new("view_no_key", format!("its key includes {names}, which is JSON"))
            .with_fix("Take text out of the JSON with `->>`."),
    })
}

fn identifies(relation: &Relation, columns: &[usize]) -> bool {
    let known = columns.iter().map(|&at| relation.columns[at].attribute);
    determines(relation.dependencies.iter(), known, &relation.identity)
}

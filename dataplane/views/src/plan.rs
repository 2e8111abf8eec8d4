//! A view as a tree of operators.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::expr::{Comparison, Expr, Function, columns_of};
use crate::value::Type;

/// A compiled view. Plans that print alike with `Debug` compute the same rows from the same state.
#[derive(Debug)]
pub struct Plan {
    pub(crate) root: Node,
    /// The types of the view's columns.
    pub types: Vec<Type>,
    pub sources: Vec<Source>,
}

/// A table that a plan reads.
#[derive(Debug)]
pub struct Source {
    pub table: u32,
    /// The `attnum` and type of each column, or `None` where the plan needs no value.
    pub columns: Vec<Option<(i16, Type)>>,
}

/// Names the state of one operator.
pub type StateId = u16;

#[derive(Debug)]
pub struct Node {
    pub operator: Operator,
    /// How many columns its rows have.
    pub width: usize,
    /// Whether its rows depend on those of the recursive query that it is part of.
    pub is_looped: bool,
}

#[derive(Debug)]
pub enum Operator {
    /// One row with no columns.
    Unit,
    /// The rows of the table with this oid.
    Scan(u32),
    /// The rows of the recursive query that it is part of.
    Feedback(StateId),
    Filter(Box<Node>, Vec<Expr>),
    Map(Box<Node>, Vec<Expr>),
    Concat(Box<[Node; 2]>),
    Join(Box<Join>),
    Aggregate(Box<Aggregate>),
    Recursion(Box<Recursion>),
}

#[derive(Debug)]
pub struct Join {
    pub id: StateId,
    pub sides: [Side; 2],
    /// Whether a row on the left that has no match is kept.
    pub is_outer: bool,
    /// What a pair must meet besides having equal keys.
    pub conditions: Vec<Expr>,
    /// An inequality among the conditions, by which each side's rows are ordered under their key.
    pub range: Option<Range>,
}

#[derive(Debug)]
pub struct Side {
    pub input: Node,
    pub key: Vec<Expr>,
    /// The columns that are stored.
    pub kept: BTreeSet<usize>,
}

#[derive(Debug)]
pub struct Range {
    pub values: [Expr; 2],
    /// The side whose value is no greater than the other's in a matching pair.
    pub lesser: usize,
}

/// Its rows are the results of the aggregations, and then the key.
#[derive(Debug)]
pub struct Aggregate {
    pub id: StateId,
    pub input: Node,
    /// With none, there is always one group. A value that has other spellings comes out as null.
    pub key: Vec<Expr>,
    pub aggregations: Vec<Aggregation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregation {
    pub fold: Fold,
    /// Rows for which it is null are left out.
    pub argument: Expr,
    pub is_distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Count,
    /// A sum of this type.
    Sum(Type),
    Average,
    /// The least value or the greatest.
    Extreme(Ordering),
}

/// The distinct rows of `base`, and of `step` over those rows, repeatedly.
#[derive(Debug)]
pub struct Recursion {
    pub id: StateId,
    pub base: Node,
    pub step: Node,
}

impl Node {
    pub fn new(operator: Operator, width: usize) -> Self {
        let is_looped = match &operator {
            Operator::Feedback(_) => true,
            Operator::Filter(input, _) | Operator::Map(input, _) => input.is_looped,
            Operator::Concat(inputs) => inputs.iter().any(|input| input.is_looped),
            Operator::Join(join) => join.sides.iter().any(|side| side.input.is_looped),
            _ => false,
        };
        Self { operator, width, is_looped }
    }

    pub fn join(id: StateId, inputs: [Self; 2], is_outer: bool, conditions: Vec<Expr>) -> Self {
        let width = inputs[0].width + inputs[1].width;
        let sides = inputs.map(|input| Side { input, key: Vec::new(), kept: BTreeSet::new() });
        let mut join = Join { id, sides, is_outer, conditions: Vec::new(), range: None };
        conditions.into_iter().for_each(|condition| join.require(condition));
        Self::new(Operator::Join(Box::new(join)), width)
    }

    /// Keeps only the rows that meet a condition, which is tested as early as it can be.
    pub fn filter(&mut self, condition: Expr) {
        match &mut self.operator {
            Operator::Filter(input, conditions) if !input.absorbs(&condition) => {
                conditions.push(condition);
            }
            Operator::Filter(input, _) => input.filter(condition),
            Operator::Join(join) if join.side_of(&condition) == Some(0) => {
                join.sides[0].input.filter(condition);
            }
            Operator::Join(join) if !join.is_outer => join.require(condition),
            _ => {
                let input = std::mem::replace(self, Self::new(Operator::Unit, 0));
                let width = input.width;
                *self = Self::new(Operator::Filter(Box::new(input), vec![condition]), width);
            }
        }
    }

    fn absorbs(&self, condition: &Expr) -> bool {
        matches!(&self.operator, Operator::Join(join) if join.side_of(condition) == Some(0))
    }

    /// Stops computing and storing all but the `needed` columns, and collects what is read of each
    /// table. The others keep their places, as nulls.
    pub fn prune(&mut self, needed: &BTreeSet<usize>, read: &mut BTreeMap<u32, BTreeSet<usize>>) {
        match &mut self.operator {
            Operator::Unit | Operator::Feedback(_) => {}
            Operator::Scan(table) => read.entry(*table).or_default().extend(needed),
            Operator::Filter(input, conditions) => {
                input.prune(&(needed | &columns_of(&*conditions)), read);
            }
            Operator::Map(input, exprs) => {
                let unused = exprs.iter_mut().enumerate().filter(|(at, _)| !needed.contains(at));
                unused.for_each(|(_, expr)| *expr = Expr::NULL);
                input.prune(&columns_of(&*exprs), read);
            }
            Operator::Concat(inputs) => inputs.iter_mut().for_each(|it| it.prune(needed, read)),
            Operator::Join(join) => {
                let (needed, mut start) = (needed | &columns_of(&join.conditions), 0);
                for side in &mut join.sides {
                    let own = needed.range(start..start + side.input.width);
                    side.kept = own.map(|at| at - start).chain(columns_of(&side.key)).collect();
                    side.input.prune(&side.kept, read);
                    start += side.input.width;
                }
            }
            Operator::Aggregate(aggregate) => {
                let Aggregate { input, key, aggregations, .. } = &mut **aggregate;
                let unused =
                    aggregations.iter_mut().enumerate().filter(|it| !needed.contains(&it.0));
                unused.for_each(|(_, aggregation)| aggregation.argument = Expr::NULL);
                let arguments = aggregations.iter().map(|aggregation| &aggregation.argument);
                input.prune(&columns_of(arguments.chain(&*key)), read);
            }
            Operator::Recursion(recursion) => {
                let all = BTreeSet::from_iter(0..self.width);
                recursion.base.prune(&all, read);
                recursion.step.prune(&all, read);
            }
        }
    }
}

impl Join {
    /// The side that has every column of an expression, if it has any columns.
    fn side_of(&self, expr: &Expr) -> Option<usize> {
        let columns = expr.columns();
        let side = |at: &usize| usize::from(*at >= self.sides[0].input.width);
        columns.first().map(side).filter(|first| Some(*first) == columns.last().map(side))
    }

    /// Adds a condition that a matching pair must meet.
    fn require(&mut self, condition: Expr) {
        let width = self.sides[0].input.width;
        match self.side_of(&condition) {
            Some(1) => return self.sides[1].input.filter(condition.without_first(width)),
            Some(_) if !self.is_outer => return self.sides[0].input.filter(condition),
            _ => {}
        }
        if let Expr::Call(Function::Compare(how), args) = &condition
            && let [a, b] = &args[..]
            && let (Some(a_side), Some(b_side)) = (self.side_of(a), self.side_of(b))
            && a_side != b_side
        {
            let (left, right) = if a_side == 0 { (a, b) } else { (b, a) };
            let values = [left.clone(), right.without_first(width)];
            if *how == Comparison::EQUAL {
                return self.sides.iter_mut().zip(values).for_each(|(side, it)| side.key.push(it));
            }
            if !how.is_equality() && self.range.is_none() {
                let is_a_lesser = how.order.is_lt() != how.is_negated;
                self.range =
                    Some(Range { values, lesser: if is_a_lesser { a_side } else { b_side } });
            }
        }
        self.conditions.push(condition);
    }
}

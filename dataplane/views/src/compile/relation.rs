//! Builds operators, and works out what is known of their rows: types, nulls, keys and origins.

use std::collections::BTreeSet;

use super::keys::{self, Attribute, Dependency};
use super::scalar::Typed;
use super::{Collation, ColumnSchema, Compiler, Refusal, Result, TableColumn, casts};
use crate::expr::{Expr, Function};
use crate::plan::{Node, Operator};
use crate::value::{Datum, Type};

pub struct Relation {
    pub node: Node,
    pub columns: Vec<Column>,
    /// No two of its rows agree on all of these.
    pub identity: Vec<Attribute>,
    pub dependencies: Vec<Dependency>,
}

#[derive(Clone)]
pub struct Column {
    /// The name of its table or subquery in the query that reads it.
    pub qualifier: String,
    pub name: String,
    pub ty: Type,
    pub collation: Collation,
    pub is_nullable: bool,
    pub attribute: Attribute,
    pub origins: BTreeSet<TableColumn>,
    /// The only values that it has, if they are constants.
    pub literals: Option<Vec<Datum>>,
}

impl Column {
    pub fn can_be_key(&self) -> bool {
        !self.is_nullable && !matches!(self.ty, Type::Json | Type::Jsonb)
    }

    /// Makes it stand for the values of `other` too.
    pub fn widen(&mut self, other: &Self) {
        self.collation = self.collation.max(other.collation);
        self.is_nullable |= other.is_nullable;
        self.origins.extend(&other.origins);
        let both = self.literals.take().zip(other.literals.clone());
        self.literals = both.map(|(own, others)| [own, others].concat());
    }
}

impl Relation {
    pub fn unit() -> Self {
        let node = Node::new(Operator::Unit, 0);
        Self { node, columns: Vec::new(), identity: Vec::new(), dependencies: Vec::new() }
    }

    /// A reference to each of its columns.
    pub fn references(&self) -> Vec<Typed> {
        self.columns.iter().enumerate().map(|(at, column)| Typed::column(at, column)).collect()
    }

    /// Gives its first columns new names.
    pub fn rename(&mut self, names: impl IntoIterator<Item = String>) {
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name);
    }

    pub fn filter(&mut self, condition: Expr) {
        for condition in condition.conjuncts() {
            self.assume(&condition);
            self.node.filter(condition);
        }
    }

    /// Notes what follows from all of its rows meeting a condition.
    fn assume(&mut self, condition: &Expr) {
        self.dependencies.extend(keys::implied_by(condition, &self.columns));
        present_if_true(condition).into_iter().for_each(|at| self.columns[at].is_nullable = false);
    }
}

impl Compiler<'_> {
    pub(super) fn scan(
        &mut self,
        oid: u32,
        schema: &[ColumnSchema],
        keys: &[Vec<i16>],
    ) -> Relation {
        let column = |column: &ColumnSchema| Column {
            qualifier: String::new(),
            name: column.name.clone(),
            ty: column.ty,
            collation: column.collation,
            is_nullable: !column.not_null,
            attribute: 0,
            origins: BTreeSet::from([(oid, column.number)]),
            literals: None,
        };
        let place = |number: &i16| schema.iter().position(|column| column.number == *number);
        let keys = keys.iter().filter_map(|key| key.iter().map(place).collect::<Option<Vec<_>>>());
        self.source(Operator::Scan(oid), schema.iter().map(column).collect(), keys)
    }

    /// A relation of which nothing is known but its columns and its keys.
    pub(super) fn source(
        &mut self,
        operator: Operator,
        mut columns: Vec<Column>,
        keys: impl IntoIterator<Item = Vec<usize>>,
    ) -> Relation {
        columns.iter_mut().for_each(|column| column.attribute = self.new_attribute());
        let identity = vec![self.new_attribute()];
        let mut dependencies =
            vec![Dependency { from: identity.clone(), to: attributes(&columns) }];
        for key in keys {
            let from = key.iter().map(|&at| columns[at].attribute).collect();
            dependencies.push(Dependency { from, to: identity.clone() });
        }
        Relation { node: Node::new(operator, columns.len()), columns, identity, dependencies }
    }

    /// Describes an expression over a relation's rows as a column.
    pub(super) fn derive(&mut self, input: &mut Relation, value: &Typed) -> Column {
        let (expr, columns) = (&value.expr, &input.columns);
        let same = keys::as_column(expr).map(|at| &columns[at]);
        let attribute = same.map_or_else(|| self.new_attribute(), |column| column.attribute);
        if same.is_none() {
            let froms = keys::inputs(expr, columns).into_iter().chain([input.identity.clone()]);
            input.dependencies.extend(froms.map(|from| Dependency { from, to: vec![attribute] }));
        }
        let is_test = value.ty == Type::Bool && same.is_none();
        let revealed = if is_test { BTreeSet::new() } else { revealed(expr) };
        Column {
            qualifier: String::new(),
            name: same.map(|column| column.name.clone()).unwrap_or_default(),
            ty: value.ty,
            collation: value.collation,
            is_nullable: is_nullable(expr, columns),
            attribute,
            origins: revealed.into_iter().flat_map(|at| columns[at].origins.clone()).collect(),
            literals: match expr {
                Expr::Const(datum) if !datum.is_loose() => Some(vec![datum.clone()]),
                Expr::Column(at) => columns[*at].literals.clone(),
                _ => None,
            },
        }
    }

    pub(super) fn project(&mut self, mut input: Relation, values: Vec<Typed>) -> Relation {
        let columns: Vec<_> = values.iter().map(|value| self.derive(&mut input, value)).collect();
        let exprs = values.into_iter().map(|value| value.expr).collect();
        let node = Node::new(Operator::Map(Box::new(input.node), exprs), columns.len());
        Relation { node, columns, identity: input.identity, dependencies: input.dependencies }
    }

    /// Joins two relations on conditions over the columns of both.
    pub(super) fn join(
        &mut self,
        [left, right]: [Relation; 2],
        is_outer: bool,
        conditions: Vec<Expr>,
    ) -> Result<Relation> {
        if right.node.is_looped && (left.node.is_looped || is_outer) {
            return Err(Refusal::uses("a recursive query that is joined to itself"));
        }
        let node =
            Node::join(self.new_state(), [left.node, right.node], is_outer, conditions.clone());
        let mut joined = Relation {
            node,
            columns: [&left.columns[..], &right.columns[..]].concat(),
            identity: [&left.identity[..], &right.identity[..]].concat(),
            dependencies: left.dependencies,
        };
        if !is_outer {
            joined.dependencies.extend(right.dependencies);
            conditions.iter().for_each(|condition| joined.assume(condition));
            return Ok(joined);
        }

        let implied = conditions.iter().flat_map(|it| keys::implied_by(it, &joined.columns));
        let of_pairs: Vec<_> = implied.chain(right.dependencies.iter().cloned()).collect();
        if keys::determines(of_pairs.iter(), attributes(&left.columns), &right.identity) {
            joined.identity = left.identity;
        }
        // The right side's dependencies survive if they can tell a missing row from a real one.
        let present = right.columns.iter().filter(|it| !it.is_nullable).map(|it| it.attribute);
        let present = Vec::from_iter(present.chain(right.identity));
        let survives = |it: &Dependency| it.from.iter().any(|from| present.contains(from));
        joined.dependencies.extend(right.dependencies.into_iter().filter(survives));
        let to = attributes(&right.columns);
        joined.dependencies.push(Dependency { from: joined.identity.clone(), to });
        for column in &mut joined.columns[left.columns.len()..] {
            (column.is_nullable, column.literals) = (true, None);
        }
        Ok(joined)
    }

    /// Casts a relation's columns to these types.
    pub(super) fn coerce(&mut self, input: Relation, types: &[Type]) -> Result<Relation> {
        if input.columns.iter().map(|column| &column.ty).eq(types) {
            return Ok(input);
        }
        let names = Vec::from_iter(input.columns.iter().map(|column| column.name.clone()));
        let values = input.references().into_iter().zip(types);
        let values = values.map(|(value, &ty)| casts::cast(self.schema, value, ty));
        let values = values.collect::<Result<_>>()?;
        let mut coerced = self.project(input, values);
        coerced.rename(names);
        Ok(coerced)
    }

    /// `UNION ALL`. It has a key if both branches do, and constants tell them apart.
    pub(super) fn concat(&mut self, left: Relation, right: Relation) -> Result<Relation> {
        let types = left.columns.iter().zip(&right.columns).map(|(a, b)| casts::common(a.ty, b.ty));
        let types: Vec<_> = types.collect::<Result<_>>()?;
        let (left, right) = (self.coerce(left, &types)?, self.coerce(right, &types)?);
        let tells_apart =
            |&at: &usize| match (&left.columns[at].literals, &right.columns[at].literals) {
                (Some(own), Some(others)) => own.iter().all(|literal| !others.contains(literal)),
                _ => false,
            };
        let (left_keys, right_keys) = (keys::minimal(&left), keys::minimal(&right));
        let mut keys = Vec::new();
        for tag in (0..types.len()).filter(tells_apart) {
            for a in &left_keys {
                keys.extend(right_keys.iter().map(|b| [&[tag][..], &a[..], &b[..]].concat()));
            }
        }
        let mut columns = left.columns;
        columns.iter_mut().zip(&right.columns).for_each(|(column, other)| column.widen(other));
        Ok(self.source(Operator::Concat(Box::new([left.node, right.node])), columns, keys))
    }
}

pub fn attributes(columns: &[Column]) -> Vec<Attribute> {
    columns.iter().map(|column| column.attribute).collect()
}

/// The results among the arguments of a `CASE`.
fn results(args: &[Expr]) -> impl Iterator<Item = &Expr> {
    args.chunks(2).filter_map(<[Expr]>::last)
}

fn is_nullable(expr: &Expr, columns: &[Column]) -> bool {
    let nullable = |expr: &Expr| is_nullable(expr, columns);
    match expr {
        Expr::Column(at) => columns[*at].is_nullable,
        Expr::Const(datum) => datum.is_null(),
        Expr::Call(Function::IsNull | Function::IsDistinct | Function::ConcatPresent, _) => false,
        Expr::Call(Function::NullIf | Function::Extract { .. }, _) => true,
        Expr::Call(Function::Coalesce | Function::Extreme(_), args) => args.iter().all(nullable),
        Expr::Call(Function::Case, args) => results(args).any(nullable),
        Expr::Call(_, args) => args.iter().any(nullable),
    }
}

/// The columns whose values may show in an expression's, rather than only choose it.
fn revealed(expr: &Expr) -> BTreeSet<usize> {
    match expr {
        Expr::Call(Function::Case, args) => results(args).flat_map(revealed).collect(),
        Expr::Call(_, args) => args.iter().flat_map(revealed).collect(),
        _ => expr.columns(),
    }
}

/// The columns that are not null in a row that meets a condition.
fn present_if_true(condition: &Expr) -> BTreeSet<usize> {
    match (condition, condition.args()) {
        (Expr::Call(Function::Not, _), [Expr::Call(Function::IsNull, tested)]) => {
            tested.iter().flat_map(present_unless_null).collect()
        }
        (Expr::Call(Function::And, _), args) => args.iter().flat_map(present_if_true).collect(),
        (Expr::Call(Function::Or, _), args) => {
            args.iter().map(present_if_true).reduce(|a, b| &a & &b).unwrap_or_default()
        }
        _ => present_unless_null(condition),
    }
}

fn present_unless_null(expr: &Expr) -> BTreeSet<usize> {
    match expr {
        Expr::Call(function, _) if !function.is_strict() => BTreeSet::new(),
        Expr::Call(_, args) => args.iter().flat_map(present_unless_null).collect(),
        _ => expr.columns(),
    }
}

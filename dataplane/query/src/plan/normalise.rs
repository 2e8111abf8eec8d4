//! Walks an AST and builds its shapes, from the leaves up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{MAX_COMPARISONS, MAX_DEPTH, MAX_SUBQUERIES, Plan, PlanError, cover, predicate};
use crate::ast::{self, Condition, Existence, Operand, System};
use crate::filter::{Filter, Test};
use crate::shape::{
    Argument, Exists, JoinPair, Link, Position, Probe, Shape, WindowKey, key_order,
};
use crate::tree::Relation;
use crate::{Direction, Outline, Row, Shapes, SortColumn, Table, TableView, Value, Views};

/// How many rows prove an `EXISTS` to the client. Spares cushion its optimistic deletes.
const WITNESSES: usize = 3;

pub(super) struct Planner<'a> {
    views: &'a Views,
    beside: Option<&'a Views>,
    shapes: &'a mut Shapes,
    subqueries: usize,
    comparisons: usize,
}

#[derive(Clone, Copy)]
struct Level {
    depth: usize,
    /// Whether its rows are sent: false under a permission rule or a `NOT EXISTS`.
    sent: bool,
}

/// One level of a query, before it is decided which of its equalities are pins.
struct Draft {
    view: Arc<TableView>,
    conjuncts: Vec<Filter>,
    order: Vec<SortColumn>,
    start: Option<Position>,
    limit: Option<usize>,
    related: Vec<Link>,
    sent: bool,
}

impl<'a> Planner<'a> {
    pub fn new(views: &'a Views, beside: Option<&'a Views>, shapes: &'a mut Shapes) -> Self {
        Self { views, beside, shapes, subqueries: 0, comparisons: 0 }
    }

    pub fn plan(mut self, query: &ast::Query) -> Result<(Plan, Outline), PlanError> {
        let (mut draft, outline) = self.draft(query, Level { depth: 0, sent: true })?;
        let fixed = draft.take_equalities(&[]);
        let is_gate = |filter: &mut Filter| {
            !filter.subqueries().is_empty() && filter.reads_only(&|c| fixed.contains_key(&c))
        };
        let gate = Filter::All(draft.conjuncts.extract_if(.., is_gate).collect());
        let columns = 0..draft.view.table.columns.len();
        let pinned = columns.map(|c| fixed.get(&c).map_or(Value::Null, |v| v.get(0))).collect();
        draft.drop_needless_order();
        let body = self.window(draft.shape(fixed.keys().copied().collect()), &fixed);
        Ok((Plan { body, gate, pinned }, outline))
    }

    fn window(&mut self, mut shape: Shape, fixed: &BTreeMap<usize, Row>) -> WindowKey {
        let pins = fixed.values().map(|value| value.get(0)).collect();
        cover::narrow(&mut shape, &pins, self.shapes);
        WindowKey { shape: self.shapes.share(shape), pins }
    }

    fn draft(&mut self, query: &ast::Query, level: Level) -> Result<(Draft, Outline), PlanError> {
        let own = self.views.get(&query.table);
        let own = own.ok_or_else(|| PlanError::UnknownTable(query.table.clone()))?;
        if let Some(failure) = &own.table.failure {
            return Err(PlanError::Unreadable(failure.clone()));
        }
        let other = self.beside.and_then(|views| views.get(&query.table));
        let view = other.filter(|other| other.can_stand_for(own)).unwrap_or(own);
        let table = &view.table;
        let condition = query.condition.as_ref().map(|c| self.filter(table, c, level));
        let mut conjuncts = condition.transpose()?.map_or(Vec::new(), |f| f.conjuncts().to_vec());
        if query.limit == Some(0) {
            conjuncts.push(Filter::constant(false));
        }

        let mut order = Vec::<SortColumn>::new();
        let declared = query.order_by.iter().map(|(name, way)| Ok((column(table, name)?, *way)));
        for sort in declared.chain(key_order(&view.key).into_iter().map(Ok)) {
            let sort = sort?;
            if !order.iter().any(|(column, _)| *column == sort.0) {
                order.push(sort);
            }
        }
        let start = query.start.as_ref().map(|start| position(table, &order, start)).transpose()?;

        let mut related = Vec::new();
        for (index, subquery) in query.related.iter().enumerate() {
            let (draft, outline, join) = self.subquery(table, subquery, level)?;
            let alias = &subquery.subquery.alias;
            let mut later = query.related[index + 1..].iter();
            let replaced = alias.is_some() && later.any(|other| other.subquery.alias == *alias);
            if draft.sent && !replaced {
                let name = alias.as_ref().unwrap_or(&subquery.subquery.table).clone();
                let link = self.link(draft, &join);
                related.push(Relation { name, is_junction: subquery.hidden, link, outline });
            }
        }
        let outline = Outline { view: own.clone(), order: order.clone(), related };
        let related = outline.related.iter().map(|relation| relation.link.clone()).collect();

        let view = if level.sent {
            view.clone()
        } else {
            Arc::new(TableView { columns: Vec::new(), ..TableView::clone(view) })
        };
        let limit = query.limit.filter(|&limit| limit > 0);
        Ok((Draft { view, conjuncts, order, start, limit, related, sent: level.sent }, outline))
    }

    fn subquery(
        &mut self,
        parent: &Table,
        subquery: &ast::Subquery,
        level: Level,
    ) -> Result<(Draft, Outline, Vec<JoinPair>), PlanError> {
        count(&mut self.subqueries, MAX_SUBQUERIES, "subqueries")?;
        let mut level =
            Level { sent: level.sent && subquery.system != System::Permissions, ..level };
        count(&mut level.depth, MAX_DEPTH, "levels of subqueries")?;
        let (draft, outline) = self.draft(&subquery.subquery, level)?;
        let ast::Correlation { parent_field, child_field } = &subquery.correlation;
        if parent_field.is_empty() || parent_field.len() != child_field.len() {
            return Err(PlanError::Invalid(
                "a correlation needs the same number of fields on each side",
            ));
        }
        let mut join = Vec::<JoinPair>::new();
        for (from, to) in parent_field.iter().zip(child_field) {
            let pair =
                JoinPair { parent: column(parent, from)?, child: column(&draft.view.table, to)? };
            if join.iter().any(|other| other.child == pair.child) {
                return Err(PlanError::Invalid("a correlation names a child field twice"));
            }
            join.push(pair);
        }
        Ok((draft, outline, join))
    }

    fn link(&mut self, mut draft: Draft, join: &[JoinPair]) -> Link {
        let joined: Vec<usize> = join.iter().map(|pair| pair.child).collect();
        let fixed = draft.take_equalities(&joined).into_iter();
        let arguments: BTreeMap<usize, Argument> = fixed
            .map(|(column, value)| (column, Argument::Fixed(value)))
            .chain(join.iter().map(|pair| (pair.child, Argument::Parent(pair.parent))))
            .collect();
        draft.drop_needless_order();
        let shape = self.shapes.share(draft.shape(arguments.keys().copied().collect()));
        Link { shape, arguments: arguments.into_values().collect() }
    }

    fn filter(
        &mut self,
        table: &Arc<Table>,
        condition: &Condition,
        level: Level,
    ) -> Result<Filter, PlanError> {
        let (conditions, all) = match condition {
            Condition::And { conditions } => (conditions, true),
            Condition::Or { conditions } => (conditions, false),
            Condition::Simple { op, left, right } => return self.simple(table, *op, left, right),
            Condition::CorrelatedSubquery { op, related, .. } => {
                let exists = self.exists(table, related, *op == Existence::NotExists, level)?;
                return Ok(Filter::Exists(Arc::new(exists)));
            }
        };
        let mut parts = Vec::new();
        for condition in conditions {
            match (self.filter(table, condition, level)?, all) {
                (Filter::All(inner), true) | (Filter::Any(inner), false) => parts.extend(inner),
                (part, _) => parts.push(part),
            }
        }
        // Comparisons come first, because they often spare the lookups.
        parts.sort_by_cached_key(|part| !part.subqueries().is_empty());
        Ok(match <[Filter; 1]>::try_from(parts) {
            Ok([only]) => only,
            Err(parts) if all => Filter::All(parts),
            Err(parts) => Filter::Any(parts),
        })
    }

    fn simple(
        &mut self,
        table: &Table,
        operator: ast::Operator,
        left: &Operand,
        right: &Operand,
    ) -> Result<Filter, PlanError> {
        count(&mut self.comparisons, MAX_COMPARISONS, "comparisons")?;
        match (left, right) {
            (Operand::Column { name }, Operand::Literal { value }) => {
                Ok(Filter::Column(column(table, name)?, predicate::test(operator, value)?))
            }
            (Operand::Literal { value: left }, Operand::Literal { value }) => {
                let left = predicate::scalar(left).unwrap_or(Value::Json(""));
                Ok(Filter::constant(predicate::test(operator, value)?.holds(left)))
            }
            (_, Operand::Column { .. }) => {
                Err(PlanError::Invalid("the right side of a comparison must be a literal"))
            }
            _ => Err(PlanError::Invalid(
                "static parameters belong to legacy permissions; use the query's context instead",
            )),
        }
    }

    fn exists(
        &mut self,
        parent: &Arc<Table>,
        subquery: &ast::Subquery,
        negated: bool,
        level: Level,
    ) -> Result<Exists, PlanError> {
        let level = Level { sent: level.sent && !negated, ..level };
        let (mut draft, _, join) = self.subquery(parent, subquery, level)?;
        draft.limit = Some(if draft.sent { WITNESSES } else { 1 });
        if draft.start.is_none() {
            draft.order = key_order(&draft.view.key);
        }
        let mut unjoined = Draft {
            view: draft.view.clone(),
            conjuncts: draft.conjuncts.clone(),
            order: draft.order.clone(),
            start: draft.start.clone(),
            limit: None,
            related: Vec::new(),
            sent: false,
        };
        let link = self.link(draft, &join);
        let fixed = unjoined.take_equalities(&[]);
        let probe = Some(Probe { parent: parent.clone(), link: link.clone(), join: join.clone() });
        let shape = Shape { probe, ..unjoined.shape(fixed.keys().copied().collect()) };
        Ok(Exists { link, negated, join, probe: self.window(shape, &fixed) })
    }
}

impl Draft {
    /// Removes one equality for each column that has any, other than the `taken` ones.
    fn take_equalities(&mut self, taken: &[usize]) -> BTreeMap<usize, Row> {
        let mut fixed = BTreeMap::new();
        self.conjuncts.retain(|conjunct| match conjunct {
            Filter::Column(column, Test::OneOf(value))
                if value.len() == 1 && !taken.contains(column) && !fixed.contains_key(column) =>
            {
                fixed.insert(*column, value.clone());
                false
            }
            _ => true,
        });
        fixed
    }

    /// Replaces an order that does not matter. Without a limit or a start, order does not change
    /// which rows are synced. Reading by a column that has a range then skips the rows outside it.
    fn drop_needless_order(&mut self) {
        if self.limit.is_some() || self.start.is_some() {
            return;
        }
        let ranged = self.conjuncts.iter().find_map(|conjunct| match conjunct {
            Filter::Column(column, Test::Beyond { .. }) => Some(*column),
            _ => None,
        });
        let rest = self.view.key.iter().copied().filter(|&column| Some(column) != ranged);
        self.order = ranged.into_iter().chain(rest).map(|c| (c, Direction::Asc)).collect();
    }

    fn shape(self, pins: Vec<usize>) -> Shape {
        let Self { view, conjuncts, order, start, limit, related: mut children, sent } = self;
        let filter = Filter::All(conjuncts);
        let witnessed = filter.subqueries().into_iter().filter(|exists| {
            sent && (exists.link.shape.view.is_sent() || !exists.link.shape.children.is_empty())
        });
        children.extend(witnessed.map(|exists| exists.link.clone()));
        let (anchor, cover, probe, height) = (None, Vec::new(), None, 0);
        Shape { view, pins, filter, order, start, limit, children, anchor, cover, probe, height }
    }
}

fn column(table: &Table, name: &str) -> Result<usize, PlanError> {
    let unknown =
        || PlanError::UnknownColumn { table: table.name.clone(), column: name.to_owned() };
    table.column(name).ok_or_else(unknown)
}

fn position(
    table: &Table,
    order: &[SortColumn],
    start: &ast::Bound,
) -> Result<Position, PlanError> {
    let value = |(position, column): (usize, &crate::Column)| match start.row.get(&column.name) {
        Some(json) if order.iter().any(|(sorted, _)| *sorted == position) => {
            predicate::scalar(json)
                .ok_or(PlanError::Invalid("start has an object or array in a column of the order"))
        }
        _ => Ok(Value::Null),
    };
    let row = table.columns.iter().enumerate().map(value).collect::<Result<_, _>>()?;
    Ok(Position { row, exclusive: start.exclusive })
}

fn count(counter: &mut usize, limit: usize, what: &'static str) -> Result<(), PlanError> {
    *counter += 1;
    if *counter > limit { Err(PlanError::TooLarge { what, limit }) } else { Ok(()) }
}

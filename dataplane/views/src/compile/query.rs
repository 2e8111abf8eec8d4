//! Queries: `WITH`, `UNION`, `SELECT` and `FROM`.

use sqlparser::ast::{
    self, JoinConstraint, JoinOperator, SetExpr, SetOperator, SetQuantifier, TableFactor,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::aggregates::over_groups;
use super::refusal::type_name;
use super::relation::{Column, Relation};
use super::scalar::{Binder, Typed};
use super::{Compiler, Refusal, RelationSchema, Result};
use crate::expr::{Comparison, Expr};
use crate::plan::{Operator, Recursion, StateId};
use crate::value::Type;

/// These keep compiling, and running, within a thread's stack.
const MAX_SYNTAX_DEPTH: usize = 64;
const MAX_QUERY_DEPTH: usize = 32;
const MAX_RELATIONS: usize = 128;

/// A name that `WITH` has given.
#[derive(Clone)]
struct Named<'q> {
    cte: &'q ast::Cte,
    meaning: Meaning,
}

#[derive(Clone)]
enum Meaning {
    Plain,
    /// It is under `WITH RECURSIVE`, so it may read itself.
    Recursive,
    /// Its own rows, in its recursive step.
    Feedback(StateId, Vec<Column>),
}

impl Compiler<'_> {
    /// A table or a view of the database.
    pub(super) fn stored(&mut self, name: &(String, String)) -> Result<Relation> {
        let schema = self.schema;
        match schema.relations.get(name) {
            Some(RelationSchema::Table { oid, columns, keys }) => {
                Ok(self.scan(*oid, columns, keys))
            }
            Some(RelationSchema::View { sql, columns }) => {
                let parser =
                    Parser::new(&PostgreSqlDialect {}).with_recursion_limit(MAX_SYNTAX_DEPTH);
                let query = parser.try_with_sql(sql).and_then(|mut parser| {
                    let query = parser.parse_query()?;
                    parser.expect_token(&sqlparser::tokenizer::Token::SemiColon).map(|_| query)
                });
                let unknown =
                    |_| Refusal::uses("syntax that is not supported, or is nested too deeply");
                let mut view = self.query(&*query.map_err(unknown)?, &[])?;
                view.rename(columns.iter().cloned());
                Ok(view)
            }
            None => Err(not_a_table(&format!("{}.{}", name.0, name.1))),
        }
    }

    fn query<'q>(&mut self, query: &'q ast::Query, outer: &[Named<'q>]) -> Result<Relation> {
        let scope = scope_of(query, outer)?;
        self.set(&query.body, &scope)
    }

    fn set<'q>(&mut self, body: &'q SetExpr, scope: &[Named<'q>]) -> Result<Relation> {
        self.depth += 1;
        if self.depth > MAX_QUERY_DEPTH {
            return Err(Refusal::uses(format!("more than {MAX_QUERY_DEPTH} levels of queries")));
        }
        let relation = match body {
            SetExpr::Select(select) => self.select(select, scope),
            SetExpr::Query(query) => self.query(query, scope),
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } => {
                let (left, right) = (self.set(left, scope)?, self.set(right, scope)?);
                let both = self.concat(left, right)?;
                if *set_quantifier == SetQuantifier::All { Ok(both) } else { self.distinct(both) }
            }
            SetExpr::SetOperation { op, .. } => Err(Refusal::uses(op)
                .with_fix("Use a JOIN for INTERSECT, or a LEFT JOIN with IS NULL for EXCEPT.")),
            _ => Err(Refusal::uses("VALUES").with_fix("Join one SELECT for each row with UNION.")),
        };
        self.depth -= 1;
        relation
    }

    fn select<'q>(&mut self, select: &'q ast::Select, scope: &[Named<'q>]) -> Result<Relation> {
        if let Some(ast::Distinct::On(_)) = select.distinct {
            let fix = "Find each group's max or min with GROUP BY, and join back to the table.";
            return Err(Refusal::uses("DISTINCT ON").with_fix(fix));
        }
        let mut input = self.tables(&select.from, scope)?;
        let columns = input.columns.clone();
        let mut binder = Binder::new(self.schema, &columns);
        if let Some(condition) = &select.selection {
            input.filter(binder.bind(condition)?.expr);
        }
        let items = select.projection.iter().map(|item| binder.item(item));
        let (names, mut values): (Vec<_>, Vec<_>) = items.collect::<Result<_>>()?;
        let mut having = select.having.as_ref().map(|it| binder.bind(it)).transpose()?;
        let ast::GroupByExpr::Expressions(key, _) = &select.group_by else {
            return Err(Refusal::uses("GROUP BY ALL"));
        };
        let mut key: Vec<_> = key.iter().map(|part| binder.bind(part)).collect::<Result<_>>()?;

        let calls = binder.aggregates;
        if !key.is_empty() || !calls.is_empty() || having.is_some() {
            key.iter().try_for_each(|part| part.check_equality("GROUP BY"))?;
            for value in values.iter_mut().chain(&mut having) {
                over_groups(&mut value.expr, &columns, calls.len(), &mut key);
            }
            input = self.group(input, key, calls)?;
            having.into_iter().for_each(|having| input.filter(having.expr));
        }
        let mut output = self.project(input, values);
        output.rename(names);
        if let Some(ast::Distinct::Distinct) = select.distinct {
            self.distinct(output)
        } else {
            Ok(output)
        }
    }

    fn tables<'q>(
        &mut self,
        from: &'q [ast::TableWithJoins],
        scope: &[Named<'q>],
    ) -> Result<Relation> {
        let Some((first, others)) = from.split_first() else { return Ok(Relation::unit()) };
        let mut all = self.joins(first, scope)?;
        for other in others {
            let other = self.joins(other, scope)?;
            all = self.join([all, other], false, Vec::new())?;
        }
        Ok(all)
    }

    fn joins<'q>(
        &mut self,
        from: &'q ast::TableWithJoins,
        scope: &[Named<'q>],
    ) -> Result<Relation> {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter, Right, RightOuter};
        let mut all = self.factor(&from.relation, scope)?;
        for join in &from.joins {
            let other = self.factor(&join.relation, scope)?;
            let (sides, is_outer, constraint) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) => ([all, other], false, on),
                Left(on) | LeftOuter(on) => ([all, other], true, on),
                Right(on) | RightOuter(on) => ([other, all], true, on),
                _ => {
                    let fix = "LEFT JOIN both tables to the UNION of their keys.";
                    return Err(Refusal::uses("FULL JOIN").with_fix(fix));
                }
            };
            let conditions = self.conditions(&sides, constraint)?;
            all = self.join(sides, is_outer, conditions)?;
        }
        Ok(all)
    }

    fn conditions(&self, [left, right]: &[Relation; 2], on: &JoinConstraint) -> Result<Vec<Expr>> {
        let columns = [&left.columns[..], &right.columns[..]].concat();
        let mut binder = Binder::new(self.schema, &columns);
        match on {
            JoinConstraint::None => Ok(Vec::new()),
            JoinConstraint::On(condition) => Ok(binder.bind(condition)?.expr.conjuncts()),
            JoinConstraint::Using(names) => {
                let equality = |name: &ast::ObjectName| {
                    let name = parts(name).concat();
                    let find = |mut places: std::ops::Range<usize>| {
                        let at = places.find(|&at| columns[at].name == name);
                        at.map(|at| Typed::column(at, &columns[at]))
                            .ok_or_else(|| Refusal::uses("USING"))
                    };
                    let (a, b) =
                        (find(0..left.columns.len())?, find(left.columns.len()..columns.len())?);
                    Ok(binder.compare(Comparison::EQUAL, a, b)?.expr)
                };
                names.iter().map(equality).collect()
            }
            _ => Err(Refusal::uses("an alias for USING").with_fix("Join with ON.")),
        }
    }

    fn factor<'q>(&mut self, factor: &'q TableFactor, scope: &[Named<'q>]) -> Result<Relation> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            let what = format!("more than {MAX_RELATIONS} tables, joins and subqueries");
            return Err(Refusal::uses(what));
        }
        let (mut relation, name, alias) = match factor {
            TableFactor::Table {
                name, alias, args: None, sample: None, inheritance: None, ..
            } => {
                let mut parts = parts(name);
                let relation = match &parts[..] {
                    [schema, name] => self.stored(&(schema.clone(), name.clone()))?,
                    _ => self.named(&parts.join("."), scope)?,
                };
                (relation, parts.pop(), alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, .. } => {
                (self.query(subquery, scope)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(table_with_joins, scope);
            }
            TableFactor::NestedJoin { .. } => {
                return Err(Refusal::uses("an alias for a join").with_fix("Make it a subquery."));
            }
            TableFactor::Derived { .. } => {
                let fix = "Group the subquery by the columns that it is joined on.";
                return Err(Refusal::uses("LATERAL").with_fix(fix));
            }
            TableFactor::Table { args: None, .. } => {
                return Err(Refusal::uses("ONLY or TABLESAMPLE"));
            }
            _ => return Err(Refusal::uses("a function in FROM")),
        };
        alias.iter().for_each(|alias| rename(&mut relation, alias));
        let qualifier = alias.as_ref().map(|alias| alias.name.value.clone()).or(name);
        for column in &mut relation.columns {
            column.qualifier = qualifier.clone().unwrap_or_default();
        }
        Ok(relation)
    }

    /// A query of `WITH`, which is compiled anew wherever it is read.
    fn named(&mut self, name: &str, scope: &[Named<'_>]) -> Result<Relation> {
        let at = scope.iter().rposition(|named| named.cte.alias.name.value == name);
        let at = at.ok_or_else(|| not_a_table(name))?;
        let Named { cte, meaning } = &scope[at];
        let mut relation = match meaning {
            Meaning::Plain => self.query(&cte.query, &scope[..at])?,
            Meaning::Recursive => self.recursive(cte, &scope[..at])?,
            Meaning::Feedback(id, columns) => self.distinct_rows(Operator::Feedback(*id), columns),
        };
        rename(&mut relation, &cte.alias);
        Ok(relation)
    }

    fn recursive<'q>(&mut self, cte: &'q ast::Cte, outer: &[Named<'q>]) -> Result<Relation> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            &*cte.query.body
        else {
            return self.query(&cte.query, outer);
        };
        if outer.iter().any(|named| matches!(named.meaning, Meaning::Feedback(..))) {
            return Err(Refusal::uses("WITH RECURSIVE inside a recursive step"));
        }
        let base = self.set(left, &scope_of(&cte.query, outer)?)?;
        let types = Vec::from_iter(base.columns.iter().map(|column| column.ty));
        let (id, mut columns) = (self.new_state(), base.columns.clone());
        columns.iter_mut().for_each(|column| column.literals = None);
        // What is known of the rows holds only if the step keeps it true.
        let (relations, facts) = (self.relations, |it: &Column| (it.is_nullable, it.origins.len()));
        let step = loop {
            self.relations = relations;
            let own = Named { cte, meaning: Meaning::Feedback(id, columns.clone()) };
            let step = self.set(right, &scope_of(&cte.query, &[outer, &[own][..]].concat())?)?;
            if !step.node.is_looped {
                return self.query(&cte.query, outer);
            }
            let before = Vec::from_iter(columns.iter().map(facts));
            columns.iter_mut().zip(&step.columns).for_each(|(column, other)| column.widen(other));
            if columns.iter().map(facts).eq(before) {
                break self.coerce(step, &types)?;
            }
        };
        if *set_quantifier == SetQuantifier::All {
            let fix = "Write UNION, which also ends at a cycle.";
            return Err(Refusal::uses("UNION ALL in a recursive query").with_fix(fix));
        }
        if let Some(&ty) = types.iter().find(|ty| ty.is_loose() || **ty == Type::Opaque) {
            let what = format!("a column of {} in a recursive query", type_name(ty));
            return Err(
                Refusal::uses(what).with_fix("Recurse over ids, and join to the rest outside.")
            );
        }
        let recursion = Recursion { id, base: base.node, step: step.node };
        Ok(self.distinct_rows(Operator::Recursion(Box::new(recursion)), &columns))
    }

    fn distinct_rows(&mut self, operator: Operator, columns: &[Column]) -> Relation {
        self.source(operator, columns.to_vec(), [Vec::from_iter(0..columns.len())])
    }
}

/// The names that a query's body can read. Its `ORDER BY` means nothing for a table.
fn scope_of<'q>(query: &'q ast::Query, outer: &[Named<'q>]) -> Result<Vec<Named<'q>>> {
    if query.limit_clause.is_some() || query.fetch.is_some() {
        let fix = "Leave it out, and give the Zero query an `orderBy` and a `limit`.";
        return Err(Refusal::uses("LIMIT or OFFSET").with_fix(fix));
    }
    if !query.locks.is_empty() {
        return Err(
            Refusal::uses("a locking clause").with_fix("Leave out FOR UPDATE or FOR SHARE.")
        );
    }
    let mut scope = outer.to_vec();
    if let Some(with) = &query.with {
        let meaning = if with.recursive { Meaning::Recursive } else { Meaning::Plain };
        scope.extend(with.cte_tables.iter().map(|cte| Named { cte, meaning: meaning.clone() }));
    }
    Ok(scope)
}

fn rename(relation: &mut Relation, alias: &ast::TableAlias) {
    relation.rename(alias.columns.iter().map(|column| column.name.value.clone()));
}

pub fn parts(name: &ast::ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

fn not_a_table(name: &str) -> Refusal {
    Refusal::uses(format!("{name:?}, which is neither an ordinary table nor a view"))
}

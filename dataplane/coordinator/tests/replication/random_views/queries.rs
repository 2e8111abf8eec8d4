//! Random views, over the tables and over each other.

use rand::Rng;
use rand::rngs::StdRng;

use super::expressions::Type::{self, Big, Bool, Int, Numeric, Text, Time};
use super::expressions::{Column, Expressions, pick};
use super::tables::{self, Relation};

const KEY_TYPES: &[Type] = &[Int, Text, Bool, Big, Time];

pub struct View {
    pub relation: Relation,
    pub query: String,
    /// Whether it is synced. The others are only read by views that are.
    pub listed: bool,
    pub may_raise: bool,
}

pub fn views(random: &mut StdRng, count: usize) -> Vec<View> {
    let mut generator = Generator { random, relations: tables::relations(), aliases: 0 };
    let mut views = Vec::new();
    for n in 0..count {
        let view = generator.view(format!("v{n}"));
        // Postgres skips the columns of a view that its reader does not use, with their errors.
        if !view.may_raise && n < count / 2 {
            let mut relation = view.relation.clone();
            if generator.random.random_ratio(1, 4) {
                relation.name = format!("({})", view.query);
            }
            generator.relations.push(relation);
        }
        views.push(view);
    }
    views
}

/// A `FROM` clause.
struct Source {
    sql: String,
    scope: Vec<Column>,
    key: Vec<Column>,
}

/// A query whose columns are yet to be named.
struct Select {
    distinct: bool,
    /// The first `key` of them identify a row.
    columns: Vec<Column>,
    key: usize,
    /// All that follows the columns.
    rest: String,
}

impl Select {
    fn sql(&self) -> String {
        let named = self.columns.iter().enumerate().map(|(n, it)| format!("{} AS c{n}", it.sql));
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        format!("SELECT {distinct}{} {}", Vec::from_iter(named).join(", "), self.rest)
    }
}

struct Generator<'a> {
    random: &'a mut StdRng,
    relations: Vec<Relation>,
    aliases: u32,
}

impl Generator<'_> {
    fn view(&mut self, name: String) -> View {
        let (with, first) = match self.random.random_ratio(1, 4) {
            true => self.recursion(),
            false => (String::new(), self.relation(true)),
        };
        let may_raise = self.random.random_ratio(1, 8);
        let select = match self.random.random_range(0..10) {
            0..3 => self.projection(&first, may_raise),
            3..8 => self.grouping(&first, may_raise),
            8 => self.distinct(&first, true),
            _ => self.union(&first),
        };
        let named = |(n, it): (usize, &Column)| Column { sql: format!("$.c{n}"), ..it.clone() };
        let columns = Vec::from_iter(select.columns.iter().enumerate().map(named));
        let mut key = columns[..select.key].to_vec();
        if key.iter().any(|column| column.nullable) {
            key.clear();
        }
        let listed = !key.is_empty() && self.random.random_ratio(9, 10);
        View {
            relation: Relation { name, columns, key },
            query: with + &select.sql(),
            listed,
            may_raise,
        }
    }

    fn relation(&mut self, keyed: bool) -> Relation {
        let fitting =
            Vec::from_iter(self.relations.iter().filter(|it| !keyed || !it.key.is_empty()));
        // This one has a column of every type.
        let items = &self.relations[1];
        if self.random.random_ratio(1, 4) {
            items.clone()
        } else {
            pick(self.random, &fitting).clone()
        }
    }

    fn over<'a>(&'a mut self, scope: &'a [Column]) -> Expressions<'a> {
        Expressions { random: self.random, scope }
    }

    fn aliased(&mut self, relation: &Relation) -> Source {
        self.aliases += 1;
        let alias = format!("t{}", self.aliases);
        let qualified = |columns: &[Column]| {
            let column = |it: &Column| Column { sql: it.sql.replace('$', &alias), ..it.clone() };
            columns.iter().map(column).collect()
        };
        let (scope, key) = (qualified(&relation.columns), qualified(&relation.key));
        Source { sql: format!("{} {alias}", relation.name), scope, key }
    }

    /// Up to two joins and a filter. With `keyed`, a left join finds at most one row.
    fn source(&mut self, first: &Relation, keyed: bool) -> Source {
        let mut source = self.aliased(first);
        for _ in 0..pick(self.random, &[0, 0, 0, 1, 1, 1, 1, 2]) {
            self.join(&mut source, keyed);
        }
        source.sql = format!("FROM {}", source.sql);
        if self.random.random_ratio(2, 5) {
            source.sql += &format!(" WHERE {}", self.over(&source.scope).filter(2));
        }
        source
    }

    fn join(&mut self, left: &mut Source, keyed: bool) {
        let relation = self.relation(keyed);
        let right = self.aliased(&relation);
        let is_outer = self.random.random();
        let is_to_one =
            !right.key.is_empty() && (is_outer && keyed || self.random.random_ratio(1, 4));
        let joined = match is_to_one {
            true => right.key.clone(),
            false => Vec::from_iter(self.over(&right.scope).column(&[Int, Text])),
        };
        let equality = |column: &Column| {
            Some(format!("{} = {}", column.sql, self.over(&left.scope).column(&[column.ty])?.sql))
        };
        let conditions: Option<Vec<_>> = joined.iter().map(equality).collect();
        let Some(mut conditions) = conditions.filter(|found| !found.is_empty()) else { return };
        let outer = |it: Column| Column { nullable: it.nullable || is_outer, ..it };
        left.scope.extend(right.scope.into_iter().map(outer));
        if self.random.random_ratio(2, 5) {
            conditions.push(self.over(&left.scope).filter(1));
        }
        if !is_to_one {
            left.key.extend(right.key);
        }
        let kind = if is_outer { "LEFT JOIN" } else { "JOIN" };
        left.sql += &format!(" {kind} {} ON {}", right.sql, conditions.join(" AND "));
    }

    fn projection(&mut self, first: &Relation, may_raise: bool) -> Select {
        let Source { sql, scope, key: mut columns } = self.source(first, true);
        let key = columns.len();
        for _ in 0..self.random.random_range(1..5) {
            columns.push(self.over(&scope).any(3));
        }
        columns.extend(self.over(&scope).raising().filter(|_| may_raise));
        Select { distinct: false, columns, key, rest: sql }
    }

    fn grouping(&mut self, first: &Relation, may_raise: bool) -> Select {
        let Source { sql: mut rest, scope, .. } = self.source(first, false);
        let mut columns = Vec::new();
        for _ in 0..pick(self.random, &[0, 1, 1, 1, 2]) {
            let column =
                self.over(&scope).column(&[Int, Text]).filter(|_| self.random.random_ratio(1, 4));
            columns.push(column.unwrap_or_else(|| self.over(&scope).key(KEY_TYPES)));
        }
        match columns.len() {
            0 => columns.push(Column { sql: "1".into(), ty: Int, nullable: false }),
            1 => rest += " GROUP BY 1",
            _ => rest += " GROUP BY 1, 2",
        }
        let key = columns.len();
        let aggregates = Vec::from_iter((0..3).map(|_| self.over(&scope).aggregate()));
        columns.extend_from_slice(&aggregates[self.random.random_range(0..3)..]);
        columns.push(self.over(&aggregates).any(1));
        // A client gets a double, so only text shows that every digit of a sum is right. The scale
        // of a view's column may be that of any of several equal numbers, so those are left out.
        let exact = self.over(&scope).column(&[Numeric]).filter(|it| !it.sql.contains(".c"));
        if let Some(Column { sql, .. }) = exact {
            let function = pick(self.random, &["sum", "avg"]);
            columns.push(Column::nullable(Text, format!("{function}({sql})::text")));
        }
        if may_raise {
            columns.extend(self.over(&aggregates).raising());
        }
        if self.random.random_ratio(1, 4) {
            rest += &format!(" HAVING {}", self.over(&aggregates).filter(1));
        }
        Select { distinct: false, columns, key, rest }
    }

    fn distinct(&mut self, first: &Relation, distinct: bool) -> Select {
        let Source { sql, scope, .. } = self.source(first, false);
        let key = self.random.random_range(1..4);
        let columns = (0..key).map(|_| self.over(&scope).key(KEY_TYPES)).collect();
        Select { distinct, columns, key, rest: sql }
    }

    fn union(&mut self, first: &Relation) -> Select {
        let mut select = self.distinct(first, false);
        for _ in 0..self.random.random_range(1..3) {
            let relation = self.relation(false);
            let Source { sql, scope, .. } = self.source(&relation, false);
            let columns = select.columns.iter().map(|it| self.over(&scope).key(&[it.ty])).collect();
            let other = Select { distinct: false, columns, key: select.key, rest: sql };
            select.rest += &format!(" UNION {}", other.sql());
        }
        select
    }

    /// A `WITH RECURSIVE` clause that walks a parent column or an edge table, and what it defines.
    fn recursion(&mut self) -> (String, Relation) {
        let (table, from, to) = pick(
            self.random,
            &[(3, "parent", "id"), (3, "id", "parent"), (4, "src", "dst"), (4, "dst", "src")],
        );
        let (seeds, links) = (self.relation(true), self.relations[table].clone());
        let (seed, link) = (self.source(&seeds, false), self.aliased(&links));
        let column =
            |name| link.scope.iter().find(|it| it.sql.ends_with(&format!(".{name}"))).unwrap();
        let (from, to) = (&column(from).sql, column(to));
        let (origin, node) =
            (self.over(&seed.scope).key(&[Int, Text]), self.over(&seed.scope).key(&[Int]));
        let mut step = format!("FROM walk JOIN {} ON {from} = walk.node", link.sql);
        let mut filters = Vec::from_iter(to.nullable.then(|| format!("{} IS NOT NULL", to.sql)));
        if self.random.random_ratio(1, 3) {
            filters.push(self.over(&link.scope).filter(1));
        }
        // A third column changes along the way.
        let (ty, start, next) = match self.random.random_range(0..4) {
            0 => {
                filters.push("walk.state < 3".into());
                (Int, "0", "walk.state + 1".to_owned())
            }
            1 => (
                Bool,
                "true",
                format!("walk.state AND {}", self.over(&link.scope).key(&[Bool]).sql),
            ),
            _ => (Int, "0", "walk.state".to_owned()),
        };
        if !filters.is_empty() {
            step += &format!(" WHERE {}", filters.join(" AND "));
        }
        let with = format!(
            "WITH RECURSIVE walk (origin, node, state) AS (SELECT {}, {}, {start} {} \
             UNION SELECT walk.origin, {}, {next} {step}) ",
            origin.sql, node.sql, seed.sql, to.sql
        );
        let columns = [("origin", origin.ty), ("node", Int), ("state", ty)];
        let columns =
            columns.map(|(name, ty)| Column { sql: format!("$.{name}"), ty, nullable: false });
        (with, Relation { name: "walk".into(), columns: columns.to_vec(), key: columns.to_vec() })
    }
}

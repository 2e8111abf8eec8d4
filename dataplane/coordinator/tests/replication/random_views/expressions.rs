//! Random, well-typed SQL expressions.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use Type::{Big, Bool, Float, Int, Json, Numeric, Text, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Big,
    Numeric,
    Float,
    Text,
    Bool,
    Time,
    Json,
}

impl Type {
    /// The type in a column's definition, unless it is a rare one.
    pub fn of(definition: &str) -> Option<Self> {
        Some(match definition.split([' ', '(']).next().unwrap() {
            "int" => Int,
            "bigint" => Big,
            "numeric" => Numeric,
            "float8" => Float,
            "text" => Text,
            "bool" => Bool,
            "timestamptz" => Time,
            "jsonb" => Json,
            _ => return None,
        })
    }

    fn literals(self) -> &'static [&'static str] {
        match self {
            Int => &["0", "1", "2", "3", "(-1)"],
            Big => &["0::bigint", "2::bigint", "9007199254740992"],
            Numeric => &["0.0", "0.2", "1.0", "2.50", "(-0.125)"],
            Float => &["0::float8", "0.1::float8"],
            Text => &["'a'::text", "'b'::text", "''::text", "'1'::text"],
            Bool => &["true", "false"],
            Time => &[
                "'2026-03-29 01:30:00.00025+00'::timestamptz",
                "'2026-12-31 23:59:59+00'::timestamptz",
            ],
            Json => &[
                "'{}'::jsonb",
                r#"'{"a": 1}'::jsonb"#,
                r#"'{"tags": ["b"]}'::jsonb"#,
                r#"'"a"'::jsonb"#,
                "'[1]'::jsonb",
            ],
        }
    }
}

/// A column, or any other expression.
#[derive(Clone, Debug)]
pub struct Column {
    pub sql: String,
    pub ty: Type,
    pub nullable: bool,
}

impl Column {
    pub fn nullable(ty: Type, sql: String) -> Self {
        Self { sql, ty, nullable: true }
    }
}

pub fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices.choose(random).unwrap().clone()
}

/// Makes expressions over the columns in scope. Only [`Self::raising`] makes any that can raise an
/// error, because elsewhere it would depend on Postgres's plan whether they did.
pub struct Expressions<'a> {
    pub random: &'a mut StdRng,
    pub scope: &'a [Column],
}

impl Expressions<'_> {
    pub fn literal(&mut self, ty: Type) -> &'static str {
        pick(self.random, ty.literals())
    }

    pub fn column(&mut self, types: &[Type]) -> Option<Column> {
        let fitting = Vec::from_iter(self.scope.iter().filter(|it| types.contains(&it.ty)));
        fitting.choose(self.random).map(|&column| column.clone())
    }

    /// An expression of any type.
    pub fn any(&mut self, depth: u32) -> Column {
        if depth == 0 || self.random.random_ratio(1, 4) {
            return pick(self.random, self.scope);
        }
        let ty = match (pick(self.random, self.scope).ty, self.random.random_range(0..6)) {
            (Int, 0) => Big,
            (Int | Big, 1) => Numeric,
            (Json, 0..=4) | (Int | Bool, 2) => Text,
            (_, 5) => Bool,
            (ty, _) => ty,
        };
        Column::nullable(ty, self.of(ty, depth))
    }

    /// An expression that is never null, of a type that can identify a row.
    pub fn key(&mut self, types: &[Type]) -> Column {
        let ty = self.column(types).map_or(types[0], |column| column.ty);
        let sql = match self.column(&[ty]) {
            Some(column) if ty == Time && !column.nullable => self.truncated(&column.sql),
            Some(column) if !column.nullable => column.sql,
            _ => format!("COALESCE({}, {})", self.of(ty, 1), self.literal(ty)),
        };
        Column { sql, ty, nullable: false }
    }

    /// A condition that most rows pass, so that few views are empty.
    pub fn filter(&mut self, depth: u32) -> String {
        let condition = self.condition(depth);
        match self.random.random_range(0..4) {
            0 => condition,
            1 => format!("({condition} IS NOT FALSE)"),
            _ => format!("({condition} OR {})", self.condition(0)),
        }
    }

    pub fn of(&mut self, ty: Type, depth: u32) -> String {
        let column = self.column(&[ty]);
        if depth == 0 || (column.is_some() && self.random.random_ratio(1, 4)) {
            return column.map_or_else(|| self.literal(ty).into(), |column| column.sql);
        }
        let depth = depth - 1;
        match self.random.random_range(0..14) {
            0 => format!("COALESCE({}, {})", self.of(ty, depth), self.operand(ty, depth)),
            1 => format!("NULLIF({}, {})", self.of(ty, depth), self.operand(ty, depth)),
            2 => {
                let (when, then) = (self.condition(depth), self.of(ty, depth));
                format!("CASE WHEN {when} THEN {then} ELSE {} END", self.operand(ty, depth))
            }
            3 => {
                let (subject, value) = (self.of(Int, depth), self.literal(Int));
                format!("CASE {subject} WHEN {value} THEN {} END", self.of(ty, depth))
            }
            4 | 5 => self.function(ty, depth),
            _ => self.operation(ty, depth),
        }
    }

    fn operand(&mut self, ty: Type, depth: u32) -> String {
        if self.random.random() { self.literal(ty).into() } else { self.of(ty, depth) }
    }

    fn operation(&mut self, ty: Type, depth: u32) -> String {
        let arithmetic = pick(self.random, &["+", "-", "*"]);
        let field = pick(self.random, &["'a'", "'b'", "'tags'", "0", "-1"]);
        match (ty, self.random.random_range(0..6)) {
            (Int, 0 | 1) => format!("({} / {})", self.of(Int, depth), pick(self.random, &[2, -3])),
            (Int, 2 | 3) => format!("({} % 3)", self.of(Int, depth)),
            (Int, 4) => format!("({} % 5 {arithmetic} 2)", self.of(Int, depth)),
            (Int, _) => format!("({})::int", self.condition(depth)),
            (Big, 0) => format!("({} / 7)", self.of(Big, depth)),
            (Big, _) => {
                format!(
                    "(({})::bigint {arithmetic} {})",
                    self.of(Int, depth),
                    self.operand(Int, depth)
                )
            }
            (Numeric, 0) => format!("({})::numeric", self.of(Big, depth)),
            (Numeric, 1) => format!("({} * {})", self.of(Numeric, depth), self.of(Int, depth)),
            (Numeric, 2) => {
                format!("({} / NULLIF({}, 0))", self.of(Numeric, depth), self.of(Int, depth))
            }
            (Numeric, 3) => format!("(- {})", self.of(Numeric, depth)),
            (Numeric, _) => {
                format!(
                    "({} {arithmetic} {})",
                    self.of(Numeric, depth),
                    self.operand(Numeric, depth)
                )
            }
            (Float, _) => format!("({})::float8", self.of(Int, depth)),
            (Text, 0) => format!("({} || {})", self.of(Text, depth), self.operand(Text, depth)),
            (Text, 1) => format!("({} || {})", self.of(Text, depth), self.of(Int, depth)),
            (Text, 2) => {
                let from = pick(self.random, &[Int, Big, Bool]);
                format!("({})::text", self.of(from, depth))
            }
            (Text, 3) => {
                let path = pick(self.random, &["{a,b}", "{a}", "{tags,1}", "{2,a}", "{}"]);
                format!("({} #>> '{path}')", self.of(Json, depth))
            }
            (Text, _) => format!("({} ->> {field})", self.of(Json, depth)),
            (Bool, _) => self.condition(depth),
            (Time, _) => {
                let time = self.of(Time, depth);
                self.truncated(&time)
            }
            (Json, _) => format!("({} -> {field})", self.of(Json, depth)),
        }
    }

    fn function(&mut self, ty: Type, depth: u32) -> String {
        let (value, text) = (self.of(ty, depth), self.of(Text, depth));
        match (ty, self.random.random_range(0..3)) {
            (Int, 0) => format!("length({text})"),
            (Numeric | Float, 0) => format!("abs({value})"),
            (Numeric, 1) => format!("round({value}, {})", pick(self.random, &[-1, 0, 1, 3])),
            (Text, 0) => format!("upper({value})"),
            (Text, 1) => format!("concat({value}, {})", self.condition(depth)),
            (Text, _) => format!("jsonb_typeof({})", self.of(Json, depth)),
            (Bool, 0) => format!("({text} LIKE '{}')", pick(self.random, &["a%", "%b%", "%"])),
            (Bool, 1) => format!("({text} COLLATE \"C\" < 'b')"),
            (Bool, _) => format!("({} ? 'a')", self.of(Json, depth)),
            (Time, 0) => format!("({value} - interval '90 minutes')"),
            (Json, _) => format!("({value} #> '{{a}}')"),
            _ => {
                let function = pick(self.random, &["GREATEST", "LEAST"]);
                format!("{function}({value}, {})", self.operand(ty, depth))
            }
        }
    }

    fn truncated(&mut self, time: &str) -> String {
        let unit =
            pick(self.random, &["second", "hour", "day", "week", "month", "quarter", "year"]);
        let zone = pick(self.random, &["UTC", "UTC", "Europe/Berlin", "Asia/Kolkata"]);
        format!("date_trunc('{unit}', {time}, '{zone}')")
    }

    pub fn condition(&mut self, depth: u32) -> String {
        if depth > 0 && self.random.random_ratio(1, 2) {
            let (left, right) = (self.condition(depth - 1), self.condition(depth - 1));
            return match self.random.random_range(0..5) {
                0 => format!("({left} AND {right})"),
                1 => format!("(NOT {left})"),
                _ => format!("({left} OR {right})"),
            };
        }
        let Column { sql: left, ty, .. } = self.any(depth);
        let not = pick(self.random, &["", "NOT "]);
        let order = pick(self.random, &["<", "<=", ">", ">=", "<>", "="]);
        match (ty, self.random.random_range(0..8)) {
            (_, 0) => format!("({left} IS {not}NULL)"),
            (_, 1) => format!("({left} IS {not}DISTINCT FROM {})", self.operand(ty, 0)),
            (Bool, 2) => format!("({left} IS {not}TRUE)"),
            (Bool, _) => left,
            (Json, _) => format!("({left} @> {})", self.operand(Json, 0)),
            (_, 2) => {
                let (first, second) = (self.literal(ty), self.operand(ty, 0));
                let null = pick(self.random, &["", "", "", ", NULL"]);
                format!("({left} {not}IN ({first}, {second}{null}))")
            }
            (Text, _) => {
                format!(
                    "({left} {} {})",
                    pick(self.random, &["=", "<>", "<>"]),
                    self.operand(Text, 0)
                )
            }
            (Int | Big | Numeric, 3) => {
                let other = pick(self.random, &[Int, Big, Numeric]);
                format!("({left} {order} {})", self.of(other, 0))
            }
            _ => format!("({left} {order} {})", self.operand(ty, 0)),
        }
    }

    /// An expression that overflows, divides by zero or fails to cast for some values.
    pub fn raising(&mut self) -> Option<Column> {
        let Column { sql, ty, .. } = self.column(&[Int, Big, Numeric, Float, Text])?;
        let operator = pick(self.random, &["+", "-", "*", "/"]);
        Some(match (ty, self.random.random()) {
            (Text, _) | (Big | Numeric | Float, true) => {
                Column::nullable(Int, format!("{sql}::int"))
            }
            _ => Column::nullable(ty, format!("({sql} {operator} {})", self.column(&[ty])?.sql)),
        })
    }

    pub fn aggregate(&mut self) -> Column {
        let filter = match self.random.random_ratio(1, 4) {
            true => format!(" FILTER (WHERE {})", self.condition(1)),
            false => String::new(),
        };
        let depth = self.random.random_range(0..2);
        let mut argument = |types: &[Type]| {
            let ty = self.column(types).map_or(types[0], |column| column.ty);
            (ty, self.of(ty, depth))
        };
        let (number, numbers) = argument(&[Int, Big, Numeric]);
        let (ordered, values) = argument(&[Int, Big, Numeric, Float, Time]);
        let (_, counted) = argument(&[Int, Big, Numeric, Text, Bool, Time]);
        let flags = self.condition(depth);
        let (ty, call) = match self.random.random_range(0..11) {
            0 => (Big, "count(*)".into()),
            1 => (Big, format!("count({counted})")),
            2 | 3 => (Big, format!("count(DISTINCT {counted})")),
            4 | 5 => (if number == Int { Big } else { Numeric }, format!("sum({numbers})")),
            6 => (Numeric, format!("avg({numbers})")),
            7 => (ordered, format!("min({values})")),
            8 => (ordered, format!("max({values})")),
            9 => (Bool, format!("bool_or({flags})")),
            _ => (Bool, format!("bool_and({flags})")),
        };
        Column { nullable: !call.starts_with("count"), sql: call + &filter, ty }
    }
}

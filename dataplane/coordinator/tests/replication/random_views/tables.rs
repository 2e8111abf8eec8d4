//! The tables under the random views, and random transactions over them.

use rand::Rng;
use rand::rngs::StdRng;

use super::expressions::{Column, Type, pick};

/// A table or a view, as a query sees it. In its columns, `$` stands for its alias.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns that identify a row. There are none if those may be null.
    pub key: Vec<Column>,
}

struct Table {
    name: &'static str,
    /// How many of the first columns are the primary key.
    key: usize,
    /// Each column's name and definition, and the values that it takes.
    columns: &'static [(&'static str, &'static str, &'static [&'static str])],
}

const IDS: &[&str] = &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11"];
const FEW: &[&str] = &["0", "1", "2", "3", "4", "5"];
const WORDS: &[&str] = &["'a'", "'b'", "'B'", "''", "'é'"];
const BOOLS: &[&str] = &["true", "false"];
const INTS: &[&str] = &["0", "1", "1", "2", "3", "-1", "-7", "100", "2147483647", "-2147483648"];
const BIGS: &[&str] =
    &["0", "1", "2", "-3", "9007199254740993", "9223372036854775807", "-9223372036854775808"];
const PRICES: &[&str] =
    &["0", "0.1", "0.2", "0.2", "-0.3", "2.5", "19.99", "999999999999999999.99"];
const AMOUNTS: &[&str] = &[
    "0",
    "1",
    "1.00",
    "-0.5",
    "2.5",
    "0.333333333333333333333333",
    "1e-30",
    "1e40",
    "-1e40",
    "9007199254740993",
    "'NaN'",
    "'Infinity'",
];
const FLOATS: &[&str] =
    &["0", "0.1", "0.1", "-2.5", "3.5", "1e308", "5e-324", "'NaN'", "'-Infinity'"];
/// The last is too long to compress, so an update of another column leaves it out of the stream.
const LABELS: &[&str] = &[
    "'a'",
    "'b'",
    "''",
    "'12'",
    "' 7 '",
    "'it''s'",
    "'日本'",
    "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)",
];
/// Around the ends of days, years and summer time, and closer together than a millisecond.
const TIMES: &[&str] = &[
    "'2026-03-29 00:30:00+00'",
    "'2026-03-29 01:30:00+00'",
    "'2026-03-29 01:30:00.00025+00'",
    "'2026-03-29 01:30:00.0005+00'",
    "'2026-10-25 00:30:00+00'",
    "'2026-10-25 01:30:00+00'",
    "'2026-12-31 23:59:59+00'",
    "'2027-01-01 00:00:00+00'",
    "'1969-12-31 23:59:59.5+00'",
];
const DOCS: &[&str] = &[
    "'{}'",
    "'null'",
    r#"'"a"'"#,
    r#"'[1, "a", {"a": 1}]'"#,
    r#"'{"a": 1}'"#,
    r#"'{"a": 1.0, "b": null}'"#,
    r#"'{"a": "a", "b": [1, 2]}'"#,
    r#"'{"a": {"b": "é\n", "aa": 12345678901234567890.10}, "tags": ["a", "b"]}'"#,
    r#"'{"a": true, "tags": ["b"]}'"#,
];

/// How the columns of rarer types are read. `$` stands for the table's alias.
const READINGS: [(&str, Type, &str); 14] = [
    ("varchar(8)", Type::Text, "$.code::text"),
    ("char(3)", Type::Text, "$.padded::text"),
    ("char(3)", Type::Bool, "($.padded = 'a ')"),
    ("mood", Type::Text, "$.mood::text"),
    ("mood", Type::Bool, "($.mood IN ('sad', NULL))"),
    ("uuid", Type::Text, "$.uid::text"),
    ("smallint", Type::Int, "($.small + 1)"),
    ("real", Type::Float, "$.ratio::float8"),
    ("real", Type::Numeric, "$.ratio::numeric"),
    ("date", Type::Int, "($.day - '2026-12-31'::date)"),
    ("date", Type::Bool, "($.day + 1 > $.wall::date)"),
    ("timestamp", Type::Time, "($.wall AT TIME ZONE 'Europe/Berlin')"),
    ("timestamp", Type::Time, "(date_trunc('week', $.wall) AT TIME ZONE 'UTC')"),
    ("json", Type::Text, "($.raw ->> 'a')"),
];

const TABLES: [Table; 5] = [
    Table {
        name: "teams",
        key: 1,
        columns: &[
            ("id", "int NOT NULL", FEW),
            ("name", "text NOT NULL", WORDS),
            ("active", "bool", BOOLS),
            ("budget", "numeric(20,2)", PRICES),
            ("settings", "jsonb", DOCS),
            ("code", "varchar(8)", WORDS),
            ("padded", "char(3)", WORDS),
            ("mood", "mood", &["'sad'", "'glad'"]),
            ("uid", "uuid", &["md5('a')::uuid", "md5('b')::uuid"]),
            ("small", "smallint", &["0", "2", "-32768"]),
            ("ratio", "real", &["0.1", "-2.5", "3e38", "'NaN'"]),
            ("day", "date", &["'2026-03-29'", "'2027-01-01'", "'1969-12-31'"]),
            ("wall", "timestamp", &["'2026-03-29 02:30'", "'2026-10-25 02:30:00.5'"]),
            ("raw", "json", DOCS),
        ],
    },
    Table {
        name: "items",
        key: 1,
        columns: &[
            ("id", "int NOT NULL", IDS),
            ("team", "int", FEW),
            ("kind", "text NOT NULL", WORDS),
            ("n", "int", INTS),
            ("big", "bigint", BIGS),
            ("price", "numeric(20,2) NOT NULL", PRICES),
            ("amount", "numeric", AMOUNTS),
            ("score", "float8", FLOATS),
            ("flag", "bool", BOOLS),
            ("label", "text", LABELS),
            ("created", "timestamptz NOT NULL", TIMES),
            ("due", "timestamptz", TIMES),
            ("doc", "jsonb", DOCS),
        ],
    },
    Table {
        name: "tags",
        key: 2,
        columns: &[
            ("item", "int NOT NULL", IDS),
            ("tag", "text NOT NULL", WORDS),
            ("weight", "int", INTS),
            ("seen", "timestamptz", TIMES),
        ],
    },
    Table {
        name: "folders",
        key: 1,
        columns: &[
            ("id", "int NOT NULL", IDS),
            ("parent", "int", IDS),
            ("owner", "text NOT NULL", WORDS),
            ("open", "bool NOT NULL", BOOLS),
        ],
    },
    Table {
        name: "edges",
        key: 2,
        columns: &[
            ("src", "int NOT NULL", FEW),
            ("dst", "int NOT NULL", FEW),
            ("cost", "int", INTS),
        ],
    },
];

pub fn relations() -> Vec<Relation> {
    let relation = |table: &Table| {
        let mut columns = Vec::<Column>::new();
        for &(name, definition, _) in table.columns {
            let nullable = !definition.ends_with("NOT NULL");
            columns.extend(Type::of(definition).map(|ty| Column {
                sql: format!("$.{name}"),
                ty,
                nullable,
            }));
            let readings = READINGS.iter().filter(|reading| reading.0 == definition);
            columns.extend(readings.map(|&(_, ty, sql)| Column::nullable(ty, sql.into())));
        }
        Relation { name: table.name.into(), key: columns[..table.key].to_vec(), columns }
    };
    TABLES.iter().map(relation).collect()
}

/// Creates the tables, and fills most of them.
pub fn setup(random: &mut StdRng) -> String {
    let mut statements = vec!["CREATE TYPE mood AS ENUM ('sad', 'glad')".to_owned()];
    for table in &TABLES {
        let columns =
            table.columns.iter().map(|(name, definition, _)| format!("{name} {definition}"));
        let key =
            Vec::from_iter(table.columns[..table.key].iter().map(|column| column.0)).join(", ");
        let columns = Vec::from_iter(columns).join(", ");
        statements.push(format!("CREATE TABLE {} ({columns}, PRIMARY KEY ({key}))", table.name));
        if random.random_ratio(15, 16) {
            statements.push(table.insert(random, 16));
        }
    }
    statements.join(";\n")
}

pub fn transaction(random: &mut StdRng) -> String {
    let statements = (0..random.random_range(1..=5)).map(|_| {
        let table = &TABLES[pick(random, &[0, 0, 1, 1, 1, 2, 3, 3, 4, 4])];
        let name = table.name;
        match random.random_range(0..40) {
            0..10 => table.insert(random, 3),
            10..24 => table.update(random, 0),
            24..28 => {
                let filter = random.random_range(1..3);
                table.update(random, filter)
            }
            28..32 => table.change_key(random),
            32..38 => format!("DELETE FROM {name} WHERE {}", table.filter(random, 0)),
            38 => format!("SAVEPOINT s; DELETE FROM {name}; ROLLBACK TO s"),
            _ => format!("TRUNCATE {name}; {}", table.insert(random, 8)),
        }
    });
    format!("BEGIN; {}; COMMIT", Vec::from_iter(statements).join("; "))
}

/// A change to a table that Postgres allows under any view. `n` makes its names unique.
pub fn migration(random: &mut StdRng, n: usize) -> String {
    let name = pick(random, &TABLES.each_ref()).name;
    match random.random_range(0..3) {
        0 => format!("ALTER TABLE {name} ADD added{n} int DEFAULT 7"),
        1 => format!("ALTER TABLE {name} ADD rewritten{n} float8 DEFAULT random()"),
        _ => format!("VACUUM FULL {name}"),
    }
}

impl Table {
    fn value(&self, random: &mut StdRng, column: usize) -> &'static str {
        let (_, definition, values) = self.columns[column];
        let is_null = !definition.ends_with("NOT NULL") && random.random_ratio(1, 5);
        if is_null { "NULL" } else { pick(random, values) }
    }

    fn filter(&self, random: &mut StdRng, column: usize) -> String {
        format!("{} IS NOT DISTINCT FROM {}", self.columns[column].0, self.value(random, column))
    }

    fn insert(&self, random: &mut StdRng, rows: usize) -> String {
        let mut row = |_| {
            let values = (0..self.columns.len()).map(|column| self.value(random, column));
            format!("({})", Vec::from_iter(values).join(", "))
        };
        let rows = Vec::from_iter((0..rows).map(&mut row)).join(", ");
        format!("INSERT INTO {} VALUES {rows} ON CONFLICT DO NOTHING", self.name)
    }

    fn update(&self, random: &mut StdRng, filter: usize) -> String {
        let column = random.random_range(self.key..self.columns.len());
        let (value, filter) = (self.value(random, column), self.filter(random, filter));
        format!("UPDATE {} SET {} = {value} WHERE {filter}", self.name, self.columns[column].0)
    }

    fn change_key(&self, random: &mut StdRng) -> String {
        let (name, column) = (self.name, self.columns[0].0);
        let (old, new) = (self.value(random, 0), self.value(random, 0));
        format!(
            "UPDATE {name} SET {column} = {new} WHERE {column} = {old} \
             AND NOT EXISTS (SELECT FROM {name} WHERE {column} = {new})"
        )
    }
}

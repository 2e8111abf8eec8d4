//! Random schemas, queries and transactions, from domains small enough that they collide.

use std::sync::Arc;

use rand::prelude::*;
use serde_json::{Map, Value as Json, json};
use syncline_query::*;

use crate::build::{and, cmp, declare, or, row, table};
use crate::store::Store;

const TEXTS: [&str; 7] = ["a", "Ab", "b", "a\nb", "É%", "\u{ff61}", "\u{1f600}"];
const PATTERNS: [&str; 8] = ["a%", "%b", "a_b", "%", "_", "__", "é\\%", "%_b%"];
const COMPARISONS: [&str; 8] = ["=", "!=", "<", "<=", ">", ">=", "IS", "IS NOT"];
/// Every table starts with `k`, `j` and the unique `slug`.
const SLUG: usize = 2;

pub struct Generator {
    pub random: StdRng,
    tables: Vec<Arc<Table>>,
}

impl Generator {
    pub fn new(seed: u64) -> (Self, Store, ClientSchema) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut schema = ClientSchema::default();
        let mut tables = Vec::new();
        for id in 0..random.random_range(1..=3) {
            let mut columns = "k:n j:n slug:n".to_owned();
            for extra in 0..random.random_range(1..=3) {
                columns +=
                    &format!(" c{extra}:{}", ["n", "n", "s", "b"].choose(&mut random).unwrap());
            }
            let mut table = table(id, &format!("t{id}"), &columns, random.random_range(1..=2));
            table.unique_keys.push(vec![SLUG]);
            let key = table.unique_keys.choose(&mut random).unwrap();
            schema.tables.extend([declare(&table, key, random.random_range(3..=7))]);
            tables.push(table);
        }
        let store = Store::new(tables);
        (Self { random, tables: store.catalog.tables.values().cloned().collect() }, store, schema)
    }

    pub fn transaction(&mut self, store: &mut Store, writes: usize) {
        store.begin();
        for _ in 0..writes {
            let table = self.pick(&self.tables.clone());
            let rows = store.write(&table);
            let some = rows.values().choose(&mut self.random).cloned();
            let fresh = self.row(&table);
            let new = match (self.random.random_range(0..40), some) {
                (0, _) => {
                    rows.clear();
                    continue;
                }
                (1..8, Some(old)) => {
                    rows.remove(&old.project(&table.key));
                    continue;
                }
                (8..22, Some(old)) => {
                    rows.remove(&old.project(&table.key));
                    with(&old, self.random.random_range(0..old.len()), &fresh)
                }
                _ => fresh,
            };
            // A slug that is taken is swapped with the row it replaces, or else taken over.
            let replaced = rows.remove(&new.project(&table.key));
            let rival = rows.values().find(|row| row.get(SLUG) == new.get(SLUG)).cloned();
            match (rival, replaced) {
                (Some(rival), Some(old)) => {
                    rows.insert(rival.project(&table.key), with(&rival, SLUG, &old))
                }
                (Some(rival), None) => rows.remove(&rival.project(&table.key)),
                _ => None,
            };
            rows.insert(new.project(&table.key), new);
        }
    }

    pub fn query(&mut self) -> Json {
        let table = self.pick(&self.tables.clone());
        let depth = self.random.random_range(0..=3);
        self.level(&table, depth, false)
    }

    fn level(&mut self, table: &Table, depth: u32, in_exists: bool) -> Json {
        let mut query = json!({"table": table.name});
        if self.chance(0.8) {
            query["where"] = self.condition(table, depth, 2);
        }
        // Chance alone seldom pins a subquery to one row, beside other conditions.
        if depth > 0 && self.chance(0.1) {
            let mut related = self.subquery(table, 0, true);
            related["subquery"]["where"] =
                cmp("slug", "=", self.value(&table.columns[SLUG], false));
            let anchor = json!({"type": "correlatedSubquery", "op": "EXISTS", "related": related});
            query["where"] = and([anchor, self.condition(table, depth, 1)]);
        }
        if self.chance(0.6) {
            let sorts = (0..self.random.random_range(1..=2))
                .map(|_| json!([self.pick(&table.columns).name, self.pick(&["asc", "desc"])]));
            query["orderBy"] = sorts.collect();
        }
        if self.chance(0.6) {
            query["limit"] = json!(self.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 5, 5, 12, 12]));
        }
        if !in_exists && self.chance(0.25) {
            let mut row = Map::new();
            for column in &table.columns {
                if self.chance(0.8) {
                    row.insert(column.name.clone(), self.value(column, true));
                }
            }
            query["start"] = json!({"row": row, "exclusive": self.chance(0.5)});
        }
        if !in_exists && depth > 0 {
            let count = self.random.random_range(0..=2);
            query["related"] = (0..count).map(|_| self.subquery(table, depth - 1, false)).collect();
        }
        query
    }

    fn subquery(&mut self, parent: &Table, depth: u32, in_exists: bool) -> Json {
        let child = self.pick(&self.tables.clone());
        let numbers = |table: &Table| -> Vec<String> {
            let numbers = table.columns.iter().filter(|column| column.kind == ColumnKind::Number);
            numbers.map(|column| column.name.clone()).collect()
        };
        let width = self.pick(&[1, 1, 1, 1, 2]);
        let from: Vec<String> = (0..width).map(|_| self.pick(&numbers(parent))).collect();
        let to: Vec<String> = numbers(&child).into_iter().choose_multiple(&mut self.random, width);
        let mut subquery = self.level(&child, depth, in_exists);
        subquery["alias"] = json!(self.pick(&["a", "b", "c", "d"]));
        json!({
            "correlation": {"parentField": from, "childField": to},
            "subquery": subquery,
            "hidden": self.chance(0.2),
            "system": if self.chance(0.15) { "permissions" } else { "client" },
        })
    }

    fn condition(&mut self, table: &Table, depth: u32, nesting: u32) -> Json {
        let column = self.pick(&table.columns);
        match self.random.random_range(0..20) {
            kind @ 0..8 if nesting > 0 => {
                let count = self.pick(&[0, 1, 2, 2, 2, 2, 2, 2, 2, 3, 3]);
                let parts: Vec<Json> =
                    (0..count).map(|_| self.condition(table, depth, nesting - 1)).collect();
                if kind < 5 { and(parts) } else { or(parts) }
            }
            4..12 if depth > 0 => json!({
                "type": "correlatedSubquery",
                "op": if self.chance(0.8) { "EXISTS" } else { "NOT EXISTS" },
                "related": self.subquery(table, depth - 1, true),
                "flip": self.chance(0.3),
                "scalar": self.chance(0.3),
            }),
            12 | 13 => {
                let count = self.random.random_range(0..4);
                let values: Vec<Json> = (0..count).map(|_| self.value(&column, false)).collect();
                cmp(&column.name, self.pick(&["IN", "IN", "NOT IN"]), values)
            }
            14..18 if column.kind == ColumnKind::String => {
                let operator = self.pick(&["LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE"]);
                cmp(&column.name, operator, self.pick(&PATTERNS))
            }
            kind => {
                let operator = if self.chance(0.4) { "=" } else { self.pick(&COMPARISONS) };
                let mut simple = cmp(&column.name, operator, self.value(&column, true));
                if kind == 19 && self.chance(0.3) {
                    simple["left"] = json!({"type": "literal", "value": self.value(&column, true)});
                }
                simple
            }
        }
    }

    fn row(&mut self, table: &Table) -> Row {
        let columns = table.columns.iter().enumerate();
        row(&columns.map(|(at, column)| self.value(column, at > SLUG)).collect())
    }

    fn value(&mut self, column: &Column, nullable: bool) -> Json {
        match (column.kind, &*column.name) {
            _ if nullable && self.chance(0.12) => Json::Null,
            (ColumnKind::Number, "slug") => json!(f64::from(self.random.random_range(0..24))),
            (ColumnKind::Number, "k") => json!(f64::from(self.random.random_range(0..12))),
            (ColumnKind::Number, _) => json!(f64::from(self.random.random_range(0..3))),
            (ColumnKind::Boolean, _) => json!(self.chance(0.5)),
            _ => json!(self.pick(&TEXTS)),
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }
}

/// `row` with one column taken from `other`.
fn with(row: &Row, column: usize, other: &Row) -> Row {
    (0..row.len()).map(|at| if at == column { other.get(at) } else { row.get(at) }).collect()
}

//! The oracle: a query's rows straight from its JSON, by scanning every table at every level.
//! It shares no logic with the planner.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};
use syncline_query::{ClientSchema, Value, Version};

use crate::store::Store;

type Object = Map<String, Json>;
/// What a client stores: rows by table and key.
pub type Stored = BTreeMap<String, Object>;

pub fn to_json(value: Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Number(number) => json!(number),
        Value::Text(text) => json!(text),
        Value::BigInt(_) | Value::Json(_) | Value::Oversized(_) => unreachable!("not generated"),
    }
}

pub struct Naive<'a> {
    schema: &'a ClientSchema,
    tables: BTreeMap<&'a str, Vec<Object>>,
}

impl<'a> Naive<'a> {
    pub fn new(store: &'a Store, schema: &'a ClientSchema, version: Version) -> Self {
        let tables = store.catalog.tables.values().map(|table| {
            let names = || table.columns.iter().map(|column| column.name.clone());
            let rows = store.rows(version, table).values();
            (
                &*table.name,
                rows.map(|row| names().zip(row.values().map(to_json)).collect()).collect(),
            )
        });
        Self { schema, tables: tables.collect() }
    }

    pub fn sync(&self, query: &Json, stored: &mut Stored) {
        for row in self.select(query, None, false) {
            self.bring(query, row, stored);
        }
    }

    fn bring(&self, query: &Json, row: &Object, stored: &mut Stored) {
        let table = query["table"].as_str().unwrap();
        let declared = &self.schema.tables[table];
        let key: Vec<&Json> = declared.primary_key.iter().map(|column| &row[column]).collect();
        let columns = declared.columns.keys().map(|name| (name.clone(), row[name].clone()));
        stored.insert(format!("{table}{}", json!(key)), columns.collect());

        let related = list(&query["related"]);
        let kept = related.iter().enumerate().filter(|(at, one)| {
            !related[at + 1..].iter().any(|r| r["subquery"]["alias"] == one["subquery"]["alias"])
        });
        let mut below: Vec<(&Json, bool)> = kept.map(|(_, related)| (related, false)).collect();
        witnesses(&query["where"], &mut below);
        for (related, witness) in below.into_iter().filter(|r| r.0["system"] != "permissions") {
            for child in self.select(&related["subquery"], Some((related, row)), witness) {
                self.bring(&related["subquery"], child, stored);
            }
        }
    }

    fn select(
        &self,
        query: &Json,
        parent: Option<(&Json, &Object)>,
        witness: bool,
    ) -> Vec<&Object> {
        let table = query["table"].as_str().unwrap();
        let declared = if witness { &[] } else { list(&query["orderBy"]) };
        let order: Vec<(&str, bool)> = declared
            .iter()
            .map(|sort| (sort[0].as_str().unwrap(), sort[1] == "desc"))
            .chain(self.schema.tables[table].primary_key.iter().map(|c| (c.as_str(), false)))
            .collect();
        let by_order = |a: &Object, b: &Object| {
            let sides = order.iter().map(|&(column, descending)| {
                let side = compare(&a[column], b.get(column).unwrap_or(&Json::Null));
                if descending { side.reverse() } else { side }
            });
            sides.fold(Ordering::Equal, Ordering::then)
        };
        let joins = |row: &Object| {
            parent.is_none_or(|(related, parent)| {
                let fields =
                    |side| list(&related["correlation"][side]).iter().flat_map(Json::as_str);
                let mut pairs = fields("parentField").zip(fields("childField"));
                pairs.all(|(from, to)| !parent[from].is_null() && parent[from] == row[to])
            })
        };
        let started = |row: &Object| {
            query["start"]["row"].as_object().is_none_or(|start| match by_order(row, start) {
                Ordering::Equal => query["start"]["exclusive"] == false,
                side => side.is_gt(),
            })
        };
        let all = self.tables[table].iter();
        let mut rows: Vec<&Object> = all
            .filter(|row| joins(row) && started(row) && self.holds(&query["where"], row))
            .collect();
        rows.sort_by(|a, b| by_order(a, b));
        rows.truncate(match query["limit"].as_u64() {
            Some(0) => 0,
            _ if witness => 3,
            limit => limit.map_or(usize::MAX, |limit| limit as usize),
        });
        rows
    }

    fn holds(&self, condition: &Json, row: &Object) -> bool {
        let mut parts = list(&condition["conditions"]).iter();
        match condition["type"].as_str() {
            None => true,
            Some("and") => parts.all(|part| self.holds(part, row)),
            Some("or") => parts.any(|part| self.holds(part, row)),
            Some("simple") => {
                let left = &condition["left"];
                let left = left["name"].as_str().map_or(&left["value"], |name| &row[name]);
                simple(left, condition["op"].as_str().unwrap(), &condition["right"]["value"])
            }
            Some(_) => {
                let related = &condition["related"];
                let none = self.select(&related["subquery"], Some((related, row)), true).is_empty();
                none == (condition["op"] == "NOT EXISTS")
            }
        }
    }
}

fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn witnesses<'a>(condition: &'a Json, found: &mut Vec<(&'a Json, bool)>) {
    if condition["op"] == "EXISTS" {
        found.push((&condition["related"], true));
    }
    list(&condition["conditions"]).iter().for_each(|part| witnesses(part, found));
}

fn compare(a: &Json, b: &Json) -> Ordering {
    match (a, b) {
        (Json::Null, _) | (_, Json::Null) => b.is_null().cmp(&a.is_null()),
        (Json::String(a), Json::String(b)) => a.as_bytes().cmp(b.as_bytes()),
        (Json::Bool(a), Json::Bool(b)) => a.cmp(b),
        _ => a.as_f64().unwrap().total_cmp(&b.as_f64().unwrap()),
    }
}

fn simple(left: &Json, operator: &str, right: &Json) -> bool {
    let units = |json: &Json| -> Vec<u16> {
        let text = json.as_str().unwrap();
        let text = if operator.contains("ILIKE") { text.to_lowercase() } else { text.to_owned() };
        text.encode_utf16().collect()
    };
    match operator {
        "IS" => left == right,
        "IS NOT" => left != right,
        _ if left.is_null() || right.is_null() => false,
        "=" => left == right,
        "!=" => left != right,
        "<" => compare(left, right).is_lt(),
        "<=" => compare(left, right).is_le(),
        ">" => compare(left, right).is_gt(),
        ">=" => compare(left, right).is_ge(),
        "IN" => list(right).contains(left),
        "NOT IN" => !list(right).contains(left),
        _ => like(&units(left), &units(right)) != operator.starts_with("NOT"),
    }
}

fn like(text: &[u16], pattern: &[u16]) -> bool {
    let is = |unit: &u16, ascii: u8| *unit == u16::from(ascii);
    match pattern {
        [] => text.is_empty(),
        [any, rest @ ..] if is(any, b'%') => (0..=text.len()).any(|at| like(&text[at..], rest)),
        [one, rest @ ..] if is(one, b'_') => !text.is_empty() && like(&text[1..], rest),
        [escape, unit, rest @ ..] if is(escape, b'\\') => {
            text.first() == Some(unit) && like(&text[1..], rest)
        }
        [unit, rest @ ..] => text.first() == Some(unit) && like(&text[1..], rest),
    }
}

//! JSON operators. They work on the text, so digits are never rounded, and a part of what Postgres
//! prints for a `jsonb` is what it would print for that part.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Datum, Raise};

/// How deep `@>` compares.
const MAX_DEPTH: usize = 100;

enum Shape<'a> {
    Object(BTreeMap<String, &'a RawValue>),
    Array(Vec<&'a RawValue>),
    Scalar,
}

/// Parses the outermost level only.
fn shape(json: &str) -> Result<Shape<'_>, Raise> {
    let parsed = match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => serde_json::from_str(json).map(Shape::Object),
        Some(b'[') => serde_json::from_str(json).map(Shape::Array),
        _ => Ok(Shape::Scalar),
    };
    parsed.map_err(|_| Raise::InvalidInput)
}

fn element<'a>(items: &[&'a RawValue], index: i64) -> Option<&'a str> {
    let index = if index < 0 { index + items.len() as i64 } else { index };
    items.get(usize::try_from(index).ok()?).map(|&item| item.get())
}

/// `->`, with a key or an index.
pub fn member<'a>(json: &'a Datum, step: &Datum) -> Result<Option<&'a str>, Raise> {
    Ok(match (shape(checked(json)?)?, step) {
        (Shape::Object(members), Datum::Text(key)) => members.get(&**key).map(|&it| it.get()),
        (Shape::Array(items), Datum::Int(index)) => element(&items, *index),
        // Postgres stores a scalar `jsonb` as an array of one.
        (Shape::Scalar, Datum::Int(0 | -1)) if matches!(json, Datum::Jsonb(_)) => {
            Some(json.as_text())
        }
        _ => None,
    })
}

/// `#>`, whose steps are text.
pub fn path<'a>(json: &'a Datum, steps: &[Datum]) -> Result<Option<&'a str>, Raise> {
    let mut found = checked(json)?;
    for step in steps.iter().map(Datum::as_text) {
        let next = match shape(found)? {
            Shape::Object(members) => members.get(step).map(|&it| it.get()),
            Shape::Array(items) => {
                let index = step.trim_ascii_start().parse::<i32>().ok();
                index.and_then(|index| element(&items, index.into()))
            }
            Shape::Scalar => None,
        };
        let Some(next) = next else { return Ok(None) };
        found = next;
    }
    Ok(Some(found))
}

/// What `->>` makes of the part that `->` finds.
pub fn to_text(json: &str) -> Result<Datum, Raise> {
    match json {
        "null" => Ok(Datum::Null),
        _ if json.starts_with('"') => Ok(Datum::Text(unquote(json)?.into())),
        _ => Ok(Datum::Text(json.into())),
    }
}

/// `?`: whether the text is a key of an object, or a string in an array.
pub fn has(json: &str, key: &str) -> Result<bool, Raise> {
    let is_key = |item: &str| unquote(item).is_ok_and(|text| text == key);
    Ok(match shape(json)? {
        Shape::Object(members) => members.contains_key(key),
        Shape::Array(items) => items.iter().any(|item| is_key(item.get())),
        Shape::Scalar => is_key(json),
    })
}

pub fn type_name(json: &str) -> &'static str {
    match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

pub fn array_length(json: &str) -> Result<i64, Raise> {
    if let Shape::Array(items) = shape(json)? {
        Ok(items.len() as i64)
    } else {
        Err(Raise::InvalidInput)
    }
}

/// `@>`. Only the outermost array contains a bare scalar.
pub fn contains(whole: &str, part: &str) -> Result<bool, Raise> {
    match (shape(whole)?, shape(part)?) {
        (Shape::Array(items), Shape::Scalar) => any_contains(&items, part, 0),
        _ => contains_at(whole, part, 0),
    }
}

fn contains_at(whole: &str, part: &str, depth: usize) -> Result<bool, Raise> {
    if depth > MAX_DEPTH {
        return Err(Raise::TooLarge);
    }
    let is_no_match = |found: &Result<bool, Raise>| *found != Ok(true);
    let first_miss = match (shape(whole)?, shape(part)?) {
        (Shape::Object(members), Shape::Object(wanted)) => {
            let has = |(key, part): (&String, &&RawValue)| {
                members
                    .get(key)
                    .map_or(Ok(false), |it| contains_at(it.get(), part.get(), depth + 1))
            };
            wanted.iter().map(has).find(is_no_match)
        }
        (Shape::Array(items), Shape::Array(wanted)) => {
            wanted.iter().map(|part| any_contains(&items, part.get(), depth)).find(is_no_match)
        }
        (Shape::Scalar, Shape::Scalar) => return Ok(canonical(whole) == canonical(part)),
        _ => return Ok(false),
    };
    first_miss.unwrap_or(Ok(true))
}

fn any_contains(items: &[&RawValue], part: &str, depth: usize) -> Result<bool, Raise> {
    let mut answers = items.iter().map(|item| contains_at(item.get(), part, depth + 1));
    answers.find(|found| *found != Ok(false)).unwrap_or(Ok(false))
}

/// A `jsonb`'s text without the trailing zeros of its numbers, so that equal values have one text.
pub fn canonical(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    for piece in pieces(json) {
        if piece.starts_with('"') {
            plain.push_str(piece);
            continue;
        }
        for token in piece.split_inclusive([',', ']', '}']) {
            let (number, end) = token.split_at(token.trim_end_matches([',', ']', '}']).len());
            plain.push_str(match number.contains('.') {
                true => number.trim_end_matches('0').trim_end_matches('.'),
                false => number,
            });
            plain.push_str(end);
        }
    }
    plain
}

/// The text of a document to look into. Postgres's operators on `json` unescape all of its strings,
/// and raise if one cannot be text.
fn checked(json: &Datum) -> Result<&str, Raise> {
    let text = json.as_text();
    if matches!(json, Datum::Text(_)) && text.contains("\\u") {
        let mut strings = pieces(text).filter(|piece| piece.starts_with('"'));
        strings.try_for_each(|string| unquote(string).map(drop))?;
    }
    Ok(text.trim_ascii())
}

fn unquote(string: &str) -> Result<String, Raise> {
    let text = serde_json::from_str::<String>(string).ok();
    text.filter(|text| !text.contains('\0')).ok_or(Raise::InvalidInput)
}

/// Cuts JSON into its strings, with their quotes, and what lies between them.
fn pieces(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = if json.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(json).into_iter::<&RawValue>();
            strings.next()?.ok()?.get().len()
        } else {
            json.find('"').unwrap_or(json.len())
        };
        let (piece, rest) = json.split_at(end);
        json = rest;
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

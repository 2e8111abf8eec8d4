//! The names of types, and which casts between them are exact.

use super::refusal::type_name;
use super::scalar::Typed;
use super::{Refusal, Result, Schema};
use crate::expr::{Expr, Function};
use crate::value::{Datum, Type};

pub fn is_number(ty: Type) -> bool {
    number_rank(ty).is_some()
}

/// Of two numbers' types, Postgres converts the one of lower rank.
fn number_rank(ty: Type) -> Option<u32> {
    match ty {
        Type::Int(bits) => Some(bits),
        Type::Numeric => Some(65),
        Type::Real => Some(66),
        Type::Double => Some(67),
        _ => None,
    }
}

/// The type that values of both types are converted to.
pub fn common(a: Type, b: Type) -> Result<Type> {
    match (a, b, number_rank(a).zip(number_rank(b))) {
        _ if a == b => Ok(a),
        (_, _, Some((a_rank, b_rank))) => Ok(if a_rank > b_rank { a } else { b }),
        (Type::Date, Type::Timestamp, _) | (Type::Timestamp, Type::Date, _) => Ok(Type::Timestamp),
        (Type::Timestamptz, other, _) | (other, Type::Timestamptz, _) => {
            Err(Refusal::session_zone(format!("timestamptz together with {}", type_name(other))))
        }
        _ => Err(Refusal::uses(format!("{} together with {}", type_name(a), type_name(b)))
            .with_fix("Cast both to one type.")),
    }
}

/// Casts values to their common type.
pub fn unify(schema: &Schema, values: Vec<Typed>) -> Result<(Vec<Typed>, Type)> {
    let mut types = values.iter().map(|value| value.ty);
    let first = types.next().unwrap_or(Type::Text);
    let ty = types.try_fold(first, common)?;
    Ok((values.into_iter().map(|value| cast(schema, value, ty)).collect::<Result<_>>()?, ty))
}

/// A cast that the SQL spells out, to the type of this name. Postgres prints most constants as a
/// literal, which is quoted text or null, with a cast.
pub fn written(schema: &Schema, value: Typed, is_literal: bool, name: &str) -> Result<Typed> {
    let unsupported = || Refusal::uses(format!("a cast to {name}"));
    let lower = name.to_ascii_lowercase();
    let (start, rest) = lower.split_once('(').unwrap_or((lower.as_str(), ")"));
    let (modifiers, end) = rest.split_once(')').ok_or_else(unsupported)?;
    let modifiers: Vec<i64> =
        modifiers.split(',').filter_map(|it| it.trim().parse().ok()).collect();
    let builtin = builtin(&[start, end].concat());
    let ty = builtin.or_else(|| schema.types.get(name).copied()).unwrap_or(Type::Opaque);

    let value = match value.expr {
        Expr::Const(Datum::Null) => return Ok(Typed::constant(Datum::Null, ty)),
        Expr::Const(Datum::Text(ref text)) if is_literal => {
            Typed::constant(Datum::parse(ty, text).map_err(|_| unsupported())?, ty)
        }
        // A cast to an enum or a domain checks its values.
        _ if builtin.is_none() => return Err(unsupported()),
        _ => cast(schema, value, ty)?,
    };
    match (ty, &modifiers[..]) {
        (_, []) => Ok(value),
        (Type::Numeric, &[precision, scale]) => {
            Ok(Typed::call(Function::Fit(precision, scale), [value], ty))
        }
        (Type::Text, &[length]) => Ok(Typed::call(Function::Cut(length as usize), [value], ty)),
        _ => Err(unsupported()),
    }
}

fn builtin(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Bool,
        "smallint" => Type::Int(16),
        "integer" => Type::Int(32),
        "bigint" => Type::Int(64),
        "numeric" => Type::Numeric,
        "real" => Type::Real,
        "double precision" => Type::Double,
        "text" | "character varying" => Type::Text,
        "bpchar" | "character" => Type::Char,
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        "timestamp without time zone" => Type::Timestamp,
        "timestamp with time zone" => Type::Timestamptz,
        "json" => Type::Json,
        "jsonb" => Type::Jsonb,
        _ => return None,
    })
}

pub fn cast(schema: &Schema, mut value: Typed, to: Type) -> Result<Typed> {
    use Type::*;
    let from = value.ty;
    let what = || format!("a cast from {} to {}", type_name(from), type_name(to));
    match (from, to) {
        _ if from == to => return Ok(value),
        // These change no value.
        (Int(narrow), Int(wide)) if narrow < wide => return Ok(Typed { ty: to, ..value }),
        (Real, Double) | (Uuid | Enum | Json, Text) => return Ok(Typed { ty: to, ..value }),

        (Text, Int(_) | Numeric) if schema.server_version >= 160_000 => {
            value = Typed::call(Function::PlainNumeral, [value], from);
        }
        (Jsonb, Bool | Int(_) | Numeric | Real | Double) if schema.server_version >= 180_000 => {
            let null = Typed::constant(Datum::Jsonb("null".into()), from);
            value = Typed::call(Function::NullIf, [value, null], from);
        }
        (Int(_) | Numeric | Real | Double | Text | Jsonb, Int(_) | Numeric | Real | Double)
        | (Int(_) | Text | Jsonb, Bool)
        | (Bool, Int(_))
        | (Bool | Int(_) | Numeric | Char | Jsonb, Text)
        | (Text, Char | Uuid)
        | (Jsonb, Json)
        | (Date, Timestamp)
        | (Timestamp, Date) => {}

        (Date | Timestamp, Timestamptz) | (Timestamptz, Date | Timestamp) => {
            return Err(Refusal::session_zone(what()));
        }
        (Real | Double | Date | Timestamp | Timestamptz, Text)
        | (Text, Date | Timestamp | Timestamptz) => {
            let what = format!("{}, which depends on the session's settings", what());
            return Err(Refusal::uses(what)
                .with_fix("Select the value as it is, and convert it in the app."));
        }
        _ => return Err(Refusal::uses(what())),
    }
    let cast = Typed::call(Function::Cast { from, to }, [value], to);
    // A constant stays one, so that it can tell the branches of a union apart.
    let folded = cast.expr.columns().is_empty().then(|| cast.expr.eval(&[]).ok()).flatten();
    Ok(Typed { expr: folded.map_or(cast.expr, Expr::Const), ty: to, collation: cast.collation })
}

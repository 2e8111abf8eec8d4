//! Reading values from text, and casts between types.

use std::num::IntErrorKind;

use num_bigint::BigUint;

use super::arithmetic::{integer, narrow};
use super::{Datum, Numeric, Raise, Type, instant};

impl Datum {
    /// Reads text as Postgres does. Dates and `jsonb` must be as it prints them.
    pub(crate) fn parse(ty: Type, text: &str) -> Result<Self, Raise> {
        let trimmed = text.trim_matches(is_space);
        match ty {
            Type::Bool => parse_bool(trimmed).map(Self::Bool).ok_or(Raise::InvalidInput),
            Type::Int(_) => match trimmed.parse::<i128>() {
                Ok(value) => integer(ty, value),
                Err(error) => Err(match error.kind() {
                    IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => Raise::OutOfRange,
                    _ => Raise::InvalidInput,
                }),
            },
            Type::Numeric => Numeric::parse(trimmed).map(Self::Numeric),
            Type::Real | Type::Double => parse_float(ty, trimmed).map(Self::float),
            Type::Uuid => Ok(Self::Text(parse_uuid(text).ok_or(Raise::InvalidInput)?.into())),
            Type::Date | Type::Timestamp | Type::Timestamptz => {
                instant::parse(text).map(Self::Instant).ok_or(Raise::InvalidInput)
            }
            Type::Char => Ok(Self::Char(text.into())),
            Type::Jsonb => Ok(Self::Jsonb(text.into())),
            Type::Text | Type::Enum | Type::Json | Type::Opaque => Ok(Self::Text(text.into())),
        }
    }

    /// Casts a value that is not null. The compiler allows only the pairs of types that are exact.
    pub(crate) fn cast(&self, from: Type, to: Type) -> Result<Self, Raise> {
        match (self, to) {
            (Self::Bool(flag), Type::Text) => Ok(Self::Text(flag.to_string().into())),
            (Self::Bool(flag), _) => Ok(Self::Int(i64::from(*flag))),
            (Self::Int(value), Type::Bool) => Ok(Self::Bool(*value != 0)),
            (Self::Int(value), Type::Int(_)) => integer(to, (*value).into()),
            (Self::Int(value), Type::Numeric) => Ok(Self::Numeric((*value).into())),
            (Self::Numeric(numeric), Type::Int(_)) => integer(to, numeric.to_integer()?.into()),
            (Self::Float(bits), _) => cast_float(f64::from_bits(*bits), from, to),
            (Self::Instant(at), Type::Date) => {
                instant::map(*at, to, |at| at - at.rem_euclid(instant::DAY)).map(Self::Instant)
            }
            (Self::Instant(at), _) => instant::map(*at, to, |at| at).map(Self::Instant),
            (Self::Char(text), Type::Text) => Ok(Self::Text(text.trim_end_matches(' ').into())),
            (Self::Jsonb(json), Type::Bool) => {
                json.parse().map(Self::Bool).map_err(|_| Raise::InvalidInput)
            }
            (Self::Jsonb(json), Type::Int(_)) => {
                Self::parse(Type::Numeric, json)?.cast(Type::Numeric, to)
            }
            _ => Self::parse(to, &self.print(from)?.unwrap_or_default()),
        }
    }
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

fn cast_float(number: f64, from: Type, to: Type) -> Result<Datum, Raise> {
    match to {
        Type::Int(_) if number.is_nan() => Err(Raise::OutOfRange),
        Type::Int(_) => integer(to, number.round_ties_even() as i128),
        Type::Numeric => {
            // Postgres keeps the digits that the type is sure of, without trailing zeros.
            let text = format!("{number:.*e}", if from == Type::Real { 5 } else { 14 });
            let (mantissa, exponent) = text.split_at(text.find('e').unwrap_or(text.len()));
            Datum::parse(to, &[mantissa.trim_end_matches('0'), exponent].concat())
        }
        _ => {
            let narrowed = narrow(to, number);
            let is_lost = narrowed != number && (narrowed.is_infinite() || narrowed == 0.0);
            if is_lost { Err(Raise::OutOfRange) } else { Ok(Datum::float(narrowed)) }
        }
    }
}

fn parse_float(ty: Type, text: &str) -> Result<f64, Raise> {
    let parsed = if ty == Type::Real { text.parse::<f32>().map(f64::from) } else { text.parse() };
    let number = parsed.map_err(|_| Raise::InvalidInput)?;
    let mut mantissa = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_lost =
        (number.is_infinite() || number == 0.0) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    if is_lost { Err(Raise::OutOfRange) } else { Ok(number) }
}

fn parse_bool(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let abbreviates = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    let is_true = abbreviates(["true", "yes", "on", "1"]);
    (is_true != abbreviates(["false", "no", "off", "0"])).then_some(is_true)
}

/// A UUID may be in braces, and have a hyphen after any four digits.
fn parse_uuid(text: &str) -> Option<String> {
    let bare = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text);
    let is_group = |group: &str| {
        !group.is_empty()
            && group.len().is_multiple_of(4)
            && group.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let mut digits = bare.replace('-', "").to_ascii_lowercase();
    if digits.len() != 32 || !bare.split('-').all(is_group) {
        return None;
    }
    [20, 16, 12, 8].into_iter().for_each(|at| digits.insert(at, '-'));
    Some(digits)
}

/// Rewrites the numerals that Postgres reads since version 16, such as `1_000` and `0xff`, in plain
/// decimal digits. Any other text stays as it is.
pub fn plain_numeral(text: &str) -> String {
    const MAX_DIGITS: usize = 4096;
    let trimmed = text.trim_matches(is_space).to_ascii_lowercase();
    let (sign, unsigned) = trimmed.split_at(usize::from(trimmed.starts_with(['+', '-'])));
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (10, unsigned),
    };
    let is_digit = |character: char| character.is_digit(radix);
    let separates = |(at, _): (usize, &str)| {
        (digits[..at].ends_with(is_digit) || at == 0 && radix != 10)
            && digits[at + 1..].starts_with(is_digit)
    };
    let plain = digits.replace('_', "");
    let decimal = match radix {
        _ if !digits.match_indices('_').all(separates) => None,
        10 => Some(plain),
        _ if plain.len() > MAX_DIGITS || !plain.chars().all(is_digit) => None,
        _ => BigUint::parse_bytes(plain.as_bytes(), radix).map(|number| number.to_string()),
    };
    decimal.map_or_else(|| text.to_owned(), |decimal| format!("{sign}{decimal}"))
}

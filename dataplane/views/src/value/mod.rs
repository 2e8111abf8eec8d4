//! Values exactly as Postgres has them. The replica's own are rounded for clients.

mod arithmetic;
mod cast;
pub mod codec;
pub mod instant;
pub mod json;
mod numeric;

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use syncline_query::Value;

pub use arithmetic::Operator;
pub use cast::plain_numeral;
pub use numeric::Numeric;

/// A type of Postgres. A domain has the type beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    /// An integer of this many bits.
    Int(u32),
    Numeric,
    Real,
    Double,
    Text,
    /// `character(n)`, whose trailing spaces mean nothing.
    Char,
    Uuid,
    Enum,
    Date,
    Timestamp,
    Timestamptz,
    Json,
    Jsonb,
    /// Any other. Its values can be selected and tested for null.
    Opaque,
}

impl Type {
    /// Whether values that Postgres holds equal may print differently, as 1.0 and 1.00 do.
    pub(crate) fn is_loose(self) -> bool {
        matches!(self, Self::Numeric | Self::Real | Self::Double | Self::Char | Self::Jsonb)
    }
}

/// An error that Postgres raises for some values. It never holds the value.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum Raise {
    #[error("a division by zero")]
    DivisionByZero,
    #[error("a value that is out of range for its type")]
    OutOfRange,
    #[error("a value that is not valid for its use, such as text that is cast and is no integer")]
    InvalidInput,
    #[error("a value that is too large or too deeply nested to work with")]
    TooLarge,
}

impl Raise {
    const ALL: [Self; 4] =
        [Self::DivisionByZero, Self::OutOfRange, Self::InvalidInput, Self::TooLarge];
}

/// One value. The derived comparisons tell representations apart; [`Self::compare`] is SQL's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    Null,
    Bool(bool),
    Int(i64),
    Numeric(Numeric),
    /// The bits of a double.
    Float(u64),
    /// A date or a timestamp; see [`instant`].
    Instant(i128),
    /// Also a UUID, an enum's label, `json`, or an opaque value.
    Text(Arc<str>),
    Char(Arc<str>),
    Jsonb(Arc<str>),
    /// A subquery's column whose expression raised. As in Postgres, that counts only if it is used.
    Raised(Raise),
}

pub type Tuple = Vec<Datum>;

impl Datum {
    /// Reads a stored value, which is Postgres's text unless it is a boolean or an integer.
    pub fn read(ty: Type, value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Number(integer) => Self::Int(integer as i64),
            Value::BigInt(integer) => Self::Int(integer),
            Value::Text(text) | Value::Json(text) => {
                Self::parse(ty, text).unwrap_or_else(Self::Raised)
            }
            Value::Oversized(_) => Self::Raised(Raise::TooLarge),
        }
    }

    /// Text that Postgres reads as this value, or `None` for null.
    pub(crate) fn print(&self, ty: Type) -> Result<Option<String>, Raise> {
        Ok(Some(match self {
            Self::Null => return Ok(None),
            Self::Raised(raise) => return Err(*raise),
            Self::Bool(flag) => if *flag { "t" } else { "f" }.to_owned(),
            Self::Int(integer) => integer.to_string(),
            Self::Numeric(numeric) => numeric.to_string(),
            Self::Float(bits) if ty == Type::Real => format!("{:e}", f64::from_bits(*bits) as f32),
            Self::Float(bits) => format!("{:e}", f64::from_bits(*bits)),
            Self::Instant(us) => instant::print(*us),
            Self::Text(text) | Self::Char(text) | Self::Jsonb(text) => text.to_string(),
        }))
    }

    pub(crate) fn float(number: f64) -> Self {
        Self::Float(if number.is_nan() { f64::NAN } else { number }.to_bits())
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether it is of a type that [`Type::is_loose`].
    pub(crate) fn is_loose(&self) -> bool {
        matches!(self, Self::Numeric(_) | Self::Float(_) | Self::Char(_) | Self::Jsonb(_))
    }

    pub(crate) fn as_text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Char(text) | Self::Jsonb(text) => text,
            _ => "",
        }
    }

    pub(crate) fn as_int(&self) -> i64 {
        if let Self::Int(integer) = self { *integer } else { 0 }
    }

    /// Compares two values of one type, with text in the order of its bytes.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        if self.is_loose() {
            codec::sort_key(self).cmp(&codec::sort_key(other))
        } else {
            self.cmp(other)
        }
    }
}

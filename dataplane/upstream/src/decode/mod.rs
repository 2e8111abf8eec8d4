//! From the text that Postgres prints to the values that clients see. The first copy and the
//! stream both come through here, so equal rows get equal values.

mod array;
mod copy;
mod json;
#[cfg(test)]
mod tests;
mod types;

use syncline_query::{Value, datetime};

pub use copy::{CopyRow, CopySplitter};
pub use types::PgType;
use types::Scalar;

/// The most scratch memory that is kept after a huge value.
const KEPT_SCRATCH_BYTES: usize = 1 << 20;
/// Only the size of a larger value is kept, because a row is held in memory several times.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// Postgres never prints such text for this type. It says what was expected, never what was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Postgres sent text that is not a valid {0}")]
pub struct ValueError(&'static str);

/// Reuse it, and converting allocates nothing.
#[derive(Default)]
pub struct Converter {
    scratch: Vec<u8>,
}

impl Converter {
    pub fn convert<'a>(&'a mut self, ty: PgType, text: &'a str) -> Result<Value<'a>, ValueError> {
        if text.len() > MAX_VALUE_BYTES {
            return Ok(Value::Oversized(text.len().try_into().unwrap_or(u32::MAX)));
        }
        let value = if ty.array_depth == 0 && ty.scalar != Scalar::Json {
            plain(ty.scalar, text)
        } else {
            self.scratch.clear();
            self.scratch.shrink_to(KEPT_SCRATCH_BYTES);
            match ty.array_depth {
                0 => json::convert(text, &mut self.scratch),
                _ => array::convert(ty, text, &mut self.scratch),
            }
        };
        value.ok_or_else(|| ValueError(ty.describe()))
    }
}

/// Converts what needs no scratch memory. JSON is taken whole, as inside an array.
fn plain(scalar: Scalar, text: &str) -> Option<Value<'_>> {
    match scalar {
        Scalar::Text | Scalar::Raw => Some(Value::Text(text)),
        Scalar::Integer => text.parse().ok().map(Value::integer),
        Scalar::Float => text.parse().ok().map(Value::number),
        Scalar::Bool => matches!(text, "t" | "f").then(|| Value::Bool(text == "t")),
        Scalar::Instant => datetime::instant_ms(text).map(Value::number),
        Scalar::Time => datetime::time_of_day_ms(text).map(Value::integer),
        Scalar::Json => json::is_valid(text).then_some(Value::Json(text)),
    }
}

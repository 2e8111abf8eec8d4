//! The arithmetic operators, with Postgres's checks on their results.

use super::{Datum, Raise, Type, instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    /// Applies it to two values that are not null, for a result of type `ty`.
    pub(crate) fn apply(self, ty: Type, a: &Datum, b: &Datum) -> Result<Datum, Raise> {
        match (a, b) {
            (Datum::Int(a), Datum::Int(b)) => integer(ty, self.on_integers(*a, *b)?),
            (Datum::Numeric(a), Datum::Numeric(b)) => a.apply(self, b).map(Datum::Numeric),
            (Datum::Float(a), Datum::Float(b)) => {
                self.on_checked_floats(ty, f64::from_bits(*a), f64::from_bits(*b))
            }
            // Days are added to a date, and microseconds to a timestamp.
            (Datum::Instant(at), Datum::Int(span)) => {
                let unit = if ty == Type::Date { instant::DAY } else { 1 };
                let span = self.on_integers(0, *span)? * unit;
                instant::map(*at, ty, |at| at + span).map(Datum::Instant)
            }
            (Datum::Instant(a), Datum::Instant(b))
                if [*a, *b].map(instant::is_finite) == [true; 2] =>
            {
                integer(ty, (a - b) / instant::DAY)
            }
            _ => Err(Raise::OutOfRange),
        }
    }

    pub(super) fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        }
    }

    fn on_integers(self, a: i64, b: i64) -> Result<i128, Raise> {
        let (a, b) = (i128::from(a), i128::from(b));
        match self {
            Self::Add => Ok(a + b),
            Self::Subtract => Ok(a - b),
            Self::Multiply => Ok(a * b),
            Self::Divide => a.checked_div(b).ok_or(Raise::DivisionByZero),
            Self::Remainder => a.checked_rem(b).ok_or(Raise::DivisionByZero),
        }
    }

    fn on_checked_floats(self, ty: Type, a: f64, b: f64) -> Result<Datum, Raise> {
        if self == Self::Divide && b == 0.0 && !a.is_nan() {
            return Err(Raise::DivisionByZero);
        }
        let result = narrow(ty, self.on_floats(a, b));
        let are_finite = a.is_finite() && b.is_finite();
        let scales = matches!(self, Self::Multiply | Self::Divide);
        let underflows = scales && result == 0.0 && a != 0.0 && b != 0.0;
        if are_finite && (result.is_infinite() || underflows) {
            return Err(Raise::OutOfRange);
        }
        Ok(Datum::float(result))
    }
}

/// Rounds a double to the precision of a floating-point type.
pub(super) fn narrow(ty: Type, number: f64) -> f64 {
    if ty == Type::Real { f64::from(number as f32) } else { number }
}

/// A value of an integer type, if it fits.
pub(super) fn integer(ty: Type, value: i128) -> Result<Datum, Raise> {
    let bound = 1_i128 << (if let Type::Int(bits) = ty { bits } else { 64 } - 1);
    if (-bound..bound).contains(&value) {
        Ok(Datum::Int(value as i64))
    } else {
        Err(Raise::OutOfRange)
    }
}

impl Datum {
    /// The negative of a number of type `ty`.
    pub(crate) fn negated(&self, ty: Type) -> Result<Self, Raise> {
        match self {
            Self::Int(value) => integer(ty, -i128::from(*value)),
            Self::Numeric(numeric) => Ok(Self::Numeric(numeric.negated())),
            Self::Float(bits) => Ok(Self::float(-f64::from_bits(*bits))),
            other => Ok(other.clone()),
        }
    }

    pub(crate) fn is_negative(&self) -> bool {
        match self {
            Self::Int(value) => *value < 0,
            Self::Numeric(numeric) => numeric.signum() < 0.0,
            Self::Float(bits) => f64::from_bits(*bits).is_sign_negative(),
            _ => false,
        }
    }
}

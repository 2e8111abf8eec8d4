//! Postgres's `numeric`, including the scale that it gives each result.

use std::fmt;

use num_bigint::{BigInt, Sign};

use super::{Operator, Raise};

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: u32 = 16_383;
/// A quotient has at least this many significant digits, and at most this scale.
const QUOTIENT_DIGITS: i64 = 16;
const MAX_QUOTIENT_SCALE: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Numeric {
    NegativeInfinity,
    /// `units` divided by ten to the power of `scale`.
    Finite {
        units: BigInt,
        scale: u32,
    },
    Infinity,
    NaN,
}

impl From<i64> for Numeric {
    fn from(integer: i64) -> Self {
        Self::Finite { units: integer.into(), scale: 0 }
    }
}

impl Numeric {
    pub fn parse(text: &str) -> Result<Self, Raise> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let is_negative = text.starts_with('-');
        if text.eq_ignore_ascii_case("nan") {
            return Ok(Self::NaN);
        }
        if ["inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
            return Ok(if is_negative { Self::NegativeInfinity } else { Self::Infinity });
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let exponent: i32 = exponent.parse().map_err(|_| Raise::InvalidInput)?;
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Raise::InvalidInput);
        }
        let scale = fraction.len() as i64 - i64::from(exponent);
        let significant = digits.trim_start_matches('0').len() as i64;
        if scale > i64::from(MAX_SCALE) || significant - scale > MAX_WHOLE_DIGITS {
            return Err(Raise::OutOfRange);
        }
        let units: BigInt = digits.parse().map_err(|_| Raise::InvalidInput)?;
        Ok(Self::scaled(if is_negative { -units } else { units }, scale))
    }

    /// Rounds half away from zero, to a number of decimal places that may be negative.
    pub fn round(&self, places: i64) -> Self {
        let Self::Finite { units, scale } = self else { return self.clone() };
        let places = places.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE.into());
        Self::scaled(shift(units, places - i64::from(*scale)), places)
    }

    /// The value as a `numeric(precision, scale)`.
    pub fn fit(&self, precision: i64, scale: i64) -> Result<Self, Raise> {
        let rounded = self.round(scale);
        let fits = match rounded.scientific() {
            Some((digits, whole)) => digits.is_empty() || whole <= precision - scale,
            None => rounded == Self::NaN,
        };
        if fits { Ok(rounded) } else { Err(Raise::OutOfRange) }
    }

    pub fn to_integer(&self) -> Result<i64, Raise> {
        let Self::Finite { units, .. } = self.round(0) else { return Err(Raise::OutOfRange) };
        i64::try_from(&units).map_err(|_| Raise::OutOfRange)
    }

    pub fn negated(&self) -> Self {
        match self {
            Self::Finite { units, scale } => Self::Finite { units: -units, scale: *scale },
            other => Self::of_special(-other.signum()),
        }
    }

    pub fn apply(&self, operator: Operator, other: &Self) -> Result<Self, Raise> {
        let divides = matches!(operator, Operator::Divide | Operator::Remainder);
        if divides && other.signum() == 0.0 && *self != Self::NaN {
            return Err(Raise::DivisionByZero);
        }
        if operator == Operator::Remainder && self.signum().is_finite() && other.is_infinite() {
            return Ok(self.clone());
        }
        let result = self.apply_unchecked(operator, other);
        let Self::Finite { units, scale } = &result else { return Ok(result) };
        // Every digit takes over three bits, so most results need no counting.
        let may_overflow = units.bits() as i64 > 3 * MAX_WHOLE_DIGITS;
        if may_overflow && result.scientific().is_some_and(|it| it.1 > MAX_WHOLE_DIGITS) {
            return Err(Raise::OutOfRange);
        }
        Ok(if *scale > MAX_SCALE { result.round(MAX_SCALE.into()) } else { result })
    }

    /// Like [`Self::apply`], with no limit on size. A divisor must not be zero.
    pub fn apply_unchecked(&self, operator: Operator, other: &Self) -> Self {
        let (Self::Finite { units: a, scale: a_scale }, Self::Finite { units: b, scale: b_scale }) =
            (self, other)
        else {
            return Self::of_special(operator.on_floats(self.signum(), other.signum()));
        };
        let (a_scale, b_scale) = (i64::from(*a_scale), i64::from(*b_scale));
        let scale = a_scale.max(b_scale);
        let aligned = || (shift(a, scale - a_scale), shift(b, scale - b_scale));
        match operator {
            Operator::Multiply => Self::scaled(a * b, a_scale + b_scale),
            Operator::Divide => {
                let ((a_weight, a_first), (b_weight, b_first)) = (self.lead(), other.lead());
                let weight = a_weight - b_weight - i64::from(a_first <= b_first);
                let places = (QUOTIENT_DIGITS - 4 * weight).max(scale).min(MAX_QUOTIENT_SCALE);
                let (a, b) = aligned();
                Self::scaled(divide_rounding(&shift(&a, places), &b), places)
            }
            Operator::Add | Operator::Subtract | Operator::Remainder => {
                let units = match (operator, aligned()) {
                    (Operator::Add, (a, b)) => a + b,
                    (Operator::Subtract, (a, b)) => a - b,
                    (_, (a, b)) => a % b,
                };
                Self::scaled(units, scale)
            }
        }
    }

    /// -1, 0 or 1 if it is finite, and otherwise itself as a double.
    pub fn signum(&self) -> f64 {
        match self {
            Self::NegativeInfinity => f64::NEG_INFINITY,
            Self::Finite { units, .. } => match units.sign() {
                Sign::Minus => -1.0,
                Sign::NoSign => 0.0,
                Sign::Plus => 1.0,
            },
            Self::Infinity => f64::INFINITY,
            Self::NaN => f64::NAN,
        }
    }

    /// Its significant digits, and how many places after the first of them the point is.
    pub fn scientific(&self) -> Option<(String, i64)> {
        let Self::Finite { units, scale } = self else { return None };
        let digits = units.magnitude().to_string();
        let whole = digits.len() as i64 - i64::from(*scale);
        Some((digits.trim_end_matches('0').to_owned(), whole))
    }

    fn is_infinite(&self) -> bool {
        self.signum().is_infinite()
    }

    /// The position and value of its first digit in base 10,000, in which Postgres computes.
    fn lead(&self) -> (i64, u32) {
        let Some((digits, whole)) = self.scientific().filter(|it| !it.0.is_empty()) else {
            return (0, 0);
        };
        let (weight, length) = ((whole - 1).div_euclid(4), (whole - 1).rem_euclid(4) + 1);
        let first = digits.bytes().chain(std::iter::repeat(b'0')).take(length as usize);
        (weight, first.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    fn scaled(units: BigInt, scale: i64) -> Self {
        match u32::try_from(scale) {
            Ok(scale) => Self::Finite { units, scale },
            Err(_) => Self::Finite { units: shift(&units, -scale), scale: 0 },
        }
    }

    /// The result of an operation on a value that is not finite. Zero is the only finite one.
    fn of_special(result: f64) -> Self {
        match result {
            f64::INFINITY => Self::Infinity,
            f64::NEG_INFINITY => Self::NegativeInfinity,
            _ if result.is_nan() => Self::NaN,
            _ => 0.into(),
        }
    }
}

/// Multiplies by a power of ten, and rounds if that is negative.
fn shift(units: &BigInt, places: i64) -> BigInt {
    let power = || BigInt::from(10).pow(places.unsigned_abs() as u32);
    match places {
        0 => units.clone(),
        1.. => units * power(),
        _ => divide_rounding(units, &power()),
    }
}

fn divide_rounding(a: &BigInt, b: &BigInt) -> BigInt {
    let magnitude = (a.magnitude() * 2_u32 + b.magnitude()) / (b.magnitude() * 2_u32);
    BigInt::from_biguint(a.sign() * b.sign(), magnitude)
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (units, scale) = match self {
            Self::NegativeInfinity => return f.write_str("-Infinity"),
            Self::Infinity => return f.write_str("Infinity"),
            Self::NaN => return f.write_str("NaN"),
            Self::Finite { units, scale: 0 } => return write!(f, "{units}"),
            Self::Finite { units, scale } => (units, *scale as usize),
        };
        let digits = units.magnitude().to_string();
        let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        write!(f, "{}{whole}.{fraction}", if units.sign() == Sign::Minus { "-" } else { "" })
    }
}

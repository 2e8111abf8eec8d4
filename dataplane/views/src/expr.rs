//! Scalar expressions over the columns of a row, and their evaluation.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use syncline_query::Pattern;

use crate::value::instant::{self, Unit, Zone};
use crate::value::{Datum, Operator, Raise, Type, json, plain_numeral};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Column(usize),
    Const(Datum),
    Call(Function, Vec<Expr>),
}

/// Holds if two values compare as `order`, or else if they do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub order: Ordering,
    pub is_negated: bool,
}

impl Comparison {
    pub const EQUAL: Self = Self { order: Ordering::Equal, is_negated: false };

    pub fn is_equality(self) -> bool {
        self.order == Ordering::Equal
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    And,
    Or,
    /// Takes pairs of a condition and its result, and then the result if none holds.
    Case,
    Coalesce,
    NullIf,
    IsNull,
    IsDistinct,
    /// `GREATEST` or `LEAST`.
    Extreme(Ordering),
    /// Joins the arguments that are not null.
    ConcatPresent,

    // These are strict: they are null if any argument is.
    Not,
    Compare(Comparison),
    Arithmetic(Operator, Type),
    Negate(Type),
    Abs(Type),
    Round,
    Cast {
        from: Type,
        to: Type,
    },
    /// The cast to `numeric(precision, scale)`.
    Fit(i64, i64),
    /// The cast to `varchar(length)`.
    Cut(usize),
    PlainNumeral,
    Concat,
    Length,
    AsciiLower,
    AsciiUpper,
    Like(Pattern),
    /// `->`, or `#>` if it follows a path. It returns a value of this type.
    Extract {
        is_path: bool,
        ty: Type,
    },
    JsonContains,
    JsonHas,
    JsonType,
    JsonLength,
    Truncate(Unit, Zone),
    ToLocal(Zone),
    FromLocal(Zone),
}

impl Function {
    pub fn is_strict(&self) -> bool {
        use Function::*;
        !matches!(
            self,
            And | Or | Case | Coalesce | NullIf | IsNull | IsDistinct | Extreme(_) | ConcatPresent
        )
    }

    /// Applies a function that needs all of its arguments.
    fn apply(&self, args: &[Datum]) -> Result<Datum, Raise> {
        let [a, b] = [0, 1].map(|at| args.get(at).unwrap_or(&Datum::Null));
        let text = |text: &str| Datum::Text(text.into());
        let is_same = || a.is_null() == b.is_null() && a.compare(b).is_eq();
        let shift = |change: &dyn Fn(i128) -> i128| match a {
            Datum::Instant(at) => instant::map(*at, Type::Timestamp, change).map(Datum::Instant),
            _ => Ok(Datum::Null),
        };
        Ok(match (self, a) {
            (Self::NullIf, _) if is_same() => Datum::Null,
            (Self::IsNull, _) => Datum::Bool(a.is_null()),
            (Self::IsDistinct, _) => Datum::Bool(!is_same()),
            (Self::Extreme(order), _) => {
                let present = args.iter().filter(|arg| !arg.is_null());
                let best = present.reduce(|a, b| if b.compare(a) == *order { b } else { a });
                best.cloned().unwrap_or(Datum::Null)
            }
            (Self::Concat | Self::ConcatPresent, _) => {
                text(&String::from_iter(args.iter().map(Datum::as_text)))
            }
            (Self::Not, _) => Datum::Bool(*a == Datum::Bool(false)),
            (Self::Compare(how), _) => Datum::Bool((a.compare(b) == how.order) != how.is_negated),
            (Self::Arithmetic(operator, ty), _) => operator.apply(*ty, a, b)?,
            (Self::Negate(ty), _) => a.negated(*ty)?,
            (Self::Abs(ty), _) if a.is_negative() => a.negated(*ty)?,
            (Self::Round, Datum::Numeric(numeric)) => Datum::Numeric(numeric.round(b.as_int())),
            (Self::Round, Datum::Float(bits)) => {
                Datum::float(f64::from_bits(*bits).round_ties_even())
            }
            (Self::Cast { from, to }, _) => a.cast(*from, *to)?,
            (Self::Fit(precision, scale), Datum::Numeric(numeric)) => {
                Datum::Numeric(numeric.fit(*precision, *scale)?)
            }
            (Self::Cut(length), _) => text(&String::from_iter(a.as_text().chars().take(*length))),
            (Self::PlainNumeral, _) => text(&plain_numeral(a.as_text())),
            (Self::Length, _) => Datum::Int(a.as_text().chars().count() as i64),
            (Self::AsciiLower, _) => text(&a.as_text().to_ascii_lowercase()),
            (Self::AsciiUpper, _) => text(&a.as_text().to_ascii_uppercase()),
            (Self::Like(pattern), _) => Datum::Bool(pattern.matches(a.as_text())),
            (Self::Extract { is_path, ty }, _) => {
                match if *is_path { json::path(a, &args[1..])? } else { json::member(a, b)? } {
                    None => Datum::Null,
                    Some(found) if *ty == Type::Text => json::to_text(found)?,
                    Some(found) => Datum::parse(*ty, found)?,
                }
            }
            (Self::JsonContains, _) => Datum::Bool(json::contains(a.as_text(), b.as_text())?),
            (Self::JsonHas, _) => Datum::Bool(json::has(a.as_text(), b.as_text())?),
            (Self::JsonType, _) => text(json::type_name(a.as_text())),
            (Self::JsonLength, _) => Datum::Int(json::array_length(a.as_text())?),
            (Self::Truncate(unit, zone), _) => shift(&|at| unit.truncate(at, zone))?,
            (Self::ToLocal(zone), _) => shift(&|at| at + zone.offset_at(at))?,
            (Self::FromLocal(zone), _) => shift(&|at| zone.instant_of(at))?,
            // `NULLIF` of different values, and `abs` of one that is not negative.
            _ => a.clone(),
        })
    }
}

impl Expr {
    pub const NULL: Self = Self::Const(Datum::Null);

    pub fn eval(&self, row: &[Datum]) -> Result<Datum, Raise> {
        let (function, args) = match self {
            Self::Const(datum) => return Ok(datum.clone()),
            Self::Column(at) => {
                return match &row[*at] {
                    Datum::Raised(raise) => Err(*raise),
                    datum => Ok(datum.clone()),
                };
            }
            Self::Call(function, args) => (function, args),
        };
        let mut values = args.iter().map(|arg| arg.eval(row));
        match function {
            Function::And => connect(values, false),
            Function::Or => connect(values, true),
            Function::Coalesce => {
                values.find(|it| *it != Ok(Datum::Null)).unwrap_or(Ok(Datum::Null))
            }
            Function::Case => {
                for branch in args.chunks(2) {
                    if branch.len() == 1 || branch[0].eval(row)? == Datum::Bool(true) {
                        return branch[branch.len() - 1].eval(row);
                    }
                }
                Ok(Datum::Null)
            }
            _ => {
                let values: Vec<_> = values.collect::<Result<_, _>>()?;
                if function.is_strict() && values.iter().any(Datum::is_null) {
                    return Ok(Datum::Null);
                }
                function.apply(&values)
            }
        }
    }

    pub fn args(&self) -> &[Self] {
        if let Self::Call(_, args) = self { args } else { &[] }
    }

    /// The columns that it reads.
    pub fn columns(&self) -> BTreeSet<usize> {
        match self {
            Self::Column(at) => BTreeSet::from([*at]),
            _ => columns_of(self.args()),
        }
    }

    /// The same expression over a row that lacks this one's first columns.
    pub fn without_first(&self, count: usize) -> Self {
        match self {
            Self::Column(at) => Self::Column(at - count),
            Self::Const(_) => self.clone(),
            Self::Call(function, args) => Self::Call(
                function.clone(),
                args.iter().map(|it| it.without_first(count)).collect(),
            ),
        }
    }

    /// The conditions that it joins with `AND`.
    pub fn conjuncts(self) -> Vec<Self> {
        match self {
            Self::Call(Function::And, args) => args.into_iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }
}

pub fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    exprs.into_iter().flat_map(Expr::columns).collect()
}

/// Whether a row meets every condition. Postgres may test them in any order, so one that raises
/// counts only if no other rejects the row.
pub fn all_hold(conditions: &[Expr], row: &[Datum]) -> Result<bool, Raise> {
    let mut outcome = Ok(true);
    for condition in conditions {
        match condition.eval(row) {
            Ok(Datum::Bool(true)) => {}
            Ok(_) => return Ok(false),
            Err(raise) => outcome = outcome.and(Err(raise)),
        }
    }
    outcome
}

/// `OR`, which a true operand decides, or `AND`, which a false one does.
fn connect(
    values: impl Iterator<Item = Result<Datum, Raise>>,
    decides: bool,
) -> Result<Datum, Raise> {
    let mut outcome = Ok(Datum::Bool(!decides));
    for value in values {
        match value {
            Ok(Datum::Bool(flag)) if flag == decides => return Ok(Datum::Bool(decides)),
            Ok(Datum::Bool(_)) => {}
            null_or_raise => outcome = outcome.and(null_or_raise),
        }
    }
    outcome
}

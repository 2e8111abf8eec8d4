//! Postgres's operators and functions, for the types on which they can be matched exactly.

use std::cmp::Ordering;

use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};
use syncline_query::Pattern;

use super::aggregates::AggregateCall;
use super::query::parts;
use super::refusal::type_name;
use super::scalar::{Binder, Typed, comparison};
use super::{Collation, Refusal, Result, casts};
use crate::expr::{Expr, Function};
use crate::value::instant::{self, Unit, Zone};
use crate::value::{Datum, Operator, Type};

/// Functions whose result changes while no row does.
const CLOCKS: [&str; 7] = [
    "now",
    "current_date",
    "current_timestamp",
    "localtimestamp",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
];

impl Binder<'_> {
    pub fn binary(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        use BinaryOperator as Sql;
        let a = self.bind(left)?;
        let as_text = matches!(operator, Sql::LongArrow | Sql::HashLongArrow);
        let (is_json, extracted) =
            (matches!(a.ty, Type::Json | Type::Jsonb), if as_text { Type::Text } else { a.ty });
        if is_json && matches!(operator, Sql::HashArrow | Sql::HashLongArrow) {
            let steps =
                self.elements(right)?.ok_or_else(|| Refusal::uses("a JSON path in a column"))?;
            let function = Function::Extract { is_path: true, ty: extracted };
            return Ok(Typed::call(function, [a].into_iter().chain(steps), extracted));
        }
        let b = self.bind(right)?;
        if let Some(how) = comparison(operator) {
            return self.compare(how, a, b);
        }
        match (operator, a.ty, b.ty) {
            (Sql::Plus, ..) => self.arithmetic(Operator::Add, a, b),
            (Sql::Minus, ..) => self.arithmetic(Operator::Subtract, a, b),
            (Sql::Multiply, ..) => self.arithmetic(Operator::Multiply, a, b),
            (Sql::Divide, ..) => self.arithmetic(Operator::Divide, a, b),
            (Sql::Modulo, ..) => self.arithmetic(Operator::Remainder, a, b),
            (Sql::StringConcat, Type::Text, _) | (Sql::StringConcat, _, Type::Text) => {
                let [a, b] = [a, b].map(|value| casts::cast(self.schema, value, Type::Text));
                Ok(Typed::call(Function::Concat, [a?, b?], Type::Text))
            }
            (Sql::Arrow | Sql::LongArrow, ..) if is_json => Ok(Typed::call(
                Function::Extract { is_path: false, ty: extracted },
                [a, b],
                extracted,
            )),
            (Sql::AtArrow, Type::Jsonb, Type::Jsonb) => {
                Ok(Typed::call(Function::JsonContains, [a, b], Type::Bool))
            }
            (Sql::ArrowAt, Type::Jsonb, Type::Jsonb) => {
                Ok(Typed::call(Function::JsonContains, [b, a], Type::Bool))
            }
            (Sql::Question, Type::Jsonb, Type::Text) => {
                Ok(Typed::call(Function::JsonHas, [a, b], Type::Bool))
            }
            (Sql::PGLikeMatch | Sql::PGNotLikeMatch, Type::Text | Type::Char, _) => {
                // A client's `_` stands for half of some characters, and Postgres's for a whole one.
                let pattern = b.literal().and_then(|text| Pattern::new(text, false));
                let pattern = pattern.filter(|pattern| !pattern.is_wild());
                let pattern = pattern
                    .ok_or_else(|| Refusal::uses("LIKE with `_`, or with a pattern that varies"))?;
                let like = Typed::call(Function::Like(pattern), [a], Type::Bool);
                Ok(like.negated_if(*operator == Sql::PGNotLikeMatch))
            }
            (Sql::PGILikeMatch | Sql::PGNotILikeMatch, ..) => {
                Err(Refusal::uses("ILIKE").with_fix("Filter with ILIKE in the Zero query."))
            }
            _ => Err(Refusal::uses(format!("the operator {operator} on {}", type_name(a.ty)))),
        }
    }

    pub fn at_zone(&mut self, value: &ast::Expr, zone: &ast::Expr) -> Result<Typed> {
        let (value, zone) = (self.bind(value)?, named_zone(&self.bind(zone)?)?);
        match value.ty {
            Type::Timestamptz => Ok(Typed::call(Function::ToLocal(zone), [value], Type::Timestamp)),
            Type::Timestamp => {
                Ok(Typed::call(Function::FromLocal(zone), [value], Type::Timestamptz))
            }
            ty => Err(Refusal::uses(format!("AT TIME ZONE on {}", type_name(ty)))),
        }
    }

    pub fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = parts(&call.name).join(".").to_ascii_lowercase();
        if CLOCKS.contains(&name.as_str()) {
            let fix = "Select the timestamp, and compare it with the time in the Zero query.";
            return Err(
                Refusal::uses(format!("{name}, which changes while no row does")).with_fix(fix)
            );
        }
        if call.over.is_some() {
            let fix = "Order the rows in the Zero query, or join to a subquery with GROUP BY.";
            return Err(Refusal::uses(format!("the window function {name}")).with_fix(fix));
        }
        let unknown = || Refusal::uses(format!("the function {name}"));
        let list = match &call.args {
            FunctionArguments::List(list) => list,
            FunctionArguments::Subquery(_) => return Err(Refusal::subquery()),
            FunctionArguments::None => return Err(unknown()),
        };
        let bind = |arg: &FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.bind(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
                Ok(Typed::constant(Datum::Bool(true), Type::Bool))
            }
            _ => Err(unknown()),
        };
        let args: Vec<_> = list.args.iter().map(bind).collect::<Result<_>>()?;

        if let [argument] = &args[..] {
            let filter = call.filter.as_ref().map(|filter| self.bind(filter)).transpose()?;
            let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
            let (argument, filter) = (argument.clone(), filter.map(|filter| filter.expr));
            if let Some(call) =
                AggregateCall::new(self.schema, &name, argument, is_distinct, filter)?
            {
                return Ok(self.aggregate(call));
            }
        }
        self.scalar_function(&name, args)?.ok_or_else(unknown)
    }

    /// Refers to an aggregate's result.
    fn aggregate(&mut self, call: AggregateCall) -> Typed {
        let (ty, known) = (call.ty, self.aggregates.iter().position(|known| *known == call));
        let collation =
            if ty == call.argument.ty { call.argument.collation } else { Collation::Default };
        let at = known.unwrap_or(self.aggregates.len());
        self.aggregates.extend(known.is_none().then_some(call));
        Typed { expr: Expr::Column(self.columns.len() + at), ty, collation }
    }

    fn scalar_function(&self, name: &str, mut args: Vec<Typed>) -> Result<Option<Typed>> {
        let types = Vec::from_iter(args.iter().map(|arg| arg.ty));
        let (function, ty) = match (name, &types[..]) {
            ("coalesce" | "greatest" | "least", _) => {
                let (args, ty) = casts::unify(self.schema, args)?;
                let function = match name {
                    "coalesce" => return Ok(Some(Typed::call(Function::Coalesce, args, ty))),
                    "greatest" => Function::Extreme(Ordering::Greater),
                    _ => Function::Extreme(Ordering::Less),
                };
                let call = Typed::call(function, args, ty);
                return call.check_order(self.schema, name).map(|()| Some(call));
            }
            ("nullif", &[ty, _]) => {
                args = self.comparable(args[0].clone(), args[1].clone())?.into();
                (Function::NullIf, ty)
            }
            ("concat", _) => {
                args = args.into_iter().map(|arg| self.printed(arg)).collect::<Result<_>>()?;
                (Function::ConcatPresent, Type::Text)
            }
            ("abs", &[ty]) if casts::is_number(ty) => (Function::Abs(ty), ty),
            ("round", &[ty @ (Type::Numeric | Type::Double)] | &[ty @ Type::Numeric, _]) => {
                (Function::Round, ty)
            }
            ("length" | "char_length", [Type::Text]) => (Function::Length, Type::Int(32)),
            ("lower" | "upper", [Type::Text]) if !args[0].goes_by_bytes(self.schema) => {
                return Err(Refusal::collation(name));
            }
            ("lower", [Type::Text]) => (Function::AsciiLower, Type::Text),
            ("upper", [Type::Text]) => (Function::AsciiUpper, Type::Text),
            ("jsonb_typeof", [_]) => (Function::JsonType, Type::Text),
            ("jsonb_array_length", [_]) => (Function::JsonLength, Type::Int(32)),
            ("date_trunc", [_, Type::Timestamptz]) => {
                return Err(Refusal::session_zone("date_trunc with no zone"));
            }
            ("date_trunc", &[_, ty @ Type::Timestamp] | &[_, ty @ Type::Timestamptz, _]) => {
                let unit = args[0].literal().and_then(Unit::named);
                let unit = unit.ok_or_else(|| {
                    Refusal::uses("date_trunc with a unit that varies, or is over a year")
                })?;
                let zone = args.get(2).map_or(Ok(Zone::UTC), named_zone)?;
                args = vec![args.swap_remove(1)];
                (Function::Truncate(unit, zone), ty)
            }
            _ => return Ok(None),
        };
        Ok(Some(Typed::call(function, args, ty)))
    }

    /// A value as Postgres prints it, which is not always its cast to text.
    fn printed(&self, value: Typed) -> Result<Typed> {
        match value.ty {
            Type::Char => Ok(value),
            Type::Bool => Ok(Typed::call(
                Function::Cut(1),
                [casts::cast(self.schema, value, Type::Text)?],
                Type::Text,
            )),
            _ => casts::cast(self.schema, value, Type::Text),
        }
    }

    fn arithmetic(&self, operator: Operator, a: Typed, mut b: Typed) -> Result<Typed> {
        let (a_type, b_type) = (a.ty, b.ty);
        let refusal = || {
            Refusal::uses(format!("arithmetic on {} and {}", type_name(a_type), type_name(b_type)))
        };
        let ty = match (a_type, operator, b_type) {
            _ if casts::is_number(a_type) && casts::is_number(b_type) => {
                let [a, b] = self.comparable(a, b)?;
                let ty = a.ty;
                return Ok(Typed::call(Function::Arithmetic(operator, ty), [a, b], ty));
            }
            (Type::Int(_), Operator::Add, Type::Date) => return self.arithmetic(operator, b, a),
            (Type::Date, _, Type::Int(_)) => Type::Date,
            (Type::Date, _, Type::Date) => Type::Int(32),
            (Type::Timestamp | Type::Timestamptz, _, Type::Opaque) => {
                let (days, micros) = b.literal().and_then(interval).ok_or_else(refusal)?;
                if days != 0 && a_type == Type::Timestamptz {
                    return Err(
                        Refusal::session_zone("an interval of days").with_fix("Give it in hours.")
                    );
                }
                let span = i128::from(days) * instant::DAY + micros;
                b = Typed::constant(
                    Datum::Int(span.try_into().map_err(|_| refusal())?),
                    Type::Int(64),
                );
                a_type
            }
            _ => return Err(refusal()),
        };
        Ok(Typed::call(Function::Arithmetic(operator, ty), [a, b], ty))
    }
}

fn named_zone(name: &Typed) -> Result<Zone> {
    name.literal().and_then(Zone::named).ok_or_else(|| {
        Refusal::uses("a time zone that varies, or is an abbreviation or an offset")
            .with_fix("Write 'UTC', or a name such as 'Europe/Paris'.")
    })
}

/// The days and microseconds of an interval as Postgres prints it, if it has no months or years.
fn interval(text: &str) -> Option<(i64, i128)> {
    let (days, clock) = match Vec::from_iter(text.split(' '))[..] {
        [days, "day" | "days"] => (days, "00:00:00"),
        [days, "day" | "days", clock] => (days, clock),
        [clock] => ("0", clock),
        _ => return None,
    };
    let (hours, rest) = clock.trim_start_matches(['+', '-']).split_once(':')?;
    let within_hour = instant::parse(&format!("1970-01-01 00:{rest}"))?;
    let micros = i128::from(hours.parse::<i64>().ok()?) * 3600 * instant::SECOND + within_hour;
    Some((days.parse().ok()?, if clock.starts_with('-') { -micros } else { micros }))
}

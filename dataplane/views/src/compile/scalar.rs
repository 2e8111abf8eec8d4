//! Types an expression, and binds its names to columns.

use std::cmp::Ordering;

use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::aggregates::AggregateCall;
use super::query::parts;
use super::refusal::type_name;
use super::relation::Column;
use super::{Collation, Refusal, Result, Schema, casts};
use crate::expr::{Comparison, Expr, Function};
use crate::value::{Datum, Type};

#[derive(Clone, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
    pub collation: Collation,
}

impl Typed {
    pub fn column(at: usize, column: &Column) -> Self {
        Self { expr: Expr::Column(at), ty: column.ty, collation: column.collation }
    }

    pub fn constant(datum: Datum, ty: Type) -> Self {
        Self { expr: Expr::Const(datum), ty, collation: Collation::Default }
    }

    pub fn call(function: Function, args: impl IntoIterator<Item = Self>, ty: Type) -> Self {
        let (mut exprs, mut collation) = (Vec::new(), Collation::Default);
        for arg in args {
            exprs.push(arg.expr);
            collation = collation.max(arg.collation);
        }
        let collation =
            if matches!(ty, Type::Text | Type::Char) { collation } else { Collation::Default };
        Self { expr: Expr::Call(function, exprs), ty, collation }
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::call(Function::Not, [self], Type::Bool) } else { self }
    }

    /// Its value, if it is constant text.
    pub fn literal(&self) -> Option<&str> {
        if let Expr::Const(Datum::Text(text)) = &self.expr { Some(text) } else { None }
    }

    /// Refuses a use that needs to know which of its values are equal.
    pub fn check_equality(&self, construct: &str) -> Result<()> {
        match self.ty {
            Type::Json | Type::Opaque => {
                Err(Refusal::uses(format!("{construct} on {}", type_name(self.ty))))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a use that needs to know the order of its values.
    pub fn check_order(&self, schema: &Schema, construct: &str) -> Result<()> {
        match self.ty {
            Type::Text | Type::Char if !self.goes_by_bytes(schema) => {
                Err(Refusal::collation(format!("{construct} on text")))
            }
            Type::Enum => Err(Refusal::uses(format!("{construct} on an enum"))
                .with_fix("List the labels with IN, or number them with CASE.")),
            Type::Jsonb => Err(Refusal::uses(format!("{construct} on jsonb"))
                .with_fix("Take the value out with `->>`, and cast it.")),
            _ => self.check_equality(construct),
        }
    }

    pub fn goes_by_bytes(&self, schema: &Schema) -> bool {
        match self.collation {
            Collation::Default => schema.sorts_by_bytes,
            Collation::Bytes | Collation::ExplicitBytes => true,
            Collation::Locale => false,
        }
    }
}

pub struct Binder<'a> {
    pub schema: &'a Schema,
    pub columns: &'a [Column],
    /// The aggregates that have been met. Expressions refer to them as columns after the last.
    pub aggregates: Vec<AggregateCall>,
}

impl<'a> Binder<'a> {
    pub fn new(schema: &'a Schema, columns: &'a [Column]) -> Self {
        Self { schema, columns, aggregates: Vec::new() }
    }

    /// A column of a `SELECT`, with its name.
    pub fn item(&mut self, item: &ast::SelectItem) -> Result<(String, Typed)> {
        let (expr, name) = match item {
            ast::SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            ast::SelectItem::UnnamedExpr(expr) => match expr {
                ast::Expr::Identifier(name) => (expr, Some(name)),
                ast::Expr::CompoundIdentifier(names) => (expr, names.last()),
                _ => (expr, None),
            },
            _ => return Err(Refusal::uses("a whole row as a value")),
        };
        Ok((name.map_or("?column?", |name| &name.value).to_owned(), self.bind(expr)?))
    }

    pub fn bind(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match expr {
            Sql::Nested(inner) => self.bind(inner),
            Sql::Identifier(name) => self.column(None, &name.value),
            Sql::CompoundIdentifier(names) if names.len() == 2 => {
                self.column(Some(&names[0].value), &names[1].value)
            }
            Sql::Value(value) => literal(&value.value),
            Sql::Cast { expr, data_type, .. } => {
                let is_literal = matches!(**expr, Sql::Value(_));
                casts::written(self.schema, self.bind(expr)?, is_literal, &data_type.to_string())
            }
            Sql::Collate { expr, collation } => match parts(collation).concat().as_str() {
                "C" | "POSIX" => {
                    Ok(Typed { collation: Collation::ExplicitBytes, ..self.bind(expr)? })
                }
                _ => Err(Refusal::collation("text")),
            },
            Sql::UnaryOp { op, expr } => self.unary(op, expr),
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.connective(expr, op)
            }
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right),
            Sql::IsNull(tested) | Sql::IsUnknown(tested) => self.null_test(tested, false),
            Sql::IsNotNull(tested) | Sql::IsNotUnknown(tested) => self.null_test(tested, true),
            Sql::IsTrue(tested) => self.truth_test(tested, true, false),
            Sql::IsNotTrue(tested) => self.truth_test(tested, true, true),
            Sql::IsFalse(tested) => self.truth_test(tested, false, false),
            Sql::IsNotFalse(tested) => self.truth_test(tested, false, true),
            Sql::IsDistinctFrom(a, b) => self.distinct_test(a, b, false),
            Sql::IsNotDistinctFrom(a, b) => self.distinct_test(a, b, true),
            Sql::AnyOp { left, compare_op, right, .. } => {
                self.quantified(Function::Or, left, compare_op, right)
            }
            Sql::AllOp { left, compare_op, right } => {
                self.quantified(Function::And, left, compare_op, right)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::AtTimeZone { timestamp, time_zone } => self.at_zone(timestamp, time_zone),
            Sql::Function(call) => self.function(call),
            Sql::Floor { .. } => Err(Refusal::uses("the function floor")),
            Sql::Ceil { .. } => Err(Refusal::uses("the function ceil")),
            Sql::Exists { .. } | Sql::Subquery(_) | Sql::In { .. } => Err(Refusal::subquery()),
            Sql::Extract { .. } => Err(Refusal::uses("EXTRACT").with_fix("Use `date_trunc`.")),
            Sql::Rollup(_) | Sql::Cube(_) | Sql::GroupingSets(_) => {
                Err(Refusal::uses("grouping sets").with_fix("Make a view for each grouping."))
            }
            other => {
                // The rest may hold constants, which could be secrets.
                let text = other.to_string();
                let start = text.split(['(', '[', ' ', '\'']).find(|word| !word.is_empty());
                Err(Refusal::uses(format!(
                    "an unsupported expression, at `{}`",
                    start.unwrap_or_default()
                )))
            }
        }
    }

    pub fn compare(&self, how: Comparison, a: Typed, b: Typed) -> Result<Typed> {
        let pair = self.comparable(a, b)?;
        if !how.is_equality() {
            let decisive = if pair[0].collation > pair[1].collation { &pair[0] } else { &pair[1] };
            decisive.check_order(self.schema, "<, <=, > or >=")?;
        }
        Ok(Typed::call(Function::Compare(how), pair, Type::Bool))
    }

    /// Brings two values to a form in which they can be compared.
    pub fn comparable(&self, a: Typed, b: Typed) -> Result<[Typed; 2]> {
        a.check_equality("a comparison")?;
        // A date is the start of its day, even beyond the range of timestamps.
        if [a.ty, b.ty].iter().all(|ty| matches!(ty, Type::Date | Type::Timestamp)) {
            return Ok([a, b]);
        }
        let ty = match casts::common(a.ty, b.ty)? {
            Type::Real if a.ty != b.ty => Type::Double,
            ty => ty,
        };
        Ok([casts::cast(self.schema, a, ty)?, casts::cast(self.schema, b, ty)?])
    }

    /// The elements of an array that is written out, or `None` for any other.
    pub fn elements(&mut self, array: &ast::Expr) -> Result<Option<Vec<Typed>>> {
        match array {
            ast::Expr::Nested(inner) => self.elements(inner),
            ast::Expr::Array(array) => {
                array.elem.iter().map(|it| self.bind(it).map(Some)).collect()
            }
            ast::Expr::Cast { expr, data_type, .. } => {
                let name = data_type.to_string();
                let Some(element) = name.strip_suffix("[]") else { return Ok(None) };
                let elements = match &**expr {
                    ast::Expr::Value(value) => {
                        literal(&value.value)?.literal().and_then(split_array)
                    }
                    other => self.elements(other)?,
                };
                let is_literal = matches!(**expr, ast::Expr::Value(_));
                let cast = |value| casts::written(self.schema, value, is_literal, element);
                elements.map(|elements| elements.into_iter().map(cast).collect()).transpose()
            }
            _ => Ok(None),
        }
    }

    fn column(&self, qualifier: Option<&str>, name: &str) -> Result<Typed> {
        let is_it = |it: &Column| it.name == name && qualifier.is_none_or(|q| it.qualifier == q);
        let at = self.columns.iter().position(is_it);
        let at =
            at.ok_or_else(|| Refusal::uses(format!("{name}, which is not an ordinary column")))?;
        Ok(Typed::column(at, &self.columns[at]))
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        let operand = self.bind(operand)?;
        let ty = operand.ty;
        match operator {
            UnaryOperator::Not => Ok(operand.negated_if(true)),
            UnaryOperator::Plus if casts::is_number(ty) => Ok(operand),
            UnaryOperator::Minus if casts::is_number(ty) => {
                Ok(Typed::call(Function::Negate(ty), [operand], ty))
            }
            _ => Err(Refusal::uses(format!("the operator {operator} on {}", type_name(ty)))),
        }
    }

    /// A chain of `AND` or of `OR`, which may be long.
    fn connective(&mut self, mut chain: &ast::Expr, operator: &BinaryOperator) -> Result<Typed> {
        let mut operands = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = chain
            && op == operator
        {
            operands.push(self.bind(right)?);
            chain = left;
        }
        operands.push(self.bind(chain)?);
        let function = if *operator == BinaryOperator::And { Function::And } else { Function::Or };
        Ok(Typed::call(function, operands.into_iter().rev(), Type::Bool))
    }

    fn null_test(&mut self, tested: &ast::Expr, is_negated: bool) -> Result<Typed> {
        Ok(Typed::call(Function::IsNull, [self.bind(tested)?], Type::Bool).negated_if(is_negated))
    }

    fn truth_test(&mut self, tested: &ast::Expr, truth: bool, is_negated: bool) -> Result<Typed> {
        let pair = [self.bind(tested)?, Typed::constant(Datum::Bool(truth), Type::Bool)];
        Ok(Typed::call(Function::IsDistinct, pair, Type::Bool).negated_if(!is_negated))
    }

    fn distinct_test(&mut self, a: &ast::Expr, b: &ast::Expr, is_negated: bool) -> Result<Typed> {
        let (a, b) = (self.bind(a)?, self.bind(b)?);
        Ok(Typed::call(Function::IsDistinct, self.comparable(a, b)?, Type::Bool)
            .negated_if(is_negated))
    }

    /// `ANY` or `ALL`, which is how Postgres prints `IN`.
    fn quantified(
        &mut self,
        connective: Function,
        left: &ast::Expr,
        operator: &BinaryOperator,
        array: &ast::Expr,
    ) -> Result<Typed> {
        if let ast::Expr::Subquery(_) = array {
            return Err(Refusal::subquery());
        }
        let how = comparison(operator);
        let how = how.ok_or_else(|| Refusal::uses(format!("{operator} with ANY or ALL")))?;
        let (left, elements) = (self.bind(left)?, self.elements(array)?);
        let elements = elements.ok_or_else(|| {
            Refusal::uses("ANY or ALL over an array column")
                .with_fix("Keep the list in a table, and join to it.")
        })?;
        let tests = elements.into_iter().map(|element| self.compare(how, left.clone(), element));
        Ok(Typed::call(connective, tests.collect::<Result<Vec<_>>>()?, Type::Bool))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let results = branches.iter().map(|branch| &branch.result).chain(otherwise);
        let results = results.map(|result| self.bind(result)).collect::<Result<_>>()?;
        let (results, ty) = casts::unify(self.schema, results)?;
        let mut args = Vec::new();
        for (at, result) in results.into_iter().enumerate() {
            if let Some(branch) = branches.get(at) {
                let test = self.bind(&branch.condition)?;
                args.push(match &operand {
                    Some(operand) => self.compare(Comparison::EQUAL, operand.clone(), test)?,
                    None => test,
                });
            }
            args.push(result);
        }
        args.extend(otherwise.is_none().then(|| Typed::constant(Datum::Null, ty)));
        Ok(Typed::call(Function::Case, args, ty))
    }
}

pub fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    let (order, is_negated) = match operator {
        BinaryOperator::Eq => (Ordering::Equal, false),
        BinaryOperator::NotEq => (Ordering::Equal, true),
        BinaryOperator::Lt => (Ordering::Less, false),
        BinaryOperator::GtEq => (Ordering::Less, true),
        BinaryOperator::Gt => (Ordering::Greater, false),
        BinaryOperator::LtEq => (Ordering::Greater, true),
        _ => return None,
    };
    Some(Comparison { order, is_negated })
}

/// A constant. Text and null stand for a value of whichever type they are then cast to.
fn literal(value: &ast::Value) -> Result<Typed> {
    let unknown = || Refusal::uses("a constant that cannot be read");
    match value {
        ast::Value::Null => Ok(Typed::constant(Datum::Null, Type::Text)),
        ast::Value::Boolean(flag) => Ok(Typed::constant(Datum::Bool(*flag), Type::Bool)),
        ast::Value::SingleQuotedString(text) => {
            Ok(Typed::constant(Datum::Text(text.as_str().into()), Type::Text))
        }
        ast::Value::Number(digits, _) => {
            let read = |ty| Some(Typed::constant(Datum::parse(ty, digits).ok()?, ty));
            [Type::Int(32), Type::Int(64), Type::Numeric]
                .into_iter()
                .find_map(read)
                .ok_or_else(unknown)
        }
        _ => Err(unknown()),
    }
}

/// The elements of an array of one dimension, as Postgres prints it.
fn split_array(text: &str) -> Option<Vec<Typed>> {
    let mut characters = text.strip_prefix('{')?.chars();
    let (mut elements, mut element) = (Vec::new(), String::new());
    let (mut in_quotes, mut was_quoted) = (false, false);
    while let Some(character) = characters.next() {
        match character {
            '\\' => element.push(characters.next()?),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            '{' if !in_quotes => return None,
            ',' | '}' if !in_quotes => {
                match (std::mem::take(&mut element).as_str(), std::mem::take(&mut was_quoted)) {
                    ("", false) => {}
                    ("NULL", false) => elements.push(Datum::Null),
                    (text, _) => elements.push(Datum::Text(text.into())),
                }
            }
            _ => element.push(character),
        }
    }
    Some(elements.into_iter().map(|datum| Typed::constant(datum, Type::Text)).collect())
}

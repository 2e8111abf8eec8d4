//! Why a view is not synced, and how to rewrite it.

use std::fmt::Display;

use crate::value::Type;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// A stable code, in snake case.
    pub code: &'static str,
    /// It completes the sentence "The view is not synced: ".
    pub reason: String,
    pub fix: Option<String>,
}

impl Refusal {
    pub fn new(code: &'static str, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), fix: None }
    }

    /// Refuses a view for something that it uses.
    pub fn uses(construct: impl Display) -> Self {
        Self::new("view_unsupported", format!("it uses {construct}"))
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub(super) fn session_zone(construct: impl Display) -> Self {
        Self::uses(format!("{construct}, which depends on the session's time zone")).with_fix(
            "Name the zone, as in `date_trunc('day', created_at, 'UTC')` or \
             `(created_at AT TIME ZONE 'UTC')::date`.",
        )
    }

    pub(super) fn collation(construct: impl Display) -> Self {
        Self::uses(format!("{construct} under a collation other than \"C\""))
            .with_fix("Add `COLLATE \"C\"` to the text, which goes by its bytes.")
    }

    pub(super) fn subquery() -> Self {
        Self::uses("a subquery in an expression").with_fix(
            "Join to the subquery instead: to its DISTINCT keys for EXISTS or IN, with LEFT JOIN \
             and IS NULL for NOT EXISTS, or with GROUP BY for a count.",
        )
    }
}

/// A type's name in a refusal.
pub fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "boolean",
        Type::Int(_) => "an integer",
        Type::Numeric => "numeric",
        Type::Real => "real",
        Type::Double => "double precision",
        Type::Text => "text",
        Type::Char => "character(n)",
        Type::Uuid => "uuid",
        Type::Enum => "an enum",
        Type::Date => "date",
        Type::Timestamp => "timestamp",
        Type::Timestamptz => "timestamptz",
        Type::Json => "json",
        Type::Jsonb => "jsonb",
        Type::Opaque => "a type that a view can only select, such as an array",
    }
}

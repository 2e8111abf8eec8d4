//! The description of one setting, and the conversions between its JSON value and text.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::certificates::{self, Certificates};
use crate::columns::Columns;

pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;
const UNITS: [(&str, u64); 2] = [("GiB", GIB), ("MiB", MIB)];

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// Its name in the REST API, or a path such as `workers.min`.
    pub field: &'static str,
    /// Its name in the dashboard and in `syncline clusters show`.
    pub label: &'static str,
    pub help: &'static str,
    pub section: Section,
    pub kind: Kind,
    /// Returns null unless the setting is a plain one.
    pub default: fn() -> Value,
    pub example: &'static str,
    /// The environment variable that gives it to a node, then other names that zero-cache accepts.
    /// [`Kind::Certificates`] continue in the others instead.
    pub variables: &'static [&'static str],
    /// The nodes that get that variable, and so are replaced when it changes.
    pub nodes: Nodes,
    /// Whether it keeps the value that the cluster was created with.
    pub immutable: bool,
    /// Whether the default is left out of a node's environment and of a `SyncCluster`. Every new
    /// setting needs this, or an upgrade would restart the clusters that do not use it.
    pub omit_default: bool,
    /// The largest number that a `SyncCluster` accepts, if that is more than the API does.
    pub self_hosted_max: Option<u64>,
}

/// A group of settings that are shown together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Capacity,
    Database,
    Query,
    Mutate,
    /// The app's origins and the cluster's domains.
    Sites,
    Clients,
    Upgrades,
}

/// What a setting holds. This decides how it is typed in, checked and shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    /// A `u32` between these bounds, inclusive.
    Number(u64, u64),
    /// A `u64` between these bounds, inclusive. As text it may have a unit.
    Bytes(u64, u64),
    Choice(&'static [&'static str]),
    Text,
    /// Text that is never shown again.
    Secret,
    AppId,
    /// One of the app's endpoints. It is required.
    Url,
    /// A list that follows a [`Kind::Url`] in the same variable and the same CLI option.
    UrlPatterns,
    /// A list of the names of HTTP headers.
    Headers,
    /// A list of the names of Postgres objects.
    Names,
    /// A list of the names of views, each of which may begin with its schema.
    Views,
    Origins,
    Domains,
    Columns,
    /// A bundle in PEM, or an empty text for none.
    Certificates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nodes {
    All,
    Coordinator,
    Workers,
}

impl Kind {
    pub fn is_list(self) -> bool {
        use Kind::*;
        matches!(self, UrlPatterns | Headers | Names | Views | Origins | Domains)
    }
}

/// For the rows of the table, whose macro fills in the field, the help and the default.
impl Setting {
    pub(super) const fn new(section: Section, label: &'static str, kind: Kind) -> Self {
        Self {
            field: "",
            label,
            help: "",
            section,
            kind,
            default: || Value::Null,
            example: "",
            variables: &[],
            nodes: Nodes::All,
            immutable: false,
            omit_default: false,
            self_hosted_max: None,
        }
    }

    pub(super) const fn named(self, field: &'static str, help: &'static str) -> Self {
        Self { field, help: help.trim_ascii(), ..self }
    }

    pub(super) const fn env(self, nodes: Nodes, variables: &'static [&'static str]) -> Self {
        Self { nodes, variables, ..self }
    }

    pub(super) const fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub(super) const fn immutable(self) -> Self {
        Self { immutable: true, ..self }
    }

    pub(super) const fn omit_default(self) -> Self {
        Self { omit_default: true, ..self }
    }

    pub(super) const fn self_hosted_max(self, max: u64) -> Self {
        Self { self_hosted_max: Some(max), ..self }
    }
}

impl Setting {
    /// Its value in the JSON of a spec, a request or a reply. Null if it has none there.
    pub fn get<'a>(&self, object: &'a Value) -> &'a Value {
        self.field.split('.').fold(object, |value, name| &value[name])
    }

    /// Puts its value into the JSON object of a spec or a request.
    pub fn set(&self, object: &mut Value, value: Value) {
        *self.field.split('.').fold(object, |value, name| &mut value[name]) = value;
    }

    /// Whether this value is left out of a node's environment and of a `SyncCluster`.
    pub fn omits(&self, value: &Value) -> bool {
        self.omit_default && *value == (self.default)()
    }

    /// Reads what a person typed. The error completes "it must be …", and repeats no secret.
    pub fn parse(&self, text: &str) -> Result<Value, String> {
        let text = text.trim();
        Ok(match self.kind {
            Kind::Flag => match text.to_ascii_lowercase().as_str() {
                "true" | "1" => true.into(),
                "false" | "0" => false.into(),
                _ => return Err("true or false".into()),
            },
            Kind::Number(..) => text.parse::<u32>().map_err(|_| "a whole number")?.into(),
            Kind::Bytes(..) => {
                parse_bytes(text).ok_or("a whole number of bytes, MiB or GiB, like `2 GiB`")?.into()
            }
            Kind::Choice(choices) if !choices.contains(&text) => {
                return Err(format!("one of {}", choices.join(", ")));
            }
            Kind::Columns => match Columns::parse_optional(text) {
                Ok(columns) => columns.map_or(json!(""), |columns| json!(columns)),
                Err(why) => return Err(format!("`all` or a list of columns: {why}")),
            },
            Kind::Certificates if !text.is_empty() => {
                text.parse::<Certificates>().map_err(|why| why.to_string())?.to_string().into()
            }
            Kind::Origins if text == NO_ORIGINS => json!([]),
            Kind::Views if text.starts_with('[') => serde_json::from_str::<Vec<String>>(text)
                .map_err(|_| "names with commas between them, or a JSON list of names")?
                .into(),
            kind if kind.is_list() => {
                text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()).collect()
            }
            _ => text.into(),
        })
    }

    /// A value as people read it. [`Self::parse`] accepts the result.
    pub fn show(&self, value: &Value) -> String {
        match (self.kind, value.as_u64()) {
            (Kind::Bytes(..), Some(bytes)) => show_bytes(bytes),
            (Kind::Columns, _) => {
                Columns::deserialize(value).map(|it| format!("{it:#}")).unwrap_or_default()
            }
            _ => strings(value).join(", "),
        }
    }

    /// Whether a new value is tried from the location before it replaces a working one.
    pub fn is_tried(&self) -> bool {
        matches!(self.kind, Kind::Secret | Kind::Url | Kind::Certificates)
            || ["publications", "upstream_secret"].contains(&self.field)
    }

    /// The variables that give a node this value.
    pub fn environment(&self, value: &Value) -> Vec<(&'static str, String)> {
        match (self.kind, self.variables.first()) {
            (Kind::Certificates, _) => certificates::spread(self.variables, &self.encode(value)),
            (_, Some(&name)) => vec![(name, self.encode(value))],
            (_, None) => Vec::new(),
        }
    }

    /// A value as a node reads it from its variable.
    pub fn encode(&self, value: &Value) -> String {
        match self.kind {
            Kind::Columns => {
                Columns::deserialize(value).map(|it| it.to_string()).unwrap_or_default()
            }
            Kind::Origins if strings(value).is_empty() => NO_ORIGINS.into(),
            _ => strings(value).join(","),
        }
    }

    /// Refuses a number that a hosted cluster may not have.
    pub fn check_bounds(&self, value: &Value) -> Result<(), String> {
        let (Kind::Number(min, max) | Kind::Bytes(min, max)) = self.kind else { return Ok(()) };
        if value.as_u64().is_some_and(|number| (min..=max).contains(&number)) {
            return Ok(());
        }
        let exactly = match self.kind {
            Kind::Bytes(..) => format!(", which is {min} to {max} bytes"),
            _ => String::new(),
        };
        Err(format!("use {} to {}{exactly}", self.show(&min.into()), self.show(&max.into())))
    }

    /// The help, followed by the bounds, the default and whether it can change.
    pub fn description(&self) -> String {
        let mut text = self.help.to_owned();
        if let Kind::Number(min, max) | Kind::Bytes(min, max) = self.kind
            && max != u64::from(u32::MAX)
        {
            text += &format!(" From {} to {}.", self.show(&min.into()), self.show(&max.into()));
        }
        let default = self.show(&(self.default)());
        if !default.is_empty() {
            text += &format!(" The default is {default}.");
        }
        if self.immutable {
            text += " It cannot change.";
        }
        text
    }
}

/// Stands for an empty list of origins, since a node without the variable admits its own site.
const NO_ORIGINS: &str = "none";

/// The text of a value, or of each entry of a list. A domain gives its name.
pub fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(entries) => entries.iter().flat_map(strings).collect(),
        Value::Object(_) => strings(&value["name"]),
        other => vec![other.to_string()],
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[digits.len()..] {
        "" => 1,
        suffix => UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(suffix))?.1,
    };
    digits.trim_end().parse::<u64>().ok()?.checked_mul(unit)
}

fn show_bytes(bytes: u64) -> String {
    let unit = UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    unit.map_or(bytes.to_string(), |(name, unit)| format!("{} {name}", bytes / unit))
}

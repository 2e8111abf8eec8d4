use serde::{Deserialize, Serialize};
use syncline_model::Secret;
use syncline_model::address::AddressGuard;
use syncline_model::location::LocationKind;
use utoipa::ToSchema;

use super::is_upgrade_due;

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Location {
    #[serde(skip)]
    pub(crate) id: i64,
    pub name: String,
    #[sqlx(json)]
    pub kind: LocationKind,
    /// Whose law the data there is under, such as `eu`.
    pub jurisdiction: String,
    /// Whether the organisation's jurisdictions let it create clusters here.
    pub allowed: bool,
    /// A cluster's URL, with `{id}` for its id.
    pub url_template: String,
    /// Where its connections to databases and endpoints come from, for allow-lists.
    pub outbound_addresses: Vec<String>,
    /// Whether its agent has reported lately.
    pub connected: bool,
    /// Of its agent.
    pub version: Option<String>,
    /// Whether its agent is older than the control plane. It keeps working meanwhile.
    #[sqlx(skip)]
    pub upgrade_due: bool,
    /// Its clusters get no release that is older.
    pub lowest_version: Option<String>,
    #[serde(skip)]
    allowed_ranges: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLocation {
    #[schema(example = "production")]
    pub name: String,
    /// It cannot change later, because clusters are placed by it.
    #[schema(example = "eu")]
    pub jurisdiction: String,
    /// `https://{id}.sync.example.com` or, except in a region, `https://sync.example.com/{id}`.
    #[schema(example = "https://{id}.sync.app.test")]
    pub url_template: String,
    /// IP addresses or ranges.
    #[serde(default)]
    pub outbound_addresses: Vec<String>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LocationChange {
    pub url_template: Option<String>,
    pub outbound_addresses: Option<Vec<String>>,
}

/// A location that waits for an agent.
#[derive(Serialize, ToSchema)]
pub struct Enrolling {
    #[serde(flatten)]
    pub location: Location,
    /// Works once, within a day. Shown only now.
    pub enrolment_token: Secret,
    /// For an organisation's own location: installs its operator, with that token.
    pub install_command: Option<Secret>,
}

/// Whose locations an operation is about.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Org(&'a str),
    /// Needs staff.
    Service,
}

impl Location {
    pub(super) fn with_upgrade_due(self) -> Self {
        Self { upgrade_due: is_upgrade_due(self.version.as_deref()), ..self }
    }

    /// What tenants' URLs must pass here.
    pub(crate) fn guard(&self) -> Option<AddressGuard> {
        (self.kind == LocationKind::Region).then(|| self.allowed_ranges.parse().unwrap_or_default())
    }
}

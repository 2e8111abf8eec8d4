//! The places where clusters run.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Secret;
use crate::address::AddressGuard;
use crate::location::LocationKind;

#[derive(Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Location {
    #[serde(skip)]
    pub id: i64,
    pub name: String,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub kind: LocationKind,
    /// Whose law the data there is under, such as `eu`.
    pub jurisdiction: String,
    /// Whether the organisation's jurisdictions let it create clusters here.
    pub allowed: bool,
    /// A cluster's URL, with `{id}` for its id.
    pub url_template: String,
    /// A new template, which takes over once the location's chart serves it.
    pub next_url_template: Option<String>,
    /// The template that its chart serves, as its agent last reported.
    pub served_url_template: Option<String>,
    /// For an organisation's own location whose chart serves another URL than it should: the Helm
    /// command that mends that.
    #[cfg_attr(feature = "sqlx", sqlx(skip))]
    pub url_command: Option<String>,
    /// Where its connections to databases and endpoints come from, for allow-lists.
    pub outbound_addresses: Vec<String>,
    /// What another location's chart names, to let rows pass between the two.
    pub public_key: Option<String>,
    /// Whether its agent has reported lately.
    pub connected: bool,
    /// Whether its agent was revoked, and no other has enrolled since.
    #[serde(default)]
    pub revoked: bool,
    /// The version of its agent.
    pub version: Option<String>,
    /// Whether its agent is older than the control plane. It keeps working meanwhile.
    #[cfg_attr(feature = "sqlx", sqlx(skip))]
    pub upgrade_due: bool,
    /// The oldest release that its clusters may run.
    pub lowest_version: Option<String>,
    #[serde(skip)]
    pub allowed_ranges: String,
}

impl Location {
    /// The template that its owner last asked for.
    pub fn wanted_url_template(&self) -> &str {
        self.next_url_template.as_ref().unwrap_or(&self.url_template)
    }

    /// What tenants' URLs must pass here.
    pub fn guard(&self) -> Option<AddressGuard> {
        (self.kind == LocationKind::Region).then(|| self.allowed_ranges.parse().unwrap_or_default())
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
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
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LocationChange {
    /// It waits in `next_url_template` while the location's chart still serves the old one.
    pub url_template: Option<String>,
    pub outbound_addresses: Option<Vec<String>>,
}

/// A location that waits for an agent.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Enrolling {
    #[serde(flatten)]
    pub location: Location,
    /// Works once, within a day. Shown only now.
    pub enrolment_token: Secret,
    /// For an organisation's own location: installs its operator, with that token.
    pub install_command: Option<Secret>,
    /// For one that has had an agent: gives the token to the operator that is installed there.
    pub reconnect_command: Option<Secret>,
}

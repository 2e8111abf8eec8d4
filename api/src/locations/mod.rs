//! The places where clusters run.

pub(crate) mod routes;
pub(crate) mod store;

use serde::Serialize;
use syncline_model::Secret;
use utoipa::ToSchema;

use crate::access::{Caller, Role};
use crate::{Api, Error, names, token};

const ENROLMENT_HOURS: i32 = 24;
/// A location that has missed this many seconds of heartbeats counts as disconnected.
pub(crate) const SILENT_SECONDS: i32 = 4 * syncline_model::agent::HEARTBEAT_SECONDS as i32;

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Location {
    pub name: String,
    /// Whether its agent has reported lately.
    pub connected: bool,
}

#[derive(Serialize, ToSchema)]
pub struct LocationList {
    pub items: Vec<Location>,
}

pub async fn list(api: &Api, caller: &Caller, org: &str) -> Result<LocationList, Error> {
    caller.require(api, org, Role::Viewer).await?;
    Ok(LocationList { items: store::list(&api.db).await? })
}

/// Sets up a location that every organisation may use, and returns the single-use token for its
/// agent. An existing one keeps its clusters, whose status is unknown until the agent reports.
///
/// `url_template` is a cluster's URL with `{id}` for its id. This is for whoever runs the service:
/// it checks no permission.
pub async fn register(api: &Api, name: &str, url_template: &str) -> Result<Secret, Error> {
    let name = names::normalise(name).map_err(|detail| Error::invalid("name", detail))?;
    let token = token::generate("sle");
    store::upsert(&api.db, &name, url_template, &token::hash(&token), ENROLMENT_HOURS).await?;
    Ok(token)
}

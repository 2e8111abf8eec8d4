//! Each cluster's history: what people asked of it, its phases, and what its location saw.

pub(crate) mod routes;
pub(crate) mod store;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::{Caller, Role};
use crate::clusters::{self, ClusterName};
use crate::page::{Page, Paging};
use crate::{Api, Error};

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct ClusterEvent {
    pub id: i64,
    #[sqlx(json)]
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// A phase that the cluster entered, or something like `created` or `recopy`.
    pub kind: String,
    pub message: String,
}

/// Newest first.
pub async fn list(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    paging: Paging,
) -> Result<Page<ClusterEvent>, Error> {
    let org = caller.require(api, &at.org, Role::Viewer).await?;
    let cluster = clusters::find(&api.db, org.id, &at.name).await?;
    Ok(store::list(&api.db, &cluster.id, paging.window()?).await?)
}

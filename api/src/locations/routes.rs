use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::LocationList;
use crate::access::Caller;
use crate::http::{Path, Problem};
use crate::{Api, Error};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_locations))
}

/// List the locations where the organisation can run clusters.
#[utoipa::path(get, path = "/v1/orgs/{org}/locations", tag = "locations", security(("user" = [])),
    params(("org" = String, Path)), responses((status = 200, body = LocationList), Problem))]
async fn list_locations(
    State(api): State<Api>,
    caller: Caller,
    Path(org): Path<String>,
) -> Result<Json<LocationList>, Error> {
    super::list(&api, &caller, &org).await.map(Json)
}

use axum::extract::State;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ClusterEvent;
use crate::Api;
use crate::access::Caller;
use crate::clusters::ClusterName;
use crate::http::{Path, Query, ok};
use crate::page::{Page, Paging};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_events))
}

/// List a cluster's events, newest first.
#[utoipa::path(get, path = "/v1/orgs/{org}/clusters/{name}/events", tag = "clusters",
    params(Paging), responses((status = 200, body = Page<ClusterEvent>)))]
async fn list_events(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
    Query(paging): Query<Paging>,
) -> Response {
    ok(super::list(&api, &caller, &at, paging).await)
}

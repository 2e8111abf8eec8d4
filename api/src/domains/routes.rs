use axum::extract::State;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::DomainList;
use crate::Api;
use crate::access::Caller;
use crate::clusters::ClusterName;
use crate::http::{Path, ok};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_domains))
}

/// List a cluster's domains, with the DNS record that proves each.
#[utoipa::path(get, path = "/v1/orgs/{org}/clusters/{name}/domains", tag = "clusters",
    responses((status = 200, body = DomainList)))]
async fn list_domains(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
) -> Response {
    ok(super::list(&api, &caller, &at).await)
}

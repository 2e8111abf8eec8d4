use axum::extract::State;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AuditEntry;
use crate::Api;
use crate::access::Caller;
use crate::http::{Path, Query, ok};
use crate::page::{Page, Paging};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_audit)).routes(routes!(list_service_audit))
}

/// List who changed what, newest first.
#[utoipa::path(get, path = "/v1/orgs/{org}/audit", tag = "organisations", params(Paging),
    responses((status = 200, body = Page<AuditEntry>)))]
async fn list_audit(
    State(api): State<Api>,
    caller: Caller,
    Path(org): Path<String>,
    Query(paging): Query<Paging>,
) -> Response {
    ok(super::list(&api, &caller, &org, paging).await)
}

/// List the changes to accounts and to the service, newest first.
#[utoipa::path(get, path = "/v1/staff/audit", tag = "staff", params(Paging),
    responses((status = 200, body = Page<AuditEntry>)))]
async fn list_service_audit(
    State(api): State<Api>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Response {
    ok(super::list_service(&api, &caller, paging).await)
}

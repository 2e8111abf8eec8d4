use axum::extract::State;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{AdminToken, Jwks};
use crate::Api;
use crate::access::Caller;
use crate::clusters::ClusterName;
use crate::http::{Path, created, ok};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(issue_admin_token))
        .routes(routes!(get_jwks))
        .routes(routes!(rotate_signing_key))
}

/// Get a token that opens a cluster's admin routes for 15 minutes.
#[utoipa::path(post, path = "/v1/orgs/{org}/clusters/{name}/admin-token", tag = "clusters",
    responses((status = 200, body = AdminToken)))]
async fn issue_admin_token(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
) -> Response {
    ok(super::issue(&api, &caller, &at).await)
}

/// Get the keys that verify admin tokens.
#[utoipa::path(get, path = "/v1/jwks.json", tag = "clusters", security(()),
    responses((status = 200, body = Jwks)))]
async fn get_jwks(State(api): State<Api>) -> Response {
    ok(super::public_keys(&api).await)
}

/// Replace the key that signs admin tokens. The new one takes over in ten minutes.
#[utoipa::path(post, path = "/v1/staff/signing-keys", tag = "staff",
    responses((status = 201, body = Jwks)))]
async fn rotate_signing_key(State(api): State<Api>, caller: Caller) -> Response {
    created(super::rotate(&api, &caller).await)
}

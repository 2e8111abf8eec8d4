//! What all REST routes share.

mod extract;
mod problem;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{any, get};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

pub use extract::{Body, Path, Query};
pub use problem::Problem;

use crate::{Api, Error, accounts, agents, clusters, locations};

const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(OpenApi)]
#[openapi(
    info(title = "Syncline", description = "Sync as a service for Zero apps."),
    components(schemas(Problem))
)]
struct Document;

pub fn router(api: Api) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(accounts::routes::router())
        .merge(clusters::routes::router())
        .merge(locations::routes::router())
        .merge(agents::routes::router())
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_schemes_from_iter([("user", bearer.clone()), ("agent", bearer)]);

    let no_route = async || Error::NotFound("No such route. See /v1/openapi.json.".into());
    let no_method = async || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "The Allow header lists this route's methods.")
    };
    router
        .route("/v1/openapi.json", get(axum::Json(document)))
        .route("/v1/{*rest}", any(no_route))
        .method_not_allowed_fallback(no_method)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api)
}

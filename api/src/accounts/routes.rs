use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Session, SignIn, SignUp};
use crate::http::{Body, Problem};
use crate::{Api, Error};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(sign_up)).routes(routes!(sign_in))
}

/// Create an account and its organisation.
#[utoipa::path(post, path = "/v1/signup", tag = "accounts", request_body = SignUp,
    responses((status = 201, body = Session), Problem))]
async fn sign_up(
    State(api): State<Api>,
    Body(request): Body<SignUp>,
) -> Result<(StatusCode, Json<Session>), Error> {
    Ok((StatusCode::CREATED, Json(super::sign_up(&api, request).await?)))
}

/// Sign in.
#[utoipa::path(post, path = "/v1/login", tag = "accounts", request_body = SignIn,
    responses((status = 200, body = Session), Problem))]
async fn sign_in(
    State(api): State<Api>,
    Body(request): Body<SignIn>,
) -> Result<Json<Session>, Error> {
    super::sign_in(&api, request).await.map(Json)
}

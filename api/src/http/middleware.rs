//! Middleware for every request: its id, its rate limit and its idempotency key.

use aws_lc_rs::digest::{Context, SHA256};
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

use super::Client;
use super::extract::read_body;
use crate::access::Idempotency;
use crate::{Api, Error, request_id, token};

const REQUEST_ID: &str = "x-request-id";
const AGENT_ROUTES: &str = "/v1/agent/";
const MAX_REQUEST_ID_BYTES: usize = 64;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

pub async fn admit(
    State(api): State<Api>,
    client: Client,
    request: Request,
    next: Next,
) -> Response {
    admit_or(Error::into_response, api, client, request, next).await
}

/// Gives the request an id, and holds its network address to the rate limit.
pub async fn admit_or(
    refuse: fn(Error) -> Response,
    api: Api,
    client: Client,
    request: Request,
    next: Next,
) -> Response {
    let _in_progress = api.work.token();
    let is_plain = |id: &&str| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())
            && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| token::random_id("req_"), String::from);
    // Log the route's template, because a path or a query may hold an address or a code.
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let span = tracing::error_span!("request", %id, method = %request.method(), route);
    let is_agent = route.starts_with(AGENT_ROUTES);

    let respond = async {
        if !is_agent {
            api.caught_up.cancelled().await;
        }
        let response = match api.rate_limits.admit_client(client.0) {
            Ok(()) => next.run(request).await,
            Err(refusal) => refuse(refusal),
        };
        tracing::debug!(status = response.status().as_u16(), "answered");
        response
    };
    let mut response = request_id::scope(id.clone(), respond).instrument(span).await;
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    ([(REQUEST_ID, id)], response).into_response()
}

/// Stores the `Idempotency-Key` and a digest of the request, for the `Caller` extractor.
pub async fn note_idempotency(request: Request, next: Next) -> Result<Response, Error> {
    let key = request.headers().get("idempotency-key").filter(|_| request.method() == Method::POST);
    let Some(key) = key else { return Ok(next.run(request).await) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()));
    let key = key.map(String::from).ok_or_else(|| {
        let detail =
            format!("use 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters, such as a UUID");
        Error::invalid("Idempotency-Key", detail)
    })?;
    let (mut parts, body) = request.into_parts();
    let body = read_body(Request::from_parts(parts.clone(), body)).await?;
    let mut digest = Context::new(&SHA256);
    [parts.uri.path().as_bytes(), b"\n", &body].iter().for_each(|part| digest.update(part));
    parts
        .extensions
        .insert(Idempotency { key, fingerprint: token::encode(digest.finish().as_ref()) });
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

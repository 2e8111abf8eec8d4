//! Turns an operation's outcome into a response. A repeated request gets its first reply again.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::ETAG;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::Error;

pub fn ok(outcome: Result<impl Serialize, Error>) -> Response {
    reply(StatusCode::OK, outcome)
}

pub fn created(outcome: Result<impl Serialize, Error>) -> Response {
    reply(StatusCode::CREATED, outcome)
}

pub fn accepted(outcome: Result<impl Serialize, Error>) -> Response {
    reply(StatusCode::ACCEPTED, outcome)
}

pub fn no_content(outcome: Result<(), Error>) -> Response {
    outcome.map(|()| StatusCode::NO_CONTENT).into_response()
}

/// Adds the `ETag` to one of the replies above.
pub fn versioned<T>(
    reply: fn(Result<T, Error>) -> Response,
    version: fn(&T) -> String,
    outcome: Result<T, Error>,
) -> Response {
    let tag = outcome.as_ref().ok().map(|value| [(ETAG, format!("\"{}\"", version(value)))]);
    (tag, reply(outcome)).into_response()
}

fn reply(status: StatusCode, outcome: Result<impl Serialize, Error>) -> Response {
    match outcome {
        Ok(value) => (status, Json(value)).into_response(),
        Err(Error::Repeated(value)) => {
            (status, [("idempotent-replayed", "true")], Json(value)).into_response()
        }
        Err(error) => error.into_response(),
    }
}

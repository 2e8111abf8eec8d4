//! What all pages share.

pub mod assets;
pub mod cookies;
mod csrf;
mod failure;
mod form;
mod guest;
mod visit;

use askama::Template;
use axum::Router;
use axum::handler::Handler;
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_FRAME_OPTIONS};
use axum::http::{HeaderName, StatusCode};
use axum::middleware;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use syncline_api::{Api, Error, pages};

pub use failure::Failure;
pub use form::Form;
pub use guest::Guest;
pub use visit::Visit;

/// Every page that needs a session is below it, and so is the session's cookie on plain HTTP.
pub const CONSOLE: &str = "/console";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub type Reply = Result<Response, Failure>;

pub fn serve(api: &Api, routes: Router<Api>) -> Router {
    let unknown = async || Failure::from(Error::NotFound("No page has this address.".into()));
    let routes = pages::admitted(api, routes.fallback(unknown), |error| {
        Failure::from(error).into_response()
    });
    routes.merge(assets::routes()).layer(middleware::map_response(protect)).with_state(api.clone())
}

/// A handler that shows a page and takes its forms.
pub fn with_forms<H: Handler<T, Api>, T: 'static>(handler: H) -> MethodRouter<Api> {
    get(handler.clone()).post(handler)
}

/// `text` as a query string's value.
pub fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn render(status: StatusCode, page: &impl Template) -> Reply {
    let html = page.render().map_err(|error| Error::Internal(error.into()))?;
    Ok((status, Html(html)).into_response())
}

async fn protect(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        // The links in mail carry codes.
        (REFERRER_POLICY, "same-origin"),
        (X_FRAME_OPTIONS, "DENY"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, response)
}

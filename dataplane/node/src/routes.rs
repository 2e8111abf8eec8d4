//! The HTTP routes of every role: health for anyone, the status for the cluster's owner.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::SecretString;
use syncline_model::node::NodeStatus;
use syncline_worker::{InspectorAccess, is_secret};

use crate::state::NodeState;

type Node = State<Arc<NodeState>>;

/// Who may use the admin routes.
pub(crate) struct Gate {
    open: bool,
    secrets: Vec<SecretString>,
}

impl Gate {
    pub fn new(key: SecretString, admin: InspectorAccess, operator: Option<SecretString>) -> Self {
        let (open, mut secrets) = match admin {
            InspectorAccess::Open => (true, Vec::new()),
            InspectorAccess::Password(password) => (false, vec![password]),
        };
        secrets.extend([key].into_iter().chain(operator));
        Self { open, secrets }
    }

    fn admits(&self, authorization: Option<&str>) -> bool {
        let offered = authorization.and_then(offered_secret);
        self.open
            || offered.is_some_and(|offered| self.secrets.iter().any(|s| is_secret(s, &offered)))
    }
}

/// A bearer token, or the password of Basic authentication under any user name.
fn offered_secret(authorization: &str) -> Option<String> {
    let (scheme, value) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().to_owned());
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
    Some(pair.split_once(':')?.1.to_owned())
}

pub(crate) fn router(state: Arc<NodeState>, gate: Gate) -> Router {
    Router::new()
        .route("/status", get(status))
        .route("/statz", get(status))
        .route_layer(middleware::from_fn_with_state(Arc::new(gate), guard))
        .route("/", get(async |node: Node| answer(!node.is_draining())))
        .route("/keepalive", get(keepalive))
        .route("/healthz", get(async || answer(true)))
        .route("/readyz", get(async |node: Node| answer(node.is_ready())))
        .with_state(state)
}

async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    if gate.admits(request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok())) {
        return next.run(request).await;
    }
    let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Syncline""#)];
    (StatusCode::UNAUTHORIZED, challenge, "This needs the admin password.\n").into_response()
}

async fn status(node: Node) -> Json<NodeStatus> {
    Json(node.status())
}

async fn keepalive(node: Node) -> (StatusCode, &'static str) {
    node.keep_alive();
    answer(!node.is_draining())
}

fn answer(well: bool) -> (StatusCode, &'static str) {
    if well { (StatusCode::OK, "OK") } else { (StatusCode::SERVICE_UNAVAILABLE, "Not ready") }
}

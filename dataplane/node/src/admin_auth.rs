//! Who may use the admin routes.

use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use secrecy::{ExposeSecret, SecretString};
use syncline_model::node::status_token;
use syncline_server::{ClientAddress, Trusted};
use syncline_worker::{InspectorAccess, PasswordRefusal, is_local, is_secret};

use crate::tokens::{AdminTokens, Refusal, is_token};

const ONLY_LOCAL: &str = "Without ZERO_ADMIN_PASSWORD, this is open only to requests made to \
    localhost on the server's own machine, through no proxy. Set that variable to use it from \
    elsewhere, such as from outside a container.\n";

/// The credentials that the admin routes accept.
pub(crate) struct AdminAuth {
    admin: InspectorAccess,
    /// The operator's credentials, which open nothing but the status routes.
    secrets: Vec<SecretString>,
    tokens: Option<AdminTokens>,
}

impl AdminAuth {
    pub fn new(
        key: SecretString,
        admin: InspectorAccess,
        operator: Option<SecretString>,
        tokens: Option<AdminTokens>,
    ) -> Self {
        let secrets = [status_token(key.expose_secret()).into()].into_iter().chain(operator);
        Self { admin, secrets: secrets.collect(), tokens }
    }

    /// Accepts any admin credential. The password is tried last, so that no other credential counts
    /// as a guess at it.
    async fn check_any(
        &self,
        offered: &str,
        client: ClientAddress,
        is_local: bool,
    ) -> Result<(), (StatusCode, String)> {
        if self.secrets.iter().any(|secret| is_secret(secret, offered)) {
            return Ok(());
        }
        let Err(token_refusal) = self.check_token(offered).await else { return Ok(()) };
        match &self.admin {
            InspectorAccess::Local if is_local => Ok(()),
            InspectorAccess::Local => Err((StatusCode::UNAUTHORIZED, ONLY_LOCAL.into())),
            // A scraper whose token has expired must not lock its address out of the password.
            InspectorAccess::Password(_) if self.tokens.is_some() && is_token(offered) => {
                Err((StatusCode::UNAUTHORIZED, format!("{token_refusal}\n")))
            }
            InspectorAccess::Password(password) => {
                password.check(offered, client, Instant::now()).map_err(|refusal| {
                    (status_of(&refusal), format!("{refusal} A current admin token works too.\n"))
                })
            }
        }
    }

    async fn check_token(&self, offered: &str) -> Result<(), Refusal> {
        self.tokens.as_ref().ok_or(Refusal::NotAccepted)?.check(offered).await.map(drop)
    }
}

/// Gives every request the [`ClientAddress`] that its guesses at the admin password count against.
pub(crate) async fn note_client(State(trusted): State<Trusted>, mut request: Request) -> Request {
    let client = trusted.client(request.extensions(), request.headers());
    request.extensions_mut().insert(client);
    if let Some(gateway) = trusted.gateway(request.extensions()) {
        request.extensions_mut().insert(gateway);
    }
    request
}

pub(crate) async fn any_credential(
    State(auth): State<Arc<AdminAuth>>,
    Extension(client): Extension<ClientAddress>,
    request: Request,
    next: Next,
) -> Response {
    let offered = offered_secret(request.headers()).unwrap_or_default();
    match auth.check_any(&offered, client, is_local(&request)).await {
        Ok(()) => next.run(request).await,
        Err((status, advice)) => {
            let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Syncline""#)];
            (status, challenge, advice).into_response()
        }
    }
}

pub(crate) fn status_of(refusal: &PasswordRefusal) -> StatusCode {
    match refusal {
        PasswordRefusal::Wrong => StatusCode::UNAUTHORIZED,
        PasswordRefusal::TooManyGuesses => StatusCode::TOO_MANY_REQUESTS,
    }
}

pub(crate) async fn token_only(
    State(auth): State<Arc<AdminAuth>>,
    request: Request,
    next: Next,
) -> Response {
    match auth.check_token(&offered_secret(request.headers()).unwrap_or_default()).await {
        Ok(()) => next.run(request).await,
        Err(refusal) => {
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, format!("{refusal}\n")).into_response()
        }
    }
}

/// A bearer token, or the password of Basic authentication under any user name.
pub(crate) fn offered_secret(headers: &HeaderMap) -> Option<String> {
    let token = headers.typed_get::<Authorization<Bearer>>().map(|it| it.token().to_owned());
    token.or_else(|| Some(headers.typed_get::<Authorization<Basic>>()?.password().to_owned()))
}

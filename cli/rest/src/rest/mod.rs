//! Calls to the API, retried where that is safe.

mod address;
mod problem;
mod reply;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use syncline_model::Secret;
use syncline_model::rest::{Page, Problem};
use url::Url;

pub use address::parse_address;
pub use reply::Reply;

use crate::error::{Error, Kind, Result};
use address::is_loopback;

const TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_factor(4.0)
    .with_max_times(2);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
const PAGE_SIZE: usize = 200;

/// The API, or one resource in it.
#[derive(Clone)]
pub struct Rest {
    http: reqwest::Client,
    url: Url,
    token: Option<Secret>,
    /// Whether the server is a cluster and not the API, which changes the advice in errors.
    is_cluster: bool,
}

impl Rest {
    pub fn new(address: &Url) -> Result<Self> {
        Ok(Self { is_cluster: false, ..Self::cluster(address)? }.at("v1"))
    }

    /// A route of a cluster, whose problems have the same form.
    pub fn cluster(address: &Url) -> Result<Self> {
        // A redirect would repeat a body that holds passwords.
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT)
            .user_agent(concat!("syncline/", env!("CARGO_PKG_VERSION")));
        if is_loopback(address) {
            http = http.no_proxy();
        }
        let http = http
            .build()
            .map_err(|e| Kind::Failed.because(format!("cannot set up HTTP: {}", cause(&e))))?;
        Ok(Self { http, url: address.clone(), token: None, is_cluster: true })
    }

    pub fn with_token(&self, token: &Secret) -> Self {
        Self { token: Some(token.clone()), ..self.clone() }
    }

    /// The resource that is one path segment further down.
    pub fn at(&self, segment: &'static str) -> Self {
        self.child(segment)
    }

    /// Like [`Self::at`], for a name that someone typed.
    pub fn named(&self, name: &str) -> Result<Self> {
        let name = name.trim();
        // A URL drops these, and would then name the parent.
        if name.chars().all(|c| c == '.' || c.is_control()) {
            return Err(Kind::Input.because(format!("{name:?} is not a name")));
        }
        Ok(self.child(name))
    }

    pub fn with_parameter(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    fn child(&self, segment: &str) -> Self {
        let mut child = self.clone();
        if let Ok(mut segments) = child.url.path_segments_mut() {
            segments.pop_if_empty().push(segment);
        }
        child
    }

    pub async fn get<T: DeserializeOwned>(&self) -> Result<Reply<T>> {
        self.json(self.request(Method::GET)).await
    }

    pub async fn text(&self) -> Result<String> {
        self.send(self.request(Method::GET)).await
    }

    /// The first page, with the `items` of later ones added, up to `most`.
    pub async fn list<T: DeserializeOwned>(&self, most: usize) -> Result<Reply<T>> {
        let fetch = |cursor: Option<String>| {
            let request = self.request(Method::GET).query(&[("limit", most.min(PAGE_SIZE))]);
            self.json::<Page<Value>>(request.query(&[("cursor", cursor)]))
        };
        let mut first = fetch(None).await?;
        let Page { mut items, mut next_cursor } = first.read()?;
        while next_cursor.is_some() && items.len() < most {
            let page = fetch(next_cursor).await?.read()?;
            items.extend(page.items);
            next_cursor = page.next_cursor;
        }
        items.truncate(most);
        let fields = first.json.as_object_mut().ok_or_else(|| self.not_the_api())?;
        fields.remove("next_cursor");
        fields.insert("items".into(), items.into());
        Ok(Reply::new(first.json))
    }

    pub async fn post<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<Reply<T>> {
        let key = format!("{:032x}", rand::random::<u128>());
        self.json(self.request(Method::POST).header("idempotency-key", key).json(body)).await
    }

    /// Posts to a route that takes no body.
    pub async fn trigger<T: DeserializeOwned>(&self) -> Result<Reply<T>> {
        self.post(&json!({})).await
    }

    pub async fn put<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<Reply<T>> {
        self.json(self.request(Method::PUT).json(body)).await
    }

    /// Posts a read, which is safe to repeat, and returns the reply's text.
    pub async fn post_for_text(&self, body: &impl Serialize) -> Result<String> {
        self.send(self.request(Method::POST).json(body)).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<Reply<T>> {
        self.json(self.request(Method::PATCH).json(body)).await
    }

    /// Changes it only if it still has the version that the change was based on.
    pub async fn patch_version<T: DeserializeOwned>(
        &self,
        version: &str,
        body: &impl Serialize,
    ) -> Result<Reply<T>> {
        self.json(
            self.request(Method::PATCH).header("if-match", format!("\"{version}\"")).json(body),
        )
        .await
    }

    pub async fn delete<T: DeserializeOwned>(&self) -> Result<Reply<T>> {
        self.json(self.request(Method::DELETE)).await
    }

    pub async fn delete_with<T: DeserializeOwned>(
        &self,
        body: &impl Serialize,
    ) -> Result<Reply<T>> {
        self.json(self.request(Method::DELETE).json(body)).await
    }

    fn not_the_api(&self) -> Error {
        let origin = self.url.origin().ascii_serialization();
        let (what, advice) = self.peer();
        Kind::Unavailable.because(format!("{origin} did not answer as {what} does. {advice}"))
    }

    fn peer(&self) -> (&'static str, &'static str) {
        match self.is_cluster {
            true => ("a running cluster", "Check its URL, and that it is not paused"),
            false => ("Syncline's API", "Check --api-url or SYNCLINE_API_URL"),
        }
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let request = self.http.request(method, self.url.clone());
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    /// An empty reply is `null`.
    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply<T>> {
        let text = self.send(request).await?;
        let json = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str(&text) };
        json.map(Reply::new).map_err(|_| self.not_the_api())
    }

    async fn send(&self, request: RequestBuilder) -> Result<String> {
        // Only with a token does the API honour the idempotency key.
        if self.token.is_none() || request.try_clone().is_none() {
            return self.read(request.send().await).await;
        }
        let attempt = || async {
            let copy = request.try_clone().expect("it was just cloned");
            match copy.send().await {
                Ok(reply) if !matches!(reply.status().as_u16(), 429 | 502..=504) => Ok(reply),
                failure => Err(Box::new(failure)),
            }
        };
        let outcome =
            attempt.retry(BACKOFF).adjust(|failure, usual| wait_before_retry(failure, usual?));
        self.read(outcome.await.or_else(|failure| *failure)).await
    }

    async fn read(&self, outcome: reqwest::Result<Response>) -> Result<String> {
        let unreachable = |error: reqwest::Error| {
            let origin = self.url.origin().ascii_serialization();
            let what = if self.is_cluster { "the cluster" } else { "the API" };
            let (cause, advice) = (cause(&error), self.peer().1);
            Kind::Unavailable.because(format!("cannot reach {what} at {origin}: {cause}. {advice}"))
        };
        let reply = outcome.map_err(unreachable)?;
        let status = reply.status();
        let body = reply.text().await.map_err(unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        Err(match serde_json::from_str::<Problem>(&body) {
            Ok(problem) => {
                problem::explain(problem, status, self.token.is_some() && !self.is_cluster)
            }
            Err(_) => Kind::Unavailable
                .because(format!("{} (it answered {status})", self.not_the_api().message)),
        })
    }
}

/// The wait that the server asks for, or else the usual one. `None` if that is too long to retry.
fn wait_before_retry(failure: &reqwest::Result<Response>, usual: Duration) -> Option<Duration> {
    let asked = failure.as_ref().ok().and_then(|reply| reply.headers().get(RETRY_AFTER));
    let asked = asked.and_then(|value| value.to_str().ok()?.parse().ok());
    Some(asked.map_or(usual, Duration::from_secs)).filter(|wait| *wait <= LONGEST_RETRY_AFTER)
}

fn cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let api = Rest::new(&parse_address("a.test/base").unwrap()).unwrap();
        assert_eq!(api.named("a/../b?c").unwrap().url.path(), "/base/v1/a%2F..%2Fb%3Fc");
        assert!(["", ".", " .. ", ".\t."].iter().all(|name| api.named(name).is_err()));
    }
}

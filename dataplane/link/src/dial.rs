//! Finds the active coordinator, at any of its addresses, and opens a connection to it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Response, StatusCode, Upgraded, Url, redirect};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{FollowConfig, LinkError, tls, wire};

/// One address may lead to two coordinators: an active one and its standby, or one of each protocol
/// while a cluster is rebuilt. So a worker that reaches the wrong one dials again at once.
const REDIAL: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(11);
/// How long a call may hang before another joins it.
const HEDGE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Dialer {
    http: reqwest::Client,
    urls: Vec<Url>,
    tls: TlsConnector,
    /// The name that a relay gives.
    location: Option<String>,
    has_standby: bool,
    timeout: Duration,
    /// Whether the last attempt found no active coordinator, as during a takeover.
    is_lost: Arc<AtomicBool>,
}

impl Dialer {
    pub fn new(config: &FollowConfig) -> Result<Self, LinkError> {
        let (path, roles) = match config.relay {
            Some(_) => (wire::RELAY_PATH, tls::BETWEEN_LOCATIONS),
            None => (wire::PATH, tls::WITHIN_LOCATION),
        };
        let mut urls = config.coordinator_urls.clone();
        for url in &mut urls {
            url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        }
        let mut http = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        if let Some(guard) = config.relay.as_ref().and_then(|relay| relay.guard.as_ref()) {
            let allowed = urls.iter().try_for_each(|url| guard.check_url(url));
            allowed.map_err(|forbidden| LinkError::Unreachable(forbidden.to_string()))?;
            http = guard.restrict(http);
        }
        let (http, tls) = (http.http1_only().build()?, tls::connector(roles, &config.key));
        let location = config.relay.as_ref().map(|relay| relay.name.clone());
        let FollowConfig { has_standby, timeout, .. } = *config;
        Ok(Self { http, urls, tls, location, has_standby, timeout, is_lost: Arc::default() })
    }

    pub async fn connect(&self) -> Result<TlsStream<Upgraded>, LinkError> {
        let found = timeout(self.timeout, self.find()).await.map_err(LinkError::from).flatten();
        self.is_lost.store(found.as_ref().is_err_and(LinkError::is_absence), Ordering::Relaxed);
        let upgraded = found?.upgrade().await?;
        let stream = timeout(self.timeout, self.tls.connect(tls::server_name(), upgraded)).await?;
        stream.map_err(|error| match error.into() {
            LinkError::WrongKey if self.location.is_some() => LinkError::NotListed,
            error => error,
        })
    }

    /// Calls every address at once, and takes the first that answers as the active coordinator. A
    /// call to a frozen one of a pair hangs, so others join it.
    async fn find(&self) -> Result<Response, LinkError> {
        let is_wrong_one = |error: &LinkError| match error {
            LinkError::Protocol { .. } | LinkError::Standby => true,
            LinkError::Unreachable(_) => self.has_standby,
            _ => false,
        };
        let is_lost = self.is_lost.load(Ordering::Relaxed);
        let redial = if is_lost && self.has_standby { REDIAL.with_max_times(1) } else { REDIAL };
        let call = |url| (move || self.call(url)).retry(redial).when(is_wrong_one);
        let mut calls: FuturesUnordered<_> = self.urls.iter().map(call).collect();
        let mut cause = LinkError::TimedOut;
        let mut hedge = pin!(sleep(HEDGE));
        loop {
            tokio::select! {
                () = &mut hedge, if self.has_standby => {
                    calls.extend(self.urls.iter().map(call));
                    hedge.set(sleep(HEDGE));
                }
                outcome = calls.next() => match outcome {
                    Some(Ok(response)) => return Ok(response),
                    // A refusal, such as of another protocol, says more than an absence does.
                    Some(Err(error)) if cause.is_absence() => cause = error,
                    Some(Err(_)) => {}
                    None => return Err(cause),
                },
            }
        }
    }

    async fn call(&self, url: &Url) -> Result<Response, LinkError> {
        let request = match &self.location {
            Some(name) => (self.http.get(url.clone()).header(wire::LOCATION_HEADER, name))
                .header(UPGRADE, "websocket")
                .header(SEC_WEBSOCKET_VERSION, "13")
                .header(SEC_WEBSOCKET_KEY, wire::WEBSOCKET_KEY),
            None => self.http.post(url.clone()).header(UPGRADE, wire::UPGRADE_TOKEN),
        };
        let request = request.header(CONNECTION, "upgrade");
        let response = request.header(wire::PROTOCOL_HEADER, wire::protocol()).send().await?;
        let theirs = response.headers().get(wire::PROTOCOL_HEADER).and_then(|v| v.to_str().ok());
        match (response.status(), theirs) {
            (StatusCode::SWITCHING_PROTOCOLS, _) => Ok(response),
            (StatusCode::CONFLICT, Some(theirs)) => {
                Err(LinkError::Protocol { ours: wire::protocol(), theirs: theirs.into() })
            }
            (StatusCode::SERVICE_UNAVAILABLE, Some(_)) => Err(LinkError::Standby),
            (StatusCode::FORBIDDEN, Some(_)) => Err(LinkError::NotListed),
            (StatusCode::UPGRADE_REQUIRED, _) => Err(LinkError::NotUpgraded),
            (status, _) => Err(LinkError::Unreachable(format!("its address answers {status}"))),
        }
    }
}

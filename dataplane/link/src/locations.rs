//! The read locations that may follow a coordinator, and how far each has got.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use syncline_coordinator_api::Mark;
use syncline_model::node::ReadLocationLink;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{Traffic, tls};

const LONGEST_NAME: usize = 63;
/// Anyone who reaches the gateway can test guesses at a key offline.
const SHORTEST_KEY: usize = 32;
/// A partition closes no connection, so a relay that is silent for this long counts as gone.
const SILENCE: Duration = Duration::from_secs(10);

/// A location's name and key, which is written `name=key`.
#[derive(Clone, PartialEq, Eq)]
pub struct Listing {
    pub(crate) name: String,
    pub(crate) key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListingError {
    #[error("a location must be written as name=key")]
    Form,
    #[error("a location's name must be 1 to {LONGEST_NAME} of a-z, 0-9, _ and -")]
    Name,
    #[error(
        "a location's key must have at least {SHORTEST_KEY} characters, and no comma or space; \
         try `openssl rand -hex 32`"
    )]
    Key,
}

impl Listing {
    pub fn new(name: &str, key: &str) -> Result<Self, ListingError> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(ListingError::Name);
        }
        if key.len() < SHORTEST_KEY || key.contains(|it: char| it == ',' || it.is_whitespace()) {
            return Err(ListingError::Key);
        }
        Ok(Self { name: name.into(), key: key.into() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for Listing {
    type Err = ListingError;

    fn from_str(text: &str) -> Result<Self, ListingError> {
        let (name, key) = text.split_once('=').ok_or(ListingError::Form)?;
        Self::new(name.trim(), key.trim())
    }
}

#[derive(Clone, Default)]
pub struct ReadLocations(Arc<Mutex<BTreeMap<String, Arc<Location>>>>);

impl ReadLocations {
    /// Replaces the list. A location that is gone from it, or has another key, loses its
    /// connections.
    pub fn list(&self, listings: &[Listing]) {
        let mut locations = self.0.lock();
        for (name, gone) in locations.extract_if(.., |_, it| !listings.contains(&it.listing)) {
            tracing::info!(location = name, "ending a read location's access");
            gone.removed.cancel();
        }
        for listing in listings {
            locations.entry(listing.name.clone()).or_insert_with(|| Location::new(listing));
        }
    }

    pub fn status(&self) -> Vec<ReadLocationLink> {
        self.0.lock().values().map(|location| location.status()).collect()
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Location>> {
        self.0.lock().get(name).cloned()
    }
}

pub(crate) struct Location {
    listing: Listing,
    pub tls: TlsAcceptor,
    pub traffic: Arc<Traffic>,
    pub removed: CancellationToken,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    streams: usize,
    /// When the relay was sent the oldest heartbeat that it has not answered.
    asked_at: Option<Instant>,
    /// An end of the log that the relay has yet to confirm, and since when it has owed an answer.
    awaited: Option<(Mark, Instant)>,
    /// How long its last confirmation took.
    lag: Option<Duration>,
}

impl Location {
    fn new(listing: &Listing) -> Arc<Self> {
        Arc::new(Self {
            tls: tls::acceptor(tls::BETWEEN_LOCATIONS, &listing.key),
            listing: listing.clone(),
            traffic: Arc::default(),
            removed: CancellationToken::new(),
            progress: Mutex::default(),
        })
    }

    /// Counts the location as connected until the result is dropped.
    pub fn connected(&self) -> impl Drop {
        let mut progress = self.progress.lock();
        (progress.streams, progress.asked_at) = (progress.streams + 1, None);
        scopeguard::guard((), |()| {
            let mut progress = self.progress.lock();
            progress.streams -= 1;
            if progress.streams == 0 {
                // Its lag grows from here, until it confirms any place in the next stream.
                let since = progress.awaited.map_or_else(Instant::now, |(_, since)| since);
                progress.awaited = Some((Mark::default(), since));
            }
        })
    }

    /// Notes that the relay was told where the log ends. Returns its last measured lag.
    pub fn announce(&self, end: Mark) -> Option<Duration> {
        let mut progress = self.progress.lock();
        progress.asked_at.get_or_insert_with(Instant::now);
        progress.awaited.get_or_insert_with(|| (end, Instant::now()));
        progress.lag
    }

    pub fn hear(&self, reached: Mark) {
        let mut progress = self.progress.lock();
        progress.asked_at = None;
        if let Some((end, since)) = progress.awaited.take_if(|(end, _)| reached.covers(*end)) {
            progress.lag = (end != Mark::default()).then(|| since.elapsed());
        }
    }

    fn status(&self) -> ReadLocationLink {
        let progress = self.progress.lock();
        let lag = progress.lag.max(progress.awaited.map(|(_, since)| since.elapsed()));
        ReadLocationLink {
            name: self.listing.name.clone(),
            connected: progress.streams > 0
                && progress.asked_at.is_none_or(|at| at.elapsed() < SILENCE),
            lag_ms: lag.map(|lag| lag.as_millis() as u64),
            sent_bytes: self.traffic.sent(),
            received_bytes: self.traffic.received(),
        }
    }
}

//! Keeps a follower's [`Terms`]: on disk, so that they hold after a restart while it is cut off,
//! and in step with the clock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use syncline_coordinator_api::Terms;
use syncline_query::Version;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{FollowStatus, blocking};

const TICK: Duration = Duration::from_secs(1);
/// A restart makes a read location seem up to this much staler than it is.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Saved {
    terms: Terms,
    /// When the replica last held all that the coordinator had.
    fresh_at: SystemTime,
}

#[derive(Clone)]
pub(crate) struct TermsKeeper {
    pub terms: watch::Sender<Terms>,
    path: PathBuf,
    /// A relay's own limit, which it passes on to its workers.
    max_stale: Option<Duration>,
}

impl TermsKeeper {
    /// Reads what was saved. Also returns since when the replica has been stale.
    pub fn open(data_dir: &Path, max_stale: Option<Duration>) -> (Self, Instant) {
        let path = data_dir.join("terms.json");
        let saved = fs::read(&path).ok().and_then(|it| serde_json::from_slice::<Saved>(&it).ok());
        let keeper = Self { terms: watch::Sender::default(), path, max_stale };
        keeper.accept(saved.as_ref().map(|saved| saved.terms).unwrap_or_default());
        let age = saved.filter(|it| it.terms.is_far()).and_then(|it| it.fresh_at.elapsed().ok());
        let stale_since = ago(age.unwrap_or_default());
        keeper.judge(Some(stale_since));
        (keeper, stale_since)
    }

    /// Takes the terms that came over the link.
    pub fn accept(&self, given: Terms) {
        self.terms.send_if_modified(|terms| {
            let next = Terms {
                cookie_key: given.cookie_key,
                max_stale: self.max_stale.or(given.max_stale),
                abandoned: given.abandoned.max(terms.abandoned),
                expired: terms.expired,
            };
            std::mem::replace(terms, next) != next
        });
    }

    /// Decides whether a replica that has been behind since this time may still be served.
    pub fn judge(&self, behind_since: Option<Instant>) {
        self.terms.send_if_modified(|terms| {
            let limit = behind_since.zip(terms.max_stale);
            let expired = limit.is_some_and(|(since, limit)| since.elapsed() > limit);
            let is_news = std::mem::replace(&mut terms.expired, expired) != expired;
            if is_news && expired {
                tracing::warn!("this location is too stale to serve, until it has caught up");
            }
            is_news
        });
    }

    /// Saves each change. In a read location it also watches the time.
    pub async fn run(self, status: watch::Receiver<FollowStatus>) {
        let mut changes = self.terms.subscribe();
        let (mut saved, mut saved_at) = (Terms::default(), Instant::now());
        loop {
            let FollowStatus { behind_since, confirmed_at, .. } = *status.borrow();
            self.judge(behind_since);
            let terms = *changes.borrow_and_update();
            let is_due = terms.is_far() && saved_at.elapsed() >= SAVE_INTERVAL;
            if terms != saved || is_due {
                let age =
                    behind_since.or(confirmed_at).map(|since| since.elapsed()).unwrap_or_default();
                let content = Saved { terms, fresh_at: SystemTime::now() - age };
                let path = self.path.clone();
                // A full disk is reported by the replica, and an older time errs on the safe side.
                let _ = blocking(move || save(&path, &content)).await;
                (saved, saved_at) = (terms, Instant::now());
            }
            let wait = if terms.is_far() { TICK } else { Duration::MAX };
            let _ = timeout(wait, changes.changed()).await;
        }
    }
}

/// Records the end of a history that a follower has served and the coordinator lacks.
pub(crate) fn note_abandoned(terms: &watch::Sender<Terms>, end: Option<(u64, Version)>) {
    terms.send_if_modified(|terms| {
        let is_later = end > terms.abandoned;
        terms.abandoned = terms.abandoned.max(end);
        is_later
    });
}

pub(crate) fn ago(age: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(age).unwrap_or(now)
}

fn save(path: &Path, content: &Saved) -> io::Result<()> {
    let draft = path.with_extension("next");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(content)?)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

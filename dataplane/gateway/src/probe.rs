//! Asks workers whether they are ready, on connections that are kept. Opening one for each
//! question would cost as much as a hundred deliveries.

use std::collections::HashMap;
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::HOST;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{ANNOUNCEMENT_HEADER, Announcement, WorkerAddress};
use tokio::time::{Instant, timeout};

use crate::dial;

/// A connection that has not been used for this long is closed by [`Prober::sweep`].
const KEPT_TIME: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 4096;

/// `Some` if the worker is ready, with its announcement, which older releases lack.
pub type Answer = Option<Option<Announcement>>;

/// A worker's address, and the cluster that it is asked about.
type Key = (String, Option<ClusterId>);

#[derive(Default)]
pub struct Prober {
    kept: Mutex<HashMap<Key, Kept>>,
    /// How long a ready worker's answer stands, as long as its connection stays open.
    lifetime: Duration,
}

struct Kept {
    connection: SendRequest<Body>,
    answer: Answer,
    answered_at: Instant,
}

impl Prober {
    pub fn remembering(lifetime: Duration) -> Self {
        Self { kept: Mutex::default(), lifetime }
    }

    /// Without a cluster, any cluster's worker answers, which is how one learns whose it is.
    pub async fn probe(
        &self,
        cluster: Option<&ClusterId>,
        worker: &WorkerAddress,
        limit: Duration,
    ) -> Answer {
        let key = (worker.address.clone(), cluster.cloned());
        if let Some(answer) = self.standing_answer(&key) {
            return Some(answer);
        }
        let kept = self.kept.lock().remove(&key);
        let asked = async {
            if let Some(kept) = kept
                && let Ok(answered) = ask(kept.connection, cluster, worker).await
            {
                return Some(answered);
            }
            let connection = dial::open(&worker.address).await.ok()?;
            ask(connection, cluster, worker).await.ok()
        };
        let answered = timeout(limit, asked).await.ok()??;
        let answer = answered.answer.clone();
        self.kept.lock().insert(key, answered);
        answer
    }

    fn standing_answer(&self, key: &Key) -> Answer {
        let all = self.kept.lock();
        let kept = all.get(key)?;
        let stands = kept.answered_at.elapsed() < self.lifetime && !kept.connection.is_closed();
        kept.answer.clone().filter(|_| stands)
    }

    pub fn sweep(&self) {
        self.kept.lock().retain(|_, kept| kept.answered_at.elapsed() < KEPT_TIME);
    }
}

async fn ask(
    mut connection: SendRequest<Body>,
    cluster: Option<&ClusterId>,
    worker: &WorkerAddress,
) -> Result<Kept, BoxError> {
    let mut request = Request::get("/readyz").header(HOST, &worker.address).body(Body::empty())?;
    if let Some(cluster) = cluster {
        dial::name_cluster(&mut request, cluster, worker)?;
    }
    connection.ready().await?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    axum::body::to_bytes(Body::new(body), MAX_BODY_BYTES).await?;
    let announcement = head.headers.get(ANNOUNCEMENT_HEADER);
    let announcement = announcement.and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
    let answer: Answer = head.status.is_success().then_some(announcement);
    Ok(Kept { connection, answer, answered_at: Instant::now() })
}

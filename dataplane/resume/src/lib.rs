//! The resume store: a disposable key-value store of what returning clients need. Losing a record
//! costs one client a full download, so writes are made in the background and never synced.

mod file;
mod remote;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::file::RecordFile;
pub use crate::remote::{Askers, Availability, Batch, Batches, Remote};

/// Puts that come faster than this share a transaction.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const QUEUED_REQUESTS: usize = 16_384;

#[derive(Clone, Copy, Debug)]
pub struct RecordLimits {
    /// How long a record outlives its last put.
    pub age: Duration,
    pub bytes: u64,
}

impl Default for RecordLimits {
    fn default() -> Self {
        Self { age: Duration::from_secs(7 * 24 * 3_600), bytes: 1 << 30 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the store of resume records cannot be opened: {0}")]
pub struct RecordsError(String);

/// A handle on the store. One thread does all the work on its file.
#[derive(Clone)]
pub struct Records {
    requests: SyncSender<Request>,
    unwritten: Unwritten,
    remote: Option<Remote>,
}

/// Some records, in the order in which they were put.
pub struct Page {
    pub records: Vec<(u64, Bytes)>,
    /// The time and key after which the next page begins.
    pub end: (i64, i64),
}

type Unwritten = Arc<Mutex<HashMap<u64, Bytes>>>;

enum Request {
    /// There are puts to write, when it is time.
    Wake,
    Get(Vec<u64>, oneshot::Sender<HashMap<u64, Bytes>>),
    Page((i64, i64), oneshot::Sender<Page>),
    Flush(oneshot::Sender<()>),
}

impl Records {
    /// Opens the store, or starts an empty one if the file is damaged.
    pub fn open(path: &Path, limits: RecordLimits) -> Result<Self, RecordsError> {
        let file = RecordFile::open(path, limits);
        let file = file.map_err(|error| RecordsError(error.to_string()))?;
        let ((requests, queue), unwritten) = (sync_channel(QUEUED_REQUESTS), Unwritten::default());
        let records = Self { requests, unwritten: unwritten.clone(), remote: None };
        let thread = std::thread::Builder::new().name("records".into());
        thread
            .spawn(move || serve(file, &queue, &unwritten))
            .map_err(|error| RecordsError(error.to_string()))?;
        Ok(records)
    }

    /// Makes puts go on to the coordinator, and misses be fetched from it.
    pub fn backed_by(self, remote: Remote) -> Self {
        Self { remote: Some(remote), ..self }
    }

    /// The same store, without the coordinator behind it.
    pub fn local(&self) -> Self {
        Self { remote: None, ..self.clone() }
    }

    /// Stores a record without waiting. Putting it again restarts its age.
    pub fn put(&self, key: u64, body: Bytes) {
        if let Some(remote) = &self.remote {
            remote.put(key, body.clone());
        }
        self.put_local(key, body);
    }

    /// Reads the records that exist, after every earlier put. A worker asks its coordinator only
    /// for those that it lacks, so it does not see another worker replace one.
    pub async fn get(&self, keys: Vec<u64>) -> HashMap<u64, Bytes> {
        self.find(keys, false).await
    }

    /// Like [`Self::get`], but waits longer: for records without which a client downloads afresh.
    pub async fn get_needed(&self, keys: Vec<u64>) -> HashMap<u64, Bytes> {
        self.find(keys, true).await
    }

    async fn find(&self, mut keys: Vec<u64>, needed: bool) -> HashMap<u64, Bytes> {
        let mut found = self.get_local(keys.clone()).await;
        keys.retain(|key| !found.contains_key(key));
        if let Some(remote) = self.remote.as_ref().filter(|_| !keys.is_empty()) {
            for (key, body) in remote.get(keys, needed).await {
                self.put_local(key, body.clone());
                found.insert(key, body);
            }
        }
        found
    }

    /// The records that were written after an earlier page's end, or after `(0, 0)`.
    pub async fn page_after(&self, end: (i64, i64)) -> Option<Page> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.try_send(Request::Page(end, reply));
        answer.await.ok()
    }

    /// Returns once earlier puts are written, and the coordinator has them too if it answers.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.requests.try_send(Request::Flush(done));
        let _ = written.await;
        if let Some(remote) = &self.remote {
            remote.get(Vec::new(), true).await;
        }
    }

    fn put_local(&self, key: u64, body: Bytes) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.is_empty() {
            let _ = self.requests.try_send(Request::Wake);
        }
        if unwritten.len() < QUEUED_REQUESTS {
            unwritten.insert(key, body);
        }
    }

    async fn get_local(&self, keys: Vec<u64>) -> HashMap<u64, Bytes> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.try_send(Request::Get(keys, reply));
        answer.await.unwrap_or_default()
    }
}

fn serve(mut file: RecordFile, queue: &Receiver<Request>, unwritten: &Unwritten) {
    let mut next_write = Instant::now();
    // The first write also drops what has aged since the file was last open.
    file.write(&HashMap::new());
    loop {
        let request = if unwritten.lock().is_empty() {
            queue.recv().map_err(RecvTimeoutError::from)
        } else {
            queue.recv_timeout(next_write.saturating_duration_since(Instant::now()))
        };
        let is_last = matches!(request, Err(RecvTimeoutError::Disconnected));
        if is_last || matches!(request, Ok(Request::Flush(_))) || next_write <= Instant::now() {
            let puts = std::mem::take(&mut *unwritten.lock());
            if !puts.is_empty() {
                file.write(&puts);
                next_write = Instant::now() + WRITE_INTERVAL;
            }
        }
        match request {
            Ok(Request::Get(keys, reply)) => {
                let find = |key| {
                    let body = unwritten.lock().get(&key).cloned();
                    Some((key, body.or_else(|| file.read(key))?))
                };
                let _ = reply.send(keys.into_iter().filter_map(find).collect());
            }
            Ok(Request::Page(end, reply)) => drop(file.page_after(end).map(|it| reply.send(it))),
            Ok(Request::Flush(done)) => drop(done),
            Ok(Request::Wake) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn entries_survive_a_restart_within_their_limits() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("records.db");
        std::fs::write(&path, "not a database, and long enough to be taken for a header").unwrap();
        let keys: Vec<u64> = (0..200).map(|key| u64::MAX - key).collect();
        let stored = async |limits| Records::open(&path, limits).unwrap().get(keys.clone()).await;

        let records = Records::open(&path, RecordLimits::default()).unwrap();
        keys.iter().for_each(|&key| records.put(key, vec![7; 4_096].into()));
        assert_eq!(
            records.get(vec![u64::MAX, 1]).await,
            [(u64::MAX, vec![7; 4_096].into())].into()
        );

        records.flush().await;
        assert_eq!(stored(RecordLimits::default()).await.len(), 200);
        let kept = stored(RecordLimits { bytes: 500_000, ..RecordLimits::default() }).await.len();
        assert!((1..123).contains(&kept), "{kept}");
        assert!(stored(RecordLimits { age: Duration::ZERO, bytes: u64::MAX }).await.is_empty());
    }
}

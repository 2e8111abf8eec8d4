//! Keeps a copy of the active coordinator's resume records, on a standby or a relay.

use std::convert::Infallible;
use std::time::Duration;

use syncline_resume::{Page, Records};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::client::Client;
use crate::wire::{Call, Reply};

/// How often the coordinator looks for new records while it is asked for some.
const INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// The record that says how far a relay's copy has got. It is lost together with the others.
const BOOKMARK: u64 = 0;

/// Where a copy begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    Afresh,
    /// After the last record that this store was sent, so that none crosses twice.
    AtBookmark,
}

/// Copies every record, and then the new ones, until the result is dropped.
pub(crate) fn start(client: &Client, own: &Records, start: Start) -> AbortOnDropHandle<Infallible> {
    AbortOnDropHandle::new(tokio::spawn(copy(client.clone(), own.local(), start)))
}

async fn copy(client: Client, own: Records, start: Start) -> Infallible {
    let bookmark = own.get(vec![BOOKMARK]).await.remove(&BOOKMARK);
    let bookmark = bookmark.filter(|_| start == Start::AtBookmark);
    let mut after = bookmark.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or((0, 0));
    loop {
        match client.ask(&Call::RecordsAfter(after)).await {
            Ok(Reply::RecordPage { records, end }) => {
                records.into_iter().for_each(|record| own.put(record.key, record.body));
                if start == Start::AtBookmark && end != after {
                    own.put(BOOKMARK, serde_json::to_vec(&end).unwrap_or_default().into());
                }
                own.flush().await;
                after = end;
            }
            _ => sleep(INTERVAL).await,
        }
    }
}

/// The coordinator's answer: it waits a while for records rather than have the caller ask again.
pub(crate) async fn next_page(records: &Records, after: (i64, i64)) -> Option<Page> {
    let deadline = Instant::now() + LONGEST_WAIT;
    loop {
        let page = records.page_after(after).await?;
        if !page.records.is_empty() || Instant::now() >= deadline {
            return Some(page);
        }
        sleep(INTERVAL).await;
    }
}

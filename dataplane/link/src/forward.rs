//! Carries a worker's requests and resume records to its coordinator.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use syncline_coordinator_api::{Head, Request};
use syncline_resume::{Askers, Batch, Batches};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::client::Client;
use crate::wire::{Call, MAX_CALL_BYTES, Record, Reply};
use crate::{FollowStatus, LinkError};

/// Bounds the connections that a storm of clients opens to the coordinator.
const CONCURRENT_CALLS: usize = 16;
const RECORDS_RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(200)).without_max_times();
/// How long a client waits for records from another location. Then it downloads afresh.
const DISTANT_RECORDS_TIMEOUT: Duration = Duration::from_secs(2);

type Heads = watch::Receiver<Option<Head>>;
type Status = watch::Receiver<FollowStatus>;

/// Sends each request as a call. One that fails drops its reply, which means "unavailable".
pub(crate) async fn requests(
    client: Client,
    mut requests: mpsc::Receiver<Request>,
    heads: Heads,
    status: Status,
) {
    let mut tasks = JoinSet::new();
    let (refreshes, waiting) = mpsc::unbounded_channel();
    tasks.spawn(refresh_in_batches(client.clone(), waiting, heads, status));
    let permits = Arc::new(Semaphore::new(CONCURRENT_CALLS));
    while let Some(request) = requests.recv().await {
        while tasks.try_join_next().is_some() {}
        if let Request::Refresh { reply } = request {
            let _ = refreshes.send(reply);
            continue;
        }
        let (client, permits) = (client.clone(), permits.clone());
        tasks.spawn(async move {
            // Claims come one batch at a time, and must not queue behind what clients provoke.
            let is_claim = matches!(request, Request::ClaimGroups { .. });
            let _permit = if is_claim { None } else { permits.acquire().await.ok() };
            relay(&client, request).await;
        });
    }
}

async fn relay(client: &Client, request: Request) {
    match request {
        Request::SaveSchema { hash, json, reply } => {
            let read = |answer| matches!(answer, Reply::Saved).then_some(());
            answer(client, Call::SaveSchema { hash, json }, reply, read).await;
        }
        Request::LoadSchema { hash, reply } => {
            let read = |answer| if let Reply::Schema(json) = answer { Some(json) } else { None };
            answer(client, Call::LoadSchema { hash }, reply, read).await;
        }
        Request::ClaimGroups { claims, reply } => {
            let read =
                |answer| if let Reply::Owners(owners) = answer { Some(owners) } else { None };
            answer(client, Call::ClaimGroups(claims), reply, read).await;
        }
        Request::LoadZeroCacheGroup { group, reply } => {
            let read = |it| if let Reply::ZeroCacheGroup(json) = it { Some(json) } else { None };
            answer(client, Call::LoadZeroCacheGroup(group), reply, read).await;
        }
        Request::KeepIndexes(indexes) => drop(client.ask(&Call::KeepIndexes(indexes)).await),
        Request::Refresh { .. } | Request::NewEpoch { .. } => {}
    }
}

async fn answer<T>(
    client: &Client,
    call: Call,
    mut reply: oneshot::Sender<T>,
    read: impl FnOnce(Reply) -> Option<T>,
) {
    let answer = tokio::select! {
        answer = client.ask(&call) => answer.ok().and_then(read),
        () = reply.closed() => None,
    };
    if let Some(answer) = answer {
        let _ = reply.send(answer);
    }
}

/// Makes one refresh at a time. Requests that arrive during one share the next, because the one
/// in progress may miss transactions that committed before they were made.
async fn refresh_in_batches(
    client: Client,
    mut waiting: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    mut heads: Heads,
    status: Status,
) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, usize::MAX).await > 0 {
        let abandoned = async {
            for reply in &mut batch {
                reply.closed().await;
            }
        };
        let is_fresh = tokio::select! {
            outcome = refresh(&client, &mut heads, &status) => outcome.is_some(),
            () = abandoned => false,
        };
        for reply in batch.drain(..).filter(|_| is_fresh) {
            let _ = reply.send(());
        }
    }
}

async fn refresh(client: &Client, heads: &mut Heads, status: &Status) -> Option<()> {
    let Reply::Fresh { epoch, version } = client.ask(&Call::Refresh).await.ok()? else {
        return None;
    };
    // While this worker refuses the coordinator's history, its versions say nothing.
    if status.borrow().error == Some(LinkError::Diverged) {
        return None;
    }
    let is_there = |head: &Head| (head.replica.epoch(), head.version) >= (epoch, version);
    heads.wait_for(|head| head.as_ref().is_some_and(is_there)).await.ok().map(drop)
}

/// Sends each batch of resume records as one call. A call waits out a coordinator that is away, so
/// that the records of that time are there when their clients move to another worker.
pub(crate) async fn records(client: Client, mut batches: Batches, is_relayed: impl Fn() -> bool) {
    let mut searches = JoinSet::new();
    while let Some(Batch { put, get, mut askers }) = batches.next().await {
        while searches.try_join_next().is_some() {}
        // A larger call may be what the coordinator refuses, so it is not repeated.
        let may_repeat = put.iter().map(|(_, body)| body.len()).sum::<usize>() < MAX_CALL_BYTES / 2;
        let call = Call::Records { put: put.into_iter().map(Record::from).collect(), get };
        let ask = (|| client.ask(&call)).retry(RECORDS_RETRY);
        if let Ok(Reply::Records(found)) = ask.when(|error| may_repeat && error.is_absence()).await
        {
            let found = HashMap::from_iter(found.into_iter().map(|it| (it.key, it.body)));
            if is_relayed()
                && searches.len() < CONCURRENT_CALLS
                && let Some((needy, keys)) = askers.split_off_needy(&found)
            {
                searches.spawn(search_afar(client.clone(), needy, keys, found.clone()));
            }
            askers.answer(&found);
        }
    }
}

/// Fetches the records of clients that have come from another location faster than those did. It
/// is a call of its own, so that no other client waits behind it.
async fn search_afar(
    client: Client,
    askers: Askers,
    keys: Vec<u64>,
    mut found: HashMap<u64, Bytes>,
) {
    let call = Call::DistantRecords(keys);
    if let Ok(Ok(Reply::Records(more))) = timeout(DISTANT_RECORDS_TIMEOUT, client.ask(&call)).await
    {
        found.extend(more.into_iter().map(|it| (it.key, it.body)));
    }
    askers.answer(&found);
}

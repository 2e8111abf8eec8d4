//! Takes workers' requests, whether or not a session is running.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use syncline_link::{Freshness, Request};
use syncline_upstream::{Client, app_tables, connect};
use tokio::sync::{mpsc, oneshot, watch};

use crate::Config;
use crate::failure::{Failure, within};

/// Requests beyond this many are dropped, which tells the worker to try again.
const MAX_WAITING_REFRESHES: usize = 65_536;
const MAX_WAITING_SCHEMAS: usize = 64;

pub type Refreshes = mpsc::Receiver<oneshot::Sender<Freshness>>;

/// The requests that are a session's to answer.
pub struct Inbox {
    refreshes: Mutex<Option<mpsc::Sender<oneshot::Sender<Freshness>>>>,
    /// The latest epoch in which a worker is known to be ahead of us.
    pub outdated_epoch: watch::Sender<u64>,
}

impl Inbox {
    /// While nobody holds the result, refreshes are refused.
    pub fn take_refreshes(&self) -> Refreshes {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_REFRESHES);
        *self.refreshes.lock() = Some(sender);
        receiver
    }
}

enum SchemaRequest {
    Save { hash: u64, json: String, reply: oneshot::Sender<()> },
    Load { hash: u64, reply: oneshot::Sender<Option<String>> },
}

pub fn route(
    config: Config,
    mut requests: mpsc::Receiver<Request>,
) -> (Arc<Inbox>, impl Future<Output = Infallible>) {
    let inbox =
        Arc::new(Inbox { refreshes: Mutex::default(), outdated_epoch: watch::Sender::new(0) });
    let (schemas, schema_requests) = mpsc::channel(MAX_WAITING_SCHEMAS);
    let shared = inbox.clone();
    let routing = async move {
        while let Some(request) = requests.recv().await {
            match request {
                Request::Refresh { reply } => {
                    if let Some(session) = &*shared.refreshes.lock() {
                        let _ = session.try_send(reply);
                    }
                }
                Request::NewEpoch { after } => {
                    shared.outdated_epoch.send_modify(|epoch| *epoch = after.max(*epoch));
                }
                Request::SaveSchema { json, .. } if json.len() > app_tables::MAX_SCHEMA_BYTES => {
                    tracing::warn!(bytes = json.len(), "a client's schema is too large to store");
                }
                Request::SaveSchema { hash, json, reply } => {
                    let _ = schemas.try_send(SchemaRequest::Save { hash, json, reply });
                }
                Request::LoadSchema { hash, reply } => {
                    let _ = schemas.try_send(SchemaRequest::Load { hash, reply });
                }
            }
        }
    };
    (inbox, async move {
        tokio::join!(routing, serve_schemas(config, schema_requests));
        std::future::pending().await
    })
}

/// Schemas are asked for rarely, so the connection lasts only while some are waiting.
async fn serve_schemas(config: Config, mut requests: mpsc::Receiver<SchemaRequest>) {
    while let Some(first) = requests.recv().await {
        let waiting = std::iter::once(first).chain(std::iter::from_fn(|| requests.try_recv().ok()));
        let serve = async {
            let client = connect(&config.upstream).await?;
            for request in waiting {
                within(config.link_timeout, answer(&client, &config, request)).await?;
            }
            Ok::<_, Failure>(())
        };
        if let Err(error) = serve.await {
            tracing::warn!(%error, "cannot reach the table of client schemas");
        }
    }
}

async fn answer(
    client: &Client,
    config: &Config,
    request: SchemaRequest,
) -> Result<(), syncline_upstream::Error> {
    let scope = config.scope();
    match request {
        SchemaRequest::Save { hash, json, reply } => {
            app_tables::save_schema(client, &scope, hash, &json).await?;
            let _ = reply.send(());
        }
        SchemaRequest::Load { hash, reply } => {
            let _ = reply.send(app_tables::load_schema(client, &scope, hash).await?);
        }
    }
    Ok(())
}

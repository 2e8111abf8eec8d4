//! The coordinator's side of the link, which is also a relay's towards its workers.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use syncline_coordinator_api::{CoordinatorHandle, Duty, Terms, Unavailable};
use syncline_model::replication::ReplicationStatus;
use syncline_resume::{Page, Records};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::compression::Codec;
use crate::feed::{Feed, Follower};
use crate::peer::{Peer, Stop, WRITE_TIMEOUT};
use crate::wire::{self, Call, Connection, Record, Reply};
use crate::{FollowStatus, ReadLocations, mirror, tls};

/// How long a stranger can hold a connection open.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// What a server of the link is.
pub enum Tier {
    Coordinator {
        locations: ReadLocations,
        /// The key of its workers' cookies.
        cookie_key: [u8; 32],
        replication: watch::Receiver<ReplicationStatus>,
    },
    /// A relay, with the state of its own link.
    Relay { status: watch::Receiver<FollowStatus>, terms: watch::Sender<Terms> },
}

/// The routes that workers and relays call. Their streams end when the coordinator stops.
pub fn router(
    coordinator: CoordinatorHandle,
    records: Records,
    cluster_key: &str,
    tier: Tier,
) -> Router {
    let feed = Feed::new(coordinator.clone(), &tier);
    let tls = tls::acceptor(tls::WITHIN_LOCATION, cluster_key);
    Router::new()
        .route(wire::PATH, post(accept_worker))
        .route(wire::RELAY_PATH, get(accept_relay))
        .with_state(Arc::new(Server { coordinator, records, tls, feed, tier }))
}

struct Server {
    coordinator: CoordinatorHandle,
    records: Records,
    tls: TlsAcceptor,
    feed: Feed,
    tier: Tier,
}

async fn accept_worker(State(server): State<Arc<Server>>, mut request: Request) -> Response {
    let upgrade = match server.take_upgrade(&mut request) {
        Ok(upgrade) => upgrade,
        Err(status) => return refuse(status),
    };
    tokio::spawn(async move {
        if let Some(peer) = authenticate(upgrade, &server.tls, None).await {
            server.serve(peer, Follower::Worker).await;
        }
    });
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, wire::UPGRADE_TOKEN)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

async fn accept_relay(State(server): State<Arc<Server>>, mut request: Request) -> Response {
    let Tier::Coordinator { locations, replication, .. } = &server.tier else {
        return refuse(StatusCode::FORBIDDEN);
    };
    let upgrade = match server.take_upgrade(&mut request) {
        Ok(_) if is_replaced(&replication.borrow()) => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE);
        }
        Ok(upgrade) => upgrade,
        Err(status) => return refuse(status),
    };
    let name = request.headers().get(wire::LOCATION_HEADER).and_then(|name| name.to_str().ok());
    let Some(location) = name.and_then(|name| locations.find(name)) else {
        return refuse(StatusCode::FORBIDDEN);
    };
    let mut replication = replication.clone();
    tokio::spawn(async move {
        let serve = async {
            let codec = Codec::new(location.traffic.clone());
            let peer = authenticate(upgrade, &location.tls, Some(codec)).await?;
            server.serve(peer, Follower::Relay(&location)).await;
            Some(())
        };
        let replaced = async { replication.wait_for(is_replaced).await.is_ok() };
        tokio::select! {
            biased;
            () = location.removed.cancelled() => {}
            true = replaced => {}
            _ = serve => {}
        }
    });
    let accept = (SEC_WEBSOCKET_ACCEPT, wire::WEBSOCKET_ACCEPT);
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), accept];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// Whether the coordinator has let go of the database, so that its log will never grow again.
fn is_replaced(status: &ReplicationStatus) -> bool {
    status.problems.iter().any(|problem| matches!(&*problem.code, "superseded" | "retired"))
}

/// The caller's next connection to this address may reach a coordinator that suits it.
fn refuse(status: StatusCode) -> Response {
    let headers = [(wire::PROTOCOL_HEADER, wire::protocol()), ("connection", "close".into())];
    (status, headers).into_response()
}

async fn authenticate(upgrade: OnUpgrade, tls: &TlsAcceptor, codec: Option<Codec>) -> Option<Peer> {
    let handshake = async { tls.accept(TokioIo::new(upgrade.await.ok()?)).await.ok() };
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()??;
    Some(Peer(Connection::new(stream, wire::MAX_CALL_BYTES).compressed_by(codec)))
}

impl Server {
    fn stands_by(&self) -> bool {
        self.coordinator.followers.duty() == Duty::Standby
    }

    fn take_upgrade(&self, request: &mut Request) -> Result<OnUpgrade, StatusCode> {
        if request.headers().get(wire::PROTOCOL_HEADER).is_none_or(|it| *it != wire::protocol()) {
            return Err(StatusCode::CONFLICT);
        }
        if self.stands_by() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        request.extensions_mut().remove().ok_or(StatusCode::UPGRADE_REQUIRED)
    }

    /// Answers a connection's calls in turn.
    async fn serve(&self, mut peer: Peer, caller: Follower<'_>) {
        while let Ok(Ok(call)) = timeout(IDLE_TIMEOUT, peer.0.receive_call()).await
            && !self.stands_by()
        {
            let is_stream = matches!(call, Call::Follow { .. } | Call::StandBy { .. });
            let outcome = match self.answer(call, caller, &mut peer).await {
                Err(Stop::Refuse(reply)) => peer.send([reply]).await,
                outcome => outcome,
            };
            if outcome.is_err() {
                return;
            }
            // Closing the connection is what marks the end of a stream.
            if is_stream {
                break;
            }
        }
        let _ = timeout(WRITE_TIMEOUT, peer.0.close()).await;
    }

    async fn answer(&self, call: Call, caller: Follower<'_>, peer: &mut Peer) -> Result<(), Stop> {
        let coordinator = &self.coordinator;
        let reply = match call {
            Call::Follow { state, is_overdue, abandoned } => {
                return self.feed.follower(caller, state, is_overdue, abandoned, peer).await;
            }
            // Commits wait for a standby, so no other location may be one.
            Call::StandBy { .. } if matches!(caller, Follower::Relay(_)) => {
                Reply::Failed("a relay cannot be a standby".into())
            }
            Call::StandBy { id, reached } => return self.feed.standby(id, reached, peer).await,
            Call::Reached(_) => return Ok(()),
            Call::RecordsAfter(end) => {
                let Page { records, end } =
                    peer.during(mirror::next_page(&self.records, end)).await?.ok_or(Unavailable)?;
                Reply::RecordPage { records: records.into_iter().map(Record::from).collect(), end }
            }
            Call::Refresh => {
                peer.during(coordinator.refresh()).await??;
                let head = coordinator.heads.borrow().clone().ok_or(Unavailable)?;
                Reply::Fresh { epoch: head.replica.epoch(), version: head.version }
            }
            Call::SaveSchema { hash, json } => {
                peer.during(coordinator.save_schema(hash, json)).await??;
                Reply::Saved
            }
            Call::KeepIndexes(indexes) => {
                coordinator.keep_indexes(indexes);
                Reply::Saved
            }
            Call::Records { put, get } => {
                put.into_iter().for_each(|record| self.records.put(record.key, record.body));
                let found = peer.during(self.records.local().get(get)).await?;
                Reply::Records(found.into_iter().map(Record::from).collect())
            }
            Call::DistantRecords(keys) => {
                let found = peer.during(self.records.get(keys)).await?;
                Reply::Records(found.into_iter().map(Record::from).collect())
            }
            Call::ClaimGroups(claims) => {
                Reply::Owners(peer.during(coordinator.claim_groups(claims)).await??)
            }
            Call::LoadZeroCacheGroup(group) => {
                Reply::ZeroCacheGroup(peer.during(coordinator.load_zero_cache_group(group)).await??)
            }
            Call::LoadSchema { hash } => {
                Reply::Schema(peer.during(coordinator.load_schema(hash)).await??)
            }
        };
        peer.send([reply]).await
    }
}

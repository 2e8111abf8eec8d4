//! One client's connection. Its parts run side by side in one task, so that pings are answered
//! whatever the app, its shard or a large poke are doing.

mod admission;
mod analyzer;
mod authorizer;
mod carried;
mod pusher;
mod reader;
mod upgrade;
mod writer;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use authorizer::{POSTPONEMENT, confirm_outage};
pub(crate) use carried::accept_mux;
use futures_util::StreamExt;
use futures_util::future::{Either, OptionFuture};
use futures_util::stream::FuturesUnordered;
use http::HeaderMap;
use syncline_protocol::connect::Connect;
use syncline_protocol::cookie::Cookie;
use syncline_protocol::down::{self, Error, Kind};
use syncline_protocol::poke::Poke;
use syncline_shard::{Request, retry_soon};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
pub(crate) use upgrade::connect;

use self::reader::{Charged, Reader, Source};
use self::writer::write;
use crate::app::{AppCaller, Token};
use crate::health::{Fault, Retry, Subject};
use crate::owners::OwnershipClaim;
use crate::shards::{Outgoing, SessionChannels, SessionHandle};
use crate::socket::{CloseReason, Socket};
use crate::spans::traced;
use crate::{Shared, clock, rate_limit};

/// `connected` waits this long for the first poke, so that a refusal can come in its place; see
/// [`Socket::let_greeting_land`]. The client allows ten seconds.
const GREETING_DELAY: Duration = Duration::from_secs(3);
const INIT_TIMEOUT: Duration = Duration::from_secs(30);
/// A drain hands over this many clients a second, or all of them within `LONGEST_DRAIN`. Any
/// faster, and they would queue at the next worker and at the app.
const DRAINED_PER_SECOND: f64 = 50.0;
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

async fn run(
    shared: &Arc<Shared>,
    socket: &Arc<Socket>,
    connect: Connect,
    headers: HeaderMap,
    source: Source,
) -> CloseReason {
    let SessionChannels { session, peer, questions, mut outgoing } =
        shared.shards.open_channels(socket.clone());
    let user = OnceLock::new();
    let close_reason = async {
        let mut connect = connect;
        let token = Token::new(connect.token.take().as_deref(), connect.user.as_deref())?;
        let socket_id = std::mem::take(&mut connect.socket_id);
        let greeting_delay = greeting_delay(&connect);

        let (token, mut tokens) = watch::channel(token);
        let (init, first_message) = oneshot::channel();
        let (requests, waiting_requests) = mpsc::channel(16);
        let (pushes, pusher) =
            pusher::queue(&connect, session.clone(), shared.config.max_frame_bytes);
        let mut reader = Reader::new(shared, socket, &connect, token, init, requests, pushes);
        reader.source = Some(source);
        if let Some(init) = connect.init.take() {
            reader.initialise(init, None).await?;
        }

        let claim = OnceLock::new();
        let serve = pin!(async {
            let init = timeout(INIT_TIMEOUT, first_message).await.ok().and_then(Result::ok);
            let (init, memory) = init.ok_or_else(|| retry_soon("No initConnection arrived."))?;
            tokens.mark_unchanged();
            let app = AppCaller::new(
                shared.clone(),
                connect.user.clone(),
                tokens.clone(),
                &init,
                &headers,
            );
            let app = Arc::new(app);
            drop(headers);
            let user = *user.get_or_init(|| app.claimed_user());
            let push_lock = {
                let trace = init.traceparent.clone();
                let span = tracing::debug_span!("connect", otel.kind = "server");
                let admit = admission::admit(shared, &app, &session, &claim, peer, connect, *init);
                Box::pin(traced(trace.as_deref(), span, admit))
            };
            let push_lock = push_lock.await?;
            drop(memory);
            shared.health.add_witness(user, &app);
            pusher.start(shared, app.clone(), push_lock, claim.get().cloned());
            tokio::select! {
                close_reason = authorizer::run(shared, &app, &session, questions, tokens) => close_reason,
                () = forward(&session, waiting_requests) => Err(CloseReason::Gone),
                Some(error) = OptionFuture::from(claim.get().map(|claim| claim.refused())) => {
                    Err(error.into())
                }
            }
        });
        let write = async {
            let mut next = timeout(greeting_delay, outgoing.recv()).await.ok();
            if !matches!(next, Some(None | Some(Outgoing::Close(_)))) {
                socket.greet(down::connected(&socket_id, clock::now())).await?;
                if next.is_none() {
                    socket.flush().await?;
                }
            }
            loop {
                let message = match next.take() {
                    Some(message) => message,
                    None => outgoing.recv().await,
                };
                let message = message.ok_or(CloseReason::Gone)?;
                if let (Some(claim), Outgoing::Poke { poke, .. }) = (claim.get(), &message) {
                    Box::pin(await_ownership(claim, &session, poke)).await?;
                }
                write(shared, &session, message).await?;
            }
        };
        let expire = pin!(expire(shared, socket));
        // These are polled only when woken for their own sake, and not at every ping.
        let mut seldom = FuturesUnordered::from_iter([Either::Left(serve), Either::Right(expire)]);
        tokio::select! {
            biased;
            close_reason = write => close_reason,
            close_reason = reader.run() => close_reason,
            Some(close_reason) = seldom.next() => close_reason,
        }
    };
    let Err::<Infallible, _>(close_reason) = close_reason.await;
    if let (CloseReason::Refused(error), Some(&user)) = (&close_reason, user.get())
        && error.kind == Kind::SchemaVersionNotSupported
        && let Some(head) = shared.coordinator.heads.borrow().as_ref()
    {
        let retry = Retry::Catalog(head.replica.catalog());
        shared.health.failed(Subject::Connections, user, Fault::Schema, retry);
    }
    socket.decline_offers();
    session.send(Request::Leave).await;
    close_reason
}

/// Holds back a poke that tells of the group's mutations until the user is known to own the group.
async fn await_ownership(
    claim: &OwnershipClaim,
    session: &SessionHandle,
    poke: &Poke,
) -> Result<(), Error> {
    if poke.tells_of_mutations() {
        claim.granted_to_read().await?;
        session.awaits_claim.store(false, Relaxed);
    } else {
        claim.presume();
    }
    Ok(())
}

async fn expire(shared: &Shared, socket: &Socket) -> Result<Infallible, CloseReason> {
    tokio::select! {
        error = drain(shared) => Err(error.into()),
        () = socket.fall_silent() => Err(CloseReason::Gone),
    }
}

fn greeting_delay(connect: &Connect) -> Duration {
    // One whose `initConnection` did not fit the header sends it only once greeted, and one from
    // zero-cache is sent away right after its first poke.
    let is_from_zero_cache = connect.cookie.as_deref().is_some_and(|c| Cookie::parse(c).is_none());
    if connect.init.is_none() || is_from_zero_cache { Duration::ZERO } else { GREETING_DELAY }
}

async fn forward(session: &SessionHandle, mut requests: mpsc::Receiver<Box<Charged<Request>>>) {
    let mut paid_until = Instant::now();
    while let Some(request) = requests.recv().await {
        let wait = rate_limit::REQUESTS.reserve(&mut paid_until, Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        let (request, _memory) = *request;
        session.forward(request).await;
    }
}

/// Waits for a drain, or for the replica to expire, then for this connection's turn to leave.
pub(crate) async fn drain(shared: &Shared) -> Error {
    let why = tokio::select! {
        () = shared.draining.cancelled() => "This server is shutting down.",
        () = shared.coordinator.expired() => crate::terms::EXPIRED,
    };
    let spread =
        Duration::from_secs_f64(shared.metrics.connections.get() as f64 / DRAINED_PER_SECOND);
    sleep(spread.min(LONGEST_DRAIN).mul_f64(rand::random())).await;
    let wait = Duration::from_millis(rand::random_range(50..400));
    Error::retry(Kind::Rehome, why, wait)
}

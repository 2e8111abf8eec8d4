//! `GET /q/<name>`: a named query's result as JSON, as an Atom feed, or as a stream of events.

mod allowed;
mod atom;
mod body_sender;
mod request;
mod stream;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, ETAG, RETRY_AFTER, VARY,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use syncline_coordinator_api::Head;
use syncline_model::history::DataVersion;
use syncline_protocol::nested::{Unwritable, Writer};
use syncline_query::Tree;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout, timeout_at};
use tower_http::cors::{AllowCredentials, AllowHeaders, AllowOrigin, CorsLayer};

pub(crate) use self::allowed::Allowed;
use self::body_sender::{BodySender, PIECE_BYTES};
pub(crate) use self::request::named_query;
use self::request::{Form, ReadRequest};
use crate::app::{AppCaller, Token};
use crate::rate_limit::{self, RateLimiter};
use crate::{Problem, Shared};
use syncline_shard::Identity;
use syncline_shard::{Served, Shown, Unserved};

const VERSION: HeaderName = HeaderName::from_static("syncline-version");
/// How long a read waits for the first copy, or for the version that it names.
const PATIENCE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 4_096;
const WRITERS_AT_ONCE: usize = 4;

pub(crate) struct Limits {
    places: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    by_caller: RateLimiter<Identity>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(READS_AT_ONCE)),
            writers: Arc::new(Semaphore::new(WRITERS_AT_ONCE)),
            by_caller: RateLimiter::new(rate_limit::READS),
        }
    }
}

pub(crate) fn routes(shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    let shared = shared.clone();
    // Any page may read with a token that it holds. Only a listed one may with cookies.
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_credentials(AllowCredentials::predicate(move |origin, _| {
            shared.config.query.lists(Some(origin))
        }))
        .allow_methods([Method::GET, Method::HEAD])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([ETAG, VERSION, RETRY_AFTER])
        .max_age(Duration::from_hours(2));
    let only_get = async || {
        let advice = "Queries are read with GET. Writes go to the app.";
        ([(ALLOW, "GET, HEAD")], Problem::new(StatusCode::METHOD_NOT_ALLOWED, advice))
    };
    let read: MethodRouter<Arc<Shared>> = get(read).fallback(only_get).layer(cors);
    Router::new().route("/q/{name}", read.clone()).route("/{base}/q/{name}", read)
}

async fn read(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    shared.metrics.count_read();
    let (request, _) = request.into_parts();
    let form = Form::wanted(&request.headers);
    let mut response = match ReadRequest::parse(request, form) {
        Ok(asked) => answer(&shared, asked).await.into_response(),
        Err(problem) => problem.into_response(),
    };
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    if is_unauthorized && form == Form::Atom {
        headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="Syncline""#));
    }
    if let Some(head) = shared.coordinator.heads.borrow().as_ref() {
        headers.entry(VERSION).or_insert_with(|| header(version_of(head)));
    }
    // Only the app knows whether a reply depended on who asked, so none is for a shared cache.
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    headers.insert(VARY, HeaderValue::from_static("accept, authorization, cookie"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn answer(shared: &Arc<Shared>, asked: ReadRequest) -> Result<Response, Problem> {
    let place = shared.reads.places.clone().try_acquire_owned();
    let place = place.map_err(|_| Problem::unavailable("Too many reads are waiting."))?;
    throttle(shared, &asked).await?;
    let token = Token::bearer(asked.token.as_deref())?;
    let app = AppCaller::for_read(shared.clone(), token, &asked.headers);
    let query = Allowed::ask(shared, &app, asked.query.clone()).await?;
    if timeout(PATIENCE, reach(shared, asked.after)).await.is_err() {
        return Err(behind(asked.after));
    }
    let mut served = query.serve(shared, asked.after).await?;
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while is_held(&served) && timeout_at(deadline, served.changes.changed()).await.is_ok() {
        served = query.serve(shared, asked.after).await?;
    }
    let shown = shown(&served)?;
    let (content_type, (body, hash)) = match asked.form {
        Form::Json => ("application/json", json(shared, &shown).await?),
        Form::Atom => {
            let feed = atom::AtomFeed::new(
                &shared.config.cluster_id,
                &shared.store.format.keys,
                &asked.query,
            );
            let written = write(shared, &shown, move |tree| feed.write(tree)).await?;
            ("application/atom+xml; charset=utf-8", written.map_err(Problem::query_failed)?)
        }
        Form::Events => {
            let (version, seen) = (served.version, asked.seen);
            let events = stream::start(shared.clone(), app, query, served, seen).await?;
            return Ok(([(VERSION, header(version))], events).into_response());
        }
    };

    let tag = format!("\"{}\"", short(&hash));
    let known = asked.headers.typed_get::<IfNoneMatch>().zip(tag.parse::<ETag>().ok());
    let headers = [(ETAG, header(tag)), (VERSION, header(served.version))];
    if known.is_some_and(|(known, tag)| !known.precondition_passes(&tag)) {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let about = [(CONTENT_TYPE, header(content_type)), (CONTENT_LENGTH, body.len().into())];
    if !asked.wants_body {
        return Ok((headers, about).into_response());
    }
    if body.len() <= PIECE_BYTES {
        shared.metrics.sent_bytes.add(body.len() as u64);
        return Ok((headers, about, body).into_response());
    }
    let (body_sender, pieces) = BodySender::open(shared.clone());
    shared.sessions.spawn(async move {
        let _ = body_sender.send(body).await;
        drop(place);
    });
    Ok((headers, about, pieces).into_response())
}

async fn throttle(shared: &Shared, asked: &ReadRequest) -> Result<(), Problem> {
    if shared.draining.is_cancelled() {
        return Err(Problem::unavailable("This server is shutting down."));
    }
    if shared.coordinator.terms.borrow().expired {
        return Err(Problem::unavailable(crate::terms::EXPIRED));
    }
    if shared.context.memory.is_full() {
        return Err(no_memory());
    }
    let cookies = asked.headers.get(COOKIE).map(HeaderValue::as_bytes);
    let caller =
        shared.store.format.keys.identity(asked.token.as_deref().map(str::as_bytes).or(cookies));
    let wait = shared.reads.by_caller.reserve(caller, Instant::now()).ok_or_else(|| {
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "This caller makes over 1,000 reads a second.")
    })?;
    if !wait.is_zero() {
        sleep(wait).await;
    }
    Ok(())
}

async fn reach(shared: &Shared, after: Option<DataVersion>) {
    let mut heads = shared.coordinator.heads.clone();
    let _ =
        heads.wait_for(|head| head.as_ref().is_some_and(|h| Some(version_of(h)) >= after)).await;
}

fn behind(after: Option<DataVersion>) -> Problem {
    Problem::unavailable(match after {
        Some(after) => format!(
            "This server has not reached version {after}. Try again, unless that version is \
             another cluster's."
        ),
        None => "The database is not copied yet; the server's status says why.".into(),
    })
}

fn no_memory() -> Problem {
    Problem::unavailable("This server has no memory left for this read.")
}

/// Whether there is no result only because the query reads a table that is behind.
fn is_held(served: &Served) -> bool {
    matches!(served.shown, Err(Unserved::Behind))
}

fn shown(served: &Served) -> Result<Arc<Shown>, Problem> {
    served.shown.clone().map_err(|why| match why {
        Unserved::Behind => Problem::unavailable(
            "A table that this query reads is being copied or migrated; the server's status says \
             which.",
        ),
        Unserved::TooLarge => Problem::query_failed(Unwritable::TooLarge),
        Unserved::Failed(message) => Problem::unanswerable(message),
        Unserved::ReplicaUnreadable => Problem::unavailable("This server cannot read its replica."),
    })
}

async fn json(shared: &Shared, shown: &Arc<Shown>) -> Result<(Bytes, blake3::Hash), Problem> {
    let write = || write(shared, shown, |tree| Writer::new(tree).array());
    shown.json.get_or_try_init(write).await?.clone().map_err(Problem::query_failed)
}

/// On another thread, since a result may be tens of megabytes.
async fn write(
    shared: &Shared,
    shown: &Arc<Shown>,
    write: impl FnOnce(&Tree) -> Result<String, Unwritable> + Send + 'static,
) -> Result<Result<(Bytes, blake3::Hash), Unwritable>, Problem> {
    let (permit, shown) = (shared.reads.writers.clone().acquire_owned().await, shown.clone());
    let written = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let text = match write(&shown.tree) {
            Ok(text) => text,
            Err(why) => return Ok(Err(why)),
        };
        let hash = blake3::hash(text.as_bytes());
        Ok(Ok((shown.keep(text).map_err(|_| no_memory())?, hash)))
    });
    written.await.map_err(|_| Problem::unavailable("This server is shutting down."))?
}

fn short(hash: &blake3::Hash) -> String {
    hash.to_hex()[..32].to_owned()
}

pub(crate) fn version_of(head: &Head) -> DataVersion {
    DataVersion { epoch: head.replica.epoch(), number: head.version }
}

fn header(text: impl ToString) -> HeaderValue {
    HeaderValue::try_from(text.to_string()).unwrap_or(HeaderValue::from_static(""))
}

//! Lets a connection in: asks the app who it is, works out what it holds, and joins its group.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use syncline_coordinator_api::Unavailable;
use syncline_protocol::connect::Connect;
use syncline_protocol::cookie::Cookie;
use syncline_protocol::down::{Error, Kind};
use syncline_protocol::up::{InitConnection, NamedQuery, QueryOp};
use syncline_query::Views;
use syncline_shard::record::Visit;
use syncline_shard::{Identity, Join, MAX_QUERIES, Past, Schema, overloaded, retry_soon};
use syncline_socket::GREETING_TIME;
use tokio::time::{sleep, timeout};

use crate::Shared;
use crate::app::AppCaller;
use crate::owners::OwnershipClaim;
use crate::shards::{Peer, PushLock, SessionHandle};

/// How long a connection waits for the first copy, or for the coordinator, before it is sent away.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const SCHEMA_PATIENCE: Duration = Duration::from_secs(3);

/// Authorises a new connection and joins it to its group. If the group's owner is not known yet,
/// sets `claim` before any poke can come.
pub(super) async fn admit(
    shared: &Shared,
    app: &AppCaller,
    session: &SessionHandle,
    claim: &OnceLock<Arc<OwnershipClaim>>,
    peer: Peer,
    connect: Connect,
    mut init: InitConnection,
) -> Result<PushLock, Error> {
    let wait = shared.connection_limiter.reserve(connect.group.clone(), Instant::now());
    let wait =
        wait.ok_or_else(|| overloaded("This client group connects over ten times a second."))?;
    if !wait.is_zero() {
        sleep(wait).await;
    }
    let place = shared.admissions.try_acquire();
    let _place = place.map_err(|_| overloaded("Too many clients are connecting at once."))?;
    let mut heads = shared.coordinator.heads.clone();
    if !timeout(PATIENCE, heads.wait_for(Option::is_some)).await.is_ok_and(|head| head.is_ok()) {
        return Err(retry_soon("The database is not copied yet; the server's status says why."));
    }

    let listed = init.desired_queries_patch.0.iter().filter_map(|op| match op {
        QueryOp::Put { query, .. } => Some(query.clone()),
        _ => None,
    });
    let listed: Vec<NamedQuery> = listed.take(MAX_QUERIES).collect();
    let (identity, answers) = app.transform(&listed, init.traceparent.as_deref()).await?;

    let (visit, owner) = shared.store.group(&connect.group).await;
    let pending = shared.owners.admit(&connect, app.account(), visit.as_ref(), owner).await?;
    let claim = pending.map(|pending| claim.get_or_init(|| pending));
    session.awaits_claim.store(claim.is_some(), Relaxed);
    shared.store.put_visit(&connect.group, &Visit { user: connect.user.clone(), left_at: None });

    let cookie = connect.cookie.as_deref().and_then(Cookie::parse);
    let schema = match (init.client_schema.take(), cookie, &connect.cookie) {
        (Some(declared), ..) => Schema::new(declared),
        (None, Some(cookie), _) => from_database(shared.schemas.find(cookie.schema)).await?,
        (None, None, Some(_)) => inherit_from_zero_cache(shared, &connect, &mut init).await?,
        (None, None, None) => {
            let message = "A client without a cookie must send its clientSchema.";
            return Err(Error::new(Kind::InvalidConnectionRequest, message));
        }
    };
    let schema = Schema { account: app.account(), ..schema };
    save_schema(shared, &schema).await;
    let past = past(shared, &connect, cookie, identity, &schema).await;
    if let (Some(claim), Past::Known(..) | Past::Forgotten(_)) = (claim, &past) {
        claim.presume();
    }
    if matches!(past, Past::ZeroCache) {
        // A query that we know nothing of is empty from its first poke until it has been sent away
        // and is back. That is brief only if its greeting has landed by then.
        sleep(GREETING_TIME).await;
    }
    let left_at = visit.and_then(|visit| visit.left_at);
    let (party, writes) = (app.party(), session.writes.clone());
    session.socket.set_party(party);
    let join = Join { party, writes, connect, init, identity, answers, schema, past, left_at };
    shared
        .shards
        .join(peer, Box::new(join))
        .await
        .ok_or_else(|| retry_soon("This server is shutting down."))
}

async fn from_database<T>(read: impl Future<Output = Result<T, Unavailable>>) -> Result<T, Error> {
    let outcome = timeout(PATIENCE, read).await.ok().and_then(Result::ok);
    outcome.ok_or_else(|| retry_soon("The database cannot be reached."))
}

/// Reads a client's schema and queries from zero-cache's records, since a client that comes from
/// there repeats neither. Without those records its schema is unknown.
async fn inherit_from_zero_cache(
    shared: &Shared,
    connect: &Connect,
    init: &mut InitConnection,
) -> Result<Schema, Error> {
    let json =
        from_database(shared.coordinator.load_zero_cache_group(connect.group.to_string())).await?;
    let Some(told) = json.and_then(|json| serde_json::from_str::<InitConnection>(&json).ok())
    else {
        return Ok(Schema::default());
    };
    init.desired_queries_patch.0.splice(0..0, told.desired_queries_patch.0);
    Ok(told.client_schema.map(Schema::new).unwrap_or_default())
}

/// Stores the schema before a cookie is issued, since a client with a cookie never sends it again.
/// If Postgres is away or far, the client is served anyway and the schema is stored later.
async fn save_schema(shared: &Shared, schema: &Schema) {
    let Some(declared) = schema.declared.as_ref().filter(|_| !shared.schemas.is_saved(schema))
    else {
        return;
    };
    let catalog = shared.coordinator.heads.borrow().as_ref().map(|head| head.replica.catalog());
    if catalog.is_some_and(|catalog| Views::declared(&catalog, declared).is_ok()) {
        let saved = shared.schemas.keep(schema);
        if !shared.coordinator.terms.borrow().is_far() {
            let _ = timeout(SCHEMA_PATIENCE, saved).await;
        }
    }
}

async fn past(
    shared: &Shared,
    connect: &Connect,
    cookie: Option<Cookie>,
    identity: Identity,
    schema: &Schema,
) -> Past {
    let Some(cookie) = cookie else {
        return if connect.cookie.is_some() { Past::ZeroCache } else { Past::Nothing };
    };
    // Only a cookie issued to this user says what they held; another's would leak its deletes.
    if cookie.tag != shared.store.format.keys.cookie_tag(&cookie, &connect.group, identity) {
        return Past::Foreign(cookie);
    }
    let at = cookie.sequence;
    if shared.coordinator.terms.borrow().is_ambiguous(at.epoch, at.version) {
        return Past::Forgotten(cookie);
    }
    match shared.store.record(cookie.record, schema).await.filter(|_| cookie.schema == schema.hash)
    {
        Some(recorded) => Past::Known(cookie, recorded),
        None => Past::Forgotten(cookie),
    }
}

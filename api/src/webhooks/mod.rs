//! Tells an organisation's own systems when a cluster is ready or degraded.

mod delivery;
pub(crate) mod routes;
mod store;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::PgConnection;
use syncline_model::Secret;
use utoipa::ToSchema;

pub(crate) use delivery::{client, deliver};

use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::jobs::{self, Job};
use crate::keyring::Table;
use crate::page::{Page, Paging};
use crate::{Api, Error, addresses, token};

const MAX_WEBHOOKS: usize = 10;

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Webhook {
    pub id: String,
    /// The rest of the URL is never returned, because it may hold a credential.
    pub origin: String,
    #[sqlx(json(nullable))]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_attempt_at: Option<Timestamp>,
    /// Null if the last attempt succeeded.
    pub last_error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    #[schema(example = "https://app.test/hooks/syncline")]
    pub url: String,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedWebhook {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// Verifies deliveries, as the Standard Webhooks libraries do. Shown only now.
    pub secret: Secret,
}

/// What is sealed in a webhook's row.
#[derive(Serialize, Deserialize)]
struct Target {
    url: String,
    key: [u8; 32],
}

pub async fn create(
    api: &Api,
    caller: &Caller,
    org: &str,
    request: NewWebhook,
) -> Result<IssuedWebhook, Error> {
    let (mut change, org) = Change::in_org(api, caller, org, Role::Admin).await?;
    let url = addresses::web_url(&request.url, api.config.webhook_guard.as_ref());
    let url = url.map_err(|detail| Error::invalid("url", detail))?;
    if store::ids(&mut change.tx, org.id).await?.len() >= MAX_WEBHOOKS {
        return Err(Error::Conflict(format!(
            "The organisation has {MAX_WEBHOOKS} webhooks. Delete one."
        )));
    }
    let (id, key) = (token::random_id("wh_"), rand::random::<[u8; 32]>());
    let origin = url.origin().ascii_serialization();
    let sealed = api.config.keyring.seal(Table::Webhooks, &id, &Target { url: url.into(), key })?;
    store::insert(&mut change.tx, org.id, &id, &origin, sealed).await?;
    let entry = Entry::new("webhook.created", &id).with(json!({"origin": origin}));
    let webhook = Webhook { id, origin, last_attempt_at: None, last_error: None };
    let secret = Secret::new(format!("whsec_{}", BASE64_STANDARD.encode(key)));
    change.commit(entry, IssuedWebhook { webhook, secret }).await
}

pub async fn list(
    api: &Api,
    caller: &Caller,
    org: &str,
    paging: Paging,
) -> Result<Page<Webhook>, Error> {
    let org = caller.require(api, org, Role::Admin).await?;
    Ok(store::list(&api.db, org.id, paging.window()?).await?)
}

/// Deliveries that were waiting are dropped.
pub async fn delete(api: &Api, caller: &Caller, org: &str, id: &str) -> Result<(), Error> {
    let (mut change, org) = Change::in_org(api, caller, org, Role::Admin).await?;
    if !store::ids(&mut change.tx, org.id).await?.iter().any(|known| known == id) {
        return Err(Error::NotFound("No webhook has this id.".into()));
    }
    store::delete(&mut change.tx, id).await?;
    change.commit(Entry::new("webhook.deleted", id), ()).await
}

pub(crate) async fn queue(
    api: &Api,
    tx: &mut PgConnection,
    org: OrgId,
    event: &serde_json::Value,
) -> Result<(), Error> {
    for webhook in store::ids(tx, org).await? {
        jobs::add(api, tx, Some(org), &Job::Webhook { webhook, body: event.to_string() }).await?;
    }
    Ok(())
}

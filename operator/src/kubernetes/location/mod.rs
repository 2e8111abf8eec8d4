//! Makes the Kubernetes cluster a location of a control plane: runs the agent, and turns its
//! desired state into `SyncCluster` objects.

mod allow;
mod check;
mod desired;
mod inquiries;
pub mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use syncline_model::Secret;
use syncline_model::agent::{DesiredCluster, LocationReport};
use syncline_model::cluster::ClusterId;
use tokio::sync::mpsc::UnboundedReceiver;

pub use allow::AllowLists;

use super::{Context, describe, secret_text};
use crate::agent::{self, ControlPlane, Identity, MemoryStore};
use crate::{AgentEnd, DriverEnd};
use desired::ManagedCluster;

/// The Secret with the agent's key. The operator makes it, so an upgrade or a new install of the
/// chart finds it again.
const KEY_SECRET: &str = "syncline-agent";
const KEY: &str = "key";
const CONCURRENCY: usize = 16;
/// How often the watches are checked for an object that has gone or was edited.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// How the agent reaches the control plane.
pub struct Uplink {
    pub http: reqwest::Client,
    /// The API's base URL, without a trailing slash.
    pub url: String,
    pub enrolment_token: Option<Secret>,
}

pub async fn run(
    context: &Arc<Context>,
    uplink: &Uplink,
    agent: AgentEnd,
    driver: DriverEnd,
    terminations: UnboundedReceiver<usage::Termination>,
) {
    let identity = (|| identity(context))
        .retry(ConstantBuilder::new().with_delay(RETRY).without_max_times())
        .notify(|error, _| tracing::warn!(error, "cannot use the Secret {KEY_SECRET}"));
    let Ok(identity) = identity.await else { return };
    let control = ControlPlane { http: uplink.http.clone(), url: uplink.url.clone(), identity };
    let region = context.config.settings.region.as_ref();
    let report = LocationReport {
        version: env!("CARGO_PKG_VERSION").into(),
        allowed_ranges: region.map(|region| region.allowed_ranges.join(",")).unwrap_or_default(),
        lowest_version: Some(context.config.settings.image.lowest_version.to_string()),
        url_template: context.config.settings.url_template.clone(),
        public_key: Some(context.key.public_key().into()),
    };
    tokio::join!(
        agent::run(
            control,
            uplink.enrolment_token.clone(),
            |key| replace_key(context, key),
            MemoryStore::Secrets(secrets(context).into()),
            report,
            agent
        ),
        follow(context, driver.desired),
        inquiries::run(context, driver.inquiries),
        usage::run(context, terminations),
    );
}

fn secrets(context: &Context) -> Api<core::Secret> {
    Api::namespaced(context.config.client.clone(), &context.config.settings.namespace)
}

async fn replace_key(context: &Context, key: Secret) -> Result<(), String> {
    let patch = Patch::Merge(json!({"stringData": {KEY: key}}));
    let patched = secrets(context).patch(KEY_SECRET, &PatchParams::default(), &patch).await;
    patched.map(drop).map_err(|error| describe(&error))
}

async fn identity(context: &Context) -> Result<Identity, String> {
    let api = secrets(context);
    let secret = match api.get_opt(KEY_SECRET).await.map_err(|error| describe(&error))? {
        Some(secret) => secret,
        None => {
            let key = ByteString(Identity::generate_key().expose().into());
            let secret = core::Secret {
                metadata: ObjectMeta { name: Some(KEY_SECRET.into()), ..Default::default() },
                data: Some([(KEY.into(), key)].into()),
                ..Default::default()
            };
            api.create(&PostParams::default(), &secret).await.map_err(|error| describe(&error))?
        }
    };
    let identity = secret_text(secret).get(KEY).and_then(Identity::parse);
    identity.ok_or("it is damaged; delete it, and enrol again with a new token".into())
}

async fn follow(context: &Context, mut updates: UnboundedReceiver<DesiredCluster>) {
    let mut managed = BTreeMap::<ClusterId, ManagedCluster>::new();
    loop {
        let mut arrived = Vec::new();
        let _ =
            tokio::time::timeout(CHECK_INTERVAL, updates.recv_many(&mut arrived, usize::MAX)).await;
        for desired in arrived {
            if managed.get(&desired.id).is_none_or(|known| known.desired != desired) {
                managed.insert(desired.id.clone(), ManagedCluster::new(desired));
            }
        }
        let syncs: Vec<_> = managed.values_mut().map(|cluster| cluster.sync(context)).collect();
        stream::iter(syncs).for_each_concurrent(CONCURRENCY, |sync| sync).await;
        managed.retain(|_, cluster| !cluster.is_removed());
    }
}

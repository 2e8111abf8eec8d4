//! Keeps the location's key in a Secret, which outlasts an upgrade or a new install of the chart.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::{Config, describe, secret_text};
use crate::LocationKey;

const SECRET: &str = "syncline-location";
const PRIVATE_KEY: &str = "private_key";
const RETRY: Duration = Duration::from_secs(5);

/// Returns the key, which is made the first time.
pub async fn load(config: &Config) -> LocationKey {
    loop {
        match try_load(config).await {
            Ok(key) => return key,
            Err(error) => tracing::warn!(error, "cannot use the Secret {SECRET}"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn try_load(config: &Config) -> Result<LocationKey, String> {
    const DAMAGED: &str = "it is damaged; delete it, and give other locations the new public key";
    let api = Api::<core::Secret>::namespaced(config.client.clone(), &config.settings.namespace);
    if let Some(secret) = api.get_opt(SECRET).await.map_err(|error| describe(&error))? {
        return Ok(secret_text(secret)
            .get(PRIVATE_KEY)
            .and_then(LocationKey::parse)
            .ok_or(DAMAGED)?);
    }
    let private = LocationKey::generate();
    let key = LocationKey::parse(&private).ok_or(DAMAGED)?;
    let values = [(PRIVATE_KEY, private.expose()), ("public_key", key.public_key())];
    let secret = core::Secret {
        metadata: ObjectMeta { name: Some(SECRET.into()), ..Default::default() },
        string_data: Some(values.map(|(name, value)| (name.into(), value.into())).into()),
        ..Default::default()
    };
    api.create(&PostParams::default(), &secret).await.map_err(|error| describe(&error))?;
    Ok(key)
}

//! What a role's pods run with, and whether that is a reason to replace them.

use serde_json::json;
use syncline_model::Secret;
use syncline_model::cluster::{ClusterId, ClusterSecrets};
use syncline_model::environment::{self, Env, Site};

use super::{ACCESS, PORT, Role};
use crate::kubernetes::Settings;
use crate::kubernetes::crd::SyncCluster;
use crate::kubernetes::settings::{DENIED_RANGES, Pods};

pub const JWKS_FOLDER: &str = "/etc/syncline";
/// Where a coordinator's pod has the Secret that lists its read locations.
pub const ACCESS_FOLDER: &str = "/etc/syncline-read-locations";

/// What is read from Secrets.
pub struct Inputs {
    pub secrets: ClusterSecrets,
    /// The hash that [`database_mark`] gives for the upstream database.
    pub database: String,
    pub cluster_key: Secret,
    pub admin_password: Secret,
    /// In a read location: the key that it shares with its home.
    pub home_key: Option<Secret>,
    /// The variables that keep the values that they run with, because new ones failed their trial.
    pub kept: Vec<(Role, &'static str, Option<Secret>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    /// A hash of the environment, the size and what the chart adds. The release has an annotation of its own.
    pub name: String,
    /// A hash of what the cluster's owner and the chart had chosen when it was named.
    pub inputs: String,
}

pub struct Template {
    pub env: Env,
    pub revision: Revision,
}

impl Template {
    /// The `live` revision stays for as long as its inputs do. So a newer operator, which may make
    /// other pods of the same inputs, restarts nothing until the owner changes something.
    pub fn new(
        settings: &Settings,
        (id, cluster): (&ClusterId, &SyncCluster),
        inputs: &Inputs,
        role: Role,
        live: Option<Revision>,
    ) -> Self {
        let site = Site {
            cluster_key: inputs.cluster_key.clone(),
            admin_password: inputs.admin_password.clone(),
            jwks_file: settings.region.as_ref().map(|_| format!("{JWKS_FOLDER}/jwks.json")),
            allowed_ranges: settings.region.as_ref().map(|region| region.allowed_ranges.join(",")),
        };
        let coordinator_url = &format!("http://{}:{PORT}", Role::Coordinator.name(id.as_str()));
        let kept = Vec::from_iter(inputs.kept.iter().filter(|kept| kept.0 == role));
        let role = match (role, cluster.spec.home.as_ref().zip(inputs.home_key.as_ref())) {
            (Role::Coordinator, Some((home, key))) => {
                environment::Role::Relay { home_url: &home.url, key: key.expose() }
            }
            (Role::Coordinator, None) => environment::Role::Coordinator,
            (Role::Worker, _) => environment::Role::Worker { coordinator_url },
        };
        let mut env =
            environment::environment(id, &cluster.spec.to_model(), &inputs.secrets, &site, role);
        if cluster.spec.to_model().standby {
            env.insert(environment::COORDINATOR_URL, Secret::new(coordinator_url));
        }
        if role == environment::Role::Coordinator && !cluster.spec.read_locations.is_empty() {
            let path = Secret::new(format!("{ACCESS_FOLDER}/{ACCESS}"));
            env.insert(environment::READ_LOCATIONS_FILE, path);
        }
        let denied = settings.region.as_ref().map(|region| &region.denied_ranges);
        let denied = denied.filter(|ranges| !ranges.is_empty()).map(ToString::to_string);
        env.extend(denied.as_ref().map(|ranges| (DENIED_RANGES, Secret::new(ranges))));
        for (_, name, value) in &kept {
            env.remove(name);
            env.extend(value.clone().map(|value| (*name, value)));
        }

        // Both cover the cluster's random key, so neither helps to guess a password.
        let ClusterSecrets {
            upstream_url, query_api_key, mutate_api_key, inspector_password, ..
        } = &inputs.secrets;
        let chosen = hash(&json!([
            [upstream_url, query_api_key, mutate_api_key, inspector_password],
            [&site.cluster_key, &site.admin_password],
            denied
                .map_or(json!(site.allowed_ranges), |denied| json!([site.allowed_ranges, denied])),
            cluster.metadata.generation,
        ]));
        let chosen = inputs.home_key.iter().fold(chosen, |chosen, key| hash(&json!([chosen, key])));
        let chosen = if kept.is_empty() { chosen } else { format!("{chosen}-kept") };
        let mut pods = settings.pods.clone();
        pods.resources.retain(|size, _| size == cluster.spec.size.as_str());
        let with_pods = |plain: String| match pods == Pods::default() {
            true => plain,
            false => hash(&json!([plain, pods])),
        };
        let chosen = with_pods(chosen);
        let revision = live.filter(|live| live.inputs == chosen).unwrap_or_else(|| Revision {
            name: with_pods(hash(&json!([env, cluster.spec.size]))),
            inputs: chosen,
        });
        Self { env, revision }
    }
}

/// A hash that tells databases apart without naming them.
pub fn database_mark(database: &str) -> String {
    hash(&json!(database))
}

pub fn hash(value: &serde_json::Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

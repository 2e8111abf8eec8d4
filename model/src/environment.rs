//! From a cluster's desired state to the variables of its processes, for every driver.

use std::collections::BTreeMap;

use serde_json::json;

use crate::Secret;
use crate::cluster::settings::{self, Kind, Nodes};
use crate::cluster::{ClusterId, ClusterSecrets, ClusterSpec};

/// A process's variables. Settings travel in the environment, because anyone can read a process's
/// arguments.
pub type Env = BTreeMap<&'static str, Secret>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    /// A coordinator, or `syncline teardown`, which takes the same variables.
    Coordinator,
    Worker {
        coordinator_url: &'a str,
    },
    /// What a read location runs in the coordinator's place.
    Relay {
        home_url: &'a str,
        /// The key that it shares with its home.
        key: &'a str,
    },
}

/// Where a relay finds its home.
pub const HOME_URL: &str = "SYNCLINE_HOME_URL";
/// The file in which a coordinator finds its read locations and their keys.
pub const READ_LOCATIONS_FILE: &str = "SYNCLINE_READ_LOCATIONS_FILE";

/// Where workers, and a standby, look for the active coordinator.
pub const COORDINATOR_URL: &str = "SYNCLINE_COORDINATOR_URL";

/// What the location, and not the control plane, decides for a cluster.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster_key: Secret,
    /// Used when the cluster's secrets have no inspector password.
    pub admin_password: Secret,
    /// Where nodes find the keys that verify admin tokens.
    pub jwks_file: Option<String>,
    /// `Some` turns the address guard on, with these exceptions.
    pub allowed_ranges: Option<String>,
}

/// The variables of one node. A role gets only those that it reads, so a new database password
/// restarts no worker and a new endpoint no coordinator. The driver adds `SYNCLINE_LISTEN` and
/// `SYNCLINE_DATA_DIR`, and [`COORDINATOR_URL`] for coordinators that have a standby.
pub fn environment(
    id: &ClusterId,
    spec: &ClusterSpec,
    secrets: &ClusterSecrets,
    site: &Site,
    role: Role<'_>,
) -> Env {
    let password = secrets.inspector_password.as_ref().unwrap_or(&site.admin_password);
    let (nodes, mut variables) = match role {
        Role::Coordinator => {
            (Nodes::Coordinator, vec![("SYNCLINE_RESYNCS", spec.resyncs.to_string())])
        }
        Role::Worker { coordinator_url } => {
            (Nodes::Workers, vec![(COORDINATOR_URL, coordinator_url.into())])
        }
        Role::Relay { home_url, key } => {
            let (name, key) =
                (("SYNCLINE_LOCATION_NAME", id.to_string()), ("SYNCLINE_LOCATION_KEY", key.into()));
            (Nodes::All, vec![(HOME_URL, home_url.into()), name, key])
        }
    };
    variables.extend([
        ("SYNCLINE_CLUSTER_ID", id.to_string()),
        ("SYNCLINE_CLUSTER_KEY", site.cluster_key.expose().into()),
        ("SYNCLINE_SIZE", spec.size.as_str().into()),
        ("SYNCLINE_ADMIN_JWKS_FILE", site.jwks_file.clone().unwrap_or_default()),
        ("SYNCLINE_ADDRESS_GUARD", site.allowed_ranges.is_some().to_string()),
        ("SYNCLINE_ALLOWED_RANGES", site.allowed_ranges.clone().unwrap_or_default()),
        ("ZERO_ADMIN_PASSWORD", password.expose().into()),
    ]);
    let (spec, secrets) = (json!(spec), json!(secrets));
    for setting in settings::all().filter(|it| [Nodes::All, nodes].contains(&it.nodes)) {
        let value = setting.get(if setting.kind == Kind::Secret { &secrets } else { &spec });
        if !setting.omits(value) {
            variables.extend(setting.environment(value));
        }
    }
    // An endpoint's URL and its patterns share one variable, as a list.
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
        lists.entry(name).or_default().push(value);
    }
    lists.into_iter().map(|(name, list)| (name, Secret::new(list.join(",")))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// The variables of the coordinator and of a worker, as `NAME=value`.
    fn variables(spec: Value) -> [Vec<String>; 2] {
        let site = Site {
            cluster_key: Secret::new("key"),
            admin_password: Secret::new("admin"),
            jwks_file: None,
            allowed_ranges: None,
        };
        let id = ClusterId::try_from("shop".to_owned()).unwrap();
        let spec = serde_json::from_value(spec).unwrap();
        let secrets = json!({"upstream_url": "postgres://db", "query_api_key": "q"});
        let secrets = serde_json::from_value(secrets).unwrap();
        [Role::Coordinator, Role::Worker { coordinator_url: "http://c" }].map(|role| {
            let env = environment(&id, &spec, &secrets, &site, role);
            env.iter().map(|(name, value)| format!("{name}={}", value.expose())).collect()
        })
    }

    /// Any difference would restart clusters after an upgrade. A new setting needs `omit_default`.
    #[test]
    fn a_spec_of_the_first_release_gives_the_variables_that_it_gave_then() {
        let [coordinator, worker] = variables(json!({
            "publications": ["a", "b"],
            "query_url": "http://q",
            "query_url_patterns": ["http://*.q", "http://r"],
            "mutate_url": "http://m",
            "mutate_allowed_client_headers": ["x-a", "x-b"],
        }));
        assert_eq!(
            coordinator.join(" "),
            "SYNCLINE_ADDRESS_GUARD=false SYNCLINE_CLUSTER_ID=shop SYNCLINE_CLUSTER_KEY=key \
             SYNCLINE_HISTORY_HOURS=24 SYNCLINE_RESYNCS=0 SYNCLINE_SIZE=small \
             ZERO_ADMIN_PASSWORD=admin ZERO_APP_ID=zero ZERO_APP_PUBLICATIONS=a,b ZERO_SHARD_NUM=0 \
             ZERO_UPSTREAM_DB=postgres://db"
        );
        assert_eq!(
            worker.join(" "),
            "SYNCLINE_ADDRESS_GUARD=false SYNCLINE_CLUSTER_ID=shop SYNCLINE_CLUSTER_KEY=key \
             SYNCLINE_COOKIE_ORIGINS=none SYNCLINE_COORDINATOR_URL=http://c \
             SYNCLINE_HISTORY_HOURS=24 SYNCLINE_SIZE=small ZERO_ADMIN_PASSWORD=admin \
             ZERO_APP_ID=zero ZERO_MUTATE_ALLOWED_CLIENT_HEADERS=x-a,x-b \
             ZERO_MUTATE_FORWARD_COOKIES=false ZERO_MUTATE_URL=http://m ZERO_QUERY_API_KEY=q \
             ZERO_QUERY_FORWARD_COOKIES=false ZERO_QUERY_URL=http://q,http://*.q,http://r \
             ZERO_SHARD_NUM=0"
        );
    }

    #[test]
    fn a_setting_changes_only_the_nodes_that_read_it() {
        let before = variables(json!({}));
        for (spec, changed) in [
            (json!({"wal_limit_bytes": 1 << 30}), [true, false]),
            (json!({"history_bytes": 1 << 29}), [true, true]),
            (json!({"websocket_compression": false}), [false, true]),
            (json!({"columns": {"users": ["id"]}}), [false, true]),
            (json!({"upstream_ca": "a"}), [true, false]),
            (json!({"endpoint_ca": "a"}), [false, true]),
            (json!({"revalidate_interval_seconds": 300}), [false, false]),
        ] {
            let after = variables(spec.clone());
            assert_eq!([0, 1].map(|role| after[role] != before[role]), changed, "{spec}");
        }
    }
}

//! What each process of a cluster runs, and with what settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use syncline_model::Secret;
use syncline_model::agent::DesiredCluster;
use syncline_model::cluster::Release;
use syncline_model::environment::{self, Env, Site, environment};

use super::Config;
use crate::rules::Role;

/// A node's role and ordinal.
pub type Place = (Role, u32);

/// A process is replaced when its plan changes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePlan {
    pub release: Release,
    /// The subcommand.
    pub role: &'static str,
    pub env: Env,
}

/// The node's name, which is also the name of its data folder.
pub fn name((role, ordinal): Place) -> String {
    match (role, ordinal) {
        (Role::Coordinator, 0) => role.as_str().into(),
        _ => format!("{}-{ordinal}", role.as_str()),
    }
}

pub fn release(desired: &DesiredCluster) -> Release {
    let own = || Release { version: env!("CARGO_PKG_VERSION").into(), digest: None };
    desired.spec.release.clone().unwrap_or_else(own)
}

/// This location has no images. A version runs the program of that name, if one has been put there.
pub fn program(config: &Config, release: &Release) -> PathBuf {
    let version = semver::Version::parse(&release.version).ok();
    let given = version.map(|version| config.releases_dir().join(version.to_string()));
    given.filter(|path| path.exists()).unwrap_or_else(|| config.program.clone())
}

/// The file that lists a cluster's read locations for its coordinator.
pub fn access_file(config: &Config, desired: &DesiredCluster) -> PathBuf {
    config.data_dir.join(desired.id.as_str()).join("read-locations")
}

/// What runs in the coordinator's place, which in a read location is a relay. `pair` is where it and the
/// other coordinator listen, if the cluster has a standby.
pub fn coordinator(
    config: &Config,
    desired: &DesiredCluster,
    site: &Site,
    pair: Option<&[SocketAddr]>,
) -> NodePlan {
    let peers = &desired.spec.peers;
    if let Some(home) = &peers.home {
        // Without a key the relay does not start, and says so.
        let key = config.key.to_home(&desired.id, home).unwrap_or_else(|_| Secret::new(""));
        let role = environment::Role::Relay { home_url: &home.url, key: key.expose() };
        return node("relay", desired, site, role);
    }
    let mut plan = node("coordinator", desired, site, environment::Role::Coordinator);
    if !peers.read_locations.is_empty() {
        let path = Secret::new(access_file(config, desired).to_string_lossy());
        plan.env.insert(environment::READ_LOCATIONS_FILE, path);
    }
    plan.env.extend(pair.map(|pair| (environment::COORDINATOR_URL, Secret::new(urls(pair)))));
    plan
}

fn urls(addresses: &[SocketAddr]) -> String {
    Vec::from_iter(addresses.iter().map(|address| format!("http://{address}"))).join(",")
}

pub fn worker(desired: &DesiredCluster, site: &Site, coordinators: &[SocketAddr]) -> NodePlan {
    let coordinator_url = &urls(coordinators);
    let mut plan = node("worker", desired, site, environment::Role::Worker { coordinator_url });
    // A pod learns these from its limits, which a process here does not have.
    let resources = desired.spec.size.allowance().worker;
    plan.env.extend([
        ("SYNCLINE_WORKER_SHARDS", Secret::new(resources.vcpus.to_string())),
        ("SYNCLINE_MEMORY_BYTES", Secret::new(resources.memory_bytes().to_string())),
    ]);
    plan
}

pub fn teardown(desired: &DesiredCluster, site: &Site) -> NodePlan {
    node("teardown", desired, site, environment::Role::Coordinator)
}

fn node(
    command: &'static str,
    desired: &DesiredCluster,
    site: &Site,
    role: environment::Role,
) -> NodePlan {
    let env = environment(&desired.id, &desired.spec, &desired.secrets, site, role);
    NodePlan { release: release(desired), role: command, env }
}

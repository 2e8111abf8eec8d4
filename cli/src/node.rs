//! `syncline engine`, `coordinator`, `worker`, `relay` and `teardown`, which take their settings
//! from the environment.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use semver::Version;
use syncline_model::node::DISK_FAILED_STATUS;
use syncline_node::{Node, NodeError, Role, Settings, Variables};
use tokio_util::sync::CancellationToken;

use crate::allocator::memory_in_use;
use crate::listen::bind;

const OTHER_ADDRESS: &str = "another ZERO_PORT or SYNCLINE_LISTEN";

pub async fn run(role: Role, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    refuse_if_too_old()?;
    let settings = Settings::read(Variables::from_environment())?;
    let listener = bind(settings.listen, OTHER_ADDRESS)?;
    let node = Node::start(role, &settings, memory_in_use).inspect_err(exit_if_disk_failed)?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::spawn(syncline_server::serve(listener, node.routes()));
    // A coordinator and its workers may share one set of variables, of which each reads a part.
    let ignored = settings.ignored_variables();
    if role == Role::Engine && !ignored.is_empty() {
        tracing::warn!("These variables are unknown or not used: {}", ignored.join(", "));
    }
    node.run(stop).await.inspect_err(exit_if_disk_failed)?;
    Ok(ExitCode::SUCCESS)
}

/// Tells the operator to find another volume. An orderly exit would wait for the disk.
fn exit_if_disk_failed(error: &NodeError) {
    if error.is_disk_failure() {
        eprintln!("error: {error}");
        std::process::exit(DISK_FAILED_STATUS.into());
    }
}

/// An image that is named by its digest may hold any version, whatever its release claims.
fn refuse_if_too_old() -> anyhow::Result<()> {
    let Ok(lowest) = std::env::var("SYNCLINE_LOWEST_VERSION") else { return Ok(()) };
    let lowest = Version::parse(&lowest).context("SYNCLINE_LOWEST_VERSION is not a version")?;
    let own = Version::parse(env!("CARGO_PKG_VERSION"))?;
    ensure!(own >= lowest, "this is version {own}, and SYNCLINE_LOWEST_VERSION asks for {lowest}");
    Ok(())
}

pub async fn teardown() -> anyhow::Result<ExitCode> {
    let config = Settings::read(Variables::from_environment())?.coordinator()?;
    match syncline_node::teardown(&config).await {
        Ok(slots) if slots.is_empty() => tracing::info!(
            "This database has no slot of the cluster {}. If it should have, check \
             SYNCLINE_CLUSTER_ID, ZERO_APP_ID and ZERO_SHARD_NUM.",
            config.scope().cluster_id
        ),
        Ok(slots) => slots.iter().for_each(|slot| tracing::info!("Dropped the slot {slot}.")),
        Err(error) => {
            eprintln!("error: {error}. Run this in the database:");
            println!("{}", error.sql);
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

//! Removes a cluster's slots and publication from its database.

use std::path::Path;
use std::time::Duration;

use syncline_model::agent::DesiredCluster;
use syncline_model::environment::Site;
use tokio::io::AsyncReadExt;

use super::diagnostics::Log;
use super::plan;
use super::process::Process;

/// Beyond the command's own limit, for when it hangs.
const TIMEOUT: Duration = Duration::from_secs(45);

/// The error tells the database's owner what to run instead.
pub async fn run(
    program: &Path,
    dir: &Path,
    desired: &DesiredCluster,
    site: &Site,
    log: Log,
) -> Result<(), String> {
    let plan = plan::teardown(desired, site);
    let mut sql = String::new();
    if let Ok((mut process, mut stdout)) = Process::spawn(program, &plan, dir, 0, log) {
        let finished = async { tokio::join!(stdout.read_to_string(&mut sql), process.exited()) };
        let _ = tokio::time::timeout(TIMEOUT, finished).await;
        if process.stop(Duration::ZERO).await.status.is_ok_and(|status| status.success()) {
            return Ok(());
        }
    }
    Err(advice(desired, sql.trim()))
}

/// `sql` is empty when the command could not even say what to run.
pub fn advice(desired: &DesiredCluster, sql: &str) -> String {
    let remedy = match sql {
        "" => format!("Drop the slots and publications whose names contain `{}`.", desired.id),
        sql => format!("Run this there:\n{sql}"),
    };
    format!(
        "The cluster has stopped, but its database could not be cleaned. A replication slot \
         that remains keeps WAL until the disk is full. {remedy}"
    )
}

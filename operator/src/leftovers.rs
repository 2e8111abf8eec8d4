//! What every driver needs when it runs `syncline teardown`.

use std::time::Duration;

use syncline_model::cluster::ClusterId;

/// Beyond the command's own limit, for when it hangs.
pub const TIMEOUT: Duration = Duration::from_secs(45);

/// `sql` is empty when the command could not even say what to run.
pub fn advice(cluster: &ClusterId, sql: &str) -> String {
    let remedy = match sql {
        "" => format!("Drop the slots and publications whose names contain `{cluster}`."),
        sql => format!("Run this there:\n{sql}"),
    };
    format!(
        "The cluster has stopped, but its database could not be cleaned. A replication slot \
         that remains keeps WAL until the disk is full. {remedy}"
    )
}

/// For a database whose connection string we no longer have.
pub fn unreachable(cluster: &ClusterId) -> String {
    let sql = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
         WHERE database = current_database() AND strpos(slot_name, '{cluster}') > 0;\n\
         -- Then drop the publications whose names contain {cluster}."
    );
    advice(cluster, &sql)
}

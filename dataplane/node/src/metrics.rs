//! The names under which a node's status is exported. A worker defines its own metrics.

use std::sync::Arc;
use std::time::Duration;

use syncline_model::node::ReadLocationLink;
use syncline_model::replication::{ReplicationPhase, ReplicationStatus};
use syncline_telemetry::metrics::{BYTES, By, COUNT, Metric, Observed, SECONDS};

use crate::state::NodeState;

pub(crate) fn define(state: &Arc<NodeState>) {
    let node = Observed::new(state);
    let metric = Metric("syncline.ready", COUNT, "1 while /readyz answers 200.");
    node.gauge(metric, |node| u64::from(node.is_ready()));
    let metric =
        Metric("syncline.worker.stale", SECONDS, "Time without, or behind, the coordinator.");
    node.gauge(metric, |node| Some(node.source.following()?.stale_for().unwrap_or_default()));
    let metric = Metric("syncline.replica.history", BYTES, "Replaced rows that can still be read.");
    node.gauge(metric, NodeState::history_bytes);
    define_replication(&node);
    define_copies(&node);
    define_locations(&node);
}

fn define_locations(node: &Observed<NodeState>) {
    fn each<R>(read: fn(&ReadLocationLink) -> Option<R>) -> impl Fn(&NodeState) -> By<R> {
        move |node| {
            let links = node.locations.status().into_iter();
            By("location", links.filter_map(|it| read(&it).map(|value| (it.name, value))).collect())
        }
    }
    let metric = Metric("syncline.location.connected", COUNT, "1 while its relay follows.");
    node.gauge(metric, each(|link| Some(u64::from(link.connected))));
    let metric = Metric("syncline.location.lag", SECONDS, "Its relay's time to confirm the log.");
    node.gauge(metric, each(|link| link.lag_ms.map(Duration::from_millis)));
    let metric = Metric("syncline.location.sent", BYTES, "Compressed bytes sent to its relay.");
    node.total(metric, each(|link| Some(link.sent_bytes)));
}

fn define_replication(node: &Observed<NodeState>) {
    let metric = Metric("syncline.replication.lag", SECONDS, "A heartbeat's time to the replica.");
    node.gauge(metric, of(|status| status.lag_ms.map(Duration::from_millis)));
    let metric =
        Metric("syncline.replication.stalled", COUNT, "1 while the replica cannot advance.");
    node.gauge(metric, of(|status| u64::from(status.phase == ReplicationPhase::Stalled)));
    let metric = Metric("syncline.standby.ready", COUNT, "1 while a standby would take over.");
    node.gauge(metric, of(|status| status.failover.map(|failover| u64::from(failover.ready))));
    let metric = Metric("syncline.replication.problem", COUNT, "1 for each code in the status.");
    node.gauge(
        metric,
        of(|status| By("code", status.problems.iter().map(|p| (p.code.clone(), 1_u64)).collect())),
    );
    let metric =
        Metric("syncline.replication.transactions", COUNT, "Transactions on synced tables.");
    node.total(metric, of(|status| status.counters.transactions));
    let metric = Metric("syncline.replication.row_changes", COUNT, "Row changes from the stream.");
    node.total(metric, of(|status| status.counters.row_changes));
    let metric = Metric("syncline.replication.failures", COUNT, "Attempts that ended in an error.");
    node.total(metric, of(|status| status.counters.failures));

    let metric = Metric("syncline.wal.retained", BYTES, "WAL that Postgres keeps for the slot.");
    node.gauge(metric, of(|status| status.retained_wal_bytes));
    let metric = Metric("syncline.wal.headroom", BYTES, "WAL to go until the slot is given up.");
    node.gauge(metric, of(|status| status.wal_headroom_bytes));
    let metric =
        Metric("syncline.wal.slots_given_up", COUNT, "Slots dropped to spare Postgres's disk.");
    node.total(metric, of(|status| status.counters.slots_given_up));
}

fn define_copies(node: &Observed<NodeState>) {
    let metric = Metric("syncline.replica.tables", COUNT, "Synced tables.");
    node.gauge(metric, of(|status| status.tables.len() as u64));
    let metric = Metric("syncline.replica.tables_behind", COUNT, "Tables whose readers wait.");
    node.gauge(metric, of(|status| status.tables.iter().filter(|it| it.repairing).count() as u64));
    let metric = Metric("syncline.replica.rows", COUNT, "Rows in all synced tables.");
    node.gauge(metric, of(|status| status.tables.iter().map(|table| table.rows).sum::<u64>()));
    let metric = Metric("syncline.copy.rows", COUNT, "Rows so far in the running copy.");
    node.gauge(metric, of(|status| status.copy.as_ref().map(|copy| copy.rows)));
    let metric =
        Metric("syncline.copy.estimated_rows", COUNT, "Rows that the running copy expects.");
    node.gauge(metric, of(|status| status.copy.as_ref()?.estimated_rows));
    let metric = Metric("syncline.copy.tables", COUNT, "Tables copied, for any reason.");
    node.total(metric, of(|status| status.counters.table_copies));
    let metric = Metric("syncline.copy.yielded", COUNT, "Copies interrupted to let DDL proceed.");
    node.total(metric, of(|status| status.counters.yielded_copies));
    let metric =
        Metric("syncline.copy.recopies", COUNT, "Times that every table was copied again.");
    node.total(metric, of(|status| status.counters.recopies));

    let metric = Metric("syncline.verification.rows", COUNT, "Rows compared with Postgres.");
    node.total(metric, of(|status| status.counters.verified_rows));
    let metric =
        Metric("syncline.verification.differences", COUNT, "Rows that were found to differ.");
    node.total(metric, of(|status| status.counters.verification_differences));
}

/// Reads a metric from the replication status. It yields nothing on a worker.
fn of<R>(read: fn(&ReplicationStatus) -> R) -> impl Fn(&NodeState) -> Option<R> {
    move |node| node.source.replication(read)
}

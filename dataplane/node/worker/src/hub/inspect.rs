//! Answers the client's inspector.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use syncline_protocol::down::inspected;
use syncline_protocol::up::Inspect;

use super::Hub;
use super::group::GroupId;
use super::message::ConnectionId;
use crate::metrics::Histogram;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueryRow<'a> {
    #[serde(rename = "clientID")]
    client: &'a str,
    #[serde(rename = "queryID")]
    query: &'a str,
    ast: Option<&'a RawValue>,
    name: &'a str,
    args: &'a RawValue,
    got: bool,
    deleted: bool,
    ttl: u64,
    inactivated_at: Option<u64>,
    row_count: usize,
}

impl Hub {
    /// `allowed` is whether this request came with a password, or needs none.
    pub(super) fn inspect(
        &mut self,
        id: GroupId,
        connection: ConnectionId,
        request: &Inspect,
        allowed: bool,
    ) {
        let group = &mut self.groups[id];
        group.may_inspect = allowed || group.may_inspect && request.op != "authenticate";
        let (reply_to, metrics) = (&request.id, &self.shared.metrics);
        let frame = match request.op.as_str() {
            op if op == "authenticate" || !group.may_inspect => {
                inspected(reply_to, "authenticated", group.may_inspect)
            }
            "version" => {
                inspected(reply_to, "version", concat!("syncline ", env!("CARGO_PKG_VERSION")))
            }
            "queries" => {
                inspected(reply_to, "queries", self.query_rows(id, request.client.as_deref()))
            }
            "metrics" => {
                let value = json!({
                    "query-materialization-server": digest(&metrics.load_time),
                    "query-update-server": digest(&metrics.update_time),
                });
                inspected(reply_to, "metrics", value)
            }
            _ => inspected(
                reply_to,
                "error",
                "Syncline's inspector has version, queries and metrics.",
            ),
        };
        self.tell(id, connection, frame);
    }

    fn query_rows(&self, id: GroupId, client: Option<&str>) -> Vec<QueryRow<'_>> {
        let group = &self.groups[id];
        let mut rows = Vec::new();
        for subscription in group.named() {
            let owners =
                group.desires.get(&subscription.query.id).into_iter().flat_map(|d| &d.owners);
            let owners =
                owners.filter(|owner| client.is_none_or(|client| *owner.client == *client));
            rows.extend(owners.map(|owner| QueryRow {
                client: &owner.client,
                query: &subscription.query.id,
                ast: subscription.ast.as_deref().filter(|_| subscription.live().is_some()),
                name: &subscription.query.name,
                args: &subscription.query.args,
                got: subscription.live().is_some(),
                deleted: false,
                ttl: owner.ttl,
                inactivated_at: owner.expires_at.map(|at| at.saturating_sub(owner.ttl)),
                row_count:
                    subscription.live().map_or(0, |query| self.engine.graph.row_count(query)),
            }));
        }
        rows
    }
}

/// A t-digest as Zero writes it: the compression, then each centroid's mean in ms and its weight.
fn digest(histogram: &Histogram) -> Vec<f64> {
    let centroids = histogram.buckets().filter(|bucket| bucket.count > 0).flat_map(|bucket| {
        [bucket.total.as_secs_f64() * 1e3 / bucket.count as f64, bucket.count as f64]
    });
    [1_000.0].into_iter().chain(centroids).collect()
}

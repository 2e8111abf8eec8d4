//! The protocol between a location's agent and the control plane. The agent makes every call.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Secret;
use crate::cluster::{ClusterId, ClusterSecrets, ClusterSpec, ClusterStatus};
use crate::insights::CheckRequest;

pub const ENROL_PATH: &str = "/v1/agent/enrol";
pub const DESIRED_PATH: &str = "/v1/agent/desired";
pub const REPORT_PATH: &str = "/v1/agent/report";
pub const ANSWER_PATH: &str = "/v1/agent/answer";
pub const INVENTORY_PATH: &str = "/v1/agent/inventory";

pub const AUDIENCE: &str = "syncline-agent";
/// The control plane refuses a token that would live longer.
pub const MAX_TOKEN_SECONDS: u64 = 300;
pub const MAX_WAIT_SECONDS: u64 = 25;
/// An agent reports at least this often, even with nothing to say.
pub const HEARTBEAT_SECONDS: u64 = 15;
/// An answer is cut to this size, so that it fits in a request even when escaped.
pub const MAX_ANSWER_BYTES: usize = 400_000;
/// How long a database check may take.
pub const CHECK_SECONDS: u64 = 35;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrolment {
    /// Works once.
    pub token: Secret,
    /// The agent's Ed25519 key, in unpadded base64url.
    pub public_key: String,
}

/// The claims of the EdDSA JWT on each call after enrolment. Its `kid` is the agent's public key.
#[derive(Debug, Serialize, Deserialize)]
pub struct Claims {
    pub aud: String,
    pub exp: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct Poll {
    /// The `revision` of the last reply, or 0 for everything.
    pub after: i64,
    /// How long to wait for a change.
    pub wait_seconds: u64,
    /// This and the next two are the agent's [`Receipt`], if it has one.
    pub receipt_location: Option<i64>,
    pub receipt_revision: i64,
    pub receipt_complete_at: i64,
}

impl Poll {
    pub fn new(after: i64, receipt: Option<Receipt>) -> Self {
        Self {
            after,
            wait_seconds: MAX_WAIT_SECONDS,
            receipt_location: receipt.map(|receipt| receipt.location),
            receipt_revision: receipt.map_or(0, |receipt| receipt.revision),
            receipt_complete_at: receipt.map_or(0, |receipt| receipt.complete_at),
        }
    }

    pub fn receipt(&self) -> Option<Receipt> {
        let (revision, complete_at) = (self.receipt_revision, self.receipt_complete_at);
        Some(Receipt { location: self.receipt_location?, revision, complete_at })
    }
}

/// How far a location has heard. The control plane notes each one before it gives it, so one that
/// it does not know shows that its database was restored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub location: i64,
    pub revision: i64,
    /// The location was sent every cluster that was created by this time, which is in microseconds
    /// since 1970 by the control plane's clock.
    pub complete_at: i64,
}

/// The control plane's encrypted copy of all that it knows of a cluster. The location keeps it until
/// the cluster is removed, and hands it back after a restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ClusterRecord)]
pub struct Record {
    pub cluster: ClusterId,
    pub revision: i64,
    /// Names the encryption key. While this and the revision stay the same, so does the content.
    pub key: String,
    pub sealed: String,
}

/// An encrypted part of the control plane's journal, which says whose access has changed lately. The
/// service's own locations keep the newest of each number, and hand them back after a restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JournalPage {
    pub number: i32,
    /// While this stays the same, so does the content.
    pub digest: String,
    pub sealed: String,
}

/// One part of what a location has, for a control plane that is behind it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Inventory {
    pub receipt: Receipt,
    #[serde(default)]
    pub journal: Vec<JournalPage>,
    pub records: Vec<Record>,
    /// In the last part only: every cluster that it has a record of.
    pub clusters: Option<Vec<ClusterId>>,
}

/// The clusters that changed after the polled revision. Being left out never means removal.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DesiredState {
    pub revision: i64,
    pub clusters: Vec<DesiredCluster>,
    /// The JWKS that verifies admin tokens, as JSON text. Left out when nothing has changed.
    pub admin_jwks: Option<String>,
    pub inquiries: Vec<Inquiry>,
    /// The clusters' records. A cluster that is held comes without one.
    pub records: Vec<Record>,
    pub journal: Vec<JournalPage>,
    /// Left out when nothing has changed.
    pub receipt: Option<Receipt>,
    /// The control plane is behind the agent's receipt. It sends nothing until it has an
    /// [`Inventory`].
    pub held: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DesiredCluster {
    pub id: ClusterId,
    /// Rises with every change to this cluster.
    pub generation: i64,
    pub spec: ClusterSpec,
    pub secrets: ClusterSecrets,
    /// Remove the cluster. The settings come along, because cleaning its database needs them.
    pub tombstone: bool,
}

/// A question about a cluster, whose answer a user is waiting for, for a few seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Inquiry {
    pub id: i64,
    /// The cluster that it is about. A database check has an id that no cluster has.
    pub cluster: ClusterId,
    pub topic: Topic,
    #[serde(default)]
    pub check: Option<CheckRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// The nodes' recent lines, oldest first. A customer's own location never gives these.
    Logs,
    /// The nodes' Prometheus text, merged, with a `node` label.
    Metrics,
    /// `Insights`, as JSON.
    Queries,
    /// `Tables`, as JSON.
    Tables,
    /// A `CheckReport`, as JSON.
    Check,
    /// A topic that only a newer control plane knows.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub inquiry: i64,
    /// `None` if the location cannot or will not say.
    pub text: Option<String>,
}

/// The state of a location and its clusters. Only this, an [`Answer`], an [`Inventory`] and the
/// measurements of `usage` leave a location.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Report {
    pub location: LocationReport,
    pub clusters: Vec<ClusterReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct LocationReport {
    /// The agent's version.
    pub version: String,
    /// A region's exceptions to the address guard, so that the API refuses only what it would.
    pub allowed_ranges: String,
    /// The oldest version that the location lets a cluster run.
    pub lowest_version: Option<String>,
    /// The cluster URLs that its gateway and Ingress are set up for, if the chart names them.
    pub url_template: Option<String>,
    /// The X25519 key with which it is linked to other locations, in unpadded base64url.
    pub public_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterReport {
    pub id: ClusterId,
    pub observed: Observed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Observed {
    Status(Box<ClusterStatus>),
    Event(Event),
    /// The answer to a tombstone.
    Removed {
        /// If the database could not be cleaned: what its owner must run.
        leftovers: Option<String>,
    },
}

/// An entry for the cluster's event log. The control plane notes changes of phase by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Unique within the cluster, so that a repeated report adds nothing.
    pub key: String,
    /// Stable, in snake case.
    pub kind: String,
    pub message: String,
}

//! Runs a location: the agent speaks to the control plane, and a driver runs the clusters.
//!
//! The two share only channels and a meter, so a driver carries on while the control plane is away.

pub mod agent;
mod check;
pub mod files;
mod inquiry;
pub mod kubernetes;
pub mod local;
mod location_key;
pub mod meter;
mod metrics;
mod node_request;
mod random;
pub mod rules;
mod status;
mod subprocess;
mod teardown;

use syncline_model::agent::{ClusterReport, DesiredCluster, Topic};
use syncline_model::cluster::ClusterId;
use syncline_model::insights::CheckRequest;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

pub use location_key::LocationKey;
use meter::Meter;

/// The agent's ends of the channels between it and a driver.
pub struct AgentEnd {
    pub desired: UnboundedSender<DesiredCluster>,
    pub admin_jwks: watch::Sender<String>,
    pub inquiries: UnboundedSender<PendingInquiry>,
    pub reports: UnboundedReceiver<ClusterReport>,
    pub meter: Meter,
}

/// The driver's ends of the same channels.
pub struct DriverEnd {
    /// The same desired cluster may arrive any number of times.
    pub desired: UnboundedReceiver<DesiredCluster>,
    /// The keys that verify admin tokens. Empty until the control plane has been heard.
    pub admin_jwks: watch::Receiver<String>,
    pub inquiries: UnboundedReceiver<PendingInquiry>,
    pub reports: UnboundedSender<ClusterReport>,
    pub meter: Meter,
}

/// The control plane's request for logs, metrics or a check. Dropping it declines to answer.
pub struct PendingInquiry {
    pub cluster: ClusterId,
    pub topic: Topic,
    pub check: Option<CheckRequest>,
    pub reply: oneshot::Sender<String>,
}

pub fn channels() -> (AgentEnd, DriverEnd) {
    let (desired, jwks) = (unbounded_channel(), watch::channel(String::new()));
    let (inquiries, reports) = (unbounded_channel(), unbounded_channel());
    let meter = Meter::default();
    (
        AgentEnd {
            desired: desired.0,
            admin_jwks: jwks.0,
            inquiries: inquiries.0,
            reports: reports.1,
            meter: meter.clone(),
        },
        DriverEnd {
            desired: desired.1,
            admin_jwks: jwks.1,
            inquiries: inquiries.1,
            reports: reports.0,
            meter,
        },
    )
}

//! Runs a location: the agent speaks to the control plane, and a driver runs the clusters.
//!
//! The two share only a pair of channels, so a driver carries on while the control plane is away.

pub mod agent;
mod backoff;
pub mod files;
pub mod local;
mod status;

use syncline_model::agent::{ClusterReport, DesiredCluster};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub struct AgentEnd {
    pub desired: UnboundedSender<DesiredCluster>,
    pub reports: UnboundedReceiver<ClusterReport>,
}

/// The same desired cluster may arrive any number of times.
pub struct DriverEnd {
    pub desired: UnboundedReceiver<DesiredCluster>,
    pub reports: UnboundedSender<ClusterReport>,
}

pub fn link() -> (AgentEnd, DriverEnd) {
    let (desired_sender, desired) = unbounded_channel();
    let (reports_sender, reports) = unbounded_channel();
    (AgentEnd { desired: desired_sender, reports }, DriverEnd { desired, reports: reports_sender })
}

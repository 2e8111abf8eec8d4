//! What a gateway counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use syncline_telemetry::metrics::{BYTES, By, COUNT, Counter, KeyValue, Metric, Observed, counter};

use crate::Gateway;

pub struct Metrics {
    pub sent_bytes: Arc<AtomicU64>,
    handshakes: Counter<u64>,
}

impl Metrics {
    pub fn new() -> Self {
        let handshakes = counter("syncline.gateway.handshakes", "Connections to known clusters.");
        Self { sent_bytes: Arc::default(), handshakes }
    }

    pub fn count(&self, outcome: &'static str) {
        self.handshakes.add(1, &[KeyValue::new("outcome", outcome)]);
    }
}

pub fn define(gateway: &Arc<Gateway>) {
    let gateway = Observed::new(gateway);
    let metric = Metric("syncline.gateway.connections", COUNT, "Open, or waiting for a worker.");
    gateway.gauge(metric, |gateway| By("cluster", gateway.admissions.by_cluster()));
    let metric = Metric("syncline.gateway.sent", BYTES, "Passed from workers to clients.");
    gateway.total(metric, |gateway| gateway.metrics.sent_bytes.load(Ordering::Relaxed));
}

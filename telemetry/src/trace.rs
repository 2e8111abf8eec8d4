//! W3C trace context, into our spans and out of them.
//!
//! A `tracing` span is exported if it has an `otel.kind` field. Other spans and all log lines stay
//! out of traces.

use std::collections::HashMap;
use std::fmt::Debug;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Metadata, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const HEADER: &str = "traceparent";

pub(crate) fn is_exported(metadata: &Metadata<'_>) -> bool {
    metadata.is_span()
        && metadata.target().starts_with("syncline")
        && metadata.fields().field("otel.kind").is_some()
}

/// Makes a new span part of a caller's trace, unless it is inside one of our spans already.
pub fn continuing(traceparent: Option<&str>, span: Span) -> Span {
    if let Some(traceparent) = traceparent.filter(|_| !span.is_disabled() && !is_tracing()) {
        let carrier = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    span
}

/// The `traceparent` for a call that we make: the current span's or, if export is off, the one that
/// we were given.
pub fn onward(given: Option<&str>) -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject(&mut carrier);
    carrier.remove(HEADER).or_else(|| given.map(String::from))
}

/// Marks the current span as failed. `kind` is a code of ours, never a message.
pub fn fail(kind: impl Debug) {
    Context::map_current(|context| {
        let span = context.span();
        if span.is_recording() {
            span.set_attribute(opentelemetry::KeyValue::new("error.type", format!("{kind:?}")));
            span.set_status(Status::error(""));
        }
    });
}

pub(crate) fn is_tracing() -> bool {
    Context::map_current(|context| context.span().span_context().is_valid())
}

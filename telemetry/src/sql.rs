//! Makes spans of the events that sqlx emits when a statement ends. Those hold the statement's
//! text, with placeholders for its values.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span, SpanKind, Tracer};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

pub struct Statements(pub SdkTracer);

pub fn is_statement(metadata: &Metadata<'_>) -> bool {
    metadata.target() == "sqlx::query"
}

impl<S: Subscriber> Layer<S> for Statements {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        // Background polling would make a trace of every statement.
        if !crate::trace::is_tracing() {
            return;
        }
        let mut statement = Statement::default();
        event.record(&mut statement);
        let Statement { summary, text, elapsed } = statement;
        // sqlx leaves the text out when the summary is all of it.
        let text = if text.is_empty() { summary.clone() } else { text };
        let attributes =
            [KeyValue::new("db.system.name", "postgresql"), KeyValue::new("db.query.text", text)];
        let span =
            self.0.span_builder(summary).with_kind(SpanKind::Client).with_attributes(attributes);
        span.with_start_time(SystemTime::now() - elapsed).start(&self.0).end();
    }
}

#[derive(Default)]
struct Statement {
    summary: String,
    text: String,
    elapsed: Duration,
}

impl Visit for Statement {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "summary" => self.summary = value.into(),
            "db.statement" => self.text = value.trim().into(),
            _ => {}
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "elapsed_secs" {
            self.elapsed = Duration::try_from_secs_f64(value).unwrap_or_default();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

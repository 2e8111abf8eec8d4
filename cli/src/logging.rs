//! Logs go to stderr, as `ZERO_LOG_LEVEL` and `ZERO_LOG_FORMAT` say.

use std::io::{IsTerminal, stderr};

use anyhow::bail;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn init() -> anyhow::Result<()> {
    let level = match setting("ZERO_LOG_LEVEL").as_str() {
        "debug" => Level::DEBUG,
        "info" | "" => Level::INFO,
        "warn" => Level::WARN,
        "error" => Level::ERROR,
        other => bail!("ZERO_LOG_LEVEL is {other:?}; use debug, info, warn or error"),
    };
    // Libraries stay quiet at every level: their debug output holds statements and headers.
    let filter = Targets::new().with_target("syncline", level).with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let lines = match setting("ZERO_LOG_FORMAT").as_str() {
        "text" | "" => lines.with_ansi(stderr().is_terminal()).with_target(false).boxed(),
        "json" => lines.json().flatten_event(true).boxed(),
        other => bail!("ZERO_LOG_FORMAT is {other:?}; use text or json"),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_default().trim().to_ascii_lowercase()
}

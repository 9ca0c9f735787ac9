//! The log on standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::LogFormat;

/// klog's levels, where 2 is the usual one in production and so adds nothing.
fn filter(verbosity: u32) -> Targets {
    let own = match verbosity {
        0..3 => LevelFilter::INFO,
        3..5 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    // Libraries log each failure that we handle and log ourselves. Their traces may show payloads, and are never on.
    let libraries = if verbosity >= 7 { LevelFilter::DEBUG } else { LevelFilter::OFF };
    Targets::new().with_default(libraries).with_target(env!("CARGO_CRATE_NAME"), own)
}

pub fn start(format: LogFormat, verbosity: u32) {
    // The layer reports a failed write with `eprintln!`, which would panic for the same reason.
    let layer = fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_target(verbosity >= 3);
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let layer = match format {
        LogFormat::Text => layer.with_ansi(colour).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter(verbosity)).init();
}

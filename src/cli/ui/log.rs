//! Notices and warnings, on standard error.

use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

use anyhow::Result;
use console::Style;
use indicatif::MultiProgress;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use super::Text;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One JSON object to a line
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// With `bars`, lines appear above them; without, each has the time.
pub fn start(format: LogFormat, level: Level, bars: Option<MultiProgress>) -> Result<()> {
    let _ = FORMAT.set(format);
    // Other crates stay silent at every level: some of them log what a Secret holds.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let json = || {
        tracing_subscriber::fmt::layer()
            .json()
            .flatten_event(true)
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(std::io::stderr)
    };
    let (json, lines) = if format == LogFormat::Json { (Some(json()), None) } else { (None, Some(Lines { bars })) };
    Ok(tracing_subscriber::registry().with(own).with(json).with(lines).try_init()?)
}

struct Lines {
    bars: Option<MultiProgress>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}");
            }
        });
        let (style, label) = match *event.metadata().level() {
            Level::ERROR => (Style::new().red(), "error: "),
            Level::WARN => (Style::new().yellow(), "warning: "),
            _ => (Style::new(), ""),
        };
        let mut text = Text::default();
        match &self.bars {
            Some(bars) => {
                text.styled(style, format!("{label}{message}"));
                bars.suspend(|| text.say());
            }
            None => {
                text.line(format!("{:.0} {label}{message}", jiff::Timestamp::now()));
                let _ = std::io::stderr().write_all(text.plain().as_bytes());
            }
        }
    }
}

//! Notices and warnings, on standard error.

use std::fmt;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use console::{Style, Term};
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
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// The cursor is at the end of a question.
static IN_PROMPT: AtomicBool = AtomicBool::new(false);

pub fn set_in_prompt(is_in: bool) {
    IN_PROMPT.store(is_in, Ordering::Relaxed);
}

/// What is said while a question is open begins on a line of its own.
pub fn end_prompt_line() {
    if IN_PROMPT.swap(false, Ordering::Relaxed) {
        Text::of("").say();
    }
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// For a command line that can't be parsed.
pub fn start_if_json_is_asked_for() -> bool {
    let args: Vec<_> = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    let flag = words.windows(2).find(|pair| pair[0] == "--log-format").map(|pair| pair[1].to_owned());
    let format = flag.or_else(|| std::env::var("HULLCTL_LOG_FORMAT").ok());
    format.is_some_and(|format| format.eq_ignore_ascii_case("json"))
        && start(LogFormat::Json, Level::ERROR, None).is_ok()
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
                end_prompt_line();
                bars.suspend(|| text.fitted(&Term::stderr()).say());
            }
            None => {
                text.line(format!("{:.0} {label}{message}", jiff::Timestamp::now()));
                let _ = std::io::stderr().write_all(text.plain().as_bytes());
            }
        }
    }
}

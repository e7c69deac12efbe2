//! How a run ended, and the termination log through which its client learns of that.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::engine::process::Transcript;
use crate::engine::{EngineEvent, Redactor};
use crate::files;
use crate::pod::TERMINATION_LOG;

/// The kubelet keeps only this much of the log's end, and the first error matters most.
const LONGEST_MESSAGE: usize = 4096;
const CUT: &str = "\n  (the rest is in the Pod's log)\n";

/// The default is success.
#[derive(Debug, Default)]
pub struct WorkerExit {
    /// The engine's if that failed, else 1 for any other failure.
    pub code: u8,
    /// Plain text in which each error starts a line with `Error: `. Empty on success.
    pub errors: String,
}

impl WorkerExit {
    pub fn is_success(&self) -> bool {
        self.code == 0
    }

    pub(super) fn of(transcript: &Transcript, redactor: &Redactor) -> Self {
        let status = transcript.status;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
        let errors = match transcript.events.iter().rfind(|event| EngineEvent::is_summary(event)) {
            _ if code == 0 => return Self::default(),
            Some(summary) if code == 2 && transcript.stderr.is_empty() => format!("there are changes. {summary}"),
            _ => redactor.redact(&transcript.errors()),
        };
        Self { code, errors: if errors.starts_with("Error: ") { errors } else { format!("Error: {errors}") } }
    }

    /// Adds a failure of the worker's own. It goes first, since it is often why the engine was stopped.
    pub(super) fn and(self, result: Result<()>) -> Self {
        match result {
            Ok(()) => self,
            Err(error) => Self {
                code: self.code.max(1),
                errors: format!("Error: {error:#}\n{}", self.errors).trim_end().to_owned(),
            },
        }
    }

    fn message(&self) -> String {
        match console::strip_ansi_codes(&self.errors) {
            text if text.is_empty() => String::new(),
            text if text.len() < LONGEST_MESSAGE => format!("{text}\n"),
            text => format!("{}{CUT}", &text[..text.floor_char_boundary(LONGEST_MESSAGE - CUT.len())]),
        }
    }
}

impl From<Result<WorkerExit>> for WorkerExit {
    fn from(result: Result<WorkerExit>) -> Self {
        result.unwrap_or_else(|error| Self::default().and(Err(error)))
    }
}

pub struct TerminationLog(File);

impl TerminationLog {
    /// Empties it. Call this first, so that no engine runs whose failure could not be reported.
    pub fn open(base_dir: &Path) -> Result<Self> {
        files::create_folder(base_dir)?;
        let path = base_dir.join(TERMINATION_LOG.trim_start_matches('/'));
        files::write(&path, b"")?;
        files::open(&path).map(Self)
    }

    pub fn write(mut self, outcome: &WorkerExit) -> Result<()> {
        self.0.write_all(outcome.message().as_bytes()).context("can't write the termination log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_failure_keeps_its_start_and_the_engines_code() {
        let engine = WorkerExit { code: 130, errors: format!("Error: {}", "é".repeat(5000)) };
        let outcome = engine.and(Err(anyhow::anyhow!("not saved")));
        let message = outcome.message();
        assert!(message.starts_with("Error: not saved\nError: é") && message.len() <= LONGEST_MESSAGE);
        assert_eq!(outcome.code, 130);
    }
}

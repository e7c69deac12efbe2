//! What an engine has printed, and the error and the log that are made of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::ExitStatus;

use super::output::{Follower, Found};
use super::{EngineEvent, Redactor};
use crate::error::{Code, Coded};
use crate::logs;

/// The most that a report quotes of one error, and of all. Its log has the rest.
const LONGEST_ERROR: usize = 12 << 10;
const LONGEST_MESSAGE: usize = 24 << 10;

/// What an engine printed, and how it ended.
pub struct Transcript {
    pub status: ExitStatus,
    /// Without what provisioners print, and without the middle of very long texts.
    pub events: Vec<EngineEvent>,
    /// Its beginning.
    pub stderr: String,
    pub interrupted: bool,
    /// Whether its plugins were the provider host's.
    pub(super) hosted: bool,
    /// Its whole standard output and standard error, which stay readable when their folder is removed.
    pub(super) files: Option<(File, File)>,
}

impl Transcript {
    /// Whether a `-json` run's output has gaps. On a full disk, the engine goes on without it.
    pub fn has_lost_output(&self) -> bool {
        let has_end = self.events.iter().any(|event| event.is_summary() || event.error().is_some());
        // Standard error explains only an engine that never began: one that did may have merely warned there.
        let never_began = !self.stderr.is_empty() && !self.events.iter().any(EngineEvent::is_structured);
        let ended_silently = self.status.code().is_some() && !has_end && !never_began;
        ended_silently || self.events.iter().any(EngineEvent::is_torn)
    }

    /// The engine's errors, each once.
    pub fn errors(&self) -> String {
        self.each_error().join("\n")
    }

    fn each_error(&self) -> Vec<String> {
        let mut errors: Vec<_> = self.events.iter().filter_map(EngineEvent::error).map(ToString::to_string).collect();
        errors.dedup();
        // With traces on, or after a panic, there is far more than an error message should hold.
        let said: Vec<_> = self.stderr.lines().filter(|line| !line.trim().is_empty()).take(30).collect();
        match (errors.is_empty(), said.is_empty()) {
            (false, _) => errors,
            (true, false) => vec![said.join("\n")],
            (true, true) => vec![format!("the engine ended with {}", self.status)],
        }
    }

    /// The error for a run that failed. Its whole output is kept as a log in `logs`, under `name`.
    pub fn failure(&self, logs: &Path, name: &str, redactor: &Redactor) -> Coded {
        if self.interrupted {
            return Coded::interrupted();
        }
        // In this order, since a secret that is cut in two is not found.
        let quote = |error: &String| shortened(redactor.redact(error), LONGEST_ERROR);
        let quoted: Vec<_> = self.each_error().iter().map(quote).collect();
        let failure = Coded::new(Code::classify(&self.errors()), shortened(quoted.join("\n"), LONGEST_MESSAGE));
        Coded { log: logs::keep(logs, name, |log| self.write_log(log, redactor)), ..failure }
    }

    fn write_log(&self, log: &mut dyn Write, redactor: &Redactor) -> std::io::Result<()> {
        let mut log = redactor.writing_to(log);
        let Some((stdout, stderr)) = &self.files else {
            log.push(&self.stderr);
            return log.finish();
        };
        let mut is_long = false;
        Follower::new(from_the_start(stdout)?).read(|found| match found {
            Found::Piece(piece) => {
                is_long = true;
                log.push(&piece);
            }
            Found::EngineEvent(event) if std::mem::take(&mut is_long) => {
                log.push(&format!("\n{}\n", shortened(redactor.redact(&event.to_string()), LONGEST_ERROR)));
            }
            Found::EngineEvent(event) => log.push(&format!("{event}\n")),
        })?;
        let (mut stderr, mut line) = (BufReader::new(from_the_start(stderr)?), Vec::new());
        while stderr.by_ref().take(1 << 20).read_until(b'\n', &mut line)? > 0 {
            log.push(&String::from_utf8_lossy(&line));
            line.clear();
        }
        log.finish()
    }
}

fn from_the_start(mut file: &File) -> std::io::Result<&File> {
    file.rewind().map(|()| file)
}

/// Keeps the end too, where a provisioner's error has its output.
fn shortened(mut text: String, longest: usize) -> String {
    if text.len() > longest {
        let middle = text.floor_char_boundary(longest / 2)..text.ceil_char_boundary(text.len() - longest / 2);
        text.replace_range(middle, "\n  [the log has what is left out here]\n  ");
    }
    text
}

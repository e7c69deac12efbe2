//! The engine on a module, a variables file and a state that the caller has laid out, with no saved plan or approval.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::pins::LOCK_FILE;
use super::process::{self, AtRisk, Transcript};
use super::{Engine, EngineEvent, Pins, State, errored};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Init,
    Validate,
    /// Exits with 2 if there are changes.
    Plan,
    Apply,
    Destroy,
}

/// All paths are absolute.
pub struct Standalone {
    pub engine: Engine,
    pub module: PathBuf,
    pub variables: PathBuf,
    pub state: PathBuf,
    /// A private folder for what the engine prints.
    pub output: PathBuf,
}

impl Standalone {
    /// An `Ok` says only that the engine ran.
    pub async fn run(
        &self,
        verb: Verb,
        stop: &CancellationToken,
        on_event: impl FnMut(&EngineEvent),
    ) -> Result<Transcript> {
        let mut command = self.engine.command(&self.module);
        command.stdin(Stdio::null()).args::<&[&str], _>(match verb {
            Verb::Init => &["init", "-input=false", "-backend=false", "-no-color"],
            Verb::Validate => &["validate", "-no-color"],
            Verb::Plan => &["plan", "-detailed-exitcode"],
            Verb::Apply => &["apply", "-auto-approve", "-backup=-"],
            Verb::Destroy => &["destroy", "-auto-approve", "-backup=-"],
        });
        if !matches!(verb, Verb::Init | Verb::Validate) {
            // Only in JSON does a diagnostic come apart from its quotation of the variables file.
            command.args(["-json", "-no-color", "-input=false", "-parallelism=4"]);
            command.arg("-state").arg(&self.state).arg("-var-file").arg(&self.variables);
        }
        if !matches!(verb, Verb::Apply | Verb::Destroy) {
            return process::run(command, &self.output, AtRisk::None, stop, on_event).await;
        }
        let before = State::parse(std::fs::read(&self.state)?)?;
        errored::prepare(&self.module, &before, &self.output)?;
        let transcript = process::run(command, &self.output, AtRisk::State, stop, on_event).await?;
        errored::rescue(&self.output, &before, &self.state)?;
        Ok(transcript)
    }

    /// `state` as this engine can use it with the plugins that `Init` has installed. `None` if it is fine as it is.
    pub fn mend(&self, state: &State) -> Result<Option<State>> {
        let pins = Pins::parse(&std::fs::read(self.module.join(LOCK_FILE)).unwrap_or_default())?;
        state.with_plugins_mended(self.engine.kind.registry(), &pins.addresses())
    }
}

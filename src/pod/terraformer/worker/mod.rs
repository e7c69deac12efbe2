//! The worker of Gardener's terraformer contract: one engine command on the three objects.

mod outcome;
mod saver;
mod secrets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::outcome::{TerminationLog, WorkerExit};
use self::saver::{ConfigMapSaver, as_retryable};
use super::objects::{MAIN_KEY, TFVARS_KEY, VARIABLES_KEY};
use super::{Configuration, Objects};
use crate::engine::{Engine, EngineEvent, Redactor, STATE_FILE, Standalone, State, Verb, backend_line};
use crate::error::fail;
use crate::files::{self, Folders};
use crate::runner::{StateFile, StateSaver};
use crate::shutdown::unless_stopped;
use crate::store::retry_write;

const LAST_SAVE_PATIENCE: Duration = Duration::from_secs(3600);
const FINALIZER_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Apply,
    Destroy,
    /// Validates and plans, and never writes the state.
    Validate,
}

pub struct Worker {
    pub objects: Objects,
    /// Holds the folders `tf`, `tfvars` and `tfstate`.
    pub base_dir: PathBuf,
    /// By name or path; by default the first on PATH.
    pub engine: Option<String>,
}

/// What one run works with.
struct Run<'a> {
    objects: &'a Objects,
    engine: Standalone,
    redactor: Redactor,
    stop: CancellationToken,
}

impl Worker {
    /// `stop` interrupts the engine, once. The call returns when the engine has ended and its state is saved.
    pub async fn run(&self, command: Command, stop: &CancellationToken) -> WorkerExit {
        self.try_run(command, stop).await.into()
    }

    async fn try_run(&self, command: Command, stop: &CancellationToken) -> Result<WorkerExit> {
        let objects = &self.objects;
        let stored = unless_stopped(stop, objects.stored()).await??;
        let state = stored.complete_state()?;
        if command == Command::Destroy && state.is_none() {
            info!("There is no state, and so nothing to destroy.");
            return Ok(release(objects).await.map(|()| WorkerExit::default()).into());
        }
        let configuration = unless_stopped(stop, objects.configuration()).await??;
        refuse_backend(&configuration, &objects.names.configuration)?;
        let state = state.unwrap_or_else(State::blank);
        let private = files::temporary_folder(&self.base_dir.join("tfstate"), ".hullctl-")?;
        let run = Run {
            objects,
            engine: self.lay_out(&configuration, &state, private.path()).await?,
            redactor: secrets::redactor(&configuration, std::env::vars_os(), &state),
            stop: stop.child_token(),
        };
        unless_stopped(stop, objects.add_finalizers(&stored)).await??;

        let initialised = run.step(Verb::Init).await;
        if !initialised.is_success() {
            return Ok(initialised);
        }
        if let Some(mended) = run.engine.mend(&state)? {
            info!("Moving the state's plugins to their present addresses.");
            files::write(&run.engine.state, mended.bytes())?;
        }
        let saver = || ConfigMapSaver::new(objects.clone(), &stored, state.clone(), run.stop.clone());
        Ok(match command {
            Command::Validate => run.validate().await,
            Command::Apply => run.change(Verb::Apply, saver()).await,
            Command::Destroy => run.destroy(saver()).await,
        })
    }

    /// Overwrites whatever an earlier run left in these files.
    async fn lay_out(&self, configuration: &Configuration, state: &State, private: &Path) -> Result<Standalone> {
        let base = std::path::absolute(&self.base_dir)?;
        let folders = Folders { cache: private.into(), work: private.into() };
        let engine = Standalone {
            engine: Engine::find(self.engine.as_deref(), None, &folders).await?,
            module: base.join("tf"),
            variables: base.join("tfvars").join(TFVARS_KEY),
            state: base.join("tfstate").join(STATE_FILE),
            output: std::path::absolute(private)?,
        };
        files::write_atomically(&engine.module.join(MAIN_KEY), configuration.main.as_bytes())?;
        files::write_atomically(&engine.module.join(VARIABLES_KEY), configuration.variables.as_bytes())?;
        files::write_atomically(&engine.variables, &configuration.tfvars)?;
        files::write_atomically(&engine.state, state.bytes())?;
        Ok(engine)
    }
}

impl Run<'_> {
    async fn validate(&self) -> WorkerExit {
        match self.step(Verb::Validate).await {
            valid if valid.is_success() => self.step(Verb::Plan).await,
            invalid => invalid,
        }
    }

    /// The finalizers go only once the cluster has the state that shows that nothing is left.
    async fn destroy(&self, saver: ConfigMapSaver) -> WorkerExit {
        match self.change(Verb::Destroy, saver).await {
            destroyed if destroyed.is_success() => destroyed.and(release(self.objects).await),
            failed => failed,
        }
    }

    async fn change(&self, verb: Verb, saver: ConfigMapSaver) -> WorkerExit {
        let saver = Arc::new(saver);
        let file = StateFile {
            path: &self.engine.state,
            unit: &self.objects.names.state,
            known: Some(saver.first()),
            patience: LAST_SAVE_PATIENCE,
        };
        let (outcome, saved) = file.saved_during(&[saver.clone() as Arc<dyn StateSaver>], self.step(verb)).await;
        match outcome.and(saved.and(saver.verdict().await)) {
            done if done.is_success() => done.and(self.last_state().map(drop)),
            failed => failed,
        }
    }

    fn last_state(&self) -> Result<State> {
        let bytes = std::fs::read(&self.engine.state).map_err(anyhow::Error::from);
        bytes.and_then(State::parse).context("the engine's last state is damaged, and only its earlier ones are saved")
    }

    async fn step(&self, verb: Verb) -> WorkerExit {
        info!("Running {} {}.", self.engine.engine.kind, format!("{verb:?}").to_lowercase());
        let log = |event: &EngineEvent| {
            let line = self.redactor.redact(&event.to_string());
            match &event.diagnostic {
                Some(_) => warn!("{line}"),
                None if line.trim().is_empty() => {}
                None => info!("{line}"),
            }
        };
        let transcript = self.engine.run(verb, &self.stop, log).await;
        // An error may quote a secret that this very run has made.
        let mut redactor = self.redactor.clone();
        if let Ok(last) = self.last_state() {
            last.sensitive_values().iter().for_each(|value| redactor.add(value));
        }
        transcript.map(|transcript| WorkerExit::of(&transcript, &redactor)).into()
    }
}

/// Removes the finalizers from an empty state, whether or not a stop was requested.
async fn release(objects: &Objects) -> Result<()> {
    if !retry_write(FINALIZER_PATIENCE, async || objects.is_state_empty().await.map_err(as_retryable)).await? {
        fail!(Refused, "ConfigMap {} still tracks resources, so the finalizers stay", objects.names.state);
    }
    retry_write(FINALIZER_PATIENCE, async || objects.remove_finalizers().await.map_err(as_retryable)).await
}

fn refuse_backend(configuration: &Configuration, config_map: &str) -> Result<()> {
    for (key, text) in [(MAIN_KEY, &configuration.main), (VARIABLES_KEY, &configuration.variables)] {
        if let Some(line) = backend_line(text) {
            fail!(
                InvalidInput,
                "ConfigMap {config_map}, {key}:{line}: a module must have no backend or cloud block, since its state \
                 is kept in a ConfigMap. Remove it."
            );
        }
    }
    Ok(())
}

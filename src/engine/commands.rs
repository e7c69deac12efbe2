//! The engine commands that hullctl runs on a unit.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::host::{HostFailure, Purpose};
use super::job::SavedPlan;
use super::module::Module;
use super::process::{self, AtRisk, Transcript};
use super::workdir::{Contents, Visit, WorkDir, remove_states};
use super::{Changes, Driver, EngineEvent, Job, Plan, PlannedOutput, Redactor, State, errored, zip};
use crate::error::{Code, Coded};
use crate::files;
use crate::shutdown::unless_stopped;

/// The name of the state within the folder of an apply.
pub const STATE_FILE: &str = "terraform.tfstate";
const VARIABLES_FILE: &str = "hullctl.auto.tfvars.json";
const PLAN_FILE: &str = "plan";

/// A place among the engines that may run at once.
pub type Permit<'a> = SemaphorePermit<'a>;

impl Driver {
    pub async fn permit_to_plan(&self, stop: &CancellationToken) -> Result<Permit<'_>> {
        Ok(unless_stopped(stop, self.plans.enter()).await??)
    }

    pub async fn permit_to_apply(&self, stop: &CancellationToken) -> Result<Permit<'_>> {
        Ok(unless_stopped(stop, self.applies.acquire()).await??)
    }

    /// Plans on a private copy of the state. A unit with nothing to change costs one process.
    pub async fn plan(&self, job: &Job, stop: &CancellationToken) -> Result<Plan> {
        let (module, mended) = self.module_and_mended_state(job, stop).await?;
        let (made_in, visit) = self.workplace.visit_any(&self.contents(&module, job), stop).await?;
        let (state, mended) = self.state_in(&made_in, job, mended)?;
        let (folder, scratch) = self.scratch(job)?;
        let [state_file, variables, plan_file] =
            [STATE_FILE, VARIABLES_FILE, PLAN_FILE].map(|name| folder.path().join(name));
        files::write(&state_file, state.bytes())?;
        self.write_variables(&variables, &made_in, job)?;
        // The engine keeps the permissions of a file that exists.
        files::write(&plan_file, b"")?;

        let transcript = loop {
            let mut command = self.command(&module, &visit.dir, job, Purpose::Plan).await;
            command
                .args(["plan", "-json", "-input=false", "-detailed-exitcode"])
                .args(job.destroy.then_some("-destroy"));
            command.arg("-state").arg(&state_file).arg("-var-file").arg(&variables).arg("-out").arg(&plan_file);
            command.args(job.replace.iter().map(|address| format!("-replace={address}")));
            command.args(job.reading.requests_at_once.map(|most| format!("-parallelism={most}")));
            let transcript = process::run(command, folder.path(), AtRisk::None, stop, |_| {}).await?;
            if !self.gives_up_host(&module, &transcript) {
                break transcript;
            }
        };
        // A Go panic exits with 2 as well.
        let (mut changes, outputs) =
            match transcript.status.code().filter(|_| transcript.events.iter().any(EngineEvent::is_summary)) {
                Some(0) => Default::default(),
                Some(2) => match Changes::outlined_by(&transcript.events, job) {
                    Some(changes) => (changes, BTreeMap::new()),
                    None => self.show(&module, &visit, job, &plan_file).await?,
                },
                _ => return Err(self.failure(job, &transcript).into()),
            };
        if job.destroy {
            // A destroy plan reports no drift: it only leaves out what is gone.
            let gone =
                state.instances().iter().filter(|one| !changes.resources.iter().any(|change| change.concerns(one)));
            changes.vanished = gone.map(|one| one.address.clone()).collect();
        }
        if let Some(attribute) = &job.reading.attribute {
            changes.observed = refreshed_state(&plan_file)?.values_of(attribute);
        }
        let mut warnings = transcript.events.iter().filter_map(EngineEvent::warning).peekable();
        if let Some(redactor) = warnings.peek().map(|_| job.redactor()) {
            changes.warnings = warnings.map(|warning| redactor.redact(&warning.to_string())).collect();
        }
        let saved = (!changes.is_empty()).then(|| Arc::new(SavedPlan { folder, state, made_in, _scratch: scratch }));
        Ok(Plan { changes, outputs, pins: module.pins().clone(), mended, saved })
    }

    async fn show(
        &self,
        module: &Module,
        visit: &Visit,
        job: &Job,
        plan_file: &Path,
    ) -> Result<(Changes, BTreeMap<String, PlannedOutput>)> {
        let mut command = self.command(module, &visit.dir, job, Purpose::Plan).await;
        command.args(["show", "-json", "-no-color"]).arg(plan_file);
        match process::capture(command).await? {
            (json, transcript) if transcript.status.success() => {
                // So that a plan has the same values, and with them the same IDs, on every computer.
                let json = self.relocation.anywhere(std::str::from_utf8(&json)?);
                Changes::parse(json.as_bytes(), job.redactor(), &job.reading.key)
            }
            (_, transcript) => Err(self.failure(job, &transcript).into()),
        }
    }

    /// Applies a saved plan to the state in `folder`, which must hold the plan's starting state as [`STATE_FILE`].
    /// An `Ok` says only that the engine ran.
    pub async fn apply(
        &self,
        job: &Job,
        plan: &Plan,
        folder: &Path,
        stop: &CancellationToken,
        on_event: impl FnMut(&EngineEvent),
    ) -> Result<Transcript> {
        let saved = plan.saved.as_ref().context("this plan was not made on this computer")?;
        let (module, _) = self.module_and_mended_state(job, stop).await?;
        let visit = self.workplace.visit(&saved.made_in, &self.contents(&module, job), stop).await?;
        let mut command = self.command(&module, &visit.dir, job, Purpose::Apply).await;
        command.args(["apply", "-json", "-input=false", "-backup=-", "-state"]).arg(folder.join(STATE_FILE));
        // Engines that know no such variables refuse this flag beside a saved plan.
        if module.manifest.words.contains("ephemeral") && job.module.has_ephemeral_variables() {
            command.arg("-var-file").arg(saved.folder.path().join(VARIABLES_FILE));
        }
        command.arg(saved.folder.path().join(PLAN_FILE));
        errored::prepare(&visit.dir, &saved.state, folder)?;
        let transcript = process::run(command, folder, AtRisk::State, stop, on_event).await?;
        errored::rescue(folder, &saved.state, &folder.join(STATE_FILE))?;
        Ok(transcript)
    }

    /// Runs a command that only edits the state, such as `import`, and returns the new state.
    pub async fn edit_state(&self, job: &Job, args: &[String], stop: &CancellationToken) -> Result<State> {
        let (folder, _scratch) = self.scratch(job)?;
        let (module, _, visit) = self.visit_alone(job, folder.path(), stop).await?;
        let mut command = self.command(&module, &visit.dir, job, Purpose::Plan).await;
        command.args(args).arg("-no-color");
        let transcript = process::run(command, folder.path(), AtRisk::None, stop, |_| {}).await;
        remove_states(&visit.dir);
        let transcript = transcript?;
        if !transcript.status.success() {
            return Err(self.failure(job, &transcript).into());
        }
        State::parse(std::fs::read(folder.path().join(STATE_FILE))?)
    }

    /// Runs the operator's own command on hullctl's terminal, with the job's state as [`STATE_FILE`] in `folder`.
    pub async fn exec(
        &self,
        job: &Job,
        args: &[String],
        folder: &Path,
        stop: &CancellationToken,
    ) -> Result<ExitStatus> {
        let (_module, before, visit) = self.visit_alone(job, folder, stop).await?;
        let mut command = self.plain_command(&visit.dir, job);
        command.args(args);
        errored::prepare(&visit.dir, &before, folder)?;
        let status = process::run_attached(command, folder, stop).await;
        remove_states(&visit.dir);
        errored::rescue(folder, &before, &folder.join(STATE_FILE)).and(status)
    }

    /// The job's state as this engine can use it, or the start of a new one.
    pub async fn starting_state(&self, job: &Job, stop: &CancellationToken) -> Result<State> {
        let (_, mended) = self.module_and_mended_state(job, stop).await?;
        Ok(self.state_in(&self.workplace.usual, job, mended)?.0)
    }

    pub fn failure(&self, job: &Job, transcript: &Transcript) -> Coded {
        self.failure_hiding(&job.redactor(), job, transcript)
    }

    pub fn failure_hiding(&self, redactor: &Redactor, job: &Job, transcript: &Transcript) -> Coded {
        let mut failure = transcript.failure(&self.folders().logs(), &job.unit, redactor);
        if failure.code == Code::RateLimited {
            self.plans.narrow_to(self.plans.width() / 2);
        }
        if transcript.hosted && HostFailure::of(&failure.message).is_some() {
            failure.message += "\nThe plugin ran under the provider host, which keeps none of its output. \
                                To see a crash's trace, run the command with `--provider-host off`.";
        }
        failure
    }

    fn contents<'a>(&'a self, module: &'a Module, job: &'a Job) -> Contents<'a> {
        Contents { engine: &self.engine, module, job, links: &[] }
    }

    /// Puts the unit's state and variables into `folder`, and links to them under the engine's default names, so that
    /// any command finds them, also one that has no flag for them.
    async fn visit_alone(
        &self,
        job: &Job,
        folder: &Path,
        stop: &CancellationToken,
    ) -> Result<(Arc<Module>, State, Visit)> {
        let (module, mended) = self.module_and_mended_state(job, stop).await?;
        let usual = &self.workplace.usual;
        let (state, _) = self.state_in(usual, job, mended)?;
        files::write(&folder.join(STATE_FILE), state.bytes())?;
        self.write_variables(&folder.join(VARIABLES_FILE), usual, job)?;
        let links = [STATE_FILE, VARIABLES_FILE].map(|name| (name, folder.join(name)));
        let contents = Contents { links: &links, ..self.contents(&module, job) };
        let visit = self.workplace.visit(usual, &contents, stop).await?;
        Ok((module, state, visit))
    }

    /// The state for an engine that runs in `dir`; and the one to store in place of the job's, if that is another.
    fn state_in(&self, dir: &WorkDir, job: &Job, mended: Option<State>) -> Result<(State, Option<State>)> {
        let Some(given) = &job.state else { return Ok((State::blank(), None)) };
        let state = mended.clone().unwrap_or_else(|| given.clone());
        Ok(match self.relocation.state(&state, &dir.top)? {
            // Its outputs should lead to files that are there.
            Some(moved) if !dir.is_copy => {
                let moved = moved.succeeding(given)?;
                (moved.clone(), Some(moved))
            }
            moved => (moved.unwrap_or(state), mended),
        })
    }

    /// A node's variables hold the base's outputs, and so any path in those.
    fn write_variables(&self, file: &Path, dir: &WorkDir, job: &Job) -> Result<()> {
        let variables = serde_json::to_string(&job.declared_variables())?;
        files::write(file, self.relocation.json(&variables, &dir.top).as_bytes())
    }

    /// The job's module, with any plugin that has left the templates while its resources are still to be deleted; and
    /// its state with this engine's plugin addresses, if it had others.
    async fn module_and_mended_state(
        &self,
        job: &Job,
        stop: &CancellationToken,
    ) -> Result<(Arc<Module>, Option<State>)> {
        let module = self.module(&job.module, stop).await?;
        let Some(state) = &job.state else { return Ok((module, None)) };
        let mended = state.with_plugins_mended(self.engine.kind.registry(), &module.pins().addresses())?;
        let named = mended.as_ref().unwrap_or(state).plugins().iter();
        let lacking: Vec<_> = named.filter(|address| !module.pins().0.contains_key(*address)).collect();
        if lacking.is_empty() {
            return Ok((module, mended));
        }
        Ok((self.module(&job.module.requiring(&lacking), stop).await?, mended))
    }
}

/// What the plan found in the cloud. A saved plan is an archive that has it, also when there is nothing to change.
fn refreshed_state(plan_file: &Path) -> Result<State> {
    let read = || State::parse(std::io::read_to_string(zip::entry(&std::fs::read(plan_file)?, "tfstate")?)?);
    read().context("can't read the refreshed state from the engine's plan")
}

//! The engine commands that hullctl runs on a unit.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::host::{Purpose, Trouble};
use super::job::SavedPlan;
use super::module::Module;
use super::process::{self, Stakes, Transcript};
use super::{Changes, Driver, Event, Job, Plan, PlannedOutput, Redactor, State};
use crate::error::Coded;
use crate::files;
use crate::shutdown::unless_stopped;

/// The name of the state within the folder of an apply.
pub const STATE_FILE: &str = "terraform.tfstate";
const VARIABLES_FILE: &str = "hullctl.auto.tfvars.json";
const PLAN_FILE: &str = "plan";

/// A place among the engines that may run at once.
pub type Turn<'a> = SemaphorePermit<'a>;

impl Driver {
    pub async fn turn_to_plan(&self, stop: &CancellationToken) -> Result<Turn<'_>> {
        Ok(unless_stopped(stop, self.plans.acquire()).await??)
    }

    pub async fn turn_to_apply(&self, stop: &CancellationToken) -> Result<Turn<'_>> {
        Ok(unless_stopped(stop, self.applies.acquire()).await??)
    }

    /// Plans on a private copy of the state. A unit with nothing to change costs one process.
    pub async fn plan(&self, job: &Job, stop: &CancellationToken) -> Result<Plan> {
        let (module, mended) = self.module_and_mended_state(job, stop).await?;
        let state = first_state(job, mended.clone());
        let (folder, scratch) = self.scratch(job)?;
        let [state_file, variables, plan_file] =
            [STATE_FILE, VARIABLES_FILE, PLAN_FILE].map(|name| folder.path().join(name));
        files::write(&state_file, state.bytes())?;
        files::write(&variables, &serde_json::to_vec(&job.declared_variables())?)?;
        // The engine keeps the permissions of a file that exists.
        files::write(&plan_file, b"")?;

        let transcript = loop {
            let mut command = self.command(&module, &module.dir, job, Purpose::Plan).await;
            command
                .args(["plan", "-json", "-input=false", "-detailed-exitcode"])
                .args(job.destroy.then_some("-destroy"));
            command.arg("-state").arg(&state_file).arg("-var-file").arg(&variables).arg("-out").arg(&plan_file);
            command.args(job.replace.iter().map(|address| format!("-replace={address}")));
            let transcript = process::run(command, folder.path(), Stakes::None, stop, |_| {}).await?;
            if !self.gives_up_host(&module, &transcript) {
                break transcript;
            }
        };
        // A Go panic exits with 2 as well.
        let (mut changes, outputs) =
            match transcript.status.code().filter(|_| transcript.events.iter().any(Event::is_summary)) {
                Some(0) => Default::default(),
                Some(2) => match Changes::outlined_by(&transcript.events, job) {
                    Some(changes) => (changes, BTreeMap::new()),
                    None => self.show(&module, job, &plan_file).await?,
                },
                _ => return Err(self.failure(job, &transcript).into()),
            };
        if job.destroy {
            // A destroy plan reports no drift: it only leaves out what is gone.
            let is_planned = |address: &&String| changes.resources.iter().any(|change| change.address == **address);
            changes.vanished =
                state.instances().iter().map(|one| &one.address).filter(|one| !is_planned(one)).cloned().collect();
        }
        if let Some(attribute) = &job.reading.attribute {
            changes.observed = refreshed_state(&plan_file)?.values_of(attribute);
        }
        let mut warnings = transcript.events.iter().filter_map(Event::warning).peekable();
        if let Some(redactor) = warnings.peek().map(|_| job.redactor()) {
            changes.warnings = warnings.map(|warning| redactor.redact(&warning.to_string())).collect();
        }
        let saved = (!changes.is_empty()).then(|| Arc::new(SavedPlan { folder, state, _scratch: scratch }));
        Ok(Plan { changes, outputs, pins: module.pins().clone(), mended, saved })
    }

    async fn show(
        &self,
        module: &Module,
        job: &Job,
        plan_file: &Path,
    ) -> Result<(Changes, BTreeMap<String, PlannedOutput>)> {
        let mut command = self.command(module, &module.dir, job, Purpose::Plan).await;
        command.args(["show", "-json", "-no-color"]).arg(plan_file);
        match process::capture(command).await? {
            (json, transcript) if transcript.status.success() => {
                Changes::parse(&json, job.redactor(), &job.reading.key)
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
        on_event: impl FnMut(&Event),
    ) -> Result<Transcript> {
        let saved = plan.saved.as_ref().context("this plan was not made on this computer")?;
        let (module, _) = self.module_and_mended_state(job, stop).await?;
        let mut command = self.command(&module, &module.dir, job, Purpose::Apply).await;
        command.args(["apply", "-json", "-input=false", "-backup=-", "-state"]).arg(folder.join(STATE_FILE));
        // Engines that know no such variables refuse this flag beside a saved plan.
        if module.manifest.words.contains("ephemeral") && job.module.has_ephemeral_variables() {
            command.arg("-var-file").arg(saved.folder.path().join(VARIABLES_FILE));
        }
        command.arg(saved.folder.path().join(PLAN_FILE));
        let transcript = process::run(command, folder, Stakes::State, stop, on_event).await?;
        rescue(&module.dir, &saved.state, &folder.join(STATE_FILE))?;
        Ok(transcript)
    }

    /// Runs a command that only edits the state, such as `import`, and returns the new state.
    pub async fn edit_state(&self, job: &Job, args: &[String], stop: &CancellationToken) -> Result<State> {
        let (folder, _scratch) = self.scratch(job)?;
        let (module, view) = self.private_view(job, folder.path(), stop).await?;
        let mut command = self.command(&module, &view, job, Purpose::Plan).await;
        command.args(args).arg("-no-color");
        let transcript = process::run(command, folder.path(), Stakes::None, stop, |_| {}).await?;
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
        let (_module, view) = self.private_view(job, folder, stop).await?;
        let mut command = self.engine.command(&view);
        command.args(args);
        process::run_attached(command, folder, stop).await
    }

    /// The job's state as this engine can use it, or the start of a new one.
    pub async fn starting_state(&self, job: &Job, stop: &CancellationToken) -> Result<State> {
        Ok(first_state(job, self.module_and_mended_state(job, stop).await?.1))
    }

    pub fn failure(&self, job: &Job, transcript: &Transcript) -> Coded {
        self.failure_hiding(&job.redactor(), job, transcript)
    }

    pub fn failure_hiding(&self, redactor: &Redactor, job: &Job, transcript: &Transcript) -> Coded {
        let mut failure = transcript.failure(&self.folders().logs(), &job.unit, redactor);
        if transcript.hosted && Trouble::of(&failure.message).is_some() {
            failure.message += "\nThe plugin ran under the provider host, which keeps none of its output. \
                                To see a crash's trace, run the command with `--provider-host off`.";
        }
        failure
    }

    /// A likeness of the module's directory within `folder`, in which the unit's state and variables have the engine's
    /// default names, so that any command finds them, also one that has no flag for them.
    async fn private_view(&self, job: &Job, folder: &Path, stop: &CancellationToken) -> Result<(Arc<Module>, PathBuf)> {
        let (module, mended) = self.module_and_mended_state(job, stop).await?;
        files::write(&folder.join(STATE_FILE), first_state(job, mended).bytes())?;
        let view = folder.join("view").join(&job.module.root);
        files::create_folder(&view)?;
        symlink(folder.join(STATE_FILE), view.join(STATE_FILE))?;
        files::write(&view.join(VARIABLES_FILE), &serde_json::to_vec(&job.declared_variables())?)?;
        // The folders around it too, for the child modules.
        let depth = Path::new(&job.module.root).components().count();
        for (original, likeness) in module.dir.ancestors().zip(view.ancestors()).take(depth + 1) {
            for name in std::fs::read_dir(original)?.flatten().map(|entry| entry.file_name()) {
                if !likeness.join(&name).exists() {
                    symlink(original.join(&name), likeness.join(&name))?;
                }
            }
        }
        Ok((module, view))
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
    let read = || {
        let archive = rawzip::ZipArchive::from_slice(std::fs::read(plan_file)?)?;
        let mut entries = archive.entries();
        while let Some(entry) = entries.next_entry()? {
            if entry.file_path().as_ref() == b"tfstate" {
                let packed = archive.get_entry(entry.wayfinder())?;
                return State::parse(std::io::read_to_string(flate2::read::DeflateDecoder::new(packed.data()))?);
            }
        }
        anyhow::bail!("the archive has no entry `tfstate`")
    };
    read().context("can't read the refreshed state from the engine's plan")
}

fn first_state(job: &Job, mended: Option<State>) -> State {
    mended.or(job.state.clone()).unwrap_or_else(State::blank)
}

/// Puts in its place a final state that the engine could write only to its working directory. All of a module's
/// units share that file's name, so only its lineage tells whose it is.
pub(super) fn rescue(dir: &Path, before: &State, place: &Path) -> Result<()> {
    let file = dir.join("errored.tfstate");
    let state = std::fs::read(&file).ok().and_then(|bytes| State::parse(bytes).ok());
    if let Some(state) = state.filter(|state| state.lineage() == before.lineage()) {
        files::write_atomically(place, state.bytes())
            .with_context(|| format!("the newest state is in {}: keep it with `hullctl state push`", file.display()))?;
        std::fs::remove_file(file)?;
    }
    Ok(())
}

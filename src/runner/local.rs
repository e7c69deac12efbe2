//! Runs the engine on this computer. Each apply has a folder that outlives a killed hullctl, until the store has
//! all that is in it.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Control, Executor, StateFile, StateSaver};
use crate::engine::process::{self, Transcript};
use crate::engine::{Driver, EngineEvent, Job, Kind, ModuleSource, Plan, STATE_FILE, State, errored};
use crate::error::{Code, Coded, and_saved, fail};
use crate::files;
use crate::shutdown::unless_stopped;
use crate::store::{Journal, LockedLedger};

/// The id of the store's journal for this apply.
const JOURNAL_ID: &str = "journal-id";
/// The state that the apply began with.
const FIRST_STATE: &str = "first.tfstate";

pub struct LocalExecutor {
    driver: Driver,
    applies: PathBuf,
}

impl LocalExecutor {
    pub fn new(driver: Driver) -> Self {
        Self { applies: driver.folders().applies(driver.cluster_uuid()), driver }
    }

    /// Runs the operator's own engine command, and saves what it does to the state.
    pub async fn exec(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        args: &[String],
        stop: &CancellationToken,
    ) -> Result<ExitStatus> {
        let first = self.driver.starting_state(job, stop).await?;
        let earlier = ledger.unit(&job.unit).journal.clone().unwrap_or_default();
        let journal = Journal { creating: earlier.creating, ..Journal::of(&[], None) };
        ledger.keep_version(&job.unit, "exec").await?;
        let folder = self.begin(ledger, &job.unit, &first, &journal).await?;
        let job = Job { state: Some(first.clone()), ..job.clone() };
        let engine = self.driver.exec(&job, args, &folder, stop);
        let (status, saved) = self.saving(ledger, &job.unit, &first, &[], engine).await;
        self.end(ledger, &job.unit, saved, journal).await?;
        status
    }

    async fn apply_now(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        savers: &[Arc<dyn StateSaver>],
        control: &Control,
        stop: CancellationToken,
    ) -> Result<()> {
        let first = plan.starting_state().context("this plan was not made on this computer")?;
        let pod = ledger.unit(&job.unit).claimant().map(str::to_owned);
        let journal = Journal { pod, ..Journal::of(&plan.changes.resources, job.state.as_ref()) };
        let folder = self.begin(ledger, &job.unit, first, &journal).await?;
        let (journal, mut news) = watch::channel(journal);
        let redactor = job.redactor();
        let on_event = |event: &EngineEvent| {
            journal.send_if_modified(|journal| journal.note(event, &redactor));
            if let Some(progress) = event.progress() {
                control.progress(progress);
            }
        };
        let ended = CancellationToken::new();
        let engine = async {
            let _ends = ended.drop_guard_ref();
            self.driver.apply(job, plan, &folder, &stop, on_event).await
        };
        let keep_journal = async {
            while let Some(Ok(())) = ended.run_until_cancelled(news.changed()).await {
                let newest = news.borrow_and_update().clone();
                // A store that stays down is reported by the state's save.
                let _ = ledger.save_journal(&job.unit, &newest).await;
            }
        };
        let ((transcript, saved), ()) =
            tokio::join!(self.saving(ledger, &job.unit, first, savers, engine), keep_journal);

        let mut journal = journal.borrow().clone();
        match &transcript {
            Ok(transcript) if transcript.has_lost_output() => {}
            Ok(Transcript { events, status, .. }) => {
                journal.drop_uncreated(events, matches!(status.code(), Some(0 | 1)))
            }
            Err(_) => {
                process::complete_events(&folder).into_iter().for_each(|events| journal.drop_uncreated(&events, false))
            }
        }
        let last = read_state(&folder, STATE_FILE);
        let saved = self.end(ledger, &job.unit, saved, journal).await;
        and_saved(transcript.and_then(|transcript| self.outcome(job, &transcript, last)), saved)
    }

    fn outcome(&self, job: &Job, transcript: &Transcript, last: Option<State>) -> Result<()> {
        if transcript.status.success() {
            return Ok(());
        }
        let mut redactor = job.redactor();
        // The error may quote a password that this very apply has made.
        last.iter().flat_map(State::sensitive_values).for_each(|value| redactor.add(&value));
        let failure = anyhow::Error::from(self.driver.failure_hiding(&redactor, job, transcript));
        if transcript.has_lost_output() && !transcript.interrupted {
            let applies = self.applies.display();
            return Err(failure.context(format!("the engine's output in {applies} was cut off (is that disk full?)")));
        }
        Err(failure)
    }

    /// Nothing is created before the store knows that it may be.
    async fn begin(&self, ledger: &LockedLedger, unit: &str, first: &State, journal: &Journal) -> Result<PathBuf> {
        let folder = self.applies.join(unit);
        anyhow::ensure!(!folder.exists(), "{} holds a state that is not saved yet", folder.display());
        let prepare = async {
            files::create_folder(&folder)?;
            files::write(&folder.join(JOURNAL_ID), journal.id.as_bytes())?;
            files::write(&folder.join(FIRST_STATE), first.bytes())?;
            files::write(&folder.join(STATE_FILE), first.bytes())?;
            process::prepare(&folder)
        };
        prepare.await.inspect_err(|_| drop(std::fs::remove_dir_all(&folder)))?;
        ledger.save_journal(unit, journal).await?;
        Ok(folder)
    }

    async fn saving<T>(
        &self,
        ledger: &LockedLedger,
        unit: &str,
        first: &State,
        extra: &[Arc<dyn StateSaver>],
        engine: impl Future<Output = T>,
    ) -> (T, Result<()>) {
        let savers = [&[Arc::new(ledger.clone()) as Arc<dyn StateSaver>], extra].concat();
        let path = self.applies.join(unit).join(STATE_FILE);
        StateFile { path: &path, unit, known: Some(first), patience: ledger.patience() }
            .saved_during(&savers, engine)
            .await
    }

    async fn end(&self, ledger: &LockedLedger, unit: &str, saved: Result<()>, journal: Journal) -> Result<()> {
        let folder = self.applies.join(unit);
        let last = read_state(&folder, STATE_FILE);
        let in_store = last.is_none() || last == ledger.unit(unit).state;
        match (saved, last) {
            (Err(error), Some(last)) if !in_store => {
                let code = Some(Code::of(&error)).filter(|code| *code != Code::Other).unwrap_or(Code::Store);
                let aside = if code == Code::LockLost {
                    ledger
                        .set_aside(unit, &journal.id, &last)
                        .await
                        .inspect_err(|_| ledger.offer_to_mirrors(unit, &last))
                        .ok()
                } else {
                    None
                };
                let message = match aside {
                    Some(version) => {
                        std::fs::remove_dir_all(&folder)?;
                        format!(
                            "{error:#}\nWhat it made is kept as the version {version}: see `hullctl state history {unit}`."
                        )
                    }
                    // A Pod hands it to its command.
                    None if journal.pod.is_some() => format!("{error:#}"),
                    None => format!(
                        "{error:#}\nIt is kept in {}. The next run on this computer uploads it first.",
                        folder.join(STATE_FILE).display()
                    ),
                };
                Err(Coded::new(code, message).into())
            }
            (saved, _) => {
                ledger.close_journal(unit, journal).await?;
                std::fs::remove_dir_all(&folder)?;
                saved
            }
        }
    }

    /// Takes over the folder of an apply whose hullctl died, or could not save.
    async fn pick_up(&self, ledger: &LockedLedger, unit: &str, folder: &Path) -> Result<()> {
        let first = read_state(folder, FIRST_STATE);
        first.iter().try_for_each(|first| errored::rescue(folder, first, &folder.join(STATE_FILE)))?;
        let changed = read_state(folder, STATE_FILE).filter(|last| Some(last) != first.as_ref());
        let id = std::fs::read_to_string(folder.join(JOURNAL_ID)).unwrap_or_default();
        let stored = ledger.unit(unit);
        let is_behind = |last: &State| stored.state.as_ref().is_some_and(|stored| stored.serial() > last.serial());
        match stored.journal.clone().filter(|journal| journal.id == id && !changed.as_ref().is_some_and(is_behind)) {
            Some(mut journal) => {
                if let Some(last) = changed {
                    tracing::info!(unit, "{unit}: saving the state that an earlier run left in {}.", folder.display());
                    ledger.save_state(unit, &last).await?;
                }
                if let Some(events) = process::complete_events(folder) {
                    let redactor = stored.redactor();
                    events.iter().for_each(|event| _ = journal.note(event, &redactor));
                    journal.drop_uncreated(&events, false);
                }
                ledger.close_journal(unit, journal).await?;
            }
            // Another run has dealt with the unit since. This state matters only if it alone knows of something.
            None => {
                let known = [first.as_ref(), stored.state.as_ref()];
                let is_known = |one| known.iter().flatten().any(|state| state.tracks(one));
                if let Some(last) = changed.as_ref().filter(|last| !last.instances().iter().all(is_known)) {
                    ledger.set_aside(unit, &id, last).await?;
                }
            }
        }
        Ok(std::fs::remove_dir_all(folder)?)
    }
}

fn read_state(folder: &Path, name: &str) -> Option<State> {
    State::parse(std::fs::read(folder.join(name)).ok()?).ok()
}

#[async_trait]
impl Executor for LocalExecutor {
    fn engine(&self) -> Kind {
        self.driver.engine().kind
    }

    fn width(&self) -> usize {
        self.driver.limits().applies
    }

    async fn prepare(&self, module: &ModuleSource, stop: &CancellationToken) -> Result<()> {
        self.driver.module(module, stop).await.map(drop)
    }

    async fn plan(&self, job: &Job, control: &Control) -> Result<Plan> {
        self.prepare(&job.module, &control.stop).await?;
        let _permit = self.driver.permit_to_plan(&control.stop).await?;
        control.in_time(|stop| async move { self.driver.plan(job, &stop).await }).await
    }

    async fn apply(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        savers: &[Arc<dyn StateSaver>],
        control: &Control,
    ) -> Result<()> {
        let _permit = self.driver.permit_to_apply(&control.stop).await?;
        control.in_time(|stop| self.apply_now(ledger, job, plan, savers, control, stop)).await
    }

    async fn edit_state(&self, job: &Job, args: &[String], control: &Control) -> Result<State> {
        let _permit = self.driver.permit_to_plan(&control.stop).await?;
        control.in_time(|stop| async move { self.driver.edit_state(job, args, &stop).await }).await
    }

    async fn collect(&self, ledger: &LockedLedger, patience: Duration, stop: &CancellationToken) -> Result<()> {
        ledger.check_unclaimed()?;
        self.driver.intend_to_apply()?;
        let deadline = tokio::time::Instant::now() + patience;
        let folders: Vec<_> = std::fs::read_dir(&self.applies).into_iter().flatten().flatten().collect();
        for entry in folders {
            let (unit, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if !patience.is_zero() && process::is_running(&folder) {
                tracing::info!(unit, "{unit}: waiting for an engine of a run that was killed to finish its apply.");
            }
            while process::is_running(&folder) {
                if tokio::time::Instant::now() >= deadline {
                    fail!(
                        Locked,
                        "{unit} is locked: an engine of a run that was killed is still applying it on this computer. \
                         Let it finish and run the command again, or wait for it with --lock-timeout."
                    );
                }
                unless_stopped(stop, tokio::time::sleep(Duration::from_millis(100))).await?;
            }
            self.pick_up(ledger, &unit, &folder)
                .await
                .with_context(|| format!("can't save what is in {}", folder.display()))?;
        }
        Ok(())
    }

    async fn is_busy(&self, unit: &str) -> bool {
        process::is_running(&self.applies.join(unit))
    }

    async fn close(&self) {
        self.driver.close().await;
    }
}

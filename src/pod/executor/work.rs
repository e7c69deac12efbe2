//! Carrying out orders in the Pod, with the executor that a local run uses.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;

use super::mailbox::Mailbox;
use super::protocol::{Answer, Done, Failure, KEYRING, Order, SentJob, Setup, Task, module_letter};
use crate::encryption::{Keyring, Keys};
use crate::engine::{Changes, Driver, DriverOptions, Engine, Job, ModuleSource, STATE_FILE, State};
use crate::error::{Code, Coded, OrCode, fail};
use crate::files::Folders;
use crate::runner::{Control, Event, Executor, LocalExecutor, Operator};
use crate::schedule::changes_beyond;
use crate::store::{Ledger, StoreUrl};

/// The command catches the mirrors up in any case.
const MIRROR_PATIENCE: Duration = Duration::from_secs(10);

pub struct OrderHandler {
    /// `NAMESPACE/NAME`.
    pod: String,
    stop: CancellationToken,
    folders: Folders,
    /// All of a Pod's orders have the same setup.
    tools: OnceCell<Tools>,
    modules: Mutex<HashMap<String, Arc<ModuleSource>>>,
    own_key: OnceLock<Keys>,
    keyring: OnceCell<Arc<Keyring>>,
}

struct Tools {
    executor: LocalExecutor,
    ledger: Arc<Ledger>,
}

/// Puts progress into the log, where the command picks it up.
struct LogWriter;

impl Operator for LogWriter {
    fn notify(&self, event: Event) {
        if let Event::Progress { unit, doing } = event {
            tracing::info!(unit, doing, "{unit}: {doing}");
        }
    }
}

impl OrderHandler {
    pub fn new(pod: String, stop: CancellationToken) -> Result<Self> {
        let (tools, modules, own_key, keyring) = Default::default();
        Ok(Self { pod, stop, folders: Folders::from_env()?, tools, modules, own_key, keyring })
    }

    pub fn make_key(&self) -> Done {
        Done::Key(self.own_key.get_or_init(Keys::generate).recipients())
    }

    /// That of the letters, and in an apply's Pod that of the store. `None` if the command has asked for no key.
    pub async fn keyring(&self, mailbox: &Mailbox) -> Result<Option<Arc<Keyring>>> {
        let Some(key) = self.own_key.get() else { return Ok(None) };
        let fetch = async || {
            let exported: String = mailbox.get(KEYRING).await?.context("the Pod's keys have been deleted")?;
            Keyring::import(&exported, key)?.map(Arc::new).context("the Pod was sent another Pod's keys")
        };
        self.keyring.get_or_try_init(fetch).await.cloned().map(Some)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub async fn close(&self) {
        if let Some(tools) = self.tools.get() {
            tools.executor.close().await;
        }
    }

    pub async fn execute(&self, Order { setup, timeout, task }: Order, mailbox: &Mailbox) -> Answer {
        let applied = match &task {
            Task::Apply(work, _) => Some((work.unit.clone(), work.state.as_ref().map_or(0, State::serial))),
            _ => None,
        };
        let kills_before = memory_kills();
        self.perform(&setup, timeout, task, mailbox).await.map_err(|error| {
            let mut error = Coded::from(&error);
            if memory_kills() > kills_before {
                let advice = "raise `executor.resources.limits.memory`";
                let message = format!("the engine was killed for lack of memory; {advice}\n{}", error.message);
                error = Coded { code: Code::ConfigurationProblem, message, ..error };
            }
            let unsaved =
                applied.and_then(|(unit, serial)| self.left_state(&setup, &unit).filter(|left| left.serial() > serial));
            Failure::new(error, unsaved)
        })
    }

    /// The folder of an apply stays for as long as the store lacks its state.
    fn left_state(&self, setup: &Setup, unit: &str) -> Option<State> {
        State::parse(std::fs::read(self.folders.applies(&setup.uuid).join(unit).join(STATE_FILE)).ok()?).ok()
    }

    async fn perform(&self, setup: &Setup, timeout: Option<Duration>, task: Task, mailbox: &Mailbox) -> Result<Done> {
        let tools = self.tools.get_or_try_init(|| self.tools(setup)).await?;
        let executor = &tools.executor;
        let take = async |SentJob { unit, module, variables, state, destroy, replace, reading }| {
            let control =
                Control { unit: unit.clone(), stop: self.stop.clone(), timeout, operator: Arc::new(LogWriter) };
            let module = self.module(module, mailbox).await?;
            anyhow::Ok((Job { unit, module, variables, state, destroy, replace, reading }, control))
        };
        match task {
            Task::FindEngine => Ok(Done::Engine(executor.engine())),
            Task::Prepare { module } => {
                executor.prepare(&*self.module(module, mailbox).await?, &self.stop).await.map(|()| Done::Nothing)
            }
            Task::Plan(work) => {
                let (job, control) = take(work).await?;
                executor.plan(&job, &control).await.map(Done::Plan)
            }
            Task::EditState(work, args) => {
                let (job, control) = take(work).await?;
                executor.edit_state(&job, &args, &control).await.map(Done::State)
            }
            Task::Apply(work, approved) => {
                let (job, control) = take(work).await?;
                tools.ledger.use_keyring(mailbox.keyring.clone());
                self.apply(tools, &job, &approved, &control).await.map(|()| Done::Nothing)
            }
        }
    }

    async fn apply(&self, tools: &Tools, job: &Job, approved: &Changes, control: &Control) -> Result<()> {
        let Tools { executor, ledger } = tools;
        let ledger = ledger.take_over(&job.unit, &self.pod).await?;
        let plan = executor.plan(job, control).await?;
        check_within(&plan.changes, approved)?;
        if plan.changes.is_empty() {
            return Ok(());
        }
        let applied = executor.apply(&ledger, job, &plan, &[], control).await;
        if let Err(error) = ledger.flush_mirrors(MIRROR_PATIENCE).await {
            tracing::warn!("{}: in its Pod, {error:#}", job.unit);
        }
        applied
    }

    async fn tools(&self, setup: &Setup) -> Result<Tools> {
        let Ok(engine) = Engine::find(setup.named_engine.as_deref(), setup.recorded_engine, &self.folders)
            .await
            .inspect_err(|error| tracing::debug!("{error:#}"))
        else {
            let recorded = setup.recorded_engine.map(|kind| kind.to_string());
            let wanted = setup.named_engine.clone().or(recorded).unwrap_or("terraform or tofu".into());
            fail!(ConfigurationProblem, "the image has no usable {wanted}. Set `executor.image` to one that has.");
        };
        let open = async |url: &str| StoreUrl::parse(url, &self.folders.work)?.open().await;
        let mut mirrors = Vec::new();
        for url in &setup.mirrors {
            mirrors.extend(open(url).await.inspect_err(|error| tracing::warn!("In the Pod, {error:#}")));
        }
        let store = open(&setup.store).await.context("in the Pod").or_code(Code::Store)?;
        let ledger = Ledger::new(store, mirrors, &setup.prefix, setup.patience);
        let options = DriverOptions::new(setup.parallelism, setup.provider_host)?;
        let driver = Driver::new(engine, &setup.uuid, &setup.pins, options)?;
        Ok(Tools { executor: LocalExecutor::new(driver), ledger })
    }

    async fn module(&self, id: String, mailbox: &Mailbox) -> Result<Arc<ModuleSource>> {
        let mut known = self.modules.lock().await;
        if !known.contains_key(&id) {
            let module = mailbox.get(&module_letter(&id)).await?.context("the Pod's templates have been deleted")?;
            known.insert(id.clone(), module);
        }
        Ok(known[&id].clone())
    }
}

/// A Pod plans again, since a saved plan doesn't travel.
fn check_within(planned: &Changes, approved: &Changes) -> Result<()> {
    let mut beyond = changes_beyond(&planned.resources, &approved.resources);
    beyond.extend(changes_beyond(&planned.outputs, &approved.outputs));
    let lines: String = beyond.into_iter().map(|change| format!("\n  {change}")).collect();
    if !lines.is_empty() {
        fail!(
            Refused,
            "its plan has gone beyond what was approved, so nothing was changed:{lines}\nRun the command again to see \
             the new plan."
        );
    }
    Ok(())
}

/// How many of this container's processes the kernel has killed. It may take the engine or a plugin and leave hullctl.
fn memory_kills() -> u64 {
    let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let count = |text: String| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    files.iter().find_map(|file| count(std::fs::read_to_string(file).ok()?)).unwrap_or(0)
}

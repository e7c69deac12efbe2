//! The command's side: an [`Executor`] that has no engine of its own.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::launch::{Launcher, Role, has_ended, unit_of};
use super::planner::Planner;
use super::protocol::{Done, Order, SentJob, Setup, Task};
use crate::config::ExecutorSection;
use crate::encryption::Keyring;
use crate::engine::{Job, Kind, ModuleSource, Pins, Plan, State};
use crate::error::{Code, OrCode, and_saved, fail};
use crate::files::Folders;
use crate::runner::{Control, Executor, Operator, StateSaver};
use crate::shutdown::unless_stopped;
use crate::store::{Holder, Ledger, LockedLedger, StoreUrl, retry_write};

const APPLIES_AT_ONCE: usize = 10;
const UNFITTING: &str = "the Pod's answer doesn't fit its order";

/// Where and how Pods run.
#[derive(Clone, Debug)]
pub struct PodOptions {
    /// The Pods' namespace, image and more, from [`Address::executor`](crate::config::Address::executor).
    pub section: ExecutorSection,
    /// How many Pods apply at once, and how many engines the planner runs; by default 10, and what fits its Pod.
    pub parallelism: Option<NonZeroUsize>,
    /// Whether the engines in a Pod share their plugins' processes.
    pub provider_host: bool,
}

/// The cluster that a [`PodExecutor`] works on, and for whom.
pub struct Assignment {
    pub uuid: String,
    /// A name, or a path within the image.
    pub named_engine: Option<String>,
    pub recorded_engine: Option<Kind>,
    pub pins: Pins,
    pub ledger: Arc<Ledger>,
    pub operator: Arc<dyn Operator>,
    pub folders: Folders,
    /// The file asks for encryption, so plans travel encrypted even if the store isn't yet.
    pub encrypts: bool,
}

/// Extra state savers get only the last state of each apply, since they live in this process.
pub struct PodExecutor {
    pub(super) launcher: Launcher,
    pub(super) setup: Setup,
    ledger: Arc<Ledger>,
    pub(super) operator: Arc<dyn Operator>,
    pub(super) folders: Folders,
    planner: Planner,
    applies: Semaphore,
}

impl PodExecutor {
    /// Starts the planner and asks it for its engine, so that a Pod that can't run fails the command once and at once.
    pub async fn start(options: &PodOptions, assignment: Assignment, stop: &CancellationToken) -> Result<Self> {
        let Assignment { uuid, named_engine, recorded_engine, pins, ledger, operator, folders, encrypts } = assignment;
        let PodOptions { ref section, parallelism, provider_host } = *options;
        let ((store, mirrors), prefix) = (stores_for_pods(&ledger)?, ledger.prefix().to_owned());
        let setup = Setup {
            prefix,
            uuid,
            store,
            mirrors,
            patience: ledger.patience(),
            named_engine,
            recorded_engine,
            pins,
            parallelism,
            provider_host,
        };
        let client = crate::kubernetes::connect(section.kubeconfig.as_deref(), section.context.as_deref()).await;
        let client = client.context("executor").or_code(Code::InvalidInput)?;
        // The planner doesn't use the store, and so doesn't get its keys.
        let keyring =
            (encrypts || ledger.keyring().is_some()).then(|| Arc::new(Keyring::new(Default::default(), None)));
        let mut executor = Self {
            launcher: Launcher::new(client, section, &setup, operator.clone())?,
            planner: Planner::new(if holds_lock(&ledger).await { Role::Plan } else { Role::Check }, keyring),
            applies: Semaphore::new(width(&setup)),
            setup,
            ledger,
            operator,
            folders,
        };
        match executor.ask(None, Task::FindEngine, None, stop).await {
            Ok(Done::Engine(kind)) => executor.setup.recorded_engine = Some(kind),
            Ok(_) => bail!(UNFITTING),
            Err(error) => {
                // The same cause would be told twice.
                let _ = executor.clean_up().await;
                return Err(error);
            }
        }
        Ok(executor)
    }

    async fn ask(
        &self,
        module: Option<&ModuleSource>,
        task: Task,
        timeout: Option<Duration>,
        stop: &CancellationToken,
    ) -> Result<Done> {
        let order = Order { setup: self.setup.clone(), timeout, task };
        let answer = unless_stopped(stop, self.planner.ask(&self.launcher, module, &order)).await??;
        Ok(answer.map_err(|failure| failure.with_log_in(&self.folders.logs()))?)
    }

    async fn clean_up(&self) -> Result<()> {
        let has_lock = self.planner.role == Role::Plan && holds_lock(&self.ledger).await;
        self.launcher.remove_planners(has_lock).await?;
        // An apply's answer may hold a state that is nowhere else.
        let claims = self.ledger.claims();
        let is_claimant = |pod: &str| claims.iter().any(|(_, claimant)| claimant.ends_with(&format!("/{pod}")));
        let may_be_needed = |pod: &str| if has_lock { is_claimant(pod) } else { Role::Apply.names(pod) };
        self.launcher.remove_orphans(may_be_needed).await
    }
}

#[async_trait]
impl Executor for PodExecutor {
    fn engine(&self) -> Kind {
        self.setup.recorded_engine.expect("`start` has asked for it")
    }

    fn width(&self) -> usize {
        width(&self.setup)
    }

    async fn prepare(&self, module: &ModuleSource, stop: &CancellationToken) -> Result<()> {
        self.ask(Some(module), Task::Prepare { module: module.id() }, None, stop).await.map(drop)
    }

    async fn plan(&self, job: &Job, control: &Control) -> Result<Plan> {
        match self.ask(Some(&job.module), Task::Plan(SentJob::of(job)), control.timeout, &control.stop).await? {
            Done::Plan(plan) => Ok(plan),
            _ => bail!(UNFITTING),
        }
    }

    async fn apply(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        savers: &[Arc<dyn StateSaver>],
        control: &Control,
    ) -> Result<()> {
        let _permit = unless_stopped(&control.stop, self.applies.acquire()).await??;
        let applied = self.apply_in_pod(ledger, job, plan, control).await;
        let Some(state) = &ledger.unit(&job.unit).state else { return applied };
        let each = savers.iter().map(|saver| retry_write(ledger.patience(), || saver.save(&job.unit, state)));
        let saved: Result<()> = futures::future::join_all(each).await.into_iter().collect();
        and_saved(applied, saved.context("the state could not be saved"))
    }

    async fn edit_state(&self, job: &Job, args: &[String], control: &Control) -> Result<State> {
        let task = Task::EditState(SentJob::of(job), args.to_vec());
        match self.ask(Some(&job.module), task, control.timeout, &control.stop).await? {
            Done::State(state) => Ok(state),
            _ => bail!(UNFITTING),
        }
    }

    /// A Pod is waited for however long it takes: it does what this run would have to do.
    async fn collect(&self, ledger: &LockedLedger, _patience: Duration, stop: &CancellationToken) -> Result<()> {
        let local = self.folders.applies(&self.setup.uuid);
        if std::fs::read_dir(&local).is_ok_and(|mut left| left.next().is_some()) {
            fail!(
                Locked,
                "{} holds an apply that a run on this computer left. Run the command with `--executor local` once, \
                 which takes it up.",
                local.display()
            );
        }
        self.adopt(ledger, stop).await
    }

    async fn is_busy(&self, unit: &str) -> bool {
        let pods = self.launcher.pods.list().await.unwrap_or_default();
        pods.iter().any(|pod| unit_of(pod) == Some(unit) && !has_ended(pod))
    }

    async fn close(&self) {
        if let Err(error) = self.clean_up().await {
            tracing::warn!("The Pods are not cleaned up: {error:#}");
        }
    }
}

fn width(setup: &Setup) -> usize {
    setup.parallelism.map_or(APPLIES_AT_ONCE, NonZeroUsize::get)
}

async fn holds_lock(ledger: &Ledger) -> bool {
    let own = Holder::this_process("");
    let holder = ledger.store().holder(ledger.prefix()).await.ok().flatten();
    holder.is_some_and(|holder| (holder.host, holder.pid) == (own.host, own.pid))
}

/// The store, and those of its mirrors that a Pod can reach, as a Pod names them. It knows only its own Kubernetes.
fn stores_for_pods(ledger: &Ledger) -> Result<(String, Vec<String>)> {
    let shared = |url| StoreUrl::parse(url, Path::new("/")).ok().filter(StoreUrl::is_shared);
    let Some(store) = shared(ledger.store().url()) else {
        fail!(
            InvalidInput,
            "`--executor kubernetes` needs a store that Pods can reach, and {} is not one. Set `state.store` to \
             s3://BUCKET/PATH or kubernetes://NAMESPACE; `hullctl state migrate --to URL` moves an existing cluster.",
            ledger.store().url()
        );
    };
    let in_pod = |url: StoreUrl| match (url, &store) {
        (StoreUrl::Kubernetes { namespace, context }, StoreUrl::Kubernetes { context: own, .. }) if context == *own => {
            Some(StoreUrl::Kubernetes { namespace, context: None }.to_string())
        }
        (StoreUrl::Kubernetes { .. }, _) => None,
        (other, _) => Some(other.to_string()),
    };
    let mirrors = ledger.mirror_urls().into_iter().filter_map(shared).filter_map(in_pod).collect();
    Ok((in_pod(store.clone()).expect("a store has its own context"), mirrors))
}

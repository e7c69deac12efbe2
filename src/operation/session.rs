//! What a command runs with.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use sha2::{Digest, Sha256};

use crate::config::{Address, Cluster};
use crate::engine::fetch::{self, Download};
use crate::engine::{Driver, DriverOptions, Engine, Kind, NotInstalled, Pins};
use crate::error::{Code, OrCode, fail};
use crate::kubeadm::{InstallHook, Installer};
use crate::pod::executor::{Assignment, PodExecutor, PodOptions};
use crate::runner::hook::Hook;
use crate::runner::kubernetes::KubernetesHook;
use crate::runner::{
    CommandHook, Context, Control, Executor, Hooks, LocalExecutor, Operator, Question, Registry, StateSaver, Unattended,
};
use crate::schedule::Destructive;
use crate::shutdown::{Shutdown, unless_stopped};
use crate::store::{ClusterRecord, Ledger, LockedLedger, NodeRecord, Store, StoreUrl};

/// How long a failing write to the store is repeated.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

/// One cluster's store, and the means to work on it. Run one command at a time on it.
#[derive(Clone)]
pub struct Session {
    /// The cluster's records and states, in its store.
    pub ledger: Arc<Ledger>,
    /// Where `destroy` looks for today's templates. Without it, that takes the stored ones.
    pub address: Option<Address>,
    /// Who is shown progress and asked questions. By default nobody is.
    pub operator: Arc<dyn Operator>,
    /// Stops the session's commands gracefully.
    pub shutdown: Shutdown,
    /// A name or a path; by default the cluster's own engine.
    pub engine: Option<String>,
    /// For when there is no engine. By default nothing is downloaded.
    pub download: Download,
    /// How engines run on this computer.
    pub driver: DriverOptions,
    /// With this, bootstrap, converge, check and destroy run their engines in Pods.
    pub pods: Option<PodOptions>,
    /// One of the caller's, in place of the engine on this computer or in Pods.
    pub executor: Option<Arc<dyn Executor>>,
    /// Many nodes are first planned in one engine, which tells those that need no plan of their own.
    pub batch_plans: bool,
    /// For each plan and each apply.
    pub timeout: Option<Duration>,
    /// How long to wait for a lock that another run holds. By default a command doesn't wait.
    pub lock_timeout: Duration,
    /// Called after those of the cluster file.
    pub hooks: Vec<Arc<dyn Hook>>,
    /// They get every state, beside the store and its mirrors.
    pub savers: Vec<Arc<dyn StateSaver>>,
}

/// What the operator allows and asks for. Each command reads the fields that it has flags for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Approves all but destructive changes; for destroy, all.
    pub yes: bool,
    /// What becomes of units with destructive changes.
    pub destructive: Destructive,
    /// An approval's ID, which pins the destructive changes, or a plan's, which pins all.
    pub approve: Option<String>,
    /// What can't be found in the cloud really isn't there.
    pub assume_absent: bool,
    /// Names of units or groups; empty for all.
    pub only: Vec<String>,
    /// Nodes or groups whose machines are to be made anew, or `outdated`.
    pub replace: Vec<String>,
    /// Nodes to delete whole. Their groups get new ones as far as `replicas` asks for them.
    pub remove: Vec<String>,
    /// Delete with the templates that a unit was built with, and not with today's.
    pub stored_templates: bool,
    /// A bootstrap only reports what it would do.
    pub dry_run: bool,
    /// Change nodes without running hooks: no drain, and no wait until they are ready.
    pub skip_hooks: bool,
    /// Act as if the provider had no inventory.
    pub skip_inventory: bool,
    /// Reports have every attribute's old and new value, and nodes that don't exist yet are planned as far as can be.
    pub diff: bool,
    /// Take the newest plugins that the templates allow, in place of the recorded versions.
    pub upgrade_plugins: bool,
    /// Destroy what a failed first bootstrap has made.
    pub rollback: bool,
    /// Apply only changes of the harmless class, which has new nodes and all but destructive changes to the base.
    pub harmless_only: bool,
}

impl Options {
    /// Whether `only` leaves this unit in.
    pub(super) fn selects(&self, unit: &str, node: Option<&NodeRecord>) -> bool {
        self.only.is_empty()
            || self.only.iter().any(|only| only == unit || node.is_some_and(|node| node.group == *only))
    }

    /// The plugin versions to start from.
    pub(super) fn pins(&self, record: &ClusterRecord) -> Pins {
        if self.upgrade_plugins { Pins::default() } else { record.plugins.clone() }
    }
}

impl Session {
    /// On the store and the mirrors that a cluster file names.
    pub async fn open(address: &Address) -> Result<Self> {
        let parse = |url, key| StoreUrl::parse(url, &address.dir).context(key).or_code(Code::InvalidInput);
        let store = parse(&address.store, "state.store")?;
        let mut mirrors = Vec::new();
        for mirror in &address.mirrors {
            // A mirror that is being read as the store is not its own mirror.
            if let Some(mirror) = Some(parse(mirror, "state.mirrors")?).filter(|mirror| *mirror != store) {
                mirrors.push(mirror.open().await.or_code(Code::Store)?);
            }
        }
        let session = Self::new(store.open().await.or_code(Code::Store)?, mirrors, &address.prefix)?;
        Ok(Self { address: Some(address.clone()), ..session })
    }

    /// On a store of the caller's. It is unattended, and has a provider host if the program has
    /// [enabled](crate::enable_provider_host) that.
    pub fn new(store: Arc<dyn Store>, mirrors: Vec<Arc<dyn Store>>, prefix: &str) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::new(store, mirrors, prefix, STORE_PATIENCE),
            address: None,
            operator: Arc::new(Unattended),
            shutdown: Shutdown::default(),
            engine: None,
            download: Download::default(),
            driver: DriverOptions::new(None, true)?,
            pods: None,
            executor: None,
            batch_plans: true,
            timeout: None,
            lock_timeout: Duration::ZERO,
            hooks: Vec::new(),
            savers: Vec::new(),
        })
    }

    /// Loads the ledger, and makes a registry whose runners have this session's executor, operator, shutdown and
    /// timeout. Hooks and state savers are given to each runner's builder. End with [`Registry::close`].
    pub async fn registry(&self) -> Result<Registry> {
        self.ledger.load().await?;
        if let Some(record) = self.ledger.record() {
            return self.new_registry(&record.uuid, Some(record.engine), record.plugins).await;
        }
        // The uuid names the working folder, where the next run must find the state of an apply that was killed.
        let place = Sha256::digest(format!("{}/{}", self.ledger.store().url(), self.ledger.prefix()));
        self.new_registry(&uuid::Uuid::from_slice(&place[..16])?.to_string(), None, Pins::default()).await
    }

    /// The session for one command, whose stop doesn't outlast that command.
    pub(super) fn scope(&self) -> Self {
        Self { shutdown: self.shutdown.scope(), ..self.clone() }
    }

    /// Runs a command on a session of its own. If the caller drops the future, it stops gracefully.
    pub(super) async fn run_command<T, F>(&self, command: impl FnOnce(Self) -> F) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let session = self.scope();
        session.shutdown.clone().run_to_end(command(session)).await
    }

    /// For a job that no runner runs.
    pub(super) fn control(&self, unit: &str) -> Control {
        let (stop, operator) = (self.shutdown.token().clone(), self.operator.clone());
        Control { unit: unit.to_owned(), stop, timeout: self.timeout, operator }
    }

    /// Runs `work` on the loaded and locked cluster.
    pub(super) async fn locked<T>(
        &self,
        command: &str,
        work: impl AsyncFnOnce(LockedLedger) -> Result<T>,
    ) -> Result<T> {
        self.ledger.locked(command, self.lock_timeout, self.shutdown.token(), work).await
    }

    pub(super) async fn local_executor(
        &self,
        uuid: &str,
        recorded: Option<Kind>,
        pins: &Pins,
    ) -> Result<LocalExecutor> {
        let engine = self.find_engine(recorded).await.or_code(Code::InvalidInput)?;
        tracing::debug!("Using {} {} at {}.", engine.kind, engine.version, engine.path.display());
        Ok(LocalExecutor::new(Driver::new(engine, uuid, pins, self.driver.clone())?))
    }

    /// Offers to download OpenTofu if that is missing and would do.
    async fn find_engine(&self, recorded: Option<Kind>) -> Result<Engine> {
        let (folders, stop, version) = (&self.driver.folders, self.shutdown.token(), fetch::VERSION);
        let project = self.address.as_ref().map_or(std::path::Path::new("."), |address| &address.dir);
        let find = || Engine::find_for(project, self.engine.as_deref(), recorded, folders);
        let (missing, mirror) = match (find().await, &self.download.mirror) {
            (Err(error), Some(mirror)) if error.downcast_ref().is_some_and(NotInstalled::tofu_would_do) => {
                (error, mirror)
            }
            (found, _) => return found,
        };
        let download = async {
            let question = Question::FetchEngine { version: version.to_owned() };
            if !(self.download.agreed || self.operator.is_present() && self.operator.confirm(question).await) {
                fail!(InvalidInput, "{missing}\nOr pass --yes, and hullctl downloads OpenTofu {version}.");
            }
            fetch::fetch(mirror, folders).await
        };
        unless_stopped(stop, download).await??;
        find().await
    }

    /// Runs `work` with a registry, and ends the executor's processes afterwards.
    pub(super) async fn with_registry<T>(
        &self,
        record: &ClusterRecord,
        pins: Pins,
        work: impl AsyncFnOnce(&Registry) -> Result<T>,
    ) -> Result<T> {
        // A cluster that the store doesn't have yet takes the engine that is found.
        let is_stored = self.ledger.record().is_some_and(|stored| stored.uuid == record.uuid);
        let registry = self.new_registry(&record.uuid, is_stored.then_some(record.engine), pins).await?;
        let result = work(&registry).await;
        registry.close().await;
        result
    }

    async fn new_registry(&self, uuid: &str, recorded: Option<Kind>, pins: Pins) -> Result<Registry> {
        let Self { ledger, operator, shutdown, timeout, .. } = self.clone();
        let executor: Arc<dyn Executor> = match (&self.executor, &self.pods) {
            (Some(own), _) => own.clone(),
            (None, None) => Arc::new(self.local_executor(uuid, recorded, &pins).await?),
            (None, Some(options)) => {
                let assignment = Assignment {
                    uuid: uuid.to_owned(),
                    named_engine: self.engine.clone(),
                    recorded_engine: recorded,
                    pins,
                    ledger: ledger.clone(),
                    operator: operator.clone(),
                    folders: self.driver.folders.clone(),
                    encrypts: self.address.as_ref().is_some_and(|address| address.encryption.is_some()),
                };
                Arc::new(PodExecutor::start(options, assignment, shutdown.token()).await?)
            }
        };
        Ok(Registry::new(Context { executor, ledger, operator, shutdown, timeout }))
    }

    /// The drain comes first, so that a command's `before`, which may be beyond undoing, runs only on an empty node.
    /// A master leaves etcd last.
    pub(super) fn hooks_of(&self, cluster: &Cluster, installer: Option<&Arc<Installer>>) -> Hooks {
        let (commands, timeout) = (cluster.hooks.clone(), cluster.hook_timeout);
        let mut each: Vec<Arc<dyn Hook>> = Vec::new();
        if let Some(installer) = installer {
            each.push(Arc::new(KubernetesHook::of_installed(installer.access.clone(), timeout)));
        } else if let Some(section) = cluster.kubernetes.clone() {
            each.push(Arc::new(KubernetesHook::new(section.kubeconfig, section.context, timeout)));
        }
        if commands.is_set() {
            each.push(Arc::new(CommandHook {
                commands,
                dir: cluster.address.dir.clone(),
                timeout,
                logs: self.driver.folders.logs(),
            }));
        }
        each.extend(self.hooks.iter().cloned());
        each.extend(installer.map(|installer| Arc::new(InstallHook::new(installer.clone())) as _));
        Hooks { each, timeout, skipped: false }
    }
}

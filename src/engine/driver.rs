//! One command's use of the engine: its modules, provider hosts and limits.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::host::{self, Host, HostConfig, HostFailure, Plugin, Purpose};
use super::limits::PlanGate;
use super::module::{Module, ModuleCache};
use super::process::Transcript;
use super::relocation::Relocation;
use super::workplace::Workplace;
use super::{Engine, Job, Limits, ModuleSource, Pins, environment, prune};
use crate::error::Coded;
use crate::files::{self, Folders};
use crate::shutdown::unless_stopped;

/// How engines run on this computer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriverOptions {
    /// Where their files go.
    pub folders: Folders,
    /// How many run at once.
    pub limits: Limits,
    /// The hullctl binary, or a program that calls [`enable_provider_host`](crate::enable_provider_host). With `None`,
    /// each engine starts its own plugins.
    pub provider_host: Option<PathBuf>,
}

impl DriverOptions {
    /// With the usual folders, and this program as the provider host if that is wanted and it can be one. Without
    /// `parallelism`, as many engines run as fit.
    pub(crate) fn new(parallelism: Option<NonZeroUsize>, wants_host: bool) -> Result<Self> {
        let provider_host = host::own_program()?.filter(|_| wants_host);
        let fitting = || Limits::fitting(provider_host.is_some());
        let limits = parallelism.map_or_else(fitting, |limit| Limits::both(limit.get()));
        Ok(Self { folders: Folders::from_env()?, limits, provider_host })
    }
}

pub struct Driver {
    pub(super) engine: Engine,
    pub(super) options: DriverOptions,
    pub(super) plans: PlanGate,
    pub(super) applies: Semaphore,
    pub(super) workplace: Workplace,
    pub(super) relocation: Relocation,
    cluster_uuid: String,
    pins: Mutex<Pins>,
    modules: Memo<String, Result<Arc<Module>, Coded>>,
    /// By module, by working directory and by the types that only a state names.
    hosts: Memo<(PathBuf, PathBuf, BTreeSet<String>), Option<Arc<Host>>>,
    /// The modules whose engines start their own plugins, since the host has failed them.
    unhosted: Mutex<BTreeSet<PathBuf>>,
    scratch: Arc<Scratch>,
}

/// This command's private files. They go when the last saved plan does, or after a kill with the next command.
pub(super) struct Scratch {
    folder: TempDir,
    _in_use: File,
}

impl Driver {
    /// `pins` are the cluster's plugin versions. A plugin that has none yet gets the newest that its module allows.
    pub fn new(engine: Engine, cluster_uuid: &str, pins: &Pins, options: DriverOptions) -> Result<Self> {
        crate::system::raise_open_file_limit();
        prune::abandoned_scratch(&options.folders);
        let folder = files::temporary_folder(&options.folders.scratch(), "")?;
        let in_use = File::open(folder.path())?;
        in_use.lock_shared()?;
        Ok(Self {
            plans: PlanGate::new(options.limits),
            applies: Semaphore::new(options.limits.applies),
            workplace: Workplace::new(&options.folders, cluster_uuid, folder.path())?,
            relocation: Relocation::new(&options.folders, cluster_uuid),
            cluster_uuid: cluster_uuid.to_owned(),
            pins: Mutex::new(pins.for_engine(engine.kind)),
            modules: Memo::default(),
            hosts: Memo::default(),
            unhosted: Mutex::default(),
            scratch: Arc::new(Scratch { folder, _in_use: in_use }),
            engine,
            options,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn cluster_uuid(&self) -> &str {
        &self.cluster_uuid
    }

    pub fn limits(&self) -> Limits {
        self.options.limits
    }

    pub fn folders(&self) -> &Folders {
        &self.options.folders
    }

    /// The initialised module. However many units ask, `init` runs at most once.
    pub async fn module(&self, source: &ModuleSource, stop: &CancellationToken) -> Result<Arc<Module>> {
        let cell = self.modules.cell(source.id());
        let module = cell.get_or_try_init(|| async {
            match self.find_or_build(source, stop).await {
                // One unit's stop is not the module's failure.
                Err(_) if stop.is_cancelled() => Err(Coded::interrupted()),
                built => Ok(built.map(Arc::new).map_err(|error| Coded::from(&error))),
            }
        });
        Ok(module.await?.clone()?)
    }

    /// Says that this run applies what it plans, so that other runs on this computer leave the cluster's working folder
    /// as its plans have it. Call it before the first plan.
    pub fn intend_to_apply(&self) -> Result<()> {
        self.workplace.claim()
    }

    /// Ends the provider hosts. Without this call they end a moment after the driver is dropped.
    pub async fn close(&self) {
        let hosts = self.hosts.take().into_iter().flatten();
        futures::future::join_all(hosts.map(|host| async move { host.stop().await })).await;
        self.workplace.release();
    }

    async fn find_or_build(&self, source: &ModuleSource, stop: &CancellationToken) -> Result<Module> {
        let cache = ModuleCache { engine: &self.engine, folders: self.folders(), cluster_uuid: &self.cluster_uuid };
        let pins = || {
            let clusters = self.pins.lock().expect("no holder panics").clone();
            let Some(mut own) = source.pins.as_ref().map(|own| own.for_engine(self.engine.kind)) else {
                return clusters;
            };
            own.add_checksums(&clusters);
            own
        };
        if let Some(module) = cache.find(source, &pins()) {
            return Ok(module);
        }
        let _one_at_a_time = unless_stopped(stop, cache.lock()).await??;
        let module = match cache.find(source, &pins()) {
            Some(module) => module,
            None => cache.build(source, &pins(), stop).await?,
        };
        if source.pins.is_none() {
            self.pins.lock().expect("no holder panics").extend(module.pins());
        }
        prune::cache(self.folders());
        Ok(module)
    }

    pub(super) fn scratch(&self, job: &Job) -> Result<(TempDir, Arc<Scratch>)> {
        Ok((files::temporary_folder(self.scratch.folder.path(), &format!("{}-", job.unit))?, self.scratch.clone()))
    }

    /// An engine that runs in `dir`, and takes the job's variables from nowhere but hullctl.
    pub(super) fn plain_command(&self, dir: &Path, job: &Job) -> Command {
        let mut command = self.engine.command(dir);
        job.variables.keys().for_each(|name| _ = command.env_remove(format!("TF_VAR_{name}")));
        command
    }

    /// As [`plain_command`](Self::plain_command), attached to the module's provider host if there is one.
    pub(super) async fn command(&self, module: &Module, dir: &Path, job: &Job, purpose: Purpose) -> Command {
        let mut command = self.plain_command(dir, job);
        command.stdin(Stdio::null());
        let attached = self.host(module, dir, job).await.map(|host| host.attach(&mut command, purpose));
        if let Some(Err(error)) = &attached {
            self.do_without_host(module, &format!("{error:#}"));
        }
        // A run makes little garbage. Plugins and provisioners must not inherit this.
        let starts_no_plugin = matches!(attached, Some(Ok(()))) || module.manifest.plugins.is_empty();
        let starts_nothing =
            starts_no_plugin && (purpose == Purpose::Plan || !module.manifest.words.contains("provisioner"));
        if starts_nothing {
            match purpose {
                Purpose::Plan => command.env("GOGC", "off").env("GOMEMLIMIT", "256MiB"),
                Purpose::Apply => command.env("GOGC", "400"),
            };
            // Only a batch has work for several threads. Idle ones cost a fifth of an engine's start.
            command.envs(job.reading.requests_at_once.is_none().then_some(("GOMAXPROCS", "1")));
        }
        command
    }

    /// Whether a failed run that changed nothing is worth repeating, because from now on it runs the stock way.
    pub(super) fn gives_up_host(&self, module: &Module, transcript: &Transcript) -> bool {
        let is_suspect = transcript.hosted && !transcript.interrupted && !transcript.status.success();
        let reason = match HostFailure::of(&transcript.errors()).filter(|_| is_suspect) {
            Some(HostFailure::Unattached) => "the engine could not attach to it",
            Some(HostFailure::Crash) => "a plugin crashed under it",
            None => return false,
        };
        self.do_without_host(module, reason);
        true
    }

    /// For the rest of this command. Engines that are attached keep their host.
    fn do_without_host(&self, module: &Module, reason: &str) {
        let mut unhosted = self.unhosted.lock().expect("no holder panics");
        if unhosted.is_empty() {
            // An engine with plugins of its own needs far more memory.
            self.applies.forget_permits(self.limits().applies.saturating_sub(Limits::fitting(false).applies));
            self.plans.narrow_to(self.limits().plans);
        }
        if unhosted.insert(module.dir.clone()) {
            let name = module.dir.file_name().unwrap_or_default().display();
            tracing::warn!("Running the module {name} without the provider host, which is slower: {reason}");
        }
    }

    async fn host(&self, module: &Module, dir: &Path, job: &Job) -> Option<Arc<Host>> {
        let manifest = &module.manifest;
        let program = self.options.provider_host.as_ref().filter(|_| !manifest.plugins.is_empty())?;
        if !module.is_untouched() {
            self.do_without_host(module, "a plugin has changed, so the engine must verify it");
        }
        if self.unhosted.lock().expect("no holder panics").contains(&module.dir) {
            return None;
        }
        let types = job.state.iter().flat_map(|state| state.types().difference(&manifest.words));
        let only_in_state: BTreeSet<_> = types.cloned().collect();
        let cell = self.hosts.cell((module.dir.clone(), dir.to_owned(), only_in_state.clone()));
        let host = cell.get_or_init(|| async {
            let in_place = |plugin: &Plugin| Plugin { binary: module.dir.join(&plugin.binary), ..plugin.clone() };
            let config = HostConfig {
                dir: dir.to_owned(),
                plugins: manifest.plugins.iter().map(in_place).collect(),
                words: &manifest.words | &only_in_state,
                schema_cache: self.folders().cache.join("schemas"),
            };
            let mut command = Command::new(program);
            environment::apply(&mut command);
            let started = Host::start(command, config).await;
            started.inspect_err(|error| self.do_without_host(module, &format!("{error:#}"))).ok().map(Arc::new)
        });
        host.await.clone()
    }
}

/// Values that are made once, by whoever first needs them.
struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    fn cell(&self, key: K) -> Arc<OnceCell<V>> {
        self.0.lock().expect("no holder panics").entry(key).or_default().clone()
    }

    fn take(&self) -> Vec<V> {
        self.0.lock().expect("no holder panics").drain().filter_map(|(_, cell)| cell.get().cloned()).collect()
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

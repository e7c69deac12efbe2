//! Initialised modules, cached by content. A module is built aside and moved into place whole, then only read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::binary::fingerprint;
use super::host::Plugin;
use super::pins::LOCK_FILE;
use super::process::{self, Stakes};
use super::{Engine, ModuleSource, Pins, Redactor, is_configuration};
use crate::files::{self, Folders, digest};

const MANIFEST: &str = ".hullctl-module.json";

/// The working directory of one version of one cluster's module.
pub struct Module {
    pub dir: PathBuf,
    pub(super) manifest: Manifest,
    /// Keeps pruning away.
    _in_use: File,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub pins: Pins,
    /// Binaries are relative to the working directory.
    pub plugins: Vec<Plugin>,
    /// Every identifier in the sources, and so every type that they use.
    pub words: BTreeSet<String>,
    /// Each plugin's files as they were when `init` verified them.
    verified: BTreeMap<PathBuf, String>,
}

pub(super) struct ModuleCache<'a> {
    pub engine: &'a Engine,
    pub folders: &'a Folders,
    pub cluster_uuid: &'a str,
}

impl Module {
    pub fn pins(&self) -> &Pins {
        &self.manifest.pins
    }
}

impl ModuleCache<'_> {
    /// The module, if it is there with plugins that `pins` admit and that nothing has touched since.
    pub fn find(&self, source: &ModuleSource, pins: &Pins) -> Option<Module> {
        let candidates = std::fs::read_dir(self.home(source)).ok()?.flatten();
        candidates.filter_map(|entry| open(&entry.path(), source).ok()).find(|module| {
            let untouched = || plugin_files(&module.dir).is_ok_and(|now| now == module.manifest.verified);
            pins.admit(module.pins()) && untouched()
        })
    }

    /// Concurrent `init`s race in the plugin cache, so one at a time runs on this computer.
    pub async fn lock(&self) -> Result<File> {
        files::create_folder(&self.folders.cache)?;
        let lock = files::open(&self.folders.cache.join("init.lock"))?;
        Ok(tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??)
    }

    /// Runs `init`, which also verifies each plugin against `pins`. The caller holds the lock.
    pub async fn build(&self, source: &ModuleSource, pins: &Pins, stop: &CancellationToken) -> Result<Module> {
        let staging = files::temporary_folder(&self.folders.cache.join("modules"), "staging-")?;
        source.write_to(staging.path())?;
        let dir = staging.path().join(&source.root);
        let mut wanted = source.file(LOCK_FILE).map(Pins::parse).transpose()?.unwrap_or_default();
        wanted.extend(pins);
        files::write(&dir.join(LOCK_FILE), wanted.to_lock_file()?.as_bytes())?;
        self.init(source, &dir, staging.path(), stop).await?;

        let manifest = Manifest::of(&dir, staging.path())?;
        let target = self.home(source).join(&digest(serde_json::to_vec(&manifest.pins)?)[..16]);
        files::write(&staging.path().join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
        files::create_folder(&self.home(source))?;
        if target.join(MANIFEST).exists() {
            // Keep the working directory, in which units may have written files, and renew only its plugins.
            let plugins = Path::new(&source.root).join(".terraform");
            let _ = std::fs::remove_dir_all(target.join(&plugins));
            if staging.path().join(&plugins).exists() {
                std::fs::rename(staging.path().join(&plugins), target.join(&plugins))?;
            }
            files::write(&target.join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
        } else {
            let _ = std::fs::remove_dir_all(&target);
            std::fs::rename(staging.path(), &target)?;
        }
        open(&target, source)
    }

    async fn init(&self, source: &ModuleSource, dir: &Path, staging: &Path, stop: &CancellationToken) -> Result<()> {
        let mut command = self.engine.command(dir);
        command.args(["init", "-input=false", "-backend=false", "-no-color"]).stdin(Stdio::null());
        if std::env::var_os("TF_PLUGIN_CACHE_DIR").is_none() {
            let plugins = self.folders.cache.join("plugins");
            files::create_folder(&plugins)?;
            command.env("TF_PLUGIN_CACHE_DIR", plugins);
        }
        let output = files::temporary_folder(staging, "output-")?;
        let transcript = process::run(command, output.path(), Stakes::None, stop, |_| {}).await?;
        if transcript.status.success() {
            return Ok(());
        }
        let mut failure = transcript.failure(&self.folders.logs(), "init", &Redactor::default());
        if failure.message.contains("locked provider") {
            failure.message += "\nThe cluster keeps its plugin versions until `hullctl converge --upgrade-plugins`.";
        }
        Err(failure).with_context(|| format!("can't initialise the module {}", source.root))
    }

    fn home(&self, source: &ModuleSource) -> PathBuf {
        let Engine { kind, version, .. } = self.engine;
        let key = digest(format!("{} {} {kind} {version}", self.cluster_uuid, source.digest));
        self.folders.cache.join("modules").join(&key[..32])
    }
}

fn open(folder: &Path, source: &ModuleSource) -> Result<Module> {
    let home = File::open(folder.parent().context("a module has a home")?)?;
    home.lock_shared()?;
    home.set_modified(SystemTime::now())?;
    let manifest = serde_json::from_slice(&std::fs::read(folder.join(MANIFEST))?)?;
    Ok(Module { dir: folder.join(&source.root), manifest, _in_use: home })
}

impl Manifest {
    fn of(dir: &Path, sources: &Path) -> Result<Self> {
        let pins = Pins::parse(&std::fs::read(dir.join(LOCK_FILE)).unwrap_or_default())?;
        let verified = plugin_files(dir)?;
        let plugins = pins.0.iter().filter_map(|(address, pin)| {
            let package = Path::new(".terraform/providers").join(address).join(&pin.version);
            let name = format!("terraform-provider-{}", address.rsplit('/').next()?);
            let is_binary = |path: &&PathBuf| {
                path.parent().and_then(Path::parent) == Some(&package)
                    && path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(&name))
            };
            let binary = verified.keys().find(is_binary)?.clone();
            let checksum = digest(format!("{binary:?} {:?}", pin.hashes));
            Some(Plugin { address: address.clone(), binary, checksum })
        });
        Ok(Self { plugins: plugins.collect(), words: words(sources)?, pins, verified })
    }
}

fn plugin_files(dir: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let plugins = dir.join(".terraform/providers");
    let mut found = BTreeMap::new();
    if plugins.exists() {
        for entry in WalkDir::new(plugins).follow_links(true) {
            let entry = entry?;
            if entry.file_type().is_file() && entry.path().extension().is_none_or(|ending| ending != "lock") {
                found.insert(entry.path().strip_prefix(dir)?.to_owned(), fingerprint(entry.path())?);
            }
        }
    }
    Ok(found)
}

/// Includes the child modules that `init` has fetched.
fn words(sources: &Path) -> Result<BTreeSet<String>> {
    let mut words = BTreeSet::new();
    for entry in WalkDir::new(sources).follow_links(true).into_iter().flatten() {
        if entry.file_type().is_file() && is_configuration(&entry.path().to_string_lossy()) {
            let text = String::from_utf8_lossy(&std::fs::read(entry.path())?).into_owned();
            let found = text.split(|character: char| !character.is_ascii_alphanumeric() && !"_-".contains(character));
            words.extend(found.map(str::to_owned));
        }
    }
    Ok(words)
}

//! Initialised modules, cached by content. A module is built aside and moved into place whole, then only read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::binary::fingerprint;
use super::host::Plugin;
use super::pins::LOCK_FILE;
use super::process::{self, Stakes, Transcript};
use super::{Engine, ModuleSource, Pins, Redactor, is_configuration};
use crate::files::{self, Folders, digest};

const MANIFEST: &str = ".hullctl-module.json";
const PLUGINS: &str = ".terraform/providers";
const PLUGIN_CACHE: &str = "TF_PLUGIN_CACHE_DIR";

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

    /// Whether the plugins are still the files that `init` verified.
    pub(super) fn is_untouched(&self) -> bool {
        plugin_files(&self.dir).is_ok_and(|now| now == self.manifest.verified)
    }
}

impl ModuleCache<'_> {
    /// The module, if it is there with plugins that `pins` admit and that nothing has touched since.
    pub fn find(&self, source: &ModuleSource, pins: &Pins) -> Option<Module> {
        let candidates = std::fs::read_dir(self.home(source)).ok()?.flatten();
        let whole = candidates.filter(|entry| source.missing_in(&entry.path()).next().is_none());
        let mut modules = whole.filter_map(|entry| open(&entry.path(), source).ok());
        modules.find(|module| pins.admit(module.pins()) && module.is_untouched())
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
        self.install(source, &wanted, staging.path(), stop).await?;

        let manifest = Manifest::of(&dir, staging.path())?;
        let target = self.home(source).join(&digest(serde_json::to_vec(&manifest.pins)?)[..16]);
        files::write(&staging.path().join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
        files::create_folder(&self.home(source))?;
        if target.join(MANIFEST).exists() {
            // Keep the working directory, in which units may have written files, and renew only its own.
            source.write_to(&target)?;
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

    /// Terraform checksums a plugin three times on its way from the plugin cache, and once if it is in place already.
    async fn install(
        &self,
        source: &ModuleSource,
        pins: &Pins,
        staging: &Path,
        stop: &CancellationToken,
    ) -> Result<()> {
        let dir = staging.join(&source.root);
        let offered = offer_packages(&self.plugin_cache()?, pins, &dir)?;
        let mut transcript = self.init(pins, &dir, staging, stop).await?;
        if !transcript.status.success() && !offered.is_empty() {
            // An engine may fail to replace a damaged package that it finds in place.
            std::fs::remove_dir_all(dir.join(PLUGINS))?;
            transcript = self.init(pins, &dir, staging, stop).await?;
        }
        if transcript.status.success() {
            let used = installed_pins(&dir)?;
            for address in offered.into_iter().filter(|address| !used.0.contains_key(*address)) {
                let _ = std::fs::remove_dir_all(dir.join(PLUGINS).join(address));
            }
            return Ok(());
        }
        let mut failure = transcript.failure(&self.folders.logs(), "init", &Redactor::default());
        if failure.message.contains("locked provider") {
            failure.message += "\nThe cluster keeps its plugin versions until `hullctl converge --upgrade-plugins`.";
        }
        Err(failure).with_context(|| format!("can't initialise the module {}", source.root))
    }

    async fn init(&self, pins: &Pins, dir: &Path, staging: &Path, stop: &CancellationToken) -> Result<Transcript> {
        files::write(&dir.join(LOCK_FILE), pins.to_lock_file()?.as_bytes())?;
        let mut command = self.engine.command(dir);
        command.args(["init", "-input=false", "-backend=false", "-no-color"]).stdin(Stdio::null());
        command.env(PLUGIN_CACHE, self.plugin_cache()?);
        let output = files::temporary_folder(staging, "output-")?;
        process::run(command, output.path(), Stakes::None, stop, |_| {}).await
    }

    fn plugin_cache(&self) -> Result<PathBuf> {
        if let Some(own) = std::env::var_os(PLUGIN_CACHE).filter(|path| !path.is_empty()) {
            return Ok(std::path::absolute(own)?);
        }
        let plugins = self.folders.cache.join("plugins");
        files::create_folder(&plugins).map(|()| plugins)
    }

    fn home(&self, source: &ModuleSource) -> PathBuf {
        let Engine { kind, version, .. } = self.engine;
        let key = digest(format!("{} {} {kind} {version}", self.cluster_uuid, source.digest));
        self.folders.cache.join("modules").join(&key[..32])
    }
}

/// Links into `dir` the pinned packages that the plugin cache has, for `init` to verify. Returns their addresses.
fn offer_packages<'a>(plugin_cache: &Path, pins: &'a Pins, dir: &Path) -> Result<Vec<&'a str>> {
    let mut offered = Vec::new();
    for (address, pin) in pins.0.iter().filter(|(_, pin)| !pin.hashes.is_empty()) {
        let package = Path::new(address).join(&pin.version);
        if !package.components().all(|part| matches!(part, Component::Normal(_))) {
            continue;
        }
        let place = dir.join(PLUGINS).join(&package);
        let platforms = std::fs::read_dir(plugin_cache.join(&package)).into_iter().flatten().flatten();
        for platform in platforms.filter(|entry| entry.path().is_dir()) {
            files::create_folder(&place)?;
            symlink(platform.path(), place.join(platform.file_name()))?;
            offered.push(address.as_str());
        }
    }
    Ok(offered)
}

fn installed_pins(dir: &Path) -> Result<Pins> {
    Pins::parse(&std::fs::read(dir.join(LOCK_FILE)).unwrap_or_default())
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
        let pins = installed_pins(dir)?;
        let verified = plugin_files(dir)?;
        let plugins = pins.0.iter().filter_map(|(address, pin)| {
            let package = Path::new(PLUGINS).join(address).join(&pin.version);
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
    let plugins = dir.join(PLUGINS);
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

//! Initialised modules, cached by content. A module is built aside and moved into place whole, then only read.
//! Only `init` runs here. Other commands get its files in the cluster's working folder.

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
use super::process::{self, AtRisk, Transcript};
use super::slot::{Entries, Entry};
use super::workdir::files_below;
use super::{Engine, ModuleSource, Pins, Redactor, is_configuration};
use crate::files::{self, Folders, digest};

const MANIFEST: &str = ".hullctl-module.json";
const DATA: &str = ".terraform";
const PLUGINS: &str = ".terraform/providers";
const PLUGIN_CACHE: &str = "TF_PLUGIN_CACHE_DIR";

/// One version of one cluster's module, initialised.
pub struct Module {
    /// The root module's folder in the cache.
    pub dir: PathBuf,
    /// The provider's folder around it.
    top: PathBuf,
    pub(super) source: ModuleSource,
    /// Changes with the templates, the engine, the plugins and each `init`.
    pub(super) id: String,
    /// The same for every root module of one version of the templates.
    pub(super) templates_id: String,
    pub(super) manifest: Manifest,
    /// Keeps pruning away.
    _in_use: File,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub pins: Pins,
    /// Binaries are relative to the root module's folder.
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

    /// What `init` has made, by its path within the provider's folder. The plugins stay in the cache.
    pub(super) fn initialised_files(&self) -> Result<Entries> {
        let plugins = self.dir.join(PLUGINS);
        let made = files_below(&self.dir.join(DATA)).filter(|path| !path.starts_with(&plugins));
        let copy = |path: PathBuf| Ok((path.strip_prefix(&self.top)?.to_owned(), Entry::read(&path)?));
        let mut entries = made.map(copy).collect::<Result<Entries>>()?;
        let root = Path::new(&self.source.root);
        entries.insert(root.join(LOCK_FILE), Entry::text(self.pins().to_lock_file()?));
        entries.extend(plugins.exists().then(|| (root.join(PLUGINS), Entry::Link(plugins))));
        Ok(entries)
    }

    /// hullctl 0.2 ran engines in the cache. What modules wrote there may be secret, and may still be needed.
    pub(super) fn move_strays_to(&self, top: &Path) -> Result<()> {
        for path in files_below(&self.top).filter(|path| !path.starts_with(self.dir.join(DATA))) {
            let name = path.strip_prefix(&self.top)?;
            let is_template = self.source.files.contains_key(&*name.to_string_lossy());
            if !(is_template || name == MANIFEST || name.ends_with(LOCK_FILE)) {
                if !top.join(name).exists() {
                    files::create_folder(top.join(name).parent().unwrap_or(top))?;
                    std::fs::copy(&path, top.join(name)).with_context(|| format!("can't move {}", path.display()))?;
                }
                std::fs::remove_file(&path)?;
            }
        }
        Ok(())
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
        self.engine.choose_version_below(staging.path())?;
        let top = staging.path().join("provider");
        source.write_to(&top)?;
        let mut wanted = source.file(LOCK_FILE).map(Pins::parse).transpose()?.unwrap_or_default();
        wanted.extend(pins);
        source.committed_pins().for_each(|committed| wanted.add_checksums(&committed));
        self.install(source, &wanted, &top, stop).await?;

        let manifest = Manifest::of(&top.join(&source.root), &top)?;
        let target = self.home(source).join(&digest(serde_json::to_vec(&manifest.pins)?)[..16]);
        files::write(&top.join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
        files::create_folder(&self.home(source))?;
        if target.join(MANIFEST).exists() {
            // Other runs may be using it, so only what is damaged and what `init` has made are renewed.
            source.write_to(&target)?;
            let data = Path::new(&source.root).join(DATA);
            let _ = std::fs::remove_dir_all(target.join(&data));
            if top.join(&data).exists() {
                std::fs::rename(top.join(&data), target.join(&data))?;
            }
            files::write_atomically(&target.join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
        } else {
            let _ = std::fs::remove_dir_all(&target);
            std::fs::rename(&top, &target)?;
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
        } else if failure.message.contains("checksums") {
            failure.message += &checksum_advice(self.engine, source, pins);
        }
        Err(failure).with_context(|| format!("can't initialise the module {}", source.root))
    }

    async fn init(&self, pins: &Pins, dir: &Path, staging: &Path, stop: &CancellationToken) -> Result<Transcript> {
        files::write(&dir.join(LOCK_FILE), pins.to_lock_file()?.as_bytes())?;
        let mut command = self.engine.command(dir);
        command.args(["init", "-input=false", "-backend=false", "-no-color"]).stdin(Stdio::null());
        command.env(PLUGIN_CACHE, self.plugin_cache()?);
        let output = files::temporary_folder(staging, "output-")?;
        process::run(command, output.path(), AtRisk::None, stop, |_| {}).await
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

fn checksum_advice(engine: &Engine, source: &ModuleSource, pins: &Pins) -> String {
    let mut advice = format!(
        "\nIf the cluster was built on another platform, run `{} providers lock -platform=OS_ARCH` for this one in the \
         templates' folder {}, and commit its {LOCK_FILE}.",
        engine.kind, source.root
    );
    for (address, committed) in source.committed_pins().flat_map(|committed| committed.0) {
        if let Some(pin) = pins.0.get(&address).filter(|pin| pin.version != committed.version) {
            advice += &format!(
                "\nThe committed checksums of {address} are for {}, but the cluster keeps {} until \
                 `hullctl converge --upgrade-plugins`.",
                committed.version, pin.version
            );
        }
    }
    advice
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
    Ok(Module {
        dir: folder.join(&source.root),
        top: folder.to_owned(),
        id: format!("{} {}", folder.display(), fingerprint(&folder.join(MANIFEST))?),
        templates_id: digest(serde_json::to_vec(&source.shared_files().collect::<Vec<_>>())?),
        source: source.clone(),
        manifest,
        _in_use: home,
    })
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

//! The folder in which a cluster's engines run. Like a checkout, it stays where it is when the templates change, and
//! keeps what modules write into it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::Result;
use walkdir::WalkDir;

use super::module::Module;
use super::slot::{Entries, Entry, Slot};
use super::{Engine, Job, STATE_FILE, is_configuration, tfvars};
use crate::files::{self, digest};

const TEMPLATES_STAMP: &str = "templates.json";

pub(super) struct WorkDir {
    /// Holds `top`, and the locks and stamps that are no business of a module's.
    home: PathBuf,
    /// The provider's folder. Its name tells it from the same cluster's folder on another computer.
    pub top: PathBuf,
    /// It goes with the run that made it.
    pub is_copy: bool,
    /// The versions whose files this run has found undamaged. Its own engines may write to them from then on.
    verified: Mutex<BTreeSet<String>>,
    /// Keeps pruning away.
    _in_use: File,
}

/// What one engine needs in the folder.
pub(super) struct Contents<'a> {
    pub engine: &'a Engine,
    pub module: &'a Module,
    pub job: &'a Job,
    /// Links in the module's folder, each a name and a target. With any, no other engine shares that folder.
    pub links: &'a [(&'a str, PathBuf)],
}

/// A module's folder, which keeps its contents for as long as this lives.
pub(super) struct Visit {
    pub dir: PathBuf,
    _locks: [File; 2],
}

impl WorkDir {
    pub fn open(home: &Path) -> Result<Self> {
        files::create_folder(home)?;
        // As the engine will see it.
        let home = home.canonicalize()?;
        let in_use = File::open(&home)?;
        in_use.lock_shared()?;
        in_use.set_modified(SystemTime::now())?;
        let top = home.join(&digest(home.as_os_str().as_encoded_bytes())[..16]);
        Ok(Self { home, top, is_copy: false, verified: Mutex::default(), _in_use: in_use })
    }

    /// A second folder, with copies of what modules have written into this one.
    pub fn copy_to(&self, home: &Path) -> Result<Self> {
        let copy = Self { is_copy: true, ..Self::open(home)? };
        let stamps = std::fs::read_dir(&self.home)?.flatten().map(|entry| entry.path());
        let slots: Vec<_> = stamps.map(|stamp| Slot { folder: &self.top, stamp }).collect();
        let ours: BTreeSet<_> = slots.iter().flat_map(Slot::paths).collect();
        for path in files_below(&self.top).filter(|path| !ours.contains(path)) {
            // A file may go while it is being copied.
            if let Ok(entry) = Entry::read(&path) {
                entry.put(&copy.top.join(path.strip_prefix(&self.top)?))?;
            }
        }
        Ok(copy)
    }

    /// Tells other runs, until the file is dropped, that this one may apply what it plans here.
    pub fn claim(&self) -> Result<File> {
        let claim = files::open(&self.home.join("claim.lock"))?;
        claim.lock_shared()?;
        Ok(claim)
    }

    pub fn is_claimed(&self) -> bool {
        let probe = File::open(self.home.join("claim.lock"));
        probe.is_ok_and(|probe| probe.try_lock().is_err() || probe.unlock().is_err())
    }

    /// `None` if other contents are there, and in use or not `may_change`.
    pub fn try_visit(&self, contents: &Contents, mut may_change: impl FnMut() -> bool) -> Result<Option<Visit>> {
        let Contents { engine, module, job, links } = contents;
        let root = &module.source.root;
        // Held throughout, since threads that tried at the same moment would each find the other in the way.
        let mut verified = self.verified.lock().expect("no holder panics");
        let mut hold = |stamp: &str, version: String, entries: &dyn Fn() -> Result<Entries>| {
            let slot = Slot { folder: &self.top, stamp: self.home.join(stamp) };
            // Links go with the engine that they were made for.
            let verify = !verified.contains(&version) || !links.is_empty() && stamp != TEMPLATES_STAMP;
            let lock = slot.try_hold(&version, verify, &mut may_change, entries)?;
            verified.extend(lock.is_some().then_some(version));
            Ok::<_, anyhow::Error>(lock)
        };
        let templates = || {
            self.remove_unknown_configuration()?;
            engine.choose_version_below(&self.home)?;
            let shared = module.source.shared_files();
            Ok(shared.map(|(name, file)| (name.into(), Entry::File(file.clone()))).collect())
        };
        let version = format!("{} {}", module.templates_id, engine.choice());
        let Some(outer) = hold(TEMPLATES_STAMP, version, &templates)? else { return Ok(None) };

        let dir = self.top.join(root);
        let given: Vec<_> = job.variables.keys().filter(|name| job.module.declares(name)).collect();
        let own = || {
            remove_states(&dir);
            if !self.is_copy {
                module.move_strays_to(&self.top)?;
            }
            let mut entries = module.initialised_files()?;
            entries
                .extend(module.source.generated_files().map(|(name, file)| (name.into(), Entry::File(file.clone()))));
            let files = module.source.variable_files();
            entries.extend(files.map(|(name, file)| (name.into(), Entry::text(tfvars::without(&given, name, file)))));
            entries.extend(links.iter().map(|(name, to)| (Path::new(root).join(name), Entry::Link(to.clone()))));
            Ok(entries)
        };
        let version = format!("{} {given:?} {links:?}", module.id);
        let inner = hold(&format!("module-{}.json", &digest(root)[..16]), version, &own)?;
        Ok(inner.map(|inner| Visit { dir, _locks: [outer, inner] }))
    }

    /// With the stamp gone, nothing else would remove an earlier version's files, and the engine would read them.
    fn remove_unknown_configuration(&self) -> Result<()> {
        if !self.home.join(TEMPLATES_STAMP).exists() {
            let mut unknown = files_below(&self.top).filter(|path| is_configuration(&path.to_string_lossy()));
            unknown.try_for_each(std::fs::remove_file)?;
        }
        Ok(())
    }
}

/// Links are not followed.
pub(super) fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).min_depth(1).into_iter().flatten();
    let is_data = |entry: &walkdir::DirEntry| entry.file_type().is_file() || entry.file_type().is_symlink();
    entries.filter(is_data).map(|entry| entry.path().to_owned())
}

/// Removes the backups that an engine makes of a state under its default name.
pub(super) fn remove_states(dir: &Path) {
    let is_state = |name: &str| name.trim_start_matches('.').starts_with(STATE_FILE);
    let states = std::fs::read_dir(dir).into_iter().flatten().flatten();
    states.filter(|entry| entry.file_name().to_str().is_some_and(is_state)).for_each(|entry| {
        let _ = std::fs::remove_file(entry.path());
    });
}

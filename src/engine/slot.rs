//! A set of files that has one version at a time. Any number of engines share it, and it changes only between them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::SourceFile;
use super::binary::fingerprint;
use crate::files;

/// By relative path.
pub(super) type Entries = BTreeMap<PathBuf, Entry>;

pub(super) enum Entry {
    File(SourceFile),
    Link(PathBuf),
}

pub(super) struct Slot<'a> {
    /// Whatever else is in this folder is left alone.
    pub folder: &'a Path,
    /// The file that says what the slot holds.
    pub stamp: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Stamp {
    /// `None` while the files are being changed.
    version: Option<String>,
    /// Each file, with its fingerprint as it was written.
    files: BTreeMap<PathBuf, Option<String>>,
}

impl Slot<'_> {
    /// A lock that keeps this version in place. `None` if the slot has another, and is in use or not `may_change`.
    /// With `verify`, files that anything has touched count as another version.
    pub fn try_hold(
        &self,
        version: &str,
        verify: bool,
        may_change: impl FnOnce() -> bool,
        entries: impl FnOnce() -> Result<Entries>,
    ) -> Result<Option<File>> {
        let lock = files::open(&self.stamp.with_extension("lock"))?;
        let try_share = || Ok::<_, anyhow::Error>(is_taken(lock.try_lock_shared())? && self.has(version, verify));
        if try_share()? {
            return Ok(Some(lock));
        }
        lock.unlock()?;
        if !is_taken(lock.try_lock())? || !may_change() {
            return Ok(None);
        }
        self.fill(version, entries()?).with_context(|| format!("can't write in {}", self.folder.display()))?;
        // Another process may get in between the two kinds of lock.
        lock.unlock()?;
        Ok(try_share()?.then_some(lock))
    }

    /// The paths of its files.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.read_stamp().files.into_keys().map(|name| self.folder.join(name))
    }

    fn read_stamp(&self) -> Stamp {
        std::fs::read(&self.stamp).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    fn write_stamp(&self, version: Option<&str>, names: BTreeSet<PathBuf>) -> Result<()> {
        let files = names.into_iter().map(|name| (name.clone(), self.fingerprint(&name))).collect();
        let stamp = Stamp { version: version.map(str::to_owned), files };
        files::write_atomically(&self.stamp, &serde_json::to_vec(&stamp)?)
    }

    fn fingerprint(&self, name: &Path) -> Option<String> {
        fingerprint(&self.folder.join(name)).ok()
    }

    fn has(&self, version: &str, verify: bool) -> bool {
        let stamp = self.read_stamp();
        let is_untouched = || stamp.files.iter().all(|(name, written)| self.fingerprint(name) == *written);
        stamp.version.as_deref() == Some(version) && (!verify || is_untouched())
    }

    fn fill(&self, version: &str, entries: Entries) -> Result<()> {
        for name in entries.keys() {
            let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(stays_inside, "the template file {} is outside its folder", name.display());
        }
        let old: BTreeSet<_> = self.read_stamp().files.into_keys().collect();
        let new: BTreeSet<_> = entries.keys().cloned().collect();
        // Whoever follows a kill must know of both versions' files.
        self.write_stamp(None, &old | &new)?;
        for name in old.difference(&new) {
            remove(&self.folder.join(name))?;
            let emptied = name.ancestors().skip(1).filter(|parent| parent.file_name().is_some());
            emptied.for_each(|parent| _ = std::fs::remove_dir(self.folder.join(parent)));
        }
        entries.iter().try_for_each(|(name, entry)| entry.put(&self.folder.join(name)))?;
        self.write_stamp(Some(version), new)
    }
}

impl Entry {
    pub fn text(content: impl Into<Vec<u8>>) -> Self {
        Self::File(SourceFile { content: content.into(), executable: false })
    }

    /// A copy of a file or a link.
    pub fn read(path: &Path) -> Result<Self> {
        if let Ok(target) = std::fs::read_link(path) {
            return Ok(Self::Link(target));
        }
        let executable = path.metadata()?.permissions().mode() & 0o100 != 0;
        Ok(Self::File(SourceFile { content: std::fs::read(path)?, executable }))
    }

    pub fn put(&self, path: &Path) -> Result<()> {
        match self {
            Self::File(file) => {
                if path.is_symlink() || !std::fs::read(path).is_ok_and(|found| found == file.content) {
                    remove(path)?;
                    files::write_atomically(path, &file.content)?;
                }
                Ok(std::fs::set_permissions(path, Permissions::from_mode(if file.executable { 0o700 } else { 0o600 }))?)
            }
            Self::Link(target) => {
                remove(path)?;
                files::create_folder(path.parent().context("a link needs a folder")?)?;
                Ok(symlink(target, path)?)
            }
        }
    }
}

fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn is_taken(attempt: Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Err(TryLockError::Error(error)) => Err(error).context("can't lock the engine's working folder"),
        attempt => Ok(attempt.is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_stays_while_it_is_held_and_then_goes_whole() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("files");
        let slot = Slot { folder: &folder, stamp: home.path().join("stamp.json") };
        let hold = |names: &[&str]| {
            let entries = || Ok(names.iter().map(|name| (name.into(), Entry::text(*name))).collect());
            slot.try_hold(&names.concat(), true, || true, entries).unwrap()
        };
        let (first, second) = (["a/b", "c", "old.tf"], ["a", "c/d"]);
        let held = [hold(&first).unwrap(), hold(&first).unwrap()];
        std::fs::write(folder.join("generated"), "").unwrap();
        assert!(hold(&second).is_none());
        // A process that another test has just forked may still have these files open.
        held.iter().for_each(|lock| lock.unlock().unwrap());
        let _held = std::iter::repeat_with(|| hold(&second)).flatten().next();
        let is_file = ["a", "c/d", "generated", "old.tf"].map(|name| folder.join(name).is_file());
        assert_eq!(is_file, [true, true, true, false]);
    }
}

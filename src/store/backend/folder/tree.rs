//! Keys as files. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::disk::{self, if_present};
use crate::store::backend::{Conflict, Object, Version, key};

const GITIGNORE: &str = ".gitignore";

pub struct Tree {
    pub root: PathBuf,
    /// The innermost of the root and its parents that was there before us. What lies below it is ours to remove.
    found: PathBuf,
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        let found = root.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(&root).to_owned();
        Self { root, found }
    }

    pub fn get(&self, key: &str) -> Result<Option<Object>> {
        let bytes = if_present(fs::read(self.root.join(key)))?;
        Ok(bytes.map(|bytes| Object { version: version_of(&bytes), bytes }))
    }

    pub fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        self.swap(key, bytes, expected).inspect_err(|_| self.prune(&self.locate(key).0))
    }

    fn swap(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let (folder, name) = self.locate(key);
        let _gate = disk::create_and_gate(&folder)?;
        ensure!(self.get(key)?.map(|object| object.version).as_ref() == expected, Conflict { key: key.to_owned() });
        // A folder that was there before may hold the user's files, which git must go on seeing.
        if self.found != self.root {
            hide_from_git(&self.root)?;
        }
        hide_from_git(&self.root.join(key::cluster_of(key)))?;
        disk::replace(&folder, name, bytes)?;
        Ok(version_of(bytes))
    }

    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let walk = WalkDir::new(self.root.join(folder)).follow_links(true).min_depth(1).into_iter();
        let mut keys = Vec::new();
        for entry in walk {
            let entry = match entry {
                Err(error) if error.io_error().is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound) => continue,
                other => other?,
            };
            let name = entry.path().strip_prefix(&self.root)?.to_string_lossy();
            if entry.file_type().is_file() && key::is_key(&name) {
                keys.push(name.into_owned());
            }
        }
        keys.sort();
        Ok(keys)
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        let (folder, name) = self.locate(key);
        let Some(gate) = disk::gate(&folder)? else { return Ok(()) };
        if_present(fs::remove_file(folder.join(name)))?;
        if_present(fs::remove_file(folder.join(disk::DRAFT)))?;
        disk::sync(&folder)?;
        drop(gate);
        self.prune(&folder);
        Ok(())
    }

    /// Removes `folder` and its parents while they are empty. A folder that stays does no harm, so this can't fail.
    pub fn prune(&self, folder: &Path) {
        for folder in folder.ancestors().take_while(|folder| *folder != self.found) {
            let Ok(Some(_gate)) = disk::gate(folder) else { return };
            let is_cluster = folder.parent() == Some(&self.root);
            let uncovered =
                is_cluster && holds_only_our_gitignore(folder) && fs::remove_file(folder.join(GITIGNORE)).is_ok();
            if fs::remove_dir(folder).is_err() {
                if uncovered {
                    // A writer has just made a subfolder, and may have seen the file.
                    let _ = hide_from_git(folder);
                }
                return;
            }
        }
    }

    fn locate<'a>(&self, key: &'a str) -> (PathBuf, &'a str) {
        let (folder, name) = key.rsplit_once('/').unwrap_or(("", key));
        (self.root.join(folder), name)
    }
}

fn version_of(bytes: &[u8]) -> Version {
    Version(crate::files::digest(bytes))
}

fn hide_from_git(folder: &Path) -> Result<()> {
    let path = folder.join(GITIGNORE);
    let rules = if_present(fs::read_to_string(&path))?.unwrap_or_default();
    if rules.is_empty() {
        return Ok(disk::write(&path, b"*\n")?);
    }
    ensure!(
        rules.lines().any(|rule| rule.trim() == "*"),
        "{} would let git see states, which hold secrets; add the line `*` to it, or choose another store",
        path.display()
    );
    Ok(())
}

fn holds_only_our_gitignore(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|entries| entries.take(2).count() == 1)
        && fs::read(folder.join(GITIGNORE)).is_ok_and(|rules| rules == b"*\n")
}

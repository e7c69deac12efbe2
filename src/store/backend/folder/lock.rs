//! A cluster's lock: an operating-system lock on a file that names its holder. Everything here blocks.
//!
//! The file is only touched behind the gate of its folder. So nobody sees it half written, and a look at it, which
//! takes the lock for an instant, is never mistaken for a holder.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::disk::{self, Locked, if_present};
use super::tree::Tree;
use crate::store::backend::Holder;

const LOCK: &str = ".lock";

/// Frees the lock when dropped.
pub struct Held {
    tree: Arc<Tree>,
    folder: PathBuf,
    file: Locked,
    /// A run that died with the lock.
    pub previous: Option<Holder>,
}

enum Probe {
    Busy(Holder),
    Free(Locked, Option<Holder>),
}

impl Held {
    /// False once somebody has deleted the file, which lets another run lock a new one.
    pub fn is_intact(&self) -> bool {
        self.file.is_at(&self.folder.join(LOCK)).unwrap_or(true)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Ok(Some(_gate)) = disk::gate(&self.folder)
            && self.file.is_at(&self.folder.join(LOCK)).unwrap_or(false)
        {
            // A file that stays behind locks nothing.
            let _ = fs::remove_file(self.folder.join(LOCK));
        }
        self.tree.prune(&self.folder);
    }
}

pub fn acquire(tree: &Arc<Tree>, cluster: &str, holder: &Holder) -> Result<Result<Held, Holder>> {
    let folder = tree.root.join(cluster);
    let gate = disk::create_and_gate(&folder)?;
    let (file, previous) = match probe(disk::private().open(folder.join(LOCK))?)? {
        Probe::Busy(other) => return Ok(Err(other)),
        Probe::Free(file, previous) => (file, previous),
    };
    let signed = file.0.set_len(0).and_then(|()| file.0.write_all_at(&serde_json::to_vec(holder)?, 0));
    drop(gate);
    let held = Held { tree: tree.clone(), folder, file, previous };
    signed?;
    Ok(Ok(held))
}

pub fn holder(tree: &Tree, cluster: &str) -> Result<Option<Holder>> {
    let folder = tree.root.join(cluster);
    let Some(_gate) = disk::gate(&folder)? else { return Ok(None) };
    match if_present(File::open(folder.join(LOCK)))? {
        Some(file) => match file.try_lock_shared() {
            Ok(()) => Ok(file.unlock().map(|()| None)?),
            Err(refusal) => Ok(Some(live_holder(&file, refusal)?)),
        },
        None => Ok(None),
    }
}

/// Removes the file of a run that died.
pub fn clear(tree: &Tree, cluster: &str) -> Result<Option<Holder>> {
    let folder = tree.root.join(cluster);
    let path = folder.join(LOCK);
    let Some(gate) = disk::gate(&folder)? else { return Ok(None) };
    let Some(file) = if_present(disk::private().create(false).open(&path))? else { return Ok(None) };
    match probe(file)? {
        Probe::Busy(live) => bail!("its holder is still running: {live}; stop that process, and the lock frees itself"),
        Probe::Free(_file, previous) => {
            fs::remove_file(&path)?;
            drop(gate);
            tree.prune(&folder);
            Ok(previous)
        }
    }
}

fn probe(file: File) -> Result<Probe> {
    if let Err(refusal) = file.try_lock() {
        return Ok(Probe::Busy(live_holder(&file, refusal)?));
    }
    let previous = named_in(&file);
    Ok(Probe::Free(Locked(file), previous))
}

fn live_holder(file: &File, refusal: TryLockError) -> Result<Holder> {
    match refusal {
        TryLockError::WouldBlock => named_in(file).context("the lock is held by a process that left no name"),
        TryLockError::Error(error) => Err(error.into()),
    }
}

fn named_in(mut file: &File) -> Option<Holder> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

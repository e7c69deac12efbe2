//! Durable, private files, and the short lock that makes a few steps on one folder atomic.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Where a content is written before it takes its name. One name suffices behind the gate, so crashes pile nothing up.
pub const DRAFT: &str = ".draft";

/// Holds an operating-system lock on a file or folder.
pub struct Locked(pub File);

impl Locked {
    /// Whether `path` still leads to what is locked.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let held = self.0.metadata()?;
        Ok(if_present(fs::metadata(path))?.is_some_and(|now| (now.dev(), now.ino()) == (held.dev(), held.ino())))
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Waits until no other thread or process is changing `folder`. `None` if it doesn't exist.
pub fn gate(folder: &Path) -> io::Result<Option<Locked>> {
    while let Some(file) = if_present(File::open(folder))? {
        file.lock()?;
        let gate = Locked(file);
        if gate.is_at(folder)? {
            return Ok(Some(gate));
        }
    }
    Ok(None)
}

/// Like [`gate`], making the folder first.
pub fn create_and_gate(folder: &Path) -> io::Result<Locked> {
    // Another process may prune the folder at any step. The bound is for a link that leads nowhere.
    for _ in 0..1000 {
        if if_present(create_folders(folder))?.is_some()
            && let Some(gate) = gate(folder)?
        {
            return Ok(gate);
        }
    }
    Err(io::Error::other(format!("{} can't be created; is it a broken link?", folder.display())))
}

fn create_folders(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folders(parent)?;
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync(parent),
    }
}

/// Gives `folder/name` a new content, or leaves the old. The caller holds the folder's gate.
pub fn replace(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = folder.join(DRAFT);
    let outcome = write(&draft, bytes).and_then(|()| fs::rename(&draft, folder.join(name)));
    if outcome.is_err() {
        let _ = fs::remove_file(&draft);
    }
    outcome.and_then(|()| sync(folder))
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = private().truncate(true).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

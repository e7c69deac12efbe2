//! hullctl's own files on this computer. Any of them may hold a secret, so all are private.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

/// Where hullctl keeps files on this computer.
#[derive(Clone, Debug)]
pub struct Folders {
    /// Initialised modules, plugins and schemas. Safe to delete.
    pub cache: PathBuf,
    /// The folders in which engines run, logs, and the states of applies that are running or could not be saved.
    pub work: PathBuf,
}

impl Folders {
    /// `HULLCTL_CACHE_DIR` and `HULLCTL_WORK_DIR`, or else the XDG cache and state folders.
    pub(crate) fn from_env() -> Result<Self> {
        let choose = |variable: &str, default: fn(&dyn BaseStrategy) -> PathBuf| match std::env::var_os(variable) {
            Some(path) if !path.is_empty() => Ok::<_, anyhow::Error>(std::path::absolute(path)?),
            _ => {
                let home = etcetera::choose_base_strategy().with_context(|| format!("set HOME or {variable}"))?;
                Ok(default(&home).join("hullctl"))
            }
        };
        Ok(Self {
            cache: choose("HULLCTL_CACHE_DIR", |home| home.cache_dir())?,
            work: choose("HULLCTL_WORK_DIR", |home| home.state_dir().unwrap_or_else(|| home.data_dir()))?,
        })
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.work.join("logs")
    }

    /// Has a folder for each of a cluster's applies that is running, or whose state is not saved yet.
    pub(crate) fn applies(&self, cluster_uuid: &str) -> PathBuf {
        self.work.join("applies").join(cluster_uuid)
    }

    /// Those that hullctl takes of a cluster's etcd, ahead of risky changes.
    pub(crate) fn backups(&self, cluster_uuid: &str) -> PathBuf {
        self.work.join("backups").join(cluster_uuid)
    }

    /// Has a folder for each cluster, in which its engines run.
    pub(crate) fn working(&self) -> PathBuf {
        self.work.join("modules")
    }

    /// Plans, and the copies of states and variables that they are made from.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.work.join("scratch")
    }

    /// Searched for an engine after PATH.
    pub(crate) fn fetched_engines(&self) -> PathBuf {
        self.cache.join("bin")
    }
}

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("can't create {}", path.display()))
}

pub(crate) fn temporary_folder(parent: &Path, prefix: &str) -> Result<TempDir> {
    create_folder(parent)?;
    let folder = tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
    folder.with_context(|| format!("can't write in {}", parent.display()))
}

/// Opens a file for reading and writing, and creates it if need be.
pub(crate) fn open(path: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    file.with_context(|| format!("can't write {}", path.display()))
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = open(path)?;
    file.set_len(0).and_then(|()| file.write_all(bytes)).with_context(|| format!("can't write {}", path.display()))
}

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let parent = path.parent().context("a file needs a folder")?;
    create_folder(parent)?;
    let write = || {
        let mut file = NamedTempFile::new_in(parent)?;
        file.write_all(bytes)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}

//! A backup: a snapshot of etcd, and the keys without which it is of no use.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Access, Installer, script};
use crate::error::{Code, OrCode, fail};
use crate::files::{self, digest};
use crate::schedule::KUBERNETES;
use crate::store::{Installation, KubernetesRecord, Ledger};

const DESCRIPTION: &str = "backup.json";
const SNAPSHOT: &str = "snapshot.db";
const FORMAT: u32 = 1;
/// Of those that hullctl takes by itself.
const KEPT: usize = 3;

/// As a file it is a tar archive, encrypted as the store's objects are.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    format: u32,
    pub prefix: String,
    pub uuid: String,
    pub taken_at: Timestamp,
    pub installation: Installation,
    pub record: KubernetesRecord,
    snapshot_sha256: String,
    #[serde(skip)]
    pub snapshot: Vec<u8>,
}

impl Backup {
    /// From any master that has a quorum.
    pub async fn take(access: &Access, timeout: Duration) -> Result<Self> {
        let (ledger, masters) = (&access.ledger, access.probe_masters().await);
        let Some(master) = masters.voting().next() else {
            let why = masters.probes.values().find_map(|probe| probe.as_ref().err()).map(|error| format!(": {error}"));
            fail!(
                NotReady,
                "no master that answers has a quorum, so there is no snapshot to take{}",
                why.unwrap_or_default()
            );
        };
        let (cluster, taken_at) = (ledger.living_cluster()?, Timestamp::now());
        let snapshot = script::SNAPSHOT.run(&*access.connect(master).await?, &Vec::new(), timeout).await;
        let snapshot = snapshot.with_context(|| format!("on {master}"))?;
        check_snapshot(&snapshot).or_code(Code::Kubernetes)?;
        Ok(Self {
            format: FORMAT,
            prefix: ledger.prefix().to_owned(),
            uuid: cluster.uuid,
            installation: cluster.kubernetes.context("a cluster that has keys is installed")?,
            record: (*ledger.kubernetes()?).clone(),
            snapshot_sha256: digest(&snapshot),
            taken_at,
            snapshot,
        })
    }

    /// Whole or not at all, and for this user alone.
    pub fn write(&self, ledger: &Ledger, path: &Path) -> Result<()> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, bytes) in [(DESCRIPTION, &serde_json::to_vec_pretty(self)?), (SNAPSHOT, &self.snapshot)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(self.taken_at.as_second().unsigned_abs());
            archive.append_data(&mut header, name, &bytes[..])?;
        }
        let path = std::path::absolute(path)?;
        files::write_atomically(&path, &ledger.encrypt(&archive.into_inner()?)?)?;
        Ok(std::fs::File::open(path)?.sync_all()?)
    }

    /// Fails unless it is whole.
    pub fn read(ledger: &Ledger, path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)
            .with_context(|| format!("can't read {}", path.display()))
            .or_code(Code::InvalidInput)?;
        let bytes = ledger.decrypt(bytes);
        if crate::encryption::is_encrypted(&bytes) {
            fail!(
                AgeKey,
                "{} is damaged, or encrypted for a key that is neither the store's nor in HULLCTL_AGE_KEY",
                path.display()
            );
        }
        let damaged =
            || format!("{} is not a whole backup from `hullctl etcd backup`. Nothing was changed", path.display());
        Self::unpack(&bytes).with_context(damaged).or_code(Code::InvalidInput)
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(bytes).entries()? {
            // The error would quote the file.
            let (mut entry, mut content) = (entry.ok().context("it is no tar archive")?, Vec::new());
            entry.read_to_end(&mut content)?;
            files.insert(entry.path()?.to_string_lossy().into_owned(), content);
        }
        let description = files.get(DESCRIPTION).and_then(|bytes| serde_json::from_slice::<Self>(bytes).ok());
        let backup = description.with_context(|| format!("its {DESCRIPTION} is missing or damaged"))?;
        ensure!(backup.format == FORMAT, "a later hullctl wrote it");
        let snapshot = files.remove(SNAPSHOT).unwrap_or_default();
        ensure!(digest(&snapshot) == backup.snapshot_sha256, "its snapshot doesn't match its checksum");
        Ok(Self { snapshot, ..backup })
    }
}

/// etcd ends a snapshot with the SHA-256 of all before it.
fn check_snapshot(snapshot: &[u8]) -> Result<()> {
    let is_whole = snapshot.split_last_chunk::<32>().is_some_and(|(data, sum)| digest(data) == hex::encode(sum));
    ensure!(is_whole, "the snapshot has not arrived whole");
    Ok(())
}

impl Installer {
    /// Takes one into `folder` ahead of a risky change, and removes the oldest there.
    pub async fn keep_backup(&self, folder: &Path) -> Result<()> {
        self.progress(KUBERNETES, script::SNAPSHOT.doing);
        let backup = Backup::take(&self.access, self.timeout).await?;
        let path = folder.join(format!("{}-{}.backup", backup.prefix, backup.taken_at.strftime("%Y%m%dT%H%M%SZ")));
        backup.write(self.ledger(), &path)?;
        tracing::info!("A backup of etcd is in {}.", path.display());
        let mut all: Vec<_> = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
        all.sort();
        all.iter().rev().skip(KEPT).for_each(|old| drop(std::fs::remove_file(old)));
        Ok(())
    }
}

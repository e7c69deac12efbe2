//! How one run shares the cluster's working folder with the other runs on this computer.
//!
//! A run that applies has the folder as it needs it from its first plan to its last apply, since a plan may write files
//! that its apply reads. A run that only plans, and has other templates, makes do with a copy rather than wait.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::process;
use super::workdir::{Contents, Visit, WorkDir};
use crate::files::Folders;
use crate::shutdown::unless_stopped;

const TRY_EVERY: Duration = Duration::from_millis(25);
/// After so long a wait, the operator is told why.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) struct Workplace {
    pub usual: Arc<WorkDir>,
    copy: Mutex<Option<Arc<WorkDir>>>,
    copy_home: PathBuf,
    applies: PathBuf,
    claim: Mutex<Option<File>>,
}

impl Workplace {
    pub fn new(folders: &Folders, cluster_uuid: &str, scratch: &Path) -> Result<Self> {
        Ok(Self {
            usual: Arc::new(WorkDir::open(&folders.working().join(cluster_uuid))?),
            copy: Mutex::default(),
            copy_home: scratch.join("modules").join(cluster_uuid),
            applies: folders.applies(cluster_uuid),
            claim: Mutex::default(),
        })
    }

    /// From now on this is a run that applies.
    pub fn claim(&self) -> Result<()> {
        let mut claim = self.claim.lock().expect("no holder panics");
        if claim.is_none() {
            *claim = Some(self.usual.claim()?);
        }
        Ok(())
    }

    pub fn release(&self) {
        self.claim.lock().expect("no holder panics").take();
    }

    /// The usual folder, or the copy if another run has that.
    pub async fn visit_any(&self, contents: &Contents<'_>, stop: &CancellationToken) -> Result<(Arc<WorkDir>, Visit)> {
        let attempt = || match self.usual.try_visit(contents, || !self.is_taken())? {
            Some(visit) => Ok(Some((self.usual.clone(), visit))),
            None if self.is_taken() => {
                let copy = self.copy()?;
                Ok(copy.try_visit(contents, || true)?.map(|visit| (copy, visit)))
            }
            None => Ok(None),
        };
        keep_trying(contents, stop, attempt).await
    }

    /// For an engine that changes a state.
    pub async fn visit(&self, folder: &WorkDir, contents: &Contents<'_>, stop: &CancellationToken) -> Result<Visit> {
        self.claim()?;
        keep_trying(contents, stop, || folder.try_visit(contents, || true)).await
    }

    /// By another run that applies, or by an engine that has outlived one.
    fn is_taken(&self) -> bool {
        let claim = self.claim.lock().expect("no holder panics");
        let applies = || std::fs::read_dir(&self.applies).into_iter().flatten().flatten();
        claim.is_none() && (self.usual.is_claimed() || applies().any(|apply| process::is_running(&apply.path())))
    }

    fn copy(&self) -> Result<Arc<WorkDir>> {
        let mut copy = self.copy.lock().expect("no holder panics");
        match &*copy {
            Some(made) => Ok(made.clone()),
            None => Ok(copy.insert(Arc::new(self.usual.copy_to(&self.copy_home)?)).clone()),
        }
    }
}

async fn keep_trying<T>(
    contents: &Contents<'_>,
    stop: &CancellationToken,
    attempt: impl Fn() -> Result<Option<T>>,
) -> Result<T> {
    let (unit, mut silent_since) = (&contents.job.unit, Some(Instant::now()));
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        if silent_since.take_if(|since| since.elapsed() > SILENCE).is_some() {
            tracing::info!(unit, "{unit}: waiting for engines that use another version of the templates.");
        }
        unless_stopped(stop, tokio::time::sleep(TRY_EVERY)).await?;
    }
}

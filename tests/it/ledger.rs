//! What the layer above the stores refuses to write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hullctl::engine::State;
use hullctl::error::Code;
use hullctl::store::{Attempt, FolderStore, Holder, Journal, Ledger, LockedLedger, Object, Store, Version};
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::old_states::store_of_format_1;

async fn loaded(folder: &std::path::Path) -> Arc<Ledger> {
    let ledger = Ledger::new(Arc::new(FolderStore::new(folder)), Vec::new(), "demo", Duration::ZERO);
    ledger.load().await.unwrap();
    ledger
}

pub async fn locked<T>(ledger: &Arc<Ledger>, work: impl AsyncFnOnce(LockedLedger) -> Result<T>) -> Result<T> {
    ledger.locked("test", Duration::ZERO, &CancellationToken::new(), work).await
}

fn state(lineage: &str, serial: u64) -> State {
    State::parse(json!({"version": 4, "lineage": lineage, "serial": serial, "resources": []}).to_string()).unwrap()
}

#[tokio::test]
async fn a_save_refuses_an_older_serial_another_lineage_and_a_state_that_has_changed_since() {
    let folder = TempDir::new().unwrap();
    let work = async |ledger: LockedLedger| {
        ledger.save_state("unit", &state("own", 2)).await?;
        std::fs::write(folder.path().join("demo/units/unit/state.tfstate"), state("own", 3).bytes())?;
        for (refused, code) in
            [(state("own", 1), Code::Refused), (state("other", 3), Code::Refused), (state("own", 4), Code::LockLost)]
        {
            assert_eq!(Code::of(&ledger.save_state("unit", &refused).await.unwrap_err()), code);
        }
        Ok(ledger)
    };
    let outlived = locked(&loaded(folder.path()).await, work).await.unwrap();
    assert_eq!(loaded(folder.path()).await.unit("unit").state, Some(state("own", 3)));

    assert_eq!(outlived.confirm().await.unwrap_err().code, Code::LockLost);
    assert_eq!(Code::of(&outlived.save_state("other", &state("own", 1)).await.unwrap_err()), Code::LockLost);
}

/// Each write of a state goes through a function, which says how many of its bytes arrive, or fails.
struct Faulty<F>(FolderStore, F);

#[async_trait]
impl<F: Fn(usize) -> Result<usize> + Send + Sync> Store for Faulty<F> {
    fn url(&self) -> &str {
        self.0.url()
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        self.0.get(key).await
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let length = if key.ends_with(".tfstate") { self.1(bytes.len())? } else { bytes.len() };
        self.0.put(key, &bytes[..length], expected).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.0.list(folder).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.0.delete(key).await
    }

    async fn try_lock(self: Arc<Self>, _: &str, _: &Holder) -> Result<Attempt> {
        unreachable!("it is only written to")
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        self.0.holder(cluster).await
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        self.0.break_lock(cluster).await
    }
}

#[tokio::test]
async fn a_copy_that_reads_back_differently_does_not_become_the_store() {
    let project = store_of_format_1();
    let before = project.tree("store/demo/units");
    let lossy = Faulty(FolderStore::new(project.path("new")), |length| Ok(length - 1));
    let error =
        locked(&loaded(&project.path("store")).await, async |ledger| ledger.migrate(&lossy).await).await.unwrap_err();
    assert!(error.to_string().contains("reads back differently"), "{error}");
    assert_eq!(project.tree("store/demo/units"), before);
    project.run("state list").exits(0);
    project.run("destroy --yes --state new").exits(1).says("is a mirror of");
}

#[tokio::test]
async fn a_writer_that_has_outlived_its_lock_does_not_roll_back_a_mirror_that_returns() {
    let (folder, is_down) = (TempDir::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let computer = |is_down: Arc<AtomicBool>| {
        let line = move |length| if is_down.load(Ordering::SeqCst) { anyhow::bail!("no route") } else { Ok(length) };
        let mirror = Arc::new(Faulty(FolderStore::new(folder.path().join("mirror")), line));
        Ledger::new(Arc::new(FolderStore::new(folder.path().join("store"))), vec![mirror], "demo", Duration::ZERO)
    };
    let (first, second) = (computer(is_down.clone()), computer(Arc::default()));
    let cut_off = async |ledger: LockedLedger| {
        ledger.save_state("unit", &state("own", 1)).await?;
        ledger.flush_mirrors(Duration::ZERO).await?;
        is_down.store(true, Ordering::SeqCst);
        ledger.save_state("unit", &state("own", 2)).await?;
        ledger.save_journal("unit", &Journal::default()).await
    };
    assert!(locked(&first, cut_off).await.unwrap_err().to_string().contains("is behind"));
    let go_on = async |ledger: LockedLedger| {
        ledger.save_state("unit", &state("own", 3)).await?;
        ledger.close_journal("unit", Journal::default()).await
    };
    locked(&second, go_on).await.unwrap();

    is_down.store(false, Ordering::SeqCst);
    first.flush_mirrors(Duration::ZERO).await.unwrap();
    let mirrored = loaded(&folder.path().join("mirror")).await.unit("unit");
    assert!(mirrored.state == Some(state("own", 3)) && mirrored.journal.is_none());
}

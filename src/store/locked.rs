//! The handle through which a cluster is written. Only its lock, or a Pod's claim, gives one.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::fence::Fence;
use super::layout::{CLUSTER, JOURNAL, RECORD, STATE, decode, module_name, name, set_aside_name};
use super::{ClusterRecord, Journal, Ledger, UnitRecord, retry_write};
use crate::engine::{ModuleSource, State};
use crate::error::{Code, Coded, OrCode, fail};

/// A [`Ledger`] that may write. Once the lock is lost or released, its writes fail with [`Code::LockLost`].
#[derive(Clone)]
pub struct LockedLedger {
    pub(super) ledger: Arc<Ledger>,
    pub(super) fence: Fence,
}

impl Deref for LockedLedger {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl LockedLedger {
    /// Fails unless this run holds the lock now. Call it before touching anything outside the store. It asks the store
    /// only if the lock has not been renewed lately, and then waits for an answer until the lock runs out.
    pub async fn confirm(&self) -> Result<(), Coded> {
        self.fence.confirm().await
    }

    pub(crate) async fn save_cluster(&self, record: &ClusterRecord) -> Result<()> {
        if self.view().cluster.as_ref() != Some(record) {
            let envelope = self.objects.cipher.get().envelope(Some(record))?.context("a record is something to say")?;
            let write = || self.objects.write_stored_once(&self.fence, CLUSTER, &envelope);
            retry_write(self.patience(), write).await.or_code(Code::Store)?;
            self.view().cluster = Some(record.clone());
        }
        Ok(())
    }

    pub(crate) async fn save_record(&self, unit: &str, record: &UnitRecord) -> Result<()> {
        if self.unit(unit).record.as_ref() != Some(record) {
            self.write(&name(unit, RECORD), &serde_json::to_vec_pretty(record)?).await?;
            self.edit(unit, |stored| stored.record = Some(record.clone()));
        }
        Ok(())
    }

    /// Refuses an older serial or another lineage.
    pub async fn save_state(&self, unit: &str, state: &State) -> Result<()> {
        retry_write(self.patience(), || self.save_state_once(unit, state)).await.or_code(Code::Store)
    }

    pub(crate) async fn save_state_once(&self, unit: &str, state: &State) -> Result<()> {
        match &self.unit(unit).state {
            Some(stored) if stored == state => return Ok(()),
            Some(stored) if stored.lineage() != state.lineage() && !stored.lineage().is_empty() => {
                fail!(
                    Refused,
                    "this state is not {unit}'s: its lineage is {}, not {}",
                    state.lineage(),
                    stored.lineage()
                )
            }
            Some(stored) if stored.serial() > state.serial() => {
                fail!(
                    Refused,
                    "this state is older than {unit}'s: its serial is {}, not {}",
                    state.serial(),
                    stored.serial()
                )
            }
            _ => self.objects.write_once(&self.fence, &name(unit, STATE), state.bytes()).await?,
        }
        self.edit(unit, |stored| stored.state = Some(state.clone()));
        Ok(())
    }

    /// Keeps a state that may not replace the unit's own, and returns its name. `apply` is the id of the journal under
    /// which it was made. Works also after the lock is lost.
    #[doc(hidden)]
    pub async fn set_aside(&self, unit: &str, apply: &str, state: &State) -> Result<String> {
        let version = set_aside_name(apply);
        self.objects.write_unfenced(&name(unit, &format!("{version}.tfstate")), state.bytes()).await?;
        self.edit(unit, |stored| drop(stored.set_aside.insert(version.clone(), state.clone())));
        Ok(version)
    }

    /// For a state that the store could not take before the lock was lost. A mirror takes it unless another run has
    /// written the unit's state there since.
    #[doc(hidden)]
    pub fn offer_to_mirrors(&self, unit: &str, state: &State) {
        if self.fence.lost.is_cancelled()
            && let Err(error) = self.objects.send_to_mirrors(&name(unit, STATE), Some(state.bytes()))
        {
            tracing::warn!(unit, "{unit}: the mirrors lack its last state: {error:#}");
        }
    }

    #[doc(hidden)]
    pub async fn save_journal(&self, unit: &str, journal: &Journal) -> Result<()> {
        if self.unit(unit).journal.as_ref() != Some(journal) {
            self.write(&name(unit, JOURNAL), &serde_json::to_vec_pretty(journal)?).await?;
            self.edit(unit, |stored| stored.journal = Some(journal.clone()));
        }
        Ok(())
    }

    /// Keeps of a journal only what the unit's state doesn't track, and removes it if that is nothing.
    #[doc(hidden)]
    pub async fn close_journal(&self, unit: &str, mut journal: Journal) -> Result<()> {
        journal.drop_tracked(self.unit(unit).state.as_ref());
        journal.pod = None;
        if !journal.creating.is_empty() {
            return self.save_journal(unit, &journal).await;
        }
        self.remove(&name(unit, JOURNAL)).await?;
        self.edit(unit, |stored| stored.journal = None);
        Ok(())
    }

    /// Forgets a unit that holds nothing. Its history stays.
    pub(crate) async fn remove_unit(&self, unit: &str) -> Result<()> {
        anyhow::ensure!(!self.unit(unit).may_hold_resources(), "{unit} still holds resources after its deletion");
        for file in [RECORD, STATE] {
            self.remove(&name(unit, file)).await?;
        }
        self.view().units.remove(unit);
        Ok(())
    }

    /// Stores templates and plugin versions once, however many units use them. `make` is called only if they are new.
    pub(crate) async fn save_module(&self, id: &str, make: impl FnOnce() -> ModuleSource) -> Result<()> {
        let (mut known, name) = (self.modules.lock().await, module_name(id));
        if !known.contains_key(id) {
            let module = Arc::new(make());
            if self.objects.read(&name).await?.is_none_or(|bytes| decode::<ModuleSource>(&bytes).is_err()) {
                self.write(&name, &serde_json::to_vec(&module)?).await?;
            }
            known.insert(id.to_owned(), module);
        }
        Ok(())
    }

    pub(super) async fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        retry_write(self.patience(), || self.objects.write_once(&self.fence, name, bytes)).await.or_code(Code::Store)
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        retry_write(self.patience(), || self.objects.remove_once(&self.fence, name)).await.or_code(Code::Store)
    }
}

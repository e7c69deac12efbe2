//! Handing a unit to a Pod. A Pod outlives the run that started it, and so the lock, so its claim is in the journal.

use std::sync::Arc;

use anyhow::Result;
use futures::future::{join_all, try_join_all};

use super::fence::Fence;
use super::layout::{JOURNAL, STATE, name};
use super::{Journal, Ledger, LockedLedger, StoredUnit};
use crate::error::fail;

impl StoredUnit {
    /// The Pod that may be applying it.
    pub(crate) fn claimant(&self) -> Option<&str> {
        self.journal.as_ref()?.pod.as_deref()
    }
}

impl Ledger {
    /// The Pod's side of [`hand_over`](LockedLedger::hand_over). A later write fails if the claim has been revoked meanwhile.
    pub(crate) async fn take_over(self: &Arc<Self>, unit: &str, pod: &str) -> Result<LockedLedger> {
        self.reload(unit).await?;
        if self.unit(unit).claimant() != Some(pod) {
            fail!(
                Refused,
                "the Pod {pod} changed nothing, since {} doesn't give it {unit}. Either another run has taken over, or \
                 that name means another store within the Pod.",
                self.store().url()
            );
        }
        let fence = Fence::of_claim(self.store().url());
        // Its command has brought them up to date, and a second copy would race with other Pods.
        join_all(self.objects.mirrors.iter().map(|mirror| mirror.follow(&fence, true))).await;
        Ok(LockedLedger { ledger: self.clone(), fence })
    }

    /// Units, with the Pods that may be applying them.
    pub(crate) fn claims(&self) -> Vec<(String, String)> {
        self.units().into_iter().filter_map(|(unit, stored)| Some((unit, stored.claimant()?.to_owned()))).collect()
    }

    /// Fails, with the way on, if a Pod may be applying any unit.
    pub(crate) fn check_unclaimed(&self) -> Result<()> {
        for (unit, stored) in self.units() {
            if let Some(journal) = stored.journal.as_ref().filter(|journal| journal.pod.is_some()) {
                fail!(Locked, "{unit} is locked: {}", journal.explain(&unit, None));
            }
        }
        Ok(())
    }

    pub(crate) fn mirror_urls(&self) -> Vec<&str> {
        self.objects.mirrors.iter().map(|mirror| mirror.store().url()).collect()
    }

    /// Waits up to `patience` for the mirrors to have this process's writes.
    #[doc(hidden)]
    pub async fn flush_mirrors(&self, patience: std::time::Duration) -> Result<()> {
        let behind = self.objects.mirrors.iter().filter(|mirror| mirror.is_behind());
        try_join_all(behind.map(|mirror| mirror.flush(patience))).await.map(drop)
    }
}

impl LockedLedger {
    /// From now on only `pod` writes the unit's state and journal, until it ends or [`take_back`](Self::take_back).
    pub(crate) async fn hand_over(&self, unit: &str, pod: &str) -> Result<()> {
        self.save_journal(unit, &Journal { pod: Some(pod.to_owned()), ..Journal::of(&[], None) }).await
    }

    /// Once the unit's Pod has ended: ends its claim, and passes what it wrote on to the mirrors. The caller has
    /// [reloaded](Ledger::reload) the unit since.
    pub(crate) async fn take_back(&self, unit: &str) -> Result<()> {
        if let Some(journal) = self.unit(unit).journal.clone() {
            self.take_newer_from_mirrors(|other| other == unit).await?;
            self.close_journal(unit, journal).await?;
        }
        self.confirm().await?;
        let stored = self.unit(unit);
        if let Some(state) = &stored.state {
            self.objects.send_to_mirrors(&name(unit, STATE), Some(state.bytes()))?;
        }
        let journal = stored.journal.as_ref().map(serde_json::to_vec_pretty).transpose()?;
        self.objects.send_to_mirrors(&name(unit, JOURNAL), journal.as_deref())
    }

    /// Ends every claim without a look at its Pod. What may have been created stays in the journals.
    pub(crate) async fn forget_claims(&self) -> Result<()> {
        self.prepare_to_write().await?;
        for (unit, pod) in self.claims() {
            self.take_back(&unit).await?;
            tracing::info!(unit, "{unit}: forgot the Pod {pod}.");
        }
        Ok(())
    }
}

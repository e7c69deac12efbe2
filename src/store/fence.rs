//! What stands between a run that may have lost its lock and the things that the lock protects.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::backend::{IsHeld, Lock};
use crate::error::{Code, Coded};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Fence {
    /// Cancelled for good once the lock is lost or released.
    pub lost: CancellationToken,
    is_held: Option<IsHeld>,
    store: String,
}

impl Fence {
    pub fn of_lock(lock: &Lock, store: &str) -> Self {
        Self { lost: lock.lost.child_token(), is_held: Some(lock.is_held.clone()), store: store.to_owned() }
    }

    /// A claim doesn't expire. Revoking it rewrites the journal, which the claimant's next write of that runs into.
    pub fn of_claim(store: &str) -> Self {
        Self { lost: CancellationToken::new(), is_held: None, store: store.to_owned() }
    }

    /// Fails with [`Code::LockLost`], or with the store's error if that has to be asked and doesn't answer.
    pub async fn check(&self) -> Result<()> {
        if let Some(is_held) = &self.is_held
            && let Some(answer) = self.lost.run_until_cancelled(is_held()).await
            && !answer.context("can't tell whether this run still holds its lock")?
        {
            self.lost.cancel();
        }
        Ok(self.check_not_lost()?)
    }

    /// Asks until the answer is known, which it is at the latest when the lock runs out.
    pub async fn confirm(&self) -> Result<(), Coded> {
        while self.check().await.is_err() {
            self.check_not_lost()?;
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
        Ok(())
    }

    /// Knows only of a loss that has been noticed.
    pub fn check_not_lost(&self) -> Result<(), Coded> {
        if self.lost.is_cancelled() {
            let message = format!("this run has lost its lock on {}, so it stopped and overwrote nothing", self.store);
            return Err(Coded::new(Code::LockLost, message));
        }
        Ok(())
    }
}

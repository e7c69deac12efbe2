//! Holding a cluster's lock for the length of a command.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::copy::check_target;
use super::fence::Fence;
use super::mirror::Mirror;
use super::{Attempt, Holder, Ledger, Lock, LockedLedger};
use crate::error::{Code, OrCode, fail};
use crate::shutdown::unless_stopped;

impl Ledger {
    /// Takes the lock, waiting up to `timeout`, loads the cluster, and runs `work`. Losing the lock cancels `stop`.
    /// Afterwards the mirrors have every write, and the lock is free.
    pub async fn locked<T>(
        self: &Arc<Self>,
        command: &str,
        timeout: Duration,
        stop: &CancellationToken,
        work: impl AsyncFnOnce(LockedLedger) -> Result<T>,
    ) -> Result<T> {
        let loaded = async |ledger: LockedLedger| {
            ledger.load().await?;
            work(ledger).await
        };
        self.locked_unread(command, timeout, stop, loaded).await
    }

    /// As [`locked`](Self::locked), for a store that is to be overwritten, and may be encrypted with other keys.
    pub(crate) async fn locked_unread<T>(
        self: &Arc<Self>,
        command: &str,
        timeout: Duration,
        stop: &CancellationToken,
        work: impl AsyncFnOnce(LockedLedger) -> Result<T>,
    ) -> Result<T> {
        let lock = self.acquire(command, timeout, stop).await?;
        let fence = Fence::of_lock(&lock, self.store().url());
        // Also if this future is dropped: no handle outlasts the lock.
        let handles = fence.lost.clone().drop_guard();
        let watch_lock = async {
            fence.lost.cancelled().await;
            tracing::warn!("The lock is lost. Stopping, and overwriting nothing.");
            stop.cancel();
            std::future::pending().await
        };
        let work = async {
            futures::future::join_all(self.objects.mirrors.iter().map(|mirror| mirror.follow(&fence, false))).await;
            let result = work(LockedLedger { ledger: self.clone(), fence: fence.clone() }).await;
            let flushed = self.flush_mirrors(self.patience()).await;
            fence.check_not_lost()?;
            result.and_then(|value| flushed.map(|()| value))
        };
        let result = tokio::select! { result = work => result, never = watch_lock => never };
        drop(handles);
        if let Err(error) = lock.release.await {
            tracing::warn!("The lock could not be released, and will expire: {error:#}");
        }
        result
    }

    async fn acquire(&self, command: &str, timeout: Duration, stop: &CancellationToken) -> Result<Lock> {
        let (holder, started) = (Holder::this_process(command), Instant::now());
        let (prefix, url) = (self.prefix(), self.store().url());
        let mut said = false;
        loop {
            let attempt = self.store().clone().try_lock(prefix, &holder).await;
            match attempt.with_context(|| format!("can't lock the store {url}")).or_code(Code::Store)? {
                Attempt::Acquired(lock) => {
                    lock.took_over.iter().for_each(|old| tracing::warn!("Took over the expired lock of {old}."));
                    return Ok(lock);
                }
                Attempt::Held(other) if started.elapsed() >= timeout => fail!(
                    Locked,
                    "`{prefix}` in {url} is locked by {other}. Wait for it with --lock-timeout, or if that run is \
                     dead, run `hullctl unlock`."
                ),
                Attempt::Held(other) if !std::mem::replace(&mut said, true) => {
                    tracing::info!("Waiting for the lock of {other}.")
                }
                Attempt::Held(_) => {}
            }
            unless_stopped(stop, tokio::time::sleep(Duration::from_millis(300))).await?;
        }
    }
}

impl LockedLedger {
    /// Refuses to write to a mirror, or to mirrors that hold something else. Takes from a mirror any state that is
    /// newer there.
    #[doc(hidden)]
    pub async fn prepare_to_write(&self) -> Result<()> {
        let url = self.store().url();
        if let Some(original) = self.mirror_of() {
            fail!(
                Refused,
                "{url} is a mirror of {original}, and can only be read. To make it the cluster's store, run \
                 `hullctl --state {url} state migrate --to {url}`."
            );
        }
        let (uuid, cipher) = (self.record().map(|record| record.uuid), self.objects.cipher.get());
        for mirror in &self.objects.mirrors {
            check_target(mirror.store(), self.prefix(), uuid.as_deref(), &cipher).await.context("state.mirrors")?;
        }
        self.take_newer_from_mirrors(|unit| self.unit(unit).claimant().is_none()).await
    }

    /// Brings every mirror up to date, also one that is new or that missed another process's writes.
    #[doc(hidden)]
    pub async fn catch_up_mirrors(&self) -> Result<()> {
        let catch_up = async |mirror: &Mirror| {
            mirror.forget().await;
            mirror.flush(self.patience()).await
        };
        try_join_all(self.objects.mirrors.iter().map(catch_up)).await.map(drop)
    }
}

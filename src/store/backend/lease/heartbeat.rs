//! Keeps a lease that we hold, notices its loss, and gives it back.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Record, Slot, version_if_ours};
use crate::store::backend::{Conflict, Holder, IsHeld, Lock, Version};

/// A point in time on both clocks: the steady one stands still while a laptop sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

pub struct HeldLease<S> {
    pub slot: Arc<S>,
    pub record: Record,
    pub version: Version,
}

impl<S: Slot + 'static> HeldLease<S> {
    /// Renews the lease, which counts from `began`, until the lock is released, dropped or lost.
    pub fn keep(self, began: Moment, took_over: Option<Holder>) -> Lock {
        let (renewals, renewed) = watch::channel(began);
        let (slot, record) = (self.slot.clone(), self.record.clone());
        let is_held: IsHeld = Arc::new(move || Box::pin(is_held(slot.clone(), record.clone(), renewed.clone())));
        let tenancy = Arc::new(Mutex::new(self));
        let lost = CancellationToken::new();
        let (beating, alarm) = (tenancy.clone(), lost.clone());
        let heartbeat = AbortOnDropHandle::new(tokio::spawn(async move {
            beating.lock().await.beat(renewals).await;
            alarm.cancel();
        }));
        let release = Box::pin(async move {
            drop(heartbeat);
            tenancy.lock().await.release().await.context("can't release the lock, which will expire by itself")
        });
        Lock { took_over, lost, is_held, release }
    }

    /// Returns when the lease is lost.
    async fn beat(&mut self, renewals: watch::Sender<Moment>) {
        let mut renewed = *renewals.borrow();
        let ttl = self.record.ttl();
        let (interval, tick) = (ttl / 6, (ttl / 12).min(Duration::from_secs(1)));
        while let Some(left) = ttl.checked_sub(renewed.elapsed()).filter(|left| !left.is_zero()) {
            if renewed.elapsed() >= interval {
                let began = Moment::now();
                // A request into a dead connection must leave time for another.
                match timeout(left.min(ttl / 3), self.renew()).await {
                    Ok(Ok(true)) => {
                        renewed = began;
                        renewals.send_replace(began);
                    }
                    Ok(Ok(false)) => return,
                    Ok(Err(error)) => tracing::debug!("can't renew the lock yet: {error:#}"),
                    Err(_) => tracing::debug!("can't renew the lock yet: the store doesn't answer"),
                }
            }
            sleep(tick.min(ttl.saturating_sub(renewed.elapsed()))).await;
        }
    }

    /// False if the lock is no longer ours.
    async fn renew(&mut self) -> Result<bool> {
        for _ in 0..super::ROUNDS {
            self.record.renewed = self.slot.clock().await?.unwrap_or_else(Timestamp::now);
            match self.slot.write(&self.record, Some(&self.version)).await {
                Ok(version) => {
                    self.version = version;
                    return Ok(true);
                }
                // The other writer may be an earlier renewal whose answer never came.
                Err(error) if error.is::<Conflict>() => match version_if_ours(&*self.slot, &self.record).await? {
                    Some(version) => self.version = version,
                    None => return Ok(false),
                },
                Err(error) => return Err(error),
            }
        }
        anyhow::bail!("something else keeps rewriting the lock")
    }

    async fn release(&mut self) -> Result<()> {
        // Renewing first keeps others away even from a server that ignores the condition of a deletion.
        if !self.renew().await? {
            return Ok(());
        }
        match self.slot.clear(&self.version).await {
            Err(error) if error.is::<Conflict>() => Ok(()),
            outcome => outcome,
        }
    }
}

/// Goes by the clock, since a heartbeat that was frozen with its process has noticed nothing yet. After a missed beat
/// it asks the store too: that is when an operator takes a run for dead and breaks its lock.
async fn is_held(slot: Arc<impl Slot>, record: Record, renewed: watch::Receiver<Moment>) -> Result<bool> {
    let (ttl, age) = (record.ttl(), || renewed.borrow().elapsed());
    if age() < ttl / 3 {
        return Ok(true);
    }
    if age() >= ttl {
        return Ok(false);
    }
    let found = timeout(ttl / 3, version_if_ours(&*slot, &record)).await.context("the store doesn't answer")??;
    Ok(found.is_some() && age() < ttl)
}

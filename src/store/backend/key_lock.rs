//! A lock with a heartbeat for any [`Store`], built on its `get` and `put` alone.
//!
//! Each of the trait's lock methods becomes one line, such as `key_lock::try_lock(self, cluster, holder).await`.
//! The lock is the key `<cluster>.lock/lease.json`, which stays behind, holding `null`, while the lock is free.
//! Expiry is judged by each machine's own clock, and tolerates a skew of half the lease.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use super::lease::{self, Content, Record, Slot};
use super::{Attempt, Holder, Store, Version, key};

/// Takes the lock with a lease of `HULLCTL_LOCK_TTL`, or a minute.
pub async fn try_lock(store: Arc<dyn Store>, cluster: &str, holder: &Holder) -> Result<Attempt> {
    try_lock_for(store, cluster, holder, lease::configured_ttl()?).await
}

/// `ttl` is rounded up to whole seconds.
pub async fn try_lock_for(store: Arc<dyn Store>, cluster: &str, holder: &Holder, ttl: Duration) -> Result<Attempt> {
    lease::try_lock(KeySlot::new(store, cluster)?, holder, ttl).await
}

/// Who holds the lock, if anybody does.
pub async fn holder(store: &dyn Store, cluster: &str) -> Result<Option<Holder>> {
    lease::holder(KeySlot::new(store, cluster)?).await
}

/// Frees the lock whoever holds it, and returns who did.
pub async fn break_lock(store: &dyn Store, cluster: &str) -> Result<Option<Holder>> {
    lease::break_lock(KeySlot::new(store, cluster)?).await
}

pub(super) struct KeySlot<S> {
    pub store: S,
    pub key: String,
}

impl<S> KeySlot<S> {
    pub fn new(store: S, cluster: &str) -> Result<Self> {
        key::check_cluster(cluster)?;
        // Beside the cluster's folder, so that no listing shows it. No prefix holds a dot.
        Ok(Self { store, key: format!("{cluster}.lock/lease.json") })
    }
}

#[async_trait]
impl<S: Deref<Target: Store> + Send + Sync> Slot for KeySlot<S> {
    async fn read(&self) -> Result<(Content, Option<Version>)> {
        let Some(object) = self.store.get(&self.key).await? else { return Ok((Content::Free, None)) };
        let content = match serde_json::from_slice(&object.bytes) {
            Ok(Some(record)) => Content::Taken(record),
            Ok(None) => Content::Free,
            Err(_) => Content::Unreadable,
        };
        Ok((content, Some(object.version)))
    }

    async fn write(&self, record: &Record, expected: Option<&Version>) -> Result<Version> {
        self.store.put(&self.key, &serde_json::to_vec_pretty(record)?, expected).await
    }

    /// `delete` takes no condition, so it could remove the lock of the next holder.
    async fn clear(&self, expected: &Version) -> Result<()> {
        self.store.put(&self.key, b"null", Some(expected)).await.map(drop)
    }

    async fn clock(&self) -> Result<Option<Timestamp>> {
        Ok(None)
    }
}

//! The small trait that every kind of store implements.

mod folder;
mod key;
pub mod key_lock;
mod kubernetes;
mod lease;
mod open;
mod s3;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::folder::FolderStore;
pub use self::kubernetes::KubernetesStore;
pub use self::s3::S3Store;
pub use crate::config::StoreUrl;

/// Identifies one content of a key, for compare-and-swap. Only its store can interpret it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub String);

/// What a store has under one key.
#[derive(Clone, Debug)]
pub struct Object {
    /// Its content.
    pub bytes: Vec<u8>,
    /// What a `put` must expect in order to replace it.
    pub version: Version,
}

/// A conditional write found another content than it expected.
#[derive(Debug, thiserror::Error)]
#[error("{key} was changed by another run")]
pub struct Conflict {
    /// The key that was to be written.
    pub key: String,
}

/// Who holds a lock, where and since when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// Unique to one run.
    pub id: String,
    /// The name of the user who started the run.
    pub user: String,
    /// The computer that it runs on.
    pub host: String,
    /// Its process on that computer.
    pub pid: u32,
    /// What it is doing, such as `converge`.
    pub command: String,
    /// When it asked for the lock.
    pub since: Timestamp,
}

impl Holder {
    /// A new holder, for a command that this process is about to run.
    pub fn this_process(command: &str) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            user: std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw())),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            command: command.to_owned(),
            since: Timestamp::now(),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, pid, command, since, .. } = self;
        write!(f, "{user} on {host} (`{command}`, pid {pid}) since {since:.0}")
    }
}

/// Says whether a lock is held at this instant. It fails if the store has to be asked, and doesn't answer.
pub type IsHeld = Arc<dyn Fn() -> BoxFuture<'static, Result<bool>> + Send + Sync>;

/// A held lock. Dropped without `release`, it frees itself or expires.
pub struct Lock {
    /// The holder whose expired lock was taken over.
    pub took_over: Option<Holder>,
    /// Cancelled as soon as it is noticed that another run may hold the lock.
    pub lost: CancellationToken,
    /// Is right also where `lost` lags, as when the process has been frozen. Called before every write.
    pub is_held: IsHeld,
    /// Frees the lock when it is awaited.
    pub release: BoxFuture<'static, Result<()>>,
}

/// The result of trying to take a lock.
pub enum Attempt {
    /// The caller has the lock now.
    Acquired(Lock),
    /// Somebody else has it.
    Held(Holder),
}

/// Keys are `/`-separated paths of letters, digits, `.`, `_` and `-`, and begin with a cluster's prefix.
/// No part of one begins with a dot.
#[async_trait]
pub trait Store: Send + Sync {
    /// How the operator names this store. The same store always gives the same text.
    fn url(&self) -> &str;

    /// `None` means that the key certainly doesn't exist; anything in doubt is an error.
    async fn get(&self, key: &str) -> Result<Option<Object>>;

    /// Writes atomically and durably if the key is at `expected` (`None`: absent), and else fails with [`Conflict`].
    /// After any other error, the write may or may not have arrived.
    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version>;

    /// Every key below `folder`, which ends in `/`, at any depth, sorted. Locks are not keys.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Deleting an absent key succeeds.
    async fn delete(&self, key: &str) -> Result<()>;

    /// Takes the cluster's lock if it is free or expired, without waiting.
    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt>;

    /// Who holds the cluster's lock now. Writes nothing.
    async fn holder(&self, cluster: &str) -> Result<Option<Holder>>;

    /// Removes the lock, expired or not, and says whose it was.
    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>>;

    /// If the store keeps what is overwritten or deleted in the folder of `key`, which exists: where, and how to be rid
    /// of it.
    async fn old_versions(&self, _key: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Every object below `folder`.
    async fn get_all(&self, folder: &str) -> Result<BTreeMap<String, Object>> {
        futures::stream::iter(self.list(folder).await?)
            .map(|key| async move { Ok(self.get(&key).await?.map(|object| (key, object))) })
            .buffer_unordered(32)
            .try_filter_map(|found| async move { Ok(found) })
            .try_collect()
            .await
    }
}

/// Names the failed step. A [`Conflict`] says enough by itself.
fn in_context<T>(outcome: Result<T>, verb: &str, subject: &str, url: &str) -> Result<T> {
    outcome.map_err(|error| match error.is::<Conflict>() {
        true => error,
        false => error.context(format!("can't {verb} {subject} in the store {url}")),
    })
}

//! Mirrors: complete copies of a cluster, written in the background so that a slow one holds nothing up.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;

use super::fence::Fence;
use super::layout::{CLUSTER, MARKER, RECORD, STATE, decode};
use super::{ClusterRecord, Conflict, Life, Store, Version, persistently};
use crate::engine::State;
use crate::error::{Code, OrCode, fail};

/// A key and its content; `None` deletes it.
type Write = (String, Option<Arc<[u8]>>);

#[derive(Clone)]
pub(super) struct Mirror(Arc<Inner>);

struct Inner {
    store: Arc<dyn Store>,
    original: Arc<dyn Store>,
    prefix: String,
    /// Oldest first, and only the newest content of each key.
    backlog: Mutex<VecDeque<Write>>,
    /// Held by whoever writes. `None` until the cluster is locked.
    writer: tokio::sync::Mutex<Option<Writer>>,
}

/// By key, as this run has last seen them in the mirror.
type Versions = HashMap<String, Version>;

struct Writer {
    fence: Fence,
    /// The mirror has all that the store had before this run.
    is_caught_up: bool,
    versions: Versions,
}

impl Writer {
    /// A state may have no other place left, so it is written even without the lock, but then only over what this run
    /// saw there. Anything else takes a lock that is not known to be lost.
    async fn write(&mut self, store: &dyn Store, (key, content): &Write) -> Result<()> {
        if (content.is_none() || !key.ends_with(".tfstate"))
            && let Err(error) = self.fence.check().await
            && is_lock_lost(&error)
        {
            return Err(error);
        }
        let Some(content) = content else {
            self.versions.remove(key);
            return store.delete(key).await;
        };
        let version = match store.put(key, content, self.versions.get(key)).await {
            Err(error) if error.is::<Conflict>() => overwrite(store, key, content, &self.fence).await?,
            written => written?,
        };
        self.versions.insert(key.clone(), version);
        Ok(())
    }
}

fn is_lock_lost(error: &anyhow::Error) -> bool {
    Code::of(error) == Code::LockLost
}

impl Mirror {
    pub fn new(store: Arc<dyn Store>, original: Arc<dyn Store>, prefix: &str) -> Self {
        Self(Arc::new(Inner {
            store,
            original,
            prefix: prefix.to_owned(),
            backlog: Mutex::default(),
            writer: None.into(),
        }))
    }

    pub fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    pub fn send(&self, key: String, content: Option<Vec<u8>>) {
        let mut backlog = self.backlog();
        backlog.retain(|(waiting, _)| *waiting != key);
        backlog.push_back((key, content.map(Arc::from)));
        if backlog.len() == 1 {
            let mirror = self.clone();
            // What is still left when the command ends, `flush` writes or reports.
            tokio::spawn(async move { mirror.flush(Duration::from_secs(3600)).await });
        }
    }

    /// Returns when the mirror has everything.
    pub async fn flush(&self, patience: Duration) -> Result<()> {
        let written = persistently(patience, || async {
            self.write_backlog().await.with_context(|| format!("the mirror {} is behind", self.0.store.url()))
        });
        written.await.or_code(Code::Store)
    }

    pub fn is_behind(&self) -> bool {
        !self.backlog().is_empty()
    }

    /// From now on it is written under `fence`. What an earlier lock has left unwritten is out of date.
    pub async fn follow(&self, fence: &Fence, is_caught_up: bool) {
        let mut writer = self.0.writer.lock().await;
        self.backlog().clear();
        *writer = Some(Writer { fence: fence.clone(), is_caught_up, versions: Versions::new() });
    }

    /// Another process may have written the store since this mirror last caught up.
    pub async fn forget(&self) {
        self.0.writer.lock().await.iter_mut().for_each(|writer| writer.is_caught_up = false);
    }

    async fn write_backlog(&self) -> Result<()> {
        let Inner { store, original, prefix, writer, .. } = &*self.0;
        let mut writer = writer.lock().await;
        let Some(writer) = writer.as_mut() else { return Ok(()) };
        if !writer.is_caught_up {
            let copied = copy(&**original, &**store, prefix, &writer.fence).await;
            writer.versions = copied.inspect_err(|error| self.backlog().retain(|_| !is_lock_lost(error)))?;
            writer.is_caught_up = true;
        }
        loop {
            let Some(next) = self.backlog().front().cloned() else { return Ok(()) };
            match writer.write(&**store, &next).await {
                Err(error) if !is_lock_lost(&error) => return Err(error),
                _ => self.backlog().retain(|waiting| *waiting != next),
            }
        }
    }

    fn backlog(&self) -> MutexGuard<'_, VecDeque<Write>> {
        self.0.backlog.lock().expect("no holder panics")
    }
}

/// Refuses a `target` in which a copy of the cluster `uuid` would overwrite something that is in use.
pub(super) async fn check_target(target: &dyn Store, prefix: &str, uuid: Option<&str>) -> Result<()> {
    let url = target.url();
    let found = target.get(&format!("{prefix}/{CLUSTER}")).await.with_context(|| format!("can't read {url}"));
    let Some(found) = found.or_code(Code::Store)? else { return Ok(()) };
    let record = ClusterRecord::decode(&found.bytes, &format!("{prefix}/{CLUSTER} in {url}"))?;
    if record.life == Life::Destroyed || record.moved_to.is_some() {
        return Ok(());
    }
    if target.get(&format!("{prefix}/{MARKER}")).await?.is_none() {
        fail!(
            Refused,
            "{url} is the store of a cluster `{prefix}` in its own right, and won't be overwritten. Name another."
        );
    }
    if Some(record.uuid.as_str()) != uuid {
        fail!(
            Refused,
            "{url} mirrors a cluster `{prefix}` that this store doesn't hold, and won't be overwritten. If the store \
             was lost, bring the cluster back with `hullctl --state {url} state migrate --to STORE`."
        );
    }
    Ok(())
}

/// Makes `to` a mirror with what `from` holds of a cluster. The cluster's record goes last, so half a copy is no cluster.
pub(super) async fn copy(from: &dyn Store, to: &dyn Store, prefix: &str, fence: &Fence) -> Result<Versions> {
    overwrite(to, &format!("{prefix}/{MARKER}"), from.url().as_bytes(), fence).await?;
    let (wanted, present) = futures::try_join!(keys(from, prefix), keys(to, prefix))?;
    let record = format!("{prefix}/{CLUSTER}");
    let never_changes = |key: &str| key.starts_with(&format!("{prefix}/modules/"));
    let (wanted, present) = (&wanted, &present);
    let copy_one = |key: String| async move {
        // What is damaged or lost in the original may have its last good copy here.
        match from.get(&key).await? {
            Some(object) if present.contains(&key) && is_damaged(&key, &object.bytes) => Ok(None),
            Some(object) => overwrite(to, &key, &object.bytes, fence).await.map(|version| Some((key, version))),
            None if key.strip_suffix(STATE).is_some_and(|unit| wanted.contains(&format!("{unit}{RECORD}"))) => Ok(None),
            // A store that has lost them may need them back.
            None if !key.starts_with(&format!("{prefix}/units/")) => Ok(None),
            None => {
                fence.check().await?;
                to.delete(&key).await.map(|()| None)
            }
        }
    };
    let differing = wanted
        .union(present)
        .filter(|key| **key != record && !(never_changes(key) && wanted.contains(*key) && present.contains(*key)));
    let differing: Vec<_> = differing.cloned().collect();
    let copied: Vec<_> = futures::stream::iter(differing).map(copy_one).buffer_unordered(16).try_collect().await?;
    Ok(copied.into_iter().chain([copy_one(record).await?]).flatten().collect())
}

fn is_damaged(key: &str, bytes: &[u8]) -> bool {
    if key.ends_with(STATE) { State::parse(bytes).is_err() } else { decode::<IgnoredAny>(bytes).is_err() }
}

/// A cluster's keys, without the marker.
pub(super) async fn keys(store: &dyn Store, prefix: &str) -> Result<BTreeSet<String>> {
    let marker = format!("{prefix}/{MARKER}");
    Ok(store.list(&format!("{prefix}/")).await?.into_iter().filter(|key| *key != marker).collect())
}

/// The lock is checked between the read and the conditional write, so no later holder's write is ever replaced.
async fn overwrite(store: &dyn Store, key: &str, bytes: &[u8], fence: &Fence) -> Result<Version> {
    match store.get(key).await? {
        Some(found) if found.bytes == bytes => Ok(found.version),
        found => {
            fence.check().await?;
            store.put(key, bytes, found.map(|object| object.version).as_ref()).await
        }
    }
}

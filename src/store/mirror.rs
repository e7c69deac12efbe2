//! Mirrors: complete copies of a cluster, written in the background so that a slow one holds nothing up.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;

use super::layout::{CLUSTER, MARKER, RECORD, STATE, decode};
use super::{ClusterRecord, Life, Store, persistently};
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
    /// Held by whoever writes; true once the mirror has all that the store had before this run.
    caught_up: tokio::sync::Mutex<bool>,
}

impl Mirror {
    pub fn new(store: Arc<dyn Store>, original: Arc<dyn Store>, prefix: &str) -> Self {
        Self(Arc::new(Inner {
            store,
            original,
            prefix: prefix.to_owned(),
            backlog: Mutex::default(),
            caught_up: false.into(),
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

    /// The store may have been changed by others since this mirror last caught up.
    pub async fn forget(&self) {
        *self.0.caught_up.lock().await = false;
    }

    /// Another process has brought it up to date, and a second copy would race with other writers.
    pub async fn assume_caught_up(&self) {
        *self.0.caught_up.lock().await = true;
    }

    async fn write_backlog(&self) -> Result<()> {
        let Inner { store, original, prefix, caught_up, .. } = &*self.0;
        let mut caught_up = caught_up.lock().await;
        if !*caught_up {
            overwrite(&**store, &format!("{prefix}/{MARKER}"), original.url().as_bytes()).await?;
            copy(&**original, &**store, prefix).await?;
            *caught_up = true;
        }
        loop {
            let Some(next) = self.backlog().front().cloned() else { return Ok(()) };
            match &next {
                (key, Some(content)) => overwrite(&**store, key, content).await?,
                (key, None) => store.delete(key).await?,
            }
            self.backlog().retain(|waiting| *waiting != next);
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

/// Makes `to` hold what `from` holds of a cluster. The cluster's record goes last, so half a copy is no cluster.
pub(super) async fn copy(from: &dyn Store, to: &dyn Store, prefix: &str) -> Result<()> {
    let (wanted, present) = futures::try_join!(keys(from, prefix), keys(to, prefix))?;
    let record = format!("{prefix}/{CLUSTER}");
    let never_changes = |key: &str| key.starts_with(&format!("{prefix}/modules/"));
    let (wanted, present) = (&wanted, &present);
    let copy_one = |key: String| async move {
        // What is damaged or lost in the original may have its last good copy here.
        match from.get(&key).await? {
            Some(object) if present.contains(&key) && is_damaged(&key, &object.bytes) => Ok(()),
            Some(object) => overwrite(to, &key, &object.bytes).await,
            None if key.strip_suffix(STATE).is_some_and(|unit| wanted.contains(&format!("{unit}{RECORD}"))) => Ok(()),
            // A store that has lost them may need them back.
            None if !key.starts_with(&format!("{prefix}/units/")) => Ok(()),
            None => to.delete(&key).await,
        }
    };
    let differing = wanted
        .union(present)
        .filter(|key| **key != record && !(never_changes(key) && wanted.contains(*key) && present.contains(*key)));
    let differing: Vec<_> = differing.cloned().collect();
    futures::stream::iter(differing).map(Ok).try_for_each_concurrent(16, copy_one).await?;
    copy_one(record).await
}

fn is_damaged(key: &str, bytes: &[u8]) -> bool {
    if key.ends_with(STATE) { State::parse(bytes).is_err() } else { decode::<IgnoredAny>(bytes).is_err() }
}

/// A cluster's keys, without the marker.
pub(super) async fn keys(store: &dyn Store, prefix: &str) -> Result<BTreeSet<String>> {
    let marker = format!("{prefix}/{MARKER}");
    Ok(store.list(&format!("{prefix}/")).await?.into_iter().filter(|key| *key != marker).collect())
}

pub(super) async fn overwrite(store: &dyn Store, key: &str, bytes: &[u8]) -> Result<()> {
    match store.get(key).await? {
        Some(found) if found.bytes == bytes => Ok(()),
        found => store.put(key, bytes, found.map(|object| object.version).as_ref()).await.map(drop),
    }
}

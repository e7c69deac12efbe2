//! One cluster's keys in a store: compare-and-swap against what this run last saw, and a copy to every mirror.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::fence::Fence;
use super::mirror::Mirror;
use super::{Conflict, Store, Version};
use crate::error::{Code, Coded, OrCode};
use crate::files::digest;

pub(super) struct Objects {
    pub store: Arc<dyn Store>,
    pub mirrors: Vec<Mirror>,
    pub prefix: String,
    /// How long a failing write is repeated.
    pub patience: Duration,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    versions: HashMap<String, Version>,
    /// Digests of writes that failed, and so may have arrived all the same.
    in_doubt: HashSet<String>,
}

impl Objects {
    pub fn new(store: Arc<dyn Store>, mirrors: Vec<Arc<dyn Store>>, prefix: &str, patience: Duration) -> Self {
        let mirrors = mirrors.into_iter().map(|mirror| Mirror::new(mirror, store.clone(), prefix)).collect();
        Self { store, mirrors, prefix: prefix.to_owned(), patience, seen: Mutex::default() }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    /// How messages name an object.
    pub fn place(&self, name: &str) -> String {
        format!("{} in {}", self.key(name), self.store.url())
    }

    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.store.get(&self.key(name)).await.with_context(|| self.unreadable()).or_code(Code::Store)?;
        match &found {
            Some(object) => self.seen().versions.insert(name.to_owned(), object.version.clone()),
            None => self.seen().versions.remove(name),
        };
        Ok(found.map(|object| object.bytes))
    }

    /// By name within `folder`.
    pub async fn read_all(&self, folder: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let key = self.key(folder);
        let found = self.store.get_all(&key).await.with_context(|| self.unreadable()).or_code(Code::Store)?;
        let versions = &mut self.seen().versions;
        versions.retain(|name, _| !name.starts_with(folder));
        let within = found.into_iter().map(|(full, object)| {
            versions.insert(full[self.prefix.len() + 1..].to_owned(), object.version);
            (full[key.len()..].to_owned(), object.bytes)
        });
        Ok(within.collect())
    }

    /// The names within `folder`.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let key = self.key(folder);
        let keys = self.store.list(&key).await.with_context(|| self.unreadable()).or_code(Code::Store)?;
        Ok(keys.into_iter().map(|full| full[key.len()..].to_owned()).collect())
    }

    pub async fn write_once(&self, fence: &Fence, name: &str, bytes: &[u8]) -> Result<()> {
        let written = match fence.check().await {
            Ok(()) => self.swap(name, bytes).await,
            Err(error) if Code::of(&error) == Code::LockLost => return Err(error),
            Err(error) => Err(error),
        };
        if written.as_ref().is_err_and(anyhow::Error::is::<Conflict>) {
            return Err(self.overtaken(name).into());
        }
        // Also when the store is down: that is what a mirror is for.
        self.send_to_mirrors(name, Some(bytes));
        written.with_context(|| format!("can't write {}", self.place(name)))
    }

    /// For a key that only this run uses.
    pub async fn write_unfenced(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.swap(name, bytes).await.with_context(|| format!("can't write {}", self.place(name)))?;
        self.send_to_mirrors(name, Some(bytes));
        Ok(())
    }

    pub async fn remove_once(&self, fence: &Fence, name: &str) -> Result<()> {
        fence.check().await?;
        // No store deletes conditionally, and a lock that was broken is noticed only at the next heartbeat.
        let seen = self.seen().versions.get(name).cloned();
        if let Some(seen) = seen
            && let Some(found) = self.store.get(&self.key(name)).await?.filter(|found| found.version != seen)
            && !self.seen().in_doubt.contains(&mark(name, &found.bytes))
        {
            return Err(self.overtaken(name).into());
        }
        self.store.delete(&self.key(name)).await.with_context(|| format!("can't delete {}", self.place(name)))?;
        self.seen().versions.remove(name);
        self.send_to_mirrors(name, None);
        Ok(())
    }

    pub fn send_to_mirrors(&self, name: &str, content: Option<&[u8]>) {
        self.mirrors.iter().for_each(|mirror| mirror.send(self.key(name), content.map(<[u8]>::to_vec)));
    }

    async fn swap(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let key = self.key(name);
        let expected = self.seen().versions.get(name).cloned();
        self.seen().in_doubt.insert(mark(name, bytes));
        let version = match self.store.put(&key, bytes, expected.as_ref()).await {
            Err(error) if error.is::<Conflict>() => match self.store.get(&key).await? {
                Some(found) if self.seen().in_doubt.contains(&mark(name, &found.bytes)) => {
                    self.store.put(&key, bytes, Some(&found.version)).await?
                }
                _ => return Err(error),
            },
            other => other?,
        };
        let mut seen = self.seen();
        seen.in_doubt.remove(&mark(name, bytes));
        seen.versions.insert(name.to_owned(), version);
        Ok(())
    }

    fn overtaken(&self, name: &str) -> Coded {
        let place = self.place(name);
        Coded::new(Code::LockLost, format!("{place} was changed by another run, and is left as that run wrote it"))
    }

    fn unreadable(&self) -> String {
        format!("can't read the store {}", self.store.url())
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("no holder panics")
    }
}

fn mark(name: &str, bytes: &[u8]) -> String {
    format!("{name} {}", digest(bytes))
}

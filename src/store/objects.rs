//! One cluster's keys in a store: compare-and-swap against what this run last saw, and a copy to every mirror.
//! Callers see plain text only.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::cipher::{Cipher, KeySource, SharedCipher};
use super::fence::Fence;
use super::layout::CLUSTER;
use super::mirror::Mirror;
use super::{ClusterRecord, Conflict, Store, Version};
use crate::encryption::is_encrypted;
use crate::error::{Code, Coded, OrCode, fail};
use crate::files::digest;

pub(super) struct Objects {
    pub store: Arc<dyn Store>,
    pub mirrors: Vec<Mirror>,
    pub prefix: String,
    /// How long a failing write is repeated.
    pub patience: Duration,
    pub cipher: SharedCipher,
    pub keys: Arc<KeySource>,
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
        let cipher = SharedCipher::default();
        let mirrors = mirrors.into_iter().map(|one| Mirror::new(one, store.clone(), prefix, cipher.clone())).collect();
        Self {
            store,
            mirrors,
            prefix: prefix.to_owned(),
            patience,
            cipher,
            keys: Arc::default(),
            seen: Mutex::default(),
        }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    /// How messages name an object.
    pub fn place(&self, name: &str) -> String {
        format!("{} in {}", self.key(name), self.store.url())
    }

    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.read_stored(name).await?.map(|bytes| (name.to_owned(), bytes));
        Ok(self.decrypt_all(found.into_iter().collect()).await?.remove(name))
    }

    /// By name within `folder`.
    pub async fn read_all(&self, folder: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        self.decrypt_all(self.read_all_stored(folder).await?).await
    }

    /// The cluster's record and all within `folder`. From then on, objects are encrypted as that record's file says.
    pub async fn load(&self, folder: &str) -> Result<(Option<ClusterRecord>, BTreeMap<String, Vec<u8>>)> {
        let (envelope, files) = futures::try_join!(self.read_stored(CLUSTER), self.read_all_stored(folder))?;
        let (cipher, record) = envelope.map(|bytes| self.open_envelope(&bytes)).transpose()?.unwrap_or_default();
        self.cipher.set(cipher);
        Ok((record, self.decrypt_all(files).await?))
    }

    fn open_envelope(&self, bytes: &[u8]) -> Result<(Cipher, Option<ClusterRecord>)> {
        self.cipher.get().open(bytes, &self.place(CLUSTER), &self.keys)
    }

    /// As the store has it now, for a run without the lock: another may have changed the keys.
    async fn latest_cipher(&self) -> Result<Option<Cipher>> {
        let found = self.store.get(&self.key(CLUSTER)).await.with_context(|| self.unreadable()).or_code(Code::Store)?;
        found.map(|object| Ok(self.open_envelope(&object.bytes)?.0)).transpose()
    }

    /// What is still encrypted afterwards is damaged.
    async fn decrypt_all(&self, mut files: BTreeMap<String, Vec<u8>>) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut decrypt_with = |cipher: &Cipher| {
            let encrypted = files.values_mut().filter(|bytes| is_encrypted(bytes));
            encrypted.for_each(|bytes| *bytes = cipher.decrypt(std::mem::take(bytes)));
            files.values().any(|bytes| is_encrypted(bytes))
        };
        if decrypt_with(&self.cipher.get()) {
            let Some(latest) = self.latest_cipher().await? else {
                fail!(
                    UnreadableState,
                    "{} is missing, and holds the keys of the encrypted objects beside it. Bring it back from a mirror \
                     or a backup; if `state migrate` was cut off, run that again.",
                    self.place(CLUSTER)
                );
            };
            decrypt_with(&latest);
        }
        Ok(files)
    }

    async fn read_stored(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.store.get(&self.key(name)).await.with_context(|| self.unreadable()).or_code(Code::Store)?;
        match &found {
            Some(object) => self.seen().versions.insert(name.to_owned(), object.version.clone()),
            None => self.seen().versions.remove(name),
        };
        Ok(found.map(|object| object.bytes))
    }

    async fn read_all_stored(&self, folder: &str) -> Result<BTreeMap<String, Vec<u8>>> {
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
        self.write_stored_once(fence, name, &self.cipher.get().encrypt(bytes)?).await
    }

    /// For what is in its stored form already.
    pub async fn write_stored_once(&self, fence: &Fence, name: &str, stored: &[u8]) -> Result<()> {
        let written = self.write_to_store_once(fence, name, stored).await;
        // Also when the store is down: that is what a mirror is for.
        if !written.as_ref().is_err_and(|error| Code::of(error) == Code::LockLost) {
            self.send_stored_to_mirrors(name, Some(stored.to_vec()));
        }
        written
    }

    /// As [`write_stored_once`](Self::write_stored_once), but not to the mirrors.
    pub async fn write_to_store_once(&self, fence: &Fence, name: &str, stored: &[u8]) -> Result<()> {
        let written = match fence.check().await {
            Ok(()) => self.swap(name, stored).await,
            Err(error) if Code::of(&error) == Code::LockLost => return Err(error),
            Err(error) => Err(error),
        };
        if written.as_ref().is_err_and(anyhow::Error::is::<Conflict>) {
            return Err(self.overtaken(name).into());
        }
        written.with_context(|| format!("can't write {}", self.place(name)))
    }

    /// Rewrites an object for today's cipher. Not in the mirrors, which may have the last good copy of a damaged one.
    pub async fn convert_once(&self, fence: &Fence, name: &str) -> Result<()> {
        let Some(stored) = self.read_stored(name).await? else { return Ok(()) };
        let Some(converted) = self.cipher.get().convert(&stored)? else { return Ok(()) };
        self.write_to_store_once(fence, name, &converted).await
    }

    /// For a key that only this run uses.
    pub async fn write_unfenced(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let stored = self.latest_cipher().await?.map_or_else(|| self.cipher.get(), Arc::new).encrypt(bytes)?;
        self.swap(name, &stored).await.with_context(|| format!("can't write {}", self.place(name)))?;
        self.send_stored_to_mirrors(name, Some(stored));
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
        self.send_stored_to_mirrors(name, None);
        Ok(())
    }

    pub fn send_to_mirrors(&self, name: &str, content: Option<&[u8]>) -> Result<()> {
        self.send_stored_to_mirrors(name, content.map(|bytes| self.cipher.get().encrypt(bytes)).transpose()?);
        Ok(())
    }

    pub fn send_stored_to_mirrors(&self, name: &str, stored: Option<Vec<u8>>) {
        self.mirrors.iter().for_each(|mirror| mirror.send(self.key(name), stored.clone()));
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

//! Mirrors: complete copies of a cluster, written in the background so that a slow one holds nothing up.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::cipher::SharedCipher;
use super::copy::{Versions, copy, envelope_in, overwrite};
use super::fence::Fence;
use super::{Conflict, Store, retry_write};
use crate::encryption::is_encrypted;
use crate::error::{Code, OrCode};

/// A key and its content; `None` deletes it.
type Write = (String, Option<Arc<[u8]>>);

#[derive(Clone)]
pub(super) struct Mirror(Arc<Inner>);

struct Inner {
    store: Arc<dyn Store>,
    original: Arc<dyn Store>,
    prefix: String,
    cipher: SharedCipher,
    /// Oldest first, and only the newest content of each key.
    backlog: Mutex<VecDeque<Write>>,
    /// Held by whoever writes. `None` until the cluster is locked.
    writer: tokio::sync::Mutex<Option<Writer>>,
}

struct Writer {
    fence: Fence,
    /// The mirror has all that the store had before this run.
    is_caught_up: bool,
    versions: Versions,
}

impl Writer {
    /// A state may have no other place left, so it is written even without the lock, but then only over what this run
    /// saw there. Anything else takes a lock that is not known to be lost.
    async fn write(&mut self, store: &dyn Store, prefix: &str, (key, content): &Write) -> Result<()> {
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
        // The run that has the lock now may have turned encryption on.
        if let Err(lost) = self.fence.check_not_lost()
            && !is_encrypted(content)
            && envelope_in(store, prefix).await?.is_some_and(|envelope| envelope.encryption.is_some())
        {
            return Err(lost.into());
        }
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
    pub fn new(store: Arc<dyn Store>, original: Arc<dyn Store>, prefix: &str, cipher: SharedCipher) -> Self {
        Self(Arc::new(Inner {
            store,
            original,
            prefix: prefix.to_owned(),
            cipher,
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
        let written = retry_write(patience, || async {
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
        let Inner { store, original, prefix, cipher, writer, .. } = &*self.0;
        let mut writer = writer.lock().await;
        let Some(writer) = writer.as_mut() else { return Ok(()) };
        if !writer.is_caught_up {
            let copied = copy(&**original, &**store, prefix, &writer.fence, &cipher.get()).await;
            writer.versions = copied.inspect_err(|error| self.backlog().retain(|_| !is_lock_lost(error)))?;
            writer.is_caught_up = true;
        }
        loop {
            let Some(next) = self.backlog().front().cloned() else { return Ok(()) };
            match writer.write(&**store, prefix, &next).await {
                Err(error) if !is_lock_lost(&error) => return Err(error),
                _ => self.backlog().retain(|waiting| *waiting != next),
            }
        }
    }

    fn backlog(&self) -> MutexGuard<'_, VecDeque<Write>> {
        self.0.backlog.lock().expect("no holder panics")
    }
}

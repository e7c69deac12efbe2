//! Turning a store's encryption on or off, and changing its keys.
//!
//! The first write of `cluster.json` switches the keys and marks the change as unfinished, and the last takes that mark
//! off. In between every object can be read, whether it has been rewritten or not.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};

use super::cipher::Cipher;
use super::layout::{CLUSTER, MARKER};
use super::{ClusterRecord, Ledger, LockedLedger, RecipientChange, Store, retry_write};
use crate::encryption::{Keyring, Keys, Recipients, list};
use crate::error::{Code, OrCode};

const REWRITTEN_AT_ONCE: usize = 16;

impl Ledger {
    /// Opens the store with these, in place of those in `HULLCTL_AGE_KEY` and `HULLCTL_AGE_KEY_FILE`.
    pub fn use_keys(&self, keys: Keys) {
        self.objects.keys.set(keys);
    }

    /// For whom the loaded store is encrypted.
    #[doc(hidden)]
    pub fn recipients(&self) -> Recipients {
        self.objects.cipher.get().recipients()
    }

    /// What is left to do for the store to have these recipients. A change that was cut off is told as it was at first,
    /// so that its approval still fits.
    pub(crate) fn recipient_change(&self, wanted: &Recipients) -> Option<RecipientChange> {
        let cipher = self.objects.cipher.get();
        let unfinished = cipher.encryption.as_ref().and_then(|encryption| encryption.unfinished.clone());
        match unfinished {
            Some(change) if change.to == *wanted => Some(change),
            None if cipher.recipients() == *wanted => None,
            _ => Some(RecipientChange { from: cipher.recipients(), to: wanted.clone() }),
        }
    }

    /// Fails unless the operator's keys would open the store if it had these recipients. Writes nothing.
    pub(crate) fn check_keys_open(&self, wanted: &Recipients) -> Result<()> {
        self.cipher_for(wanted).map(drop)
    }

    /// What a Pod needs to read and write the store.
    pub(crate) fn keyring(&self) -> Option<Arc<Keyring>> {
        self.objects.cipher.get().keyring.clone()
    }

    /// For a Pod, which has none of the operator's keys.
    pub(crate) fn use_keyring(&self, keyring: Option<Arc<Keyring>>) {
        self.objects.cipher.set(Cipher { keyring, ..Cipher::default() });
    }

    fn cipher_for(&self, wanted: &Recipients) -> Result<Cipher> {
        let current = self.objects.cipher.get();
        if wanted.is_empty() || current.recipients() == *wanted {
            return Ok(Cipher { is_dropping: wanted.is_empty(), ..Cipher::clone(&current) });
        }
        current.for_recipients(wanted, &self.objects.keys)
    }
}

impl LockedLedger {
    /// Rewrites every object of the store and its mirrors for `wanted`, or in plain text if that is empty. `record` is
    /// saved with the first write. If this is cut off, calling it again finishes it.
    #[doc(hidden)]
    pub async fn set_recipients(&self, wanted: &Recipients, record: Option<&ClusterRecord>) -> Result<()> {
        let Some(change) = self.recipient_change(wanted) else { return Ok(()) };
        self.check_unclaimed()?;
        let mut cipher = self.cipher_for(wanted)?;
        let had_secrets = self.record().is_some() || !self.units().is_empty();
        // What is still on its way to a mirror is of the old kind.
        self.flush_mirrors(self.patience()).await?;

        cipher.encryption.iter_mut().for_each(|encryption| encryption.unfinished = Some(change.clone()));
        self.switch_to(cipher.clone(), record).await?;
        let mut names = self.objects.list("").await?;
        names.retain(|name| name != CLUSTER && name != MARKER);
        let convert = |name: String| async move {
            retry_write(self.patience(), || self.objects.convert_once(&self.fence, &name)).await.or_code(Code::Store)
        };
        futures::stream::iter(names).map(convert).buffer_unordered(REWRITTEN_AT_ONCE).try_collect::<()>().await?;
        self.catch_up_mirrors().await?;
        if had_secrets && !wanted.is_empty() {
            warn_of_old_versions(&**self.store(), self.prefix()).await?;
        }

        cipher.encryption.iter_mut().for_each(|encryption| encryption.unfinished = None);
        let last = self.switch_to(if wanted.is_empty() { Cipher::default() } else { cipher }, record).await?;
        self.objects.send_stored_to_mirrors(CLUSTER, last);
        self.flush_mirrors(self.patience()).await?;
        match self.store().url() {
            url if wanted.is_empty() => tracing::info!("The store {url} is no longer encrypted."),
            url => tracing::info!("The store {url} is encrypted for {}.", list(wanted)),
        }
        Ok(())
    }

    /// Writes `cluster.json` to the store alone, and returns its content.
    async fn switch_to(&self, cipher: Cipher, record: Option<&ClusterRecord>) -> Result<Option<Vec<u8>>> {
        let envelope = cipher.envelope(record)?;
        match &envelope {
            Some(bytes) => {
                let write = || self.objects.write_to_store_once(&self.fence, CLUSTER, bytes);
                retry_write(self.patience(), write).await.or_code(Code::Store)?
            }
            None => self.remove(CLUSTER).await?,
        }
        self.objects.cipher.set(cipher);
        self.view().cluster = record.cloned();
        Ok(envelope)
    }
}

/// Names the copies that rewriting a store's objects has left behind.
pub(super) async fn warn_of_old_versions(store: &dyn Store, prefix: &str) -> Result<()> {
    if let Some(kept) = store.old_versions(&format!("{prefix}/{CLUSTER}")).await.or_code(Code::Store)? {
        tracing::warn!("hullctl can't remove copies that are in plain text, or open with earlier keys: {kept}");
    }
    Ok(())
}

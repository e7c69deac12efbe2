//! Moving a cluster to another store.

use anyhow::{Context, Result};

use super::cipher::Cipher;
use super::copy::{check_target, copy, keys};
use super::layout::MARKER;
use super::{ClusterRecord, LockedLedger, Store};
use crate::error::{Code, OrCode, fail};

impl LockedLedger {
    /// Copies the cluster, verifies the copy, and leaves this store refusing further runs. The copy counts as a mirror
    /// until the last step, so there are never two stores to run on. The caller holds both locks.
    #[doc(hidden)]
    pub async fn migrate(&self, target: &dyn Store) -> Result<()> {
        let (source, prefix, marker) = (&**self.store(), self.prefix(), self.objects.key(MARKER));
        if source.url() == target.url() {
            if self.mirror_of().is_none() {
                fail!(InvalidInput, "the cluster is in {} already", target.url());
            }
            return target.delete(&marker).await;
        }
        // After a run that was cut off before its last step, only that step is left.
        if self.record().is_none_or(|record| record.moved_to.as_deref() != Some(target.url())) {
            let record = self.cluster()?;
            self.check_unclaimed()?;
            self.check_readable()?;
            let cipher = self.objects.cipher.get();
            check_target(target, prefix, Some(&record.uuid), &cipher).await?;
            let copied = async {
                copy(source, target, prefix, &self.fence, &cipher).await?;
                verify(source, target, prefix, &cipher).await
            };
            copied.await.with_context(|| format!("can't copy the cluster to {}", target.url())).or_code(Code::Store)?;
            // A mirror that has given its content back stays a mirror.
            if self.mirror_of().is_none() {
                self.save_cluster(&ClusterRecord { moved_to: Some(target.url().to_owned()), ..record }).await?;
            }
        }
        target.delete(&marker).await
    }
}

async fn verify(source: &dyn Store, target: &dyn Store, prefix: &str, cipher: &Cipher) -> Result<()> {
    for key in keys(source, prefix).await? {
        let read = futures::try_join!(source.get(&key), target.get(&key))?;
        let [original, copy] = [read.0, read.1].map(|found| found.map(|object| cipher.decrypt(object.bytes)));
        anyhow::ensure!(original == copy, "{key} reads back differently");
    }
    Ok(())
}

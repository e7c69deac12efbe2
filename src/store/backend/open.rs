//! From a store's name to the store.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{FolderStore, KubernetesStore, S3Store, Store, StoreUrl};

impl StoreUrl {
    /// Writes nothing. A store that is missing or out of reach shows at the first request.
    pub async fn open(&self) -> Result<Arc<dyn Store>> {
        let failed = || format!("can't open the store {self}");
        Ok(match self {
            Self::Folder(path) => Arc::new(FolderStore::new(path)),
            Self::S3 { bucket, path } => Arc::new(S3Store::open(bucket, path).await.with_context(failed)?),
            Self::Kubernetes { namespace, context } => {
                Arc::new(KubernetesStore::open(namespace, context.as_deref()).await.with_context(failed)?)
            }
        })
    }
}

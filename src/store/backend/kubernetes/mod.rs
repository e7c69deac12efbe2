//! A store in a Kubernetes namespace: Secrets, and a Lease for each locked cluster.

mod layout;
mod lock;
mod namespace;
mod secrets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use self::lock::LeaseSlot;
use self::namespace::Namespace;
use self::secrets::Secrets;
use super::{Attempt, Holder, Object, Store, StoreUrl, Version, in_context, key, lease};

/// Needs get, list, create, update and delete on the namespace's Secrets, and all but list on its Leases.
pub struct KubernetesStore {
    url: String,
    secrets: Secrets,
    ttl: Duration,
}

impl KubernetesStore {
    /// Reaches the API server as kubectl would.
    pub async fn open(namespace: &str, context: Option<&str>) -> Result<Self> {
        let store = Self::new(crate::kubernetes::connect(None, context).await?, namespace, lease::configured_ttl()?);
        Ok(Self { url: url_of(namespace, context), ..store })
    }

    /// `ttl` is the lease of the locks that this store takes.
    #[doc(hidden)]
    pub fn new(client: kube::Client, namespace: &str, ttl: Duration) -> Self {
        Self { url: url_of(namespace, None), secrets: Secrets(Namespace { client, name: namespace.to_owned() }), ttl }
    }

    fn slot(&self, cluster: &str) -> Result<LeaseSlot> {
        key::check_cluster(cluster)?;
        Ok(LeaseSlot { namespace: self.secrets.0.clone(), cluster: cluster.to_owned() })
    }
}

#[async_trait]
impl Store for KubernetesStore {
    fn url(&self) -> &str {
        &self.url
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        key::check(key)?;
        in_context(self.secrets.get(key).await, "read", key, &self.url)
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        key::check(key)?;
        in_context(self.secrets.put(key, bytes, expected).await, "write", key, &self.url)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        key::check_folder(folder)?;
        in_context(self.secrets.list(folder).await, "list", folder, &self.url)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        key::check(key)?;
        in_context(self.secrets.delete(key).await, "delete", key, &self.url)
    }

    async fn get_all(&self, folder: &str) -> Result<BTreeMap<String, Object>> {
        key::check_folder(folder)?;
        in_context(self.secrets.get_all(folder).await, "read", folder, &self.url)
    }

    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt> {
        in_context(lease::try_lock(self.slot(cluster)?, holder, self.ttl).await, "lock", cluster, &self.url)
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        in_context(lease::holder(self.slot(cluster)?).await, "read the lock of", cluster, &self.url)
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        in_context(lease::break_lock(self.slot(cluster)?).await, "unlock", cluster, &self.url)
    }
}

fn url_of(namespace: &str, context: Option<&str>) -> String {
    StoreUrl::Kubernetes { namespace: namespace.to_owned(), context: context.map(str::to_owned) }.to_string()
}

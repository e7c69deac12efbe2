//! A store in memory, which stands for a program's own database.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hullctl::store::{Attempt, Conflict, Holder, Object, Store, Version, key_lock};

#[derive(Default)]
pub struct MemoryStore(Mutex<BTreeMap<String, Object>>);

#[async_trait]
impl Store for MemoryStore {
    fn url(&self) -> &str {
        "memory"
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let mut objects = self.0.lock().unwrap();
        ensure!(objects.get(key).map(|object| &object.version) == expected, Conflict { key: key.to_owned() });
        let version = Version(uuid::Uuid::new_v4().to_string());
        objects.insert(key.to_owned(), Object { bytes: bytes.to_vec(), version: version.clone() });
        Ok(version)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().filter(|key| key.starts_with(folder)).cloned().collect())
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.0.lock().unwrap().remove(key);
        Ok(())
    }

    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt> {
        key_lock::try_lock(self, cluster, holder).await
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        key_lock::holder(self, cluster).await
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        key_lock::break_lock(self, cluster).await
    }
}

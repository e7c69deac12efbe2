//! A store in a local folder: one file for each key.

mod disk;
mod lock;
mod tree;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::tree::Tree;
use super::{Attempt, Holder, Lock, Object, Store, Version, in_context, key};

/// Files are 0600 in 0700 folders, hidden from git. Several processes may use one folder at once.
pub struct FolderStore {
    url: String,
    tree: Arc<Tree>,
}

impl FolderStore {
    /// The folder is made by the first write.
    pub fn new(root: impl AsRef<Path>) -> Self {
        let root = std::path::absolute(&root).unwrap_or_else(|_| root.as_ref().to_owned());
        Self { url: root.display().to_string(), tree: Arc::new(Tree::new(root)) }
    }

    async fn run<T: Send + 'static>(
        &self,
        verb: &str,
        subject: &str,
        work: impl FnOnce(&Arc<Tree>, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tree, owned) = (self.tree.clone(), subject.to_owned());
        let outcome = spawn_blocking(move || work(&tree, &owned)).await?;
        in_context(outcome.map_err(with_remedy), verb, subject, &self.url)
    }
}

#[async_trait]
impl Store for FolderStore {
    fn url(&self) -> &str {
        &self.url
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        key::check(key)?;
        self.run("read", key, |tree, key| tree.get(key)).await
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        key::check(key)?;
        let (bytes, expected) = (bytes.to_vec(), expected.cloned());
        self.run("write", key, move |tree, key| tree.put(key, &bytes, expected.as_ref())).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        key::check_folder(folder)?;
        self.run("list", folder, |tree, folder| tree.list(folder)).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        key::check(key)?;
        self.run("delete", key, |tree, key| tree.delete(key)).await
    }

    async fn get_all(&self, folder: &str) -> Result<BTreeMap<String, Object>> {
        key::check_folder(folder)?;
        self.run("read", folder, |tree, folder| {
            let read = |key: String| tree.get(&key).map(|found| found.map(|object| (key, object))).transpose();
            tree.list(folder)?.into_iter().filter_map(read).collect()
        })
        .await
    }

    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt> {
        key::check_cluster(cluster)?;
        let holder = holder.clone();
        Ok(match self.run("lock", cluster, move |tree, cluster| lock::acquire(tree, cluster, &holder)).await? {
            Ok(held) => Attempt::Acquired(watched(held)),
            Err(other) => Attempt::Held(other),
        })
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        key::check_cluster(cluster)?;
        self.run("read the lock of", cluster, |tree, cluster| lock::holder(tree, cluster)).await
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        key::check_cluster(cluster)?;
        self.run("unlock", cluster, |tree, cluster| lock::clear(tree, cluster)).await
    }
}

fn watched(held: lock::Held) -> Lock {
    let held = Arc::new(held);
    let lost = CancellationToken::new();
    let (weak, alarm) = (Arc::downgrade(&held), lost.clone());
    let watcher = AbortOnDropHandle::new(tokio::spawn(async move {
        while weak.upgrade().is_some_and(|held| held.is_intact()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        alarm.cancel();
    }));
    let (took_over, weak) = (held.previous.clone(), Arc::downgrade(&held));
    let is_held: super::IsHeld =
        Arc::new(move || Box::pin(std::future::ready(Ok(weak.upgrade().is_some_and(|held| held.is_intact())))));
    let release = Box::pin(async move {
        watcher.abort();
        let _aborted = watcher.await;
        Ok(spawn_blocking(move || drop(held)).await?)
    });
    Lock { took_over, lost, is_held, release }
}

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    let remedy = match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => "the disk is full; free some space",
        Some(ErrorKind::ReadOnlyFilesystem) => "the folder is read-only; mount it for writing",
        Some(ErrorKind::PermissionDenied) => "the folder is read-only or another user's; check its owner and mode",
        Some(ErrorKind::NotADirectory) => "a file is where a folder should be; check the store's path",
        _ => return error,
    };
    error.context(remedy)
}

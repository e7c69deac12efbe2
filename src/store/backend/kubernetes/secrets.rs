//! Reads and writes values in the order that keeps them whole; `layout` has the format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectList, ObjectMeta};
use tokio::task::spawn_blocking;

use super::layout::{self, PIECE_SIZE};
use super::namespace::{Namespace, ask};
use crate::gzip;
use crate::store::backend::{Conflict, Object, Version};

const PAGE_SIZE: u32 = 1000;
const PARALLEL_REQUESTS: usize = 4;
/// How often a step starts over because the head changed under it.
const ROUNDS: usize = 20;

pub struct Secrets(pub Namespace);

impl Secrets {
    pub async fn get(&self, key: &str) -> Result<Option<Object>> {
        self.assemble(key, self.head(key).await?).await
    }

    pub async fn get_all(&self, folder: &str) -> Result<BTreeMap<String, Object>> {
        let api = &self.0.api::<Secret>();
        let heads = self.pages(&layout::folder_label(folder), |page| async move { api.list(&page).await }).await?;
        let mut objects = BTreeMap::new();
        for head in heads {
            let Some(key) = layout::key_of(&head.metadata) else { continue };
            let object = self.assemble(&key, Some(head)).await.with_context(|| format!("can't read {key}"))?;
            objects.extend(object.map(|object| (key, object)));
        }
        Ok(objects)
    }

    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let heads = self.select(&layout::folder_label(folder)).await?;
        let mut keys: Vec<String> = heads.iter().filter_map(layout::key_of).collect();
        keys.sort();
        Ok(keys)
    }

    pub async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let bytes = bytes.to_vec();
        let packed = spawn_blocking(move || gzip::compress(&bytes)).await??;
        let mut may_have_chunks = packed.len() > PIECE_SIZE;
        let outcome = self.swap(key, &packed, expected, &mut may_have_chunks).await;
        if may_have_chunks && outcome.as_ref().map_or_else(|error| error.is::<Conflict>(), |_| true) {
            // The write's outcome stands, and the next one sweeps again.
            let _ = self.sweep(key).await.inspect_err(|error| tracing::debug!("chunks of {key} remain: {error:#}"));
        }
        outcome
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        for _ in 0..ROUNDS {
            // An absent head may be that of a deletion which was cut short before its chunks.
            let Some(head) = self.head(key).await? else { return self.sweep(key).await };
            if self.0.delete::<Secret>(&head.metadata).await? {
                return if layout::chunks_of(&head).is_some() { self.sweep(key).await } else { Ok(()) };
            }
        }
        bail!("another run keeps writing it")
    }

    async fn head(&self, key: &str) -> Result<Option<Secret>> {
        self.0.get(&layout::head_name(key)).await
    }

    async fn swap(
        &self,
        key: &str,
        packed: &[u8],
        expected: Option<&Version>,
        may_have_chunks: &mut bool,
    ) -> Result<Version> {
        let mut last_try = None;
        for _ in 0..ROUNDS {
            let old = self.head(key).await?;
            let announced = old.as_ref().and_then(layout::chunks_of).is_some();
            *may_have_chunks |= announced;
            match old.as_ref().and_then(|old| layout::version_of(&old.metadata)) {
                // The client repeated a request that had arrived.
                Some(current) if Some(&current) == last_try.as_ref() => return Ok(current),
                current => ensure!(current.as_ref() == expected, Conflict { key: key.to_owned() }),
            }
            if packed.len() > PIECE_SIZE && !announced {
                // Whatever becomes of this write, later ones now know to look for its chunks.
                self.0.save(&layout::announcing_chunks(key, old)).await?;
                continue;
            }
            let write = Version(uuid::Uuid::new_v4().simple().to_string());
            if self.write(key, &write, packed, old.as_ref()).await? {
                return Ok(write);
            }
            last_try = Some(write);
        }
        bail!("something else keeps changing its Secret")
    }

    /// False if the head is no longer `old`.
    async fn write(&self, key: &str, write: &Version, packed: &[u8], old: Option<&Secret>) -> Result<bool> {
        let pieces: Vec<&[u8]> = packed.chunks(PIECE_SIZE).collect();
        let announced = old.filter(|old| layout::chunks_of(old).is_some());
        if let Some(old) = announced {
            let pieces = &pieces;
            // A name that is taken can only be the same request, repeated.
            let upload = |index| async move {
                self.0.save(&layout::chunk(key, write, index, pieces[index], old)).await.map(drop)
            };
            stream::iter(1..pieces.len()).map(upload).buffer_unordered(PARALLEL_REQUESTS).try_collect::<()>().await?;
        }
        let head = layout::head(key, write, pieces[0], announced.map(|_| pieces.len() - 1), old);
        Ok(self.0.save(&head).await?.is_some())
    }

    async fn assemble(&self, key: &str, mut head: Option<Secret>) -> Result<Option<Object>> {
        for _ in 0..ROUNDS {
            let Some((version, found)) = head.and_then(|head| Some((layout::version_of(&head.metadata)?, head))) else {
                return Ok(None);
            };
            if let Some(packed) = self.pieces(key, &version, found).await? {
                let bytes = spawn_blocking(move || gzip::decompress(&packed)).await??;
                return Ok(Some(Object { bytes, version }));
            }
            // A newer write sweeps the chunks of the one being read.
            head = self.head(key).await?;
            let current = head.as_ref().and_then(|head| layout::version_of(&head.metadata));
            ensure!(current != Some(version), "its content is damaged: a Secret with a part of it was deleted");
        }
        bail!("another run rewrites it faster than it can be read")
    }

    /// `None` if a chunk is missing.
    async fn pieces(&self, key: &str, write: &Version, head: Secret) -> Result<Option<Vec<u8>>> {
        let download = |index| async move { self.0.get::<Secret>(&layout::chunk_name(key, write, index)).await };
        let mut chunks =
            stream::iter(1..=layout::chunks_of(&head).unwrap_or(0)).map(download).buffered(PARALLEL_REQUESTS);
        let mut packed = layout::piece_of(head);
        while let Some(chunk) = chunks.try_next().await? {
            let Some(chunk) = chunk else { return Ok(None) };
            packed.append(&mut layout::piece_of(chunk));
        }
        Ok(Some(packed))
    }

    async fn sweep(&self, key: &str) -> Result<()> {
        let chunks = self.select(&layout::chunk_selector(key)).await?;
        if chunks.is_empty() {
            return Ok(());
        }
        let head =
            ask(self.0.api::<Secret>().get_metadata_opt(&layout::head_name(key))).await?.map(|head| head.metadata);
        for orphan in chunks.iter().filter(|chunk| layout::is_orphan(chunk, head.as_ref())) {
            self.0.delete::<Secret>(orphan).await?;
        }
        Ok(())
    }

    async fn select(&self, labels: &str) -> Result<Vec<ObjectMeta>> {
        let api = &self.0.api::<Secret>();
        let found = self.pages(labels, |page| async move { api.list_metadata(&page).await }).await?;
        Ok(found.into_iter().map(|secret| secret.metadata).collect())
    }

    async fn pages<T: Clone, F>(&self, labels: &str, fetch: impl Fn(ListParams) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = kube::Result<ObjectList<T>>>,
    {
        let mut params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        let mut items = Vec::new();
        loop {
            let page = ask(fetch(params.clone())).await?;
            items.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        if items.is_empty() {
            self.0.ensure_exists().await?;
        }
        Ok(items)
    }
}

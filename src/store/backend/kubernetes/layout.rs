//! How keys are laid out in Secrets.
//!
//! Each key has one Secret, its *head*, which holds the first piece of the gzipped value. Further pieces are *chunks*:
//! Secrets that belong to one write and never change. They are made first, so replacing the head switches the whole value.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use crate::files::digest;
use crate::store::backend::{Version, key};

/// A Secret's data may take up 1 MiB.
pub const PIECE_SIZE: usize = 1000 * 1024;

const DATA: &str = "data";
const KEY: &str = "hullctl/key";
/// The write that a head or chunk belongs to. A head without one only reserves its name, and the key is absent.
const WRITE: &str = "hullctl/write";
/// How many chunks a head has. Present, if only as 0, on every head for which chunks may exist.
const CHUNKS: &str = "hullctl/chunks";
/// The resource version of the head that a chunk's write is to replace.
const REPLACES: &str = "hullctl/replaces";
const CHUNK_OF: &str = "hullctl/chunk-of";

/// Readable, and unique through the digest: names allow fewer characters than keys.
pub fn head_name(key: &str) -> String {
    let readable: String = key.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    format!("hullctl-{}-{}", readable.to_ascii_lowercase(), short_digest(key))
}

pub fn chunk_name(key: &str, write: &Version, index: usize) -> String {
    format!("{}-{}-{index}", head_name(key), write.0)
}

/// A head has this label for each folder above its key, so that one request finds a folder's keys and no others.
pub fn folder_label(folder: &str) -> String {
    format!("hullctl/in-{}", short_digest(folder))
}

pub fn chunk_selector(key: &str) -> String {
    format!("{CHUNK_OF}={}", short_digest(key))
}

/// `chunks` is `None` for a key that never had any. Saving the result replaces exactly `old`.
pub fn head(key: &str, write: &Version, piece: &[u8], chunks: Option<usize>, old: Option<&Secret>) -> Secret {
    let mut head = secret(key, head_name(key), piece);
    head.metadata.resource_version = old.and_then(|old| old.metadata.resource_version.clone());
    let folders = key.match_indices('/').map(|(end, _)| (folder_label(&key[..=end]), String::new()));
    head.metadata.labels.get_or_insert_default().extend(folders);
    annotate(&mut head, WRITE, &write.0);
    if let Some(count) = chunks {
        annotate(&mut head, CHUNKS, &count.to_string());
    }
    head
}

/// The same value, or the same absence, in a head that says that chunks may exist.
pub fn announcing_chunks(key: &str, old: Option<Secret>) -> Secret {
    let mut head = old.unwrap_or_else(|| secret(key, head_name(key), &[]));
    annotate(&mut head, CHUNKS, "0");
    head
}

pub fn chunk(key: &str, write: &Version, index: usize, piece: &[u8], old: &Secret) -> Secret {
    let mut chunk = secret(key, chunk_name(key, write, index), piece);
    chunk.metadata.labels.get_or_insert_default().insert(CHUNK_OF.into(), short_digest(key));
    annotate(&mut chunk, WRITE, &write.0);
    annotate(&mut chunk, REPLACES, old.metadata.resource_version.as_deref().unwrap_or_default());
    chunk
}

/// Whether a chunk is neither part of the value nor of a write that can still succeed. `head` was read after `chunk`.
pub fn is_orphan(chunk: &ObjectMeta, head: Option<&ObjectMeta>) -> bool {
    head.is_none_or(|head| {
        version_of(chunk) != version_of(head) && annotation(chunk, REPLACES) != head.resource_version.as_deref()
    })
}

pub fn key_of(head: &ObjectMeta) -> Option<String> {
    annotation(head, KEY).filter(|key| head.name == Some(head_name(key))).map(str::to_owned)
}

pub fn version_of(meta: &ObjectMeta) -> Option<Version> {
    annotation(meta, WRITE).map(|write| Version(write.to_owned()))
}

pub fn chunks_of(head: &Secret) -> Option<usize> {
    annotation(&head.metadata, CHUNKS)?.parse().ok()
}

pub fn piece_of(secret: Secret) -> Vec<u8> {
    secret.data.and_then(|mut data| data.remove(DATA)).unwrap_or_default().0
}

pub fn labels(cluster: &str) -> BTreeMap<String, String> {
    [("app.kubernetes.io/managed-by".into(), "hullctl".into()), ("hullctl/cluster".into(), cluster.into())].into()
}

fn secret(key: &str, name: String, piece: &[u8]) -> Secret {
    let metadata = ObjectMeta { name: Some(name), labels: Some(labels(key::cluster_of(key))), ..Default::default() };
    let data = Some([(DATA.into(), ByteString(piece.to_vec()))].into());
    let mut secret = Secret { metadata, data, type_: Some("hullctl/state".into()), ..Default::default() };
    annotate(&mut secret, KEY, key);
    secret
}

fn annotate(secret: &mut Secret, name: &str, value: &str) {
    secret.metadata.annotations.get_or_insert_default().insert(name.into(), value.into());
}

fn annotation<'a>(meta: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(name).map(String::as_str)
}

fn short_digest(text: &str) -> String {
    digest(text)[..24].to_owned()
}

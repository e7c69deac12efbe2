//! Copying a whole cluster to another store, for a mirror or a move.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;

use super::cipher::Cipher;
use super::envelope::Envelope;
use super::fence::Fence;
use super::layout::{CLUSTER, MARKER, RECORD, STATE, decode};
use super::recipients::warn_of_old_versions;
use super::{Store, Version};
use crate::engine::State;
use crate::error::{Code, OrCode, fail};

/// By key, as this run has last seen them in the copy.
pub(super) type Versions = HashMap<String, Version>;

/// Refuses a `target` in which a copy of the cluster `uuid` would overwrite something that is in use.
pub(super) async fn check_target(target: &dyn Store, prefix: &str, uuid: Option<&str>, cipher: &Cipher) -> Result<()> {
    let url = target.url();
    let Some(found) = envelope_in(target, prefix).await? else { return Ok(()) };
    if found.is_in_use() {
        if target.get(&format!("{prefix}/{MARKER}")).await?.is_none() {
            fail!(
                Refused,
                "{url} is the store of a cluster `{prefix}` in its own right, and won't be overwritten. Name another."
            );
        }
        if found.uuid.as_deref() != uuid {
            fail!(
                Refused,
                "{url} mirrors a cluster `{prefix}` that this store doesn't hold, and won't be overwritten. If the \
                 store was lost, bring the cluster back with `hullctl --state {url} state migrate --to STORE`."
            );
        }
    }
    let may_hold_states = found.is_in_use() || found.uuid.is_none();
    if may_hold_states && found.encryption.is_some_and(|other| !other.is_being_dropped() && !cipher.opens(&other)) {
        fail!(
            Refused,
            "{url} is encrypted with a key that this store doesn't have, so it may be the newer of the two, and won't \
             be overwritten. If it is, bring the cluster back with `hullctl --state {url} state migrate --to STORE`; \
             if not, delete `{prefix}` from it."
        );
    }
    Ok(())
}

pub(super) async fn envelope_in(store: &dyn Store, prefix: &str) -> Result<Option<Envelope>> {
    let (key, url) = (format!("{prefix}/{CLUSTER}"), store.url());
    let found = store.get(&key).await.with_context(|| format!("can't read {url}")).or_code(Code::Store)?;
    found.map(|object| Envelope::decode(&object.bytes, &format!("{key} in {url}"))).transpose()
}

/// Makes `to` a mirror with what `from` holds of a cluster, all of it encrypted as `cipher` says. The cluster's record
/// goes last, so half a copy is no cluster.
pub(super) async fn copy(
    from: &dyn Store,
    to: &dyn Store,
    prefix: &str,
    fence: &Fence,
    cipher: &Cipher,
) -> Result<Versions> {
    overwrite(to, &format!("{prefix}/{MARKER}"), from.url().as_bytes(), fence).await?;
    let (wanted, present, old) = futures::try_join!(keys(from, prefix), keys(to, prefix), envelope_in(to, prefix))?;
    let has_other_keys =
        cipher.is_changing() || old.as_ref().and_then(|old| old.encryption.as_ref()) != cipher.encryption.as_ref();
    let record = format!("{prefix}/{CLUSTER}");
    let never_changes = |key: &str| key.starts_with(&format!("{prefix}/modules/")) && !has_other_keys;
    let (wanted, present, record) = (&wanted, &present, &record);
    let write = |key: String, bytes: Vec<u8>| async move {
        let converted = if has_other_keys && key != *record { cipher.convert(&bytes)? } else { None };
        overwrite(to, &key, &converted.unwrap_or(bytes), fence).await.map(|version| Some((key, version)))
    };
    let keep = |key: String| async move {
        match if has_other_keys && key != *record { to.get(&key).await? } else { None } {
            Some(own) => write(key, own.bytes).await,
            None => Ok(None),
        }
    };
    let copy_one = |key: String| async move {
        // What is damaged or lost in the original may have its last good copy here.
        match from.get(&key).await? {
            Some(object) if present.contains(&key) && is_damaged(&key, &cipher.decrypt(object.bytes.clone())) => {
                keep(key).await
            }
            Some(object) => write(key, object.bytes).await,
            None if key.strip_suffix(STATE).is_some_and(|unit| wanted.contains(&format!("{unit}{RECORD}"))) => {
                keep(key).await
            }
            // A store that has lost them may need them back.
            None if !key.starts_with(&format!("{prefix}/units/")) => keep(key).await,
            None => {
                fence.check().await?;
                to.delete(&key).await.map(|()| None)
            }
        }
    };
    // A mirror that can be read has to stay so, and the record has both the old keys and the new.
    if cipher.is_changing() && old.as_ref().is_some_and(Envelope::is_in_use) {
        copy_one(record.clone()).await?;
    }
    let differing = wanted
        .union(present)
        .filter(|key| *key != record && !(never_changes(key) && wanted.contains(*key) && present.contains(*key)));
    let differing: Vec<_> = differing.cloned().collect();
    let copied: Vec<_> = futures::stream::iter(differing).map(copy_one).buffer_unordered(16).try_collect().await?;
    let last = copy_one(record.clone()).await?;
    if has_other_keys && !present.is_empty() && cipher.keyring.is_some() && !cipher.is_dropping {
        warn_of_old_versions(to, prefix).await?;
    }
    Ok(copied.into_iter().chain([last]).flatten().collect())
}

fn is_damaged(key: &str, bytes: &[u8]) -> bool {
    if key.ends_with(STATE) { State::parse(bytes).is_err() } else { decode::<IgnoredAny>(bytes).is_err() }
}

/// A cluster's keys, without the marker.
pub(super) async fn keys(store: &dyn Store, prefix: &str) -> Result<BTreeSet<String>> {
    let marker = format!("{prefix}/{MARKER}");
    Ok(store.list(&format!("{prefix}/")).await?.into_iter().filter(|key| *key != marker).collect())
}

/// The lock is checked between the read and the conditional write, so no later holder's write is ever replaced.
pub(super) async fn overwrite(store: &dyn Store, key: &str, bytes: &[u8], fence: &Fence) -> Result<Version> {
    match store.get(key).await? {
        Some(found) if found.bytes == bytes => Ok(found.version),
        found => {
            fence.check().await?;
            store.put(key, bytes, found.map(|object| object.version).as_ref()).await
        }
    }
}

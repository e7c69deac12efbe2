//! A change of recipients that is cut off at each of its writes in turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hullctl::encryption::Recipients;
use hullctl::store::{Attempt, FolderStore, Holder, Ledger, LockedLedger, Object, Store, Version};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use super::keys::{Key, RECORD, ledger, opened, stored};
use crate::ledger::locked;
use crate::old_states::store_of_format_1;
use crate::store_backends::bed::Bed;

const KILLED: &str = "the run has been killed";

/// A store as a run sees it that dies after so many writes, to this store and to others.
struct Mortal(Arc<dyn Store>, Arc<Mutex<usize>>);

impl Mortal {
    /// Held during the write, so that none is on its way when the run dies.
    async fn spend(&self) -> Result<MutexGuard<'_, usize>> {
        let mut left = self.1.lock().await;
        *left = left.checked_sub(1).ok_or_else(|| anyhow::anyhow!(KILLED))?;
        Ok(left)
    }
}

#[async_trait]
impl Store for Mortal {
    fn url(&self) -> &str {
        self.0.url()
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        self.0.get(key).await
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let _writing = self.spend().await?;
        self.0.put(key, bytes, expected).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.0.list(folder).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let _writing = self.spend().await?;
        self.0.delete(key).await
    }

    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt> {
        self.0.clone().try_lock(cluster, holder).await
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        self.0.holder(cluster).await
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        self.0.break_lock(cluster).await
    }
}

/// What a converge does about `wanted`, with a store and a mirror. Says whether it got by with so many `writes`.
pub async fn change(stores: &[Arc<dyn Store>; 2], keys: &[&Key], wanted: &Recipients, writes: usize) -> bool {
    let left = Arc::new(Mutex::new(writes));
    let [store, mirror] = stores.clone().map(|store| Arc::new(Mortal(store, left.clone())) as Arc<dyn Store>);
    let work = async |ledger: LockedLedger| {
        ledger.prepare_to_write().await?;
        ledger.set_recipients(wanted, ledger.record().as_ref()).await?;
        ledger.catch_up_mirrors().await
    };
    let result = locked(&ledger(&store, &[mirror], keys), work).await;
    result.inspect_err(|error| assert!(format!("{error:#}").contains(KILLED), "{error:#}")).is_ok()
}

/// All that commands read.
async fn content(ledger: Arc<Ledger>) -> Value {
    ledger.load().await.unwrap();
    ledger.check_readable().unwrap();
    let mut all = vec![json!(ledger.record()), json!(ledger.history("demo-master-0").await.unwrap())];
    for unit in ledger.units().values() {
        let module = ledger.module(&unit.record.as_ref().unwrap().inputs.module).await.unwrap();
        all.push(json!([unit.state, unit.record, module]));
    }
    json!(all)
}

fn parsed(files: BTreeMap<String, Vec<u8>>) -> BTreeMap<String, Value> {
    // The record is written anew, with the keys that later releases have added.
    let others = files.into_iter().filter(|(name, _)| name != RECORD);
    others.map(|(name, bytes)| (name, serde_json::from_slice(&bytes).unwrap())).collect()
}

async fn a_kill_at_any_write_loses_nothing_and_the_next_run_finishes(bed: Bed) {
    let fixture = store_of_format_1();
    let stores = [bed.open(), Arc::new(FolderStore::new(bed.dir.path().join("mirror")))];
    for (name, bytes) in stored(&FolderStore::new(fixture.path("store"))).await {
        stores[0].put(&name, &bytes, None).await.unwrap();
    }
    let (old, new, none) = (&Key::new(), &Key::new(), Recipients::new());
    assert!(change(&stores, &[], &none, usize::MAX).await);
    stores[1].put("demo/history/only-in-the-mirror/1.json", br#"{"state": "canary"}"#, None).await.unwrap();
    let whole = content(ledger(&stores[0], &[], &[])).await;
    let files = [parsed(stored(&*stores[0]).await), parsed(stored(&*stores[1]).await)];

    // On, to another key, and off again, which is where the next round starts.
    for writes in 0.. {
        let mut was_killed = false;
        for (keys, key) in [(&[old][..], Some(old)), (&[old, new], Some(new)), (&[new], None)] {
            let wanted = key.map(Key::recipients).unwrap_or_default();
            if !change(&stores, keys, &wanted, writes).await {
                was_killed = true;
                for store in &stores {
                    assert_eq!(content(ledger(store, &[], keys)).await, whole, "{} after {writes}", store.url());
                }
                assert!(change(&stores, keys, &wanted, usize::MAX).await);
            }
            for (store, files) in stores.iter().zip(&files) {
                let now = match key {
                    Some(key) => opened(&**store, key, &keys[..keys.len() - 1]).await,
                    None => stored(&**store).await,
                };
                assert_eq!(serde_json::from_slice::<Value>(&now[RECORD]).unwrap()["format"], 1);
                assert_eq!(parsed(now), *files, "{} after {writes}", store.url());
            }
        }
        if !was_killed {
            assert!(writes > files[0].len() + files[1].len());
            break;
        }
    }
}

#[tokio::test]
async fn in_a_folder() {
    a_kill_at_any_write_loses_nothing_and_the_next_run_finishes(Bed::folder()).await;
}

#[tokio::test]
#[ignore = "needs moto"]
async fn in_s3() {
    a_kill_at_any_write_loses_nothing_and_the_next_run_finishes(Bed::s3()).await;
}

#[tokio::test]
#[ignore = "needs an API server"]
async fn in_kubernetes() {
    a_kill_at_any_write_loses_nothing_and_the_next_run_finishes(Bed::kubernetes().await).await;
}

//! hullctl inside another program, which brings its own store and state saver, checks, and converges those very plans.
//!
//!     cargo run --example embed

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hullctl::config::{Cluster, ClusterText};
use hullctl::engine::State;
use hullctl::operation::{self, Options, Report, Session};
use hullctl::runner::StateSaver;
use hullctl::store::{Attempt, Conflict, Holder, Object, Store, Version, key_lock};

/// Stands for the program's own database.
#[derive(Default)]
struct MemoryStore(Mutex<BTreeMap<String, Object>>);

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

struct Audit;

#[async_trait]
impl StateSaver for Audit {
    async fn save(&self, unit: &str, state: &State) -> Result<()> {
        println!("  saved {unit}: serial {}, {} resources", state.serial(), state.instances().len());
        Ok(())
    }
}

fn cluster(workers: u32) -> Result<Cluster> {
    let file = serde_json::json!({
        "apiVersion": "hullctl/v1", "kind": "Cluster", "prefix": "embedded", "provider": "local",
        "masterNodeGroup": {"replicas": 1}, "nodeGroups": [{"name": "worker", "replicas": workers}],
    });
    ClusterText { text: file.to_string(), name: "the example".to_owned(), dir: std::env::current_dir()? }.cluster()
}

fn show(command: &str, report: &Report) -> Result<()> {
    println!("{command}: {:?}", report.status);
    report.error.clone().map_or(Ok(()), |error| Err(error.into()))
}

#[tokio::main]
async fn main() -> Result<()> {
    hullctl::enable_provider_host();
    let mut session = Session::new(Arc::new(MemoryStore::default()), Vec::new(), "embedded")?;
    session.savers.push(Arc::new(Audit));
    let approved = Options { yes: true, ..Options::default() };
    show("bootstrap", &operation::bootstrap(&session, &cluster(1)?, &approved).await)?;

    let grown = cluster(2)?;
    let checked = operation::check(&session, &grown, &Options::default()).await;
    show("check", &checked.report)?;
    for (unit, plan) in &checked.plans {
        plan.proposal
            .changes
            .iter()
            .for_each(|(change, class)| println!("  {unit}: {} {} ({class:?})", change.action, change.address));
    }
    show("converge", &operation::converge_checked(&session, &grown, &approved, checked).await)?;
    show("check", &operation::check(&session, &grown, &Options::default()).await.report)?;
    show("destroy", &operation::destroy(&session, &approved).await)
}

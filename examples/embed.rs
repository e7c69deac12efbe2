//! hullctl inside another program, which brings its own store and state saver, checks, and converges those very plans.
//!
//!     cargo run --example embed

#[path = "embed/memory_store.rs"]
mod memory_store;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hullctl::config::{Cluster, ClusterText};
use hullctl::engine::State;
use hullctl::operation::{self, Options, Report, Session};
use hullctl::runner::StateSaver;
use memory_store::MemoryStore;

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

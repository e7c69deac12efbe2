//! Takes a cluster through its whole life with the library, and prints the seconds that each step took.
//! `scripts/bench-commands` runs it. It creates the first file's cluster, converges to the second, and destroys it.
//!
//!     cargo run --release --example timed -- examples/local.yaml examples/local.yaml

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use hullctl::config::{Cluster, ClusterText};
use hullctl::operation::{self, Options, Report, Session, nodes_in_order};

/// Each step begins from the file, as a command does.
async fn open(file: &Path) -> Result<(Session, Cluster)> {
    let cluster = ClusterText::read(file)?.cluster()?;
    let session = Session { engine: std::env::var("HULLCTL_ENGINE").ok(), ..Session::open(&cluster.address).await? };
    Ok((session, cluster))
}

async fn time(name: &str, file: &Path, step: impl AsyncFnOnce(&Session, &Cluster) -> Report) -> Result<()> {
    let started = Instant::now();
    let (session, cluster) = open(file).await?;
    let report = step(&session, &cluster).await;
    ensure!(report.exit_code() == 0, "{name} did not end in sync: {}", serde_json::to_string(&report)?);
    println!("{:.2}\t{name}", started.elapsed().as_secs_f64());
    Ok(())
}

async fn read_outputs(session: &Session, cluster: &Cluster) -> Report {
    let read = async {
        session.ledger.load().await?;
        let outputs: Vec<_> = nodes_in_order(&session.ledger).iter().map(|(.., unit)| unit.outputs(false)).collect();
        ensure!(outputs.len() as u32 == cluster.groups.iter().map(|group| group.replicas).sum::<u32>());
        Ok(Report::default())
    };
    read.await.unwrap_or_else(Report::of_error)
}

#[tokio::main]
async fn main() -> Result<()> {
    hullctl::enable_provider_host();
    let [first, second] = &std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>()[..] else {
        bail!("usage: timed CLUSTER_FILE CHANGED_CLUSTER_FILE");
    };
    let yes = &Options { yes: true, ..Options::default() };
    let converge = async |session: &_, cluster: &_| operation::converge(session, cluster, yes).await;
    time("bootstrap", first, async |session, cluster| operation::bootstrap(session, cluster, yes).await).await?;
    time("check", first, async |session, cluster| operation::check(session, cluster, yes).await.report).await?;
    time("converge, nothing to do", first, converge).await?;
    time("converge to the second file", second, converge).await?;
    time("outputs", second, read_outputs).await?;
    time("destroy", second, async |session, _| operation::destroy(session, yes).await).await
}

//! The hook that the `kubernetes` section turns on: cordon, drain, wait for Ready, and keep to `nodeTemplate`.
//!
//! It needs get, list, patch and delete on Nodes, list on Pods, create on `pods/eviction`, and get on the Leases
//! in `kube-node-lease`.

mod change;
mod connection;
mod drain;
mod nodes;
mod template;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::change::Kubelet;
pub(crate) use self::connection::ApiSource;
use self::connection::KubeconfigFile;
use self::nodes::Nodes;
pub(crate) use self::template::drift as template_drift;
use super::hook::{Hook, HookNode, NodeAction, Readiness};

/// A survey asks about every node at once, and each request in flight is a connection.
const READS_AT_ONCE: usize = 16;

pub struct KubernetesHook {
    source: Arc<dyn ApiSource>,
    reads: Arc<Semaphore>,
    /// hullctl has installed the cluster, and one listing tells a check of all its Nodes.
    is_installed: bool,
    timeout: Duration,
}

impl KubernetesHook {
    /// Connects on first use, and again whenever the kubeconfig changes. `timeout` bounds a drain.
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>, timeout: Duration) -> Self {
        Self { is_installed: false, ..Self::of_installed(Arc::new(KubeconfigFile::new(kubeconfig, context)), timeout) }
    }

    pub(crate) fn of_installed(source: Arc<dyn ApiSource>, timeout: Duration) -> Self {
        Self { source, reads: Arc::new(Semaphore::new(READS_AT_ONCE)), is_installed: true, timeout }
    }

    async fn nodes(&self) -> Result<Nodes> {
        Ok(Nodes::new(self.source.client().await?, self.reads.clone()))
    }

    /// A machine that vanished may have left its Node behind.
    async fn mark_left_over(&self, node: &HookNode) -> Result<()> {
        let nodes = self.nodes().await?;
        for found in nodes.of_unit(node).await? {
            nodes.edit(&found, |found| change::begin(found, node)).await?;
        }
        Ok(())
    }

    async fn vacate(&self, node: &HookNode, stop: &CancellationToken) -> Result<()> {
        let nodes = self.nodes().await?;
        let found = nodes.of_unit(node).await?;
        if found.is_empty() {
            return missing(node, node.never_ready);
        }
        let drained = async {
            for found in &found {
                nodes.edit(found, |found| change::begin_cordoned(found, node)).await?;
                let drained = stop.run_until_cancelled(drain::drain(&nodes, found, self.timeout)).await;
                drained.context("the drain was stopped")??;
            }
            Ok(())
        };
        let result = drained.await;
        if result.is_err()
            && let Err(error) = release(&nodes, node, change::end).await
        {
            warn!("{error:#}");
        }
        result
    }

    async fn finish(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        let nodes = self.nodes().await?;
        match (action, applied) {
            (NodeAction::Update, false) => release(&nodes, node, change::end).await,
            (_, false) => release(&nodes, node, change::suspend).await,
            (NodeAction::Delete, true) => {
                for found in nodes.of_unit(node).await? {
                    nodes.remove(&found, None).await?;
                }
                Ok(())
            }
            (_, true) => {
                // The roll may have been abandoned before the new kubelet was heard from.
                let settled = settle(&nodes, node, action).await;
                let all_heard = matches!(settled, Ok(None));
                release(&nodes, node, if all_heard { change::end } else { change::uncordon }).await?;
                settled.map(drop)
            }
        }
    }

    async fn survey(&self, node: &HookNode) -> Result<Readiness> {
        let nodes = self.nodes().await?;
        let Some(found) = nodes.get(node.kubernetes_name()).await? else { return Ok(not_registered(node)) };
        if change::is_still_silent(&nodes, &found).await? {
            return Ok(not_heard(&found.name_any()));
        }
        Ok(readiness(&found))
    }
}

#[async_trait]
impl Hook for KubernetesHook {
    async fn before(&self, node: &HookNode, action: NodeAction, stop: &CancellationToken) -> Result<()> {
        match action {
            NodeAction::Create if self.is_installed && node.outputs.is_empty() => Ok(()),
            NodeAction::Create => {
                let marked = stop.run_until_cancelled(self.mark_left_over(node)).await;
                allow_no_cluster(marked.context("stopped")?)
            }
            _ => self.vacate(node, stop).await.with_context(|| format!("can't drain {}", node.name)),
        }
    }

    fn checks_readiness(&self) -> bool {
        true
    }

    async fn is_ready(&self, node: &HookNode, applied: Option<NodeAction>) -> Result<Readiness> {
        let Some(action) = applied else { return self.survey(node).await };
        let nodes = match self.nodes().await {
            // Another hook may yet fetch the kubeconfig, or add the context to one that exists.
            Err(error) if action == NodeAction::Create || self.source.is_incomplete() => {
                return Ok(Readiness::TooEarly(format!("{error:#}")));
            }
            nodes => nodes?,
        };
        if let Some(silent) = settle(&nodes, node, action).await? {
            return Ok(not_heard(&silent));
        }
        let Some(found) = nodes.get(node.kubernetes_name()).await? else { return Ok(not_registered(node)) };
        nodes.edit(&found, |found| template::apply(found, &node.template)).await?;
        Ok(readiness(&found))
    }

    async fn after(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        if self.is_installed && action == NodeAction::Create && (node.never_ready || !applied) {
            return Ok(());
        }
        let finished = self.finish(node, action, applied).await;
        if action == NodeAction::Create { allow_no_cluster(finished) } else { finished }
    }

    async fn drift(&self, node: &HookNode) -> Result<Vec<String>> {
        if self.is_installed {
            return Ok(Vec::new());
        }
        let found = with_template(&self.nodes().await?, node).await?;
        Ok(found.map(|found| template::drift(&found, &node.template)).unwrap_or_default())
    }

    async fn unready_reason(&self, node: &HookNode) -> Result<Option<String>> {
        if self.is_installed {
            return Ok(None);
        }
        Ok(if let Readiness::NotReady(why) = self.survey(node).await? { Some(why) } else { None })
    }

    async fn mend(&self, node: &HookNode) -> Result<()> {
        let nodes = self.nodes().await?;
        let Some(found) = with_template(&nodes, node).await? else { return Ok(()) };
        nodes.edit(&found, |found| template::apply(found, &node.template)).await
    }
}

/// Removes the Nodes of a machine that is gone, and names one whose kubelet has not been heard since the apply.
async fn settle(nodes: &Nodes, node: &HookNode, action: NodeAction) -> Result<Option<String>> {
    let machine_is_new = matches!(action, NodeAction::Create | NodeAction::Replace);
    let mut silent = None;
    for found in nodes.of_unit(node).await? {
        let name = found.name_any();
        let settled = match change::listen(nodes, &found).await? {
            Kubelet::Heard => true,
            // The version fails the removal if a kubelet adopts the Node meanwhile: it would not register again.
            Kubelet::Gone if machine_is_new => nodes.remove(&found, found.resource_version()).await?,
            Kubelet::Gone | Kubelet::Silent => !machine_is_new && name != node.kubernetes_name(),
        };
        if !settled {
            silent = Some(name);
        }
    }
    Ok(silent)
}

async fn release(nodes: &Nodes, node: &HookNode, edit: fn(&mut Node)) -> Result<()> {
    node.lock.confirm().await?;
    let released = async {
        for found in nodes.of_unit(node).await? {
            nodes.edit(&found, edit).await?;
        }
        anyhow::Ok(())
    };
    let name = node.kubernetes_name();
    released.await.with_context(|| format!("Node {name} may still be cordoned; run `kubectl uncordon {name}`"))
}

async fn with_template(nodes: &Nodes, node: &HookNode) -> Result<Option<Node>> {
    let found = nodes.get(node.kubernetes_name()).await?;
    if found.is_none() {
        let harmless = node.never_ready || node.template == Default::default();
        missing(node, harmless).with_context(|| format!("can't compare {} with its nodeTemplate", node.name))?;
    }
    Ok(found)
}

fn missing(node: &HookNode, harmless: bool) -> Result<()> {
    let message = format!("the cluster has no Node named {}", node.kubernetes_name());
    if harmless {
        warn!(unit = node.name, "{}: {message}", node.name);
        return Ok(());
    }
    bail!(
        "{message}. If this machine's Node has another name, give it in the template's `node_name` output; \
         if it has none, go on with --skip-hooks"
    )
}

/// While the first master is being made there is no API to ask. One that refuses us is another matter.
fn allow_no_cluster(result: Result<()>) -> Result<()> {
    result.or_else(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.is_forbidden() => Err(error),
        _ => {
            info!("Kubernetes can't be asked yet: {error:#}");
            Ok(())
        }
    })
}

pub(crate) fn readiness(found: &Node) -> Readiness {
    let name = found.name_any();
    match nodes::ready_condition(found) {
        _ if found.metadata.deletion_timestamp.is_some() => {
            Readiness::NotReady(format!("Node {name} is being deleted"))
        }
        Some(ready) if ready.status == "True" => Readiness::Ready,
        Some(ready) => {
            let why = ready.message.as_ref().or(ready.reason.as_ref()).unwrap_or(&ready.status);
            Readiness::NotReady(format!("Node {name} is not Ready: {why}"))
        }
        None => Readiness::NotReady(format!("Node {name} has not reported its status")),
    }
}

fn not_registered(node: &HookNode) -> Readiness {
    let name = node.kubernetes_name();
    Readiness::NotReady(format!("no Node named {name} has registered (the `node_name` output sets that name)"))
}

fn not_heard(name: &str) -> Readiness {
    Readiness::NotReady(format!("the kubelet of Node {name} has not been heard from since the change"))
}

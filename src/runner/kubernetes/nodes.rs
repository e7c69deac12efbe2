//! Reads and writes Nodes without undoing what their kubelets and controllers write at the same time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::files::digest;
use crate::runner::hook::HookNode;

/// Finds a unit's Node during a change, after which the unit's outputs may name another, or none.
pub const UNIT_LABEL: &str = "hullctl/unit";

const EDIT_ATTEMPTS: usize = 10;
const LONGEST_LABEL_VALUE: usize = 63;

#[derive(Clone)]
pub struct Nodes {
    pub client: Client,
    api: Api<Node>,
    reads: Arc<Semaphore>,
}

impl Nodes {
    pub fn new(client: Client, reads: Arc<Semaphore>) -> Self {
        Self { api: Api::all(client.clone()), client, reads }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Node>> {
        self.read(|| self.api.get_opt(name)).await.with_context(|| format!("can't read Node {name} from Kubernetes"))
    }

    /// The Node that the unit's outputs name, and any that an earlier machine of the unit has left.
    pub async fn of_unit(&self, node: &HookNode) -> Result<Vec<Node>> {
        let named = self.get(node.kubernetes_name()).await?;
        let selector = ListParams::default().labels(&format!("{UNIT_LABEL}={}", unit_label(node)));
        let labelled = self.read(|| self.api.list(&selector)).await.context("can't list Nodes")?;
        let others = labelled.into_iter().filter(|found| found.name_any() != node.kubernetes_name());
        Ok(named.into_iter().chain(others).collect())
    }

    pub async fn lease(&self, name: &str) -> Result<Option<LeaseSpec>> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let lease = self.read(|| leases.get_opt(name)).await;
        Ok(lease.with_context(|| format!("can't read the Lease of Node {name}"))?.and_then(|lease| lease.spec))
    }

    /// Changes labels, annotations, taints or the cordon. A Node that has gone meanwhile needs no change.
    pub async fn edit(&self, node: &Node, change: impl Fn(&mut Node)) -> Result<()> {
        let name = node.name_any();
        let mut current = node.clone();
        for _ in 0..EDIT_ATTEMPTS {
            let mut wanted = current.clone();
            change(&mut wanted);
            if editable(&wanted) == editable(&current) {
                return Ok(());
            }
            match self.api.patch(&name, &PatchParams::default(), &merge_patch(&current, &wanted)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
                result => return result.map(drop).with_context(|| format!("can't change Node {name}")),
            }
            match self.get(&name).await? {
                Some(newer) if newer.uid() == node.uid() => current = newer,
                _ => return Ok(()),
            }
        }
        bail!("can't change Node {name}: something else keeps changing it")
    }

    /// False if the name now belongs to another Node, or the Node is no longer at `resource_version`.
    pub async fn remove(&self, node: &Node, resource_version: Option<String>) -> Result<bool> {
        let name = node.name_any();
        let only_this = DeleteParams::default().preconditions(Preconditions { uid: node.uid(), resource_version });
        match self.api.delete_opt(&name, &only_this).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            result => result.map(|_| true).with_context(|| format!("can't remove Node {name}")),
        }
    }

    async fn read<T, F: Future<Output = kube::Result<T>>>(&self, request: impl FnMut() -> F) -> kube::Result<T> {
        let _permit = self.reads.acquire().await;
        let is_busy = |error: &kube::Error| matches!(error, kube::Error::Api(status) if is_temporary(status.code));
        request.retry(ExponentialBuilder::new().with_min_delay(Duration::from_millis(250))).when(is_busy).await
    }
}

pub fn is_temporary(code: u16) -> bool {
    code == 429 || code >= 500
}

pub fn unit_label(node: &HookNode) -> String {
    if node.name.len() <= LONGEST_LABEL_VALUE { node.name.clone() } else { digest(&node.name)[..32].to_owned() }
}

pub fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

fn editable(node: &Node) -> impl PartialEq {
    let spec = node.spec.clone().unwrap_or_default();
    (node.labels(), node.annotations(), spec.taints.unwrap_or_default(), spec.unschedulable.unwrap_or_default())
}

/// A patch, since writing the whole Node would drop the fields that a newer Kubernetes has.
fn merge_patch(current: &Node, wanted: &Node) -> Patch<Value> {
    let spec = wanted.spec.clone().unwrap_or_default();
    Patch::Merge(json!({
        "metadata": {
            "resourceVersion": current.resource_version(),
            "labels": map_patch(current.labels(), wanted.labels()),
            "annotations": map_patch(current.annotations(), wanted.annotations()),
        },
        "spec": {"taints": spec.taints, "unschedulable": spec.unschedulable},
    }))
}

fn map_patch(current: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> Value {
    let keys = current.keys().chain(wanted.keys()).filter(|key| current.get(*key) != wanted.get(*key));
    keys.map(|key| (key.clone(), json!(wanted.get(key)))).collect()
}

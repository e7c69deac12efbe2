//! What happens around a change to a machine.

use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::config::NodeTemplate;
use crate::engine::Change;
use crate::error::Coded;
use crate::store::LockedLedger;
pub use crate::store::NodeAction;

/// A node as hooks see it.
#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct HookNode {
    /// The unit's name, such as `demo-worker-0`.
    pub name: String,
    /// The name of its group.
    pub group: String,
    /// `master` or `static`.
    pub role: String,
    /// The number at the end of its name.
    pub index: u32,
    /// `None` in a cluster without zones.
    pub zone: Option<String>,
    /// The outputs that are not sensitive. Empty until the node exists.
    pub outputs: Map<String, Value>,
    /// The labels, annotations and taints that its Kubernetes Node must carry.
    #[serde(skip)]
    pub template: NodeTemplate,
    /// The machine was made or changed, or its deletion began, and it has not been seen ready since. It may then
    /// have no Kubernetes Node.
    #[serde(skip)]
    pub never_ready: bool,
    /// Only its kubelet is restarted, and its machine runs on.
    #[serde(skip)]
    pub keeps_running: bool,
    /// Tells whether this run still holds the cluster's lock.
    #[serde(skip)]
    pub lock: LockCheck,
}

/// Tells whether the run that calls a hook still holds the cluster's lock. The default one always says yes.
#[derive(Clone, Default)]
pub struct LockCheck(pub(super) Option<LockedLedger>);

impl LockCheck {
    /// It is called before each of a hook's methods. A hook that waits, and then undoes its work, calls it again:
    /// another run may have taken the node over meanwhile.
    pub async fn confirm(&self) -> Result<(), Coded> {
        match &self.0 {
            Some(ledger) => ledger.confirm().await,
            None => Ok(()),
        }
    }
}

impl HookNode {
    /// The name of this machine's Kubernetes Node.
    pub fn kubernetes_name(&self) -> &str {
        self.outputs.get("node_name").and_then(Value::as_str).unwrap_or(&self.name)
    }
}

/// A hook's answer on whether a node is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is, as far as this hook can tell.
    Ready,
    /// With the reason, which the operator sees if the wait runs out.
    NotReady(String),
    /// The hook can't ask yet, because it needs something that another hook's `after` may still bring.
    TooEarly(String),
}

/// Runs around each change that makes, disrupts or deletes a machine; harmless updates run no hooks.
///
/// The order is `before`, the apply, `install` and `is_ready` until it holds (not for a deletion), `after`. A run may die between
/// any two, and the next run, on any computer, then makes the remaining calls. So a hook keeps nothing in memory
/// that a later call needs, and every call may be repeated.
#[async_trait]
pub trait Hook: Send + Sync {
    /// An error leaves the node untouched. This hook's `after` is then not called, so it undoes its own work first,
    /// as it does when `stop` is cancelled.
    async fn before(&self, _node: &HookNode, _action: NodeAction, _stop: &CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Sets up a machine that has been made, changed or started. An error fails the node at once.
    async fn install(&self, _node: &HookNode, _stop: &CancellationToken) -> Result<()> {
        Ok(())
    }

    /// What `install` would do to a machine that stays as it is: create its `kubernetes_node`, or update its `kubelet`,
    /// for which the node is taken out of service. Alters nothing.
    async fn changes(&self, _node: &HookNode) -> Vec<Change> {
        Vec::new()
    }

    /// Whether `is_ready` tells anything about a node's health.
    fn checks_readiness(&self) -> bool {
        false
    }

    /// Asks once. `applied` is the change that has just succeeded on this node, and the call is then repeated,
    /// through errors too, until the node is ready. With `None` it is a survey before another change, which must
    /// alter nothing, and in which an error stops the roll.
    async fn is_ready(&self, _node: &HookNode, _applied: Option<NodeAction>) -> Result<Readiness> {
        Ok(Readiness::Ready)
    }

    /// Also runs when the apply failed or was stopped. `applied` says whether the apply succeeded, and then
    /// the node's `never_ready` whether the wait for it failed.
    async fn after(&self, _node: &HookNode, _action: NodeAction, _applied: bool) -> Result<()> {
        Ok(())
    }

    /// What differs from the node's template, as names such as `labels.tier`. Alters nothing.
    async fn drift(&self, _node: &HookNode) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Why the node is not ready, for a check to show. Only for a hook that can tell cheaply. Alters nothing.
    async fn unready_reason(&self, _node: &HookNode) -> Result<Option<String>> {
        Ok(None)
    }

    /// Removes what `drift` reports, without disturbing the machine.
    async fn mend(&self, _node: &HookNode) -> Result<()> {
        Ok(())
    }
}

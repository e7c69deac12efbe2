//! What a change in progress keeps on the Node, so that any later run can finish it.
//!
//! A Node says Ready for most of a minute after its machine has stopped. So its status counts only once its kubelet
//! has been heard after the apply. The action alone doesn't tell whether the machine is gone: a resumed replacement
//! may find the new one already running.

use anyhow::Result;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::nodes::{Nodes, UNIT_LABEL, ready_condition, unit_label};
use crate::runner::hook::HookNode;

/// Present if the cordon is ours, and not the operator's.
const CORDONED: &str = "hullctl/cordoned";
const CHANGE: &str = "hullctl/change";
const USUAL_LEASE_SECONDS: i32 = 40;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    /// The boot ID, machine ID and system UUID before the change.
    machine: [String; 3],
    /// The last signs of life at our first look after the apply.
    after_apply: Option<Pulse>,
}

/// The kubelet's times are compared only with themselves, since its clock need not agree with ours.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pulse {
    heartbeat: Option<i64>,
    lease_renewal: Option<i64>,
    looked_at: i64,
}

pub enum Kubelet {
    /// The Node's status is from after the change.
    Heard,
    Silent,
    /// Silent for longer than a running kubelet ever is.
    Gone,
}

pub fn begin(node: &mut Node, unit: &HookNode) {
    node.labels_mut().insert(UNIT_LABEL.into(), unit_label(unit));
    Change { machine: machine(node), after_apply: None }.write(node);
}

pub fn begin_cordoned(node: &mut Node, unit: &HookNode) {
    begin(node, unit);
    if node.spec.get_or_insert_default().unschedulable.replace(true) != Some(true) {
        node.annotations_mut().insert(CORDONED.into(), "true".into());
    }
}

pub fn uncordon(node: &mut Node) {
    if node.annotations_mut().remove(CORDONED).is_some() {
        node.spec.get_or_insert_default().unschedulable = None;
    }
}

/// Keeps the label: a failed apply may have taken the machine, and with it the output that names this Node.
pub fn suspend(node: &mut Node) {
    uncordon(node);
    node.annotations_mut().remove(CHANGE);
}

pub fn end(node: &mut Node) {
    suspend(node);
    node.labels_mut().remove(UNIT_LABEL);
}

/// To be called only after the apply has succeeded; the first call notes where the silence begins.
pub async fn listen(nodes: &Nodes, node: &Node) -> Result<Kubelet> {
    let Some(mut change) = Change::pending(node) else { return Ok(Kubelet::Heard) };
    let lease = nodes.lease(&node.name_any()).await?;
    let now = Pulse::of(node, lease.as_ref());
    let Some(first) = &change.after_apply else {
        change.after_apply = Some(now);
        nodes.edit(node, |node| change.write(node)).await?;
        return Ok(Kubelet::Silent);
    };
    if now.follows(first) {
        return Ok(Kubelet::Heard);
    }
    let patience = lease.and_then(|lease| lease.lease_duration_seconds).unwrap_or_else(|| patience_without_lease(node));
    // The node controller says so once the Lease has run out.
    let given_up = ready_condition(node).is_some_and(|ready| ready.status == "Unknown");
    Ok(if given_up || now.looked_at - first.looked_at >= patience.into() { Kubelet::Gone } else { Kubelet::Silent })
}

/// Whether an earlier run applied a change and the kubelet has not been heard since. Alters nothing.
pub async fn is_still_silent(nodes: &Nodes, node: &Node) -> Result<bool> {
    let Some(first) = Change::pending(node).and_then(|change| change.after_apply) else { return Ok(false) };
    let lease = nodes.lease(&node.name_any()).await?;
    Ok(!Pulse::of(node, lease.as_ref()).follows(&first))
}

impl Change {
    /// None once another machine, or another boot, has reported under this Node.
    fn pending(node: &Node) -> Option<Self> {
        let change: Self = serde_json::from_str(node.annotations().get(CHANGE)?).ok()?;
        (change.machine == machine(node)).then_some(change)
    }

    fn write(&self, node: &mut Node) {
        node.annotations_mut().insert(CHANGE.into(), json!(self).to_string());
    }
}

impl Pulse {
    fn of(node: &Node, lease: Option<&LeaseSpec>) -> Self {
        let heartbeat = ready_condition(node).and_then(|ready| ready.last_heartbeat_time.as_ref());
        Self {
            heartbeat: heartbeat.map(|time| time.0.as_second()),
            lease_renewal: lease.and_then(|lease| lease.renew_time.as_ref()).map(|time| time.0.as_microsecond()),
            looked_at: Timestamp::now().as_second(),
        }
    }

    fn follows(&self, earlier: &Self) -> bool {
        let moved = |now: Option<i64>, then| now.is_some() && now != then;
        moved(self.heartbeat, earlier.heartbeat) || moved(self.lease_renewal, earlier.lease_renewal)
    }
}

/// A kubelet takes its Lease some seconds after it registers. A Node that no kubelet registered has none to wait for.
fn patience_without_lease(node: &Node) -> i32 {
    let endpoints = node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref());
    let kubelet = endpoints.and_then(|endpoints| endpoints.kubelet_endpoint.as_ref());
    if kubelet.is_some_and(|kubelet| kubelet.port != 0) { USUAL_LEASE_SECONDS } else { 0 }
}

fn machine(node: &Node) -> [String; 3] {
    let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
    [info.boot_id, info.machine_id, info.system_uuid]
}

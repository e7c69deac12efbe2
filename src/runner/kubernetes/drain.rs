//! Empties a cordoned Node through the eviction API, like
//! `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, EvictParams, ListParams, Preconditions};
use kube::core::Status;
use kube::{Api, ResourceExt};
use tracing::{debug, warn};

use super::nodes::{Nodes, is_temporary, ready_condition};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Ready,
    /// The kubelet reports, but may be unable to stop a Pod.
    Unready,
    /// No kubelet will ever confirm that a Pod has stopped.
    Dead,
}

struct Drain<'a> {
    nodes: &'a Nodes,
    name: String,
    /// The uids that were running at first. A Pod that tolerates the cordon would otherwise come back for ever.
    targets: BTreeSet<String>,
    /// Why each Pod is still waited for.
    obstacles: BTreeMap<String, Obstacle>,
    warned: BTreeSet<String>,
    health: Health,
}

enum Obstacle {
    Refused(String),
    Terminating,
}

pub async fn drain(nodes: &Nodes, node: &Node, timeout: Duration) -> Result<()> {
    let mut drain = Drain {
        nodes,
        name: node.name_any(),
        targets: BTreeSet::new(),
        obstacles: BTreeMap::new(),
        warned: BTreeSet::new(),
        health: health(Some(node)),
    };
    let pods: Vec<_> = drain.pods().await?.into_iter().filter(must_leave).collect();
    for pod in pods.iter().filter(|pod| controller(pod).is_none() && !has_finished(pod)) {
        warn!("evicting Pod {}, which no controller will make again", full_name(pod));
    }
    drain.targets = pods.iter().filter(|pod| !has_finished(pod)).filter_map(Pod::uid).collect();
    // One whole round comes before the clock, so that a timeout always has a Pod to name.
    drain.evict_all(&pods).await?;
    match tokio::time::timeout(timeout, drain.until_empty()).await {
        Ok(result) => result,
        Err(_) => drain.give_up(timeout),
    }
}

impl Drain<'_> {
    async fn until_empty(&mut self) -> Result<()> {
        while !self.obstacles.is_empty() {
            tokio::time::sleep(PAUSE).await;
            // The API may falter while Pods that it depends on are moving.
            match tokio::try_join!(self.nodes.get(&self.name), self.pods()) {
                Ok((node, mut pods)) => {
                    self.health = health(node.as_ref());
                    pods.retain(|pod| self.is_target(pod));
                    self.evict_all(&pods).await?;
                }
                Err(error) => debug!("{error:#}"),
            }
        }
        Ok(())
    }

    fn is_target(&self, pod: &Pod) -> bool {
        pod.uid().is_some_and(|uid| self.targets.contains(&uid))
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        let here = ListParams::default().fields(&format!("spec.nodeName={}", self.name));
        let pods = Api::<Pod>::all(self.nodes.client.clone()).list(&here).await;
        Ok(pods.with_context(|| format!("can't list the Pods on Node {}", self.name))?.items)
    }

    async fn evict_all(&mut self, pods: &[Pod]) -> Result<()> {
        let mut obstacles = BTreeMap::new();
        for pod in pods {
            let obstacle = self.evict(pod).await?;
            let blocks = self.blocks(pod, &obstacle);
            let name = full_name(pod);
            if let Obstacle::Refused(why) = &obstacle
                && self.warned.insert(name.clone())
            {
                let next = if blocks { "waiting" } else { "going on, since the Pod serves nothing" };
                warn!("draining Node {}: Pod {name} can't be evicted: {why}; {next}", self.name);
            }
            if blocks {
                obstacles.insert(name, obstacle);
            }
        }
        self.obstacles = obstacles;
        Ok(())
    }

    async fn evict(&self, pod: &Pod) -> Result<Obstacle> {
        if pod.metadata.deletion_timestamp.is_some() {
            return Ok(Obstacle::Terminating);
        }
        let only_this = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        let eviction = EvictParams { delete_options: Some(only_this), ..EvictParams::default() };
        let pods = Api::<Pod>::namespaced(self.nodes.client.clone(), &pod.namespace().unwrap_or_default());
        match pods.evict(&pod.name_any(), &eviction).await {
            Ok(_) => Ok(Obstacle::Terminating),
            Err(kube::Error::Api(status)) if is_leaving_anyway(&status) => Ok(Obstacle::Terminating),
            Err(kube::Error::Api(status)) if is_temporary(status.code) || status.is_conflict() => {
                Ok(Obstacle::Refused(reason(&status)))
            }
            Err(kube::Error::Api(status)) => bail!("can't evict Pod {}: {}", full_name(pod), status.message),
            Err(error) => Ok(Obstacle::Refused(error.to_string())),
        }
    }

    /// An unready node may always be replaced, so only what may still be serving holds it up.
    fn blocks(&self, pod: &Pod, obstacle: &Obstacle) -> bool {
        match (self.health, obstacle) {
            _ if !self.is_target(pod) => false,
            (Health::Ready, _) => true,
            (Health::Dead, _) => false,
            (Health::Unready, Obstacle::Refused(_)) => is_ready(pod),
            (Health::Unready, Obstacle::Terminating) => {
                pod.metadata.deletion_timestamp.as_ref().is_none_or(|grace_ends| grace_ends.0 > Timestamp::now())
            }
        }
    }

    fn give_up(&self, timeout: Duration) -> Result<()> {
        let describe = |(pod, obstacle): (&String, &Obstacle)| match obstacle {
            Obstacle::Refused(why) => Some(format!("\n  Pod {pod} can't be evicted: {why}")),
            Obstacle::Terminating => (self.health == Health::Ready).then(|| format!("\n  Pod {pod} has not stopped")),
        };
        let list: String = self.obstacles.iter().filter_map(describe).collect();
        if list.is_empty() {
            return Ok(());
        }
        let timeout = humantime::format_duration(timeout);
        bail!("Node {} is not empty after {timeout}:{list}\nLet these Pods go, or raise hooks.timeout", self.name)
    }
}

fn health(node: Option<&Node>) -> Health {
    match node.and_then(ready_condition).map(|ready| ready.status.as_str()) {
        Some("True") => Health::Ready,
        Some("False") => Health::Unready,
        _ => Health::Dead,
    }
}

fn must_leave(pod: &Pod) -> bool {
    let is_mirror = pod.annotations().contains_key("kubernetes.io/config.mirror");
    !is_mirror && (controller(pod) != Some("DaemonSet") || has_finished(pod))
}

fn controller(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| owner.kind.as_str())
}

fn has_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn is_leaving_anyway(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.is_not_found() || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// Only the cause names the budget.
fn reason(status: &Status) -> String {
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(&status.message, |cause| &cause.message).clone()
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

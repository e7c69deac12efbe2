//! The Pod network and `manifests`: what differs from the cluster, and applying it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Installer;
use super::objects::{Objects, is_rejection, name_of};
use crate::config::{KubernetesSpec, yaml_documents};
use crate::engine::{Action, Change, PlanValue};
use crate::error::{Code, OrCode};
use crate::files::digest;
use crate::schedule::{Class, KUBERNETES};
use crate::store::{KubernetesRecord, ObjectName};

const FLANNEL_REGISTRY: &str = "ghcr.io";
const OBJECTS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct ManifestPlan {
    /// By object. One that has left the manifests is deleted.
    changes: BTreeMap<ObjectName, Change>,
}

impl ManifestPlan {
    pub fn changes(&self) -> impl Iterator<Item = (Change, Class)> {
        let class =
            |change: &Change| if change.action == Action::Delete { Class::Destructive } else { Class::Harmless };
        self.changes.values().map(move |change| (change.clone(), class(change)))
    }
}

fn network(spec: &KubernetesSpec) -> Vec<Value> {
    let is_mirrored = spec.image_repository != KubernetesSpec::DEFAULT_REPOSITORY;
    let text = include_str!("flannel.yaml")
        .replace("__REGISTRY__", if is_mirrored { &spec.image_repository } else { FLANNEL_REGISTRY })
        .replace("__POD_CIDR__", &spec.pod_cidr.to_string());
    if spec.has_flannel { yaml_documents(&text).expect("the manifest is valid") } else { Vec::new() }
}

pub(super) fn network_images(spec: &KubernetesSpec) -> Vec<String> {
    let pods = network(spec).into_iter().map(|mut object| object["spec"]["template"]["spec"].take());
    let containers = pods.flat_map(|pod| ["initContainers", "containers"].map(|key| pod[key].as_array().cloned()));
    let mut images: Vec<_> =
        containers.flatten().flatten().filter_map(|one| Some(one["image"].as_str()?.to_owned())).collect();
    images.sort();
    images.dedup();
    images
}

impl Installer {
    /// In the order in which they are applied. One of the operator's takes the place of hullctl's own of that name.
    fn wanted_objects(&self) -> Vec<Value> {
        // CoreDNS's Pods must not leave a node together, unless there is no other.
        let dns_budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "coredns", "namespace": "kube-system"},
            "spec": {
                "maxUnavailable": if self.dns_nodes > 1 { json!(1) } else { json!("100%") },
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": {"k8s-app": "kube-dns"}},
            },
        });
        let mut objects = network(&self.spec);
        objects.push(dns_budget);
        objects.retain(|own| !self.spec.manifests.iter().any(|given| name_of(given) == name_of(own)));
        objects.extend(self.spec.manifests.iter().cloned());
        objects.sort_by_key(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
        objects
    }

    pub(super) async fn plan_manifests(&self) -> Result<ManifestPlan> {
        let (objects, wanted) = (&Objects::new(self.access.api().await?), self.wanted_objects());
        let names: Vec<_> = wanted.iter().map(name_of).collect();
        let recorded = self.ledger().kubernetes()?;
        let dropped = recorded.manifests.iter().filter(|old| !names.iter().any(|name| is_same_object(name, old)));
        let each =
            wanted.iter().map(|object| (name_of(object), Some(object))).chain(dropped.map(|name| (name.clone(), None)));
        let each = each.map(|(name, object)| async move {
            let (before, after) =
                objects.preview(&name, object).await.with_context(|| format!("can't read {}", address(&name)))?;
            anyhow::Ok(self.change(&name, before, after).map(|change| (name, change)))
        });
        let changes: Vec<_> =
            futures::stream::iter(each.collect::<Vec<_>>()).buffer_unordered(OBJECTS_AT_ONCE).try_collect().await?;
        Ok(ManifestPlan { changes: changes.into_iter().flatten().collect() })
    }

    /// A side is null where the object is not there.
    fn change(&self, name: &ObjectName, before: Value, after: Value) -> Option<Change> {
        let action = match (&before, &after) {
            _ if before == after => return None,
            (Value::Null, _) => Action::Create,
            (_, Value::Null) => Action::Delete,
            _ => Action::Update,
        };
        let conceal = |(key, value): (&String, &Value)| match name.kind == "Secret" && key != "type" {
            true => (key.clone(), PlanValue::Sensitive(digest(json!([self.access.keys.ssh_seed, value]).to_string()))),
            false => (key.clone(), value.into()),
        };
        let side = |object: &Value| {
            object.as_object().map_or(PlanValue::NULL, |own| PlanValue::Map(own.iter().map(conceal).collect()))
        };
        let (old, new) = (side(&before), side(&after));
        let keys =
            old.keys_with(&new).into_iter().filter(|key| action == Action::Update && before[*key] != after[*key]);
        let plain = Change::plain(address(name), action, keys.map(|key| key.to_owned()).collect());
        Some(Change { before: old, after: new, identity: digest(json!(name).to_string()), ..plain })
    }

    /// Tries each object once. The first error is returned at the end.
    pub(super) async fn apply_what_can_be(&self) -> Result<()> {
        self.apply_objects(&Mutex::new(self.wanted_objects())).await
    }

    /// Leaves in `due` those that failed.
    async fn apply_objects(&self, due: &Mutex<Vec<Value>>) -> Result<()> {
        let (objects, mut outcome) = (Objects::new(self.access.api().await?), Ok(()));
        let left = due.lock().expect("no holder panics").clone();
        // Recorded first, so that none can be there unknown.
        self.lock()?.edit_kubernetes(|record| record.manifests.extend(left.iter().map(name_of))).await?;
        self.lock()?.confirm().await?;
        for object in left {
            match objects.apply(&object).await {
                Ok(()) => due.lock().expect("no holder panics").retain(|other| *other != object),
                Err(error) => {
                    outcome = outcome.and(Err(error.context(format!("can't apply {}", address(&name_of(&object))))))
                }
            }
        }
        outcome
    }

    /// Makes the planned changes; or applies every object, in a cluster that `is_new`.
    pub async fn apply_manifests(&self, is_new: bool) -> Result<()> {
        let (planned, wanted) = (&self.observe().await.manifests.changes, self.wanted_objects());
        let due = wanted.iter().filter(|object| is_new || planned.contains_key(&name_of(object)));
        let due = &Mutex::new(due.cloned().collect());
        if is_new || !planned.is_empty() {
            self.progress(KUBERNETES, "applying the manifests");
            // A definition takes a moment to be served, and a webhook's Pods to start.
            let attempt = || async move {
                match self.apply_objects(due).await {
                    Err(error) if !is_rejection(&error) => Err(error),
                    settled => Ok(settled),
                }
            };
            self.poll("the manifests to be accepted", attempt).await?.or_code(Code::ConfigurationProblem)?;
        }
        for (name, _) in planned.iter().filter(|(_, change)| change.action == Action::Delete && !is_new) {
            self.lock()?.confirm().await?;
            let deleted = Objects::new(self.access.api().await?).delete(name).await;
            deleted.with_context(|| format!("can't delete {}", address(name))).or_code(Code::Kubernetes)?;
        }
        if let Some(error) = self.observe().await.unreachable().filter(|_| !is_new) {
            let unapplied =
                anyhow::Error::from(error.clone()).context("the manifests have changed, and can't be applied");
            return if self.are_manifests_edited()? { Err(unapplied) } else { Ok(()) };
        }
        let record_them = |record: &mut KubernetesRecord| {
            // What an unfinished bootstrap had applied and has dropped since is deleted by a later converge.
            record.manifests.retain(|_| is_new);
            record.manifests.extend(wanted.iter().map(name_of));
            record.manifests_digest = digest(json!(self.spec.manifests).to_string());
        };
        self.lock()?.edit_kubernetes(record_them).await
    }

    pub(super) fn are_manifests_edited(&self) -> Result<bool> {
        Ok(self.ledger().kubernetes()?.manifests_digest != digest(json!(self.spec.manifests).to_string()))
    }

    pub async fn await_dns(&self) -> Result<()> {
        self.progress(KUBERNETES, "waiting for CoreDNS");
        let is_ready = || async move {
            // It is not there if the operator has turned it off.
            let found =
                Api::<Deployment>::namespaced(self.access.api().await?, "kube-system").get_opt("coredns").await?;
            let is_available =
                found.is_none_or(|found| found.status.is_some_and(|status| status.available_replicas > Some(0)));
            ensure!(is_available, "none of its Pods is ready. `hullctl kubectl -n kube-system get pods` shows more");
            Ok(())
        };
        self.poll("CoreDNS", is_ready).await?;
        self.spread_dns().await.unwrap_or_else(|error| tracing::debug!("{error:#}"));
        Ok(())
    }

    /// Its Pods begin on the first node that is Ready, whose loss would end the cluster's DNS. A new one goes elsewhere.
    async fn spread_dns(&self) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.access.api().await?, "kube-system");
        let found = pods.list(&ListParams::default().labels("k8s-app=kube-dns")).await?.items;
        let node = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        if let [first, second] = &found[..]
            && node(first) == node(second)
            && self.dns_nodes > 1
        {
            // Not one that is alone in being ready: the budget refuses that.
            pods.evict(&second.name_any(), &EvictParams::default()).await?;
        }
        Ok(())
    }
}

/// A new version of its API, or naming its namespace, doesn't make it another object.
fn is_same_object(one: &ObjectName, other: &ObjectName) -> bool {
    let group = |name: &ObjectName| name.api_version.rsplit_once('/').map(|(group, _)| group.to_owned());
    let namespace = |name: &ObjectName| name.namespace.clone().unwrap_or_else(|| "default".to_owned());
    (group(one), &one.kind, namespace(one), &one.name) == (group(other), &other.kind, namespace(other), &other.name)
}

fn address(ObjectName { kind, namespace, name, .. }: &ObjectName) -> String {
    format!("manifest.{kind}/{}{name}", namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default())
}

//! Keeps a Node to its `nodeTemplate`, and leaves alone what others have put on it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::json;

use crate::config::NodeTemplate;

/// The template that was last applied, which tells what is ours to remove.
const APPLIED: &str = "hullctl/template";

pub fn apply(node: &mut Node, template: &NodeTemplate) {
    let applied = node.annotations_mut().remove(APPLIED);
    let applied: NodeTemplate = applied.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    apply_map(node.labels_mut(), &applied.labels, &template.labels);
    apply_map(node.annotations_mut(), &applied.annotations, &template.annotations);
    apply_taints(node.spec.get_or_insert_default().taints.get_or_insert_default(), &applied, template);
    if *template != NodeTemplate::default() {
        node.annotations_mut().insert(APPLIED.into(), json!(template).to_string());
    }
}

/// The names of what `apply` would change.
pub fn drift(node: &Node, template: &NodeTemplate) -> Vec<String> {
    let mut wanted = node.clone();
    apply(&mut wanted, template);
    let (found, wanted) = (entries(node), entries(&wanted));
    let names: BTreeSet<_> = found.symmetric_difference(&wanted).map(|(name, _)| name.clone()).collect();
    names.into_iter().collect()
}

fn entries(node: &Node) -> BTreeSet<(String, String)> {
    let labels = node.labels().iter().map(|(key, value)| (format!("labels.{key}"), value.clone()));
    let annotations = node.annotations().iter().filter(|(key, _)| *key != APPLIED);
    let annotations = annotations.map(|(key, value)| (format!("annotations.{key}"), value.clone()));
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let taints = taints.map(|taint| (format!("taints.{}", taint.key), format!("{}:{}", value(taint), taint.effect)));
    labels.chain(annotations).chain(taints).collect()
}

fn apply_map(
    map: &mut BTreeMap<String, String>,
    applied: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
) {
    map.retain(|key, value| applied.get(key) != Some(value));
    map.extend(wanted.clone());
}

/// Kubernetes knows a taint by its key and effect. One that is already right keeps its place and its time.
fn apply_taints(taints: &mut Vec<Taint>, applied: &NodeTemplate, template: &NodeTemplate) {
    let (applied, wanted) = (taints_of(applied), taints_of(template));
    let same_place = |a: &Taint, b: &Taint| a.key == b.key && a.effect == b.effect;
    let is_among =
        |taint: &Taint, list: &[Taint]| list.iter().any(|t| same_place(t, taint) && value(t) == value(taint));
    taints.retain(|taint| is_among(taint, &wanted) || !is_among(taint, &applied));
    for taint in wanted {
        if !is_among(&taint, taints) {
            taints.retain(|other| !same_place(other, &taint));
            taints.push(taint);
        }
    }
}

fn taints_of(template: &NodeTemplate) -> Vec<Taint> {
    let taints = template.taints.iter().map(|taint| Taint {
        key: taint.key.clone(),
        value: Some(taint.value.clone()),
        effect: format!("{:?}", taint.effect),
        time_added: None,
    });
    taints.collect()
}

fn value(taint: &Taint) -> &str {
    taint.value.as_deref().unwrap_or_default()
}

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::Document;
use super::problem::child;
use super::words::{LONGEST_NAME, is_dns_label};

const LONGEST_PREFIX: usize = 253;
const NAME_RULE: &str = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

/// What a group's Kubernetes Nodes must carry. Needs the `kubernetes` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeTemplate {
    /// Labels that each Node gets.
    pub labels: BTreeMap<String, String>,
    /// Annotations that each Node gets.
    pub annotations: BTreeMap<String, String>,
    /// Taints that each Node gets.
    pub taints: Vec<Taint>,
}

/// A taint of a Kubernetes Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// The key that a toleration must match.
    pub key: String,
    /// Its value, which may be empty.
    #[serde(default)]
    pub value: String,
    /// What it does to Pods that don't tolerate it.
    pub effect: TaintEffect,
}

/// One of Kubernetes' three effects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would turn the schema's `enum` into a `oneOf`")]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Notes what Kubernetes would refuse, which a roll would otherwise learn only after it has replaced a machine.
pub(super) fn check(document: &mut Document, pointer: &str) {
    let template = document.value.pointer(pointer).cloned().unwrap_or_default();
    let entries = |section| template[section].as_object().into_iter().flatten();
    let mut note = |pointer: String, key: &str, value: &Value| {
        if !is_key(key) {
            document.add(pointer, format!("Kubernetes takes no key `{key}`. After any `dns.name/` come {NAME_RULE}."));
        } else if let Some(value) = value.as_str().filter(|value| !value.is_empty() && !is_name(value)) {
            document.add(pointer, format!("Kubernetes takes no value `{value}`. Give {NAME_RULE}."));
        }
    };
    entries("labels").for_each(|(key, value)| note(child(&format!("{pointer}/labels"), key), key, value));
    for (key, _) in entries("annotations") {
        note(child(&format!("{pointer}/annotations"), key), &key.to_lowercase(), &Value::Null);
    }
    let taints = template["taints"].as_array().into_iter().flatten().enumerate();
    let taints =
        taints.filter_map(|(index, taint)| Some((format!("{pointer}/taints/{index}"), taint["key"].as_str()?, taint)));
    taints.clone().for_each(|(pointer, key, taint)| note(pointer, key, &taint["value"]));
    let mut seen = HashSet::new();
    for (pointer, key, _) in
        taints.filter(|(_, key, taint)| taint["effect"].is_string() && !seen.insert((*key, &taint["effect"])))
    {
        document.add(pointer, format!("a Node has only one taint `{key}` with this effect. Keep one of the two."));
    }
}

fn is_key(key: &str) -> bool {
    let Some((prefix, name)) = key.split_once('/') else { return is_name(key) };
    prefix.len() <= LONGEST_PREFIX && prefix.split('.').all(is_dns_label) && is_name(name)
}

fn is_name(text: &str) -> bool {
    let is_alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= LONGEST_NAME
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|letter| is_alphanumeric(letter) || "-_.".contains(letter))
}

//! What a plan would do, read from `show -json` and freed of every sensitive value.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HIDDEN, Redactor};
use crate::files::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    Forget,
    Move,
    Import,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub address: String,
    pub resource_type: String,
    pub action: Action,
    /// For an update, what differs; for a replacement, what forces it.
    pub attributes: Vec<Attribute>,
    /// The resource was changed or deleted outside hullctl.
    pub drifted: bool,
    /// What is deleted is the remnant of a failed creation or replacement.
    pub remnant: bool,
    /// The old object may live on when the new one is there.
    pub creates_first: bool,
    /// A digest of which object is deleted. It may be empty in the plan of a new unit, as may `values`.
    pub identity: String,
    /// A digest of the planned values that are known and not sensitive.
    pub values: String,
}

/// A top-level attribute of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// Only where the values are short, known and not sensitive.
    pub detail: Option<Detail>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    /// The attribute, or the one key within it that differs.
    pub path: String,
    pub before: String,
    pub after: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub resources: Vec<Change>,
    /// The outputs whose value changes or can't be known yet.
    pub outputs: Vec<String>,
    /// Addresses in the state that the cloud no longer has.
    pub vanished: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    resource_changes: Vec<ResourceChange>,
    #[serde(default)]
    resource_drift: Vec<ResourceChange>,
    #[serde(default)]
    output_changes: std::collections::BTreeMap<String, Difference>,
}

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    previous_address: Option<String>,
    mode: String,
    r#type: String,
    deposed: Option<String>,
    action_reason: Option<String>,
    change: Difference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Difference {
    actions: Vec<String>,
    before: Value,
    after: Value,
    after_unknown: Value,
    before_sensitive: Value,
    after_sensitive: Value,
    replace_paths: Vec<Vec<Value>>,
    importing: Option<Value>,
}

impl Action {
    pub fn creates(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Change {
    /// A change that touches nothing but the named attributes.
    pub fn plain(address: String, action: Action, attributes: Vec<String>) -> Self {
        Self {
            resource_type: address.split('.').next().unwrap_or_default().to_owned(),
            address,
            action,
            attributes: attributes.into_iter().map(|name| Attribute { name, detail: None }).collect(),
            drifted: false,
            remnant: false,
            creates_first: false,
            identity: String::new(),
            values: String::new(),
        }
    }
}

impl Changes {
    pub(super) fn parse(json: &[u8], redactor: &Redactor) -> Result<Self> {
        // serde's own message could quote a secret.
        let document: Document = serde_json::from_slice(json)
            .map_err(|error| anyhow!("the engine's plan has an unknown shape at byte {}", error.column()))?;
        let drift_of = |address| document.resource_drift.iter().find(|drift| drift.address == address);
        let managed = document.resource_changes.iter().filter(|resource| resource.mode == "managed");
        let changed_outputs = document.output_changes.iter().filter(|(_, output)| output.actions != ["no-op"]);
        let vanished = document.resource_drift.iter().filter(|drift| drift.change.actions == ["delete"]);
        Ok(Self {
            resources: managed.filter_map(|one| one.summarise(drift_of(one.address.as_str()), redactor)).collect(),
            outputs: changed_outputs.map(|(name, _)| name.clone()).collect(),
            vanished: vanished.map(|drift| drift.address.clone()).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.outputs.is_empty()
    }
}

impl ResourceChange {
    fn action(&self) -> Option<Action> {
        let actions: Vec<_> = self.change.actions.iter().map(String::as_str).collect();
        Some(match actions[..] {
            ["no-op"] if self.change.importing.is_some() => Action::Import,
            ["no-op"] if self.previous_address.is_some() => Action::Move,
            ["no-op"] => return None,
            ["create"] => Action::Create,
            ["update"] => Action::Update,
            ["delete"] => Action::Delete,
            ["delete", "create"] | ["create", "delete"] => Action::Replace,
            ["forget"] => Action::Forget,
            _ => Action::Unknown,
        })
    }

    fn summarise(&self, drift: Option<&ResourceChange>, redactor: &Redactor) -> Option<Change> {
        let (action, change) = (self.action()?, &self.change);
        let mut names = match action {
            Action::Update => change.differing(),
            Action::Replace => change.replace_paths.iter().filter_map(|path| path.first()?.as_str()).collect(),
            _ => BTreeSet::new(),
        };
        let mut after = masked(&change.after, &change.after_sensitive);
        if self.r#type == "terraform_data" {
            // A copy of `input` that has lost its sensitivity.
            names.remove("output");
            after.as_object_mut().map(|values| values.remove("output"));
        }
        let identity = match &change.before["id"] {
            Value::Null => masked(&change.before, &change.before_sensitive),
            id => id.clone(),
        };
        Some(Change {
            address: self.address.clone(),
            resource_type: self.r#type.clone(),
            action,
            attributes: names.into_iter().map(|name| change.attribute(name, redactor)).collect(),
            drifted: drift.is_some_and(|drift| drift.change.is_undone_by(change)),
            remnant: self.deposed.is_some() || self.action_reason.as_deref() == Some("replace_because_tainted"),
            creates_first: change.actions == ["create", "delete"] || action == Action::Unknown,
            identity: digest(identity.to_string()),
            values: digest(after.to_string()),
        })
    }
}

impl Difference {
    /// The top-level attributes that change, or may.
    fn differing(&self) -> BTreeSet<&str> {
        let sides = [&self.before, &self.after, &self.after_unknown];
        let names = sides.into_iter().filter_map(Value::as_object).flat_map(|side| side.keys());
        let differs =
            |name: &&String| marks_any(&self.after_unknown[name]) || !same(&self.before[name], &self.after[name]);
        names.filter(differs).map(String::as_str).collect()
    }

    /// Clouds also change what nobody configured. Only drift that the plan answers is worth telling.
    fn is_undone_by(&self, planned: &Difference) -> bool {
        let is_set_back = |name: &&str| planned.after_unknown[name] != true && planned.differing().contains(name);
        self.actions == ["delete"] || !planned.after.is_null() && self.differing().iter().any(is_set_back)
    }

    fn attribute(&self, name: &str, redactor: &Redactor) -> Attribute {
        let masks = [&self.before_sensitive, &self.after_sensitive, &self.after_unknown];
        if masks.iter().any(|mask| **mask == true || marks_any(&mask[name])) {
            return Attribute { name: name.to_owned(), detail: None };
        }
        let (path, before, after) = narrow(name.to_owned(), &self.before[name], &self.after[name]);
        let show = |value: &Value| {
            let text = value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), str::to_owned);
            Some(redactor.redact(&text)).filter(|text| text.len() <= 60 && !text.contains('\n'))
        };
        let detail = show(before).zip(show(after)).map(|(before, after)| Detail { path, before, after });
        Attribute { name: name.to_owned(), detail }
    }
}

/// Goes down into a map for as long as only one of its keys differs.
fn narrow<'a>(path: String, before: &'a Value, after: &'a Value) -> (String, &'a Value, &'a Value) {
    let keys: BTreeSet<_> =
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    match keys.into_iter().filter(|key| before[key] != after[key]).collect::<Vec<_>>()[..] {
        [only] => narrow(format!("{path}.{only}"), &before[only], &after[only]),
        _ => (path, before, after),
    }
}

/// Plugins turn null into an empty collection and back without meaning anything.
fn same(one: &Value, other: &Value) -> bool {
    let is_blank = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    one == other || is_blank(one) && is_blank(other)
}

fn marks_any(mask: &Value) -> bool {
    match mask {
        Value::Array(items) => items.iter().any(marks_any),
        Value::Object(entries) => entries.values().any(marks_any),
        other => *other == true,
    }
}

fn masked(value: &Value, mask: &Value) -> Value {
    match value {
        _ if *mask == true => json!(HIDDEN),
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| masked(item, &mask[index])).collect(),
        Value::Object(entries) => entries.iter().map(|(key, entry)| (key.clone(), masked(entry, &mask[key]))).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(change: Value, drift: Value) -> Change {
        let entry = |change| json!([{"address": "a.b", "mode": "managed", "type": "a", "change": change}]);
        let document = json!({"resource_changes": entry(change), "resource_drift": entry(drift)});
        Changes::parse(document.to_string().as_bytes(), &Redactor::default()).unwrap().resources.remove(0)
    }

    #[test]
    fn an_action_that_we_do_not_know_is_kept() {
        let change = change(json!({"actions": ["forget", "create"]}), json!({}));
        assert_eq!((change.action, change.creates_first), (Action::Unknown, true));
    }

    #[test]
    fn sensitive_values_reach_neither_the_summary_nor_the_digest() {
        let with = |secret| {
            let sides = json!({"actions": ["update"], "before": {"key": "old"}, "after": {"key": secret},
                               "after_sensitive": {"key": true}});
            change(sides, json!({}))
        };
        assert_eq!(with("one"), with("two"));
        assert_eq!(with("one").attributes, [Attribute { name: "key".into(), detail: None }]);
    }

    #[test]
    fn only_drift_that_the_plan_undoes_counts() {
        let update =
            json!({"actions": ["update"], "before": {"size": 1, "tags": {}}, "after": {"size": 2, "tags": {}}});
        let drift = |before| json!({"actions": ["update"], "before": before, "after": {"size": 1, "tags": {}}});
        assert!(!change(update.clone(), drift(json!({"size": 1, "tags": null}))).drifted);
        assert!(change(update, drift(json!({"size": 2, "tags": {}}))).drifted);
    }
}

//! What a plan would do, read from `show -json` and freed of every sensitive value.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::value::{Concealer, marks_any};
use super::{HIDDEN, Instance, PlanValue, Redactor};
use crate::files::digest;

/// No resource can have this type.
const OUTPUT: &str = "output";

/// What a plan does to one resource or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// Makes it.
    Create,
    /// Changes it in place.
    Update,
    /// Deletes it and makes a new one, in either order.
    Replace,
    /// Deletes it.
    Delete,
    /// Takes it out of the state, and leaves it in the cloud.
    Forget,
    /// Gives it another address in the state.
    Move,
    /// Takes an existing object into the state.
    Import,
    /// An action that this version of hullctl doesn't know.
    Unknown,
}

/// One planned change to a resource or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Such as `aws_instance.node`.
    pub address: String,
    /// Such as `aws_instance`.
    pub resource_type: String,
    /// What is done to it.
    pub action: Action,
    /// For an update, what differs; for a replacement, what forces it.
    pub attributes: Vec<Attribute>,
    /// The resource was changed or deleted outside hullctl.
    pub drifted: bool,
    /// Why it changes, where its attributes don't say.
    pub reason: Option<Reason>,
    /// The old object may live on when the new one is there.
    pub creates_first: bool,
    /// A digest of which object is deleted. It may be empty in the plan of a new unit, as may `values`.
    pub identity: String,
    /// A digest of the planned values that are known and not sensitive.
    pub values: String,
    /// The whole object as it is; null for a creation. Unknown in an outline, as is `after`.
    pub before: PlanValue,
    /// The whole object as it will be; null for a deletion.
    pub after: PlanValue,
}

/// Why a change is planned, where its attributes don't tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// The operator has asked for the replacement.
    Requested,
    /// A resource in its `replace_triggered_by` changes.
    Triggered,
    /// Its creation failed half-way.
    Tainted,
    /// It is the old object of a replacement that made the new one first.
    Deposed,
    /// The machine is off, and this starts it.
    Off,
}

/// What an output will be. It holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedOutput {
    /// Null if the output goes.
    pub value: Value,
    /// Has the value's shape, and `true` wherever that is unknown.
    pub unknown: Value,
    /// Whether the value must not be shown.
    pub sensitive: bool,
}

/// A top-level attribute of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attribute {
    /// As the resource's schema has it.
    pub name: String,
    /// Only where the values are short, known and not sensitive.
    pub detail: Option<Detail>,
}

/// One value of an attribute that changes, as text to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detail {
    /// The attribute, or the one key within it that differs.
    pub path: String,
    /// The value as it is.
    pub before: String,
    /// The value as it will be.
    pub after: String,
}

/// All that one plan has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changes {
    /// The changes to resources.
    pub resources: Vec<Change>,
    /// Of the outputs whose value changes or can't be known yet, each at the address `output.NAME`.
    pub outputs: Vec<Change>,
    /// What the state has and the cloud no longer does, under its address in the state and any new one.
    pub vanished: BTreeSet<String>,
    /// By address, what the cloud has now in the attribute that the job asked about.
    pub observed: BTreeMap<String, String>,
    /// The engine's, such as those of a failed `check` block.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    resource_changes: Vec<ResourceChange>,
    #[serde(default)]
    resource_drift: Vec<ResourceChange>,
    #[serde(default)]
    output_changes: BTreeMap<String, Difference>,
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
    #[doc(hidden)]
    pub fn creates(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.address)?;
        let names: Vec<_> = self.attributes.iter().map(|attribute| attribute.name.as_str()).collect();
        if names.is_empty() { Ok(()) } else { write!(f, " ({})", names.join(", ")) }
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
            reason: None,
            creates_first: false,
            identity: String::new(),
            values: String::new(),
            before: PlanValue::Unknown,
            after: PlanValue::Unknown,
        }
    }

    #[doc(hidden)]
    pub fn of_output(name: &str, action: Action) -> Self {
        Self::plain(format!("{OUTPUT}.{name}"), action, Vec::new())
    }

    /// A plan that deletes everything doesn't say what the templates have moved, so the id has to tell.
    pub(crate) fn concerns(&self, object: &Instance) -> bool {
        let has_its_id =
            object.id.is_some() && self.resource_type == object.resource_type && self.identity == object.identity();
        has_its_id || self.address.trim_end_matches("[0]") == object.address.trim_end_matches("[0]")
    }

    pub(crate) fn is_output(&self) -> bool {
        self.resource_type == OUTPUT
    }

    /// What it deletes was left by a creation or a replacement that failed.
    pub(crate) fn clears_a_remnant(&self) -> bool {
        matches!(self.reason, Some(Reason::Tainted | Reason::Deposed))
    }
}

impl Changes {
    /// `key` is for the digests of sensitive values.
    pub(super) fn parse(
        json: &[u8],
        mut redactor: Redactor,
        key: &str,
    ) -> Result<(Self, BTreeMap<String, PlannedOutput>)> {
        // serde's own message could quote a secret.
        let document: Document = serde_json::from_slice(json)
            .map_err(|error| anyhow!("the engine's plan has an unknown shape at byte {}", error.column()))?;
        // A secret that is new in this plan can have lost its mark in another place.
        for change in document.resource_changes.iter().map(|one| &one.change).chain(document.output_changes.values()) {
            add_secrets(&mut redactor, &change.after, &change.after_sensitive);
        }
        let concealer = Concealer { redactor: &redactor, key };
        let drift_of = |address| document.resource_drift.iter().find(|drift| drift.address == address);
        let managed = document.resource_changes.iter().filter(|resource| resource.mode == "managed");
        let changed_outputs = document.output_changes.iter().filter(|(_, output)| output.actions != ["no-op"]);
        let vanished = document.resource_drift.iter().filter(|drift| drift.change.actions == ["delete"]);
        let changes = Self {
            resources: managed.filter_map(|one| one.summarise(drift_of(one.address.as_str()), &concealer)).collect(),
            outputs: changed_outputs.clone().map(|(name, output)| output.of_output(name, &concealer)).collect(),
            vanished: vanished
                .flat_map(|drift| drift.previous_address.iter().chain([&drift.address]))
                .cloned()
                .collect(),
            ..Self::default()
        };
        let planned = changed_outputs.map(|(name, output)| {
            let (value, unknown) = (output.after.clone(), output.after_unknown.clone());
            (name.clone(), PlannedOutput { value, unknown, sensitive: output.after_sensitive == true })
        });
        Ok((changes, planned.collect()))
    }

    /// Whether an apply would change nothing.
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

    fn summarise(&self, drift: Option<&ResourceChange>, concealer: &Concealer) -> Option<Change> {
        let (action, change) = (self.action()?, &self.change);
        let mut names = match action {
            Action::Update => change.differing(),
            Action::Replace => change.replace_paths.iter().filter_map(|path| path.first()?.as_str()).collect(),
            _ => BTreeSet::new(),
        };
        let mut public = masked(&change.after, &change.after_sensitive);
        let (mut before, mut after) = change.sides(concealer);
        if self.r#type == "terraform_data" {
            // A copy of `input` that has lost its sensitivity.
            names.remove("output");
            public.as_object_mut().map(|values| values.remove("output"));
            for side in [&mut before, &mut after] {
                if let PlanValue::Map(values) = side {
                    values.remove("output");
                }
            }
        }
        let identity = match &change.before["id"] {
            Value::Null => masked(&change.before, &change.before_sensitive),
            id => id.clone(),
        };
        Some(Change {
            address: self.address.clone(),
            resource_type: self.r#type.clone(),
            action,
            attributes: names.into_iter().map(|name| change.attribute(name, concealer.redactor)).collect(),
            drifted: drift.is_some_and(|drift| drift.change.is_undone_by(change)),
            reason: self.reason(),
            creates_first: change.actions == ["create", "delete"] || action == Action::Unknown,
            identity: digest(identity.to_string()),
            values: digest(public.to_string()),
            before,
            after,
        })
    }

    fn reason(&self) -> Option<Reason> {
        match self.action_reason.as_deref() {
            _ if self.deposed.is_some() => Some(Reason::Deposed),
            Some("replace_because_tainted") => Some(Reason::Tainted),
            Some("replace_by_request") => Some(Reason::Requested),
            Some("replace_by_triggers") => Some(Reason::Triggered),
            _ => None,
        }
    }
}

impl Difference {
    /// Before and after. What is secret on one side is so on both, or else a change of its mark would tell it.
    fn sides(&self, concealer: &Concealer) -> (PlanValue, PlanValue) {
        let sensitive = either(&self.before_sensitive, &self.after_sensitive);
        let before = concealer.conceal(&self.before, &Value::Null, &sensitive);
        (before, concealer.conceal(&self.after, &self.after_unknown, &sensitive))
    }

    fn of_output(&self, name: &str, concealer: &Concealer) -> Change {
        let (before, after) = self.sides(concealer);
        let action = if self.actions == ["delete"] { Action::Delete } else { Action::Update };
        Change { before, after, ..Change::of_output(name, action) }
    }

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
        if [&self.before[name], &self.after[name]].into_iter().any(|side| has_hidden_part(side, redactor)) {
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

/// Texts don't count: those are redacted.
fn has_hidden_part(value: &Value, redactor: &Redactor) -> bool {
    match value {
        Value::String(_) => false,
        Value::Array(items) => items.iter().any(|item| has_hidden_part(item, redactor)),
        Value::Object(entries) => redactor.hides(value) || entries.values().any(|one| has_hidden_part(one, redactor)),
        other => redactor.hides(other),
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

/// The mask that marks what either of two does.
fn either(one: &Value, other: &Value) -> Value {
    match (one, other) {
        (Value::Array(own), Value::Array(others)) => {
            (0..own.len().max(others.len())).map(|at| either(&one[at], &other[at])).collect()
        }
        (Value::Object(own), Value::Object(others)) => {
            own.keys().chain(others.keys()).map(|key| (key.clone(), either(&one[key], &other[key]))).collect()
        }
        _ if !marks_any(one) => other.clone(),
        _ if !marks_any(other) => one.clone(),
        _ => json!(true),
    }
}

fn add_secrets(redactor: &mut Redactor, value: &Value, mask: &Value) {
    match mask {
        Value::Bool(true) => redactor.add(value),
        Value::Array(masks) => masks.iter().enumerate().for_each(|(at, mask)| add_secrets(redactor, &value[at], mask)),
        Value::Object(masks) => masks.iter().for_each(|(key, mask)| add_secrets(redactor, &value[key], mask)),
        _ => {}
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
        Changes::parse(document.to_string().as_bytes(), Redactor::default(), "key").unwrap().0.resources.remove(0)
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
        assert_eq!((with("one").values, with("one").after.shown()), (with("two").values, json!({"key": HIDDEN})));
        assert_ne!(with("one").after, with("two").after, "the keyed digest tells them apart");
        assert_eq!(with("one").before.shown(), json!({"key": HIDDEN}));
        assert_eq!(with("one").attributes, [Attribute { name: "key".into(), detail: None }]);
    }

    #[test]
    fn a_secret_map_that_has_lost_its_mark_stays_hidden() {
        let secret = json!({"hunter2": "x", "pin": 424242424});
        let sides = json!({"actions": ["update"], "before": {}, "after": {"key": secret, "copy": secret, "pin": 424242424},
                           "after_sensitive": {"key": true}});
        let told = format!("{:?}", change(sides, json!({})));
        assert!(!told.contains("hunter2") && !told.contains("424242424"), "{told}");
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

//! Planning nodes while the base's outputs are about to change.
//!
//! The engine takes no unknown variable. So a node is planned with two guesses at what is unknown: if the plans are
//! the same it doesn't use that, and else what they agree on is known.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Assessment;
use crate::engine::{Action, Change, Changes, Output, PlanValue, PlannedOutput};

pub type Outputs = BTreeMap<String, Output>;

/// What the base's plan means for the nodes.
#[derive(Clone, Default)]
pub struct BaseOutlook {
    pub exists: bool,
    /// `--only` leaves it in.
    pub selected: bool,
    pub changes_outputs: bool,
    /// No resource changes, so an output that is unknown will be so in every plan, as `timestamp()` is.
    pub is_volatile: bool,
    /// The outputs that it will have; or two guesses at them, the likelier first. Empty if they can't be told.
    pub outputs: Vec<Outputs>,
}

/// The outputs against which a node is planned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    #[default]
    Present,
    /// Those that the base will have. If the base is not applied, neither is the node.
    Planned,
    /// It is planned once the base is applied, and shares its fate likewise.
    AfterBase,
    /// It is planned once there is a master for its cloud config to name.
    AfterMaster,
}

impl Basis {
    pub fn follows_base(self) -> bool {
        matches!(self, Self::Planned | Self::AfterBase)
    }
}

impl BaseOutlook {
    /// The outputs that `planned` make of `present`.
    pub fn guesses(present: &Outputs, planned: &BTreeMap<String, PlannedOutput>) -> Vec<Outputs> {
        let with = |is_likely: bool| {
            let mut outputs = present.clone();
            for (name, PlannedOutput { value, unknown, sensitive }) in planned {
                let old = present.get(name).map_or(&Value::Null, |old| &old.value);
                outputs.insert(
                    name.clone(),
                    Output { value: guess(value, unknown, old, is_likely), sensitive: *sensitive },
                );
            }
            // A state has no null output.
            outputs.retain(|_, output| !output.value.is_null());
            outputs
        };
        let mut guesses = vec![with(true), with(false)];
        guesses.dedup();
        guesses
    }

    pub fn basis(&self, node: &Assessment, moves: bool, awaits_master: bool) -> Basis {
        let is_changing = !self.exists || self.changes_outputs;
        match (is_changing, self.selected) {
            // If --only leaves the base as it is, a node that stays in its place can go by the present outputs.
            (true, false) if !self.exists || !node.exists || moves => Basis::AfterBase,
            (true, true) if self.outputs.is_empty() => Basis::AfterBase,
            (true, true) if !node.exists && (awaits_master || !self.exists || self.outputs.len() > 1) => {
                Basis::AfterBase
            }
            (true, true) => Basis::Planned,
            _ if !node.exists && awaits_master => Basis::AfterMaster,
            _ => Basis::Present,
        }
    }
}

/// The likely guess is that an unknown value stays as it is. The other has the same shape, and differs in every part.
fn guess(value: &Value, unknown: &Value, old: &Value, is_likely: bool) -> Value {
    match (unknown, old) {
        (Value::Bool(true), Value::Null) => json!(if is_likely { "known-after-apply" } else { "not-yet-known" }),
        (Value::Bool(true), _) if is_likely => old.clone(),
        (Value::Bool(true), Value::String(text)) => json!(other_text(text)),
        (Value::Bool(true), Value::Bool(flag)) => json!(!flag),
        (Value::Bool(true), Value::Number(number)) => json!(number.as_i64().map_or(1, |number| number ^ 1)),
        (Value::Bool(true), Value::Array(items)) => {
            items.iter().map(|item| guess(item, unknown, item, false)).collect()
        }
        (Value::Bool(true), Value::Object(entries)) => {
            entries.iter().map(|(key, entry)| (key.clone(), guess(entry, unknown, entry, false))).collect()
        }
        (Value::Array(masks), _) => {
            masks.iter().enumerate().map(|(at, mask)| guess(&value[at], mask, &old[at], is_likely)).collect()
        }
        (Value::Object(masks), _) => {
            let keys = value.as_object().into_iter().flat_map(|known| known.keys()).chain(masks.keys());
            keys.map(|key| (key.clone(), guess(&value[key], &unknown[key], &old[key], is_likely))).collect()
        }
        _ => value.clone(),
    }
}

/// With one digit changed, an id, an address or a time still passes a plugin's checks of its form.
fn other_text(text: &str) -> String {
    match text.rfind(|character: char| character.is_ascii_digit()) {
        Some(at) => format!("{}{}{}", &text[..at], char::from(text.as_bytes()[at] ^ 1), &text[at + 1..]),
        None => format!("{text}x"),
    }
}

/// The changes of a node that was planned with both guesses, with what depends on the guess unknown.
pub fn agreed_changes(likely: &Changes, other: &Changes) -> Changes {
    let merged = |likely: &[Change], other: &[Change]| {
        let twin = |among: &[Change], change: &Change| {
            among
                .iter()
                .position(|one| one.address == change.address && one.reason == change.reason || one == change)
                .or_else(|| among.iter().position(|one| one.address == change.address))
        };
        let both = other.iter().map(|change| agreed(change, twin(likely, change).map(|at| &likely[at])));
        let only_likely = likely.iter().filter(|change| twin(other, change).is_none());
        both.chain(only_likely.map(|change| agreed(change, None))).collect()
    };
    Changes {
        resources: merged(&likely.resources, &other.resources),
        outputs: merged(&likely.outputs, &other.outputs),
        ..likely.clone()
    }
}

/// With no `twin`, the other guess leaves the object as it is.
fn agreed(change: &Change, twin: Option<&Change>) -> Change {
    let worse = twin.filter(|twin| change.action == Action::Update && twin.action != Action::Update).unwrap_or(change);
    let after = match twin {
        Some(twin) => change.after.common_with(&twin.after),
        None if change.action == Action::Delete => change.after.clone(),
        None => change.after.common_with(&change.before),
    };
    let mut attributes = worse.attributes.clone();
    let more = twin.iter().filter(|twin| twin.action == worse.action).flat_map(|twin| &twin.attributes);
    attributes.extend(more.filter(|one| !worse.attributes.iter().any(|own| own.name == one.name)).cloned());
    for attribute in attributes.iter_mut().filter(|one| after.get(&one.name).has(|part| *part == PlanValue::Unknown)) {
        attribute.detail = None;
    }
    Change { after, attributes, ..worse.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_keep_what_is_known_and_differ_in_all_else() {
        let output = |value| Output { value, sensitive: false };
        let planned = |value, unknown| PlannedOutput { value, unknown, sensitive: false };
        let present = [("ids", json!({"a": "net-1"})), ("at", json!("12:30:09Z")), ("goes", json!(1))];
        let present = present.map(|(name, value)| (name.to_owned(), output(value))).into();
        let mut changes = BTreeMap::from([("goes".to_owned(), planned(Value::Null, json!(false)))]);
        assert_eq!(BaseOutlook::guesses(&present, &changes).len(), 1);

        changes.insert("ids".into(), planned(json!({"a": "net-1"}), json!({"b": true})));
        changes.insert("at".into(), planned(Value::Null, json!(true)));
        let values =
            |outputs: Outputs| outputs.into_iter().map(|(name, output)| (name, output.value)).collect::<Value>();
        assert_eq!(
            BaseOutlook::guesses(&present, &changes).into_iter().map(values).collect::<Vec<_>>(),
            [
                json!({"at": "12:30:09Z", "ids": {"a": "net-1", "b": "known-after-apply"}}),
                json!({"at": "12:30:08Z", "ids": {"a": "net-1", "b": "not-yet-known"}})
            ]
        );
    }

    #[test]
    fn a_node_is_planned_as_early_as_its_inputs_allow() {
        use Basis::{AfterBase, AfterMaster, Planned, Present};
        for (case, guesses, expected) in [
            ("", 1, Present),
            ("new", 1, Present),
            ("new awaits-master", 1, AfterMaster),
            ("changing", 1, Planned),
            ("changing", 2, Planned),
            ("changing new", 1, Planned),
            ("changing new", 2, AfterBase),
            ("changing new awaits-master", 1, AfterBase),
            ("changing left-out", 2, Present),
            ("changing left-out moves", 1, AfterBase),
            ("changing left-out new", 1, AfterBase),
            ("no-base new", 1, AfterBase),
            ("no-base", 0, AfterBase),
        ] {
            let has = |word| case.split_whitespace().any(|one| one == word);
            let base = BaseOutlook {
                exists: !has("no-base"),
                selected: !has("left-out"),
                changes_outputs: has("changing"),
                is_volatile: false,
                outputs: vec![Outputs::new(); guesses],
            };
            let node = Assessment { exists: !has("new"), ..Assessment::default() };
            assert_eq!(base.basis(&node, has("moves"), has("awaits-master")), expected, "{case}");
        }
    }
}

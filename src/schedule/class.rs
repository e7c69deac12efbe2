//! How much each change can hurt.

use super::{Machine, Refusal};
use crate::config::{Power, Provider};
use crate::engine::{Action, Change, PlanValue, is_among};

/// How much a change can hurt, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// It deletes nothing, and takes no machine out of service.
    Harmless,
    /// It may take a running machine out of service, or starts one that somebody may have stopped on purpose.
    Disruptive,
    /// It deletes, replaces or forgets something.
    Destructive,
}

/// What a provider says of its resources. Make it from a [`Provider`], whose `provider.yaml` has each field.
#[derive(Clone, Debug, Default)]
pub struct ProviderRules {
    pub(crate) machine: Machine,
    pub(crate) harmless: Vec<String>,
    pub(crate) power: Option<Power>,
    pub(crate) only_grows: Vec<String>,
    pub(crate) holds_data: Vec<String>,
}

impl From<&Provider> for ProviderRules {
    fn from(provider: &Provider) -> Self {
        let manifest = &provider.manifest;
        Self {
            machine: Machine(manifest.machine.clone()),
            harmless: provider.harmless(),
            power: manifest.power.clone(),
            only_grows: manifest.only_grows.clone(),
            holds_data: manifest.holds_data.clone(),
        }
    }
}

impl ProviderRules {
    /// Whether this change to a node in service may take it out of service.
    pub(crate) fn disturbs(&self, change: &Change) -> bool {
        match change.action {
            _ if change.is_output() || is_a_local_file(change) => false,
            Action::Update | Action::Move | Action::Import => !change
                .attributes
                .iter()
                .all(|attribute| self.is_harmless(change, &attribute.name) || self.is_power(change, &attribute.name)),
            _ => true,
        }
    }

    /// Whether the engine's own change switches the machine on.
    pub(crate) fn switches_on(&self, change: &Change) -> bool {
        change.action == Action::Update && change.attributes.iter().any(|one| self.is_power(change, &one.name))
    }

    pub(super) fn loses_data(&self, change: &Change) -> bool {
        let deletes = matches!(change.action, Action::Delete | Action::Replace);
        deletes && is_among(&self.holds_data, &change.address)
    }

    /// A cloud refuses this only half-way through an apply, after the node was drained.
    pub(super) fn check_growth(&self, change: &Change) -> Result<(), Refusal> {
        let own =
            self.only_grows.iter().filter_map(|entry| entry.strip_prefix(&change.resource_type)?.strip_prefix('.'));
        for path in own.filter(|_| change.action == Action::Update) {
            let (old, new) = (numbers_at(&change.before, path), numbers_at(&change.after, path));
            if let Some((from, to)) = old.into_iter().zip(new).find(|(from, to)| to < from) {
                return Err(Refusal::Shrinks {
                    attribute: format!("{}.{path}", change.address),
                    from: from.to_string(),
                    to: to.to_string(),
                });
            }
        }
        Ok(())
    }

    fn is_power(&self, change: &Change, attribute: &str) -> bool {
        self.machine.includes(&change.address) && self.power.as_ref().is_some_and(|power| power.attribute == attribute)
    }

    fn is_harmless(&self, change: &Change, attribute: &str) -> bool {
        let resource =
            change.address.strip_suffix(']').and_then(|indexed| indexed.rsplit_once('[')).map(|(start, _)| start);
        self.harmless.iter().any(|entry| match entry.rsplit_once('.') {
            Some((owner, name)) => {
                name == attribute
                    && [change.resource_type.as_str(), resource.unwrap_or(&change.address)].contains(&owner)
            }
            None => entry == attribute,
        })
    }
}

/// It lies on the computer that runs the engine, so every new runner finds it missing.
fn is_a_local_file(change: &Change) -> bool {
    ["local_file", "local_sensitive_file"].contains(&change.resource_type.as_str())
}

/// `path` leaves out the indexes of lists.
fn numbers_at(value: &PlanValue, path: &str) -> Vec<f64> {
    match value {
        PlanValue::List(items) => items.iter().flat_map(|item| numbers_at(item, path)).collect(),
        PlanValue::Plain(plain) if path.is_empty() => plain.as_f64().into_iter().collect(),
        PlanValue::Map(_) => {
            let (key, rest) = path.split_once('.').unwrap_or((path, ""));
            numbers_at(value.get(key), rest)
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use Action::{Create, Delete, Move, Replace, Update};
    use serde_json::json;

    use super::*;

    fn rules() -> ProviderRules {
        ProviderRules {
            machine: Machine(vec!["vm.a".into()]),
            harmless: ["tags", "disk.size", "disk.data.iops", "disk.root.type"].map(String::from).to_vec(),
            power: Some(Power { attribute: "power".into(), running: vec!["on".into()] }),
            only_grows: vec!["vm.root.size".into()],
            holds_data: vec!["disk.data".into()],
        }
    }

    fn change(address: &str, action: Action, attributes: &str) -> Change {
        Change::plain(address.into(), action, attributes.split_whitespace().map(String::from).collect())
    }

    #[test]
    fn a_change_disturbs_a_node_unless_the_provider_lists_it_or_it_touches_no_cloud() {
        for (address, action, attributes, disturbs, loses_data) in [
            ("disk.data[0]", Update, "tags size iops", false, false),
            ("disk.data[0]", Update, "tags type", true, false),
            ("disk.data[0]", Update, "power", true, false),
            ("disk.data[0]", Create, "", true, false),
            ("disk.data[0]", Move, "", false, false),
            ("disk.data[0]", Delete, "", true, true),
            ("disk.database", Replace, "", true, false),
            ("vm.a", Update, "power tags", false, false),
            ("local_sensitive_file.key", Create, "", false, false),
            ("local_file.notes", Replace, "content", false, false),
        ] {
            let change = change(address, action, attributes);
            assert_eq!((rules().disturbs(&change), rules().loses_data(&change)), (disturbs, loses_data), "{change:?}");
        }
    }

    #[test]
    fn a_disk_shrinks_only_by_replacement() {
        let size = |size: u32| PlanValue::from(&json!({"root": [{"size": size}]}));
        for (action, to, is_allowed) in
            [(Update, 20, false), (Update, 30, true), (Update, 40, true), (Replace, 20, true)]
        {
            let change = Change { before: size(30), after: size(to), ..change("vm.a", action, "root") };
            assert_eq!(rules().check_growth(&change).is_ok(), is_allowed, "{action} to {to}");
        }
    }
}

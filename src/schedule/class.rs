//! How much each change can hurt.

use std::collections::BTreeSet;

use crate::engine::{Action, Change};
use crate::store::Fingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Harmless,
    /// It may take a running machine out of service.
    Disruptive,
    /// It deletes, replaces or forgets something.
    Destructive,
}

/// What the class of a unit's changes depends on.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub is_node: bool,
    /// It has been in sync at least once.
    pub complete: bool,
    /// It is leaving its zone.
    pub moves: bool,
    /// Addresses that were imported after a crash.
    pub recovered: BTreeSet<String>,
    /// The provider's list: each `attribute`, `type.attribute` or `address.attribute`.
    pub harmless: Vec<String>,
}

impl Standing {
    pub fn classify(&self, change: &Change) -> Class {
        let is_remnant = change.clears_a_remnant() || self.recovered.contains(&change.address);
        match change.action {
            Action::Replace if is_remnant && !self.complete => Class::Harmless,
            Action::Replace | Action::Delete | Action::Forget | Action::Unknown => Class::Destructive,
            _ if !self.is_node || !self.complete => Class::Harmless,
            _ if self.moves => Class::Destructive,
            Action::Create => Class::Disruptive,
            _ if change.attributes.iter().all(|attribute| self.is_harmless(change, &attribute.name)) => Class::Harmless,
            _ => Class::Disruptive,
        }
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

/// One unit's changes, as they are put up for approval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposal {
    pub unit: String,
    pub changes: Vec<(Change, Class)>,
    /// The outputs that change beside `changes`, which has them only if nothing else changes.
    pub outputs: Vec<Change>,
    /// The addresses among `changes` whose deletion or replacement loses data.
    pub loses_data: Vec<String>,
    /// It uses outputs of the base that are not known yet, so it may change further.
    pub provisional: bool,
    /// Its templates are not those that it was last in sync with, and its variables are.
    pub from_new_templates: bool,
    /// A node that is to be created, but can't be planned until what it builds on is there.
    pub unplanned: bool,
    /// It would use a state that the cluster's record doesn't account for.
    pub left_over: bool,
}

impl Proposal {
    /// That of its worst change; `None` if there is nothing to do.
    pub fn class(&self) -> Option<Class> {
        self.changes.iter().map(|(_, class)| *class).max().or(self.unplanned.then_some(Class::Harmless))
    }

    pub fn destructive_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|(_, class)| *class == Class::Destructive).map(|(change, _)| change)
    }

    pub(super) fn fingerprint(&self, change: &Change) -> Fingerprint {
        let Change { address, action, identity, values, .. } = change.clone();
        Fingerprint { unit: self.unit.clone(), address, action, identity, values }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(action: Action, attributes: &[&str]) -> Change {
        Change::plain("disk.data[0]".into(), action, attributes.iter().map(|name| name.to_string()).collect())
    }

    #[test]
    fn an_update_disturbs_a_node_unless_every_attribute_is_listed() {
        let harmless = ["tags", "disk.size", "disk.data.iops", "disk.root.type"].map(String::from).to_vec();
        let node = Standing { is_node: true, complete: true, harmless, ..Standing::default() };
        assert_eq!(node.classify(&change(Action::Update, &["tags", "size", "iops"])), Class::Harmless);
        assert_eq!(node.classify(&change(Action::Update, &["tags", "type"])), Class::Disruptive);
        assert_eq!(node.classify(&change(Action::Create, &[])), Class::Disruptive);
        assert_eq!(node.classify(&change(Action::Move, &[])), Class::Harmless);
        assert_eq!(Standing { moves: true, ..node }.classify(&change(Action::Update, &["tags"])), Class::Destructive);
    }

    #[test]
    fn only_the_remnant_of_an_unfinished_unit_is_replaced_without_approval() {
        let remnant = Change { reason: Some(crate::engine::Reason::Tainted), ..change(Action::Replace, &[]) };
        let unfinished = Standing::default();
        assert_eq!(unfinished.classify(&remnant), Class::Harmless);
        assert_eq!(Standing { complete: true, ..Standing::default() }.classify(&remnant), Class::Destructive);
        for action in [Action::Replace, Action::Delete, Action::Forget, Action::Unknown] {
            assert_eq!(unfinished.classify(&change(action, &[])), Class::Destructive);
        }
    }
}

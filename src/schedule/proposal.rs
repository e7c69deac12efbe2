//! One unit's changes, as they are put up for approval.

use super::Class;
use crate::engine::{Change, PlanValue};
use crate::store::{ApprovedUnit, Fingerprint};

/// One unit's changes, as they are shown and approved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposal {
    /// The unit's name.
    pub unit: String,
    /// The changes to its resources, each with how much it can hurt.
    pub changes: Vec<(Change, Class)>,
    /// The outputs that change beside `changes`, which has them only if nothing else changes.
    pub outputs: Vec<Change>,
    /// The addresses among `changes` whose deletion or replacement loses data.
    pub loses_data: Vec<String>,
    /// It uses outputs of the base that are not known yet, so it may change further.
    pub provisional: bool,
    /// Its templates are not those that it was last in sync with, and its variables are.
    pub(crate) from_new_templates: bool,
    /// A node that is to be created, and is planned once what it builds on is there. Any `changes` are a preview.
    pub unplanned: bool,
    /// It would use a state that the cluster's record doesn't account for.
    pub left_over: bool,
    /// A digest of what the file and the templates say of this unit.
    pub(crate) definition: String,
    /// A keyed digest of the cloud config that it was planned with.
    pub(crate) cloud_config: String,
    /// It takes up a change that failed, which may have left its machine off.
    pub(crate) resumes: bool,
    /// An extra node for a roll. It comes and goes with that roll, so no ID pins it.
    pub(crate) surge: bool,
}

impl Proposal {
    /// That of its worst change; `None` if there is nothing to do.
    pub fn class(&self) -> Option<Class> {
        self.changes.iter().map(|(_, class)| *class).max().or(self.unplanned.then_some(Class::Harmless))
    }

    /// Those that delete, replace or forget something.
    pub fn destructive_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|(_, class)| *class == Class::Destructive).map(|(change, _)| change)
    }

    /// With those of the outputs, and without a preview.
    pub(crate) fn planned_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().map(|(change, _)| change).chain(&self.outputs).filter(|_| !self.unplanned)
    }

    /// What a yes to this allows.
    pub(crate) fn approved(&self) -> ApprovedUnit {
        ApprovedUnit {
            unit: self.unit.clone(),
            definition: self.definition.clone(),
            cloud_config: self.cloud_config.clone(),
            unplanned: self.unplanned,
            changes: self
                .planned_changes()
                .map(|change| Change { before: PlanValue::Unknown, ..change.clone() })
                .collect(),
        }
    }

    pub(super) fn fingerprint(&self, change: &Change) -> Fingerprint {
        let Change { address, action, identity, values, .. } = change;
        let (address, identity, values) = (address.clone(), identity.clone(), values.clone());
        Fingerprint { unit: self.unit.clone(), address, action: *action, identity, values }
    }
}

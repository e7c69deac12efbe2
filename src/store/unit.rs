//! What a unit's files, taken together, say about it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Journal, NodeAction, NodeRecord, PendingHooks, UnitRecord};
use crate::engine::{Redactor, State, is_among};
use crate::error::{Code, Coded};
use crate::files::digest;

/// All that the store has of one unit.
#[derive(Clone, Default)]
pub struct StoredUnit {
    #[doc(hidden)]
    pub record: Option<UnitRecord>,
    /// Its newest state, if it has one that can be read.
    pub state: Option<State>,
    #[doc(hidden)]
    pub journal: Option<Journal>,
    /// States from runs that had lost the lock, by name. They block the unit.
    pub(crate) set_aside: BTreeMap<String, State>,
    /// Why one of the above is missing though the store has it. An unreadable state is never an empty one.
    pub(crate) unreadable: Option<Coded>,
    /// The names of those files.
    pub(crate) damaged: Vec<String>,
}

/// What the store knows of a node's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MachineCondition {
    /// The state has it. Only a plan can tell whether it still runs.
    Present,
    /// It was last seen off, in this state.
    Off(String),
    Missing,
}

impl StoredUnit {
    pub(crate) fn machine_condition(&self) -> MachineCondition {
        let (machine, off) =
            self.record.as_ref().map_or((&[][..], None), |record| (&record.machine, record.off.clone()));
        let mut sound = self.state.iter().flat_map(State::instances).filter(|one| !one.tainted);
        if self.unreadable.is_none() && !sound.any(|one| machine.is_empty() || is_among(machine, &one.address)) {
            return MachineCondition::Missing;
        }
        off.map_or(MachineCondition::Present, MachineCondition::Off)
    }

    /// Fails, with the way on, if the state can't be trusted to have all that belongs to `unit`.
    pub(crate) fn check_usable(&self, unit: &str) -> Result<(), Coded> {
        let message = match (&self.unreadable, self.set_aside.keys().next(), &self.journal) {
            (Some(unreadable), ..) => return Err(unreadable.clone()),
            (_, Some(version), _) => format!(
                "a run that had lost its lock set a state aside as {version}. Compare `hullctl state pull {unit}` with \
                 `hullctl state pull {unit} --version {version}`, and import what only one of them has. Then keep one: \
                 `hullctl state restore {unit} {version}` or `hullctl state push {unit} FILE`."
            ),
            (.., Some(journal)) if journal.stops_its_unit() => journal.explain(unit, self.state.as_ref()),
            _ => return Ok(()),
        };
        Err(Coded::new(Code::NeedsRecovery, message))
    }

    /// Knows the secrets in its state and its variables.
    pub(crate) fn redactor(&self) -> Redactor {
        let in_state = self.state.as_ref().map(State::sensitive_values).unwrap_or_default();
        Redactor::new(
            in_state
                .iter()
                .chain(self.record.as_ref().and_then(|record| record.latest_inputs().variables.get("secrets"))),
        )
    }

    /// Whether its state tracks any resource.
    pub fn holds_resources(&self) -> bool {
        self.state.as_ref().is_some_and(|state| !state.is_empty())
    }

    /// Whether anything in the cloud may belong to it.
    pub(crate) fn may_hold_resources(&self) -> bool {
        self.holds_resources() || self.journal.is_some() || !self.set_aside.is_empty() || self.unreadable.is_some()
    }

    /// Whether it has been in sync at least once.
    pub fn is_complete(&self) -> bool {
        let is_deleted =
            self.pending_hooks().is_some_and(|pending| pending.action == NodeAction::Delete) && !self.holds_resources();
        self.record.as_ref().is_some_and(|record| record.complete) && !is_deleted
    }

    /// Its last apply did not succeed.
    pub(crate) fn has_failed_attempt(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.attempt.is_some())
    }

    pub(crate) fn leaves_its_zone(&self, wanted: Option<&NodeRecord>) -> bool {
        self.is_complete() && self.node().zip(wanted).is_some_and(|(old, new)| old.zone != new.zone)
    }

    /// It has a state that no record accounts for.
    pub(crate) fn is_left_over(&self) -> bool {
        self.record.is_none() && self.holds_resources()
    }

    /// Its group, index and zone; `None` for the base.
    pub fn node(&self) -> Option<&NodeRecord> {
        self.record.as_ref()?.node.as_ref()
    }

    pub(crate) fn pending_hooks(&self) -> Option<&PendingHooks> {
        self.record.as_ref()?.pending_hooks.as_ref()
    }

    /// Either its sensitive outputs or the others.
    pub fn outputs(&self, sensitive: bool) -> Map<String, Value> {
        self.state.as_ref().map(|state| state.output_values(sensitive)).unwrap_or_default()
    }

    /// Changes when any of its objects is made, replaced or deleted.
    pub(crate) fn resources_digest(&self) -> String {
        let ids: Vec<_> = self.state.iter().flat_map(State::instances).map(|one| &one.id).collect();
        digest(serde_json::json!(ids).to_string())
    }

    /// Changes with its machine. `None` if the provider doesn't name the machine's resources.
    pub(crate) fn machine_digest(&self) -> Option<String> {
        let machine = &self.record.as_ref().filter(|record| !record.machine.is_empty())?.machine;
        let own = self.state.iter().flat_map(State::instances).filter(|one| is_among(machine, &one.address));
        Some(digest(serde_json::json!(own.map(|one| &one.id).collect::<Vec<_>>()).to_string()))
    }

    /// An output that is text, and not empty. It may be a sensitive one.
    pub(crate) fn text_output(&self, name: &str) -> Option<String> {
        let text = self.state.as_ref()?.outputs().get(name)?.value.as_str()?;
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// Whether the change whose hooks are pending has reached the machine.
    pub(crate) fn pending_change_took_place(&self) -> bool {
        let Some((record, pending)) = self.record.as_ref().zip(self.pending_hooks()) else { return false };
        match pending.action {
            NodeAction::Update => record.never_ready,
            NodeAction::Delete => !self.holds_resources(),
            // Not every resource has an id, so an apply that began and succeeded counts too.
            NodeAction::Create | NodeAction::Replace => {
                self.resources_digest() != pending.resources || record.attempt.is_none() && record.never_ready
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::Inputs;

    fn with_machine(id: Option<&str>) -> StoredUnit {
        let instances = Vec::from_iter(id.map(|id| json!({"attributes": {"id": id}})));
        let resource = json!({"mode": "managed", "type": "vm", "name": "a", "instances": instances});
        let state = json!({"version": 4, "serial": 1, "resources": [resource]});
        StoredUnit { state: Some(State::parse(state.to_string()).unwrap()), ..StoredUnit::default() }
    }

    #[test]
    fn a_pending_change_took_place_once_it_reached_the_machine() {
        use NodeAction::{Delete, Replace, Update};
        for (action, machine, has_begun, has_failed, expected) in [
            (Update, Some("old"), false, false, false),
            (Update, Some("old"), true, true, true),
            (Replace, Some("old"), false, false, false),
            (Replace, Some("old"), true, true, false),
            (Replace, Some("old"), true, false, true),
            (Replace, Some("new"), true, true, true),
            (Delete, Some("old"), true, true, false),
            (Delete, None, true, false, true),
        ] {
            let inputs = Inputs { module: String::new(), variables: Map::new() };
            let record = UnitRecord {
                pending_hooks: Some(PendingHooks {
                    action,
                    resources: with_machine(Some("old")).resources_digest(),
                    outputs: Map::new(),
                }),
                never_ready: has_begun,
                attempt: has_failed.then(|| inputs.clone()),
                ..UnitRecord::new(None, inputs, true)
            };
            let unit = StoredUnit { record: Some(record), ..with_machine(machine) };
            assert_eq!(unit.pending_change_took_place(), expected, "{action} {machine:?} {has_begun} {has_failed}");
        }
    }
}

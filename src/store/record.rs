//! What the store keeps beside the states. `docs/state.md` describes this format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::engine::{Action, Kind, Pins, Redactor, State, Variables};
use crate::error::{Code, Coded};

/// The version of the store's format.
pub const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub format: u32,
    pub uuid: String,
    pub provider: String,
    pub layout: String,
    pub engine: Kind,
    pub plugins: Pins,
    /// Every zone that the cluster ever had, so that no number is given twice.
    pub zones: BTreeMap<String, u32>,
    pub life: Life,
    /// It was made from states that were there before it, so it may have been in service.
    pub adopted: bool,
    pub join_token: String,
    /// What an `--approve` covered, for as long as some of it is left.
    pub approval: Option<Approval>,
    /// The store to which the cluster was migrated.
    pub moved_to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Life {
    Unfinished,
    Complete,
    Destroyed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub changes: BTreeSet<Fingerprint>,
}

/// One destructive change, told apart from any other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    pub unit: String,
    pub address: String,
    pub action: Action,
    pub identity: String,
    pub values: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitRecord {
    /// Absent for the base.
    pub node: Option<NodeRecord>,
    /// With which it was last in sync; or, until it is complete, with which it was last tried.
    pub inputs: Inputs,
    /// Those of a later apply that has not succeeded.
    pub attempt: Option<Inputs>,
    /// It has been in sync at least once.
    pub complete: bool,
    /// Addresses that were imported after a crash, since the last apply that succeeded.
    pub recovered: BTreeSet<String>,
    pub owed: Option<Owed>,
    /// Its machine was made or changed, and has not been seen ready since.
    pub never_ready: bool,
    pub changed_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    pub group: String,
    pub index: u32,
    pub zone: Option<String>,
    pub machine_type: Option<String>,
    /// Its group's, by which it is removed when the group has left the file.
    pub max_unavailable: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// The id of the stored templates and plugin versions.
    pub module: String,
    pub variables: Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeAction {
    Create,
    Update,
    Replace,
    Delete,
}

impl std::fmt::Display for NodeAction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A change whose hooks have begun and not ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    pub action: NodeAction,
    /// A digest of the unit's resource ids before the change, to tell whether it took place.
    pub resources: String,
    /// The node's outputs before the change, which a deletion's hooks still need afterwards.
    pub outputs: Map<String, Value>,
}

/// An apply that has begun, and what it may have created that no state has yet. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// Unique to one apply.
    pub id: String,
    /// By address.
    pub creating: BTreeMap<String, JournalEntry>,
    /// `NAMESPACE/NAME` of the Pod that has been given the apply, and may be running it still.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry {
    /// Known once the creation has finished.
    pub id: Option<String>,
    /// Digests of the ids that the state had at this address before, deposed objects included.
    pub replaces: BTreeSet<String>,
    /// An older object may still exist.
    pub creates_first: bool,
}

/// A unit as it was before a change.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastVersion {
    pub kept_at: Timestamp,
    /// What was about to change it.
    pub reason: String,
    /// The file's text, even if it was unreadable.
    pub state: String,
    pub record: Option<UnitRecord>,
}

/// All that the store has of one unit.
#[derive(Clone, Default)]
pub struct StoredUnit {
    pub record: Option<UnitRecord>,
    pub state: Option<State>,
    pub journal: Option<Journal>,
    /// States from runs that had lost the lock, by name. They block the unit.
    pub set_aside: BTreeMap<String, State>,
    /// Why one of the above is missing though the store has it. An unreadable state is never an empty one.
    pub unreadable: Option<Coded>,
    /// The names of those files.
    pub damaged: Vec<String>,
}

impl UnitRecord {
    pub fn new(node: Option<NodeRecord>, inputs: Inputs, complete: bool) -> Self {
        let (recovered, changed_at) = (BTreeSet::new(), Timestamp::now());
        Self { node, inputs, attempt: None, complete, recovered, owed: None, never_ready: false, changed_at }
    }

    /// Those with which the engine last ran.
    pub fn latest_inputs(&self) -> &Inputs {
        self.attempt.as_ref().unwrap_or(&self.inputs)
    }
}

impl StoredUnit {
    /// Fails, with the way on, if the state can't be trusted to have all that belongs to `unit`.
    pub fn check_usable(&self, unit: &str) -> Result<(), Coded> {
        let message = match (&self.unreadable, self.set_aside.keys().next(), &self.journal) {
            (Some(unreadable), ..) => return Err(unreadable.clone()),
            (_, Some(version), _) => format!(
                "a run that had lost its lock set a state aside as {version}. Compare `hullctl state pull {unit}` with \
                 `hullctl state pull {unit} --version {version}`, and import what only one of them has. Then keep one: \
                 `hullctl state restore {unit} {version}` or `hullctl state push {unit} FILE`."
            ),
            (.., Some(journal)) => journal.explain(unit, self.state.as_ref()),
            _ => return Ok(()),
        };
        Err(Coded::new(Code::NeedsRecovery, message))
    }

    /// Knows the secrets in its state and its variables.
    pub fn redactor(&self) -> Redactor {
        let in_state = self.state.as_ref().map(State::sensitive_values).unwrap_or_default();
        Redactor::new(
            in_state
                .iter()
                .chain(self.record.as_ref().and_then(|record| record.latest_inputs().variables.get("secrets"))),
        )
    }

    pub fn holds_resources(&self) -> bool {
        self.state.as_ref().is_some_and(|state| !state.is_empty())
    }

    /// Whether anything in the cloud may belong to it.
    pub fn may_hold_resources(&self) -> bool {
        self.holds_resources() || self.journal.is_some() || !self.set_aside.is_empty() || self.unreadable.is_some()
    }

    pub fn is_complete(&self) -> bool {
        let is_deleted = self.owed().is_some_and(|owed| owed.action == NodeAction::Delete) && !self.holds_resources();
        self.record.as_ref().is_some_and(|record| record.complete) && !is_deleted
    }

    /// Its last apply did not succeed.
    pub fn has_failed_attempt(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.attempt.is_some())
    }

    pub fn leaves_its_zone(&self, wanted: Option<&NodeRecord>) -> bool {
        self.is_complete() && self.node().zip(wanted).is_some_and(|(old, new)| old.zone != new.zone)
    }

    /// It has a state that no record accounts for.
    pub fn is_left_over(&self) -> bool {
        self.record.is_none() && self.holds_resources()
    }

    pub fn node(&self) -> Option<&NodeRecord> {
        self.record.as_ref()?.node.as_ref()
    }

    pub fn owed(&self) -> Option<&Owed> {
        self.record.as_ref()?.owed.as_ref()
    }

    /// Either its sensitive outputs or the others.
    pub fn outputs(&self, sensitive: bool) -> Map<String, Value> {
        self.state.as_ref().map(|state| state.output_values(sensitive)).unwrap_or_default()
    }
}

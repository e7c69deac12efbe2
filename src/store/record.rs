//! What the store keeps beside the states. `docs/state.md` describes this format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Installation;
use crate::engine::{Action, Change, Kind, Pins, Variables};

/// The version of a store's format.
pub const FORMAT: u32 = 1;
/// That of a store which is encrypted or holds a Kubernetes cluster's keys. A hullctl that knows neither refuses it.
pub const LATEST_FORMAT: u32 = 2;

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
    /// Where its provider was last found, if that is known.
    #[serde(default)]
    pub templates: Option<TemplatesOrigin>,
    /// `destroy` refuses.
    #[serde(default)]
    pub protect: bool,
    /// What an `--approve` covered, for as long as some of it is left.
    pub approval: Option<Approval>,
    /// The store to which the cluster was migrated.
    pub moved_to: Option<String>,
    /// There if hullctl installs the cluster's Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Installation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TemplatesOrigin {
    BuiltIn,
    /// The last part of the path.
    Folder(String),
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
    /// The destructive ones.
    pub changes: BTreeSet<Fingerprint>,
    #[serde(default)]
    pub units: Vec<ApprovedUnit>,
}

/// One unit's changes as they were shown. [`Proposal`](crate::schedule::Proposal) describes the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedUnit {
    pub unit: String,
    pub definition: String,
    pub cloud_config: String,
    pub unplanned: bool,
    pub changes: Vec<Change>,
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
    /// That apply could not have taken the machine out of service.
    #[serde(default)]
    pub attempt_is_harmless: bool,
    /// It has been in sync at least once.
    pub complete: bool,
    /// Addresses that were imported after a crash, since the last apply that succeeded.
    pub recovered: BTreeSet<String>,
    #[serde(rename = "owed")]
    pub pending_hooks: Option<PendingHooks>,
    /// Its machine was made or changed, and has not been seen ready since.
    pub never_ready: bool,
    pub changed_at: Timestamp,
    /// The resources that the provider names as the machine.
    #[serde(default)]
    pub machine: Vec<String>,
    /// The cloud's word for the state of a machine that was last seen off.
    #[serde(default)]
    pub off: Option<String>,
    /// A digest of the cloud config's template as it was when the machine was made, if that is known.
    #[serde(default)]
    pub cloud_config: Option<String>,
    /// Digests of the disruptive changes that were planned again right after they had been applied.
    #[serde(default)]
    pub recurring: BTreeSet<String>,
}

/// What the store records of a node's place in its cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeRecord {
    /// The name of its group.
    pub group: String,
    /// The number at the end of its name.
    pub index: u32,
    /// `None` in a cluster without zones.
    pub zone: Option<String>,
    /// The cloud's name for the size of its machine, if the provider tells it.
    pub machine_type: Option<String>,
    /// Its group's, by which it is removed when the group has left the file.
    pub max_unavailable: usize,
    /// An extra node, which keeps its group's capacity up during a roll and is deleted afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub surge: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// The id of the stored templates and plugin versions.
    pub module: String,
    pub variables: Variables,
}

/// What is done to a node's machine, as hooks are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeAction {
    /// The node is new.
    Create,
    /// Its machine stays, and may be out of service for a while.
    Update,
    /// It gets a new machine.
    Replace,
    /// The node is removed.
    Delete,
}

impl std::fmt::Display for NodeAction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A change whose hooks have begun and not ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingHooks {
    pub action: NodeAction,
    /// A digest of the unit's resource ids before the change, to tell whether it took place.
    pub resources: String,
    /// The node's outputs before the change, which a deletion's hooks still need afterwards.
    pub outputs: Map<String, Value>,
}

/// An apply that has begun, and what it may have created that no state has yet. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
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
#[doc(hidden)]
pub struct JournalEntry {
    /// Known once the creation has finished.
    pub id: Option<String>,
    /// Digests of the ids that the state had at this address before, deposed objects included.
    pub replaces: BTreeSet<String>,
    /// An older object may still exist.
    pub creates_first: bool,
    /// The cloud refused it as a duplicate, as it does when a plugin repeats a request whose answer was lost. It stops
    /// no unit, since the next creation would be refused too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clashed: bool,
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

impl UnitRecord {
    pub fn new(node: Option<NodeRecord>, inputs: Inputs, complete: bool) -> Self {
        Self {
            node,
            inputs,
            attempt: None,
            attempt_is_harmless: false,
            complete,
            recovered: BTreeSet::new(),
            pending_hooks: None,
            never_ready: false,
            changed_at: Timestamp::now(),
            machine: Vec::new(),
            off: None,
            cloud_config: None,
            recurring: BTreeSet::new(),
        }
    }

    /// Those with which the engine last ran.
    pub fn latest_inputs(&self) -> &Inputs {
        self.attempt.as_ref().unwrap_or(&self.inputs)
    }
}

//! What a command found and did. As JSON this is a public contract: add to it, and rename nothing.

use serde::Serialize;
use serde_json::Value;

use crate::engine::{Action, Change};
use crate::error::{Code, Coded};
use crate::runner::Summary;
use crate::schedule::{Kept, Outcome, Stray, tagged_address};

/// What a command has found and done. Serialized, it is what `-o json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON format.
    pub version: u32,
    /// What remains when the command ends; the worst unit decides.
    pub status: Status,
    /// That of the destructive changes that remain.
    pub approval_id: Option<String>,
    /// That of all the changes that remain, with their values.
    pub plan_id: Option<String>,
    /// Why the command failed, if it did.
    pub error: Option<Coded>,
    /// One entry for each unit.
    pub units: Vec<UnitReport>,
    /// Why changes were left, and what else the operator should know.
    pub notes: Vec<String>,
    /// The engines', and hullctl's own about what remains. They don't change the status.
    pub warnings: Vec<String>,
    /// The nodes whose machines were made with an older cloud config. That is not drift.
    pub outdated: Vec<String>,
    /// The objects that have the cluster's uuid and are in no state, or were until this command deleted them.
    pub strays: Vec<StrayReport>,
    /// For destroy: what is tagged as owned by a Kubernetes cluster of this name.
    pub left_by_kubernetes: Vec<StrayReport>,
    /// When the first of the masters' certificates expires, in a cluster that hullctl has installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates_expire_at: Option<jiff::Timestamp>,
    /// What remains, for people.
    #[serde(skip)]
    pub summary: Summary,
    /// All that remains was dismissed.
    #[serde(skip)]
    pub(crate) dismissed: bool,
    /// The command has begun approved work on some unit.
    #[serde(skip)]
    pub(crate) has_acted: bool,
}

/// How far a cluster is from its file, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Nothing is left to do.
    InSync,
    /// Changes remain, none of which is destructive.
    Changed,
    /// A change remains that deletes, replaces or forgets something.
    Destructive,
    /// The command, or one of its units, has failed.
    Error,
}

/// What was found for one unit, and what became of it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UnitReport {
    /// The unit's name.
    pub name: String,
    /// `None` for the base, and for `kubernetes`.
    pub group: Option<String>,
    /// What was found.
    pub status: UnitStatus,
    /// `None` in a check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The changes that were planned for it.
    pub changes: Vec<ChangeReport>,
    /// Why it failed, if it did.
    pub error: Option<Coded>,
    /// How long the work on it took.
    pub seconds: f64,
}

/// What a unit's plan has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnitStatus {
    /// It matches the file.
    Ok,
    /// It has changes, none of which is destructive.
    Changed,
    /// It has a change that deletes, replaces or forgets something.
    DestructivelyChanged,
    /// Wanted, and has no state.
    Absent,
    /// Has a state, and is not wanted.
    Abandoned,
    /// It could not be planned.
    Error,
    /// Can't be planned until the base has changed.
    Deferred,
    /// A live run is applying it.
    Busy,
    /// The command was stopped, or failed, before it had planned this one.
    #[default]
    Unchecked,
}

/// One planned change to a resource or an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ChangeReport {
    /// Such as `aws_instance.node`.
    pub address: String,
    /// What is done to it.
    pub action: Action,
    /// The names of the attributes behind the change.
    pub attributes: Vec<String>,
    /// Whether it was changed outside hullctl.
    pub drifted: bool,
    /// With [`Options::diff`](super::Options::diff), the whole object as it is; null for a creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    /// Likewise, as it will be. In both, words stand for what is unknown or sensitive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

/// A cloud object that no state tracks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StrayReport {
    /// Such as `aws_instance`.
    #[serde(rename = "type")]
    pub resource_type: String,
    /// The cloud's id for it.
    pub id: String,
    /// What it was made for, if its tags say.
    pub unit: Option<String>,
    /// The resource that it was made as, if its tags say.
    pub address: Option<String>,
    /// Why hullctl won't delete it.
    pub kept: Option<Kept>,
    /// Whether this command has deleted it.
    pub deleted: bool,
}

impl StrayReport {
    pub(super) fn of(Stray { object, kept }: &Stray, deleted: bool) -> Self {
        let (resource_type, id, unit) = (object.resource_type.clone(), object.id.clone(), object.unit.clone());
        Self { resource_type, id, unit, address: object.address.as_deref().map(tagged_address), kept: *kept, deleted }
    }
}

impl ChangeReport {
    pub(crate) fn with_values(change: &Change) -> Self {
        Self { before: Some(change.before.shown()), after: Some(change.after.shown()), ..change.into() }
    }
}

impl From<&Change> for ChangeReport {
    fn from(change: &Change) -> Self {
        let attributes = change.attributes.iter().map(|attribute| attribute.name.clone()).collect();
        Self {
            address: change.address.clone(),
            action: change.action,
            attributes,
            drifted: change.drifted,
            before: None,
            after: None,
        }
    }
}

impl Default for Report {
    fn default() -> Self {
        let (units, notes, summary) = Default::default();
        Self {
            version: 1,
            status: Status::InSync,
            approval_id: None,
            plan_id: None,
            error: None,
            units,
            notes,
            warnings: Vec::new(),
            outdated: Vec::new(),
            strays: Vec::new(),
            left_by_kubernetes: Vec::new(),
            certificates_expire_at: None,
            summary,
            dismissed: false,
            has_acted: false,
        }
    }
}

impl Report {
    /// The report of a command that could not begin.
    pub fn of_error(error: anyhow::Error) -> Self {
        Self::default().ending(Err(error))
    }

    /// 0 if nothing is left to do, 2 if changes remain, 1 after an error.
    pub fn exit_code(&self) -> u8 {
        match self.status {
            Status::Error => 1,
            Status::InSync => 0,
            _ if self.dismissed => 0,
            _ => 2,
        }
    }

    /// The units that have an error of their own.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &Coded)> {
        self.units.iter().filter_map(|unit| Some((unit.name.as_str(), unit.error.as_ref()?)))
    }

    /// The error, unless it adds nothing to those of the units.
    pub(crate) fn own_error(&self) -> Option<&Coded> {
        let is_told = |error: &Coded| {
            Some(error) == self.error_of_units().as_ref() || self.failures().any(|(_, own)| own == error)
        };
        self.error.as_ref().filter(|error| !is_told(error))
    }

    /// With the command's own error, or else one that names the failed units.
    pub(super) fn ending(mut self, result: anyhow::Result<()>) -> Self {
        self.error = result.err().as_ref().map(Coded::from).or_else(|| self.error_of_units());
        if self.error.is_some() {
            self.status = Status::Error;
        }
        self
    }

    fn error_of_units(&self) -> Option<Coded> {
        const NAMED: usize = 5;
        let (names, errors): (Vec<_>, Vec<_>) = self.failures().unzip();
        let code = errors.iter().map(|error| error.code).min_by_key(|code| *code == Code::Interrupted)?;
        let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
        Some(Coded::new(code, format!("{}{more} failed", names[..names.len().min(NAMED)].join(", "))))
    }
}

//! What the engine is asked to do for one unit, and its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tempfile::TempDir;

use super::driver::Scratch;
use super::workdir::WorkDir;
use super::{Changes, ModuleSource, Pins, PlannedOutput, Redactor, State};

/// By name. Those that the module doesn't declare are left out when the engine runs.
pub type Variables = Map<String, Value>;

/// Everything that a plan depends on, apart from the cloud. It holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The unit's name.
    pub unit: String,
    /// The templates to run.
    pub module: Arc<ModuleSource>,
    /// The module's inputs. They may hold secrets.
    pub variables: Variables,
    /// The state to start from; `None` for a new unit.
    pub state: Option<State>,
    /// Delete everything.
    pub destroy: bool,
    /// Addresses to replace even if nothing about them has changed.
    pub replace: Vec<String>,
    #[doc(hidden)]
    pub reading: Reading,
}

/// What is read from a job's plan.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    /// The secret with which sensitive values are digested.
    pub key: String,
    /// The attribute whose present values go into [`Changes::observed`].
    pub attribute: Option<String>,
    /// Nobody will look at the values of a plan that only creates or only deletes.
    pub outline_is_enough: bool,
    /// How many objects are refreshed side by side, if not the engine's ten.
    pub requests_at_once: Option<usize>,
}

/// A job's changes, with what it takes to apply exactly those.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// What an apply of it would change.
    pub changes: Changes,
    /// What the outputs that change will be, secrets included. Empty in an outline.
    pub outputs: BTreeMap<String, PlannedOutput>,
    /// The plugins that made it.
    pub(crate) pins: Pins,
    /// The job's state with its plugin addresses mended, if they needed it.
    pub(crate) mended: Option<State>,
    /// Absent if there is nothing to apply, or if the plan was made elsewhere.
    #[serde(skip)]
    pub(super) saved: Option<Arc<SavedPlan>>,
}

pub(super) struct SavedPlan {
    pub folder: TempDir,
    /// The engine applies a plan only to the lineage and serial that it was made from.
    pub state: State,
    /// It may hold files that the plan has written.
    pub made_in: Arc<WorkDir>,
    pub _scratch: Arc<Scratch>,
}

impl Job {
    /// One that deletes and replaces nothing of its own accord.
    pub(crate) fn new(unit: &str, module: Arc<ModuleSource>, variables: Variables, state: Option<State>) -> Self {
        Self {
            unit: unit.to_owned(),
            module,
            variables,
            state,
            destroy: false,
            replace: Vec::new(),
            reading: Reading::default(),
        }
    }

    /// Only the variables that the module declares, which are those that the engine is given.
    pub fn declared_variables(&self) -> Variables {
        self.variables.clone().into_iter().filter(|(name, _)| self.module.declares(name)).collect()
    }

    /// Whether a plan of `other` is also a plan of this job.
    pub(crate) fn same_inputs(&self, other: &Job) -> bool {
        (&self.unit, self.destroy, &self.replace, &self.state)
            == (&other.unit, other.destroy, &other.replace, &other.state)
            && self.module.id() == other.module.id()
            && self.declared_variables() == other.declared_variables()
    }

    pub(crate) fn redactor(&self) -> Redactor {
        let in_state = self.state.as_ref().map(State::sensitive_values).unwrap_or_default();
        Redactor::new(in_state.iter().chain(self.variables.get("secrets")))
    }
}

impl Plan {
    /// Of an executor that keeps what it needs to apply by itself.
    pub fn new(changes: Changes, outputs: BTreeMap<String, PlannedOutput>) -> Self {
        Self { changes, outputs, ..Self::default() }
    }

    /// The state that an apply starts from. `None` if the plan can't be applied here.
    pub(crate) fn starting_state(&self) -> Option<&State> {
        self.saved.as_ref().map(|saved| &saved.state)
    }
}

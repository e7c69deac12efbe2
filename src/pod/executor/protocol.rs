//! What a command and its Pods say to each other. Both ends are the same version of hullctl.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::encryption::Recipients;
use crate::engine::{Changes, Job, Kind, Pins, Plan, State, Variables};
use crate::error::Coded;
use crate::files;
use crate::logs::{self, Capped};

/// The subcommand that a Pod runs.
pub const COMMAND: &str = "executor-pod";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The most of a log that goes back in an answer, which the API server has to store.
const LONGEST_LOG: u64 = 2 << 20;
/// The name of an apply Pod's one order.
pub const APPLY: &str = "apply";
/// The name of the order that asks a Pod for a public key of its own making.
pub const MAKE_KEY: &str = "make-key";
/// The letter that holds the keyring of all later letters, exported for that key.
pub const KEYRING: &str = "keyring";

/// What a Pod builds its executor from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub prefix: String,
    pub uuid: String,
    pub store: String,
    pub mirrors: Vec<String>,
    /// How long a failing write to the store is repeated.
    pub patience: Duration,
    pub named_engine: Option<String>,
    pub recorded_engine: Option<Kind>,
    pub pins: Pins,
    pub parallelism: Option<NonZeroUsize>,
    pub provider_host: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub setup: Setup,
    pub timeout: Option<Duration>,
    pub task: Task,
}

/// Modules are named by their id, and sent to each Pod once.
#[derive(Serialize, Deserialize)]
pub enum Task {
    FindEngine,
    Prepare {
        module: String,
    },
    Plan(SentJob),
    EditState(SentJob, Vec<String>),
    /// Plan again, and apply if that stays within these changes.
    Apply(SentJob, Changes),
}

/// A [`Job`] without its module.
#[derive(Serialize, Deserialize)]
pub struct SentJob {
    pub unit: String,
    pub module: String,
    pub variables: Variables,
    pub state: Option<State>,
    pub destroy: bool,
    pub replace: Vec<String>,
    pub reading: crate::engine::Reading,
}

pub type Answer = Result<Done, Failure>;

#[derive(Serialize, Deserialize)]
pub enum Done {
    Engine(Kind),
    Plan(Plan),
    State(State),
    Key(Recipients),
    Nothing,
}

/// An error, with what would otherwise be lost with the Pod's disk.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub error: Coded,
    /// The name and the text of the engine's log.
    log: Option<(String, String)>,
    /// A state that the store did not take.
    pub unsaved: Option<State>,
}

impl SentJob {
    pub fn of(job: &Job) -> Self {
        let Job { unit, module, state, destroy, replace, reading, .. } = job.clone();
        Self { unit, module: module.id(), variables: job.variables.clone(), state, destroy, replace, reading }
    }
}

impl Failure {
    pub fn new(mut error: Coded, unsaved: Option<State>) -> Self {
        let read = |path: PathBuf| {
            let mut text = Capped::new(Vec::new(), LONGEST_LOG);
            std::io::copy(&mut std::fs::File::open(&path).ok()?, &mut text).ok()?;
            Some((logs::name_of(&path)?.to_owned(), String::from_utf8_lossy(&text.finish().ok()?).into_owned()))
        };
        Self { log: error.log.take().and_then(read), error, unsaved }
    }

    /// The error as it would be had the engine run here: its log is put into `folder`.
    pub fn with_log_in(self, folder: &Path) -> Coded {
        let log = self.log.and_then(|(name, text)| logs::keep(folder, &name, |log| log.write_all(text.as_bytes())));
        Coded { log, ..self.error }
    }
}

/// The letter that holds a module.
pub fn module_letter(id: &str) -> String {
    format!("module-{}", &files::digest(id)[..16])
}

pub fn answer_letter(order: &str) -> String {
    format!("{order}-answer")
}

//! Takes one unit through plan, hooks, apply and save.

mod applying;
mod approvals;
mod builder;
mod check_runner;
mod command_hook;
mod executor;
pub mod hook;
mod hooks;
#[doc(hidden)]
pub mod kubernetes;
mod local;
mod operator;
mod registry;
mod saver;
mod script;
mod steps;

pub use builder::RunnerBuilder;
pub use check_runner::{CheckRunner, UnitPlan};
pub use executor::{Control, Executor};
pub use hooks::Hooks;
pub use operator::{Event, Operator, Question, Summary, SummaryEntry, Unattended};
pub use registry::{Key, Phase, Registry};
pub use saver::StateSaver;
pub use steps::Runner;

pub(crate) use approvals::Approvals;
pub(crate) use check_runner::role;
pub(crate) use local::LocalExecutor;
pub(crate) use registry::Context;
pub(crate) use saver::StateFile;
pub(crate) use steps::StepResult;

// For the tests.
pub use command_hook::CommandHook;

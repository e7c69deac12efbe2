//! Takes one unit through plan, hooks, apply and save.

mod applying;
mod approvals;
mod builder;
mod check_runner;
mod command_hook;
mod executor;
pub mod hook;
mod hooks;
pub mod kubernetes;
mod local;
mod operator;
mod registry;
mod saver;
mod script;
mod steps;

pub use approvals::Approvals;
pub use builder::RunnerBuilder;
pub use check_runner::{CheckRunner, UnitPlan, role};
pub use command_hook::CommandHook;
pub use executor::{Control, Executor};
pub use hooks::Hooks;
pub use local::LocalExecutor;
pub use operator::{Event, Operator, Question, Summary, SummaryEntry, Unattended};
pub use registry::{Context, Key, Phase, Registry};
pub use saver::{StateFile, StateSaver};
pub use steps::{Runner, StepResult};

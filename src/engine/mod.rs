//! The one door to the engine binary: command lines, environment, events, plan and state formats, provider host.

mod batch;
mod binary;
mod commands;
mod driver;
mod environment;
pub(crate) mod errored;
mod events;
#[doc(hidden)]
pub mod fetch;
pub(crate) mod host;
mod job;
mod limits;
mod module;
mod outline;
mod output;
mod pins;
mod plan;
pub(crate) mod process;
mod prune;
mod redact;
mod relocation;
mod slot;
mod source;
mod standalone;
mod state;
mod tfvars;
mod transcript;
mod value;
mod workdir;
mod workplace;
mod zip;

pub use binary::Kind;
pub use driver::DriverOptions;
#[doc(inline)]
pub use fetch::Download;
pub use job::{Job, Plan, Variables};
pub use limits::Limits;
pub use plan::{Action, Attribute, Change, Changes, Detail, PlannedOutput, Reason};
pub use source::{ModuleSource, SourceFile};
pub use state::{Instance, Output, State};
pub use value::PlanValue;

pub(crate) use binary::{Engine, NotInstalled};
pub(crate) use commands::STATE_FILE;
pub(crate) use driver::Driver;
pub(crate) use events::{Creation, Diagnostic, EngineEvent};
pub(crate) use job::Reading;
pub(crate) use pins::Pins;
pub(crate) use redact::{HIDDEN, Redactor};
pub(crate) use source::{backend_line, is_configuration, sensitive_variables};
pub(crate) use standalone::{Standalone, Verb};
pub(crate) use state::is_among;

// For the tests.
pub use value::UNKNOWN;

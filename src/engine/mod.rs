//! The one door to the engine binary: command lines, environment, events, plan and state formats, provider host.

mod binary;
mod commands;
mod driver;
mod environment;
mod events;
pub mod fetch;
pub mod host;
mod job;
mod limits;
mod module;
mod outline;
mod output;
mod pins;
mod plan;
pub mod process;
mod prune;
mod redact;
mod source;
mod standalone;
mod state;
mod transcript;
mod value;

pub use binary::{Engine, Kind, NotInstalled};
pub use commands::{STATE_FILE, Turn};
pub use driver::{Driver, DriverOptions};
pub use events::{Creation, Diagnostic, Event};
pub use job::{Job, Plan, Reading, Variables};
pub use limits::Limits;
pub use module::Module;
pub use pins::{Pin, Pins};
pub use plan::{Action, Attribute, Change, Changes, Detail, PlannedOutput, Reason};
pub use redact::{HIDDEN, Redactor};
pub use source::{ModuleSource, SourceFile, backend_line, is_configuration, sensitive_variables};
pub use standalone::{Standalone, Verb};
pub use state::{Instance, Output, State, is_among};
pub use value::{PlanValue, UNKNOWN};

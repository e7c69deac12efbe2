//! The one door to the engine binary.

mod binary;
mod environment;
mod state;

pub use binary::{Engine, Kind, NotInstalled};
pub use state::{Instance, Output, State};

pub mod host;

//! What the operator sees.

mod conclusion;
mod diff;
mod findings;
mod log;
mod markdown;
mod questions;
mod rounds;
mod summary;
mod terminal;
mod text;
pub mod yaml;

pub use conclusion::{conclude, print_error, print_usage};
pub use findings::{OUTDATED, certificates};
pub use log::{LogFormat, start as start_log};
pub use rounds::Rounds;
pub use terminal::{Preferences, Terminal};
pub use text::{Text, counted, listed, print_bytes, print_json, wrapped};

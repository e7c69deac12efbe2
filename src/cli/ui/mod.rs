//! What the operator sees.

mod conclusion;
mod log;
mod summary;
mod terminal;
mod text;

pub use conclusion::{conclude, print_error};
pub use log::{LogFormat, start as start_log};
pub use terminal::Terminal;
pub use text::{Text, print_bytes, print_json};

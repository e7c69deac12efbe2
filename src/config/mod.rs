//! The cluster file, and finding templates.

mod node_template;

pub use node_template::{NodeTemplate, Taint, TaintEffect};

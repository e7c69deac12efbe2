//! Decides, and does no I/O: wanted units + recorded units + plans + policy -> ordered work, or a refusal as data.

mod admission;
mod approval;
mod class;
mod machine;
mod order;
mod placement;

pub use crate::error::Refusal;
pub use approval::{Answers, Destructive, Policy, Skip, Topic, Verdict, approval_id, decide, match_approval};
pub use class::{Class, Proposal, Standing};
pub use machine::Machine;
pub use order::{Halt, Next, Node, Outcome, Rules, Schedule, Work};
pub use placement::{node_name, number_zones, place, split_name};

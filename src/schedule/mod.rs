//! Decides, and does no I/O: wanted units + recorded units + plans + policy -> ordered work, or a refusal as data.

mod admission;
mod approval;
mod assess;
mod caution;
mod class;
mod deferral;
mod identity;
mod machine;
mod order;
mod placement;
mod proposal;
mod survey;
mod within;

pub use approval::{Answers, Destructive, Policy, Skip, Topic, Verdict, decide};
pub use assess::{Assessment, Facts, Finding, Health, HookUse, UnitAction, Work, assess};
pub use caution::cautions;
pub use class::{Class, ProviderRules};
pub use deferral::{BaseOutlook, Basis, Outputs, agreed_changes};
pub use identity::{PlanKey, approval_id, match_approval, plan_id};
pub use machine::{Machine, has_all_vanished};
pub use order::{Halt, Next, Node, Outcome, Rules, Schedule};
pub use placement::{members, node_name, number_zones, place, split_name};
pub use proposal::Proposal;
pub use within::{changes_beyond, covers};

pub use crate::error::Refusal;

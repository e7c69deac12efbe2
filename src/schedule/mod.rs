//! Decides, and does no I/O: wanted units + recorded units + plans + policy -> ordered work, or a refusal as data.

mod admission;
mod approval;
mod assess;
mod caution;
mod class;
mod deferral;
mod doubt;
mod identity;
mod kubernetes;
mod listing;
mod machine;
mod order;
mod placement;
mod proposal;
mod strays;
mod survey;
mod within;

pub use approval::{Answers, Destructive, Policy, Skip, Topic, Verdict, decide};
pub use assess::{Assessment, Facts, Finding, Health, HookUse, UnitAction, Work, assess};
pub use caution::cautions;
pub use class::{Class, ProviderRules};
pub use deferral::{BaseOutlook, Basis, Outputs, agreed_changes};
pub use doubt::{Doubt, Sighting};
pub use identity::{PlanKey, approval_id, match_approval, plan_id};
pub use kubernetes::{
    KUBELET, KUBERNETES, KUBERNETES_NODE, KubernetesVersion, MasterFacts, MasterStep, Member, check_upgrade,
    master_step, may_pause, may_remove,
};
pub use listing::{Account, CloudObject, KubernetesObject, Listing, address_tag, tagged_address};
pub use machine::{Machine, has_all_vanished};
pub use order::{Halt, Next, Node, Outcome, Rules, Schedule};
pub use placement::{members, node_name, number_zones, place, split_name};
pub use proposal::Proposal;
pub use strays::{Holdings, Kept, Stray, deletion_of, left_by_kubernetes, strays, tracked_ids};
pub use within::{changes_beyond, covers};

pub use crate::error::Refusal;

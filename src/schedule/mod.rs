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

pub use crate::error::Refusal;
pub use approval::{Answers, Destructive, Policy, Skip, Topic, Verdict, decide};
pub use assess::{Assessment, UnitAction};
pub use class::{Class, ProviderRules};
pub use order::Outcome;
pub use proposal::Proposal;
pub use strays::Kept;

pub(crate) use assess::{Facts, Finding, Health, HookUse, Work, assess};
pub(crate) use caution::cautions;
pub(crate) use deferral::{BaseOutlook, Basis, Outputs, agreed_changes};
pub(crate) use doubt::{Doubt, Lookup};
pub(crate) use identity::{PlanKey, approval_id, match_approval, plan_id};
pub(crate) use kubernetes::{KUBELET, KUBERNETES, KUBERNETES_NODE};
pub(crate) use listing::{CloudObject, KubernetesObject, Listing, address_tag, tagged_address};
pub(crate) use machine::{Machine, has_all_vanished};
pub(crate) use order::{Halt, Next, Node, Rules, Schedule};
pub(crate) use placement::{members, node_name, number_zones, place, split_name};
pub(crate) use strays::{Holdings, Stray, deletion_of, left_by_kubernetes, strays, tracked_ids};
pub(crate) use within::{changes_beyond, covers};

// For the tests.
pub use kubernetes::{
    KubernetesVersion, MasterFacts, MasterStep, Member, check_upgrade, master_step, may_pause, may_remove,
};

//! The one function that decides what may be applied, for a single runner and for a whole command alike.

use std::collections::{HashMap, HashSet};

use super::identity::{allows, is_plan_id};
use super::{Class, Proposal, Refusal, covers};
use crate::store::{Approval, ApprovedUnit};

/// What may be applied without asking, and what a no means. [`decide`] goes by it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// `--yes`.
    pub auto_approve: bool,
    /// Somebody is there to answer questions.
    pub can_ask: bool,
    /// What becomes of a unit with a destructive change.
    pub destructive: Destructive,
    /// A no skips the unit; otherwise it aborts.
    pub skip_on_deny: bool,
    /// Use, without asking, a state that the cluster's record doesn't account for.
    pub allow_left_over: bool,
}

/// What becomes of a unit that has a destructive change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Destructive {
    /// A question of its own; skipped if questions are answered automatically.
    #[default]
    Ask,
    /// Skipped, and not counted as left to do.
    Dismiss,
    /// Treated like any other.
    Allow,
}

/// In the order in which they are asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// Using a state that the cluster's record doesn't account for.
    LeftOverState,
    /// Applying changes, none of which is destructive.
    Changes,
    /// Applying changes that delete, replace or forget something.
    DestructiveChanges,
}

/// Why a unit's changes are not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// The operator has answered no.
    Declined,
    /// They need an approval that has not been given.
    NeedsApproval,
    /// They are destructive, and the policy dismisses those.
    Dismissed,
    /// Its change came back right after it was last applied.
    Recurs,
}

/// What [`decide`] says to do with a unit's changes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// Apply them.
    Apply,
    /// Ask the operator, record the answer, and decide again.
    Ask(Topic),
    /// Leave this unit, and go on with others.
    Skip(Skip),
    /// A no, where the policy doesn't skip.
    Abort,
    /// Stop with this error.
    Refuse(Refusal),
}

/// What the operator has said so far.
#[derive(Debug, Default)]
pub struct Answers {
    approved: HashMap<String, Vec<ApprovedUnit>>,
    /// What `--approve` covers.
    pub(crate) by_id: Option<Approval>,
    left_over_used: HashSet<String>,
    declined: HashSet<String>,
}

impl Answers {
    /// Notes the operator's answer on one unit and topic.
    pub fn record(&mut self, proposal: &Proposal, topic: Topic, yes: bool) {
        let unit = proposal.unit.clone();
        match (yes, topic) {
            (false, _) => drop(self.declined.insert(unit)),
            (true, Topic::LeftOverState) => drop(self.left_over_used.insert(unit)),
            (true, _) => self.approved.entry(unit).or_default().push(proposal.approved()),
        }
    }

    fn cover(&self, proposal: &Proposal) -> bool {
        self.approved.get(&proposal.unit).is_some_and(|approved| approved.iter().any(|one| covers(one, proposal)))
    }
}

/// Says whether a unit's changes are applied, need a question first, or are left.
pub fn decide(proposal: &Proposal, policy: &Policy, answers: &Answers) -> Verdict {
    let ask = |topic| match policy {
        Policy { auto_approve: true, .. } => Verdict::Apply,
        Policy { can_ask: true, .. } => Verdict::Ask(topic),
        _ => Verdict::Refuse(Refusal::NobodyToAsk),
    };
    if answers.declined.contains(&proposal.unit) {
        return if policy.skip_on_deny { Verdict::Skip(Skip::Declined) } else { Verdict::Abort };
    }
    if proposal.left_over
        && !(policy.allow_left_over || policy.auto_approve || answers.left_over_used.contains(&proposal.unit))
    {
        return ask(Topic::LeftOverState);
    }
    let is_approved_by_id = answers.by_id.as_ref().is_some_and(|approval| allows(approval, proposal));
    let pins_all = answers.by_id.as_ref().is_some_and(|approval| is_plan_id(&approval.id));
    match (proposal.class(), &policy.destructive) {
        (None, _) => Verdict::Apply,
        _ if pins_all && (is_approved_by_id || proposal.surge) => Verdict::Apply,
        _ if pins_all => Verdict::Skip(Skip::NeedsApproval),
        _ if answers.cover(proposal) => Verdict::Apply,
        (Some(Class::Harmless | Class::Disruptive), _) | (_, Destructive::Allow) => ask(Topic::Changes),
        _ if is_approved_by_id => ask(Topic::Changes),
        (_, Destructive::Dismiss) => Verdict::Skip(Skip::Dismissed),
        _ if policy.auto_approve => Verdict::Skip(Skip::NeedsApproval),
        _ => ask(Topic::DestructiveChanges),
    }
}

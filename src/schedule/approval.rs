//! The one function that decides what may be applied, for a single runner and for a whole command alike.

use std::collections::{HashMap, HashSet};

use super::identity::{allows, is_plan_id};
use super::{Class, Proposal, Refusal, covers};
use crate::store::{Approval, ApprovedUnit};

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// `--yes`.
    pub auto_approve: bool,
    /// Somebody is there to answer questions.
    pub can_ask: bool,
    pub destructive: Destructive,
    /// A no skips the unit; otherwise it aborts.
    pub skip_on_deny: bool,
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
pub enum Topic {
    LeftOverState,
    Changes,
    DestructiveChanges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Declined,
    NeedsApproval,
    Dismissed,
    /// Its change came back right after it was last applied.
    Recurs,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Apply,
    Ask(Topic),
    Skip(Skip),
    /// A no, where the policy doesn't skip.
    Abort,
    Refuse(Refusal),
}

/// What the operator has said so far.
#[derive(Debug, Default)]
pub struct Answers {
    approved: HashMap<String, Vec<ApprovedUnit>>,
    /// What `--approve` covers.
    pub by_id: Option<Approval>,
    left_over_used: HashSet<String>,
    declined: HashSet<String>,
}

impl Answers {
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

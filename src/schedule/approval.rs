//! The one function that decides what may be applied, for a single runner and for a whole command alike.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Class, Proposal, Refusal};
use crate::engine::{Action, Change};
use crate::files::digest;
use crate::store::{Approval, Fingerprint};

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
    approved: HashMap<String, Vec<Proposal>>,
    /// The destructive changes that `--approve` covers.
    pub approved_by_id: BTreeSet<Fingerprint>,
    left_over_used: HashSet<String>,
    declined: HashSet<String>,
}

impl Answers {
    pub fn record(&mut self, proposal: &Proposal, topic: Topic, yes: bool) {
        let unit = proposal.unit.clone();
        match (yes, topic) {
            (false, _) => drop(self.declined.insert(unit)),
            (true, Topic::LeftOverState) => drop(self.left_over_used.insert(unit)),
            (true, _) => self.approved.entry(unit).or_default().push(proposal.clone()),
        }
    }

    fn cover(&self, proposal: &Proposal) -> bool {
        self.approved.get(&proposal.unit).is_some_and(|approved| approved.iter().any(|one| one.covers(proposal)))
    }
}

impl Proposal {
    /// Whether `later`, a new plan of the same unit, stays within this one.
    pub fn covers(&self, later: &Proposal) -> bool {
        later.changes.iter().all(|(change, class)| {
            let by_creation = self.unplanned && *class == Class::Harmless;
            by_creation || self.changes.iter().any(|(approved, limit)| class <= limit && is_within(change, approved))
        })
    }
}

/// An apply that failed half-way leaves a creation of a replacement, or a remnant to clear.
fn is_within(later: &Change, approved: &Change) -> bool {
    let finishes = approved.action.creates() && (later.action == Action::Create || later.clears_a_remnant());
    later.address == approved.address && (later.action == approved.action || finishes)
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
    match (proposal.class(), &policy.destructive) {
        (None, _) => Verdict::Apply,
        _ if answers.cover(proposal) => Verdict::Apply,
        (Some(Class::Harmless | Class::Disruptive), _) | (_, Destructive::Allow) => ask(Topic::Changes),
        _ if is_approved_by_id(proposal, &answers.approved_by_id) => ask(Topic::Changes),
        (_, Destructive::Dismiss) => Verdict::Skip(Skip::Dismissed),
        _ if policy.auto_approve => Verdict::Skip(Skip::NeedsApproval),
        _ => ask(Topic::DestructiveChanges),
    }
}

/// A remnant of an approved replacement is another object than the one that was approved, but is part of its work.
fn is_approved_by_id(proposal: &Proposal, approved: &BTreeSet<Fingerprint>) -> bool {
    proposal.destructive_changes().all(|change| {
        let own = proposal.fingerprint(change);
        let left_this = |one: &Fingerprint| {
            (&one.unit, &one.address, one.action) == (&own.unit, &own.address, Action::Replace)
                && (one.values == own.values || one.identity == own.identity && own.action == Action::Delete)
        };
        approved.contains(&own) || change.clears_a_remnant() && approved.iter().any(left_this)
    })
}

fn fingerprints<'a>(proposals: impl IntoIterator<Item = &'a Proposal>) -> BTreeSet<Fingerprint> {
    let each = |proposal: &'a Proposal| proposal.destructive_changes().map(|change| proposal.fingerprint(change));
    proposals.into_iter().flat_map(each).collect()
}

/// The same on every computer for the same destructive changes to the same cluster; `None` if there are none.
pub fn approval_id<'a>(uuid: &str, proposals: impl IntoIterator<Item = &'a Proposal>) -> Option<String> {
    let changes = fingerprints(proposals);
    (!changes.is_empty()).then(|| digest(serde_json::json!([uuid, changes]).to_string())[..16].to_owned())
}

/// What `--approve ID` covers: the destructive changes if they have that ID, or are what a run under it left.
/// `any_deferred`: some nodes can't be planned yet, so having no destructive change so far proves nothing.
pub fn match_approval(
    id: &str,
    uuid: &str,
    proposals: &[&Proposal],
    any_deferred: bool,
    earlier: Option<&Approval>,
) -> Result<Approval, Refusal> {
    let id = id.trim().to_lowercase();
    let is_left =
        |earlier: &&Approval| earlier.id == id && proposals.iter().all(|one| is_approved_by_id(one, &earlier.changes));
    match (earlier.filter(is_left), approval_id(uuid, proposals.iter().copied())) {
        (Some(earlier), _) => Ok(earlier.clone()),
        (None, current) if current.as_ref().map_or(any_deferred, |current| *current != id) => {
            Err(Refusal::StaleApproval { given: id, current })
        }
        _ => Ok(Approval { id, changes: fingerprints(proposals.iter().copied()) }),
    }
}

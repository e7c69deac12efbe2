//! One unit in the course of a command.

use std::sync::Arc;
use std::time::Duration;

use super::{Status, UnitReport, UnitStatus};
use crate::error::Coded;
use crate::runner::{CheckRunner, Runner, UnitPlan};
use crate::schedule::{Class, Outcome, Proposal, Skip};
use crate::store::{NodeAction, NodeRecord, StoredUnit};

pub(super) struct Target {
    pub name: String,
    /// `None` for the base.
    pub node: Option<NodeRecord>,
    pub wanted: bool,
    /// `--only` leaves it in.
    pub selected: bool,
    /// As it was when the command began.
    pub stored: Arc<StoredUnit>,
    /// It has hooks to finish, and this command runs hooks.
    pub owes: bool,
    pub planner: Arc<CheckRunner>,
    /// `None` in a check.
    pub runner: Option<Arc<Runner>>,
    pub found: Found,
    pub skip: Option<Skip>,
    pub result: Option<Result<Outcome, Coded>>,
    pub took: Duration,
}

pub(super) enum Found {
    Nothing,
    Plan(Box<UnitPlan>),
    /// A node to create, which is planned when its turn comes.
    Creation(Proposal),
    Deferred,
    Busy,
    Error(Coded),
}

impl Target {
    pub fn plan(&self) -> Option<&UnitPlan> {
        if let Found::Plan(plan) = &self.found { Some(plan) } else { None }
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        if let Found::Creation(proposal) = &self.found {
            Some(proposal)
        } else {
            self.plan().map(|plan| &plan.proposal)
        }
    }

    pub fn class(&self) -> Option<Class> {
        self.proposal()?.class()
    }

    pub fn changes_outputs(&self) -> bool {
        self.plan().is_some_and(|plan| !plan.plan.changes.outputs.is_empty())
    }

    /// It has been in service, as far as anybody can tell.
    pub fn exists(&self) -> bool {
        self.stored.is_complete() || self.stored.is_left_over()
    }

    /// Its turn needs nobody's judgement: it disturbs and deletes nothing, and resumes no change that did.
    pub fn is_harmless(&self) -> bool {
        let resumes = self.owes && self.stored.owed().is_some_and(|owed| owed.action != NodeAction::Create);
        self.wanted && self.class() <= Some(Class::Harmless) && !resumes && !self.stored.is_left_over()
    }

    pub fn error(&self) -> Option<&Coded> {
        match (&self.result, &self.found) {
            (Some(Err(error)), _) | (_, Found::Error(error)) => Some(error),
            _ => None,
        }
    }

    pub fn status(&self) -> UnitStatus {
        match (&self.found, self.class()) {
            (Found::Error(_), _) => UnitStatus::Error,
            (Found::Busy, _) => UnitStatus::Busy,
            (Found::Deferred, _) => UnitStatus::Deferred,
            _ if !self.wanted => UnitStatus::Abandoned,
            (_, Some(Class::Destructive)) => UnitStatus::DestructivelyChanged,
            _ if !self.stored.holds_resources() && !self.exists() => UnitStatus::Absent,
            (_, None) if self.stored.is_complete() && !self.owes => UnitStatus::Ok,
            _ => UnitStatus::Changed,
        }
    }

    pub fn outcome(&self) -> Outcome {
        match &self.result {
            _ if self.error().is_some() => Outcome::Failed,
            _ if self.status() == UnitStatus::Ok && matches!(self.found, Found::Plan(_)) => Outcome::Unchanged,
            Some(Ok(outcome)) => *outcome,
            _ if self.skip.is_some() => Outcome::Skipped,
            _ => Outcome::NotStarted,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.outcome(), Outcome::Applied | Outcome::Unchanged)
    }

    /// What is left of it.
    pub fn remains(&self) -> Status {
        match self.class() {
            _ if self.error().is_some() => Status::Error,
            _ if self.is_done() => Status::InSync,
            Some(Class::Destructive) => Status::Destructive,
            _ => Status::Changed,
        }
    }

    pub fn report(&self) -> UnitReport {
        let changes = self.proposal().into_iter().flat_map(|proposal| &proposal.changes);
        UnitReport {
            name: self.name.clone(),
            group: self.node.as_ref().map(|node| node.group.clone()),
            status: self.status(),
            outcome: self.runner.is_some().then(|| self.outcome()),
            changes: changes.map(|(change, _)| change.into()).collect(),
            error: self.error().cloned(),
            seconds: (self.took.as_secs_f64() * 1000.0).round() / 1000.0,
        }
    }
}

//! One unit in the course of a command.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::variables::{add_new_outputs, present_outputs};
use super::wanted::Wanted;
use super::{Options, Status, UnitStatus};
use crate::engine::{Change, PlanValue, Variables};
use crate::error::Coded;
use crate::runner::{CheckRunner, Runner, UnitPlan};
use crate::schedule::{Assessment, Basis, Class, Finding, Node, Outcome, Outputs, Proposal, Skip, UnitAction, Work};
use crate::store::{NodeAction, NodeRecord, StoredUnit};

pub(super) struct Unit {
    pub name: String,
    /// `None` for the base.
    pub node: Option<NodeRecord>,
    /// `--only` leaves it in.
    pub selected: bool,
    /// As it was when the command began.
    pub stored: Arc<StoredUnit>,
    pub planner: Arc<CheckRunner>,
    /// `None` in a check.
    pub runner: Option<Arc<Runner>>,
    pub basis: Basis,
    pub found: Found,
    pub assessment: Assessment,
    /// It would be disturbed for a change that comes back however often it is applied.
    pub recurs: bool,
    pub skip: Option<Skip>,
    pub result: Option<Result<Outcome, Coded>>,
    pub took: Duration,
}

pub(super) enum Found {
    Nothing,
    Plan(Box<UnitPlan>),
    /// Its assessment has what can be told before it is planned.
    Outlook,
    Busy,
    Error(Coded),
}

impl Unit {
    pub fn set_found(&mut self, found: Found) {
        self.assessment = match &found {
            Found::Plan(planned) => planned.assessment.clone(),
            Found::Outlook => self.planner.assess(Finding::Provisional(&Default::default())),
            Found::Error(_) => self.planner.assess(Finding::Failed),
            Found::Nothing | Found::Busy => self.planner.assess(Finding::NotPlanned),
        };
        self.found = found;
        self.recurs |= self.plan().is_some_and(|plan| plan.recurs);
    }

    /// With the base's present outputs.
    pub fn variables(&self, wanted: Option<&Wanted>) -> Result<Variables> {
        match wanted {
            Some(wanted) => self.variables_with(wanted, &present_outputs(&wanted.ledger)),
            None => Ok(self.planner.variables().clone()),
        }
    }

    /// Worked out now for a wanted unit. Any other has its recorded ones, and what today's templates may need besides.
    pub fn variables_with(&self, wanted: &Wanted, base: &Outputs) -> Result<Variables> {
        if self.is_wanted() {
            let variables = wanted.variables_with(self.node.as_ref(), base);
            return variables.with_context(|| format!("can't work out the variables of {}", self.name));
        }
        let mut recorded = self.planner.variables().clone();
        add_new_outputs(&mut recorded, base);
        Ok(recorded)
    }

    pub fn plan(&self) -> Option<&UnitPlan> {
        if let Found::Plan(plan) = &self.found { Some(plan) } else { None }
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        matches!(self.found, Found::Plan(_) | Found::Outlook).then_some(&self.assessment.proposal)
    }

    /// Naming a node is the way to have a recurring change applied again all the same.
    pub fn is_spared(&self, options: &Options) -> bool {
        self.recurs && !options.only.contains(&self.name) && !options.replace.contains(&self.name)
    }

    pub fn class(&self) -> Option<Class> {
        self.proposal()?.class()
    }

    pub fn is_wanted(&self) -> bool {
        self.assessment.action != UnitAction::Delete
    }

    /// An extra node that this run is to make.
    pub fn is_new_extra(&self) -> bool {
        self.assessment.proposal.surge && self.is_wanted()
    }

    pub fn has_pending_hooks(&self) -> bool {
        self.assessment.steps == [Work::Finish]
    }

    /// It can be applied with nobody watching: it disturbs and deletes nothing, and resumes no change that did.
    pub fn is_harmless(&self) -> bool {
        let resumes =
            self.has_pending_hooks() && self.stored.pending_hooks().is_some_and(|one| one.action != NodeAction::Create);
        let unprotects = |change: &Change| *change.after.get("protect") == PlanValue::Plain(false.into());
        let takes_protection_off = self.node.is_none() && self.assessment.proposal.planned_changes().any(unprotects);
        self.assessment.is_harmless() && !resumes && !takes_protection_off
    }

    /// As a schedule sees it. `named` are the nodes that the operator has named for replacement.
    pub fn as_node(&self, named: &[String]) -> Option<Node> {
        let (node, assessment) = (self.node.as_ref()?, &self.assessment);
        Some(Node {
            name: self.name.clone(),
            group: node.group.clone(),
            index: node.index,
            max_unavailable: node.max_unavailable,
            wanted: self.is_wanted(),
            surge: node.surge,
            keeps_running: assessment.keeps_running,
            exists: assessment.exists,
            health: assessment.health,
            named: named.contains(&self.name),
            steps: assessment.steps.iter().copied().filter(|_| self.selected).collect(),
            held: self.skip.is_some() || self.proposal().is_none(),
        })
    }

    pub fn error(&self) -> Option<&Coded> {
        match (&self.result, &self.found) {
            (Some(Err(error)), _) | (_, Found::Error(error)) => Some(error),
            _ => None,
        }
    }

    pub fn status(&self) -> UnitStatus {
        let Assessment { proposal, action, steps, .. } = &self.assessment;
        match (&self.found, action, proposal.class()) {
            (Found::Error(_), ..) => UnitStatus::Error,
            (Found::Busy, ..) => UnitStatus::Busy,
            (Found::Nothing, ..) => UnitStatus::Unchecked,
            (Found::Outlook, _, None) => UnitStatus::Deferred,
            (_, UnitAction::Delete, _) => UnitStatus::Abandoned,
            (.., Some(Class::Destructive)) => UnitStatus::DestructivelyChanged,
            (_, UnitAction::Create, _) if !self.stored.holds_resources() => UnitStatus::Absent,
            (_, UnitAction::Change, None) if *steps == [Work::Update] && !proposal.left_over => UnitStatus::Ok,
            _ => UnitStatus::Changed,
        }
    }

    pub fn outcome(&self) -> Outcome {
        match &self.result {
            _ if self.error().is_some() => Outcome::Failed,
            _ if self.status() == UnitStatus::Ok => Outcome::Unchanged,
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
}

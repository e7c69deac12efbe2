//! The runner that applies: it takes a unit through its steps, with approval first and hooks around them.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::hook::{HookNode, LockCheck};
use super::{Approvals, CheckRunner, StateSaver, Summary, UnitPlan};
use crate::engine::Variables;
use crate::schedule::{Outcome, Policy, Work};
use crate::shutdown::ShutdownHook;
use crate::store::{LockedLedger, NodeAction, PendingHooks, UnitRecord};

/// Takes one unit through plan, hooks, apply and save.
pub struct Runner {
    pub(super) planner: Arc<CheckRunner>,
    pub(super) ledger: LockedLedger,
    pub(super) policy: Policy,
    pub(super) approvals: Arc<Approvals>,
    pub(super) savers: Vec<Arc<dyn StateSaver>>,
    /// Locked while it works, which is what its shutdown hook waits for.
    pub(super) working: Mutex<()>,
}

pub struct StepResult {
    pub outcome: Result<Outcome>,
    /// The one that the step went by, if it came as far as that.
    pub plan: Option<UnitPlan>,
}

impl Deref for Runner {
    type Target = Arc<CheckRunner>;

    fn deref(&self) -> &Arc<CheckRunner> {
        &self.planner
    }
}

impl Runner {
    /// What it may apply without asking, as its phase and its builder have set that.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Plans, and applies what its policy or the operator approves.
    pub async fn run(self: &Arc<Self>) -> Result<Outcome> {
        self.apply(None).await
    }

    /// Takes all the steps of `plan`, or of a new one if its inputs have changed, as far as that is approved.
    pub async fn apply(self: &Arc<Self>, plan: Option<UnitPlan>) -> Result<Outcome> {
        let planned = self.plan_with(self.spec.variables.clone(), plan).await?;
        let (steps, mut plan, mut outcome) = (planned.steps.clone(), Some(planned), Outcome::Unchanged);
        for work in steps {
            match self.step(work, self.spec.variables.clone(), plan.take()).await.outcome? {
                Outcome::Applied => outcome = Outcome::Applied,
                Outcome::Unchanged => {}
                left => return Ok(left),
            }
        }
        Ok(outcome)
    }

    /// Takes one step by `plan`, or by a new one if its inputs have changed. Dropping the future doesn't abandon the
    /// apply: use the shutdown for that.
    pub(crate) async fn step(self: &Arc<Self>, work: Work, variables: Variables, plan: Option<UnitPlan>) -> StepResult {
        let runner = self.clone();
        let task = tokio::spawn(async move {
            let _working = runner.working.lock().await;
            if runner.control.stop.is_cancelled() {
                return StepResult { outcome: Ok(Outcome::NotStarted), plan: None };
            }
            match runner.plan_with(variables, plan).await {
                Ok(plan) => StepResult { outcome: runner.take_step(work, &plan).await, plan: Some(plan) },
                Err(error) => StepResult { outcome: Err(error), plan: None },
            }
        });
        task.await.unwrap_or_else(|error| StepResult { outcome: Err(error.into()), plan: None })
    }

    async fn take_step(&self, work: Work, planned: &UnitPlan) -> Result<Outcome> {
        let assessment = &planned.assessment;
        // Only a roll may take a node out of service, so a new plan must not turn out to need that.
        let needs_a_roll = assessment.steps == [Work::Disrupt] && work != Work::Disrupt;
        if needs_a_roll || !self.is_approved(planned).await? {
            return Ok(Outcome::Skipped);
        }
        // A machine that has vanished needs no deleting, but its hooks still have a Node to remove.
        let is_change = !planned.plan.changes.is_empty() || planned.job.destroy && self.stored().holds_resources();
        let is_change = is_change || assessment.restarts_kubelet();
        match assessment.disturbance.filter(|_| is_change && !self.spec.hooks.is_empty()) {
            // A machine that is off has nothing to drain, but is waited for like one that has been changed.
            _ if assessment.steps.contains(&Work::Start) => {
                self.record_pending_hooks(planned).await?;
                self.start(planned).await?;
            }
            None if assessment.joins() => {
                self.record_pending_hooks(planned).await?;
                self.apply_and_record(planned).await?;
            }
            Some(action) => self.apply_within_hooks(planned, action).await?,
            None => self.apply_and_record(planned).await?,
        }
        let had_hooks = work != Work::Start && self.run_pending_hooks(planned.job.destroy).await?;
        if planned.template_drift.is_some() {
            self.spec.hooks.mend(&self.locked_hook_node()).await?;
        }
        if planned.job.destroy {
            self.ledger.remove_unit(self.name()).await?;
        }
        let changed = assessment.proposal.class().is_some() || planned.job.destroy || had_hooks;
        Ok(if changed { Outcome::Applied } else { Outcome::Unchanged })
    }

    pub(super) async fn is_approved(&self, planned: &UnitPlan) -> Result<bool> {
        let summary = Summary { entries: vec![self.summary_entry(&planned.assessment)], ..Summary::default() };
        let cases = [(&planned.proposal, self.policy)];
        Ok(self.approvals.settle(self.spec.phase, &cases, Some(summary), &self.control.stop).await?[0].is_none())
    }

    async fn record_pending_hooks(&self, planned: &UnitPlan) -> Result<()> {
        if !self.spec.hooks.is_empty() {
            let pending =
                self.pending(self.stored().pending_hooks().map_or(NodeAction::Update, |earlier| earlier.action));
            self.edit_record(planned, |record| (record.pending_hooks, record.never_ready) = (Some(pending), true))
                .await?;
        }
        Ok(())
    }

    async fn apply_within_hooks(&self, planned: &UnitPlan, action: NodeAction) -> Result<()> {
        let (hooks, mut node) = (&self.spec.hooks, self.locked_hook_node());
        let was_never_ready = node.never_ready;
        (node.never_ready, node.keeps_running) = (was_never_ready || planned.joins(), planned.keeps_running);
        let (earlier, pending) = (self.stored().pending_hooks().cloned(), self.pending(action));
        self.edit_record(planned, |record| record.pending_hooks = Some(pending.clone())).await?;
        if let Err(error) = hooks.before(&node, action, &self.control).await {
            self.edit_record(planned, |record| record.pending_hooks = earlier).await?;
            return Err(error);
        }
        let applied = async {
            self.edit_record(planned, |record| record.never_ready = true).await?;
            self.apply_and_record(planned).await
        };
        let result = applied.await;
        if result.is_err() {
            hooks.abandon(&node, action).await;
            if self.stored().resources_digest() == pending.resources && self.stored().journal.is_none() {
                // The error of the apply matters more, and hooks that stay pending are run by the next command.
                let undo =
                    |record: &mut UnitRecord| (record.pending_hooks, record.never_ready) = (earlier, was_never_ready);
                let _ = self.edit_record(planned, undo).await;
            }
        }
        result
    }

    /// An unfinished earlier change stays part of this one.
    fn pending(&self, action: NodeAction) -> PendingHooks {
        let stored = self.stored();
        let resources =
            stored.pending_hooks().map_or_else(|| stored.resources_digest(), |earlier| earlier.resources.clone());
        PendingHooks { action, resources, outputs: stored.outputs(false) }
    }

    /// Finishes the hooks of this run's change, or of one that an earlier run began. Says whether there were any.
    async fn run_pending_hooks(&self, is_deleted: bool) -> Result<bool> {
        let (hooks, stored, mut node) = (&self.spec.hooks, self.stored(), self.locked_hook_node());
        let Some((record, pending)) = stored.record.as_ref().zip(stored.pending_hooks()).filter(|_| !hooks.is_empty())
        else {
            return Ok(false);
        };
        if !stored.holds_resources() {
            node.outputs = pending.outputs.clone();
        }
        if is_deleted {
            // Whatever was begun, there is no machine to wait for any more.
            hooks.finish(&node, NodeAction::Delete, &self.control).await?;
        } else if stored.pending_change_took_place() {
            hooks.finish(&node, pending.action, &self.control).await?;
        } else {
            hooks.after(&node, pending.action, false).await?;
        }
        self.ledger
            .save_record(self.name(), &UnitRecord { pending_hooks: None, never_ready: false, ..record.clone() })
            .await?;
        Ok(true)
    }

    fn locked_hook_node(&self) -> HookNode {
        HookNode { lock: LockCheck(Some(self.ledger.clone())), ..self.hook_node() }
    }
}

#[async_trait]
impl ShutdownHook for Runner {
    async fn shut_down(&self) {
        self.control.stop.cancel();
        drop(self.working.lock().await);
    }
}

//! The runner that applies: approval, hooks, the apply with its retries, and the unit's record.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Error, Result};
use async_trait::async_trait;
use backon::BackoffBuilder;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::check_runner::RETRIES;
use super::{Approvals, CheckRunner, StateSaver, Summary, UnitPlan};
use crate::engine::State;
use crate::error::{Code, Coded};
use crate::schedule::{Class, Outcome, Policy};
use crate::shutdown::ShutdownHook;
use crate::store::{DELETION, Inputs, LockedLedger, NodeAction, Owed, UnitRecord};

/// Takes one unit through plan, hooks, apply and save.
pub struct Runner {
    planner: Arc<CheckRunner>,
    ledger: LockedLedger,
    policy: Policy,
    approvals: Arc<Approvals>,
    savers: Vec<Arc<dyn StateSaver>>,
    /// The last plan that it made. Locked while it works, which is what its shutdown hook waits for.
    latest: Mutex<Option<UnitPlan>>,
}

impl Deref for Runner {
    type Target = Arc<CheckRunner>;

    fn deref(&self) -> &Arc<CheckRunner> {
        &self.planner
    }
}

impl Runner {
    pub(super) fn new(
        planner: Arc<CheckRunner>,
        ledger: LockedLedger,
        policy: Policy,
        approvals: Arc<Approvals>,
        savers: Vec<Arc<dyn StateSaver>>,
    ) -> Self {
        Self { planner, ledger, policy, approvals, savers, latest: Mutex::default() }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Plans, and applies what its policy or the operator approves.
    pub async fn run(self: &Arc<Self>) -> Result<Outcome> {
        self.apply(None).await
    }

    /// Applies `plan`, or a new one if its inputs have changed, as far as that is approved. Dropping
    /// the future doesn't abandon the apply: use the shutdown for that.
    pub async fn apply(self: &Arc<Self>, plan: Option<UnitPlan>) -> Result<Outcome> {
        let runner = self.clone();
        tokio::spawn(async move {
            let mut latest = runner.latest.lock().await;
            runner.work(plan, &mut latest).await
        })
        .await?
    }

    /// The plan that the last [`apply`](Self::apply) went by.
    pub async fn latest_plan(&self) -> Option<UnitPlan> {
        self.latest.lock().await.clone()
    }

    async fn work(&self, given: Option<UnitPlan>, latest: &mut Option<UnitPlan>) -> Result<Outcome> {
        if self.control.stop.is_cancelled() {
            return Ok(Outcome::NotStarted);
        }
        // It was given its place among the other nodes as harmless, so it must not turn out to be more.
        let must_be_harmless = given.as_ref().is_some_and(|given| given.proposal.class() <= Some(Class::Harmless));
        let planned = &*latest.insert(self.renew(given).await?);
        let disturbs =
            self.action(planned).is_some_and(|action| action != NodeAction::Delete) && self.stored().is_complete();
        if must_be_harmless && disturbs || !self.is_approved(planned).await? {
            return Ok(Outcome::Skipped);
        }
        // A machine that has vanished needs no deleting, but its hooks still have a Node to remove.
        let is_change = !planned.plan.changes.is_empty() || planned.job.destroy && self.stored().holds_resources();
        match self.action(planned).filter(|_| is_change && !self.spec.hooks.is_empty()) {
            Some(action) => self.apply_within_hooks(planned, action).await?,
            None => self.apply_and_record(planned).await?,
        }
        let owed = self.pay_what_is_owed().await?;
        if !planned.template_drift.is_empty() {
            self.spec.hooks.mend(&self.hook_node(self.stored().outputs(false))).await?;
        }
        if planned.job.destroy {
            self.ledger.remove_unit(self.name()).await?;
        }
        let changed = planned.proposal.class().is_some() || planned.job.destroy || owed;
        Ok(if changed { Outcome::Applied } else { Outcome::Unchanged })
    }

    async fn is_approved(&self, planned: &UnitPlan) -> Result<bool> {
        let summary = Summary { entries: vec![self.summary_entry(&planned.proposal)], ..Summary::default() };
        let cases = [(&planned.proposal, self.policy)];
        Ok(self.approvals.settle(self.spec.phase, &cases, Some(summary), &self.control.stop).await?[0].is_none())
    }

    /// What the plan does to the machine; `None` if that runs on undisturbed.
    fn action(&self, planned: &UnitPlan) -> Option<NodeAction> {
        let stored = self.stored();
        match planned.proposal.class() {
            _ if planned.job.destroy => Some(NodeAction::Delete),
            _ if !stored.is_complete() && !stored.is_left_over() => Some(NodeAction::Create),
            None | Some(Class::Harmless) => None,
            _ => Some(self.spec.machine.action(&planned.plan.changes, stored.owed().map(|owed| owed.action))),
        }
    }

    async fn apply_within_hooks(&self, planned: &UnitPlan, action: NodeAction) -> Result<()> {
        let (hooks, stored) = (&self.spec.hooks, self.stored());
        let node = self.hook_node(stored.outputs(false));
        let earlier = stored.owed().cloned();
        // An unfinished earlier change stays part of this one.
        let resources =
            earlier.as_ref().map_or_else(|| self.stored().resources_digest(), |earlier| earlier.resources.clone());
        let owed = Owed { action, resources, outputs: node.outputs.clone() };
        self.edit_record(planned, |record| record.owed = Some(owed.clone())).await?;
        if let Err(error) = hooks.before(&node, action, &self.control).await {
            self.edit_record(planned, |record| record.owed = earlier).await?;
            return Err(error);
        }
        let applied = async {
            self.edit_record(planned, |record| record.never_ready = true).await?;
            self.apply_and_record(planned).await
        };
        let result = applied.await;
        if result.is_err() {
            hooks.abandon(&node, action).await;
            if self.stored().resources_digest() == owed.resources && self.stored().journal.is_none() {
                // The error of the apply matters more, and a debt that stays is paid by the next run.
                let _ = self
                    .edit_record(planned, |record| (record.owed, record.never_ready) = (earlier, node.never_ready))
                    .await;
            }
        }
        result
    }

    /// Finishes the hooks of this run's change, or of one that an earlier run began. Says whether there were any.
    async fn pay_what_is_owed(&self) -> Result<bool> {
        let (hooks, stored) = (&self.spec.hooks, self.stored());
        let Some((record, owed)) = stored.record.as_ref().zip(stored.owed()).filter(|_| !hooks.is_empty()) else {
            return Ok(false);
        };
        let node = self.hook_node(if stored.holds_resources() { stored.outputs(false) } else { owed.outputs.clone() });
        if stored.owed_change_took_place() {
            hooks.finish(&node, owed.action, &self.control).await?;
        } else {
            hooks.after(&node, owed.action, false).await?;
        }
        self.ledger.save_record(self.name(), &UnitRecord { owed: None, never_ready: false, ..record.clone() }).await?;
        Ok(true)
    }

    async fn apply_and_record(&self, planned: &UnitPlan) -> Result<()> {
        let ledger = &self.ledger;
        let (applies, is_new) =
            (!planned.plan.changes.is_empty(), !self.stored().is_complete() && !planned.job.destroy);
        // All that it tracked has vanished, or its plugins have new addresses.
        let rewritten = match (&planned.job.state, &planned.plan.mended) {
            (Some(state), _) if planned.job.destroy && !applies && !state.is_empty() => {
                Some(State::blank().succeeding(state)?)
            }
            (_, Some(mended)) => Some(mended.clone()),
            // A complete unit always has a state, so that a missing one is noticed.
            (given, _) if self.stored().state.is_none() => given.clone().or_else(|| (!applies).then(State::blank)),
            _ => None,
        };
        if applies || rewritten.is_some() {
            ledger.keep_version(self.name(), if planned.job.destroy { DELETION } else { "apply" }).await?;
        }
        let inputs = self.inputs(planned).await?;
        if applies {
            self.edit_record(planned, |record| match record.complete {
                true => record.attempt = Some(inputs.clone()),
                false => record.inputs = inputs.clone(),
            })
            .await?;
        }
        if let Some(state) = rewritten {
            ledger.save_state(self.name(), &state).await?;
        }
        if applies {
            self.apply_with_retries(planned).await?;
        }
        self.edit_record(planned, |record| {
            record.changed_at = if applies { Timestamp::now() } else { record.changed_at };
            (record.node, record.inputs, record.attempt) = (self.spec.node.clone(), inputs, None);
            record.complete |= !planned.job.destroy;
            record.recovered.clear();
        })
        .await?;
        if is_new { ledger.keep_first_version(self.name()).await } else { Ok(()) }
    }

    /// After a failed apply the saved plan is stale, so a retry plans again.
    async fn apply_with_retries(&self, first: &UnitPlan) -> Result<()> {
        let (mut planned, mut pauses) = (first.clone(), RETRIES.build());
        while !planned.plan.changes.is_empty() {
            self.control.progress("applying");
            let applied = self
                .context
                .executor
                .apply(&self.ledger, &planned.job, &planned.plan, &self.savers, &self.control)
                .await;
            let Err(error) = applied else { break };
            if self.stored().journal.is_some() {
                return Err(self.with_what_is_in_doubt(error));
            }
            let error = self.pause_to_retry(error, &mut pauses).await?;
            planned = self.plan().await?;
            let disturbs_more =
                first.proposal.class() <= Some(Class::Harmless) && planned.proposal.class() > Some(Class::Harmless);
            if disturbs_more || !self.is_approved(&planned).await? {
                return Err(error.context("another try would go beyond what was approved"));
            }
        }
        Ok(self.stored().check_usable(self.name())?)
    }

    /// The usual advice, to run the command again, is no help where a person has to look in the cloud first.
    fn with_what_is_in_doubt(&self, error: Error) -> Error {
        let stored = self.stored();
        let is_nameless =
            stored.journal.iter().flat_map(|journal| journal.creating.values()).any(|one| one.id.is_none());
        let would_resume = matches!(Code::of(&error), Code::Engine | Code::CloudUnavailable | Code::Network);
        match stored.check_usable(self.name()) {
            Err(doubt) if is_nameless && would_resume && stored.claimant().is_none() => {
                let cause = Coded::from(&error);
                Coded { code: doubt.code, message: format!("{}\nSo {doubt}", cause.message), ..cause }.into()
            }
            _ => error,
        }
    }

    async fn inputs(&self, UnitPlan { job, plan, .. }: &UnitPlan) -> Result<Inputs> {
        let module = job.module.id_with(Some(&plan.pins));
        self.ledger.save_module(&module, || job.module.pinned(&plan.pins)).await?;
        Ok(Inputs { module, variables: job.declared_variables() })
    }

    async fn edit_record(&self, planned: &UnitPlan, edit: impl FnOnce(&mut UnitRecord)) -> Result<()> {
        let stored = self.stored();
        let mut record = match stored.record.clone() {
            Some(record) => record,
            None => UnitRecord::new(self.spec.node.clone(), self.inputs(planned).await?, stored.is_left_over()),
        };
        edit(&mut record);
        if !record.complete {
            record.node = self.spec.node.clone();
        }
        self.ledger.save_record(self.name(), &record).await
    }
}

#[async_trait]
impl ShutdownHook for Runner {
    async fn shut_down(&self) {
        self.control.stop.cancel();
        drop(self.latest.lock().await);
    }
}

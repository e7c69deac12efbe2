//! An apply with its retries, the look at what it has left, and the unit's record.

use std::collections::BTreeSet;

use anyhow::{Context, Error, Result};
use backon::BackoffBuilder;
use jiff::Timestamp;
use serde_json::json;

use super::check_runner::RETRIES;
use super::{Runner, UnitPlan};
use crate::config::BASE;
use crate::engine::{Change, Job, State};
use crate::error::{Code, Coded, fail};
use crate::schedule::Work;
use crate::store::{DELETION, Inputs, UnitRecord};

impl Runner {
    pub(super) async fn apply_and_record(&self, planned: &UnitPlan) -> Result<()> {
        let (ledger, stored) = (&self.ledger, self.stored());
        let (applies, is_new) = (!planned.plan.changes.is_empty(), !stored.is_complete() && !planned.job.destroy);
        // All that it tracked has vanished, or its plugins have new addresses.
        let rewritten = match (&planned.job.state, &planned.plan.mended) {
            (Some(state), _) if planned.job.destroy && !applies && !state.is_empty() => {
                Some(State::blank().succeeding(state)?)
            }
            (_, Some(mended)) => Some(mended.clone()),
            // A complete unit always has a state, so that a missing one is noticed.
            (given, _) if stored.state.is_none() => given.clone().or_else(|| (!applies).then(State::blank)),
            _ => None,
        };
        if applies || rewritten.is_some() {
            ledger.keep_version(self.name(), if planned.job.destroy { DELETION } else { "apply" }).await?;
        }
        let inputs = self.inputs(planned).await?;
        if applies {
            let is_harmless = planned.disturbance.is_none();
            let note_attempt = |record: &mut UnitRecord| {
                record.attempt_is_harmless = is_harmless && (record.attempt.is_none() || record.attempt_is_harmless);
                if record.complete { record.attempt = Some(inputs.clone()) } else { record.inputs = inputs.clone() }
            };
            self.edit_record(planned, note_attempt).await?;
        }
        if let Some(state) = rewritten {
            ledger.save_state(self.name(), &state).await?;
        }
        let applied = self.apply_with_retries(planned).await;
        if self.rules().machine.is_new(stored.state.as_ref(), self.stored().state.as_ref()) && !is_new {
            let noted = self.edit_record(planned, |record| record.cloud_config = self.spec.cloud_config.clone()).await;
            applied.and(noted)?;
        } else {
            applied?;
        }
        let was_disturbed = planned.steps == [Work::Disrupt] && !planned.keeps_running;
        let recurring = if was_disturbed { self.verify(planned).await? } else { [].into() };
        if self.name() == BASE && planned.exists && !planned.job.destroy && !planned.plan.changes.resources.is_empty() {
            // The next plan reports any error of this one.
            let after = self.plan_again(planned).await.map(|after| after.plan.changes.resources).unwrap_or_default();
            let is_back = |one: &&Change| planned.plan.changes.resources.iter().any(|own| own.address == one.address);
            after.iter().filter(is_back).for_each(|change| self.warn_of_recurring_change(change));
        }
        self.edit_record(planned, |record| {
            record.changed_at = if applies { Timestamp::now() } else { record.changed_at };
            // Of a machine that 0.2 made, it is known only whether the cloud config has changed since the last converge.
            if record.cloud_config.is_none() {
                let rendered = |inputs: &Inputs| inputs.variables.get("secrets").map(|all| all["cloudConfig"].clone());
                let is_same = rendered(&record.inputs) == rendered(&inputs);
                record.cloud_config =
                    self.spec.cloud_config.clone().map(|own| if is_same { own } else { "older".to_owned() });
            }
            (record.node, record.inputs, record.attempt) = (self.spec.node.clone(), inputs, None);
            (record.attempt_is_harmless, record.off, record.recurring) = (false, None, recurring);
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
            let executor = &self.context.executor;
            let applied = executor.apply(&self.ledger, &planned.job, &planned.plan, &self.savers, &self.control).await;
            let Err(error) = applied else { break };
            if self.stored().journal.is_some() {
                return Err(self.with_what_is_in_doubt(error));
            }
            let error = self.pause_to_retry(error, &mut pauses).await?;
            planned = self.plan_again(first).await?;
            if planned.leaves_doubt_after(&first.assessment, self.rules()) {
                return Err(error);
            }
            let disturbs_more = first.disturbance.is_none() && planned.disturbance.is_some();
            if disturbs_more || !self.is_approved(&planned).await? {
                return Err(error.context("another try would go beyond what was approved"));
            }
        }
        Ok(self.stored().check_usable(self.name())?)
    }

    /// Sees to it that a machine runs after it was disturbed, and returns the changes that have come back.
    async fn verify(&self, applied: &UnitPlan) -> Result<BTreeSet<String>> {
        self.control.progress("checking the result");
        let mut after =
            self.plan_again(applied).await.context("can't tell whether its machine runs after the change")?;
        if after.off.is_some() {
            after = self.start(&after).await?;
        }
        if self.rules().machine.has_vanished(after.job.state.as_ref(), &after.plan.changes) {
            fail!(NotReady, "its machine has vanished right after the change. The same command makes a new one.");
        }
        let mut recurring = after.disturbing_changes(self.rules());
        recurring.retain(|aim, _| applied.disturbing_changes(self.rules()).contains_key(aim));
        recurring.values().for_each(|change| self.warn_of_recurring_change(change));
        Ok(recurring.into_keys().collect())
    }

    fn warn_of_recurring_change(&self, change: &Change) {
        tracing::warn!(
            unit = self.name(),
            "{}: this change came back right after it was applied: {change}.",
            self.name()
        );
    }

    /// Starts the machine that `planned` has found off, and returns a plan that has seen it run.
    pub(super) async fn start(&self, planned: &UnitPlan) -> Result<UnitPlan> {
        let assessment = &planned.assessment;
        self.edit_record(planned, |record| record.off = assessment.off.clone()).await?;
        self.ledger.confirm().await?;
        self.control.progress("starting its machine");
        let engine_starts_it = planned.plan.changes.resources.iter().any(|change| self.rules().switches_on(change));
        if engine_starts_it && assessment.disturbance.is_none() && self.is_approved(planned).await? {
            self.ledger.keep_version(self.name(), "apply").await?;
            self.apply_with_retries(planned).await?;
        } else if let Some(module) = self.spec.start_module.clone() {
            let mut job = Job::new(self.name(), module, planned.job.variables.clone(), None);
            job.variables.insert("outputs".to_owned(), json!(self.stored().outputs(false)));
            let args = ["apply", "-auto-approve", "-input=false"].map(String::from);
            self.context.executor.edit_state(&job, &args, &self.control).await.context("can't start its machine")?;
        }
        let after = self.plan_again(planned).await?;
        if let Some(state) = &after.off {
            let unit = self.name();
            fail!(
                NotReady,
                "its machine is {state}, and can't be started from here. Start it in the cloud, or give it a new one with `--replace {unit}`."
            );
        }
        self.edit_record(planned, |record| record.off = None).await?;
        // A start can give it another public address.
        if after.plan.changes.resources.is_empty() {
            self.apply_with_retries(&after).await?;
        }
        Ok(after)
    }

    async fn plan_again(&self, earlier: &UnitPlan) -> Result<UnitPlan> {
        self.plan_with(earlier.job.variables.clone(), None).await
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

    pub(super) async fn edit_record(&self, planned: &UnitPlan, edit: impl FnOnce(&mut UnitRecord)) -> Result<()> {
        let stored = self.stored();
        let mut record = match stored.record.clone() {
            Some(record) => record,
            None => UnitRecord::new(self.spec.node.clone(), self.inputs(planned).await?, stored.is_left_over()),
        };
        if !record.complete {
            record.node = self.spec.node.clone();
            if self.rules().machine.is_missing(stored.state.as_ref()) {
                record.cloud_config = self.spec.cloud_config.clone();
            }
        }
        if !planned.job.destroy && self.spec.node.is_some() {
            record.machine = self.rules().machine.0.clone();
        }
        edit(&mut record);
        self.ledger.save_record(self.name(), &record).await
    }
}

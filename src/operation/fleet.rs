//! The units that a command works on, and what every command does with them: plan, ask, apply, report.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::target::{Found, Target};
use super::variables::{recorded_inputs, recorded_node};
use super::{Options, Report, Session, Status, UnitStatus};
use crate::config::{NodeTemplate, Step};
use crate::error::{Code, Coded};
use crate::runner::{Event, Hooks, Key, Phase, Registry, RunnerBuilder, Summary, UnitPlan};
use crate::schedule::{Outcome, Refusal, Skip, approval_id};
use crate::store::{ClusterRecord, LockedLedger, NodeRecord};

pub(super) struct Fleet<'a> {
    pub session: &'a Session,
    /// `None` in a check.
    locked: Option<&'a LockedLedger>,
    pub registry: &'a Registry,
    pub options: &'a Options,
    pub record: ClusterRecord,
    pub hooks: Hooks,
    /// The base first.
    pub targets: Vec<Target>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

/// What came of one target's turn.
pub(super) struct Turn {
    pub index: usize,
    result: Result<Outcome, Coded>,
    plan: Option<UnitPlan>,
    took: std::time::Duration,
}

impl<'a> Fleet<'a> {
    pub fn new(
        session: &'a Session,
        locked: Option<&'a LockedLedger>,
        registry: &'a Registry,
        options: &'a Options,
        record: ClusterRecord,
        hooks: Hooks,
    ) -> Self {
        Self {
            session,
            locked,
            registry,
            options,
            record,
            hooks,
            targets: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        phase: Phase,
        name: &str,
        node: Option<(NodeRecord, NodeTemplate)>,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<()> {
        let ClusterRecord { provider, layout, .. } = self.record.clone();
        let step = node.as_ref().map_or(Step::BaseInfrastructure, |(node, _)| Step::of_group(&node.group));
        let key = Key {
            phase,
            provider,
            prefix: self.session.ledger.prefix().to_owned(),
            layout,
            step,
            unit: name.to_owned(),
        };
        let configure = |builder: RunnerBuilder| {
            let builder =
                builder.auto_approve(self.options.yes).destructive(self.options.destructive).hooks(self.hooks.clone());
            let builder = self.session.savers.iter().cloned().fold(builder, RunnerBuilder::state_saver);
            configure(node.clone().into_iter().fold(builder, |builder, (node, template)| builder.node(node, template)))
        };
        let (planner, runner) = if matches!(phase, Phase::Check | Phase::CheckDeletion) {
            (self.registry.check_runner(key, configure)?, None)
        } else {
            let runner = self.registry.runner(self.locked.expect("only a check has no lock"), key, configure)?;
            (Arc::clone(&**runner), Some(runner))
        };
        let (stored, node) = (self.session.ledger.unit(name), node.map(|(node, _)| node));
        self.targets.push(Target {
            name: name.to_owned(),
            wanted: matches!(phase, Phase::Bootstrap | Phase::Converge | Phase::Check),
            selected: self.options.selects(name, node.as_ref()),
            owes: stored.owed().is_some() && !self.hooks.is_empty(),
            found: Found::Nothing,
            skip: None,
            result: None,
            took: Default::default(),
            node,
            stored,
            planner,
            runner,
        });
        Ok(())
    }

    /// Adds a unit to delete, as the store recorded it.
    pub async fn add_recorded(&mut self, phase: Phase, name: &str) -> Result<()> {
        let ledger = &self.session.ledger;
        let (module, variables) = recorded_inputs(ledger, name).await?;
        let node = recorded_node(ledger, name).map(|node| (node, NodeTemplate::default()));
        self.add(phase, name, node, |builder| builder.module(module).variables(variables))
    }

    /// Plans side by side those that `choose` picks. A plan that a target has already is kept if it still holds.
    pub async fn plan(&mut self, choose: impl Fn(&Target) -> bool) -> Result<()> {
        let (operator, registry) = (&self.session.operator, self.registry);
        let chosen: Vec<_> = self.targets.iter_mut().filter(|target| choose(target)).collect();
        operator.notify(Event::Planning(chosen.len()));
        let each = chosen.into_iter().map(|target| async move {
            let started = Instant::now();
            target.found = match target.planner.renew(target.plan().cloned()).await {
                Ok(plan) => Found::Plan(Box::new(plan)),
                Err(error) if Code::of(&error) == Code::Interrupted => Found::Nothing,
                Err(_) if target.runner.is_none() && is_being_applied(registry, target).await => Found::Busy,
                Err(error) => Found::Error(Coded::from(&error)),
            };
            target.took += started.elapsed();
            operator.notify(Event::Planned);
        });
        // Enough to keep every engine busy, so that a unit's time is mostly its own.
        let width = 2 * registry.context().executor.width();
        futures::stream::iter(each.collect::<Vec<_>>()).buffer_unordered(width).collect::<()>().await;
        self.check_not_stopped()
    }

    pub fn check_not_stopped(&self) -> Result<()> {
        if self.session.shutdown.token().is_cancelled() { Err(Coded::interrupted().into()) } else { Ok(()) }
    }

    pub fn base_has_vanished(&self) -> bool {
        self.targets.iter().any(|target| target.node.is_none() && target.plan().is_some_and(UnitPlan::has_all_vanished))
    }

    pub fn check_account(&self) -> Result<(), Coded> {
        if self.base_has_vanished() && !self.options.assume_absent { Err(Refusal::BaseVanished.into()) } else { Ok(()) }
    }

    pub fn selected(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.selected)
    }

    fn summary<'t>(&self, targets: impl Iterator<Item = &'t Target>) -> Summary {
        let mut summary = Summary { warnings: self.warnings.clone(), ..Summary::default() };
        for target in targets {
            match (target.proposal(), target.status()) {
                (_, UnitStatus::Deferred) => summary.deferred.push(target.name.clone()),
                (_, UnitStatus::Busy) => {
                    summary.warnings.push(format!("{} is being applied by another run.", target.name))
                }
                (Some(proposal), _) if proposal.class().is_some() || proposal.left_over => {
                    summary.entries.push(target.planner.summary_entry(proposal));
                }
                (Some(_), UnitStatus::Changed | UnitStatus::Abandoned) => {
                    summary
                        .warnings
                        .push(format!("{} has work left from an earlier run, which is finished first.", target.name));
                }
                _ => {}
            }
        }
        summary
    }

    /// Shows one summary of the selected targets that `choose` picks, and settles which of them are skipped.
    pub async fn approve(&mut self, phase: Phase, choose: impl Fn(&Target) -> bool) -> Result<()> {
        self.session.operator.notify(Event::Summary(self.summary(self.selected().filter(|target| choose(target)))));
        self.warnings.clear();
        let is_up = |target: &&mut Target| target.selected && choose(target) && target.proposal().is_some();
        let up: Vec<_> = self.targets.iter_mut().filter(is_up).collect();
        let cases: Vec<_> =
            up.iter().filter_map(|target| Some((target.proposal()?, target.runner.as_ref()?.policy()))).collect();
        let skips = self.registry.approvals().settle(phase, &cases, None, self.session.shutdown.token()).await?;
        for (target, skip) in up.into_iter().zip(skips) {
            target.skip = skip.or((self.options.harmless_only && !target.is_harmless()).then_some(Skip::NeedsApproval));
        }
        Ok(())
    }

    /// A target's turn, which ends with [`end_turn`](Self::end_turn).
    pub fn turn(&self, index: usize) -> impl Future<Output = Turn> + use<> {
        let target = &self.targets[index];
        let (runner, plan) = (target.runner.clone().expect("only a check has no runners"), target.plan().cloned());
        async move {
            let started = Instant::now();
            let result = runner.apply(plan).await.map_err(|error| Coded::from(&error));
            Turn { index, result, plan: runner.latest_plan().await, took: started.elapsed() }
        }
    }

    pub fn end_turn(&mut self, Turn { index, result, plan, took }: Turn) -> Outcome {
        let target = &mut self.targets[index];
        if let Some(plan) = plan {
            target.found = Found::Plan(Box::new(plan));
        }
        (target.result, target.took) = (Some(result), target.took + took);
        let outcome = target.outcome();
        self.session.operator.notify(Event::Finished {
            unit: target.name.clone(),
            outcome,
            error: target.error().cloned(),
            took,
        });
        outcome
    }

    /// Gives those that `choose` picks their turns side by side, and says whether all are done.
    pub async fn apply_all(&mut self, choose: impl Fn(&Target) -> bool) -> bool {
        let is_due = |target: &Target| choose(target) && target.skip.is_none() && target.error().is_none();
        let due = (0..self.targets.len()).filter(|index| is_due(&self.targets[*index]));
        let mut running: FuturesUnordered<_> = due.map(|index| self.turn(index)).collect();
        while let Some(turn) = running.next().await {
            self.end_turn(turn);
        }
        self.targets.iter().filter(|target| choose(target)).all(Target::is_done)
    }

    /// Forgets units that hold nothing and that this command has no work for.
    pub async fn forget_empty_units(&self, ledger: &LockedLedger) -> Result<()> {
        let listed: std::collections::HashSet<_> = self.targets.iter().map(|target| &target.name).collect();
        for (name, _) in
            ledger.units().iter().filter(|(name, unit)| !listed.contains(name) && !unit.may_hold_resources())
        {
            ledger.remove_unit(name).await?;
        }
        Ok(())
    }

    pub fn report(&self) -> Report {
        // The base is looked at for every command, but is reported only if it was asked for or is in the way.
        let shown = || self.targets.iter().filter(|target| target.selected || target.error().is_some());
        let remaining = || shown().filter(|target| target.remains() != Status::InSync);
        Report {
            status: shown().map(Target::remains).max().unwrap_or(Status::InSync),
            approval_id: approval_id(&self.record.uuid, remaining().filter_map(Target::proposal)),
            units: shown().map(Target::report).collect(),
            notes: self.notes.clone(),
            summary: self.summary(remaining()),
            dismissed: remaining().all(|target| target.skip == Some(Skip::Dismissed) && !target.owes),
            has_acted: self.targets.iter().any(|target| matches!(target.result, Some(Err(_) | Ok(Outcome::Applied)))),
            ..Report::default()
        }
    }
}

/// An open journal is a live apply's if its run holds the lock, or its engine is still there.
async fn is_being_applied(registry: &Registry, target: &Target) -> bool {
    let (ledger, executor) = (&registry.context().ledger, &registry.context().executor);
    target.stored.journal.is_some()
        && (executor.is_busy(&target.name).await || matches!(ledger.store().holder(ledger.prefix()).await, Ok(Some(_))))
}

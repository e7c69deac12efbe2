//! Making the cluster match the file: the part that converge and bootstrap share.

use std::collections::BTreeMap;

use anyhow::Result;

use super::fleet::Fleet;
use super::recover::recover;
use super::roll::follow;
use super::state::check_outside;
use super::target::{Found, Target};
use super::variables::Wanted;
use super::{Options, Report, Session};
use crate::config::{BASE, Cluster};
use crate::engine::State;
use crate::error::Coded;
use crate::runner::{Phase, Registry, UnitPlan};
use crate::schedule::{Halt, Node, Outcome, Rules, Schedule, Skip, Work, match_approval};
use crate::store::{ClusterRecord, Life, LockedLedger, StoredUnit};

pub(super) struct Reconciliation<'a> {
    pub session: &'a Session,
    pub ledger: &'a LockedLedger,
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub phase: Phase,
}

impl Reconciliation<'_> {
    /// The caller holds the lock. `report` is filled in however this ends.
    pub async fn run(
        &self,
        registry: &Registry,
        mut record: ClusterRecord,
        given: BTreeMap<String, UnitPlan>,
        report: &mut Report,
    ) -> Result<()> {
        let Self { session, ledger, cluster, options, phase } = *self;
        record.engine = registry.context().executor.engine();
        let wanted = Wanted::new(cluster, record, &session.ledger)?;
        check_outside(session.ledger.store().url(), cluster, "Move it with `hullctl state migrate --to URL`.").await?;
        recover(session, ledger, registry, options).await?;
        let mut fleet = Fleet::of(session, Some(ledger), registry, options, &wanted, phase).await?;
        let result = self.plan_and_apply(&mut fleet, &wanted, given).await;
        *report = fleet.report();
        result
    }

    async fn plan_and_apply(
        &self,
        fleet: &mut Fleet<'_>,
        wanted: &Wanted,
        given: BTreeMap<String, UnitPlan>,
    ) -> Result<()> {
        fleet.plan_all(wanted, given).await?;
        if fleet.targets[0].error().is_some() {
            return Ok(());
        }
        fleet.check_account()?;
        if let Some(id) = &self.options.approve {
            let proposals: Vec<_> = fleet.selected().filter_map(Target::proposal).collect();
            let any_deferred = fleet.selected().any(|target| matches!(target.found, Found::Deferred));
            let approval =
                match_approval(id, &fleet.record.uuid, &proposals, any_deferred, fleet.record.approval.as_ref())
                    .map_err(Coded::from)?;
            fleet.registry.approvals().allow(&approval).await;
            fleet.record.approval = Some(approval);
        }
        fleet.approve(self.phase, |_| true).await?;
        hold_for_base(fleet);
        // A run in which nothing is approved leaves the store as it was.
        let goes_ahead = |target: &Target| target.skip.is_none() && target.proposal().is_some() && !target.is_done();
        if !fleet.selected().all(Target::is_done) && !fleet.selected().any(goes_ahead) {
            return Ok(());
        }
        self.begin(fleet).await?;
        let applied = self.apply(fleet).await;
        let saved = self.save_record(fleet).await;
        applied.and(saved).and(fleet.check_not_stopped())
    }

    async fn begin(&self, fleet: &mut Fleet<'_>) -> Result<()> {
        let ledger = self.ledger;
        if ledger.record().is_none_or(|old| old.uuid != fleet.record.uuid) {
            tracing::info!("Keeping the cluster `{}` in the store {}.", ledger.prefix(), ledger.store().url());
            if !fleet.record.adopted {
                ledger.clear_history().await?;
            }
        }
        self.save_record(fleet).await?;
        ledger.catch_up_mirrors().await?;
        fleet.forget_empty_units(ledger).await
    }

    async fn save_record(&self, fleet: &mut Fleet<'_>) -> Result<()> {
        // A module that is only being deleted has its own, older versions.
        for plan in fleet.targets.iter().filter(|target| target.wanted).filter_map(Target::plan) {
            fleet.record.plugins.extend(&plan.plan.pins);
        }
        if fleet.targets.iter().all(|target| target.is_done() && target.result.is_some()) {
            (fleet.record.life, fleet.record.approval) = (Life::Complete, None);
        }
        self.ledger.save_cluster(&fleet.record).await
    }

    async fn apply(&self, fleet: &mut Fleet<'_>) -> Result<()> {
        fleet.apply_all(|target| target.node.is_none() && target.selected).await;
        if fleet.targets[0].error().is_some() {
            return Ok(());
        }
        hold_for_base(fleet);
        let is_due = |target: &&Target| matches!(target.found, Found::Deferred) && target.skip.is_none();
        let deferred: Vec<_> = fleet.targets.iter().filter(is_due).map(|target| target.name.clone()).collect();
        if !deferred.is_empty() {
            fleet.plan(|target| deferred.contains(&target.name)).await?;
            fleet.warn(self.cluster);
            fleet.approve(self.phase, |target| deferred.contains(&target.name)).await?;
        }
        let has_hooks = !self.session.hooks_of(self.cluster).is_empty();
        let rules = Rules {
            order_matters: has_hooks || self.cluster.groups.iter().any(|group| group.cloud_config.is_some()),
            probed: fleet.hooks.check_readiness(),
            troubled: fleet.targets.iter().any(|target| target.error().is_some()),
            repairing: self.options.skip_hooks && !self.options.replace.is_empty(),
            at_once: Some(fleet.registry.context().executor.width()),
        };
        let nodes = fleet.targets.iter().filter_map(|target| self.node(target, has_hooks));
        let mut schedule = Schedule::new(nodes.collect(), rules);
        let followed = follow(fleet, &mut schedule).await;
        self.note_replaced(fleet);
        followed?;
        let note = match schedule.halt() {
            Some(Halt::Refused(refusal)) => return Err(Coded::from(refusal.clone()).into()),
            Some(Halt::OneMasterPerRun) if self.options.skip_hooks => {
                "With --skip-hooks nothing checks readiness, so a run changes at most one master. Run the command again \
                 once that master is healthy."
            }
            Some(Halt::OneMasterPerRun) => {
                "No readiness check is configured, so a run disrupts at most one master, and none after adding one. Run \
                 the command again once the masters are healthy, or set `hooks.ready` or `kubernetes` to roll in one go."
            }
            Some(Halt::CreationPending) => "No node is removed until the new ones are there.",
            Some(Halt::Repairing) => "With --replace and --skip-hooks, no other node is disrupted or removed.",
            Some(Halt::Failure) if fleet.selected().any(|target| target.outcome() == Outcome::NotStarted) => {
                "After a failure or a stop, no further node is disrupted or removed."
            }
            Some(Halt::Failure) | None => return Ok(()),
        };
        fleet.notes.push(note.to_owned());
        Ok(())
    }

    /// Running the same command again would replace these a second time.
    fn note_replaced(&self, fleet: &mut Fleet<'_>) {
        let is_replaced = |target: &&Target| {
            let machine = |stored: &StoredUnit| {
                let all = stored.state.iter().flat_map(State::instances);
                all.filter(|one| target.planner.machine().includes(&one.address)).cloned().collect::<Vec<_>>()
            };
            self.options.replace.contains(&target.name)
                && machine(&self.session.ledger.unit(&target.name)) != machine(&target.stored)
        };
        if self.options.approve.is_none() && !fleet.selected().all(Target::is_done) {
            let note =
                |target: &Target| format!("To resume, leave out `--replace {}`: its old machine is gone.", target.name);
            let notes: Vec<_> = fleet.selected().filter(is_replaced).map(note).collect();
            fleet.notes.extend(notes);
        }
    }

    fn node(&self, target: &Target, has_hooks: bool) -> Option<Node> {
        let (node, stored, machine) = (target.node.as_ref()?, &target.stored, target.planner.machine());
        let has_something = if target.wanted { target.exists() } else { stored.may_hold_resources() };
        let work = Work::of(target.wanted, has_something, target.class(), target.owes);
        let is_blocked = target.error().is_some() || stored.check_usable(&target.name).is_err();
        let has_vanished =
            target.plan().is_some_and(|plan| machine.has_vanished(stored.state.as_ref(), &plan.plan.changes));
        // With nothing left to apply, an earlier failure no longer matters.
        let has_failed = stored.has_failed_attempt() && (target.plan().is_none() || work != Work::Update);
        Some(Node {
            name: target.name.clone(),
            group: node.group.clone(),
            index: node.index,
            max_unavailable: self
                .cluster
                .group(&node.group)
                .map_or(node.max_unavailable, |group| group.max_unavailable),
            wanted: target.wanted,
            exists: target.exists(),
            down: is_blocked || has_vanished || has_failed && machine.is_missing(stored.state.as_ref()),
            doubtful: has_failed || has_hooks && stored.record.as_ref().is_some_and(|record| record.never_ready),
            named: self.options.replace.contains(&target.name),
            work: target.selected.then_some(work),
            held: target.skip.is_some() || target.proposal().is_none(),
        })
    }
}

/// Nodes that wait for the base's new outputs share its fate if it is skipped, or left out by `--only`.
fn hold_for_base(fleet: &mut Fleet<'_>) {
    let base = &fleet.targets[0];
    let (skip, selected) = (base.skip.unwrap_or(Skip::NeedsApproval), base.selected);
    if (!selected || base.outcome() == Outcome::Skipped) && (!base.exists() || base.changes_outputs()) {
        let is_waiting = |target: &&mut Target| {
            matches!(target.found, Found::Deferred | Found::Creation(_)) && target.skip.is_none()
        };
        let held = fleet.targets.iter_mut().filter(is_waiting).map(|target| target.skip = Some(skip)).count();
        if held > 0 && !selected {
            fleet.notes.push(format!("New and moving nodes wait for changes to the base: add `--only {BASE}`."));
        }
    }
}

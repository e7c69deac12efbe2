//! Making the cluster match the file: the part that converge and bootstrap share.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::applying::{apply_all, approve, follow};
use super::check::plan_and_report;
use super::fleet::{Command, Fleet};
use super::planning::{check_account, observe_siblings, plan, plan_fleet};
use super::preflight::Preflight;
use super::recover::recover;
use super::state::check_outside;
use super::unit::Unit;
use super::wanted::Wanted;
use super::{Checked, Report, Status, findings};
use crate::config::{BASE, Cluster};
use crate::error::Coded;
use crate::runner::{Event, UnitPlan};
use crate::schedule::{Halt, Outcome, Proposal, Rules, Schedule, Skip, covers, match_approval};
use crate::shutdown::unless_stopped;
use crate::store::{ApprovedUnit, ClusterRecord, Life, LockedLedger};

struct Reconciliation<'a> {
    command: Command<'a>,
    ledger: &'a LockedLedger,
    wanted: &'a Wanted,
    fleet: Fleet,
    /// As it is to be saved.
    record: ClusterRecord,
    preflight: Preflight,
    /// All that the operator has been shown.
    shown: Vec<ApprovedUnit>,
    notes: Vec<String>,
}

/// `given` are plans from a check. `report` is filled in however this ends.
pub(super) async fn reconcile(
    command: Command<'_>,
    ledger: &LockedLedger,
    cluster: &Cluster,
    mut record: ClusterRecord,
    given: BTreeMap<String, UnitPlan>,
    report: &mut Report,
) -> Result<()> {
    let Command { session, registry, options, .. } = command;
    record.engine = registry.context().executor.engine();
    let wanted = &Wanted::new(cluster, record, &session.ledger)?;
    check_outside(ledger.store().url(), cluster, "Move it with `hullctl state migrate --to URL`.").await?;
    ledger.check_keys_open(&cluster.address.recipients())?;
    recover(session, ledger, registry, options).await?;
    let (fleet, record) = (Fleet::of(command, wanted).await?, wanted.record.clone());
    let (preflight, shown, notes) = Default::default();
    let mut run = Reconciliation { command, ledger, wanted, fleet, record, preflight, shown, notes };
    let result = run.plan_and_apply(given).await;
    *report = Report { notes: std::mem::take(&mut run.notes), ..run.fleet.report(wanted, options) };
    if report.has_acted || command.outline_is_enough() {
        report.plan_id = None;
        if result.is_ok() && matches!(report.status, Status::Changed | Status::Destructive) {
            run.identify_what_is_left(report).await;
        }
    }
    result
}

impl Reconciliation<'_> {
    async fn plan_and_apply(&mut self, given: BTreeMap<String, UnitPlan>) -> Result<()> {
        let command = self.command;
        plan_fleet(command, &mut self.fleet, self.wanted, &mut self.preflight, given).await?;
        if self.fleet.base.error().is_some() {
            return Ok(());
        }
        check_account(command, &self.fleet.base)?;
        if let Some(id) = &command.options.approve {
            let proposals: Vec<_> = self.fleet.selected().filter_map(Unit::proposal).collect();
            let approval = match_approval(id, self.wanted.plan_key(), &proposals, self.record.approval.as_ref());
            command.registry.approvals().allow(self.record.approval.insert(approval.map_err(Coded::from)?)).await;
        }
        self.show_and_approve(|_| true, self.fleet.warnings(self.wanted, command.options)).await?;
        if self.fleet.base.skip.is_some() || !self.fleet.base.selected {
            self.skip_with_base();
        }
        // A run in which nothing is approved leaves the store as it was.
        let goes_ahead = |unit: &Unit| unit.skip.is_none() && unit.proposal().is_some() && !unit.is_done();
        if !self.fleet.selected().all(Unit::is_done) && !self.fleet.selected().any(goes_ahead) {
            return Ok(());
        }
        self.begin().await?;
        let applied = self.apply().await;
        applied.and(self.save_record().await).and(command.check_not_stopped())
    }

    /// Of the selected units that `choose` picks, it shows what has not been shown yet.
    async fn show_and_approve(&mut self, choose: fn(&Unit) -> bool, warnings: Vec<String>) -> Result<()> {
        let is_news = |unit: &&Unit| choose(unit) && !unit.proposal().is_some_and(|one| self.was_shown(one));
        let summary = findings::summary(self.fleet.selected().filter(is_news), warnings);
        let is_first = self.shown.is_empty();
        self.shown.extend(summary.entries.iter().map(|entry| entry.proposal.approved()));
        if is_first || !summary.entries.is_empty() {
            self.command.session.operator.notify(Event::Summary(summary));
        }
        approve(self.command, self.fleet.units_mut().filter(|unit| unit.selected && choose(unit)).collect()).await
    }

    fn was_shown(&self, proposal: &Proposal) -> bool {
        self.shown.iter().any(|shown| shown.unit == proposal.unit && covers(shown, proposal))
    }

    /// Nodes that were planned against the base's next outputs, or wait for them, share its fate.
    fn skip_with_base(&mut self) {
        let Fleet { base, nodes, .. } = &mut self.fleet;
        for unit in nodes.iter_mut().filter(|unit| unit.basis.follows_base() && unit.skip.is_none()) {
            unit.skip = Some(base.skip.unwrap_or(Skip::NeedsApproval));
            if !base.selected && self.notes.is_empty() {
                self.notes.push(format!("New and moving nodes wait for changes to the base: add `--only {BASE}`."));
            }
        }
    }

    async fn begin(&mut self) -> Result<()> {
        let ledger = self.ledger;
        let is_new = ledger.record().is_none_or(|old| old.uuid != self.record.uuid);
        if is_new {
            tracing::info!("Keeping the cluster `{}` in the store {}.", ledger.prefix(), ledger.store().url());
            if !self.record.adopted {
                ledger.clear_history().await?;
            }
        }
        let (base, recipients) = (&self.fleet.base, self.wanted.cluster.address.recipients());
        // A new cluster is encrypted from its first write. Any other change has been approved with the base's.
        if base.selected && base.skip.is_none() && base.proposal().is_some() || is_new && ledger.recipients().is_empty()
        {
            let change = ledger.set_recipients(&recipients, Some(&self.record));
            unless_stopped(self.command.session.shutdown.token(), change).await??;
        }
        self.save_record().await?;
        ledger.catch_up_mirrors().await?;
        let listed: HashSet<_> = self.fleet.units().map(|unit| &unit.name).collect();
        for (name, unit) in ledger.units() {
            if !listed.contains(&name) && !unit.may_hold_resources() {
                ledger.remove_unit(&name).await?;
            }
        }
        Ok(())
    }

    async fn save_record(&mut self) -> Result<()> {
        let Self { fleet, record, .. } = self;
        // A module that is only being deleted has its own, older versions.
        for plan in fleet.selected().filter(|unit| unit.is_wanted()).filter_map(Unit::plan) {
            record.plugins.extend(&plan.plan.pins);
        }
        let has_ended = |unit: &Unit| unit.is_done() && unit.result.is_some();
        record.protect = self.wanted.cluster.protect || record.protect && !has_ended(&fleet.base);
        if fleet.units().all(has_ended) {
            (record.life, record.approval) = (Life::Complete, None);
        }
        self.ledger.save_cluster(record).await
    }

    async fn apply(&mut self) -> Result<()> {
        let (command, wanted, options) = (self.command, self.wanted, self.command.options);
        let base = std::slice::from_mut(&mut self.fleet.base);
        if base[0].selected && apply_all(command, Some(wanted), base).await {
            // New nodes are planned when their turn comes.
            let was_a_forecast = |unit: &Unit| unit.basis.follows_base() && !unit.assessment.proposal.unplanned;
            plan(command, Some(wanted), self.fleet.nodes.iter_mut().filter(|unit| was_a_forecast(unit)).collect())
                .await?;
            if self.fleet.nodes.iter().any(was_a_forecast) {
                self.preflight.ask(&self.fleet, wanted).await?;
                self.show_and_approve(was_a_forecast, Vec::new()).await?;
            }
        } else if self.fleet.base.error().is_some() {
            return Ok(());
        } else {
            self.skip_with_base();
        }
        observe_siblings(command, &mut self.fleet, wanted).await?;
        let (nodes, hooks) = (self.fleet.schedule_nodes(options), &self.fleet.hooks);
        let has_cloud_config = wanted.cluster.groups.iter().any(|group| group.cloud_config.is_some());
        let rules = Rules {
            order_matters: !hooks.is_empty() || hooks.skipped || has_cloud_config,
            probed: hooks.check_readiness(),
            after_failure: self.fleet.selected().any(|unit| unit.error().is_some()),
            repairing: options.skip_hooks && nodes.iter().any(|node| node.named),
            at_once: Some(command.registry.context().executor.width()),
        };
        let mut schedule = Schedule::new(nodes, rules);
        let followed = follow(command, wanted, &mut self.fleet.nodes, &mut schedule).await;
        self.note_replaced();
        followed?;
        match schedule.halt() {
            Some(Halt::Refused(refusal)) => return Err(Coded::from(refusal.clone()).into()),
            Some(Halt::Failure) if self.fleet.selected().all(|unit| unit.outcome() != Outcome::NotStarted) => {}
            halt => self.notes.extend(halt.map(|halt| halt.explanation(options.skip_hooks))),
        }
        Ok(())
    }

    /// Running the same command again would replace these a second time.
    fn note_replaced(&mut self) {
        let options = self.command.options;
        if options.approve.is_some() || self.fleet.selected().all(Unit::is_done) {
            return;
        }
        let has_lost_its_machine = |unit: &Unit| {
            let (old, now) = (unit.stored.state.as_ref(), &self.ledger.unit(&unit.name).state);
            unit.planner.rules().machine.is_new(now.as_ref(), old)
        };
        for asked in &options.replace {
            let is_meant =
                |unit: &&Unit| unit.name == *asked || unit.node.as_ref().is_some_and(|node| node.group == *asked);
            if let Some(unit) = self.fleet.nodes.iter().filter(is_meant).find(|unit| has_lost_its_machine(unit)) {
                self.notes.push(format!(
                    "To resume, leave out `--replace {asked}`: the old machine of {} is gone.",
                    unit.name
                ));
            }
        }
    }

    /// What was applied can have changed the plans of what is left, so the IDs that the next run takes need a check.
    async fn identify_what_is_left(&self, report: &mut Report) {
        let (Command { session, registry, options, .. }, mut checked) = (self.command, Checked::default());
        let planned = async {
            let wanted = Wanted::new(&self.wanted.cluster, self.record.clone(), &session.ledger)?;
            plan_and_report(session, registry, options, &wanted, &mut checked).await
        };
        if planned.await.is_ok() && checked.report.summary.entries.iter().all(|entry| self.was_shown(&entry.proposal)) {
            (report.approval_id, report.plan_id) = (checked.report.approval_id, checked.report.plan_id);
        }
    }
}

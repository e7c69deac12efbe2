//! Making the cluster match the file: the part that converge and bootstrap share.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::applying::{apply_all, approve, follow};
use super::check::plan_and_report;
use super::fleet::{Command, Fleet};
use super::inventory::{Inventory, Source};
use super::kubernetes::KubernetesUnit;
use super::planning::{check_account, observe_siblings, plan, plan_fleet};
use super::preflight::Preflight;
use super::recover::recover;
use super::state::check_outside;
use super::strays::Strays;
use super::unit::Unit;
use super::wanted::Wanted;
use super::{Checked, Report, Status, findings};
use crate::config::{BASE, Cluster};
use crate::error::{Code, Coded};
use crate::runner::{Event, UnitPlan};
use crate::schedule::{Halt, Node, Outcome, Policy, Proposal, Rules, Schedule, Skip, covers, match_approval};
use crate::shutdown::unless_stopped;
use crate::store::{ApprovedUnit, ClusterRecord, Life, LockedLedger, StoredUnit};

struct Reconciliation<'a> {
    command: Command<'a>,
    ledger: &'a LockedLedger,
    wanted: &'a Wanted,
    fleet: Fleet,
    strays: Strays<'a>,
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
    check_outside(ledger.store().url(), cluster, ledger, "Move it with `hullctl state migrate --to URL`.").await?;
    ledger.check_keys_open(&cluster.address.recipients())?;
    let inventory = Inventory::open(command, &wanted.record, Source::wanted(wanted)?)?;
    recover(command, ledger, inventory.as_ref()).await?;
    let strays = Strays::new(command, inventory.as_ref());
    let (fleet, record) = (Fleet::of(command, wanted).await?, wanted.record.clone());
    let (preflight, shown, notes) = Default::default();
    let mut run = Reconciliation { command, ledger, wanted, fleet, strays, record, preflight, shown, notes };
    let result = run.plan_and_apply(given).await;
    *report = run.fleet.report(wanted, options, &run.strays);
    report.notes.append(&mut run.notes);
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
        let planning = Box::pin(plan_fleet(command, &mut self.fleet, self.wanted, &mut self.preflight, given));
        let (listed, planned) = futures::join!(self.strays.list_first(&self.record), planning);
        planned?;
        let is_refused = |unit: &Unit| unit.error().is_some_and(|error| error.refusal.is_some());
        if self.fleet.base.error().is_some() || self.fleet.selected().any(is_refused) {
            return Ok(());
        }
        check_account(command, &self.fleet.base)?;
        match async { self.strays.judge(&listed?).await }.await {
            Err(error) if self.strays.is_new(&self.record) || Code::of(&error) == Code::Interrupted => Err(error),
            // A listing that fails must not hold up a repair.
            looked => self.approve_and_apply(looked.is_ok()).await.and(looked),
        }
    }

    async fn approve_and_apply(&mut self, can_list: bool) -> Result<()> {
        let command = self.command;
        self.fleet.nodes.iter_mut().for_each(|unit| self.strays.prevent_duplicate(unit));
        if let Some(id) = &command.options.approve {
            let deletions = self.strays.proposals();
            let due = self.fleet.selected().filter(|unit| !unit.is_spared(command.options));
            let proposals: Vec<_> =
                due.filter_map(Unit::proposal).chain(&deletions).chain(self.fleet.kubernetes_proposal()).collect();
            let approval = match_approval(id, self.wanted.plan_key(), &proposals, self.record.approval.as_ref());
            command.registry.approvals().allow(self.record.approval.insert(approval.map_err(Coded::from)?)).await;
        }
        let mut summary = findings::summary(self.fleet.selected(), self.fleet.warnings(self.wanted, command.options));
        summary.entries.extend(self.fleet.kubernetes.as_ref().and_then(KubernetesUnit::summary_entry));
        self.shown.extend(summary.entries.iter().map(|entry| entry.proposal.approved()));
        let of_kubernetes = self.fleet.kubernetes_proposal().cloned();
        let units = self.fleet.units_mut().filter(|unit| unit.selected).collect();
        let skip = self.strays.show_and_approve(summary, units, of_kubernetes.as_ref()).await?;
        self.fleet.kubernetes.iter_mut().for_each(|unit| unit.skip = skip);
        // First, since one may hold a name or a quota that a creation needs.
        let deleted = self.strays.delete().await;
        if self.fleet.base.skip.is_some() || !self.fleet.base.selected {
            self.skip_with_base();
        }
        self.fleet.drop_idle_extras();
        // A run in which nothing is approved leaves the store as it was.
        let goes_ahead = |unit: &Unit| unit.skip.is_none() && unit.proposal().is_some() && !unit.is_done();
        let is_all_done = self.fleet.selected().all(Unit::is_done) && of_kubernetes.is_none();
        if !is_all_done && !self.fleet.selected().any(goes_ahead) && (of_kubernetes.is_none() || skip.is_some()) {
            return deleted;
        }
        self.begin().await?;
        // Boxed, like the plans: nested in one type, these futures are too deep for the compiler.
        let applied = Box::pin(self.apply()).await;
        self.note_clashes();
        let has_applied = self.fleet.units().any(|unit| matches!(unit.result, Some(Err(_) | Ok(Outcome::Applied))));
        let is_worth_a_look = can_list && deleted.is_ok() && (has_applied || self.strays.may_be_freed());
        // Before the cluster counts as complete, so that a bootstrap which is cut off here looks again.
        let swept = if is_worth_a_look { self.strays.sweep().await } else { deleted };
        if swept.as_ref().is_err_and(|error| Code::of(error) == Code::Interrupted) {
            self.note_plugins();
            return applied.and(self.ledger.save_cluster(&self.record).await).and(swept);
        }
        applied.and(self.save_record().await).and(command.check_not_stopped()).and(swept)
    }

    /// Of the selected units that `choose` picks, it shows what has not been shown yet.
    async fn show_and_approve(&mut self, choose: fn(&Unit) -> bool) -> Result<()> {
        let is_news = |unit: &&Unit| choose(unit) && !unit.proposal().is_some_and(|one| self.was_shown(one));
        let summary = findings::summary(self.fleet.selected().filter(is_news), Vec::new());
        self.shown.extend(summary.entries.iter().map(|entry| entry.proposal.approved()));
        if !summary.entries.is_empty() {
            self.command.session.operator.notify(Event::Summary(summary));
        }
        let units = self.fleet.units_mut().filter(|unit| unit.selected && choose(unit)).collect();
        approve(self.command, units, &[], Policy::default()).await.map(drop)
    }

    fn was_shown(&self, proposal: &Proposal) -> bool {
        self.shown.iter().any(|shown| shown.unit == proposal.unit && covers(shown, proposal))
            || self.strays.was_shown(proposal)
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
        // Nothing more is written plain once the file asks for encryption. Any other change is approved with the base's.
        if base.selected && base.skip.is_none() && base.proposal().is_some() || ledger.recipients().is_empty() {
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

    fn note_plugins(&mut self) {
        let Self { fleet, record, .. } = self;
        // A module that is only being deleted has its own, older versions.
        for plan in fleet.selected().filter(|unit| unit.is_wanted()).filter_map(Unit::plan) {
            record.plugins.extend(&plan.plan.pins);
        }
    }

    async fn save_record(&mut self) -> Result<()> {
        self.note_plugins();
        let Self { fleet, record, .. } = self;
        let has_ended = |unit: &Unit| unit.is_done() && unit.result.is_some();
        record.protect = self.wanted.cluster.protect || record.protect && !has_ended(&fleet.base);
        let is_installed = match &fleet.kubernetes {
            Some(unit) => unit.is_done(),
            None => record.kubernetes.is_none() || record.life == Life::Complete,
        };
        if fleet.units().all(has_ended) && is_installed {
            (record.life, record.approval) = (Life::Complete, None);
        }
        self.ledger.save_cluster(record).await
    }

    async fn apply(&mut self) -> Result<()> {
        let (command, wanted) = (self.command, self.wanted);
        let base = std::slice::from_mut(&mut self.fleet.base);
        if base[0].selected && apply_all(command, Some(wanted), base).await {
            plan(command, Some(wanted), self.fleet.nodes.iter_mut().filter(|unit| was_a_forecast(unit)).collect())
                .await?;
            if self.fleet.nodes.iter().any(was_a_forecast) {
                self.fleet.add_extras(command, wanted).await?;
                self.preflight.ask(&self.fleet, wanted).await?;
                self.fleet.check_lone_master(wanted)?;
                self.show_and_approve(|unit| was_a_forecast(unit) || unit.is_new_extra()).await?;
            }
        } else if self.fleet.base.error().is_some() {
            return Ok(());
        } else {
            self.skip_with_base();
        }
        self.fleet.change_control_plane(command, wanted).await?;
        let applied = self.apply_nodes().await;
        self.note_replaced();
        self.notes.extend(self.fleet.note_on_extras(wanted));
        applied.and(self.fleet.finish_kubernetes(command).await)
    }

    async fn apply_nodes(&mut self) -> Result<()> {
        let (command, wanted, options) = (self.command, self.wanted, self.command.options);
        self.fleet.drop_idle_extras();
        observe_siblings(command, &mut self.fleet, wanted).await?;
        let nodes = self.fleet.schedule_nodes(options);
        let rules = self.rules(&nodes)?;
        let mut schedule = Schedule::new(nodes, rules);
        follow(command, wanted, &mut self.fleet, &mut schedule).await?;
        let mut halt = schedule.halt().cloned();
        if halt.is_none()
            && self.fleet.selected().all(|unit| unit.error().is_none())
            && command.check_not_stopped().is_ok()
        {
            halt = self.fleet.remove_extras(command, wanted, &schedule, rules).await?;
        }
        match halt {
            Some(Halt::Refused(refusal)) => return Err(Coded::from(refusal).into()),
            Some(Halt::Failure) if self.fleet.selected().all(|unit| unit.outcome() != Outcome::NotStarted) => {}
            halt => self.notes.extend(halt.map(|halt| halt.explanation(options.skip_hooks))),
        }
        Ok(())
    }

    fn rules(&self, nodes: &[Node]) -> Result<Rules> {
        let (Fleet { hooks, kubernetes, .. }, cluster) = (&self.fleet, &self.wanted.cluster);
        let has_cloud_config = cluster.groups.iter().any(|group| group.cloud_config.is_some());
        let mut templates = cluster.groups.iter().filter_map(|group| group.cloud_config.as_ref());
        let names_masters =
            templates.any(|template| ["masters", "founder"].iter().any(|name| template.source().contains(name)));
        let has_own_hooks = cluster.hooks.is_set() || !self.command.session.hooks.is_empty();
        Ok(Rules {
            order_matters: !hooks.is_empty() || hooks.skipped || has_cloud_config,
            joins_in_order: cluster.install.is_some() && !names_masters && !has_own_hooks,
            is_founding: kubernetes.is_some() && !self.ledger.kubernetes()?.is_founded(),
            probed: hooks.check_readiness(),
            after_failure: self.fleet.selected().any(|unit| unit.error().is_some())
                || kubernetes.as_ref().is_some_and(KubernetesUnit::has_failed),
            repairing: self.command.options.skip_hooks && nodes.iter().any(|node| node.named),
            at_once: Some(self.command.registry.context().executor.width()),
        })
    }

    fn note_clashes(&mut self) {
        let has_clashed =
            |unit: &StoredUnit| unit.journal.iter().flat_map(|one| one.creating.values()).any(|one| one.clashed);
        if self.strays.has_inventory() && self.ledger.units().values().any(|unit| has_clashed(unit)) {
            self.notes.push(
                "The cloud has refused a creation as a duplicate, as it does after a lost answer. The same command takes \
                 in what is this cluster's."
                    .to_owned(),
            );
        }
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
            let (done, left): (Vec<_>, Vec<_>) =
                self.fleet.nodes.iter().filter(is_meant).partition(|unit| has_lost_its_machine(unit));
            let left: Vec<_> =
                left.into_iter().filter(|unit| unit.is_wanted()).map(|unit| unit.name.as_str()).collect();
            let instead =
                if left.is_empty() { String::new() } else { format!(", and pass `--replace {}`", left.join(",")) };
            let note = |unit: &&Unit| {
                format!("To resume, leave out `--replace {asked}`{instead}: the old machine of {} is gone.", unit.name)
            };
            self.notes.extend(done.first().map(note));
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

/// It was planned against the base's next outputs. A new node is planned only when its turn comes.
fn was_a_forecast(unit: &Unit) -> bool {
    unit.basis.follows_base() && !unit.assessment.proposal.unplanned
}

//! Planning units side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use futures::StreamExt;
use futures::future::{OptionFuture, try_join_all};

use super::batching::Batches;
use super::fleet::{Command, Fleet};
use super::preflight::Preflight;
use super::unit::{Found, Unit};
use super::wanted::Wanted;
use crate::config::MASTERS;
use crate::engine::Changes;
use crate::error::{Code, Coded, Refusal};
use crate::kubeadm::Installer;
use crate::runner::{Event, UnitPlan};
use crate::schedule::{BaseOutlook, Basis, Finding, Work, agreed_changes, has_all_vanished};
use crate::shutdown::unless_stopped;

/// Plans all that can be planned now, and asks the cloud whether the machines that this calls for can be had.
/// `given` are plans from a check, which are kept where they still hold.
pub(super) async fn plan_fleet(
    command: Command<'_>,
    fleet: &mut Fleet,
    wanted: &Wanted,
    preflight: &mut Preflight,
    mut given: BTreeMap<String, UnitPlan>,
) -> Result<()> {
    for unit in fleet.units_mut() {
        unit.found = given.remove(&unit.name).map_or(Found::Nothing, |plan| Found::Plan(Box::new(plan)));
    }
    // Nodes are planned beside the base, on the bet that its outputs stay.
    let mut outlook =
        BaseOutlook { exists: fleet.base.assessment.exists, selected: fleet.base.selected, ..Default::default() };
    set_bases(fleet, wanted, &outlook);
    let (executor, stop) = (&command.registry.context().executor, command.session.shutdown.token());
    let unused_so_far = wanted.cluster.modules.values().filter(|_| !outlook.exists);
    let prepared = try_join_all(unused_so_far.map(|module| executor.prepare(module, stop)));
    let asked = preflight.ask(fleet, wanted);
    // The base is planned in any case, to notice credentials for another account.
    let is_due = |unit: &&mut Unit| unit.node.is_none() || unit.selected && unit.basis == Basis::Present;
    let installer = fleet.kubernetes.as_ref().map(|unit| unit.installer.clone());
    let observed = stop.run_until_cancelled(OptionFuture::from(installer.as_deref().map(Installer::observe)));
    let planned = plan(command, Some(wanted), fleet.units_mut().filter(is_due).collect());
    let (planned, prepared, asked, _) = futures::join!(planned, prepared, asked, observed);
    planned.and(prepared)?;

    if let Some(UnitPlan { job, plan, .. }) = fleet.base.plan() {
        outlook.changes_outputs = !plan.changes.outputs.is_empty();
        outlook.is_volatile = plan.changes.resources.is_empty();
        // An outline doesn't tell them.
        if plan.outputs.len() == plan.changes.outputs.len() {
            let present = job.state.as_ref().map(|state| state.outputs().clone()).unwrap_or_default();
            outlook.outputs = BaseOutlook::guesses(&present, &plan.outputs);
        }
    }
    set_bases(fleet, wanted, &outlook);
    let later = fleet.nodes.iter_mut().filter(|unit| unit.basis != Basis::Present).collect();
    side_by_side(command, later, |unit| plan_ahead(command, wanted, &outlook, unit)).await?;
    if fleet.base.error().is_some() {
        return Ok(());
    }
    fleet.add_extras(command, wanted).await?;
    let asked = asked.and(preflight.ask(fleet, wanted).await);
    asked.and(unless_stopped(stop, fleet.plan_kubernetes(wanted)).await?)
}

fn set_bases(fleet: &mut Fleet, wanted: &Wanted, outlook: &BaseOutlook) {
    let has_master = !wanted.masters().is_empty();
    for (place, unit) in fleet.nodes.iter_mut().enumerate() {
        // A deletion goes by its recorded variables, and needs the base only for an output that is new.
        let follows_the_file = unit.is_wanted() || outlook.changes_outputs && unit.error().is_some();
        let Some(node) = unit.node.as_ref().filter(|_| unit.selected && follows_the_file) else { continue };
        let has_cloud_config = wanted.cluster.group(&node.group).is_some_and(|group| group.cloud_config.is_some());
        let is_founder = place == 0 && node.group == MASTERS;
        // One that can't be used is planned at once, which says why.
        if unit.stored.check_usable(&unit.name).is_ok() {
            let awaits_master = has_cloud_config && !has_master && !is_founder;
            unit.basis = outlook.basis(&unit.assessment, unit.stored.leaves_its_zone(Some(node)), awaits_master);
        }
    }
}

/// Plans a node against the guesses at the base's next outputs, as far as that goes.
async fn plan_ahead(command: Command<'_>, wanted: &Wanted, outlook: &BaseOutlook, unit: &mut Unit) {
    // Somebody who waits at a prompt gets the preview of one node in each group.
    let is_previewed =
        command.lock.is_none() || command.options.yes || unit.node.as_ref().is_some_and(|node| node.index == 0);
    let is_worth_it = unit.basis == Basis::Planned || command.options.diff && !unit.assessment.exists && is_previewed;
    let mut plans = Vec::new();
    for outputs in outlook.outputs.iter().filter(|_| is_worth_it) {
        let variables = unit.variables_with(wanted, outputs);
        plans.push(async { unit.planner.plan_with(variables?, unit.plan().cloned()).await }.await);
    }
    let changes = |planned: &UnitPlan| planned.plan.changes.clone();
    let known = match (unit.basis, &plans[..]) {
        (Basis::Planned, [_]) => return unit.set_found(found(command, unit, plans.remove(0)).await),
        (Basis::Planned, [Ok(likely), Ok(other)]) if likely.plan.changes == other.plan.changes => {
            return unit.set_found(Found::Plan(Box::new(likely.clone())));
        }
        (_, [Ok(likely), Ok(other)]) => agreed_changes(&changes(likely), &changes(other)),
        // A guess may be what the plugin refuses, so only hullctl's own refusal stands.
        (Basis::Planned, [Err(error), _]) if Coded::from(error).refusal.is_some() => {
            return unit.set_found(Found::Error(error.into()));
        }
        (_, [Ok(likely), ..]) => changes(likely),
        _ => Changes::default(),
    };
    // What the first plan has seen of its machine still holds.
    let health = unit.assessment.health;
    (unit.found, unit.assessment) = (Found::Outlook, unit.planner.assess(Finding::Provisional(&known)));
    unit.assessment.health = unit.assessment.health.max(health);
    if let [Ok(likely), ..] = &plans[..] {
        unit.assessment.proposal.cloud_config = likely.proposal.cloud_config.clone();
        let follows_only_them = unit.assessment.is_disturbed_only_by_unknowns(unit.planner.rules());
        unit.recurs |= outlook.is_volatile
            && likely.file_is_unchanged
            && follows_only_them
            && unit.stored.pending_hooks().is_none();
    }
}

/// Plans the nodes that `--only` leaves out of a group that is to roll, since one of them may be down.
pub(super) async fn observe_siblings(command: Command<'_>, fleet: &mut Fleet, wanted: &Wanted) -> Result<()> {
    let group = |unit: &Unit| unit.node.as_ref().map(|node| node.group.clone());
    let rolls =
        |unit: &&Unit| unit.skip.is_none() && matches!(unit.assessment.steps[..], [Work::Disrupt | Work::Remove]);
    let rolling: BTreeSet<_> = fleet.selected().filter(rolls).map(group).collect();
    let is_sibling = |unit: &&mut Unit| !unit.selected && unit.assessment.exists && rolling.contains(&group(unit));
    plan(command, Some(wanted), fleet.nodes.iter_mut().filter(is_sibling).collect()).await
}

/// By the base's present outputs. A plan that a unit has already is kept if it still holds.
pub(super) async fn plan(command: Command<'_>, wanted: Option<&Wanted>, units: Vec<&mut Unit>) -> Result<()> {
    let to_batch = units.iter().filter(|unit| command.session.batch_plans && unit.plan().is_none());
    let batches =
        &Batches::of(to_batch.filter_map(|unit| unit.planner.settled_job(unit.variables(wanted).ok()?)).collect());
    side_by_side(command, units, |unit| async move {
        let (started, planner) = (Instant::now(), &unit.planner);
        let planned = match async {
            let (job, plan) = batches.unchanged(planner).await?;
            planner.adopt(job, plan).await
        }
        .await
        {
            Some(planned) => planned,
            None => async { planner.plan_with(unit.variables(wanted)?, unit.plan().cloned()).await }.await,
        };
        unit.took += started.elapsed();
        unit.set_found(found(command, unit, planned).await);
    })
    .await
}

async fn side_by_side<'a, F: Future<Output = ()>>(
    command: Command<'_>,
    units: Vec<&'a mut Unit>,
    plan_one: impl Fn(&'a mut Unit) -> F,
) -> Result<()> {
    let operator = &command.session.operator;
    if !units.is_empty() {
        operator.notify(Event::Planning(units.len()));
    }
    let each: Vec<_> = units.into_iter().map(plan_one).collect();
    // Enough to keep every engine busy, so that a unit's time is mostly its own.
    let mut running = futures::stream::iter(each).buffer_unordered(2 * command.registry.context().executor.width());
    while running.next().await.is_some() {
        operator.notify(Event::Planned);
    }
    command.check_not_stopped()
}

async fn found(command: Command<'_>, unit: &Unit, planned: Result<UnitPlan>) -> Found {
    match planned {
        Ok(plan) => Found::Plan(Box::new(plan)),
        Err(error) if Code::of(&error) == Code::Interrupted => Found::Nothing,
        Err(_) if command.lock.is_none() && is_being_applied(command, unit).await => Found::Busy,
        Err(error) => Found::Error(Coded::from(&error)),
    }
}

/// An open journal is a live apply's if its run holds the lock, or its engine is still there.
async fn is_being_applied(command: Command<'_>, unit: &Unit) -> bool {
    let (ledger, executor) = (&command.session.ledger, &command.registry.context().executor);
    unit.stored.journal.is_some()
        && (executor.is_busy(&unit.name).await || matches!(ledger.store().holder(ledger.prefix()).await, Ok(Some(_))))
}

pub(super) fn base_has_vanished(base: &Unit) -> bool {
    base.plan().is_some_and(|planned| has_all_vanished(planned.job.state.as_ref(), &planned.plan.changes))
}

pub(super) fn check_account(command: Command<'_>, base: &Unit) -> Result<(), Coded> {
    if base_has_vanished(base) && !command.options.assume_absent { Err(Refusal::BaseVanished.into()) } else { Ok(()) }
}

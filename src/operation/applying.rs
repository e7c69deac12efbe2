//! Approving units' changes, and doing what a schedule says.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use super::fleet::{Command, Fleet};
use super::unit::{Found, Unit};
use super::wanted::Wanted;
use crate::error::{Code, Coded, OrCode};
use crate::kubeadm::renew_one_time_key;
use crate::runner::{Event, StepResult};
use crate::schedule::{Class, Halt, Next, Outcome, Policy, Proposal, Schedule, Skip, Work};
use crate::shutdown::unless_stopped;
use crate::store::NodeAction;

const SURVEYED_AT_ONCE: usize = 16;

/// Settles which of these units are skipped, with one question for each topic. `others`, which are about what is in
/// no state, are asked about along with them; it returns why each of those is skipped.
pub(super) async fn approve(
    command: Command<'_>,
    mut units: Vec<&mut Unit>,
    others: &[&Proposal],
    policy: Policy,
) -> Result<Vec<Option<Skip>>> {
    let options = command.options;
    units.retain_mut(|unit| {
        unit.skip = unit.is_spared(options).then_some(Skip::Recurs);
        unit.proposal().is_some() && unit.skip.is_none()
    });
    let mut cases: Vec<_> =
        units.iter().filter_map(|unit| Some((unit.proposal()?, unit.runner.as_ref()?.policy()))).collect();
    cases.extend(others.iter().map(|proposal| (*proposal, policy)));
    let mut skips =
        command.registry.approvals().settle(command.phase, &cases, None, command.session.shutdown.token()).await?;
    let is_too_much = |other: &Proposal| options.harmless_only && other.class() > Some(Class::Harmless);
    let of_others = skips.split_off(units.len()).into_iter().zip(others);
    let of_others = of_others.map(|(skip, other)| skip.or(is_too_much(other).then_some(Skip::NeedsApproval))).collect();
    for (unit, skip) in units.into_iter().zip(skips) {
        unit.skip = skip.or((options.harmless_only && !unit.is_harmless()).then_some(Skip::NeedsApproval));
    }
    Ok(of_others)
}

/// Applies those that are approved side by side, and says whether all are done.
pub(super) async fn apply_all(command: Command<'_>, wanted: Option<&Wanted>, units: &mut [Unit]) -> bool {
    let due = units.iter().enumerate().filter(|(_, unit)| unit.skip.is_none() && unit.proposal().is_some());
    let mut running: FuturesUnordered<_> =
        due.map(|(index, unit)| step(wanted, index, unit, unit.assessment.steps[0])).collect();
    while let Some((index, result, took)) = running.next().await {
        end_step(command, &mut units[index], result, took);
    }
    units.iter().all(Unit::is_done)
}

pub(super) async fn follow(
    command: Command<'_>,
    wanted: &Wanted,
    Fleet { nodes, kubernetes, .. }: &mut Fleet,
    schedule: &mut Schedule,
) -> Result<()> {
    let indexes: HashMap<_, _> = nodes.iter().enumerate().map(|(index, unit)| (unit.name.clone(), index)).collect();
    // Bounds the hooks as well as the engines.
    let places = Semaphore::new(command.registry.context().executor.width());
    let (mut running, mut result) = (FuturesUnordered::new(), Ok(()));
    loop {
        if let Some(unit) = kubernetes.as_ref().filter(|_| !schedule.has_work_for_masters()) {
            unit.installer.no_founder.cancel();
        }
        match schedule.next_step() {
            Next::Start(steps) => {
                for (name, work) in steps {
                    let (index, places) = (indexes[&name], &places);
                    let ready = renew_host_key(command, wanted, &nodes[index]).await;
                    let step = step(Some(wanted), index, &nodes[index], work);
                    running.push(async move {
                        match ready {
                            Ok(()) => (places.acquire().await, step.await).1,
                            Err(error) => (index, StepResult { outcome: Err(error), plan: None }, Duration::ZERO),
                        }
                    });
                }
            }
            Next::Survey(names) => {
                match survey(command, names.iter().map(|name| &nodes[indexes[name]]).collect()).await {
                    Ok(answers) => answers.into_iter().for_each(|(name, is_ready)| schedule.observed(name, is_ready)),
                    Err(error) => {
                        schedule.stop(Halt::Failure);
                        result = Err(error);
                    }
                }
            }
            Next::Wait => {
                let (index, ended, took) =
                    running.next().await.context("the schedule waits only for what is running")?;
                let outcome = end_step(command, &mut nodes[index], ended, took);
                schedule.finished(&nodes[index].name, outcome);
            }
            Next::Done => return result,
        }
    }
}

/// A new machine's user data must not have the key that an earlier one's had.
async fn renew_host_key(command: Command<'_>, wanted: &Wanted, unit: &Unit) -> Result<()> {
    let gets_a_machine = matches!(unit.assessment.disturbance, Some(NodeAction::Create | NodeAction::Replace));
    match command.lock.filter(|_| gets_a_machine && wanted.installs_kubernetes()) {
        Some(ledger) => renew_one_time_key(ledger, &unit.name).await,
        None => Ok(()),
    }
}

fn step(
    wanted: Option<&Wanted>,
    index: usize,
    unit: &Unit,
    work: Work,
) -> impl Future<Output = (usize, StepResult, Duration)> + use<> {
    let (runner, variables) = (unit.runner.clone().expect("only a check has no runners"), unit.variables(wanted));
    // A plan is out of date after the unit's first step.
    let plan = unit.plan().cloned().filter(|_| unit.result.is_none());
    async move {
        let started = Instant::now();
        let result = match variables {
            Ok(variables) => runner.step(work, variables, plan).await,
            Err(error) => StepResult { outcome: Err(error), plan: None },
        };
        (index, result, started.elapsed())
    }
}

/// A unit is reported by the plan of its first step.
fn end_step(
    command: Command<'_>,
    unit: &mut Unit,
    StepResult { outcome, plan }: StepResult,
    took: Duration,
) -> Outcome {
    let is_first = unit.result.is_none();
    if let Some(plan) = plan.filter(|_| is_first) {
        unit.set_found(Found::Plan(Box::new(plan)));
    }
    if is_first || !matches!(outcome, Ok(Outcome::Unchanged)) {
        unit.result = Some(outcome.map_err(|error| Coded::from(&error)));
    }
    unit.took += took;
    let (outcome, error) = (unit.outcome(), unit.error().cloned());
    if !(is_first && outcome == Outcome::Applied && unit.assessment.steps.len() > 1) {
        command.session.operator.notify(Event::Finished { unit: unit.name.clone(), outcome, error, took });
    }
    outcome
}

/// Whether each is ready.
async fn survey(command: Command<'_>, units: Vec<&Unit>) -> Result<Vec<(String, bool)>> {
    let asked = units.into_iter().map(|unit| unit.planner.clone()).map(|planner| async move {
        let (unit, why) = (planner.name(), planner.survey().await?);
        why.iter().for_each(|why| tracing::info!(unit, "{unit} is not ready: {why}"));
        anyhow::Ok((unit.to_owned(), why.is_none()))
    });
    let answers = futures::stream::iter(asked.collect::<Vec<_>>()).buffer_unordered(SURVEYED_AT_ONCE).try_collect();
    let hint =
        "can't tell which nodes are ready. If the cluster's API is down, repair it with `--replace NODE --skip-hooks`";
    unless_stopped(command.session.shutdown.token(), answers).await?.context(hint).or_code(Code::NotReady)
}

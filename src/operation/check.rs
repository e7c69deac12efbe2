use std::collections::BTreeMap;

use anyhow::Result;

use super::fleet::{Command, Fleet};
use super::inventory::{Inventory, Source};
use super::planning::plan_fleet;
use super::strays::Strays;
use super::unit::Unit;
use super::wanted::Wanted;
use super::{Options, Report, Session, Status};
use crate::config::Cluster;
use crate::runner::{Phase, Registry, UnitPlan};
use crate::schedule::{Class, Proposal};
use crate::store::{ClusterRecord, Life};

/// What a check found, with the plans that [`converge_checked`](super::converge_checked) can apply.
#[derive(Default)]
#[non_exhaustive]
pub struct Checked {
    /// What the check has found.
    pub report: Report,
    /// By unit.
    pub plans: BTreeMap<String, UnitPlan>,
    /// A converge with [`Options::harmless_only`] would have something to apply.
    pub(crate) has_harmless_work: bool,
}

/// Reports drift and pending changes. Writes nothing to the store, and takes no lock.
pub async fn check(session: &Session, cluster: &Cluster, options: &Options) -> Checked {
    let (cluster, options) = (cluster.clone(), options.clone());
    let command = |session: Session| async move {
        let record = async { session.ledger.load().await.and_then(|()| session.ledger.living_cluster()) }.await;
        let is_unfinished = record.as_ref().is_ok_and(|record| record.life == Life::Unfinished);
        let mut checked = preview(&session, &cluster, &options, record).await;
        if is_unfinished {
            (checked.report.status, checked.has_harmless_work) = (checked.report.status.max(Status::Changed), false);
            checked.report.dismissed = false;
            checked.report.notes.push("The cluster is unfinished: `hullctl bootstrap` finishes it.".to_owned());
        }
        checked
    };
    session.run_command(command).await
}

/// What a converge or a bootstrap of the loaded cluster would do.
pub(super) async fn preview(
    session: &Session,
    cluster: &Cluster,
    options: &Options,
    record: Result<ClusterRecord>,
) -> Checked {
    let mut checked = Checked::default();
    let run = async {
        let wanted = Wanted::new(cluster, record?, &session.ledger)?;
        let work = async |registry: &Registry| plan_and_report(session, registry, options, &wanted, &mut checked).await;
        session.with_registry(&wanted.record, options.pins(&wanted.record), work).await
    };
    let result = run.await;
    Checked { report: checked.report.ending(result), ..checked }
}

/// `checked` is filled in however this ends.
pub(super) async fn plan_and_report(
    session: &Session,
    registry: &Registry,
    options: &Options,
    wanted: &Wanted,
    checked: &mut Checked,
) -> Result<()> {
    let command = Command { session, registry, options, phase: Phase::Check, lock: None };
    let mut fleet = Fleet::of(command, wanted).await?;
    let inventory = Inventory::open(command, &wanted.record, Source::wanted(wanted)?)?;
    let (mut strays, preflight) = (Strays::new(command, inventory.as_ref()), &mut Default::default());
    let planning = Box::pin(plan_fleet(command, &mut fleet, wanted, preflight, BTreeMap::new()));
    let (listed, result) = futures::join!(strays.list_first(&wanted.record), planning);
    let looked = async { strays.judge(&listed?).await }.await;
    let is_due = |unit: &Unit| unit.is_harmless() && unit.plan().is_some() && !unit.is_done();
    let has_harmless_work =
        fleet.selected().any(is_due) || fleet.kubernetes_proposal().and_then(Proposal::class) == Some(Class::Harmless);
    *checked = Checked {
        report: fleet.report(wanted, options, &strays),
        plans: fleet.units().filter_map(|unit| Some((unit.name.clone(), unit.plan()?.clone()))).collect(),
        has_harmless_work: result.is_ok() && fleet.base.error().is_none() && has_harmless_work,
    };
    result.and(looked)
}

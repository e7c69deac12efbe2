use std::collections::BTreeMap;

use anyhow::Result;

use super::fleet::Fleet;
use super::target::Target;
use super::variables::Wanted;
use super::{Options, Report, Session, Status};
use crate::config::Cluster;
use crate::runner::{Phase, UnitPlan};
use crate::store::Life;

/// What a check found, with the plans that [`converge_checked`](super::converge_checked) can apply.
#[derive(Default)]
pub struct Checked {
    pub report: Report,
    /// By unit.
    pub plans: BTreeMap<String, UnitPlan>,
    /// A converge with [`Options::harmless_only`] would have something to apply.
    pub has_harmless_work: bool,
}

/// Reports drift and pending changes. Writes nothing to the store, and takes no lock.
pub async fn check(session: &Session, cluster: &Cluster, options: &Options) -> Checked {
    let mut checked = Checked::default();
    let result = run(&session.scope(), cluster, options, &mut checked).await;
    Checked { report: checked.report.ending(result), ..checked }
}

async fn run(session: &Session, cluster: &Cluster, options: &Options, checked: &mut Checked) -> Result<()> {
    session.ledger.load().await?;
    let wanted = Wanted::new(cluster, session.ledger.living_cluster()?, &session.ledger)?;
    let record = &wanted.record;
    let work = async |registry: &_| {
        let mut fleet = Fleet::of(session, None, registry, options, &wanted, Phase::Check).await?;
        let result = fleet.plan_all(&wanted, BTreeMap::new()).await;
        if fleet.base_has_vanished() {
            let warning = "Every cloud resource of the base has vanished: the credentials are probably for another account or region.";
            fleet.warnings.push(warning.to_owned());
        }
        checked.report = fleet.report();
        let is_due = |target: &Target| {
            target.is_harmless() && target.plan().is_some() && (!target.is_done() || target.changes_outputs())
        };
        let can_converge = result.is_ok() && record.life == Life::Complete && fleet.targets[0].error().is_none();
        checked.has_harmless_work = can_converge && fleet.selected().any(is_due);
        checked.plans =
            fleet.targets.iter().filter_map(|target| Some((target.name.clone(), target.plan()?.clone()))).collect();
        result
    };
    session.with_registry(&record.uuid, Some(record.engine), &options.pins(record), work).await?;
    if record.life == Life::Unfinished {
        checked.report.status = checked.report.status.max(Status::Changed);
        checked.report.dismissed = false;
        checked.report.notes.push("The cluster is unfinished: `hullctl bootstrap` finishes it.".to_owned());
    }
    Ok(())
}

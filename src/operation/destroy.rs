use anyhow::Result;

use super::fleet::Fleet;
use super::recover::recover;
use super::target::Target;
use super::{Options, Report, Session};
use crate::config::{BASE, MASTERS};
use crate::runner::{Hooks, Phase, Registry};
use crate::store::{ClusterRecord, Life, LockedLedger};

/// Deletes the workers, then the masters, then the base, by the store's record alone.
pub async fn destroy(session: &Session, options: &Options) -> Report {
    let (session, mut report) = (&session.scope(), Report::default());
    let result = session.locked("destroy", async |ledger| run(session, &ledger, options, &mut report).await).await;
    report.ending(result)
}

async fn run(session: &Session, ledger: &LockedLedger, options: &Options, report: &mut Report) -> Result<()> {
    let record = ledger.cluster()?;
    if !ledger.units().values().any(|unit| unit.may_hold_resources()) {
        ledger.prepare_to_write().await?;
        report.notes.push(format!("The cluster `{}` has nothing left to destroy.", ledger.prefix()));
        return leave_tombstone(ledger).await;
    }
    let work = async |registry: &Registry| {
        recover(session, ledger, registry, options).await?;
        tear_down(session, ledger, registry, options, report).await
    };
    session.with_registry(&record.uuid, Some(record.engine), &record.plugins, work).await
}

/// The caller holds the lock. `report` is filled in however this ends.
pub(super) async fn tear_down(
    session: &Session,
    ledger: &LockedLedger,
    registry: &Registry,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let mut fleet = Fleet::new(session, Some(ledger), registry, options, session.ledger.cluster()?, Hooks::default());
    for (name, _) in session.ledger.units().iter().filter(|(_, unit)| unit.may_hold_resources()) {
        fleet.add_recorded(Phase::Destroy, name).await?;
    }
    fleet.targets.sort_by_key(|target| target.node.clone().map(|node| (node.group != MASTERS, node.group, node.index)));
    let result = delete(ledger, &mut fleet).await;
    *report = Report { approval_id: None, ..fleet.report() };
    result
}

async fn delete(ledger: &LockedLedger, fleet: &mut Fleet<'_>) -> Result<()> {
    fleet.plan(|_| true).await?;
    // Without the base's plan, nothing shows that the credentials are for the right account.
    if fleet.targets.iter().any(|target| target.name == BASE && target.error().is_some()) {
        return Ok(());
    }
    fleet.check_account()?;
    fleet.approve(Phase::Destroy, |_| true).await?;
    let wave = |target: &Target| target.node.as_ref().map_or(2, |node| u8::from(node.group == MASTERS));
    for now in 0..=2 {
        if !fleet.apply_all(|target| wave(target) == now).await {
            return fleet.check_not_stopped();
        }
    }
    leave_tombstone(ledger).await
}

async fn leave_tombstone(ledger: &LockedLedger) -> Result<()> {
    for name in ledger.units().keys() {
        ledger.remove_unit(name).await?;
    }
    ledger
        .save_cluster(&ClusterRecord {
            life: Life::Destroyed,
            approval: None,
            join_token: String::new(),
            ..ledger.cluster()?
        })
        .await
}

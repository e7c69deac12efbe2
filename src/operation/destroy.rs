use anyhow::{Context, Result};

use super::applying::{apply_all, approve};
use super::deletion::{DeletionTemplates, UNREADABLE};
use super::fleet::Command;
use super::planning::{check_account, plan};
use super::recover::recover;
use super::unit::Unit;
use super::{Options, Report, Session, findings};
use crate::config::{MASTERS, Provider};
use crate::error::{Code, Coded, OrCode, Refusal};
use crate::runner::{Event, Hooks, Phase, Registry};
use crate::store::{ClusterRecord, Life, LockedLedger};

/// Deletes all nodes, then the base, by the store's record. Dropping the future stops it gracefully.
pub async fn destroy(session: &Session, options: &Options) -> Report {
    let options = options.clone();
    let command = |session: Session| async move {
        let mut report = Report::default();
        let result =
            session.locked("destroy", async |ledger| run(&session, &ledger, &options, &mut report).await).await;
        report.ending(result)
    };
    session.run_command(command).await
}

async fn run(session: &Session, ledger: &LockedLedger, options: &Options, report: &mut Report) -> Result<()> {
    let record = ledger.cluster()?;
    if !ledger.units().values().any(|unit| unit.may_hold_resources()) {
        ledger.prepare_to_write().await?;
        report.notes.push(format!("The cluster `{}` has nothing left to destroy.", ledger.prefix()));
        return leave_tombstone(ledger).await;
    }
    if record.protect {
        return Err(Coded::from(Refusal::Protected).into());
    }
    let address = session.address.as_ref().filter(|_| !options.stored_templates);
    let provider = address.map(|address| address.provider(&record.provider)).transpose();
    let provider = provider.context(UNREADABLE).or_code(Code::InvalidInput)?.flatten();
    let work = async |registry: &Registry| {
        recover(session, ledger, registry, options).await?;
        tear_down(
            Command { session, registry, options, phase: Phase::Destroy, lock: Some(ledger) },
            ledger,
            provider,
            report,
        )
        .await
    };
    session.with_registry(&record, record.plugins.clone(), work).await
}

/// `report` is filled in however this ends.
pub(super) async fn tear_down(
    command: Command<'_>,
    ledger: &LockedLedger,
    provider: Option<Provider>,
    report: &mut Report,
) -> Result<()> {
    let (record, templates, mut units) =
        (ledger.cluster()?, DeletionTemplates::of(provider, command.options), Vec::new());
    for (name, _) in ledger.units().iter().filter(|(_, unit)| unit.may_hold_resources()) {
        units.push(templates.unit(command, &record, name, &Hooks::default()).await?);
    }
    templates.announce();
    units.sort_by_key(|unit| unit.node.clone().map(|node| (node.group != MASTERS, node.group, node.index)));
    let result = delete(command, ledger, &mut units).await;
    *report = findings::report(units.iter(), Vec::new(), command.options);
    result
}

/// `units` has the base first, and then the masters.
async fn delete(command: Command<'_>, ledger: &LockedLedger, units: &mut [Unit]) -> Result<()> {
    plan(command, None, units.iter_mut().collect()).await?;
    // As the engine would, it deletes nothing while a template refuses. And without the base's plan, nothing shows that
    // the credentials are for the right account.
    let stops_all =
        |unit: &Unit| unit.error().is_some_and(|error| unit.node.is_none() || error.code != Code::NeedsRecovery);
    if units.iter().any(stops_all) {
        return Ok(());
    }
    units.iter().filter(|unit| unit.node.is_none()).try_for_each(|base| check_account(command, base))?;
    command
        .session
        .operator
        .notify(Event::Summary(findings::summary(units.iter(), findings::plan_warnings(units.iter()))));
    approve(command, units.iter_mut().collect()).await?;
    for units in units.chunk_by_mut(|one, other| one.node.is_some() == other.node.is_some()).rev().collect::<Vec<_>>() {
        if !apply_all(command, None, units).await {
            return command.check_not_stopped();
        }
    }
    leave_tombstone(ledger).await
}

async fn leave_tombstone(ledger: &LockedLedger) -> Result<()> {
    for name in ledger.units().keys() {
        ledger.remove_unit(name).await?;
    }
    let (life, join_token) = (Life::Destroyed, String::new());
    ledger.save_cluster(&ClusterRecord { life, approval: None, protect: false, join_token, ..ledger.cluster()? }).await
}

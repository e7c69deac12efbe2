use anyhow::Result;

use super::applying::apply_all;
use super::deletion::{DeletionTemplates, todays_provider};
use super::fleet::Command;
use super::inventory::{Inventory, Purpose, Source};
use super::planning::{check_account, plan};
use super::recover::recover;
use super::services::Services;
use super::strays::Strays;
use super::unit::Unit;
use super::{Options, Report, Session, findings};
use crate::config::{BASE, MASTERS, Provider};
use crate::error::{Code, Coded, Refusal};
use crate::runner::{Hooks, Phase, Registry};
use crate::schedule::{KubernetesObject, Listing};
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
    let (record, is_empty) = (ledger.cluster()?, !ledger.units().values().any(|unit| unit.may_hold_resources()));
    let is_protected = record.protect || session.address.as_ref().is_some_and(|address| address.protect);
    if is_protected && !is_empty {
        return Err(Coded::from(Refusal::Protected).into());
    }
    let provider = todays_provider(session, &record, options)?;
    let source = Source::recorded(ledger, &record.layout, provider.as_ref()).await?;
    let result = if is_empty && (source.is_none() || is_protected) {
        ledger.prepare_to_write().await?;
        leave_tombstone(ledger).await
    } else {
        let work = async |registry: &Registry| {
            let command = Command { session, registry, options, phase: Phase::Destroy, lock: Some(ledger) };
            tear_down(command, ledger, provider, source, report).await
        };
        session.with_registry(&record, record.plugins.clone(), work).await
    };
    if is_empty && result.is_ok() && report.strays.is_empty() {
        report.notes.push(format!("The cluster `{}` has nothing left to destroy.", ledger.prefix()));
    }
    result
}

/// `report` is filled in however this ends.
pub(super) async fn tear_down(
    command: Command<'_>,
    ledger: &LockedLedger,
    provider: Option<Provider>,
    source: Option<Source>,
    report: &mut Report,
) -> Result<()> {
    let (record, templates, mut units) =
        (ledger.cluster()?, DeletionTemplates::of(provider, command.options), Vec::new());
    let inventory = Inventory::open(command, &record, source)?;
    recover(command, ledger, inventory.as_ref()).await?;
    for (name, _) in ledger.units().iter().filter(|(_, unit)| unit.may_hold_resources()) {
        units.push(templates.unit(command, &record, name, &Hooks::default()).await?);
    }
    templates.announce();
    units.sort_by_key(|unit| unit.node.clone().map(|node| (node.group != MASTERS, node.group, node.index)));
    let mut strays = Strays::new(command, inventory.as_ref());
    let result = delete(command, ledger, &mut units, &mut strays).await;
    *report = findings::report(units.iter(), Vec::new(), command.options);
    strays.complete(report);
    result
}

/// `units` has the base first, and then the masters.
async fn delete(
    command: Command<'_>,
    ledger: &LockedLedger,
    units: &mut [Unit],
    strays: &mut Strays<'_>,
) -> Result<()> {
    let planned = plan(command, None, units.iter_mut().collect());
    let (listed, planned, services) = futures::join!(strays.list(Purpose::Destroy), planned, Services::find(command));
    planned?;
    // As the engine would, it deletes nothing while a template refuses. And without the base's plan, nothing shows that
    // the credentials are for the right account.
    let stops_all =
        |unit: &Unit| unit.error().is_some_and(|error| unit.node.is_none() || error.code != Code::NeedsRecovery);
    if units.iter().any(stops_all) {
        return Ok(());
    }
    let listing = listed?;
    if !is_resumed_in_its_account(ledger, &listing).await? {
        units.iter().filter(|unit| unit.node.is_none()).try_for_each(|base| check_account(command, base))?;
    }
    strays.judge(&listing).await?;
    strays.note_what_kubernetes_left(&listing);
    if !units.is_empty() || !strays.proposals().is_empty() {
        let mut summary = findings::summary(units.iter(), findings::plan_warnings(units.iter()));
        summary.warnings.extend(services.warning());
        strays.show_and_approve(summary, units.iter_mut().collect(), None).await?;
    }
    if units.iter().all(|unit| unit.skip.is_none()) && services.delete(command).await? {
        strays.forget_what_kubernetes_deleted().await?;
    }
    strays.delete().await?;

    let (base, nodes) = units.split_at_mut(units.partition_point(|unit| unit.node.is_none()));
    if !apply_all(command, None, nodes).await {
        return command.check_not_stopped();
    }
    if strays.may_be_freed() {
        strays.sweep().await?;
    }
    // Only now, when no controller is left to make them again.
    strays.delete_of_kubernetes(|one| matches!(one.kubernetes, Some(KubernetesObject::LoadBalancer { .. }))).await?;
    // Side by side: a rule of the base's can hold such a group, which holds the base's network. Each waits for the other.
    let (groups, is_done) = futures::join!(strays.delete_of_kubernetes(|_| true), apply_all(command, None, base));
    if !is_done {
        return command.check_not_stopped().and(groups);
    }
    let swept = if base.is_empty() && nodes.is_empty() { Ok(()) } else { strays.sweep().await };
    leave_tombstone(ledger).await.and(groups).and(swept)
}

/// Whether a base that has vanished is the work of an earlier destroy, and no sign of wrong credentials.
async fn is_resumed_in_its_account(ledger: &LockedLedger, listing: &Listing) -> Result<bool> {
    let base = ledger.unit(BASE);
    match base.state.as_ref().filter(|&state| listing.is_account_of(Some(state)) == Some(true)) {
        Some(state) => ledger.was_deleted(BASE, state.lineage()).await,
        None => Ok(false),
    }
}

async fn leave_tombstone(ledger: &LockedLedger) -> Result<()> {
    for name in ledger.units().keys() {
        ledger.remove_unit(name).await?;
    }
    let (record, life, join_token) = (ledger.cluster()?, Life::Destroyed, String::new());
    if record.kubernetes.is_some() {
        ledger.remove_kubernetes().await?;
    }
    ledger
        .save_cluster(&ClusterRecord { life, approval: None, protect: false, join_token, kubernetes: None, ..record })
        .await
}

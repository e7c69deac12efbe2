use std::collections::BTreeMap;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::destroy::tear_down;
use super::reconcile::Reconciliation;
use super::{Options, Report, Session};
use crate::config::Cluster;
use crate::engine::Kind;
use crate::runner::{Phase, Question, Registry};
use crate::store::{ClusterRecord, FORMAT, Ledger, Life, LockedLedger};

/// Creates the cluster, or finishes creating it.
pub async fn bootstrap(session: &Session, cluster: &Cluster, options: &Options) -> Report {
    let (session, mut report) = (&session.scope(), Report::default());
    let result =
        session.locked("bootstrap", async |ledger| run(session, &ledger, cluster, options, &mut report).await).await;
    report.ending(result)
}

async fn run(
    session: &Session,
    ledger: &LockedLedger,
    cluster: &Cluster,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let recorded =
        ledger.record().map(|_| ledger.cluster()).transpose()?.filter(|record| record.life != Life::Destroyed);
    if recorded.as_ref().is_some_and(|record| record.life == Life::Complete) {
        report.notes.push(format!(
            "The cluster `{}` exists already. `hullctl converge` applies changes to it.",
            ledger.prefix()
        ));
        return Ok(());
    }
    let engine = recorded.as_ref().map(|record| record.engine);
    let record = recorded.unwrap_or_else(|| new_record(cluster, ledger));
    let reconciliation = Reconciliation { session, ledger, cluster, options, phase: Phase::Bootstrap };
    let work = async |registry: &Registry| {
        let result = reconciliation.run(registry, record.clone(), BTreeMap::new(), report).await;
        // A run that was refused or declined, or that only planned, has approved nothing.
        if report.has_acted && report.failures().next().is_some() && is_to_roll_back(session, options).await {
            roll_back(session, ledger, registry, report).await?;
        }
        result
    };
    session.with_registry(&record.uuid, engine, &options.pins(&record), work).await
}

fn new_record(cluster: &Cluster, ledger: &Ledger) -> ClusterRecord {
    let units: Vec<_> = ledger.units().into_values().filter(|unit| unit.may_hold_resources()).collect();
    // Units whose cluster record was lost still know the identity that their resources carry.
    let known = units.iter().find_map(|unit| unit.record.as_ref()?.inputs.variables.get("cluster"));
    let uuid =
        known.and_then(|cluster| cluster["uuid"].as_str()).map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    ClusterRecord {
        format: FORMAT,
        uuid,
        provider: cluster.provider.name.clone(),
        layout: cluster.layout.clone(),
        // Replaced by the one that is found.
        engine: Kind::Terraform,
        plugins: Default::default(),
        zones: known.and_then(|cluster| serde_json::from_value(cluster["zones"].clone()).ok()).unwrap_or_default(),
        life: Life::Unfinished,
        adopted: !units.is_empty(),
        join_token: format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()),
        approval: None,
        moved_to: None,
    }
}

async fn is_to_roll_back(session: &Session, options: &Options) -> bool {
    let (ledger, stop) = (&session.ledger, session.shutdown.token());
    let never_served = ledger.record().is_some_and(|record| record.life == Life::Unfinished && !record.adopted);
    if stop.is_cancelled() || !never_served || !ledger.units().values().any(|unit| unit.may_hold_resources()) {
        return false;
    }
    let may_ask = !options.yes && session.operator.is_present();
    options.rollback
        || may_ask && stop.run_until_cancelled(session.operator.confirm(Question::RollBack)).await == Some(true)
}

async fn roll_back(session: &Session, ledger: &LockedLedger, registry: &Registry, report: &mut Report) -> Result<()> {
    tracing::info!("Rolling back.");
    let mut teardown = Report::default();
    let result =
        tear_down(session, ledger, registry, &Options { yes: true, ..Options::default() }, &mut teardown).await;
    let failure =
        teardown.failures().next().map(|(unit, error)| anyhow::Error::from(error.clone()).context(unit.to_owned()));
    result
        .and(failure.map_or(Ok(()), Err))
        .context("the rollback failed too; the states are kept, and `hullctl destroy` tries again")?;
    report.notes.push("Rolled back: all that the bootstrap had made is destroyed.".to_owned());
    Ok(())
}

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use regex::Regex;
use uuid::Uuid;

use super::check::preview;
use super::destroy::tear_down;
use super::fleet::Command;
use super::inventory::Source;
use super::reconcile::reconcile;
use super::wanted::check_prefix;
use super::{Options, Report, Session};
use crate::config::{Cluster, KubernetesSpec};
use crate::engine::{Kind, State};
use crate::kubeadm::new_keys;
use crate::runner::{Phase, Question, Registry};
use crate::store::{ClusterRecord, FORMAT, Installation, LATEST_FORMAT, Ledger, Life, LockedLedger};

/// Creates the cluster, or finishes creating it. Dropping the future stops it gracefully.
pub async fn bootstrap(session: &Session, cluster: &Cluster, options: &Options) -> Report {
    let (cluster, options) = (cluster.clone(), options.clone());
    let command = |session: Session| async move {
        let mut report = Report::default();
        let result = match options.dry_run {
            true => dry_run(&session, &cluster, &options, &mut report).await,
            false => {
                session
                    .locked("bootstrap", async |ledger| run(&session, &ledger, &cluster, &options, &mut report).await)
                    .await
            }
        };
        if report.error.is_some() { report } else { report.ending(result) }
    };
    session.run_command(command).await
}

async fn dry_run(session: &Session, cluster: &Cluster, options: &Options, report: &mut Report) -> Result<()> {
    session.ledger.load().await?;
    // Every dry run has the same uuid, so that they share their cached modules.
    if let Some(record) = record_to_build(cluster, &session.ledger, Uuid::nil(), report)? {
        *report = preview(session, cluster, options, Ok(record)).await.report;
    }
    Ok(())
}

async fn run(
    session: &Session,
    ledger: &LockedLedger,
    cluster: &Cluster,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let Some(record) = record_to_build(cluster, ledger, Uuid::new_v4(), report)? else { return Ok(()) };
    let work = async |registry: &Registry| {
        let command = Command { session, registry, options, phase: Phase::Bootstrap, lock: Some(ledger) };
        let result = reconcile(command, ledger, cluster, record.clone(), BTreeMap::new(), report).await;
        // A run that was refused or declined, or that only planned, has approved nothing.
        if report.has_acted && report.failures().next().is_some() && is_to_roll_back(session, options).await {
            roll_back(command, ledger, cluster, report).await?;
        }
        result
    };
    session.with_registry(&record, options.pins(&record), work).await
}

/// `None`, with a note, if the cluster is complete.
fn record_to_build(
    cluster: &Cluster,
    ledger: &Ledger,
    new: Uuid,
    report: &mut Report,
) -> Result<Option<ClusterRecord>> {
    check_prefix(cluster, ledger)?;
    Ok(match ledger.record().map(|_| ledger.cluster()).transpose()? {
        Some(record) if record.life == Life::Unfinished => Some(record),
        Some(record) if record.life == Life::Complete => {
            let prefix = ledger.prefix();
            report
                .notes
                .push(format!("The cluster `{prefix}` exists already. `hullctl converge` applies changes to it."));
            None
        }
        _ => Some(new_record(cluster, ledger, new)?),
    })
}

fn new_record(cluster: &Cluster, ledger: &Ledger, new: Uuid) -> Result<ClusterRecord> {
    let units: Vec<_> = ledger.units().into_values().filter(|unit| unit.may_hold_resources()).collect();
    // Units whose cluster record was lost still know the identity that their resources carry.
    let known = units.iter().find_map(|unit| unit.record.as_ref()?.inputs.variables.get("cluster"));
    let recorded = known.and_then(|cluster| Some(cluster["uuid"].as_str()?.to_owned()));
    let uuid =
        recorded.or_else(|| units.iter().find_map(|unit| tagged_uuid(unit.state.as_ref()?))).unwrap_or(new.to_string());
    let install = |spec: &KubernetesSpec| new_keys().map(|keys| Installation { keys, permanent: spec.permanent() });
    let kubernetes = cluster.install.as_deref().map(install).transpose()?;
    Ok(ClusterRecord {
        format: if kubernetes.is_some() { LATEST_FORMAT } else { FORMAT },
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
        templates: None,
        protect: false,
        approval: None,
        moved_to: None,
        kubernetes,
    })
}

/// The uuid that a pushed state's objects carry. Under another, what was not pushed would be no stray.
fn tagged_uuid(state: &State) -> Option<String> {
    let tag = Regex::new(r#"(?:"hullctl:uuid": ?"|Kubernetes cluster [a-z0-9-]+ \()([0-9a-f-]{36})"#)
        .expect("the pattern is valid");
    Some(tag.captures(std::str::from_utf8(state.bytes()).ok()?)?[1].to_owned())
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

async fn roll_back(command: Command<'_>, ledger: &LockedLedger, cluster: &Cluster, report: &mut Report) -> Result<()> {
    tracing::info!("Rolling back.");
    let (mut teardown, options) = (Report::default(), &Options { yes: true, ..Options::default() });
    let command = Command { options, phase: Phase::Destroy, ..command };
    let source = Source::recorded(ledger, &cluster.layout, Some(&cluster.provider)).await?;
    let result = tear_down(command, ledger, Some(cluster.provider.clone()), source, &mut teardown).await;
    let failure =
        teardown.failures().next().map(|(unit, error)| anyhow::Error::from(error.clone()).context(unit.to_owned()));
    result
        .and(failure.map_or(Ok(()), Err))
        .context("the rollback failed too; the states are kept, and `hullctl destroy` tries again")?;
    report.notes.push("Rolled back: all that the bootstrap had made is destroyed.".to_owned());
    Ok(())
}

//! Backing up the etcd of a cluster that hullctl has installed, and restoring it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::fleet::{Command, Fleet};
use super::planning::{check_account, plan};
use super::wanted::Wanted;
use super::{Options, Session};
use crate::config::{Cluster, MASTERS};
use crate::error::fail;
use crate::kubeadm::{Access, Backup, Installer};
use crate::runner::{Phase, Question, Registry};
use crate::schedule::Health;
use crate::shutdown::unless_stopped;
use crate::store::{ClusterRecord, LockedLedger};

const BACKUP_TIMEOUT: Duration = Duration::from_mins(30);

/// Writes a verified snapshot and the cluster's keys to `path`, encrypted as the store is. Takes no lock.
pub async fn backup(session: &Session, path: &Path) -> Result<()> {
    session.ledger.load().await?;
    let access = Access::open(&session.ledger, &session.driver.folders)?;
    unless_stopped(session.shutdown.token(), Backup::take(&access, BACKUP_TIMEOUT)).await??.write(&session.ledger, path)
}

/// Puts etcd back to a backup, on every master that has a machine, after asking unless `yes`. Returns those masters.
pub async fn restore(session: &Session, cluster: &Cluster, path: &Path, yes: bool) -> Result<Vec<String>> {
    let session = &session.scope();
    let work = async |ledger: LockedLedger| {
        let (record, backup) = (ledger.living_cluster()?, Backup::read(&ledger, path)?);
        check_origin(&ledger, &record, &backup, path)?;
        let masters = running_masters(session, cluster, &record).await?;
        confirm(session, &backup, yes).await?;
        ledger.prepare_to_write().await?;
        let has_lost_its_keys = record.kubernetes.as_ref() != Some(&backup.installation);
        if has_lost_its_keys || !ledger.kubernetes().is_ok_and(|own| own.is_founded()) {
            ledger.edit_kubernetes(|own| *own = backup.record.clone()).await?;
            ledger.save_cluster(&ClusterRecord { kubernetes: Some(backup.installation.clone()), ..record }).await?;
        }
        let access = Access::open(&session.ledger, &session.driver.folders)?;
        let installer = Installer::new(access, cluster, Some(ledger), session.operator.clone(), false)?;
        unless_stopped(session.shutdown.token(), installer.restore(&backup, &masters)).await??;
        Ok(masters)
    };
    session.locked("etcd restore", work).await
}

fn check_origin(ledger: &LockedLedger, record: &ClusterRecord, backup: &Backup, path: &Path) -> Result<()> {
    let (path, prefix) = (path.display(), ledger.prefix());
    if backup.uuid != record.uuid {
        fail!(
            Refused,
            "{path} is a backup of the cluster `{}` with the uuid {}, and `{prefix}` has the uuid {}. Nothing was changed.",
            backup.prefix,
            backup.uuid,
            record.uuid
        );
    }
    let own = ledger.kubernetes().ok().and_then(|own| own.control_plane.clone());
    if let Some((then, now)) = backup.record.control_plane.as_ref().zip(own)
        && now.version.minor > then.version.minor + 1
    {
        fail!(
            Refused,
            "{path} is from Kubernetes {}, which is too old for {}. Nothing was changed.",
            then.version,
            now.version
        );
    }
    Ok(())
}

/// Asks the cloud, since a master that only doesn't answer could come back with the old cluster.
async fn running_masters(session: &Session, cluster: &Cluster, record: &ClusterRecord) -> Result<Vec<String>> {
    let wanted = &Wanted::new(cluster, record.clone(), &session.ledger)?;
    let options = &Options { only: vec![MASTERS.to_owned()], skip_hooks: true, ..Options::default() };
    let work = async |registry: &Registry| {
        let command = Command { session, registry, options, phase: Phase::Check, lock: None };
        let mut fleet = Fleet::of(command, wanted).await?;
        let due =
            fleet.units_mut().filter(|unit| unit.node.is_none() || unit.selected && unit.stored.holds_resources());
        plan(command, Some(wanted), due.collect()).await?;
        check_account(command, &fleet.base)?;
        let mut running = BTreeMap::new();
        for unit in fleet.masters().filter(|unit| unit.stored.holds_resources()) {
            let name = &unit.name;
            unit.error()
                .map_or(Ok(()), |error| Err(error.clone()))
                .with_context(|| format!("can't tell whether {name} runs"))?;
            if let Some(state) = &unit.assessment.off {
                fail!(
                    Refused,
                    "{name} is {state}, and would come back with the old cluster. Start it or delete its machine first."
                );
            }
            if unit.assessment.health != Health::Down
                && !unit.planner.rules().machine.is_missing(unit.stored.state.as_ref())
            {
                running.insert((!unit.is_wanted(), name.clone()), name.clone());
            }
        }
        if running.is_empty() {
            fail!(
                Refused,
                "no master has a machine. Run `hullctl converge`, which makes one and then stops, and restore again."
            );
        }
        Ok(running.into_values().collect())
    };
    session.with_registry(record, record.plugins.clone(), work).await
}

async fn confirm(session: &Session, backup: &Backup, yes: bool) -> Result<()> {
    let question = Question::Restore { prefix: session.ledger.prefix().to_owned(), taken_at: backup.taken_at };
    if !yes && !session.operator.is_present() {
        fail!(
            ApprovalRequired,
            "a restore undoes all that Kubernetes has stored since {:.0}, and there is no terminal to confirm that on. \
             Nothing was changed. Pass --yes if you mean it.",
            backup.taken_at
        );
    }
    if !yes && !unless_stopped(session.shutdown.token(), session.operator.confirm(question)).await? {
        fail!(Declined, "the restore was declined");
    }
    Ok(())
}

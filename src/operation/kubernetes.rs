//! The unit `kubernetes`: the changes to an installed cluster as a whole. A node's own are part of that node's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::fleet::{Command, Fleet};
use super::unit::Unit;
use super::wanted::Wanted;
use super::{ChangeReport, Report, Status, UnitReport, UnitStatus};
use crate::error::{Coded, fail};
use crate::kubeadm::{Access, Installer, check_downloads};
use crate::runner::{Event, SummaryEntry};
use crate::schedule::{Class, KUBERNETES, Outcome, Proposal, Skip, UnitAction, Work};
use crate::shutdown::unless_stopped;
use crate::store::{Life, NodeAction};

pub(super) struct KubernetesUnit {
    pub installer: Arc<Installer>,
    /// `--only` leaves it in.
    selected: bool,
    /// The bootstrap has not finished.
    is_new: bool,
    is_check: bool,
    shows_values: bool,
    /// `None` until it is planned, and if it is not selected.
    pub proposal: Option<Proposal>,
    pub warning: Option<String>,
    pub skip: Option<Skip>,
    result: Option<Result<(), Coded>>,
    took: Duration,
    certificates_expire: Option<Timestamp>,
}

impl KubernetesUnit {
    pub fn of(Command { session, options, lock, .. }: Command, wanted: &Wanted) -> Result<Option<Self>> {
        let Some(installation) = wanted.record.kubernetes.clone().filter(|_| !options.skip_hooks) else {
            return Ok(None);
        };
        let (recorded, is_new) = (session.ledger.kubernetes()?, wanted.record.life != Life::Complete);
        if recorded.is_restoring {
            fail!(Refused, "a restore of etcd has begun and not ended. Run `hullctl etcd restore FILE` again.");
        }
        if !is_new && !recorded.is_founded() {
            fail!(
                UnreadableState,
                "the store has lost this cluster's kubernetes.json. Bring it back from a mirror or a backup."
            );
        }
        let selected = options.selects(KUBERNETES, None);
        let access = Access::new(session.ledger.clone(), installation.keys, &session.driver.folders)?;
        let installer =
            Installer::new(access, &wanted.cluster, lock.cloned(), session.operator.clone(), selected && !is_new)?;
        let (proposal, warning, skip, result, took, certificates_expire) = Default::default();
        let (is_check, shows_values) = (lock.is_none(), options.diff);
        Ok(Some(Self {
            installer,
            selected,
            is_new,
            is_check,
            shows_values,
            proposal,
            warning,
            skip,
            result,
            took,
            certificates_expire,
        }))
    }

    fn class(&self) -> Option<Class> {
        self.proposal.as_ref()?.class()
    }

    pub fn goes_ahead(&self) -> bool {
        self.proposal.is_some() && self.skip.is_none() && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.result, Some(Err(_)))
    }

    pub fn is_done(&self) -> bool {
        matches!(self.outcome(), Outcome::Applied | Outcome::Unchanged)
    }

    fn outcome(&self) -> Outcome {
        match &self.result {
            Some(Err(_)) => Outcome::Failed,
            _ if self.proposal.is_some() && self.class().is_none() => Outcome::Unchanged,
            Some(Ok(())) => Outcome::Applied,
            None if self.skip.is_some() => Outcome::Skipped,
            None => Outcome::NotStarted,
        }
    }

    pub fn summary_entry(&self) -> Option<SummaryEntry> {
        let proposal = self.proposal.clone().filter(|_| !self.is_done())?;
        let action = if self.is_new { UnitAction::Create } else { UnitAction::Change };
        Some(SummaryEntry { proposal, node: None, action, starts: false })
    }

    async fn perform(&mut self, command: Command<'_>, work: impl Future<Output = Result<()>>) {
        let started = Instant::now();
        let result = async { unless_stopped(command.session.shutdown.token(), work).await? }.await;
        (self.result, self.took) = (Some(result.map_err(|error| Coded::from(&error))), self.took + started.elapsed());
        let (outcome, error) = (self.outcome(), self.result.clone().and_then(Result::err));
        command.session.operator.notify(Event::Finished {
            unit: KUBERNETES.to_owned(),
            outcome,
            error,
            took: self.took,
        });
    }

    /// The report's IDs must have been made with its proposal.
    pub fn complete(&self, report: &mut Report) {
        report.certificates_expire_at = self.certificates_expire;
        if !self.selected {
            return;
        }
        let error = self.result.clone().and_then(Result::err);
        let (status, remains) = match self.class() {
            _ if self.proposal.is_none() => (UnitStatus::Unchecked, Status::Changed),
            None => (UnitStatus::Ok, Status::InSync),
            _ if self.is_new => (UnitStatus::Absent, Status::Changed),
            Some(Class::Destructive) => (UnitStatus::DestructivelyChanged, Status::Destructive),
            Some(_) => (UnitStatus::Changed, Status::Changed),
        };
        if !self.is_done() {
            report.status = report.status.max(if error.is_some() { Status::Error } else { remains });
            report.dismissed &= self.skip == Some(Skip::Dismissed);
        }
        report.has_acted |= self.result.is_some() && self.class().is_some();
        report.summary.entries.extend(self.summary_entry());
        let changes = self.proposal.iter().flat_map(Proposal::planned_changes);
        report.units.push(UnitReport {
            name: KUBERNETES.to_owned(),
            group: None,
            status,
            outcome: (!self.is_check).then(|| self.outcome()),
            changes: changes
                .map(|one| if self.shows_values { ChangeReport::with_values(one) } else { one.into() })
                .collect(),
            error,
            seconds: self.took.as_millis() as f64 / 1000.0,
        });
    }
}

impl Fleet {
    /// Comes after the plans of the base and the nodes, and refuses what those would break.
    pub async fn plan_kubernetes(&mut self, wanted: &Wanted) -> Result<()> {
        let Some(spec) = &wanted.cluster.install else { return Ok(()) };
        self.check_api_address(wanted)?;
        self.check_lone_master(wanted)?;
        self.check_masters_can_leave(wanted)?;
        let needs_programs =
            |unit: &Unit| matches!(unit.assessment.disturbance, Some(NodeAction::Create | NodeAction::Replace));
        let needs_programs = self
            .selected()
            .any(|unit| unit.node.is_some() && (needs_programs(unit) || unit.assessment.restarts_kubelet()));
        let Some(unit) = &mut self.kubernetes else { return Ok(()) };
        let installer = unit.installer.clone();
        let unreachable = installer.observe().await.unreachable();
        unit.warning =
            unreachable.map(|error| format!("Kubernetes can't be reached, so only the machines are checked: {error}"));
        unit.certificates_expire = installer.certificate_expiry().await?.into_values().min();
        if needs_programs || installer.control_plane_change().await?.is_some() {
            check_downloads(spec, installer.target.version).await?;
        }
        if unit.selected {
            let (changes, definition) = (installer.cluster_changes().await?, installer.definition());
            unit.proposal = Some(Proposal { unit: KUBERNETES.to_owned(), changes, definition, ..Proposal::default() });
        }
        Ok(())
    }

    /// The control plane goes before any kubelet, and a backup before a lone master's machine.
    pub async fn change_control_plane(&mut self, command: Command<'_>, wanted: &Wanted) -> Result<()> {
        if wanted.installs_kubernetes() {
            self.check_api_address(wanted)?;
        }
        let lone = self.lone_master().filter(|unit| unit.skip.is_none() && unit.selected && is_stopped(unit));
        let lone = lone.map(|unit| unit.name.clone());
        let Some(unit) = self.kubernetes.as_mut().filter(|unit| !unit.is_new) else { return Ok(()) };
        let (installer, session) = (unit.installer.clone(), command.session);
        let backups = session.driver.folders.backups(&wanted.record.uuid);
        if unit.goes_ahead() {
            let work = async {
                installer.repair_control_plane().await?;
                installer.upgrade_control_plane(&backups).await?;
                installer.apply_manifests(false).await
            };
            unit.perform(command, work).await;
        }
        if session.ledger.kubernetes()?.control_plane.as_ref() != Some(&installer.target) {
            let waiting =
                self.nodes.iter_mut().filter(|node| node.skip.is_none() && node.assessment.restarts_kubelet());
            waiting.for_each(|node| node.skip = Some(unit.skip.unwrap_or(Skip::NeedsApproval)));
        }
        let observed = installer.observe().await;
        if lone.is_some_and(|lone| observed.is_serving(&lone)) {
            unless_stopped(session.shutdown.token(), installer.keep_backup(&backups)).await??;
        }
        Ok(())
    }

    /// Comes after the nodes.
    pub async fn finish_kubernetes(&mut self, command: Command<'_>) -> Result<()> {
        let are_nodes_there = self.nodes.iter().all(Unit::is_done);
        let has_changed_masters = self.masters().any(|unit| unit.outcome() == Outcome::Applied);
        let Some(unit) = &mut self.kubernetes else { return Ok(()) };
        let installer = unit.installer.clone();
        if unit.is_new && unit.goes_ahead() && are_nodes_there {
            let work = async {
                installer.apply_manifests(true).await?;
                installer.await_dns().await
            };
            unit.perform(command, work).await;
        }
        if command.session.ledger.kubernetes()?.is_founded() && command.check_not_stopped().is_ok() {
            installer.record_certificates(has_changed_masters || unit.outcome() == Outcome::Applied).await?;
            unit.certificates_expire = command.session.ledger.kubernetes()?.certificates.values().min().copied();
        }
        Ok(())
    }

    /// The one master that the file asks for, if it is in service and no other is but an extra one.
    pub fn lone_master(&self) -> Option<&Unit> {
        let masters: Vec<_> = self.masters().filter(|unit| !unit.assessment.proposal.surge).collect();
        if let [lone] = masters[..] { Some(lone).filter(|lone| lone.assessment.exists) } else { None }
    }
}

/// Whether its change stops or replaces its machine.
pub(super) fn is_stopped(unit: &Unit) -> bool {
    unit.assessment.steps == [Work::Disrupt] && !unit.assessment.keeps_running
}

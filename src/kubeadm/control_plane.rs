//! Changes to the cluster as a whole, which go master by master.

use std::path::Path;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::installer::{stamp, version_value};
use super::{Installer, script};
use crate::config::BASE;
use crate::error::{Coded, Refusal};
use crate::schedule::KUBERNETES;

const NODES_AT_ONCE: usize = 16;

impl Installer {
    /// What must be done before any node is changed, and needs no healthy control plane.
    pub async fn repair_control_plane(&self) -> Result<()> {
        self.renew_certificates().await?;
        for member in self.observe().await.stale_members() {
            self.progress(KUBERNETES, "removing a stale etcd member");
            self.remove_member(&member.id).await?;
        }
        Ok(())
    }

    async fn renew_certificates(&self) -> Result<()> {
        let (observed, mut due) = (&self.observe().await.masters, self.due_for_renewal().await?);
        // One that is off or gone has its turn in a later run, or gets new ones with its new machine.
        due.retain(|master, _| observed.probe(master).is_some());
        let has_expired = |expires: &Timestamp| *expires <= Timestamp::now();
        let (expired, valid): (Vec<_>, Vec<_>) = due.iter().partition(|(_, expires)| has_expired(expires));
        // These serve nobody, and get ready only once enough of them are renewed.
        for (master, _) in &expired {
            self.renew(master).await?;
        }
        for (master, _) in &expired {
            self.await_master(master).await?;
        }
        for (master, _) in valid {
            self.check_others_ready(master).await?;
            self.renew(master).await?;
            self.await_master(master).await?;
        }
        if !expired.is_empty() {
            // A kubelet renews its own certificate, but only while the API is there.
            let nodes = self.ledger().units().into_iter().filter(|(name, unit)| name != BASE && unit.is_complete());
            let each = nodes.map(|(node, _)| async move {
                let renewed = self.renew_kubelet(&node).await;
                renewed.unwrap_or_else(|error| {
                    tracing::warn!(unit = node, "{node}: its kubelet may need a new certificate: {error:#}")
                });
                anyhow::Ok(())
            });
            futures::stream::iter(each.collect::<Vec<_>>()).buffer_unordered(NODES_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    async fn renew_kubelet(&self, node: &str) -> Result<()> {
        let values = [self.joining_values()?, vec![("ONLY_IF_EXPIRED", "yes".to_owned())]].concat();
        self.run(node, script::REGISTER, values).await.map(drop)
    }

    async fn renew(&self, master: &str) -> Result<()> {
        self.access.avoid(master, true);
        // Its kubelet must run, to restart the rest.
        self.renew_kubelet(master).await?;
        let values = vec![("CONFIGURATION", self.configuration(master, self.current()?.version)?)];
        self.run(master, script::RENEW, values).await.map(drop)
    }

    /// Brings every master's control plane to the target, after a snapshot into `backups`. No kubelet is touched.
    pub async fn upgrade_control_plane(&self, backups: &Path) -> Result<()> {
        if self.control_plane_change().await?.is_none() {
            return Ok(());
        }
        let (current, target, masters) = (self.current()?, &self.target, self.access.masters());
        let observed = &self.observe().await.masters;
        let absent = masters.iter().filter(|master| !observed.probe(master).is_some_and(|probe| probe.has_joined));
        if let unready @ [_, ..] = &absent.cloned().collect::<Vec<_>>()[..] {
            let (node, unready) = ("the control plane".to_owned(), unready.to_vec());
            return Err(Coded::from(Refusal::MastersNotReady { node, unready }).into());
        }
        // An interrupted run's step may still be running, and these wait for it.
        let prepare = |master| self.run(master, script::PREPARE, self.preparation(master, target.version));
        futures::future::try_join_all(masters.iter().map(|master| prepare(master)).collect::<Vec<_>>()).await?;
        let found = self.access.probe_masters().await;
        let stamp_of = |master: &str| found.probe(master).map(|probe| probe.control_plane.clone()).unwrap_or_default();
        let mut due: Vec<_> = masters.iter().filter(|master| stamp_of(master) != stamp(target)).collect();
        // One that a failed attempt has left down goes first.
        due.sort_by_key(|master| !found.unready().contains(master));
        let is_untouched = masters.iter().all(|master| stamp_of(master) == stamp(&current));
        if is_untouched && !due.is_empty() && found.members.is_some() {
            self.check_others_ready(due[0]).await?;
            self.keep_backup(backups).await?;
        }
        for (place, master) in due.iter().enumerate() {
            self.check_others_ready(master).await?;
            let begun = (target.version != current.version).then_some(target.version);
            self.lock()?.edit_kubernetes(|record| record.upgrading_to = begun).await?;
            let yes = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
            let values = vec![
                version_value(target.version),
                ("CONFIGURATION", self.configuration(master, target.version)?),
                ("CONFIGURATION_BEFORE_UPGRADE", self.configuration(master, current.version)?),
                ("RECONFIGURES", yes(!stamp_of(master).contains(&target.configuration))),
                ("IS_FIRST", yes(place == 0)),
                ("IS_LAST", yes(place + 1 == due.len())),
                ("CONTROL_PLANE", stamp(target)),
            ];
            self.access.avoid(master, true);
            self.move_leadership_from(master, &self.access.probe_masters().await).await;
            self.run(master, script::UPGRADE, values).await?;
            self.await_master(master).await?;
        }
        self.lock()?
            .edit_kubernetes(|record| (record.control_plane, record.upgrading_to) = (Some(target.clone()), None))
            .await
    }

    /// One slow answer is no reason to stop.
    async fn check_others_ready(&self, master: &str) -> Result<()> {
        let mut unready = Vec::new();
        for pause in [0, 3, 10] {
            tokio::time::sleep(std::time::Duration::from_secs(pause)).await;
            unready = self.access.probe_masters().await.unready();
            unready.retain(|other| other != master);
            if unready.is_empty() {
                return Ok(());
            }
        }
        Err(Coded::from(Refusal::MastersNotReady { node: master.to_owned(), unready }).into())
    }

    pub(super) async fn await_master(&self, master: &str) -> Result<()> {
        self.progress(master, "waiting until it is ready");
        let is_ready = || async move {
            match self.access.probe(master).await?.problem() {
                Some(why) => bail!("{why}"),
                None => Ok(()),
            }
        };
        self.poll(master, is_ready).await?;
        self.access.avoid(master, false);
        Ok(())
    }

    /// For `status`, which asks no machine.
    pub async fn record_certificates(&self, may_have_changed: bool) -> Result<()> {
        let mut expiry = self.certificate_expiry().await?;
        if may_have_changed {
            let probes = self.access.probe_masters().await.probes.into_iter();
            expiry.extend(probes.filter_map(|(master, probe)| Some((master, probe.ok()?.expires?))));
        }
        self.lock()?.edit_kubernetes(|record| record.certificates = expiry).await
    }
}

//! Bringing a cluster back from a backup.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::{Backup, Installer, script};
use crate::error::{Code, OrCode};

/// More than the cluster can have written since the backup, so that no revision is used twice.
const REVISION_BUMP: u64 = 1_000_000_000;

impl Installer {
    /// `masters` are all that have a machine. The first gets the data, and the others join it.
    pub async fn restore(&self, backup: &Backup, masters: &[String]) -> Result<()> {
        let (first, version) = (&masters[0], self.current()?.version);
        let prepare = |master| async move {
            self.reach(master).await?;
            self.run(master, script::PREPARE, self.preparation(master, version)).await?;
            self.mount_data(master).await
        };
        try_join_all(masters.iter().map(|master| prepare(master)).collect::<Vec<_>>()).await?;

        self.progress(first, "receiving the snapshot");
        let receive = "sudo -n install -D -m 600 /dev/stdin /var/lib/etcd/upload.db";
        let sent = async {
            let output = self.access.connect(first).await?.run(receive, &backup.snapshot).await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            Ok(())
        };
        sent.await.with_context(|| format!("can't copy the snapshot to {first}")).or_code(Code::Ssh)?;
        // A restore of the same backup has bumped its revision before, and the cluster has gone on from there.
        let restores = self.ledger().kubernetes()?.restores + 1;
        let values = vec![
            ("CONFIGURATION", self.configuration(first, version)?),
            ("NODE_NAME", self.access.node_name(first)),
            ("PEER_URL", self.access.peer_url(first)?),
            ("CLUSTER_TOKEN", uuid::Uuid::new_v4().to_string()),
            ("REVISION_BUMP", (REVISION_BUMP * restores).to_string()),
        ];
        self.run(first, script::UNPACK_SNAPSHOT, values).await?;

        // Nothing was lost so far. From here on, only a restore may finish what this one has begun.
        self.lock()?.edit_kubernetes(|record| (record.is_restoring, record.restores) = (true, restores)).await?;
        try_join_all(
            masters.iter().map(|master| self.run(master, script::STOP_MEMBER, Vec::new())).collect::<Vec<_>>(),
        )
        .await?;
        self.run(first, script::USE_RESTORED, Vec::new()).await?;
        self.init(first).await?;
        self.lock()?.edit_kubernetes(|record| record.is_restoring = false).await?;

        self.complete_node(&*self.access.connect(first).await?, first, true).await?;
        for master in &masters[1..] {
            self.install(master).await?;
        }
        try_join_all(masters.iter().map(|master| self.await_master(master)).collect::<Vec<_>>()).await?;
        self.record_certificates(true).await
    }
}

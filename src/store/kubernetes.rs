//! What the store keeps of a cluster whose Kubernetes hullctl installs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::layout::{KUBERNETES, decode};
use super::{Ledger, LockedLedger};
use crate::error::{Code, Coded};
use crate::schedule::KubernetesVersion;

/// What is settled before any machine exists, and never changes. It is a part of the cluster's record.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub keys: ClusterKeys,
    /// By their place in the cluster file: the address ranges and the DNS domain.
    pub permanent: BTreeMap<String, String>,
}

/// Keys and certificates are PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterKeys {
    pub kubernetes: Authority,
    pub front_proxy: Authority,
    pub etcd: Authority,
    pub service_accounts: String,
    /// In base64. It encrypts Secrets in etcd.
    pub secrets_at_rest: String,
    /// hullctl's SSH key and each machine's one-time host key are derived from it.
    pub ssh_seed: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

/// How far the installation has come. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubernetesRecord {
    /// The master on which `kubeadm init` runs, recorded before it does.
    pub founder: Option<String>,
    /// Where nodes reach the API. It is there once `kubeadm init` has succeeded.
    pub endpoint: Option<String>,
    /// What every master's control plane has.
    pub control_plane: Option<ControlPlane>,
    /// The version that some of them may have already.
    pub upgrading_to: Option<KubernetesVersion>,
    /// By node. An entry outlives its node, so that a later one of that name gets another one-time key.
    pub host_keys: BTreeMap<String, HostKey>,
    /// The objects that came from the network's manifest and from `manifests`.
    pub manifests: BTreeSet<ObjectName>,
    /// Of all of them as they were last applied, which tells of an edit also while the API can't be reached.
    pub manifests_digest: String,
    /// By master, when the first of its certificates expires.
    pub certificates: BTreeMap<String, Timestamp>,
    /// A restore has stopped the old members of etcd, and not yet started the new one.
    pub is_restoring: bool,
    /// How many have come as far as that.
    pub restores: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlPlane {
    pub version: KubernetesVersion,
    /// Digests of what the file says of the control plane, and of the kubelets.
    pub configuration: String,
    pub kubelets: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostKey {
    /// Counts the one-time keys. The node's user data has the latest.
    pub generation: u32,
    pub pin: Option<Pin>,
}

/// A host key that a machine has made itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    pub key: String,
    /// That of the one-time key which it replaces.
    pub generation: u32,
    /// A digest of the machine's ids, if the provider names its resources.
    pub machine: Option<String>,
    /// The machine has given up its one-time key.
    pub is_in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectName {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl KubernetesRecord {
    pub fn is_founded(&self) -> bool {
        self.endpoint.is_some()
    }
}

impl Ledger {
    /// Empty for a cluster whose Kubernetes hullctl doesn't install.
    pub(crate) fn kubernetes(&self) -> Result<std::sync::Arc<KubernetesRecord>, Coded> {
        self.view().kubernetes.clone().unwrap_or_else(|| Ok(Default::default()))
    }

    /// A damaged record stops only the commands that need it, and `destroy` is none of them.
    pub(super) async fn read_kubernetes(&self) -> Result<Result<KubernetesRecord, Coded>> {
        let read = self.objects.read(KUBERNETES).await?.map_or_else(|| Ok(Default::default()), |bytes| decode(&bytes));
        Ok(read.map_err(|why| {
            let place = self.objects.place(KUBERNETES);
            Coded::new(
                Code::UnreadableState,
                format!("can't read {place}: {why}. Bring it back from a mirror or a backup."),
            )
        }))
    }

    /// As the store's own objects are, if they are.
    pub(crate) fn encrypt(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.objects.cipher.get().encrypt(bytes)
    }

    /// With the store's keys, or else the operator's. What can't be opened stays as it is.
    pub(crate) fn decrypt(&self, bytes: Vec<u8>) -> Vec<u8> {
        let bytes = self.objects.cipher.get().decrypt(bytes);
        let opened = crate::encryption::is_encrypted(&bytes).then(|| self.objects.keys.get().ok()?.decrypt(&bytes));
        opened.flatten().unwrap_or(bytes)
    }
}

impl LockedLedger {
    /// Edits that are made while a write is under way share the next one.
    pub(crate) async fn edit_kubernetes(&self, edit: impl FnOnce(&mut KubernetesRecord)) -> Result<()> {
        {
            let mut view = self.view();
            let record = view.kubernetes.get_or_insert_with(|| Ok(Default::default()));
            let mut edited = record.as_deref().cloned().unwrap_or_default();
            edit(&mut edited);
            if record.as_deref().ok() != Some(&edited) {
                *record = Ok(edited.into());
                view.kubernetes_is_unsaved = true;
            }
        }
        let ledger = self.clone();
        // A write that was dropped half-way would leave the store's version unknown.
        tokio::spawn(async move { ledger.save_kubernetes().await }).await?
    }

    async fn save_kubernetes(&self) -> Result<()> {
        let _one_at_a_time = self.saving_kubernetes.lock().await;
        if !std::mem::take(&mut self.view().kubernetes_is_unsaved) {
            return Ok(());
        }
        let written = self.write(KUBERNETES, &serde_json::to_vec_pretty(&*self.kubernetes()?)?).await;
        self.view().kubernetes_is_unsaved |= written.is_err();
        written
    }

    pub(crate) async fn remove_kubernetes(&self) -> Result<()> {
        self.remove(KUBERNETES).await?;
        self.view().kubernetes = None;
        Ok(())
    }
}

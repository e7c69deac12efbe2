//! Making a machine a part of the cluster, from wherever an earlier run has left it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::installer::version_value;
use super::probe::Probe;
use super::script::{self, Values};
use super::ssh::Connection;
use super::{Installer, documents, host_keys, manifests};
use crate::error::{Code, Coded, OrCode, Refusal, fail};
use crate::schedule::{KubernetesVersion, MasterFacts, MasterStep, master_step};
use crate::store::{ControlPlane, Life, Pin};

/// On a Node: the digest of the configuration that its kubelet has.
pub const KUBELET_ANNOTATION: &str = "hullctl/kubelet";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const BOOT_TIMEOUT: Duration = Duration::from_mins(5);
/// How long a master that has no part in a quorum waits for the others to have one.
const QUORUM_PATIENCE: Duration = Duration::from_secs(60);

impl Installer {
    /// Gives a machine the cluster's version and configuration, and a Node. Every part of it can be repeated.
    pub(super) async fn install(&self, node: &str) -> Result<()> {
        let connection = match self.prepare(node).await? {
            Some(connection) => connection,
            // A cloud config may reboot the machine.
            None => self.prepare(node).await?.context("its connection keeps breaking").or_code(Code::Ssh)?,
        };
        let is_new = if self.access.is_master(node) {
            self.mount_data(node).await?;
            self.install_master(node).await?
        } else {
            self.install_worker(&connection, node).await?
        };
        self.access.avoid(node, false);
        self.complete_node(&connection, node, is_new).await
    }

    /// `None` if the connection broke meanwhile.
    async fn prepare(&self, node: &str) -> Result<Option<Arc<Connection>>> {
        let (connection, version) = (self.reach(node).await?, self.current()?.version);
        match self.run_on(&connection, node, script::PREPARE, self.preparation(node, version)).await {
            Err(error) if Code::of(&error) == Code::Ssh => Ok(None),
            prepared => prepared.map(|_| Some(connection)),
        }
    }

    /// Saves time while the rest of a new node's apply runs. Whatever fails here is done again afterwards.
    pub(super) async fn prepare_early(self: Arc<Self>, node: String) -> Result<()> {
        let connection = self.poll("its machine", || self.access.connect(&node)).await?;
        let version = self.current()?.version;
        let values = [version_value(version)].into_iter().chain(self.preparation(&node, version)).collect();
        script::PREPARE.run(&connection, &values, self.timeout).await.map(drop)
    }

    /// Waits for SSH, and has a new machine replace its one-time host key.
    pub(super) async fn reach(&self, node: &str) -> Result<Arc<Connection>> {
        self.progress(node, "waiting for SSH");
        self.access.disconnect(node);
        let connection = self.access.await_connection(node, BOOT_TIMEOUT.min(self.timeout)).await?;
        let known = host_keys::recorded(self.ledger(), node)?;
        if !host_keys::is_unpinned(&known) {
            return Ok(connection);
        }
        let answer = self.run_on(&connection, node, script::NEW_HOST_KEY, Vec::new()).await?;
        let key = ssh_key::PublicKey::from_openssh(String::from_utf8_lossy(&answer).trim())?.to_openssh()?;
        let machine = self.ledger().unit(node).machine_digest();
        let save = async |is_in_use| {
            let pin = Pin { key: key.clone(), generation: known.generation, machine: machine.clone(), is_in_use };
            self.lock()?
                .edit_kubernetes(|record| record.host_keys.entry(node.to_owned()).or_default().pin = Some(pin))
                .await
        };
        // Both keys are accepted in between, so a kill can't lock hullctl out.
        save(false).await?;
        self.run_on(&connection, node, script::SWITCH_HOST_KEY, Vec::new()).await?;
        save(true).await?;
        Ok(connection)
    }

    pub(super) fn preparation(&self, node: &str, version: KubernetesVersion) -> Values {
        let (programs, images) = match self.access.is_master(node) {
            true => ("kubeadm kubelet kubectl", "kube-.*|etcd|coredns"),
            false => ("kubeadm kubelet", "kube-proxy"),
        };
        vec![
            version_value(version),
            ("NOW", Timestamp::now().as_second().to_string()),
            ("DOWNLOADS", self.spec.downloads.clone()),
            ("IMAGE_REPOSITORY", self.spec.image_repository.clone()),
            ("PROGRAM_NAMES", programs.to_owned()),
            ("IMAGE_NAMES", images.to_owned()),
            ("NETWORK_IMAGES", manifests::network_images(&self.spec).join(" ")),
        ]
    }

    pub(super) async fn mount_data(&self, master: &str) -> Result<()> {
        let output = self.ledger().unit(master).outputs(false).remove("data_device").unwrap_or_default();
        let given = output.as_array().cloned().unwrap_or_else(|| vec![output]);
        let devices: Vec<_> = given.iter().filter_map(Value::as_str).filter(|path| !path.is_empty()).collect();
        if devices.iter().any(|path| !path.starts_with("/dev/") || path.contains(char::is_whitespace)) {
            fail!(
                ConfigurationProblem,
                "the output `data_device` of {master} must be a path below /dev, or a list of such"
            );
        }
        if !devices.is_empty() {
            self.run(master, script::MOUNT_DATA, vec![("DATA_DEVICES", devices.join("\n"))]).await?;
        }
        Ok(())
    }

    /// Says whether its kubelet has only now been set up.
    pub(super) async fn install_master(&self, master: &str) -> Result<bool> {
        let mut patience = None;
        loop {
            let one_at_a_time = self.membership.lock().await;
            if self.found_cluster(Some(master)).await?.is_some_and(|founder| founder == master) {
                return Ok(true);
            }
            let masters = self.access.probe_masters().await;
            let Probe { has_joined, has_etcd_data, .. } = masters.probes[master].clone()?;
            let facts = MasterFacts { has_joined, has_etcd_data, is_alone: masters.probes.len() == 1 };
            let waited = patience.get_or_insert_with(tokio::time::Instant::now).elapsed();
            match master_step(master, facts, masters.members.as_deref()) {
                MasterStep::Stay => return Ok(false),
                MasterStep::Resume => return self.init(master).await.map(|()| true),
                MasterStep::Join { stale } => return self.join_master(master, &stale).await.map(|()| true),
                MasterStep::AwaitQuorum if waited < self.timeout => {}
                MasterStep::NoQuorum if waited < QUORUM_PATIENCE.min(self.timeout) && !facts.is_alone => {}
                _ => return Err(Coded::from(Refusal::NoQuorum { node: master.to_owned() }).into()),
            }
            drop(one_at_a_time);
            if waited < Duration::from_secs(1) {
                self.progress(master, "waiting for etcd's quorum");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Founds the cluster unless it is founded: on the recorded founder, or else on `candidate`. Says on which it has.
    /// The caller holds `membership`.
    async fn found_cluster(&self, candidate: Option<&str>) -> Result<Option<String>> {
        let record = self.ledger().kubernetes()?;
        let recorded = record.founder.clone().filter(|founder| self.access.masters().contains(founder));
        let Some(founder) = recorded.clone().or(candidate.map(str::to_owned)).filter(|_| !record.is_founded()) else {
            return Ok(None);
        };
        if self.no_founder.is_cancelled() {
            fail!(NotReady, "the cluster could not be founded on {founder}");
        }
        if recorded.is_none() && self.access.probe(&founder).await?.has_etcd_data {
            fail!(
                Refused,
                "{founder} has etcd data that this store knows nothing of, and hullctl founds no cluster over it. If that \
                 data is of no use, delete /var/lib/etcd/data there."
            );
        }
        // Until kubeadm has succeeded, only the version is settled: the rest may be why it fails.
        let control_plane =
            ControlPlane { version: self.current()?.version, ..documents::control_plane_of(&self.spec) };
        let begun = (Some(founder.clone()), Some(control_plane));
        self.lock()?.edit_kubernetes(|record| (record.founder, record.control_plane) = begun).await?;
        let founded = async {
            if candidate != Some(&founder) {
                self.run(&founder, script::PREPARE, self.preparation(&founder, self.current()?.version)).await?;
                self.mount_data(&founder).await?;
            }
            // It may have finished after the run that began it was killed.
            if !self.access.probe(&founder).await?.has_joined {
                self.init(&founder).await?;
            }
            let endpoint = self.identity(&founder)?.endpoint;
            self.lock()?.edit_kubernetes(|record| record.endpoint = Some(endpoint)).await
        };
        founded.await.inspect_err(|_| self.no_founder.cancel())?;
        Ok(Some(founder))
    }

    pub(super) async fn init(&self, master: &str) -> Result<()> {
        let configuration = vec![("CONFIGURATION", self.configuration(master, self.current()?.version)?)];
        let values = [configuration, self.master_values()?, self.kubelet_values(master)?].concat();
        self.run(master, script::INIT, values).await.map(drop)
    }

    async fn join_master(&self, master: &str, stale: &[String]) -> Result<()> {
        for id in stale {
            self.progress(master, "removing a stale etcd member");
            self.remove_member(id).await?;
        }
        self.access.avoid(master, true);
        let mut values = self.master_values()?;
        // In the middle of an upgrade, the cluster's configuration may ask for the newer kubeadm.
        if let Some(version) = self.ledger().kubernetes()?.upgrading_to {
            self.run(master, script::PREPARE, self.preparation(master, version)).await?;
            values.push(version_value(version));
        }
        self.join(&*self.access.connect(master).await?, master, values).await
    }

    async fn install_worker(&self, connection: &Connection, worker: &str) -> Result<bool> {
        if !self.ledger().kubernetes()?.is_founded() {
            self.progress(worker, "waiting for the first master");
        }
        while !self.ledger().kubernetes()?.is_founded() {
            if let Ok(_one_at_a_time) = self.membership.try_lock()
                && self.found_cluster(None).await?.is_some()
            {
                break;
            }
            if self.no_founder.is_cancelled() {
                fail!(NotReady, "it has no cluster to join, since no master has founded one");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if Probe::of(connection).await?.has_joined {
            return Ok(false);
        }
        self.join(connection, worker, vec![("CONTROL_PLANE", String::new())]).await.map(|()| true)
    }

    async fn join(&self, connection: &Connection, node: &str, values: Values) -> Result<()> {
        let registration = self.registration(node)?;
        // An earlier machine's Node would make kubeadm refuse, and has that machine's Pods and provider ID.
        self.poll("the API", || self.delete_node(&registration.name)).await?;
        self.apply_network_once().await;
        let configuration = vec![("CONFIGURATION", documents::join(&self.spec, &registration))];
        let values = [values, configuration, self.joining_values()?, self.kubelet_values(node)?].concat();
        self.run_on(connection, node, script::JOIN, values).await.map(drop)
    }

    /// No Node is Ready without it. The end of the bootstrap applies it again, and reports what fails.
    async fn apply_network_once(&self) {
        let apply = async || {
            if self.ledger().record().is_some_and(|record| record.life == Life::Unfinished) {
                self.apply_what_can_be().await.unwrap_or_else(|error| tracing::debug!("{error:#}"));
            }
        };
        self.network.get_or_init(apply).await;
    }

    async fn nodes(&self) -> Result<Api<Node>> {
        Ok(Api::all(self.access.api().await?))
    }

    async fn delete_node(&self, name: &str) -> Result<()> {
        self.lock()?.confirm().await?;
        Ok(self.nodes().await?.delete_opt(name, &DeleteParams::default()).await.map(drop)?)
    }

    /// Sees to it that the machine has a Node, whose kubelet has the cluster's version and configuration.
    pub(super) async fn complete_node(&self, connection: &Connection, node: &str, is_new: bool) -> Result<()> {
        let (registration, current) = (self.registration(node)?, self.current()?);
        let name = &registration.name;
        let get = || async move { Ok(self.nodes().await?.get_opt(name).await?) };
        let found = self.poll("the API", get).await?;
        let version = current.version;
        let is_outdated = |found: &Node| {
            let has_other_configuration =
                found.annotations().get(KUBELET_ANNOTATION).is_some_and(|own| *own != current.kubelets);
            kubelet_version(found) != Some(version) || !is_new && has_other_configuration
        };
        // One that was withdrawn for its kubelet's sake serves again only once that is restarted.
        if registration.is_master && !is_new && !found.as_ref().is_some_and(is_outdated) {
            self.run_on(connection, node, script::RESUME_SERVING, Vec::new()).await?;
        }
        self.apply_network_once().await;
        // A lone master that resumes from its volume finds its old machine's Node.
        let provider_id = found.as_ref().and_then(|found| found.spec.as_ref()?.provider_id.clone());
        let is_stale = is_new && provider_id.zip(registration.provider_id.clone()).is_some_and(|(old, new)| old != new);
        if is_stale {
            self.poll("the API", || self.delete_node(&registration.name)).await?;
        }
        // A kubelet registers only when it starts.
        if is_stale || found.is_none() && !is_new {
            let values = [self.joining_values()?, vec![("ONLY_IF_EXPIRED", "no".to_owned())]].concat();
            self.run_on(connection, node, script::REGISTER, values).await?;
        }
        let get =
            || async move { get().await?.context("it is not there. `journalctl -u kubelet` on the node says why") };
        let found = self.poll("its Node", get).await?;
        let patch = |patch: Value| async move {
            Ok(self.nodes().await?.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)?)
        };
        let marks = &kubeadms_marks(&found, registration.is_master);
        self.poll("the API", || patch(marks.clone())).await?;

        if is_outdated(&found) {
            self.run_on(connection, node, script::KUBELET, self.kubelet_values(node)?).await?;
        }
        let annotation = &json!({"metadata": {"annotations": {KUBELET_ANNOTATION: current.kubelets}}});
        let annotate = || async move {
            ensure!(kubelet_version(&get().await?) == Some(version), "it has not reported its new version");
            patch(annotation.clone()).await
        };
        self.poll("its kubelet", annotate).await
    }
}

/// As a patch, what kubeadm puts on a Node. One that its kubelet has registered again lacks it.
fn kubeadms_marks(node: &Node, is_master: bool) -> Value {
    let mut patch =
        json!({"metadata": {"annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": documents::CRI_SOCKET}}});
    if is_master && !node.labels().contains_key(CONTROL_PLANE_LABEL) {
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| json!(taint));
        let kept = taints.filter(|taint| taint["key"] != CONTROL_PLANE_LABEL);
        let of_master = json!({"key": CONTROL_PLANE_LABEL, "effect": "NoSchedule"});
        patch["metadata"]["labels"] = json!({CONTROL_PLANE_LABEL: ""});
        patch["spec"] = json!({"taints": kept.chain([of_master]).collect::<Value>()});
    }
    patch
}

pub(super) fn kubelet_version(node: &Node) -> Option<KubernetesVersion> {
    let reported = &node.status.as_ref()?.node_info.as_ref()?.kubelet_version;
    reported.split(['-', '+']).next()?.parse().ok()
}

//! What one command knows and may do about the cluster's Kubernetes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::documents::{self, Identity, Registration};
use super::pki::{self, Subject};
use super::script::{Script, Values};
use super::ssh::{API_PORT, Connection};
use super::{Access, Observation};
use crate::config::{BASE, Cluster, Group, KubernetesSpec, NodeTemplate, TaintEffect};
use crate::error::{Code, OrCode, fail};
use crate::runner::{Event, Operator};
use crate::schedule::{KubernetesVersion, split_name};
use crate::store::{ControlPlane, Ledger, LockedLedger};

/// A joining kubelet trades it for a certificate of its own.
const JOINING: Subject = Subject {
    name: "hullctl-join",
    group: "system:bootstrappers:kubeadm:default-node-token",
    life: Duration::from_mins(20),
};

pub struct Installer {
    pub access: Arc<Access>,
    pub(super) spec: Arc<KubernetesSpec>,
    /// `None` in a check.
    lock: Option<LockedLedger>,
    operator: Arc<dyn Operator>,
    /// By group.
    templates: BTreeMap<String, NodeTemplate>,
    /// How many of the nodes that the file asks for can run CoreDNS.
    pub(super) dns_nodes: u32,
    /// For each step and each wait.
    pub(super) timeout: Duration,
    /// What the control plane is to have when the command ends.
    pub target: ControlPlane,
    pub(super) observation: OnceCell<Observation>,
    /// Held while etcd's members change, or the cluster is founded.
    pub(super) membership: Mutex<()>,
    /// Cancelled once no master is left to found the cluster in this run.
    pub no_founder: CancellationToken,
    pub(super) network: OnceCell<()>,
}

/// The address that operators use.
pub fn api_address(ledger: &Ledger) -> Option<String> {
    ledger.unit(BASE).text_output("api_address")
}

/// The address that nodes use, unless that is a lone master's own.
fn endpoint(ledger: &Ledger) -> Option<String> {
    ledger.unit(BASE).text_output("internal_api_address").or_else(|| api_address(ledger))
}

impl Installer {
    /// Unless it `may_upgrade`, nodes follow the control plane as it is.
    pub fn new(
        access: Arc<Access>,
        cluster: &Cluster,
        lock: Option<LockedLedger>,
        operator: Arc<dyn Operator>,
        may_upgrade: bool,
    ) -> Result<Arc<Self>> {
        let spec = cluster
            .install
            .clone()
            .context("the cluster file has no `kubernetes.version`")
            .or_code(Code::InvalidInput)?;
        let recorded = access.ledger.kubernetes()?.control_plane.clone().filter(|_| !may_upgrade);
        let admits_dns = |group: &&Group| {
            group.node_template.taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule)
        };
        Ok(Arc::new(Self {
            target: recorded.unwrap_or_else(|| documents::control_plane_of(&spec)),
            templates: cluster.groups.iter().map(|group| (group.name.clone(), group.node_template.clone())).collect(),
            dns_nodes: cluster.groups.iter().filter(admits_dns).map(|group| group.replicas).sum(),
            timeout: cluster.hook_timeout,
            observation: OnceCell::new(),
            membership: Mutex::default(),
            no_founder: CancellationToken::new(),
            network: OnceCell::new(),
            access,
            spec,
            lock,
            operator,
        }))
    }

    /// A digest of all that the file says of Kubernetes.
    pub fn definition(&self) -> String {
        crate::files::digest(format!("{:?}", self.spec))
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.access.ledger
    }

    pub(super) fn lock(&self) -> Result<&LockedLedger> {
        self.lock.as_ref().context("a check changes nothing")
    }

    /// What the whole control plane has now, and so what a node may have.
    pub(super) fn current(&self) -> Result<ControlPlane> {
        Ok(self.ledger().kubernetes()?.control_plane.clone().unwrap_or_else(|| self.target.clone()))
    }

    pub(super) fn progress(&self, unit: &str, doing: &str) {
        self.operator.notify(Event::Progress { unit: unit.to_owned(), doing: doing.to_owned() });
    }

    /// On a machine that is known to be up.
    pub(super) async fn run(&self, node: &str, script: Script, values: Values) -> Result<Vec<u8>> {
        let connection = self.access.await_connection(node, Duration::from_secs(30)).await?;
        self.run_on(&connection, node, script, values).await
    }

    /// `VERSION` is the cluster's, unless `values` has another.
    pub(super) async fn run_on(
        &self,
        connection: &Connection,
        node: &str,
        script: Script,
        values: Values,
    ) -> Result<Vec<u8>> {
        self.lock()?.confirm().await?;
        self.progress(node, script.doing);
        let values = [version_value(self.current()?.version)].into_iter().chain(values).collect();
        script.run(connection, &values, self.timeout).await.with_context(|| format!("on {node}"))
    }

    /// Repeats `attempt` until it succeeds, or the time is up.
    pub(super) async fn poll<T, F>(&self, awaited: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        loop {
            match attempt().await {
                Err(error) if started.elapsed() > self.timeout => {
                    let timeout = humantime::format_duration(self.timeout);
                    fail!(NotReady, "gave up after {timeout} of waiting for {awaited}: {error:#}")
                }
                Err(_) => {
                    sleep((started.elapsed() / 10).clamp(Duration::from_millis(300), Duration::from_secs(2))).await
                }
                done => return done,
            }
        }
    }

    pub(super) fn registration(&self, node: &str) -> Result<Registration> {
        let group = split_name(self.ledger().prefix(), node).map(|(group, _)| group).unwrap_or_default();
        Ok(Registration {
            name: self.access.node_name(node),
            address: self.access.required_address(node, "internal_ip")?,
            provider_id: self.ledger().unit(node).text_output("provider_id"),
            is_master: self.access.is_master(node),
            template: self.templates.get(group).cloned().unwrap_or_default(),
        })
    }

    pub(super) fn identity(&self, master: &str) -> Result<Identity> {
        let endpoint = match self.ledger().kubernetes()?.endpoint.clone().or_else(|| endpoint(self.ledger())) {
            Some(endpoint) => endpoint,
            None => self.access.required_address(master, "internal_ip")?,
        };
        Ok(Identity { name: self.ledger().prefix().to_owned(), endpoint, api_address: api_address(self.ledger()) })
    }

    /// kubeadm's documents for a master.
    pub(super) fn configuration(&self, master: &str, version: KubernetesVersion) -> Result<String> {
        Ok(documents::init(&self.spec, version, &self.identity(master)?, &self.registration(master)?))
    }

    pub(super) fn kubelet_values(&self, node: &str) -> Result<Values> {
        Ok(vec![("KUBELET_ARGUMENTS", documents::kubelet_arguments(&self.spec, &self.registration(node)?))])
    }

    /// What a kubelet needs to ask for its certificate.
    pub(super) fn joining_values(&self) -> Result<Values> {
        let endpoint = self.ledger().kubernetes()?.endpoint.clone().context("the cluster is not founded yet")?;
        let kubeconfig = pki::kubeconfig(&self.access.keys, "kubernetes", &format!("{endpoint}:{API_PORT}"), JOINING)?;
        Ok(vec![("KUBECONFIG_TEXT", kubeconfig.to_string())])
    }

    /// The secrets that every master has, and no worker.
    pub(super) fn master_values(&self) -> Result<Values> {
        let keys = &self.access.keys;
        Ok(vec![
            ("CA_CERTIFICATE", keys.kubernetes.certificate.clone()),
            ("CA_KEY", keys.kubernetes.key.clone()),
            ("FRONT_PROXY_CERTIFICATE", keys.front_proxy.certificate.clone()),
            ("FRONT_PROXY_KEY", keys.front_proxy.key.clone()),
            ("ETCD_CERTIFICATE", keys.etcd.certificate.clone()),
            ("ETCD_KEY", keys.etcd.key.clone()),
            ("SERVICE_ACCOUNT_PUBLIC_KEY", pki::public_key(&keys.service_accounts)?),
            ("SERVICE_ACCOUNT_KEY", keys.service_accounts.clone()),
            ("ENCRYPTION_CONFIGURATION", documents::encryption_configuration(&keys.secrets_at_rest)),
            ("CONTROL_PLANE", stamp(&self.current()?)),
        ])
    }
}

pub(super) fn version_value(version: KubernetesVersion) -> (&'static str, String) {
    ("VERSION", format!("v{version}"))
}

/// What a master notes once its control plane has this version and configuration.
pub(super) fn stamp(ControlPlane { version, configuration, kubelets }: &ControlPlane) -> String {
    format!("{version} {configuration} {kubelets}")
}

//! The ways into an installed cluster: SSH to its machines, and through that to its API.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::select_ok;
use kube::Client;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep, timeout};

use super::host_keys::{self, BASTION};
use super::pki::{self, Subject};
use super::ssh::{API_PORT, Connection, SshClient, Target, checked_address};
use crate::config::{BASE, MASTERS};
use crate::error::{Code, Coded, OrCode, fail};
use crate::files::Folders;
use crate::runner::kubernetes::ApiSource;
use crate::schedule::split_name;
use crate::store::{ClusterKeys, Ledger};

/// How long a machine that should be up may take to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a check of the API server that is in use holds.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// How long hooks wait for some master to serve the API.
const API_PATIENCE: Duration = Duration::from_secs(30);

type Slot<T> = Arc<tokio::sync::Mutex<Option<T>>>;

pub struct Access {
    pub(super) ledger: Arc<Ledger>,
    pub(super) keys: ClusterKeys,
    ssh: Arc<SshClient>,
    /// The bastion's and the masters'. A cluster may have too many workers to keep theirs.
    connections: Mutex<HashMap<String, Slot<Arc<Connection>>>>,
    /// The last attempt to find an API server, and when it was.
    route: tokio::sync::Mutex<Option<(Result<Route, Coded>, Instant)>>,
    /// Masters whose API servers are about to stop.
    avoided: Mutex<BTreeSet<String>>,
}

#[derive(Clone)]
struct Route {
    master: String,
    client: Client,
    tunnel: Arc<Connection>,
}

impl Access {
    /// Connects to nothing yet.
    pub fn new(ledger: Arc<Ledger>, keys: ClusterKeys, folders: &Folders) -> Result<Arc<Self>> {
        let ssh = SshClient::new(folders, host_keys::login_key(&keys)?.private)?;
        let (connections, route, avoided) = Default::default();
        Ok(Arc::new(Self { ledger, keys, ssh, connections, route, avoided }))
    }

    /// Of a loaded cluster.
    pub fn open(ledger: &Arc<Ledger>, folders: &Folders) -> Result<Arc<Self>> {
        let Some(installation) = ledger.living_cluster()?.kubernetes else {
            fail!(Refused, "hullctl didn't install Kubernetes on `{}`, so it has no keys to it", ledger.prefix());
        };
        Self::new(ledger.clone(), installation.keys, folders)
    }

    /// Those that have a machine, or a part of one.
    pub fn masters(&self) -> Vec<String> {
        let named = self.ledger.units_named(&format!("{}-{MASTERS}-", self.ledger.prefix())).into_iter();
        named.filter(|(name, unit)| self.is_master(name) && unit.holds_resources()).map(|(name, _)| name).collect()
    }

    pub(super) fn is_master(&self, node: &str) -> bool {
        split_name(self.ledger.prefix(), node).is_some_and(|(group, _)| group == MASTERS)
    }

    /// An output that is a host's name or address.
    pub(super) fn address(&self, unit: &str, output: &str) -> Result<Option<String>> {
        self.ledger.unit(unit).text_output(output).map(|text| checked_address(unit, output, text)).transpose()
    }

    pub(super) fn required_address(&self, node: &str, output: &str) -> Result<String> {
        let missing = || format!("{node} has no output `{output}`, which hullctl needs to reach it");
        self.address(node, output)?.with_context(missing).or_code(Code::ConfigurationProblem)
    }

    /// Tries once, unless a connection is open.
    pub async fn connect(&self, node: &str) -> Result<Arc<Connection>> {
        let bastion = match self.address(BASE, "bastion_address")? {
            Some(address) => Some(self.connect_to(BASTION, &address, None).await?),
            None => None,
        };
        let address = self.required_address(node, if bastion.is_some() { "internal_ip" } else { "ssh_address" })?;
        self.connect_to(node, &address, bastion).await
    }

    async fn connect_to(
        &self,
        machine: &str,
        address: &str,
        bastion: Option<Arc<Connection>>,
    ) -> Result<Arc<Connection>> {
        let slot = match machine == BASTION || self.is_master(machine) {
            true => self.connections.lock().expect("no holder panics").entry(machine.to_owned()).or_default().clone(),
            false => Slot::default(),
        };
        // Those who queue behind an attempt that fails don't each wait out their own.
        let queued = timeout(2 * ANSWER_TIMEOUT, slot.lock()).await.ok();
        let mut slot = queued.with_context(|| format!("{machine} doesn't answer over SSH")).or_code(Code::Ssh)?;
        if let Some(open) = slot.as_ref().filter(|connection| connection.is_open()) {
            return Ok(open.clone());
        }
        let host_keys = &host_keys::accepted(&self.keys, &self.ledger, machine)?;
        let connection =
            Box::pin(self.ssh.connect(Target { address, host_keys, bastion, patience: ANSWER_TIMEOUT })).await;
        let connection = connection.with_context(|| format!("can't log in to {machine} at {address}"))?;
        Ok(slot.insert(Arc::new(connection)).clone())
    }

    /// For a machine that may still be booting. Its last failure is the error.
    pub(super) async fn await_connection(&self, node: &str, patience: Duration) -> Result<Arc<Connection>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.connect(node).await {
                Err(error) if Code::of(&error) == Code::Ssh && Instant::now() < deadline => {
                    tracing::debug!(unit = node, "{error:#}");
                    sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// For a machine that may have gone without a word, which an open connection takes long to notice.
    pub(super) fn disconnect(&self, machine: &str) {
        self.connections.lock().expect("no holder panics").remove(machine);
    }

    pub(super) fn avoid(&self, master: &str, is_avoided: bool) {
        let mut avoided = self.avoided.lock().expect("no holder panics");
        if is_avoided {
            avoided.insert(master.to_owned())
        } else {
            avoided.remove(master)
        };
    }

    /// A client of an API server that is ready now. It works for as long as `self` keeps that connection.
    pub async fn api(&self) -> Result<Client> {
        Ok(self.route().await?.client)
    }

    pub(super) async fn await_api(&self, patience: Duration) -> Result<Client> {
        let deadline = Instant::now() + patience;
        loop {
            match self.api().await {
                Err(_) if Instant::now() < deadline => sleep(TRUSTED_FOR).await,
                outcome => return outcome,
            }
        }
    }

    async fn route(&self) -> Result<Route> {
        let mut last = self.route.lock().await;
        let avoided = self.avoided.lock().expect("no holder panics").clone();
        let found =
            match last.take().filter(|(found, _)| !found.as_ref().is_ok_and(|one| avoided.contains(&one.master))) {
                Some((found, at)) if at.elapsed() < TRUSTED_FOR => return Ok(last.insert((found, at)).0.clone()?),
                Some((Ok(route), _)) if check_ready(&route).await.is_ok() => Ok(route),
                _ => self.find_route(&avoided).await.map_err(|error| Coded::from(&error)),
            };
        Ok(last.insert((found, Instant::now())).0.clone()?)
    }

    async fn find_route(&self, avoided: &BTreeSet<String>) -> Result<Route> {
        let mut masters = self.masters();
        if masters.iter().any(|master| !avoided.contains(master)) {
            masters.retain(|master| !avoided.contains(master));
        }
        if masters.is_empty() {
            fail!(NotReady, "the cluster has no master");
        }
        let found = select_ok(masters.into_iter().map(|master| self.route_through(master).boxed())).await;
        found.map(|(route, _)| route).or_code(Code::NotReady)
    }

    async fn route_through(&self, master: String) -> Result<Route> {
        let tunnel = self.connect(&master).await?;
        // This group needs no binding, so it can mend a cluster whose RBAC is broken.
        let subject = Subject { name: "hullctl", group: "system:masters", life: Duration::from_hours(24) };
        let kubeconfig = pki::kubeconfig(&self.keys, "cluster", &format!("127.0.0.1:{}", tunnel.api_port), subject)?;
        let route = Route { client: crate::kubernetes::tunnelled(kubeconfig).await?, master, tunnel };
        check_ready(&route).await?;
        Ok(route)
    }

    /// An administrator's, for the address at which the API is served.
    pub fn kubeconfig(&self, life: Duration) -> Result<Value> {
        let host = match (self.address(BASE, "api_address")?, self.masters().first()) {
            (Some(address), _) => address,
            (None, Some(master)) => self.required_address(master, "ssh_address")?,
            (None, None) => fail!(Refused, "the cluster has no master yet. Run `hullctl bootstrap`."),
        };
        self.administrator(&format!("{host}:{API_PORT}"), life)
    }

    /// An administrator's, for a tunnel that lasts as long as the connection.
    pub async fn tunnelled_kubeconfig(&self, life: Duration) -> Result<(Value, Arc<Connection>)> {
        let tunnel = self.route().await?.tunnel;
        Ok((self.administrator(&format!("127.0.0.1:{}", tunnel.api_port), life)?, tunnel))
    }

    fn administrator(&self, address: &str, life: Duration) -> Result<Value> {
        let subject = Subject { name: "admin", group: "kubeadm:cluster-admins", life };
        pki::kubeconfig(&self.keys, self.ledger.prefix(), address, subject)
    }

    /// A file that only this user can read, and that goes when it is dropped.
    pub fn private_file(&self, text: &str) -> Result<NamedTempFile> {
        self.ssh.file(text)
    }
}

async fn check_ready(Route { master, client, .. }: &Route) -> Result<()> {
    let answer = timeout(ANSWER_TIMEOUT, client.request_text(hyper::Request::get("/readyz").body(Vec::new())?)).await;
    let why = match answer {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(kube::Error::Api(status))) => format!("it answers {}", status.code),
        Ok(Err(error)) => anyhow::Error::from(error).root_cause().to_string(),
        Err(_) => "it doesn't answer".to_owned(),
    };
    Err(anyhow!("the API server on {master} is not ready: {why}"))
}

#[async_trait]
impl ApiSource for Access {
    async fn client(&self) -> Result<Client> {
        if !self.ledger.kubernetes()?.is_founded() {
            fail!(NotReady, "the cluster is not founded yet");
        }
        self.await_api(API_PATIENCE).await
    }
}

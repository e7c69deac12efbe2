use std::sync::Arc;

use anyhow::Result;
use console::Style;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::global::App;
use super::ui::{OUTDATED, Text, certificates, counted, listed};
use crate::config::{BASE, Cluster};
use crate::engine::Kind;
use crate::error::Coded;
use crate::operation::{nodes_in_order, outdated_nodes};
use crate::schedule::KubernetesVersion;
use crate::store::{Holder, KubernetesRecord, Ledger, Life, MachineCondition, NodeRecord, StoredUnit};

const UNKNOWN_LOCK: &str = "lock";
const PRESENT: &str = "present";

/// Show the nodes, the lock and unfinished work, from the store alone
#[derive(clap::Args)]
#[command(after_help = "\
It starts no engine and takes no lock, so it can't see drift: `check` does.

Examples:
  hullctl status
  hullctl status -o json")]
pub struct Args {}

/// As JSON this is a public contract: add to it, and rename nothing.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    prefix: String,
    uuid: String,
    provider: String,
    layout: String,
    engine: Kind,
    store: String,
    mirror_of: Option<String>,
    life: Life,
    protect: bool,
    /// There if hullctl installs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes: Option<Kubernetes>,
    lock: Option<Holder>,
    base_changed_at: Option<Timestamp>,
    nodes: Vec<Node>,
    /// `None` if the cluster file is not valid.
    outdated: Option<Vec<String>>,
    unfinished: Vec<Unfinished>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    name: String,
    group: String,
    index: u32,
    zone: Option<String>,
    machine_type: Option<String>,
    /// `present`, `off` or `missing`, as the store has it.
    machine: &'static str,
    /// The cloud's word for the state of a machine that is off.
    power_state: Option<String>,
    internal_ip: Option<Value>,
    ssh_address: Option<Value>,
    changed_at: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Kubernetes {
    /// The control plane's. `None` until its first master is set up.
    version: Option<KubernetesVersion>,
    certificates_expire_at: Option<Timestamp>,
}

#[derive(Serialize)]
struct Unfinished {
    unit: Option<String>,
    kind: &'static str,
    message: String,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let files = app.text()?;
        let session = app.session(&files.address()?).await?;
        let status = Status::read(&session.ledger, files.cluster().ok().as_ref()).await?;
        app.print(&status, || status.text(&app.global.command_line("check"))).map(|()| 0)
    }
}

impl Status {
    async fn read(ledger: &Ledger, cluster: Option<&Cluster>) -> Result<Self> {
        let (loaded, lock) = futures::join!(ledger.load(), ledger.store().holder(ledger.prefix()));
        loaded?;
        let (record, base, nodes) = (ledger.cluster()?, ledger.unit(BASE), nodes_in_order(ledger));
        let mut unfinished = Vec::new();
        let unknown =
            |error: anyhow::Error| Unfinished { unit: None, kind: UNKNOWN_LOCK, message: format!("{error:#}") };
        let lock = lock.map_err(|error| unfinished.push(unknown(error))).unwrap_or_default();
        if record.life == Life::Unfinished {
            let message = "The bootstrap has not finished. `hullctl bootstrap` resumes it.".to_owned();
            unfinished.push(Unfinished { unit: None, kind: "bootstrap", message });
        }
        let installed = ledger.kubernetes();
        unfinished.extend(kubernetes_work_left(&installed).map(|(kind, message)| Unfinished {
            unit: None,
            kind,
            message,
        }));
        let kubernetes = record.kubernetes.and(installed.ok()).map(|installed| Kubernetes {
            version: installed.control_plane.as_ref().map(|control_plane| control_plane.version),
            certificates_expire_at: installed.certificates.values().min().copied(),
        });
        for (name, unit) in [(BASE, &base)].into_iter().chain(nodes.iter().map(|(name, _, unit)| (name.as_str(), unit)))
        {
            let found = work_left(name, unit, lock.is_some()).into_iter();
            unfinished.extend(found.map(|(kind, message)| Unfinished { unit: Some(name.to_owned()), kind, message }));
        }
        Ok(Self {
            prefix: ledger.prefix().to_owned(),
            uuid: record.uuid,
            provider: record.provider,
            layout: record.layout,
            engine: record.engine,
            store: ledger.store().url().to_owned(),
            mirror_of: ledger.mirror_of(),
            life: record.life,
            protect: record.protect,
            kubernetes,
            lock,
            base_changed_at: changed_at(&base),
            nodes: nodes.into_iter().map(|(name, node, unit)| Node::new(name, node, &unit)).collect(),
            outdated: cluster.map(|cluster| outdated_nodes(cluster, ledger)),
            unfinished,
        })
    }

    /// `check` is the command line of that name.
    fn text(&self, check: &str) -> Text {
        let Self { prefix, provider, layout, engine, store, .. } = self;
        let mut text = Text::default();
        let size =
            if self.life == Life::Destroyed { "destroyed".to_owned() } else { counted(self.nodes.len(), "node") };
        text.heading(format!("{prefix}: {size}; provider {provider}, layout {layout}, engine {engine}"));
        text.line(format!("Store: {store}"));
        self.mirror_of.iter().for_each(|original| text.line(format!("       a mirror of {original}")));
        match &self.lock {
            Some(holder) => text.styled(Style::new().yellow(), format!("Lock:  {holder}")),
            None if self.unfinished.iter().any(|one| one.kind == UNKNOWN_LOCK) => text.line("Lock:  unknown"),
            None => text.line("Lock:  free"),
        }
        if let Some(Kubernetes { version: Some(version), certificates_expire_at }) = &self.kubernetes {
            text.line(
                format!("Kubernetes {version}. {}", certificates_expire_at.map(certificates).unwrap_or_default())
                    .trim_end(),
            );
        }
        if self.protect {
            text.line("Protected: `destroy` is refused.");
        }
        if !self.nodes.is_empty() {
            text.line("");
            let rows: Vec<_> = self.nodes.iter().map(Node::row).collect();
            text.append(Text::table(&["name", "zone", "type", "machine", "address", "ssh", "changed"], &rows));
            text.line("");
            text.append(self.remarks(check).fitted(&console::Term::stdout()));
        }
        if !self.unfinished.is_empty() {
            text.line("");
            text.styled(Style::new().yellow().bold(), "Unfinished work:");
        }
        for Unfinished { unit, message, .. } in &self.unfinished {
            let place = unit.as_ref().map(|unit| format!("{unit}: ")).unwrap_or_default();
            let mut lines = Text::default();
            format!("{place}{message}").lines().for_each(|line| lines.line(format!("  {line}")));
            text.append(lines.fitted(&console::Term::stdout()));
        }
        text
    }

    fn remarks(&self, check: &str) -> Text {
        let mut text = Text::of(format!("This is what the store has recorded. `{check}` asks the cloud."));
        match self.outdated.as_deref() {
            Some([]) => {}
            Some(nodes) => text.line(format!("{OUTDATED}: {}", listed(nodes))),
            None => text.line("The cluster file is not valid, so it can't be told which machines are outdated."),
        }
        text
    }
}

impl Node {
    fn new(name: String, node: NodeRecord, unit: &StoredUnit) -> Self {
        let (NodeRecord { group, index, zone, machine_type, .. }, mut outputs) = (node, unit.outputs(false));
        let (internal_ip, ssh_address) = (outputs.remove("internal_ip"), outputs.remove("ssh_address"));
        let (machine, power_state) = match unit.machine_condition() {
            MachineCondition::Present => (PRESENT, None),
            MachineCondition::Off(state) => ("off", Some(state)),
            MachineCondition::Missing => ("missing", None),
        };
        Self {
            name,
            group,
            index,
            zone,
            machine_type,
            machine,
            power_state,
            internal_ip,
            ssh_address,
            changed_at: changed_at(unit),
        }
    }

    fn row(&self) -> Value {
        let ssh = self.ssh_address.as_ref().filter(|_| self.ssh_address != self.internal_ip);
        let state = self.power_state.as_ref().map(|state| format!(" ({state})")).unwrap_or_default();
        let machine = (self.machine != PRESENT).then(|| format!("{}{state}", self.machine));
        json!({
            "name": self.name, "zone": self.zone, "type": self.machine_type, "address": self.internal_ip, "ssh": ssh,
            "machine": machine, "changed": self.changed_at.map(ago),
        })
    }
}

fn changed_at(unit: &StoredUnit) -> Option<Timestamp> {
    unit.record.as_ref().map(|record| record.changed_at)
}

fn ago(then: Timestamp) -> String {
    match Timestamp::now().duration_since(then).as_mins() {
        ..1 => "just now".to_owned(),
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

fn kubernetes_work_left(record: &Result<Arc<KubernetesRecord>, Coded>) -> Option<(&'static str, String)> {
    match record.as_deref() {
        Err(error) => Some(("unreadable", error.message.clone())),
        Ok(KubernetesRecord { is_restoring: true, .. }) => {
            Some(("restore", "A restore has not finished. Run `hullctl etcd restore FILE` again.".to_owned()))
        }
        Ok(KubernetesRecord { upgrading_to, .. }) => upgrading_to.map(|version| {
            ("upgrade", format!("The upgrade to {version} has not finished. `hullctl converge` resumes it."))
        }),
    }
}

/// Each with its kind. What a run that holds the lock has begun is not known to have failed.
fn work_left(name: &str, unit: &StoredUnit, is_locked: bool) -> Vec<(&'static str, String)> {
    let problem = unit.check_usable(name).err().map(|error| error.message);
    let mut left = match (problem, &unit.record) {
        (Some(why), _) if unit.unreadable.is_some() => vec![("unreadable", why)],
        (Some(why), _) if !unit.set_aside.is_empty() => vec![("set_aside", why)],
        (Some(_), _) if is_locked => return vec![("applying", "an apply has begun and not ended.".to_owned())],
        (Some(why), _) => vec![("journal", why)],
        (None, Some(record)) if record.attempt.is_some() || !record.complete => {
            vec![("attempt", "its last apply has not succeeded. The next run tries again.".to_owned())]
        }
        (None, None) if unit.is_left_over() => {
            vec![("left_over", "it has a state that the cluster's record doesn't account for.".to_owned())]
        }
        _ => Vec::new(),
    };
    let hooks = |action| format!("the hooks of its last change ({action}) have not finished. The next run calls them.");
    if unit.node().is_some_and(|node| node.surge) {
        left.push(("surge", "it is a roll's extra node, which the next converge deletes.".to_owned()));
    }
    left.extend(unit.pending_hooks().map(|pending| ("hooks", hooks(pending.action))));
    left
}

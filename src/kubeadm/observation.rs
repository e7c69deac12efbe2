//! One look at the cluster, taken beside the plans, and the changes that it calls for.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use super::installer::stamp;
use super::joining::{KUBELET_ANNOTATION, kubelet_version};
use super::probe::Masters;
use super::{Installer, ManifestPlan};
use crate::engine::{Action, Attribute, Change, Detail, PlanValue};
use crate::error::Coded;
use crate::files::digest;
use crate::schedule::{Class, KUBELET, KUBERNETES_NODE, Member};
use crate::store::Life;

/// Certificates are renewed when they have less than this to live.
const RENEWED_WITHIN: Duration = Duration::from_hours(90 * 24);

pub struct Observation {
    pub(super) masters: Masters,
    /// By name. The error says why the API can't be reached.
    pub(super) nodes: Result<BTreeMap<String, Node>, Coded>,
    pub manifests: ManifestPlan,
}

impl Observation {
    pub fn unreachable(&self) -> Option<&Coded> {
        self.nodes.as_ref().err()
    }

    /// Whether it is a member of etcd in good standing, and serves the API.
    pub fn is_serving(&self, master: &str) -> bool {
        self.masters.probe(master).is_some_and(|probe| probe.problem().is_none())
    }

    /// The members of etcd that belong to no master.
    pub(super) fn stale_members(&self) -> impl Iterator<Item = &Member> {
        self.masters.members.iter().flatten().filter(|member| member.master.is_none())
    }
}

impl Installer {
    /// Writes nothing, and looks only once for each command.
    pub async fn observe(&self) -> &Observation {
        self.observation.get_or_init(|| Box::pin(self.look())).await
    }

    async fn look(&self) -> Observation {
        if !self.ledger().kubernetes().is_ok_and(|record| record.is_founded()) {
            return Observation {
                masters: Masters::default(),
                nodes: Ok(BTreeMap::new()),
                manifests: ManifestPlan::default(),
            };
        }
        let nodes = async {
            let nodes = Api::<Node>::all(self.access.api().await?).list(&ListParams::default()).await?;
            anyhow::Ok(nodes.into_iter().map(|node| (node.name_any(), node)).collect())
        };
        let (masters, nodes, manifests) = futures::join!(self.access.probe_masters(), nodes, self.plan_manifests());
        match nodes.and_then(|nodes| Ok((nodes, manifests?))) {
            Ok((nodes, manifests)) => Observation { masters, nodes: Ok(nodes), manifests },
            Err(error) => Observation { masters, nodes: Err(Coded::from(&error)), manifests: ManifestPlan::default() },
        }
    }

    /// What a node that has a machine lacks.
    pub(super) async fn node_changes(&self, node: &str) -> Vec<Change> {
        let Observation { masters, nodes, .. } = self.observe().await;
        let name = self.access.node_name(node);
        let is_no_member = masters.probe(node).is_some_and(|probe| {
            !probe.has_joined
                || !probe.has_etcd_data
                || masters.members.is_some() && masters.member_of(node).is_none_or(|own| own.is_learner)
        });
        let found = nodes.as_ref().map(|nodes| nodes.get(&name));
        if is_no_member || matches!(found, Ok(None)) {
            return vec![change(&format!("{KUBERNETES_NODE}.{name}"), Action::Create, [])];
        }
        let (version, configuration) = match (found, self.current()) {
            (Ok(Some(found)), _) => (
                kubelet_version(found).unwrap_or(self.target.version).to_string(),
                found.annotations().get(KUBELET_ANNOTATION).unwrap_or(&self.target.kubelets).clone(),
            ),
            // No kubelet is ahead of the control plane. The API is away when a killed run's upgrade is still going on.
            (_, Ok(current)) => (current.version.to_string(), current.kubelets),
            _ => return Vec::new(),
        };
        let differences = [
            ("version", version, self.target.version.to_string()),
            (CONFIGURATION, configuration, self.target.kubelets.clone()),
        ];
        let update = change(&format!("{KUBELET}.node"), Action::Update, differences);
        Vec::from_iter((!update.attributes.is_empty()).then_some(update))
    }

    /// Those to the cluster as a whole, in the order in which they are made.
    pub async fn cluster_changes(&self) -> Result<Vec<(Change, Class)>> {
        if self.ledger().record().is_none_or(|record| record.life != Life::Complete) {
            let version = [("version", String::new(), self.target.version.to_string())];
            return Ok(vec![(change("kubernetes.cluster", Action::Create, version), Class::Harmless)]);
        }
        let (observed, mut changes) = (self.observe().await, Vec::new());
        if let Some(first) = self.due_for_renewal().await?.into_values().min() {
            let expiry = [("expiry", first.strftime("%F").to_string(), "a later date".to_owned())];
            changes.push((change("kubernetes.certificates", Action::Update, expiry), Class::Disruptive));
        }
        for Member { id, name, .. } in observed.stale_members() {
            let address = format!("etcd_member.{}", if name.is_empty() { id } else { name });
            changes.push((Change { identity: digest(id), ..change(&address, Action::Delete, []) }, Class::Destructive));
        }
        changes.extend(self.control_plane_change().await?.map(|change| (change, Class::Disruptive)));
        changes.extend(observed.manifests.changes());
        if observed.unreachable().is_some() && self.are_manifests_edited()? {
            changes.push((change("kubernetes.manifests", Action::Update, []), Class::Harmless));
        }
        Ok(changes)
    }

    pub async fn control_plane_change(&self) -> Result<Option<Change>> {
        let (current, target) = (self.current()?, &self.target);
        let mut probes = self.observe().await.masters.probes.values().flatten();
        // An edit that was taken back may have reached some of the masters.
        let is_mixed = probes.any(|probe| probe.has_joined && probe.control_plane != stamp(&current));
        let configuration = match current == *target && is_mixed {
            true => "mixed".to_owned(),
            false => current.configuration + &current.kubelets,
        };
        let differences = [
            ("version", current.version.to_string(), target.version.to_string()),
            (CONFIGURATION, configuration, target.configuration.clone() + &target.kubelets),
        ];
        Ok(Some(change("kubernetes.control_plane", Action::Update, differences))
            .filter(|one| !one.attributes.is_empty()))
    }

    /// By master: as it has told, or else as the store has it.
    pub async fn certificate_expiry(&self) -> Result<BTreeMap<String, Timestamp>> {
        let (recorded, masters) = (self.ledger().kubernetes()?, &self.observe().await.masters);
        let expiry = |master: String| {
            let told = masters.probe(&master).map(|probe| probe.expires.filter(|_| probe.has_joined));
            Some((master.clone(), told.unwrap_or(recorded.certificates.get(&master).copied())?))
        };
        Ok(self.access.masters().into_iter().filter_map(expiry).collect())
    }

    pub(super) async fn due_for_renewal(&self) -> Result<BTreeMap<String, Timestamp>> {
        let mut expiry = self.certificate_expiry().await?;
        expiry.retain(|_, expires| *expires < Timestamp::now() + RENEWED_WITHIN);
        Ok(expiry)
    }
}

/// Its values are digests, which tell people nothing.
const CONFIGURATION: &str = "configuration";

/// With those of the attributes whose old and new values differ.
fn change<const N: usize>(address: &str, action: Action, attributes: [(&str, String, String); N]) -> Change {
    let (mut before, mut after, mut changed) = (Map::new(), Map::new(), Vec::new());
    for (name, old, new) in attributes.into_iter().filter(|(_, old, new)| old != new) {
        before.insert(name.to_owned(), json!(old));
        after.insert(name.to_owned(), json!(new));
        let detail = (name != CONFIGURATION).then(|| Detail { path: name.to_owned(), before: old, after: new });
        changed.push(Attribute { name: name.to_owned(), detail });
    }
    let side = |values, is_there: bool| PlanValue::from(&if is_there { Value::Object(values) } else { Value::Null });
    Change {
        attributes: changed,
        before: side(before, action != Action::Create),
        after: side(after, action != Action::Delete),
        ..Change::plain(address.to_owned(), action, Vec::new())
    }
}

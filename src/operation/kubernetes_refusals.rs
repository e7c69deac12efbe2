//! What is refused, before anything is changed, in a cluster whose Kubernetes hullctl installs.

use anyhow::Result;

use super::fleet::Fleet;
use super::unit::Unit;
use super::wanted::Wanted;
use crate::config::{Address, Cluster, MASTERS, StoreUrl};
use crate::engine::{Action, Change, PlanValue};
use crate::error::{Coded, Refusal, fail};
use crate::kubeadm::api_address;
use crate::schedule::check_upgrade;
use crate::store::{ClusterRecord, Ledger, NodeAction};

const ADDRESS_OUTPUTS: [&str; 2] = ["api_address", "internal_api_address"];

/// Whether the file can be this cluster's.
pub(super) fn check_installation(cluster: &Cluster, record: &ClusterRecord, ledger: &Ledger) -> Result<(), Coded> {
    if record.kubernetes.is_some() != cluster.install.is_some() {
        return Err(Refusal::InstallChanged { is_installed: record.kubernetes.is_some() }.into());
    }
    let Some(spec) = &cluster.install else { return Ok(()) };
    for store in [ledger.store().url().to_owned()].into_iter().chain(ledger.mirror_urls().into_iter().map(String::from))
    {
        if cluster.address.encryption.is_none() {
            check_may_hold_keys(&store, Some(&cluster.address))?;
        }
    }
    let recorded = ledger.kubernetes()?;
    let current = recorded.control_plane.as_ref().map(|control_plane| control_plane.version);
    Ok(current.map_or(Ok(()), |current| check_upgrade(current, recorded.upgrading_to, spec.version))?)
}

/// For a store that is not encrypted.
pub(super) fn check_may_hold_keys(store: &str, address: Option<&Address>) -> Result<(), Coded> {
    let is_folder = StoreUrl::parse(store, std::path::Path::new("/")).is_ok_and(|url| !url.is_shared());
    match is_folder || address.is_some_and(|address| address.declines_encryption) {
        true => Ok(()),
        false => Err(Refusal::UnencryptedKeys { store: store.to_owned() }.into()),
    }
}

impl Fleet {
    pub fn masters(&self) -> impl Iterator<Item = &Unit> + Clone {
        self.nodes.iter().filter(|unit| unit.node.as_ref().is_some_and(|node| node.group == MASTERS))
    }

    /// By the base's plan until that is applied, and by its outputs afterwards.
    pub fn check_api_address(&self, wanted: &Wanted) -> Result<(), Coded> {
        let pending = |name| output_change(&self.base, name).filter(|_| self.base.result.is_none());
        let is_settled = wanted.ledger.kubernetes()?.founder.is_some();
        if let Some(output) = ADDRESS_OUTPUTS.into_iter().find(|name| is_settled && pending(name).is_some()) {
            return Err(Refusal::ApiAddressChanged { output: output.to_owned() }.into());
        }
        let will_have_one = match pending(ADDRESS_OUTPUTS[0]) {
            Some(change) => {
                change.action != Action::Delete && (change.after == PlanValue::Unknown || !change.after.is_blank())
            }
            None => api_address(&wanted.ledger).is_some(),
        };
        let counted = self.masters().filter(|unit| unit.is_wanted() || is_settled);
        if counted.count() > 1 && !will_have_one { Err(Refusal::NoApiAddress.into()) } else { Ok(()) }
    }

    /// A master that was deleted without leaving etcd would still count against its quorum.
    pub fn check_masters_can_leave(&self, wanted: &Wanted) -> Result<(), Coded> {
        let is_blind = self.kubernetes.is_none() && wanted.ledger.kubernetes()?.is_founded();
        match self.masters().find(|unit| is_blind && unit.selected && !unit.is_wanted()) {
            Some(unit) => fail!(
                Refused,
                "with --skip-hooks, {} would be deleted without leaving etcd. Nothing was changed. Leave that flag out, \
                 or name the other nodes with --only.",
                unit.name
            ),
            None => Ok(()),
        }
    }

    /// A lone master's new machine must find etcd's data and its old address, unless another master stands in.
    pub fn check_lone_master(&self, wanted: &Wanted) -> Result<(), Coded> {
        let [lone] = self.masters().collect::<Vec<_>>()[..] else { return Ok(()) };
        let is_replaced = lone.assessment.disturbance == Some(NodeAction::Replace);
        let has_volume = lone.stored.outputs(false).contains_key("data_device");
        let lost = match () {
            _ if !lone.selected || !wanted.ledger.kubernetes()?.is_founded() => return Ok(()),
            _ if is_replaced && !has_volume || !lone.assessment.proposal.loses_data.is_empty() => "etcd's data",
            _ if is_replaced && output_change(lone, "internal_ip").is_some() => "its address",
            _ => return Ok(()),
        };
        Err(Refusal::LoneMasterWouldBeLost { node: lone.name.clone(), lost: lost.to_owned() }.into())
    }
}

fn output_change<'a>(unit: &'a Unit, name: &str) -> Option<&'a Change> {
    let address = Change::of_output(name, Action::Update).address;
    unit.plan()?.plan.changes.outputs.iter().find(|change| change.address == address)
}

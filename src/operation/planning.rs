//! From the cluster file and the store to a planned fleet: the part that check, converge and bootstrap share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;

use super::fleet::Fleet;
use super::target::{Found, Target};
use super::variables::Wanted;
use super::{Options, Session};
use crate::config::{BASE, Cluster, Group, MASTERS, Step, suggestion};
use crate::engine::State;
use crate::error::{Coded, fail};
use crate::runner::{Hooks, Phase, Registry, RunnerBuilder, UnitPlan};
use crate::schedule::{Class, Machine, Proposal, node_name, number_zones, place};
use crate::store::{ClusterRecord, Ledger, LockedLedger, NodeRecord};

impl Wanted {
    /// Refuses a file that can't be this cluster's, and numbers its new zones.
    pub fn new(cluster: &Cluster, mut record: ClusterRecord, ledger: &Arc<Ledger>) -> Result<Arc<Self>> {
        for (key, recorded, given) in
            [("provider", &record.provider, &cluster.provider.name), ("layout", &record.layout, &cluster.layout)]
        {
            if recorded != given {
                fail!(
                    Refused,
                    "the cluster was built with the {key} `{recorded}`, which can't be changed to `{given}`. Set `{key}: \
                     {recorded}`, or build a new cluster under another prefix."
                );
            }
        }
        number_zones(&mut record.zones, &cluster.zones);
        Ok(Arc::new(Self { cluster: cluster.clone(), record, ledger: ledger.clone() }))
    }

    /// In the file's order.
    pub fn nodes(&self) -> Result<Vec<(String, NodeRecord, &Group)>, Coded> {
        let (cluster, prefix) = (&self.cluster, self.ledger.prefix());
        let occupied = self.ledger.units().into_iter().filter(|(_, unit)| unit.may_hold_resources());
        let recorded = occupied.filter_map(|(name, unit)| Some((name, unit.node()?.zone.clone()?))).collect();
        let zones = place(prefix, &cluster.zones, &cluster.groups, &recorded)?;
        let members = cluster.groups.iter().flat_map(|group| (0..group.replicas).map(move |index| (group, index)));
        let nodes = members.map(|(group, index)| {
            let name = node_name(prefix, &group.name, index);
            let node = NodeRecord {
                group: group.name.clone(),
                index,
                zone: zones[&name].clone(),
                machine_type: cluster.provider.machine_type(&group.instance_class),
                max_unavailable: group.max_unavailable,
            };
            (name, node, group)
        });
        Ok(nodes.collect())
    }

    fn machine(&self) -> Machine {
        Machine(self.cluster.provider.manifest.machine.clone())
    }

    /// Whether a stopped run under this very approval has given the node its new machine already.
    fn is_replaced(&self, name: &str, options: &Options) -> bool {
        let approval = self.record.approval.iter().filter(|approval| Some(&approval.id) == options.approve.as_ref());
        let stored = self.ledger.unit(name);
        let is_there = |identity: &String| {
            stored.state.iter().flat_map(State::instances).any(|one| one.id.is_none() || one.identity() == *identity)
        };
        let mut own = approval.flat_map(|approval| &approval.changes).filter(|change| change.unit == name).peekable();
        own.peek().is_some() && !own.any(|change| is_there(&change.identity))
    }

    fn to_replace(&self, name: &str, node: &NodeRecord, options: &Options) -> Result<Vec<String>> {
        let stored = self.ledger.unit(name);
        let is_asked = options.replace.iter().any(|asked| asked == name) && !self.is_replaced(name, options);
        match (self.machine().addresses(stored.state.as_ref()), is_asked) {
            (None, true) => fail!(
                Refused,
                "{name} has several resources, and replacing all could cost its data. Name those of the machine under \
                 `machine:` in {}/provider.yaml.",
                self.cluster.provider.origin
            ),
            (Some(machine), true)
                if machine.is_empty()
                    && stored.is_complete()
                    && stored.unreadable.is_none()
                    && !stored.has_failed_attempt() =>
            {
                fail!(
                    Refused,
                    "{name} has none of the resources that {}/provider.yaml names as the machine",
                    self.cluster.provider.origin
                )
            }
            (Some(machine), true) => Ok(machine),
            // A machine doesn't change its zone in place, even where its module would only update a value.
            (Some(machine), false) if stored.leaves_its_zone(Some(node)) => Ok(machine),
            _ => Ok(Vec::new()),
        }
    }

    fn configure(self: &Arc<Self>, builder: RunnerBuilder, node: Option<NodeRecord>) -> RunnerBuilder {
        let (wanted, provider) = (self.clone(), &self.cluster.provider);
        let step = node.as_ref().map_or(Step::BaseInfrastructure, |node| Step::of_group(&node.group));
        builder
            .module(self.cluster.modules[&step].clone())
            .harmless(provider.harmless())
            .machine(self.machine())
            .variables_from(move || wanted.variables(node.as_ref()))
    }
}

impl<'a> Fleet<'a> {
    /// The base, the wanted nodes, and the recorded nodes that are not wanted.
    pub async fn of(
        session: &'a Session,
        locked: Option<&'a LockedLedger>,
        registry: &'a Registry,
        options: &'a Options,
        wanted: &Arc<Wanted>,
        phase: Phase,
    ) -> Result<Self> {
        let hooks = if options.skip_hooks { Hooks::default() } else { session.hooks_of(&wanted.cluster) };
        let mut fleet = Self::new(session, locked, registry, options, wanted.record.clone(), hooks);
        fleet.add(phase, BASE, None, |builder| wanted.configure(builder, None))?;
        let mut unwanted = session.ledger.units();
        unwanted.remove(BASE);
        for (name, node, group) in wanted.nodes()? {
            unwanted.remove(&name);
            let replace = wanted.to_replace(&name, &node, options)?;
            let placed = Some((node.clone(), group.node_template.clone()));
            fleet.add(phase, &name, placed, |builder| wanted.configure(builder, Some(node)).replace(replace))?;
        }
        let deletion = if phase == Phase::Check { Phase::CheckDeletion } else { Phase::ConvergeDeletion };
        let has_hooks = !fleet.hooks.is_empty();
        for (name, _) in
            unwanted.iter().filter(|(_, unit)| unit.may_hold_resources() || unit.owed().is_some() && has_hooks)
        {
            fleet.add_recorded(deletion, name).await?;
        }
        fleet.check_names()?;
        Ok(fleet)
    }

    fn check_names(&self) -> Result<()> {
        let groups = self.targets.iter().filter_map(|target| Some(&target.node.as_ref()?.group));
        let mut names: Vec<_> = groups.chain(self.targets.iter().map(|target| &target.name)).collect();
        names.dedup();
        if let Some(unknown) = self.options.only.iter().find(|only| !names.contains(only)) {
            fail!(InvalidInput, "--only: there is no node or group `{unknown}`. {}", suggestion(unknown, names));
        }
        let nodes: Vec<_> = self
            .selected()
            .filter(|target| target.wanted && target.node.is_some())
            .map(|target| &target.name)
            .collect();
        if let Some(unknown) = self.options.replace.iter().find(|name| !nodes.contains(name)) {
            let among = if self.options.only.is_empty() { "" } else { " within --only" };
            fail!(InvalidInput, "--replace: there is no node `{unknown}`{among}. {}", suggestion(unknown, nodes));
        }
        Ok(())
    }

    /// Plans all that can be planned now. Nodes are planned beside the base, on the bet that its outputs stay.
    /// `given` are plans from a check, which are kept where they still hold.
    pub async fn plan_all(&mut self, wanted: &Wanted, mut given: BTreeMap<String, UnitPlan>) -> Result<()> {
        for target in &mut self.targets {
            target.found = given.remove(&target.name).map_or(Found::Nothing, |plan| Found::Plan(Box::new(plan)));
        }
        let (has_base, has_master) = (self.targets[0].exists(), !wanted.masters().is_empty());
        let founder = node_name(self.session.ledger.prefix(), MASTERS, 0);
        let has_cloud_config = |target: &Target| {
            target
                .node
                .as_ref()
                .and_then(|node| wanted.cluster.group(&node.group))
                .is_some_and(|group| group.cloud_config.is_some())
        };
        let can_be_planned = |target: &Target| match target.node {
            // A command that applies looks at the base in any case, to notice credentials for another account.
            None => target.selected || target.runner.is_some(),
            Some(_) if !target.selected || !target.wanted => target.selected,
            Some(_) if target.stored.check_usable(&target.name).is_err() => true,
            Some(_) => {
                has_base && (target.exists() || has_master || target.name == founder || !has_cloud_config(target))
            }
        };
        let (executor, stop) = (self.registry.context().executor.clone(), self.session.shutdown.token().clone());
        let unused_so_far = wanted.cluster.modules.values().filter(|_| !has_base);
        let prepared = try_join_all(unused_so_far.map(|module| executor.prepare(module, &stop)));
        let (planned, prepared) = futures::join!(self.plan(can_be_planned), prepared);
        planned.and(prepared)?;

        let (outputs_change, base_is_selected) = (self.targets[0].changes_outputs(), self.targets[0].selected);
        for target in self.targets[1..].iter_mut().filter(|target| target.selected && target.wanted) {
            let is_usable = target.stored.check_usable(&target.name).is_ok();
            // If --only leaves the base as it is, a node that stays in its place can go by the present outputs.
            let awaits_base =
                base_is_selected || !target.exists() || target.stored.leaves_its_zone(target.node.as_ref());
            if is_usable && (outputs_change && awaits_base || matches!(target.found, Found::Nothing)) {
                let creation = Proposal { unit: target.name.clone(), unplanned: true, ..Proposal::default() };
                target.found = if target.exists() { Found::Deferred } else { Found::Creation(creation) };
            }
        }
        self.warn(&wanted.cluster);
        Ok(())
    }

    pub fn warn(&mut self, cluster: &Cluster) {
        let masters =
            || self.targets.iter().filter(|target| target.node.as_ref().is_some_and(|node| node.group == MASTERS));
        let (wanted, existing) =
            (masters().filter(|one| one.wanted).count(), masters().filter(|one| one.exists()).count());
        let mut warnings = Vec::new();
        if wanted % 2 == 0 && self.selected().any(|target| target.class().is_some()) {
            warnings.push(format!(
                "{wanted} is an even number of masters: they survive no more failures than {} would. Use an odd number.",
                wanted - 1
            ));
        }
        if let Some(lone) = masters().find(|one| one.wanted && one.exists() && one.class() > Some(Class::Harmless))
            && wanted.max(existing) == 1
        {
            warnings
                .push(format!("{} is the only master: changing it means downtime for the Kubernetes API.", lone.name));
        }
        warnings.extend(cluster.warning().map(str::to_owned));
        warnings.extend(self.targets.iter().find_map(|target| target.plan()?.warning.clone()));
        self.warnings = warnings;
    }
}

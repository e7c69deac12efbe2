//! The units that a command works on, each with its runner.

use std::sync::Arc;

use anyhow::Result;

use super::deletion::DeletionTemplates;
use super::kubernetes::KubernetesUnit;
use super::unit::{Found, Unit};
use super::wanted::Wanted;
use super::{Options, Session};
use crate::config::{BASE, NodeTemplate, Step, suggestion};
use crate::engine::Reading;
use crate::error::{Coded, fail};
use crate::runner::{Hooks, Key, Phase, Registry, RunnerBuilder};
use crate::schedule::{Basis, Finding, KUBERNETES, Node, Proposal};
use crate::store::{ClusterRecord, LockedLedger, NodeRecord};

/// What one command works with.
#[derive(Clone, Copy)]
pub(super) struct Command<'a> {
    pub session: &'a Session,
    pub registry: &'a Registry,
    pub options: &'a Options,
    pub phase: Phase,
    /// `None` in a check.
    pub lock: Option<&'a LockedLedger>,
}

pub(super) struct Fleet {
    pub base: Unit,
    /// The wanted ones in the file's order, and then the recorded ones that are not wanted.
    pub nodes: Vec<Unit>,
    pub hooks: Hooks,
    /// There if hullctl installs it, and the command talks to it.
    pub kubernetes: Option<KubernetesUnit>,
}

impl Command<'_> {
    pub fn check_not_stopped(&self) -> Result<()> {
        if self.session.shutdown.token().is_cancelled() { Err(Coded::interrupted().into()) } else { Ok(()) }
    }

    /// Whether nobody will see or pin the values of what is only created or only deleted, which saves a process each.
    pub fn outline_is_enough(&self) -> bool {
        let Options { yes, diff, approve, .. } = self.options;
        matches!(self.phase, Phase::Bootstrap | Phase::Destroy) && *yes && !diff && approve.is_none()
    }

    pub fn unit(
        &self,
        record: &ClusterRecord,
        name: &str,
        node: Option<(NodeRecord, NodeTemplate)>,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<Unit> {
        let Self { session, registry, options, phase, lock } = *self;
        let key = Key {
            phase,
            provider: record.provider.clone(),
            prefix: session.ledger.prefix().to_owned(),
            layout: record.layout.clone(),
            step: node.as_ref().map_or(Step::BaseInfrastructure, |(node, _)| Step::of_group(&node.group)),
            unit: name.to_owned(),
        };
        let reading = Reading {
            key: record.join_token.clone(),
            outline_is_enough: self.outline_is_enough(),
            ..Reading::default()
        };
        let configure = |builder: RunnerBuilder| {
            let builder = builder.auto_approve(options.yes).destructive(options.destructive).reading(reading);
            let builder = session.savers.iter().cloned().fold(builder, RunnerBuilder::state_saver);
            configure(node.clone().into_iter().fold(builder, |builder, (node, template)| builder.node(node, template)))
        };
        let (planner, runner) = match lock {
            None => (registry.check_runner(key, configure)?, None),
            Some(lock) => registry.runner(lock, key, configure).map(|runner| (Arc::clone(&**runner), Some(runner)))?,
        };
        let node = node.map(|(node, _)| node);
        Ok(Unit {
            name: name.to_owned(),
            selected: options.selects(name, node.as_ref()),
            stored: session.ledger.unit(name),
            basis: Basis::Present,
            found: Found::Nothing,
            assessment: planner.assess(Finding::NotPlanned),
            recurs: false,
            skip: None,
            result: None,
            took: Default::default(),
            node,
            planner,
            runner,
        })
    }
}

impl Fleet {
    pub async fn of(command: Command<'_>, wanted: &Wanted) -> Result<Self> {
        let (Command { session, options, .. }, Wanted { cluster, record, .. }) = (command, wanted);
        let kubernetes = KubernetesUnit::of(command, wanted)?;
        let hooks = match session.hooks_of(cluster, kubernetes.as_ref().map(|unit| &unit.installer)) {
            own if options.skip_hooks => Hooks { skipped: !own.is_empty(), ..Hooks::default() },
            own => own,
        };
        let base = command.unit(record, BASE, None, |builder| wanted.configure(builder, None))?;
        let (mut nodes, mut unwanted) = (Vec::new(), session.ledger.units());
        unwanted.remove(BASE);
        for (name, node, group) in wanted.nodes(&options.remove)? {
            unwanted.remove(&name);
            let (replace, placed) =
                (wanted.to_replace(&name, &node, options)?, (node.clone(), group.node_template.clone()));
            let configure = |builder| wanted.configure(builder, Some(&node)).replace(replace).hooks(hooks.clone());
            nodes.push(command.unit(record, &name, Some(placed), configure)?);
        }
        let phase = if command.lock.is_some() { Phase::ConvergeDeletion } else { Phase::CheckDeletion };
        let templates =
            DeletionTemplates::of(Some(cluster.provider.clone()), options).rolling_by(wanted.roll_definition());
        unwanted.retain(|_, unit| unit.may_hold_resources() || unit.pending_hooks().is_some() && !hooks.is_empty());
        for name in unwanted.keys() {
            let mut unit = templates.unit(Command { phase, ..command }, record, name, &hooks).await?;
            if let Some(node) = &mut unit.node {
                node.max_unavailable =
                    cluster.group(&node.group).map_or(node.max_unavailable, |group| group.max_unavailable);
            }
            nodes.push(unit);
        }
        templates.announce();
        let fleet = Self { base, nodes, hooks, kubernetes };
        fleet.check_names(options)?;
        Ok(fleet)
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> + Clone {
        [&self.base].into_iter().chain(&self.nodes)
    }

    pub fn units_mut(&mut self) -> impl Iterator<Item = &mut Unit> {
        [&mut self.base].into_iter().chain(&mut self.nodes)
    }

    pub fn selected(&self) -> impl Iterator<Item = &Unit> + Clone {
        self.units().filter(|unit| unit.selected)
    }

    /// Of the changes to the cluster as a whole, if any are left.
    pub fn kubernetes_proposal(&self) -> Option<&Proposal> {
        self.kubernetes.as_ref().filter(|unit| !unit.is_done())?.proposal.as_ref()
    }

    pub fn schedule_nodes(&self, options: &Options) -> Vec<Node> {
        self.nodes.iter().filter_map(|unit| unit.as_node(&options.replace)).collect()
    }

    fn check_names(&self, options: &Options) -> Result<()> {
        let known = |units: Vec<&Unit>| {
            let groups = units.iter().filter_map(|unit| Some(unit.node.as_ref()?.group.clone()));
            let mut names: Vec<_> = groups.chain(units.iter().map(|unit| unit.name.clone())).collect();
            names.dedup();
            names
        };
        let mut names = known(self.units().collect());
        names.extend(self.kubernetes.as_ref().map(|_| KUBERNETES.to_owned()));
        if let Some(unknown) = options.only.iter().find(|only| !names.contains(only)) {
            fail!(InvalidInput, "--only: there is no node or group `{unknown}`. {}", suggestion(unknown, &names));
        }
        let among = if options.only.is_empty() { "" } else { " within --only" };
        let mut names = known(self.nodes.iter().filter(|unit| unit.selected && unit.is_wanted()).collect());
        names.push(super::wanted::OUTDATED.to_owned());
        if let Some(unknown) = options.replace.iter().find(|name| !names.contains(name)) {
            fail!(InvalidInput, "--replace: there is no node `{unknown}`{among}. {}", suggestion(unknown, &names));
        }
        let names: Vec<_> = self.nodes.iter().filter(|unit| unit.selected).map(|unit| &unit.name).collect();
        if let Some(unknown) = options.remove.iter().find(|name| !names.contains(name)) {
            let gone = "If an earlier run has removed it, leave the flag out.";
            fail!(InvalidInput, "--remove: there is no node `{unknown}`{among}. {gone} {}", suggestion(unknown, names));
        }
        Ok(())
    }
}

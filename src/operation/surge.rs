//! Extra nodes, which are made before a group rolls and deleted after it.
//!
//! One that a stopped run has left is a recorded node that the file doesn't want, and is deleted like any such.

use anyhow::Result;
use futures::future::OptionFuture;

use super::Options;
use super::applying::follow;
use super::deletion::DeletionTemplates;
use super::fleet::{Command, Fleet};
use super::kubernetes::is_stopped;
use super::planning::plan;
use super::unit::{Found, Unit};
use super::wanted::Wanted;
use crate::config::{Group, MASTERS};
use crate::kubeadm::{Installer, Observation, api_address};
use crate::runner::Phase;
use crate::schedule::{Halt, Health, Rules, Schedule, Work, node_name, split_name};
use crate::store::NodeRecord;

impl Fleet {
    fn group<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Unit> {
        self.nodes.iter().filter(move |unit| unit.node.as_ref().is_some_and(|node| node.group == name))
    }

    /// The nodes of a group whose changes would take capacity away.
    fn to_be_disrupted<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Unit> {
        let is_due = |unit: &&Unit| unit.selected && unit.skip.is_none() && unit.proposal().is_some() && !unit.recurs;
        self.group(group)
            .filter(is_due)
            .filter(|unit| unit.assessment.steps == [Work::Disrupt] && unit.assessment.health != Health::Down)
    }

    /// A lone master gets a stand-in if nodes reach the API at an address that both can serve.
    fn max_surge(&self, wanted: &Wanted, group: &Group, observed: Option<&Observation>) -> usize {
        let lone = self.lone_master().filter(|lone| is_stopped(lone) && api_address(&wanted.ledger).is_some());
        match (group.name.as_str(), lone, observed) {
            (MASTERS, Some(lone), Some(observed)) => observed.is_serving(&lone.name).into(),
            _ => group.max_surge,
        }
    }

    /// Adds those that the plans call for, each in the zone of a node that it stands in for.
    pub async fn add_extras(&mut self, command: Command<'_>, wanted: &Wanted) -> Result<()> {
        let prefix = wanted.ledger.prefix();
        let installer = self.kubernetes.as_ref().map(|unit| unit.installer.clone());
        let observed = OptionFuture::from(installer.as_deref().map(Installer::observe)).await;
        for group in &wanted.cluster.groups {
            let counts = |unit: &&Unit| {
                let is_left_in_service = unit.assessment.exists && unit.assessment.health == Health::Up
                    || observed.is_some_and(|observed| observed.is_serving(&unit.name));
                unit.is_new_extra() || unit.assessment.proposal.surge && is_left_in_service
            };
            let (there, most) =
                (self.group(&group.name).filter(counts).count(), self.max_surge(wanted, group, observed));
            let models: Vec<_> =
                self.to_be_disrupted(&group.name).take(most).skip(there).filter_map(|unit| unit.node.clone()).collect();
            let names = self.nodes.iter().map(|unit| unit.name.clone()).chain(wanted.ledger.units().into_keys());
            let indexes =
                names.filter_map(|name| Some(split_name(prefix, &name).filter(|(own, _)| *own == group.name)?.1));
            for (model, index) in models.into_iter().zip(indexes.max().map_or(0, |highest| highest + 1)..) {
                let (node, hooks) = (NodeRecord { index, surge: true, ..model }, self.hooks.clone());
                let configure = |builder| wanted.configure(builder, Some(&node)).hooks(hooks);
                let (name, placed) =
                    (node_name(prefix, &group.name, index), (node.clone(), group.node_template.clone()));
                let mut extra =
                    Unit { selected: true, ..command.unit(&wanted.record, &name, Some(placed), configure)? };
                extra.set_found(Found::Outlook);
                self.nodes.push(extra);
            }
        }
        Ok(())
    }

    /// Those whose groups don't roll after all.
    pub fn drop_idle_extras(&mut self) {
        let is_idle = |unit: &Unit| {
            unit.is_new_extra() && unit.node.iter().all(|node| self.to_be_disrupted(&node.group).count() == 0)
        };
        let idle: Vec<_> = self.nodes.iter().filter(|unit| is_idle(unit)).map(|unit| unit.name.clone()).collect();
        self.nodes.retain(|unit| !idle.contains(&unit.name));
    }

    /// Deletes those that this run has made, once `rolled` has come to its end. Says why any is left.
    pub async fn remove_extras(
        &mut self,
        command: Command<'_>,
        wanted: &Wanted,
        rolled: &Schedule,
        rules: Rules,
    ) -> Result<Option<Halt>> {
        // Whoever approved the roll has approved this.
        let options = &Options { yes: true, only: Vec::new(), ..command.options.clone() };
        let command = Command { options, phase: Phase::ConvergeDeletion, ..command };
        let templates = DeletionTemplates::of(Some(wanted.cluster.provider.clone()), options);
        let mut made: Vec<_> = self.nodes.iter_mut().filter(|unit| unit.is_new_extra() && unit.is_done()).collect();
        let names: Vec<_> = made.iter().map(|unit| unit.name.clone()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        for unit in &mut made {
            **unit = templates.unit(command, &wanted.record, &unit.name, &self.hooks).await?;
        }
        plan(command, Some(wanted), made).await?;
        let mut nodes = rolled.nodes().to_vec();
        for node in &mut nodes {
            node.steps.clear();
            let deletion = self.nodes.iter().find(|unit| unit.name == node.name && names.contains(&unit.name));
            *node = deletion.and_then(|unit| unit.as_node(&[])).unwrap_or(node.clone());
        }
        let mut schedule = Schedule::new(nodes, Rules { repairing: false, ..rules });
        follow(command, wanted, self, &mut schedule).await?;
        Ok(schedule.halt().cloned())
    }

    /// About those that are there when a run ends.
    pub fn note_on_extras(&self, wanted: &Wanted) -> Option<String> {
        let units = wanted.ledger.units();
        let left =
            units.iter().filter(|(_, unit)| unit.may_hold_resources() && unit.node().is_some_and(|node| node.surge));
        let names: Vec<_> = left.map(|(name, _)| name.as_str()).collect();
        (!names.is_empty())
            .then(|| format!("The roll's extra nodes stay until the next converge: {}.", names.join(", ")))
    }
}

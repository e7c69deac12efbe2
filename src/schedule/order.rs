//! The order of the work on nodes, and the rules that keep a cluster up meanwhile.
//!
//! A [`Schedule`] says what to do next and is told what came of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;

use super::{Class, Refusal};
use crate::config::MASTERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Create,
    /// A harmless change, or only bringing the record up to date.
    Update,
    /// The hooks that an earlier run owes, with any harmless change.
    Finish,
    Disrupt,
    Remove,
}

impl Work {
    /// `exists`: it has a machine, or for a node that is not wanted, anything left. `owes`: it has hooks to finish.
    pub fn of(wanted: bool, exists: bool, class: Option<Class>, owes: bool) -> Self {
        match class {
            _ if !wanted && exists => Self::Remove,
            _ if wanted && !exists => Self::Create,
            Some(Class::Disruptive | Class::Destructive) => Self::Disrupt,
            _ if owes => Self::Finish,
            _ => Self::Update,
        }
    }
}

/// A wanted or recorded node.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub group: String,
    pub index: u32,
    pub max_unavailable: usize,
    pub wanted: bool,
    /// It has had a machine that the cluster may count on.
    pub exists: bool,
    /// Known to be out of service without asking: its machine has vanished, or it can't be planned.
    pub down: bool,
    /// An earlier run left it unready, or the operator asked for its replacement.
    pub suspect: bool,
    pub work: Option<Work>,
    /// Its work is not approved, or can't be done in this run.
    pub held: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// There is a cloud config, a hook or a `kubernetes` section, so nodes may depend on the masters.
    pub order_matters: bool,
    /// Readiness can be asked for.
    pub probed: bool,
    /// Something has failed already.
    pub troubled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Unchanged,
    Applied,
    Skipped,
    Failed,
    NotStarted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Start these, and report each with [`Schedule::finished`].
    Start(Vec<String>),
    /// Ask these whether they are ready, and report with [`Schedule::observed`].
    Survey(Vec<String>),
    /// Wait for one that is running.
    Wait,
    Done,
}

/// Why work was left.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    Failure,
    Refused(Refusal),
    /// Nothing tells whether the master that this run disrupted is back.
    OneMasterPerRun,
    /// Nodes are removed only once those that take over their load are there.
    CreationPending,
}

#[derive(Clone, Debug)]
enum Stage {
    Finish,
    Create,
    Update,
    /// A group's disruptive changes, and the removal of those of its nodes that are out of service anyway.
    Roll(String),
    Remove(String),
}

#[derive(Default)]
pub struct Schedule {
    nodes: Vec<Node>,
    rules: Rules,
    stages: VecDeque<Stage>,
    running: BTreeSet<String>,
    /// The unready nodes of the rolling group, as of the last survey; `None` once that is out of date.
    unready: Option<BTreeSet<String>>,
    master_disrupted: bool,
    master_failed: bool,
    halt: Option<Halt>,
}

impl Schedule {
    /// Groups roll in the order in which `nodes` first has them, after the masters.
    pub fn new(mut nodes: Vec<Node>, rules: Rules) -> Self {
        let mut ranks = BTreeMap::from([(MASTERS.to_owned(), 0)]);
        for node in &nodes {
            let next = ranks.len();
            ranks.entry(node.group.clone()).or_insert(next);
        }
        nodes.sort_by_key(|node| (ranks[&node.group], node.index));
        let mut groups: Vec<_> = nodes.iter().map(|node| node.group.clone()).collect();
        groups.dedup();
        let rolls = groups.iter().cloned().map(Stage::Roll);
        // Masters go last, since draining a worker needs them.
        let removals = groups.iter().rev().cloned().map(Stage::Remove);
        let stages = [Stage::Finish, Stage::Create, Stage::Update].into_iter().chain(rolls).chain(removals).collect();
        Self { nodes, rules, stages, ..Self::default() }
    }

    pub fn next_step(&mut self) -> Next {
        while let Some(stage) = self.stages.front().cloned() {
            match self.step_within(&stage) {
                Next::Start(names) if !names.is_empty() => {
                    self.running.extend(names.iter().cloned());
                    return Next::Start(names);
                }
                Next::Survey(names) => return Next::Survey(names),
                _ if !self.running.is_empty() => return Next::Wait,
                _ => (_, self.unready) = (self.stages.pop_front(), None),
            }
        }
        if self.running.is_empty() { Next::Done } else { Next::Wait }
    }

    pub fn observed(&mut self, unready: impl IntoIterator<Item = String>) {
        self.unready = Some(unready.into_iter().collect());
    }

    /// Starts nothing more.
    pub fn stop(&mut self, why: Halt) {
        if self.halt.as_ref().is_none_or(|earlier| *earlier == Halt::CreationPending) {
            self.halt = Some(why);
        }
        self.stages.clear();
    }

    pub fn finished(&mut self, name: &str, outcome: Outcome) {
        self.running.remove(name);
        self.unready = None;
        let Some(node) = self.nodes.iter_mut().find(|node| node.name == name) else { return };
        if matches!(outcome, Outcome::Applied | Outcome::Unchanged) {
            if node.work != Some(Work::Update) {
                (node.exists, node.down) = (node.wanted, false);
            }
            node.work = None;
            return;
        }
        node.held = true;
        self.master_failed |= node.group == MASTERS && node.work != Some(Work::Update);
        if outcome != Outcome::Skipped {
            self.rules.troubled = true;
            if matches!(node.work, Some(Work::Disrupt | Work::Remove)) {
                self.stop(Halt::Failure);
            }
        }
    }

    pub fn halt(&self) -> Option<&Halt> {
        self.halt.as_ref()
    }

    fn step_within(&mut self, stage: &Stage) -> Next {
        let names = |nodes: Vec<&Node>| Next::Start(nodes.into_iter().map(|node| node.name.clone()).collect());
        match stage {
            Stage::Finish => names(self.pending(Work::Finish).collect()),
            Stage::Create => names(self.creations()),
            Stage::Update => names(self.pending(Work::Update).collect()),
            Stage::Roll(group) => self.roll(group, false),
            Stage::Remove(group) => self.roll(group, true),
        }
    }

    fn pending(&self, work: Work) -> impl Iterator<Item = &Node> {
        self.nodes
            .iter()
            .filter(move |node| node.work == Some(work) && !node.held && !self.running.contains(&node.name))
    }

    /// Masters one at a time, and workers once there is a master to join.
    fn creations(&self) -> Vec<&Node> {
        if !self.rules.order_matters {
            return self.pending(Work::Create).collect();
        }
        let masters = || self.nodes.iter().filter(|node| node.group == MASTERS);
        let has_master = masters().any(|node| node.exists && !node.down && node.work != Some(Work::Finish));
        let masters_wait = self.master_failed || masters().any(|node| self.running.contains(&node.name));
        // A master that is held back may be the founder, so none may overtake it.
        let next_master =
            masters().find(|node| node.work == Some(Work::Create)).filter(|node| !node.held && !masters_wait);
        let workers = self.pending(Work::Create).filter(|node| node.group != MASTERS && has_master);
        next_master.into_iter().chain(workers).collect()
    }

    fn roll(&mut self, group: &str, removing: bool) -> Next {
        let creation_pending = self.nodes.iter().any(|node| node.work == Some(Work::Create));
        if creation_pending && self.halt.is_none() && self.pending(Work::Remove).next().is_some() {
            self.halt = Some(Halt::CreationPending);
        }
        let removals = self.pending(Work::Remove).filter(|_| !creation_pending);
        let mut waiting: Vec<_> = self.pending(Work::Disrupt).filter(|_| !removing).chain(removals).collect();
        // After a failure, only what is known to be broken is touched.
        waiting.retain(|node| node.group == group && (!self.rules.troubled || node.down || node.suspect));
        if waiting.is_empty() || !removing && waiting.iter().all(|node| !node.wanted) {
            return Next::Wait;
        }
        let members = || {
            self.nodes.iter().filter(|node| node.group == group && node.exists && !self.running.contains(&node.name))
        };
        if self.rules.probed && self.unready.is_none() {
            return Next::Survey(members().filter(|node| !node.down).map(|node| node.name.clone()).collect());
        }
        let is_unready =
            |node: &Node| node.down || self.unready.as_ref().is_some_and(|unready| unready.contains(&node.name));
        let is_serving = |node: &Node| node.exists && !is_unready(node);
        waiting.retain(|node| removing || node.wanted || !is_serving(node));
        let rank = |node: &&&Node| (is_serving(node), !node.wanted, Reverse(if node.wanted { 0 } else { node.index }));
        let Some(node) = waiting.iter().min_by_key(rank) else { return Next::Wait };
        let unready: Vec<_> = members().filter(|other| other.name != node.name && is_unready(other)).collect();
        match self.admit(node, is_serving(node), &unready) {
            Ok(true) => {
                let (name, counts) = (node.name.clone(), group == MASTERS && node.exists);
                self.master_disrupted |= counts;
                Next::Start(vec![name])
            }
            Ok(false) => Next::Wait,
            Err(halt) => {
                self.stop(halt);
                Next::Wait
            }
        }
    }

    /// Whether `node` may go now, must wait for a running one, or must be left. `unready` are the others of its group.
    fn admit(&self, node: &Node, serving: bool, unready: &[&Node]) -> Result<bool, Halt> {
        let names = |nodes: &[&Node]| nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        let running = self.running.len();
        if node.group != MASTERS {
            let limit = node.max_unavailable;
            return match (serving, running) {
                (false, _) => Ok(node.down || running < limit),
                (true, 0) if unready.len() >= limit => Err(Halt::Refused(Refusal::TooManyUnavailable {
                    node: node.name.clone(),
                    unready: names(unready),
                    limit,
                })),
                (true, _) => Ok(running + unready.len() < limit),
            };
        }
        // An unready master may be replaced whatever the others do, but not removed: if the API is down, all look unready.
        let needed = |other: &&&Node| serving || node.exists && !node.wanted && other.wanted;
        let blocking: Vec<&Node> = unready.iter().filter(needed).copied().collect();
        if running > 0 {
            Ok(false)
        } else if !blocking.is_empty() {
            Err(Halt::Refused(Refusal::MastersNotReady { node: node.name.clone(), unready: names(&blocking) }))
        } else if serving && self.master_disrupted && !self.rules.probed {
            Err(Halt::OneMasterPerRun)
        } else {
            Ok(true)
        }
    }
}

//! The order of the work on nodes.
//!
//! A [`Schedule`] says what to do next and is told what came of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;

use super::admission::Roll;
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
    /// An earlier change to it failed, or it has not been seen ready since.
    pub doubtful: bool,
    /// The operator has asked for its replacement.
    pub named: bool,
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
    /// Named nodes are being replaced without hooks, as when the API is down. No other is disrupted or removed.
    pub repairing: bool,
    /// How many applies can run. A roll starts no more, since what has been started can't be called back.
    pub at_once: Option<usize>,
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
    /// Nothing tells whether the master that this run has made or disrupted is up.
    OneMasterPerRun,
    /// Nodes are removed only once those that take over their load are there.
    CreationPending,
    /// Only the named nodes are touched in a repair.
    Repairing,
}

#[derive(Clone, Debug)]
enum Stage {
    Finish,
    Create,
    Update,
    Roll(String, Part),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    /// The changes to broken nodes, ahead of the new nodes that need them.
    Broken,
    /// The disruptive changes, and the removal of nodes that are out of service anyway.
    Changes,
    Removals,
}

#[derive(Default)]
pub struct Schedule {
    nodes: Vec<Node>,
    rules: Rules,
    stages: VecDeque<Stage>,
    running: BTreeSet<String>,
    /// The unready nodes of the rolling group, as of the last survey; `None` once that is out of date.
    unready: Option<BTreeSet<String>>,
    master_changed: bool,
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
        let mut stages = VecDeque::from([Stage::Finish]);
        stages.extend(rules.order_matters.then(|| Stage::Roll(MASTERS.to_owned(), Part::Broken)));
        stages.extend([Stage::Create, Stage::Update]);
        stages.extend(groups.iter().map(|group| Stage::Roll(group.clone(), Part::Changes)));
        // Masters go last, since draining a worker needs them.
        stages.extend(groups.iter().rev().map(|group| Stage::Roll(group.clone(), Part::Removals)));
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
        self.halt = Some(why);
        self.stages.clear();
    }

    pub fn finished(&mut self, name: &str, outcome: Outcome) {
        self.running.remove(name);
        self.unready = None;
        let Some(node) = self.nodes.iter_mut().find(|node| node.name == name) else { return };
        if matches!(outcome, Outcome::Applied | Outcome::Unchanged) {
            if node.work != Some(Work::Update) {
                (node.exists, node.down, node.doubtful) = (node.wanted, false, false);
            }
            self.master_changed |= node.group == MASTERS && node.work == Some(Work::Create);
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
            Stage::Roll(group, part) => self.roll(group, *part),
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
        let awaits_mending = |node: &Node| {
            node.down || node.work == Some(Work::Finish) || node.doubtful && node.work == Some(Work::Disrupt)
        };
        let has_master = masters().any(|node| node.exists && !awaits_mending(node));
        let masters_wait =
            self.master_failed || masters().any(|node| self.running.contains(&node.name) || node.exists && !has_master);
        // A master that is held back may be the founder, so none may overtake it.
        let next_master =
            masters().find(|node| node.work == Some(Work::Create)).filter(|node| !node.held && !masters_wait);
        let workers = self.pending(Work::Create).filter(|node| node.group != MASTERS && has_master);
        next_master.into_iter().chain(workers).collect()
    }

    fn roll(&mut self, group: &str, part: Part) -> Next {
        let (waiting, held_back) = self.waiting(group, part);
        let members = || {
            self.nodes.iter().filter(|node| node.group == group && node.exists && !self.running.contains(&node.name))
        };
        if waiting.iter().all(|node| part == Part::Changes && !node.wanted) {
            self.halt = self.halt.take().or(held_back);
            return Next::Wait;
        }
        if self.rules.probed && self.unready.is_none() {
            return Next::Survey(members().filter(|node| !node.down).map(|node| node.name.clone()).collect());
        }
        let (rules, master_changed) = (self.rules, self.master_changed);
        let roll = Roll {
            rules,
            master_changed,
            members: members().collect(),
            running: self.running.len(),
            unready: self.unready.as_ref(),
        };
        let is_due = |node: &&Node| part == Part::Removals || node.wanted || !roll.is_serving(node);
        let Some(node) = roll.first(&waiting.into_iter().filter(is_due).collect::<Vec<_>>()) else { return Next::Wait };
        match roll.admit(node) {
            Ok(true) => {
                let name = node.name.clone();
                self.master_changed |= group == MASTERS && node.exists;
                Next::Start(vec![name])
            }
            Ok(false) => Next::Wait,
            // Its turn comes again, when the others have had theirs.
            Err(_) if part == Part::Broken => Next::Wait,
            Err(halt) => {
                self.stop(halt);
                Next::Wait
            }
        }
    }

    /// The nodes that this part of a roll may take, and why it leaves any other.
    fn waiting(&self, group: &str, part: Part) -> (Vec<&Node>, Option<Halt>) {
        let is_broken = |node: &Node| node.down || node.doubtful || node.named;
        let changes =
            self.pending(Work::Disrupt).filter(|node| part == Part::Changes || part == Part::Broken && is_broken(node));
        let removals = self.pending(Work::Remove).filter(|_| part != Part::Broken);
        let creation_pending = self.nodes.iter().any(|node| node.work == Some(Work::Create));
        let obstacle = |node: &Node| match self.rules {
            Rules { repairing: true, .. } if !node.named => Some(Halt::Repairing),
            Rules { troubled: true, .. } if !is_broken(node) => Some(Halt::Failure),
            _ if !node.wanted && creation_pending => Some(Halt::CreationPending),
            _ => None,
        };
        let own =
            changes.chain(removals).filter(|node| node.group == group && (part != Part::Broken || creation_pending));
        let (free, held): (Vec<_>, Vec<_>) = own.partition(|node| obstacle(node).is_none());
        (free, held.into_iter().find_map(obstacle))
    }
}

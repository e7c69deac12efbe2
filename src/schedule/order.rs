//! The order of the work on nodes.
//!
//! A [`Schedule`] says what to do next and is told what came of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;

use super::admission::Roll;
use super::survey::Survey;
use super::{Health, Refusal, Work};
use crate::config::MASTERS;

/// A wanted or recorded node.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub group: String,
    pub index: u32,
    pub max_unavailable: usize,
    pub wanted: bool,
    /// An extra node, which lets one more of its group be out of service.
    pub surge: bool,
    /// It has had a machine that the cluster may count on.
    pub exists: bool,
    pub health: Health,
    /// Its change is to its kubelet alone.
    pub keeps_running: bool,
    /// The operator has asked for its replacement.
    pub named: bool,
    /// What is left to do to it in this run, in order.
    pub steps: VecDeque<Work>,
    /// Its work is not approved, or can't be done in this run.
    pub held: bool,
}

impl Node {
    fn work(&self) -> Option<Work> {
        self.steps.front().copied()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// There is a cloud config, a hook or a `kubernetes` section, so nodes may depend on the masters.
    pub order_matters: bool,
    /// The new nodes themselves wait for the masters, and take turns at joining, so all are made at once.
    pub joins_in_order: bool,
    /// There is no cluster yet, so pending hooks may have to wait for a master that is still to be made.
    pub is_founding: bool,
    /// Readiness can be asked for.
    pub probed: bool,
    /// Something has failed already.
    pub after_failure: bool,
    /// Named nodes are being replaced without hooks, as when the API is down. No other is disrupted or removed.
    pub repairing: bool,
    /// How many applies can run. A roll starts no more, since what has been started can't be called back.
    pub at_once: Option<usize>,
}

impl Rules {
    fn finishes_with_creations(self) -> bool {
        self.is_founding && self.joins_in_order
    }
}

/// What became of a unit in a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It had nothing to apply.
    Unchanged,
    /// Its changes were applied.
    Applied,
    /// Its changes were left for a later run.
    Skipped,
    /// Its plan, its apply or one of its hooks failed.
    Failed,
    /// The command ended before it reached this unit.
    NotStarted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Start these steps, and report each with [`Schedule::finished`].
    Start(Vec<(String, Work)>),
    /// Ask these whether they are ready, and report with [`Schedule::observed`].
    Survey(Vec<String>),
    /// Wait for one that is running.
    Wait,
    Done,
}

impl Next {
    fn start<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self::Start(nodes.into_iter().filter_map(|node| Some((node.name.clone(), node.work()?))).collect())
    }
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
    /// A group rolls only once its extra nodes are there.
    SurgePending,
    /// Only the named nodes are touched in a repair.
    Repairing,
}

impl Halt {
    pub fn explanation(&self, skips_hooks: bool) -> String {
        let text = match self {
            Self::Refused(refusal) => return refusal.to_string(),
            Self::OneMasterPerRun if skips_hooks => {
                "With --skip-hooks nothing checks readiness, so a run changes at most one master. Run the command again \
                 once that master is healthy."
            }
            Self::OneMasterPerRun => {
                "No readiness check is configured, so a run disrupts at most one master, and none after adding or \
                 starting one. Run the command again once the masters are healthy, or set `hooks.ready` or `kubernetes` \
                 to roll in one go."
            }
            Self::CreationPending => "No node is removed until the new ones are there.",
            Self::SurgePending => "No node is taken out of service until its group's extra nodes are there.",
            Self::Repairing => "With --replace and --skip-hooks, no other node is disrupted or removed.",
            Self::Failure => "After a failure or a stop, no further node is disrupted or removed.",
        };
        text.to_owned()
    }
}

#[derive(Clone, Debug)]
enum Stage {
    All(Work),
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
    /// Of the rolling group.
    survey: Survey,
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
        let mut stages = VecDeque::from([Stage::All(Work::Start)]);
        stages.extend((!rules.finishes_with_creations()).then_some(Stage::All(Work::Finish)));
        stages.extend(rules.order_matters.then(|| Stage::Roll(MASTERS.to_owned(), Part::Broken)));
        stages.extend([Stage::All(Work::Create), Stage::All(Work::Update)]);
        stages.extend(groups.iter().map(|group| Stage::Roll(group.clone(), Part::Changes)));
        // Masters go last, since draining a worker needs them.
        stages.extend(groups.iter().rev().map(|group| Stage::Roll(group.clone(), Part::Removals)));
        Self { nodes, rules, stages, ..Self::default() }
    }

    pub fn next_step(&mut self) -> Next {
        while let Some(stage) = self.stages.front().cloned() {
            match self.step_within(&stage) {
                Next::Start(steps) if !steps.is_empty() => {
                    self.running.extend(steps.iter().map(|(name, _)| name.clone()));
                    return Next::Start(steps);
                }
                Next::Survey(names) => return Next::Survey(names),
                _ if !self.running.is_empty() => return Next::Wait,
                _ => (_, self.survey) = (self.stages.pop_front(), Survey::default()),
            }
        }
        if self.running.is_empty() { Next::Done } else { Next::Wait }
    }

    pub fn observed(&mut self, node: String, is_ready: bool) {
        self.survey.note(node, is_ready);
    }

    /// Starts nothing more.
    pub fn stop(&mut self, why: Halt) {
        self.halt = Some(why);
        self.stages.clear();
    }

    /// Of the step that was last started for this node.
    pub fn finished(&mut self, name: &str, outcome: Outcome) {
        self.running.remove(name);
        self.survey.next_round();
        let Some(node) = self.nodes.iter_mut().find(|node| node.name == name) else { return };
        let Some(work) = node.work() else { return };
        let is_master = node.group == MASTERS;
        if matches!(outcome, Outcome::Applied | Outcome::Unchanged) {
            match work {
                Work::Update => {}
                Work::Start => node.health = Health::Doubtful,
                _ => (node.exists, node.health) = (node.wanted, Health::Up),
            }
            if work == Work::Disrupt && self.rules.probed {
                self.survey.note(name.to_owned(), true);
            }
            self.master_changed |= is_master && matches!(work, Work::Create | Work::Start);
            node.steps.pop_front();
            return;
        }
        node.held = true;
        self.master_failed |= is_master && work != Work::Update;
        if work == Work::Create && outcome == Outcome::Failed {
            // It may have joined all the same.
            (node.exists, node.health) = (true, Health::Unknown);
        }
        if outcome != Outcome::Skipped {
            self.rules.after_failure = true;
            if matches!(work, Work::Disrupt | Work::Remove) {
                self.stop(Halt::Failure);
            }
        }
    }

    /// Whether a master is being changed, or is still to be.
    pub fn has_work_for_masters(&self) -> bool {
        self.nodes
            .iter()
            .any(|node| node.group == MASTERS && !node.held && node.work().is_some_and(|work| work != Work::Update))
    }

    /// The nodes as they are now.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn halt(&self) -> Option<&Halt> {
        self.halt.as_ref()
    }

    fn step_within(&mut self, stage: &Stage) -> Next {
        match stage {
            Stage::All(Work::Create) => Next::start(self.creations()),
            Stage::All(work) => Next::start(self.pending(*work)),
            Stage::Roll(group, part) => self.roll(group, *part),
        }
    }

    fn pending(&self, work: Work) -> impl Iterator<Item = &Node> {
        self.nodes
            .iter()
            .filter(move |node| node.work() == Some(work) && !node.held && !self.running.contains(&node.name))
    }

    /// Masters one at a time, and workers once there is a master to join.
    fn creations(&self) -> Vec<&Node> {
        if self.rules.finishes_with_creations() {
            let mut due: Vec<_> = self.pending(Work::Finish).chain(self.pending(Work::Create)).collect();
            due.sort_by_key(|node| node.group != MASTERS);
            return due;
        }
        if !self.rules.order_matters || self.rules.joins_in_order {
            return self.pending(Work::Create).collect();
        }
        let masters = || self.nodes.iter().filter(|node| node.group == MASTERS);
        let needs_repair = |node: &Node| match node.health {
            Health::Down | Health::Unknown => true,
            Health::Doubtful => matches!(node.work(), Some(Work::Finish | Work::Disrupt)),
            Health::Up => node.work() == Some(Work::Finish),
        };
        let has_master = masters().any(|node| node.exists && !needs_repair(node));
        let masters_wait =
            self.master_failed || masters().any(|node| self.running.contains(&node.name) || node.exists && !has_master);
        // A master that is held back may be the founder, so none may overtake it.
        let next_master =
            masters().find(|node| node.work() == Some(Work::Create)).filter(|node| !node.held && !masters_wait);
        let workers = self.pending(Work::Create).filter(|node| node.group != MASTERS && has_master);
        next_master.into_iter().chain(workers).collect()
    }

    fn roll(&mut self, group: &str, part: Part) -> Next {
        let (waiting, held_back) = self.waiting(group, part);
        if waiting.iter().all(|node| part == Part::Changes && !node.wanted) {
            // The extra nodes are made after this part.
            self.halt = self.halt.take().or(held_back.filter(|why| part != Part::Broken || *why != Halt::SurgePending));
            return Next::Wait;
        }
        let is_member = |node: &&Node| node.group == group && node.exists && !self.running.contains(&node.name);
        let members: Vec<_> = self.nodes.iter().filter(is_member).collect();
        if self.rules.probed {
            let reachable = members.iter().filter(|node| matches!(node.health, Health::Up | Health::Doubtful));
            let due = self.survey.due(reachable.map(|node| &node.name), group == MASTERS);
            if !due.is_empty() {
                return Next::Survey(due);
            }
        }
        let (rules, master_changed, survey) = (self.rules, self.master_changed, &self.survey);
        let roll = Roll { rules, master_changed, members, running: self.running.len(), survey };
        // A removal that is refused now must not hold up the repair of those that stay.
        let goes_early = |node: &Node| !roll.may_be_serving(node) && roll.admit(node).is_ok();
        let is_due = |node: &&Node| part == Part::Removals || node.wanted || goes_early(node);
        let due: Vec<_> = self.waiting(group, part).0.into_iter().filter(is_due).collect();
        let Some(node) = roll.first(&due) else { return Next::Wait };
        let verdict = roll.admit(node);
        let rests_on = |member: &&&Node| verdict.is_err() || verdict == Ok(true) && member.name == node.name;
        let doubted = roll.members.iter().filter(rests_on).map(|member| member.name.clone());
        let ask_again: Vec<_> = doubted.filter(|name| survey.was_unready_earlier(name)).collect();
        match verdict {
            _ if !ask_again.is_empty() => Next::Survey(ask_again),
            Ok(true) => {
                let (next, is_master) = (Next::start([node]), group == MASTERS && node.exists);
                self.master_changed |= is_master;
                next
            }
            Ok(false) => Next::Wait,
            // It is tried again after the others.
            Err(_) if part == Part::Broken => Next::Wait,
            Err(halt) => {
                self.stop(halt);
                Next::Wait
            }
        }
    }

    /// The nodes that this part of a roll may take, and why it leaves any other.
    fn waiting(&self, group: &str, part: Part) -> (Vec<&Node>, Option<Halt>) {
        let is_broken = |node: &Node| node.health != Health::Up || node.named;
        let changes =
            self.pending(Work::Disrupt).filter(|node| part == Part::Changes || part == Part::Broken && is_broken(node));
        let removals = self.pending(Work::Remove).filter(|_| part != Part::Broken);
        let creation_pending = self.nodes.iter().any(|node| node.work() == Some(Work::Create));
        let awaits_surge =
            self.nodes.iter().any(|node| node.surge && node.group == group && node.work() == Some(Work::Create));
        let obstacle = |node: &Node| match self.rules {
            Rules { repairing: true, .. } if !node.named => Some(Halt::Repairing),
            Rules { after_failure: true, .. } if !is_broken(node) => Some(Halt::Failure),
            _ if !node.wanted && creation_pending => Some(Halt::CreationPending),
            _ if awaits_surge && node.health != Health::Down => Some(Halt::SurgePending),
            _ => None,
        };
        let own =
            changes.chain(removals).filter(|node| node.group == group && (part != Part::Broken || creation_pending));
        let (free, held): (Vec<_>, Vec<_>) = own.partition(|node| obstacle(node).is_none());
        (free, held.into_iter().find_map(obstacle))
    }
}

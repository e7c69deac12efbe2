//! The rules that keep a cluster up while one of its groups rolls.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Halt, Node, Refusal, Rules};
use crate::config::MASTERS;

/// A rolling group at one moment.
pub(super) struct Roll<'a> {
    pub rules: Rules,
    /// Its existing nodes, less those that are being changed now.
    pub members: Vec<&'a Node>,
    pub running: usize,
    /// By the last survey; `None` if nobody can be asked.
    pub unready: Option<&'a BTreeSet<String>>,
    /// This run has made or disrupted a master.
    pub master_changed: bool,
}

impl<'a> Roll<'a> {
    /// Whether the others must do without it. Where nobody can be asked, doubt is enough.
    fn is_out(&self, node: &Node) -> bool {
        node.down || self.unready.map_or(node.doubtful, |unready| unready.contains(&node.name))
    }

    /// Whether changing it could take something away. For a master, doubt is not enough to say no.
    pub fn is_serving(&self, node: &Node) -> bool {
        let may_count = node.group == MASTERS && self.unready.is_none() && !node.down;
        node.exists && (may_count || !self.is_out(node))
    }

    /// What is out of service anyway goes first, then what the operator named; removals go last, highest index first.
    pub fn first(&self, waiting: &[&'a Node]) -> Option<&'a Node> {
        let removal = |node: &Node| (!node.wanted).then_some(Reverse(node.index));
        waiting
            .iter()
            .copied()
            .min_by_key(|node| (self.is_serving(node), !self.is_out(node), !node.named, !node.doubtful, removal(node)))
    }

    /// Whether `node` may go now, must wait for a running one, or must be left.
    pub fn admit(&self, node: &Node) -> Result<bool, Halt> {
        let out = self.members.iter().copied().filter(|other| other.name != node.name && self.is_out(other));
        match node.group.as_str() {
            _ if self.rules.at_once.is_some_and(|most| self.running >= most) => Ok(false),
            MASTERS => self.admit_master(node, out.collect()),
            _ => self.admit_worker(node, out.collect()),
        }
    }

    fn admit_worker(&self, node: &Node, out: Vec<&Node>) -> Result<bool, Halt> {
        let limit = node.max_unavailable;
        match self.running {
            running if !self.is_serving(node) || self.rules.repairing => Ok(node.down || running < limit),
            0 if out.len() >= limit => {
                Err(Halt::Refused(Refusal::TooManyUnavailable { node: node.name.clone(), unready: names(&out), limit }))
            }
            running => Ok(running + out.len() < limit),
        }
    }

    fn admit_master(&self, node: &Node, mut out: Vec<&Node>) -> Result<bool, Halt> {
        let serving = self.is_serving(node);
        // An unready master may be replaced whatever the others do, but not removed: if the API is down, all look unready.
        out.retain(|other| serving && !self.rules.repairing || node.exists && !node.wanted && other.wanted);
        if self.running > 0 {
            Ok(false)
        } else if !out.is_empty() {
            Err(Halt::Refused(Refusal::MastersNotReady { node: node.name.clone(), unready: names(&out) }))
        } else if serving && self.master_changed && !self.rules.probed {
            Err(Halt::OneMasterPerRun)
        } else {
            Ok(true)
        }
    }
}

fn names(nodes: &[&Node]) -> Vec<String> {
    nodes.iter().map(|node| node.name.clone()).collect()
}

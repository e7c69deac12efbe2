//! The rules that keep a cluster up while one of its groups rolls.

use std::cmp::Reverse;

use super::survey::Survey;
use super::{Halt, Health, Node, Refusal, Rules};
use crate::config::MASTERS;

/// A rolling group at one moment.
pub(super) struct Roll<'a> {
    pub rules: Rules,
    /// Its existing nodes, less those that are being changed now.
    pub members: Vec<&'a Node>,
    pub running: usize,
    pub survey: &'a Survey,
    /// This run has made, started or disrupted a master.
    pub master_changed: bool,
}

impl<'a> Roll<'a> {
    /// Whether the others must do without it. Where nobody can be asked, doubt is enough, except in a repair.
    fn is_out(&self, node: &Node) -> bool {
        match node.health {
            Health::Down => true,
            _ if self.rules.repairing => false,
            Health::Unknown => true,
            Health::Doubtful => self.survey.is_ready(&node.name) != Some(true),
            Health::Up => self.survey.is_ready(&node.name) == Some(false),
        }
    }

    /// Whether changing it could take something away. Doubt is not enough to say no.
    pub fn may_be_serving(&self, node: &Node) -> bool {
        let is_unready = self.survey.is_ready(&node.name) == Some(false) && !self.probes_may_mislead(node);
        node.exists && node.health != Health::Down && !is_unready
    }

    /// When the API is down all masters look unready, the sound ones too.
    fn probes_may_mislead(&self, node: &Node) -> bool {
        let mut others = self.others(node).peekable();
        node.group == MASTERS
            && node.health == Health::Up
            && others.peek().is_some()
            && others.all(|one| self.is_out(one))
    }

    fn others(&self, node: &Node) -> impl Iterator<Item = &'a Node> {
        self.members.iter().copied().filter(move |other| other.name != node.name)
    }

    /// What is out of service anyway goes first, then what the operator named; removals go last, highest index first.
    pub fn first(&self, waiting: &[&'a Node]) -> Option<&'a Node> {
        let removal = |node: &Node| (!node.wanted).then_some(Reverse(node.index));
        let rank = |node: &Node| {
            (self.may_be_serving(node), !self.is_out(node), !node.named, node.health == Health::Up, removal(node))
        };
        waiting.iter().copied().min_by_key(|node| rank(node))
    }

    /// Whether `node` may go now, must wait for a running one, or must be left.
    pub fn admit(&self, node: &Node) -> Result<bool, Halt> {
        match node.group.as_str() {
            _ if self.rules.at_once.is_some_and(|most| self.running >= most) => Ok(false),
            MASTERS => self.admit_master(node),
            _ => self.admit_worker(node),
        }
    }

    fn admit_worker(&self, node: &Node) -> Result<bool, Halt> {
        let extras = self.others(node).filter(|other| other.surge && !self.is_out(other)).count();
        // With a maxUnavailable of 0, a node that is not wanted or not serving must still be able to go.
        let is_needed = node.wanted && self.may_be_serving(node);
        let limit = (node.max_unavailable + extras).max(usize::from(!is_needed));
        // Nodes whose changes failed together must not keep each other from another try.
        let shares_doubt = |other: &Node| self.is_out(node) && other.health == Health::Doubtful;
        let out: Vec<_> =
            self.others(node).filter(|other| self.is_out(other) && !shares_doubt(other) && !other.surge).collect();
        match self.running {
            _ if node.surge && out.len() <= node.max_unavailable + extras => Ok(true),
            running if !self.may_be_serving(node) => Ok(node.health == Health::Down || running < limit),
            0 if out.len() >= limit => Err(Halt::Refused(Refusal::TooManyUnavailable {
                node: node.name.clone(),
                unready: names(&out),
                limit: node.max_unavailable,
            })),
            running => Ok(running + out.len() < limit),
        }
    }

    fn admit_master(&self, node: &Node) -> Result<bool, Halt> {
        let needed: Vec<_> = self.others(node).filter(|other| self.is_out(other) && self.needs(node, other)).collect();
        if self.running > 0 {
            Ok(false)
        } else if !needed.is_empty() {
            Err(Halt::Refused(Refusal::MastersNotReady { node: node.name.clone(), unready: names(&needed) }))
        } else if self.may_be_serving(node) && self.master_changed && !self.rules.probed {
            Err(Halt::OneMasterPerRun)
        } else {
            Ok(true)
        }
    }

    /// Whether `master` may go only while `other` is up. One that is out may be replaced whatever the others do, but
    /// is removed only while all that stay are up.
    fn needs(&self, master: &Node, other: &Node) -> bool {
        // Else a master that is off and one that is in doubt would each wait for the other for ever.
        let is_mere_doubt = master.health == Health::Down && other.health == Health::Doubtful && !self.rules.probed;
        self.may_be_serving(master) || master.exists && !master.wanted && other.wanted && !is_mere_doubt
    }
}

fn names(nodes: &[&Node]) -> Vec<String> {
    nodes.iter().map(|node| node.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the first of `group` may go. A letter is a node's health, which `+` or `-` follows if it was probed, and
    /// `x` if it is to be removed; `e` marks an extra node.
    fn verdict(name: &str, group: &str, flags: &str) -> &'static str {
        let mut survey = Survey::default();
        let node = |(index, word): (usize, &str)| {
            let health = match &word[..1] {
                "u" => Health::Up,
                "d" => Health::Doubtful,
                "?" => Health::Unknown,
                _ => Health::Down,
            };
            word.contains(['+', '-']).then(|| survey.note(index.to_string(), word.contains('+')));
            let (name, group, wanted) = (index.to_string(), name.to_owned(), !word.contains('x'));
            let max_unavailable = if flags.contains("two") { 2 } else { usize::from(!flags.contains("zero")) };
            Node {
                name,
                group,
                health,
                wanted,
                surge: word.contains('e'),
                exists: true,
                max_unavailable,
                ..Node::default()
            }
        };
        let nodes: Vec<_> = group.split_whitespace().enumerate().map(node).collect();
        let rules =
            Rules { probed: group.contains(['+', '-']), repairing: flags.contains("repair"), ..Rules::default() };
        let (running, master_changed) = (flags.contains("busy").into(), flags.contains("second"));
        match (Roll { rules, members: nodes.iter().collect(), running, survey: &survey, master_changed })
            .admit(&nodes[0])
        {
            Ok(true) => "go",
            Ok(false) => "wait",
            Err(Halt::Refused(_)) => "refuse",
            Err(_) => "halt",
        }
    }

    #[test]
    fn a_master_that_may_be_serving_goes_only_while_all_others_are_up() {
        for (group, flags, expected) in [
            ("u u u", "", "go"),
            ("u u u", "busy", "wait"),
            ("u u u", "second", "halt"),
            ("u+ u+ u+", "second", "go"),
            ("u u 0", "", "refuse"),
            ("u u d", "", "refuse"),
            ("u u ?", "", "refuse"),
            ("d u d", "", "refuse"),
            ("d u u", "", "go"),
            ("u+ u+ u-", "", "refuse"),
            ("u+ u+ d+", "", "go"),
            ("u- u+ u-", "", "go"),
            ("u- u- u-", "", "refuse"),
            ("u- u- 0", "", "refuse"),
            ("d- u- u-", "", "go"),
            ("u-", "", "go"),
            ("0 0 0", "second", "go"),
            ("0x u 0", "", "refuse"),
            ("0x u 0x", "", "go"),
            ("0x u d", "", "go"),
            ("0x u+ d-", "", "refuse"),
            ("u d ?", "repair", "go"),
            ("u u 0", "repair", "refuse"),
            ("0 u 0", "repair", "go"),
        ] {
            assert_eq!(verdict(MASTERS, group, flags), expected, "{group}; {flags}");
        }
    }

    #[test]
    fn a_worker_that_may_be_serving_goes_only_within_max_unavailable() {
        for (group, flags, expected) in [
            ("u u u", "", "go"),
            ("u u u", "busy", "wait"),
            ("u u u", "two busy", "go"),
            ("u u 0", "", "refuse"),
            ("u u 0", "two", "go"),
            ("u u 0", "two busy", "wait"),
            ("u u d", "", "refuse"),
            ("d u d", "", "go"),
            ("d u 0", "", "refuse"),
            ("u+ u+ u-", "", "refuse"),
            ("u- u- u-", "", "go"),
            ("u- u- u-", "busy", "wait"),
            ("0 0 0", "busy", "go"),
            ("u d d", "repair", "go"),
            ("u u 0", "repair", "refuse"),
            ("u u", "zero", "refuse"),
            ("u u ue", "zero", "go"),
            ("u u ue", "zero busy", "wait"),
            ("u u 0e", "zero", "refuse"),
            ("u u ue", "busy", "go"),
            ("u 0 ue", "zero", "refuse"),
            ("ux u", "zero", "go"),
            ("0 u", "zero", "go"),
            ("uex u u", "zero", "go"),
            ("uex u 0", "zero", "refuse"),
        ] {
            assert_eq!(verdict("worker", group, flags), expected, "{group}; {flags}");
        }
    }
}

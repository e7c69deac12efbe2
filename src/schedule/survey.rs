//! Which nodes of a rolling group to ask whether they are ready, and what they last said.

use std::collections::BTreeMap;

/// How many workers are asked again after each node, the longest ago first. Asking all would take the square of the
/// group's size.
const WORKERS_ASKED_AGAIN: usize = 3;

#[derive(Default)]
pub(super) struct Survey {
    answers: BTreeMap<String, Answer>,
    /// Counts the nodes that have finished.
    round: u64,
    sampled_round: Option<u64>,
}

#[derive(Clone, Copy)]
struct Answer {
    is_ready: bool,
    round: u64,
}

impl Survey {
    pub fn note(&mut self, node: String, is_ready: bool) {
        self.answers.insert(node, Answer { is_ready, round: self.round });
    }

    /// A node has finished, so that all answers are old.
    pub fn next_round(&mut self) {
        self.round += 1;
    }

    /// Those that were never asked, and once in each round a sample of the others, or `all` of them.
    pub fn due<'a>(&mut self, members: impl Iterator<Item = &'a String>, all: bool) -> Vec<String> {
        let round_of = |name: &String| self.answers.get(name).map(|answer| answer.round);
        let mut old: Vec<_> = members.filter(|name| round_of(name) != Some(self.round)).cloned().collect();
        old.sort_by_key(round_of);
        let never_asked = old.partition_point(|name| round_of(name).is_none());
        let is_sampled = self.sampled_round.replace(self.round) == Some(self.round);
        if !all {
            old.truncate(never_asked + if is_sampled { 0 } else { WORKERS_ASKED_AGAIN });
        }
        old
    }

    pub fn is_ready(&self, node: &str) -> Option<bool> {
        self.answers.get(node).map(|answer| answer.is_ready)
    }

    /// It may have recovered since, so nothing is taken or refused on this answer.
    pub fn was_unready_earlier(&self, node: &str) -> bool {
        self.answers.get(node).is_some_and(|answer| !answer.is_ready && answer.round < self.round)
    }
}

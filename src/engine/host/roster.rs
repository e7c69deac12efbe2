//! The rules for who may use which process of a plugin. No I/O, and time is an argument.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Purpose;

/// Plugins leak memory.
const MAX_RUNS: u32 = 100;
/// A crash fails all the applies in a process, and leaves their creations in doubt.
const MAX_APPLIES: u32 = 32;
/// A plugin may get a short-lived token when it is configured, and never renew it.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);
/// Where each node has a configuration of its own, idle processes would pile up.
const IDLE_CONFIGURATIONS: usize = 4;
/// After a wave of applies, their processes would hold their memory through a roll that needs one.
pub const LONGEST_REST: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Want {
    /// For calls made before `Configure`, which must not see another run's configuration.
    Unconfigured,
    /// A process that has got, or is free to get, exactly this `Configure` request.
    Configured(Purpose, Bytes),
}

pub struct Roster<P> {
    /// The least recently released comes first.
    members: Vec<Member<P>>,
}

struct Member<P> {
    process: P,
    /// The `Configure` request, and when it was made.
    configuration: Option<(Bytes, Instant)>,
    users: u32,
    runs: u32,
    released: Option<Instant>,
}

impl<P> Member<P> {
    fn request(&self) -> Option<&Bytes> {
        self.configuration.as_ref().map(|(request, _)| request)
    }

    fn is_due_to_end(&self, now: Instant) -> bool {
        self.runs >= MAX_RUNS || self.configuration.as_ref().is_some_and(|(_, since)| now - *since >= MAX_AGE)
    }

    fn admits(&self, purpose: Purpose) -> bool {
        purpose == Purpose::Plan || self.users < MAX_APPLIES
    }
}

impl<P: Clone + PartialEq> Roster<P> {
    pub fn new() -> Self {
        Self { members: Vec::new() }
    }

    pub fn add(&mut self, process: P) {
        self.members.push(Member { process, configuration: None, users: 0, runs: 0, released: None });
    }

    /// Forgets processes. Those who use one keep it, and nobody else gets it.
    pub fn retire(&mut self, unfit: impl Fn(&P) -> bool) {
        self.members.retain(|member| !unfit(&member.process));
    }

    pub fn claim(&mut self, want: &Want, now: Instant) -> Option<P> {
        self.members.retain(|member| !member.is_due_to_end(now));
        let member = match want {
            Want::Unconfigured => self.members.iter_mut().find(|member| member.request().is_none())?,
            Want::Configured(purpose, request) => {
                let member = self.best_for(*purpose, request)?;
                member.configuration.get_or_insert_with(|| (request.clone(), now));
                member.runs += 1;
                member
            }
        };
        member.users += 1;
        Some(member.process.clone())
    }

    /// The busiest comes first, so that the others can end.
    fn best_for(&mut self, purpose: Purpose, request: &Bytes) -> Option<&mut Member<P>> {
        let fits = |member: &&mut Member<P>| match member.request() {
            Some(its) => its == request && member.admits(purpose),
            None => member.users == 0,
        };
        self.members.iter_mut().filter(fits).max_by_key(|member| (member.request().is_some(), member.users))
    }

    pub fn release(&mut self, process: &P, now: Instant) {
        let Some(at) = self.members.iter().position(|member| member.process == *process) else { return };
        let mut member = self.members.remove(at);
        (member.users, member.released) = (member.users - 1, Some(now));
        self.members.push(member);
        self.shed_idle();
    }

    /// Forgets the processes that have rested for long, but for the one that was released last.
    pub fn shed_rested(&mut self, now: Instant) {
        let latest = self.members.iter().filter_map(|member| member.released).max();
        let has_rested = |since| Some(since) != latest && now - since >= LONGEST_REST;
        self.members.retain(|member| member.users > 0 || !member.released.is_some_and(has_rested));
    }

    fn shed_idle(&mut self) {
        let idle = |member: &Member<P>| member.request().filter(|_| member.users == 0).cloned();
        let mut recent = HashSet::new();
        for request in self.members.iter().rev().filter_map(idle) {
            if recent.len() < IDLE_CONFIGURATIONS {
                recent.insert(request);
            }
        }
        self.members.retain(|member| idle(member).is_none_or(|request| recent.contains(&request)));
    }

    /// How many processes should be starting at this moment, for those who found none.
    pub fn starts_wanted<'a>(waiting: impl Iterator<Item = &'a Want>, cores: usize) -> usize {
        let mut counts: HashMap<_, u32> = HashMap::new();
        waiting.for_each(|want| *counts.entry(want).or_default() += 1);
        let needed = counts.into_iter().map(|(want, count)| match want {
            Want::Configured(Purpose::Apply, _) => count.div_ceil(MAX_APPLIES) as usize,
            _ => 1,
        });
        needed.sum::<usize>().min(cores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(request: &str) -> Want {
        Want::Configured(Purpose::Plan, request.to_owned().into())
    }

    fn apply(request: &str) -> Want {
        Want::Configured(Purpose::Apply, request.to_owned().into())
    }

    fn roster(processes: u32) -> (Roster<u32>, Instant) {
        let mut roster = Roster::new();
        (0..processes).for_each(|process| roster.add(process));
        (roster, Instant::now())
    }

    #[test]
    fn plans_share_a_process_only_with_an_equal_configuration() {
        let (mut roster, now) = roster(2);
        let east = roster.claim(&plan("east"), now).unwrap();
        assert_eq!(roster.claim(&plan("east"), now), Some(east));
        assert_ne!(roster.claim(&plan("west"), now).unwrap(), east);
        assert_eq!(roster.claim(&plan("north"), now), None);
    }

    #[test]
    fn a_bounded_number_of_applies_share_a_process() {
        let (mut roster, now) = roster(1);
        for _ in 0..MAX_APPLIES {
            assert_eq!(roster.claim(&apply("east"), now), Some(0));
        }
        assert_eq!(roster.claim(&apply("east"), now), None);
        assert_eq!(roster.claim(&plan("east"), now), Some(0));
    }

    #[test]
    fn an_idle_process_is_reused_only_for_its_configuration() {
        let (mut roster, now) = roster(1);
        roster.claim(&apply("east"), now).unwrap();
        roster.release(&0, now);
        assert_eq!(roster.claim(&apply("west"), now), None);
        assert_eq!(roster.claim(&Want::Unconfigured, now), None);
        roster.add(1);
        assert_eq!(roster.claim(&apply("east"), now), Some(0));
    }

    #[test]
    fn a_process_is_not_configured_under_a_call_in_flight() {
        let (mut roster, now) = roster(1);
        roster.claim(&Want::Unconfigured, now).unwrap();
        assert_eq!(roster.claim(&plan("east"), now), None);
        roster.release(&0, now);
        assert_eq!(roster.claim(&plan("east"), now), Some(0));
    }

    #[test]
    fn a_retired_process_gets_no_new_user() {
        let (mut roster, now) = roster(1);
        roster.claim(&plan("east"), now).unwrap();
        roster.retire(|process| *process == 0);
        roster.release(&0, now);
        assert_eq!(roster.claim(&plan("east"), now), None);
    }

    #[test]
    fn a_process_wears_out_by_runs_and_by_age() {
        let (mut roster, now) = roster(1);
        for _ in 0..MAX_RUNS {
            assert_eq!(roster.claim(&apply("east"), now), Some(0));
            roster.release(&0, now);
        }
        assert_eq!(roster.claim(&apply("east"), now), None);
        roster.add(1);
        assert_eq!(roster.claim(&plan("east"), now), Some(1));
        assert_eq!(roster.claim(&plan("east"), now + MAX_AGE), None);
    }

    #[test]
    fn idle_processes_are_kept_for_the_latest_configurations_only() {
        let (mut roster, now) = roster(10);
        for node in 0..10 {
            let process = roster.claim(&plan(&node.to_string()), now).unwrap();
            roster.release(&process, now);
        }
        let kept: Vec<_> = (0..10).filter(|node| roster.claim(&plan(&node.to_string()), now).is_some()).collect();
        assert_eq!(kept, [6, 7, 8, 9]);
    }

    #[test]
    fn after_a_wave_of_applies_one_idle_process_is_kept() {
        let (mut roster, now) = roster(4);
        let wave = ["a", "b", "c", "d"].map(|region| roster.claim(&apply(region), now).unwrap());
        for (process, ended) in wave[..3].iter().zip(0..) {
            roster.release(process, now + Duration::from_millis(ended));
        }
        roster.shed_rested(now + LONGEST_REST / 2);
        assert_eq!(roster.members.len(), 4);
        roster.shed_rested(now + LONGEST_REST * 2);
        assert_eq!(roster.members.iter().map(|member| member.process).collect::<Vec<_>>(), [wave[3], wave[2]]);
    }

    #[test]
    fn those_who_wait_need_as_few_starts_as_can_serve_them() {
        let starts = |want: Want, count| Roster::<u32>::starts_wanted(vec![want; count].iter(), 8);
        assert_eq!([starts(plan("east"), 99), starts(apply("east"), 3), starts(apply("east"), 40)], [1, 1, 2]);
    }
}

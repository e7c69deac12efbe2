//! Seeded properties of the pure scheduler, on a model of a cluster whose nodes fail and whose runs are cut short.

use std::collections::{BTreeMap, BTreeSet};

use hullctl::config::{Group, MASTERS};
use hullctl::engine::{Action, Change};
use hullctl::schedule::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const ZONES: [&str; 3] = ["a", "b", "c"];

/// What a file asks of a group, and what a machine has of that.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Make {
    image: u8,
    size: u8,
    tag: u8,
}

#[derive(Clone, Debug)]
struct Machine {
    group: String,
    index: u32,
    zone: String,
    make: Make,
    ready: bool,
    /// Its hooks were begun and not finished.
    owed: bool,
}

type File = Vec<(Group, Make)>;

#[derive(Debug)]
struct World {
    machines: BTreeMap<String, Machine>,
    rules: Rules,
    dice: fastrand::Rng,
    /// The chance, in percent, that a node's turn goes wrong.
    trouble: u8,
}

fn file() -> impl Strategy<Value = File> {
    let group = |name: &'static str, fewest: u32| {
        (fewest..6, 1..4usize, proptest::sample::subsequence(&ZONES, 1..=3), [0..2u8, 0..2, 0..2]).prop_map(
            move |(replicas, max_unavailable, zones, [image, size, tag])| {
                let (name, zones) = (name.to_owned(), zones.into_iter().map(String::from).collect());
                let (instance_class, cloud_config, node_template) = Default::default();
                let group =
                    Group { name, replicas, zones, max_unavailable, instance_class, cloud_config, node_template };
                (group, Make { image, size, tag })
            },
        )
    };
    (group(MASTERS, 1), proptest::option::of(group("web", 0)), proptest::option::of(group("db", 0)))
        .prop_map(|(masters, web, db)| [Some(masters), web, db].into_iter().flatten().collect())
}

impl World {
    fn of(file: &File, rules: Rules, seed: u64) -> Self {
        let mut world = Self { machines: BTreeMap::new(), rules, dice: fastrand::Rng::with_seed(seed), trouble: 0 };
        world.machines = world.wanted(file);
        world
    }

    fn wanted(&self, file: &File) -> BTreeMap<String, Machine> {
        let groups: Vec<_> = file.iter().map(|(group, _)| group.clone()).collect();
        let recorded = self.machines.iter().map(|(name, machine)| (name.clone(), machine.zone.clone())).collect();
        let placed = place("p", &ZONES.map(String::from), &groups, &recorded).unwrap();
        let machine = |(name, zone): (String, Option<String>)| {
            let (group, index) = split_name("p", &name).unwrap();
            let (wanted, make) = file.iter().find(|(wanted, _)| wanted.name == group).unwrap();
            let zone = zone.unwrap();
            let may_stay = self.machines.get(&name).filter(|old| wanted.zones.contains(&old.zone));
            assert!(wanted.zones.contains(&zone) && may_stay.is_none_or(|old| old.zone == zone), "{name} is misplaced");
            (name.clone(), Machine { group: group.to_owned(), index, zone, make: *make, ready: true, owed: false })
        };
        placed.into_iter().map(machine).collect()
    }

    /// What an engine would plan.
    fn propose(&self, name: &str, wanted: Option<&Machine>, replace: bool) -> Proposal {
        let existing = self.machines.get(name);
        let (action, attribute) = match (existing, wanted) {
            (None, _) => (Some(Action::Create), ""),
            (_, None) => (Some(Action::Delete), ""),
            (Some(old), Some(new)) if replace || old.make.image != new.make.image || old.zone != new.zone => {
                (Some(Action::Replace), "")
            }
            (Some(old), Some(new)) if old.make.size != new.make.size => (Some(Action::Update), "size"),
            (Some(old), Some(new)) => ((old.make.tag != new.make.tag).then_some(Action::Update), "tags"),
        };
        let standing = Standing {
            is_node: true,
            complete: existing.is_some(),
            harmless: vec!["tags".into()],
            ..Standing::default()
        };
        let change = action.map(|action| Change::plain("vm.node".into(), action, vec![attribute.into()]));
        let changes = change.map(|change| (change.clone(), standing.classify(&change))).into_iter().collect();
        Proposal { unit: name.to_owned(), changes, ..Proposal::default() }
    }

    /// One converge, with every rule checked at every start. Returns how many nodes had anything to do.
    fn converge(&mut self, file: &File, destructive: Destructive, replace: &BTreeSet<String>) -> usize {
        let (wanted, policy) = (self.wanted(file), Policy { auto_approve: true, destructive, ..Policy::default() });
        let names: BTreeSet<_> = wanted.keys().chain(self.machines.keys()).cloned().collect();
        let mut nodes = BTreeMap::new();
        for name in names {
            let (old, new) = (self.machines.get(&name), wanted.get(&name));
            let proposal = self.propose(&name, new, replace.contains(&name));
            let (Machine { group, index, .. }, owed) = (new.or(old).unwrap().clone(), old.is_some_and(|old| old.owed));
            let node = Node {
                max_unavailable: file
                    .iter()
                    .find(|(own, _)| own.name == group)
                    .map_or(1, |(own, _)| own.max_unavailable),
                wanted: new.is_some(),
                exists: old.is_some(),
                down: false,
                doubtful: owed,
                named: replace.contains(&name),
                work: Some(Work::of(new.is_some(), old.is_some(), proposal.class(), owed)),
                held: decide(&proposal, &policy, &Answers::default()) != Verdict::Apply,
                name: name.clone(),
                group,
                index,
            };
            nodes.insert(name, (node, proposal));
        }
        let mut run = Run {
            schedule: Schedule::new(nodes.values().map(|(node, _)| node.clone()).collect(), self.rules),
            ..Run::default()
        };
        loop {
            match run.schedule.next_step() {
                Next::Survey(names) => {
                    run.schedule.observed(names.into_iter().filter(|name| !self.machines[name].ready))
                }
                Next::Start(names) => names.iter().for_each(|name| {
                    let (node, proposal) = &nodes[name];
                    assert!(
                        proposal.class() < Some(Class::Destructive) || destructive == Destructive::Allow,
                        "{name} is not approved"
                    );
                    run.start(node, self);
                }),
                Next::Wait => {
                    let node = run.running.swap_remove(self.dice.usize(..run.running.len()));
                    let outcome = self.finish(&node, wanted.get(&node.name));
                    run.roll_failed |=
                        outcome == Outcome::Failed && matches!(node.work, Some(Work::Disrupt | Work::Remove));
                    run.schedule.finished(&node.name, outcome);
                }
                Next::Done => break assert!(run.running.is_empty()),
            }
        }
        nodes.values().filter(|(node, proposal)| proposal.class().is_some() || node.work == Some(Work::Finish)).count()
    }

    fn finish(&mut self, node: &Node, wanted: Option<&Machine>) -> Outcome {
        let mut goes_wrong = || self.dice.u8(..100) < self.trouble;
        let (stopped, fails_untouched, never_ready) = (goes_wrong(), goes_wrong(), goes_wrong() && self.rules.probed);
        match (node.work.unwrap(), wanted) {
            _ if stopped => Outcome::NotStarted,
            _ if fails_untouched => Outcome::Failed,
            (_, None) => self.machines.remove(&node.name).map(|_| Outcome::Applied).unwrap(),
            (Work::Update, Some(wanted)) => {
                (self.machines.get_mut(&node.name).unwrap().make = wanted.make, Outcome::Applied).1
            }
            (work, Some(wanted)) => {
                let ready = if work == Work::Finish { self.machines[&node.name].ready } else { !never_ready };
                self.machines.insert(node.name.clone(), Machine { ready, owed: !ready, ..wanted.clone() });
                if ready { Outcome::Applied } else { Outcome::Failed }
            }
        }
    }

    fn unready(&self) -> BTreeSet<String> {
        self.machines.iter().filter(|(_, machine)| !machine.ready).map(|(name, _)| name.clone()).collect()
    }
}

#[derive(Default)]
struct Run {
    schedule: Schedule,
    running: Vec<Node>,
    masters_disrupted: usize,
    roll_failed: bool,
}

impl Run {
    fn start(&mut self, node: &Node, world: &World) {
        let name = &node.name;
        assert!(!self.roll_failed, "{name} starts after the roll has failed");
        let others = || world.machines.iter().filter(|(other, machine)| machine.group == node.group && *other != name);
        let is_out = |(other, machine): &(&String, &Machine)| {
            !machine.ready || self.running.iter().any(|one| one.name == **other)
        };
        let is_ready = world.machines.get(name).is_some_and(|machine| machine.ready);
        match (node.work.unwrap(), node.group == MASTERS) {
            (Work::Disrupt | Work::Remove, true) => {
                assert!(self.running.is_empty(), "{name} starts beside another node");
                assert!(!is_ready || others().filter(is_out).count() == 0, "{name} goes while another master is out");
                self.masters_disrupted += 1;
                assert!(world.rules.probed || self.masters_disrupted == 1, "{name} is the second master, unchecked");
            }
            (Work::Disrupt | Work::Remove, false) => {
                assert!(
                    self.running.iter().all(|other| other.group == node.group),
                    "{name} rolls beside another group"
                );
                assert!(
                    !is_ready || others().filter(is_out).count() < node.max_unavailable,
                    "{name} passes maxUnavailable"
                );
            }
            (Work::Create, true) if world.rules.order_matters => {
                assert!(self.running.iter().all(|other| other.group != MASTERS), "{name} joins beside another master");
            }
            (Work::Create, false) if world.rules.order_matters => {
                assert!(
                    world.machines.values().any(|one| one.group == MASTERS && !one.owed),
                    "{name} has no master to join"
                );
            }
            _ => {}
        }
        if node.work == Some(Work::Remove) && is_ready {
            let is_later = |machine: &Machine| machine.index > node.index;
            assert!(
                others().filter(|other| is_later(other.1)).all(|other| is_out(&other)),
                "{name} goes before a higher index"
            );
        }
        self.running.push(node.clone());
    }
}

fn rules() -> impl Strategy<Value = Rules> {
    any::<[bool; 2]>().prop_map(|[probed, ordered]| Rules {
        probed,
        order_matters: probed || ordered,
        ..Rules::default()
    })
}

#[track_caller]
fn assert_reaches(world: &mut World, file: &File) {
    // With no readiness check, each master takes a run of its own.
    for _ in 0..8 {
        let wanted = world.wanted(file);
        let replace = world.unready().into_iter().filter(|name| wanted.contains_key(name)).collect();
        if world.converge(file, Destructive::Allow, &replace) == 0 {
            return assert_eq!(format!("{:?}", world.machines), format!("{wanted:?}"));
        }
    }
    panic!("reruns don't converge: {world:#?}");
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn following_the_schedule_reaches_the_wanted_cluster(old in file(), new in file(), rules in rules(), seed: u64) {
        let mut world = World::of(&Vec::new(), rules, seed);
        world.converge(&old, Destructive::Ask, &BTreeSet::new());
        prop_assert_eq!(world.converge(&old, Destructive::Ask, &BTreeSet::new()), 0);
        if rules.probed {
            world.converge(&new, Destructive::Allow, &BTreeSet::new());
            prop_assert_eq!(world.converge(&new, Destructive::Allow, &BTreeSet::new()), 0);
        }
        assert_reaches(&mut world, &new);
    }

    #[test]
    fn nothing_unapproved_is_deleted_or_replaced(old in file(), new in file(), rules in rules(), dismiss: bool, seed: u64) {
        let mut world = World::of(&old, rules, seed);
        let before = world.machines.clone();
        world.converge(&new, if dismiss { Destructive::Dismiss } else { Destructive::Ask }, &BTreeSet::new());
        for (name, old) in before {
            prop_assert_eq!((world.machines[&name].make.image, &world.machines[&name].zone), (old.make.image, &old.zone));
        }
    }

    #[test]
    fn the_rules_hold_through_failures_and_reruns_converge(files in [file(), file(), file()], rules in rules(), seed: u64) {
        let mut world = World::of(&files[0], rules, seed);
        for machine in world.machines.values_mut() {
            machine.ready = !rules.probed || world.dice.u8(..100) >= 15;
        }
        world.trouble = 8;
        for file in [&files[1], &files[1], &files[2], &files[2]] {
            world.converge(file, Destructive::Allow, &BTreeSet::new());
        }
        world.trouble = 0;
        assert_reaches(&mut world, &files[2]);
    }

    #[test]
    fn retrying_a_bad_image_never_costs_one_more_node(old in file(), seed: u64) {
        let mut world = World::of(&old, Rules { probed: true, order_matters: true, ..Rules::default() }, seed);
        let mut new = old.clone();
        new.iter_mut().for_each(|(_, make)| make.image += 1);
        let first = world.dice.choice(world.machines.keys()).unwrap().clone();
        let broken = Machine { ready: false, owed: true, ..world.wanted(&new)[&first].clone() };
        world.machines.insert(first, broken);
        let before = format!("{:?}", world.machines);
        world.converge(&new, Destructive::Allow, &BTreeSet::new());
        prop_assert_eq!(format!("{:?}", world.machines), before);
    }
}

#[test]
fn a_zone_keeps_its_number_and_cannot_leave_while_it_holds_a_node() {
    let mut numbers = BTreeMap::new();
    for zones in [&["a", "b"][..], &["c", "b"], &["d", "a"]] {
        number_zones(&mut numbers, &zones.iter().map(|zone| zone.to_string()).collect::<Vec<_>>());
    }
    assert_eq!(numbers.into_values().collect::<Vec<_>>(), [0, 1, 2, 3]);
    let refusal = place("p", &["a".into()], &[], &[("p-web-0".into(), "b".into())].into());
    assert_eq!(refusal, Err(Refusal::ZoneInUse { zone: "b".into(), node: "p-web-0".into() }));
}

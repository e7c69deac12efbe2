//! Seeded properties of the real commands, on a simulated cloud whose machines stop and whose requests fail.

mod cloud;
#[path = "../../examples/embed/memory_store.rs"]
mod memory_store;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use cloud::{Cloud, LATEST, World};
use hullctl::config::{BASE, Cluster, ClusterText, Group, MASTERS, Power, Step};
use hullctl::engine::{Action, UNKNOWN};
use hullctl::operation::{self, Options, Report, Session, Status};
use hullctl::schedule::Destructive;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

const ZONES: [&str; 3] = ["a", "b", "c"];

/// The `local` provider's, of which only the names are used.
static TEMPLATE: LazyLock<Cluster> = LazyLock::new(|| {
    let file = json!({
        "apiVersion": "hullctl/v1", "kind": "Cluster", "prefix": "p", "provider": "local", "zones": ZONES,
        "masterNodeGroup": {"replicas": 1}, "nodeGroups": [{"name": "web", "replicas": 1}],
    });
    ClusterText { text: file.to_string(), name: "file".to_owned(), dir: std::env::temp_dir() }.cluster().unwrap()
});

#[derive(Clone, Debug)]
struct File {
    groups: Vec<Group>,
    cidr: u8,
}

/// What can tell whether a machine is up. At least one of the two does.
#[derive(Clone, Copy, Debug)]
struct Means {
    power: bool,
    probe: bool,
}

fn group(name: &str, replicas: u32, [image, size, tags]: [u64; 3]) -> Group {
    let instance_class = json!({"image": image, "size": size, "tags": tags}).as_object().cloned().unwrap();
    let mut group = TEMPLATE.groups[0].clone();
    (group.name, group.replicas, group.instance_class) = (name.to_owned(), replicas, instance_class);
    group
}

fn file() -> impl Strategy<Value = File> {
    let any_group = |name: &'static str, fewest: u32| {
        let zones = prop_oneof![3 => Just(ZONES.to_vec()), 1 => proptest::sample::subsequence(&ZONES, 1..=3)];
        let image = prop_oneof![4 => Just(0), 1 => 1..=LATEST];
        (fewest..6, 1..4usize, zones, image, 0..2u64, 0..2u64).prop_map(
            move |(replicas, max_unavailable, zones, image, size, tags)| {
                let mut group = group(name, replicas, [image, size, tags]);
                group.max_unavailable = max_unavailable;
                group.zones = zones.into_iter().map(String::from).collect();
                group
            },
        )
    };
    let cidr = prop_oneof![6 => Just(0), 1 => Just(1)];
    (any_group(MASTERS, 1), proptest::option::of(any_group("web", 0)), proptest::option::of(any_group("db", 0)), cidr)
        .prop_map(|(masters, web, db, cidr)| File {
            groups: [Some(masters), web, db].into_iter().flatten().collect(),
            cidr,
        })
}

fn means() -> impl Strategy<Value = Means> {
    (0..3).prop_map(|kind| Means { power: kind != 0, probe: kind != 1 })
}

fn allowing_all() -> Options {
    Options { yes: true, destructive: Destructive::Allow, ..Options::default() }
}

struct Simulation {
    cloud: Arc<Cloud>,
    session: Session,
    means: Means,
    runtime: tokio::runtime::Runtime,
}

impl Simulation {
    fn of(file: &File, means: Means, width: usize, seed: u64) -> Self {
        let world = World { dice: fastrand::Rng::with_seed(seed), width, tells_power: means.power, ..World::default() };
        let cloud = Arc::new(Cloud(Mutex::new(world)));
        let mut session = Session::new(Arc::new(memory_store::MemoryStore::default()), Vec::new(), "p").unwrap();
        session.executor = Some(cloud.clone());
        session.batch_plans = false;
        session.hooks.extend(means.probe.then(|| cloud.clone() as _));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let simulation = Self { cloud, session, means, runtime };
        let report = simulation.runtime.block_on(operation::bootstrap(
            &simulation.session,
            &simulation.cluster(file),
            &allowing_all(),
        ));
        assert_eq!(report.status, Status::InSync, "{report:#?}");
        simulation.cloud.world().applied.clear();
        simulation
    }

    fn cluster(&self, file: &File) -> Cluster {
        let mut cluster = TEMPLATE.clone();
        (cluster.groups, cluster.hook_timeout) = (file.groups.clone(), Duration::from_secs(5));
        cluster.settings.insert("cidr".into(), file.cidr.into());
        cluster.start = Some(cluster.modules[&Step::StaticNode].clone());
        let manifest = &mut cluster.provider.manifest;
        manifest.harmless = None;
        manifest.power = self.means.power.then(|| Power { attribute: "power".into(), running: vec!["on".into()] });
        let mut world = self.cloud.world();
        // A group that has left the file is removed by the limit that its nodes last recorded, which is at most this.
        world.max_unavailable = ["web", "db"].map(|name| (name.to_owned(), 3)).into();
        world.max_unavailable.extend(file.groups.iter().map(|group| (group.name.clone(), group.max_unavailable)));
        cluster
    }

    #[track_caller]
    fn converge(&self, file: &File, options: &Options) -> Report {
        self.cloud.world().is_probed = self.means.probe && !options.skip_hooks;
        self.forget_unwanted_gone(file, options);
        let report = self.runtime.block_on(operation::converge(&self.session, &self.cluster(file), options));
        let world = self.cloud.world();
        assert!(
            world.broken_rules.is_empty(),
            "{:?} under {:?}\n{:?}",
            world.broken_rules,
            (options, self.means),
            (&world.objects, &report.units)
        );
        report
    }

    /// A node that has no machine and is not wanted any more is nobody's loss.
    fn forget_unwanted_gone(&self, file: &File, options: &Options) {
        let objects = &mut self.cloud.world().objects;
        for name in objects.keys().cloned().collect::<Vec<_>>() {
            let group = &objects[&name].group;
            let replicas = file.groups.iter().find(|one| one.name == *group).map_or(0, |group| group.replicas as usize);
            let lower = objects.range(..name.clone()).filter(|(_, other)| other.group == *group).count();
            if objects[&name].is_gone && (lower >= replicas || options.remove.contains(&name)) {
                objects.remove(&name);
            }
        }
    }

    fn check(&self, file: &File) -> Report {
        let options = Options { diff: true, ..Options::default() };
        self.runtime.block_on(operation::check(&self.session, &self.cluster(file), &options)).report
    }

    /// Each machine has this chance, in percent, of each mishap.
    fn let_time_pass(&self, chance: u8) {
        let world = &mut *self.cloud.world();
        let mut happens = || world.dice.u8(..100) < chance;
        for (_, object) in world.objects.iter_mut().filter(|(name, _)| *name != BASE) {
            object.is_on &= !happens();
            object.is_sick |= happens() && self.means.probe;
            object.is_gone |= happens() && happens();
            object.values["tags"] = if happens() { json!(9) } else { object.values["tags"].clone() };
        }
        world.latest_image += u64::from(happens());
    }

    /// What an operator might add to a converge.
    fn any_options(&self, file: &File) -> Options {
        let world = &mut *self.cloud.world();
        let masters = world.objects.keys().filter(|name| name.contains(MASTERS)).take(file.groups[0].replicas as usize);
        let named = Vec::from_iter(world.dice.choice(masters.cloned().collect::<Vec<_>>()));
        let any = Vec::from_iter(world.dice.choice(world.objects.keys().cloned().collect::<Vec<_>>()));
        world.probes_cannot_run = world.dice.u8(..8) == 0;
        match world.dice.u8(..10) {
            0 => Options { replace: named, skip_hooks: true, ..allowing_all() },
            1 => Options { replace: any, skip_hooks: true, ..allowing_all() },
            2 => Options { replace: named, ..allowing_all() },
            3 => Options { only: any, ..allowing_all() },
            5 => Options { only: vec![MASTERS.to_owned()], ..allowing_all() },
            4 => Options { remove: any, ..allowing_all() },
            _ => allowing_all(),
        }
    }

    #[track_caller]
    fn assert_reaches(&self, file: &File) {
        {
            let world = &mut *self.cloud.world();
            (world.failure_percent, world.probes_cannot_run) = (0, false);
            for object in world.objects.values_mut() {
                (object.is_sick, object.is_on) = (false, object.is_on || !self.means.power);
            }
        }
        // With no readiness check, each master takes a run of its own.
        let reports: Vec<_> = (0..9)
            .map(|_| self.converge(file, &allowing_all()))
            .take_while(|one| one.status != Status::InSync)
            .collect();
        assert!(reports.len() < 9, "reruns don't converge: {:?}", (&reports[8].error, self.means, &reports[8].units));
        assert_eq!(self.check(file).status, Status::InSync);
        let world = self.cloud.world();
        assert_eq!(
            world.objects.values().filter(|one| !one.is_gone).count() as u32,
            1 + file.groups.iter().map(|group| group.replicas).sum::<u32>()
        );
        for object in world.objects.values().filter(|one| !one.is_gone && !one.group.is_empty()) {
            let group = file.groups.iter().find(|group| group.name == object.group).unwrap();
            assert!(object.is_on && object.values["size"] == group.instance_class["size"], "{object:?}");
            assert!(group.zones.iter().any(|zone| object.values["zone"] == *zone), "{object:?}");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_series_of_runs_takes_more_than_may_be_out(files in [file(), file(), file()], means in means(), width in 1..5usize, seed: u64) {
        let simulation = Simulation::of(&files[0], means, width, seed);
        simulation.cloud.world().failure_percent = 8;
        for file in [&files[1], &files[1], &files[1], &files[2], &files[2], &files[2]] {
            simulation.let_time_pass(3);
            simulation.converge(file, &simulation.any_options(file));
        }
        simulation.assert_reaches(&files[2]);
    }

    #[test]
    fn nothing_unapproved_is_deleted_or_replaced(old in file(), new in file(), means in means(), dismiss: bool, seed: u64) {
        let simulation = Simulation::of(&old, means, 3, seed);
        simulation.cloud.world().failure_percent = 8;
        let destructive = if dismiss { Destructive::Dismiss } else { Destructive::Ask };
        for _ in 0..2 {
            simulation.converge(&new, &Options { yes: true, destructive, ..Options::default() });
        }
        let applied = &simulation.cloud.world().applied;
        prop_assert!(applied.iter().all(|(_, action, _)| matches!(action, Action::Create | Action::Update)), "{applied:?}");
    }

    #[test]
    fn under_a_plan_id_nothing_is_applied_that_the_check_did_not_show(files in [file(), file(), file()], means in means(), mishap in 0..4, seed: u64) {
        let simulation = Simulation::of(&files[0], means, 3, seed);
        let checked = simulation.check(&files[1]);
        let options = Options { approve: checked.plan_id.clone().or(Some("plan-0".into())), ..allowing_all() };
        let file = &files[if mishap == 0 { 2 } else { 1 }];
        simulation.cloud.world().failure_percent = if mishap == 3 { 0 } else { 10 };
        let mut last = Report::default();
        for _ in 0..8 {
            simulation.let_time_pass(if mishap == 1 { 6 } else { 0 });
            last = simulation.converge(file, &options);
        }
        let shown: BTreeMap<_, _> = checked.units.iter().filter_map(|unit| Some((&unit.name, unit.changes.first()?))).collect();
        for (unit, action, values) in &simulation.cloud.world().applied {
            let Some(change) = shown.get(unit) else { panic!("{unit}: {action} was not shown") };
            let finishes_it = change.action.creates() && matches!(action, Action::Create | Action::Update);
            prop_assert!(change.action == *action || finishes_it, "{unit}: {action}, and not {change:?}");
            let is_pinned = |name: &&String| {
                let is_preview = checked.summary.entries.iter().any(|one| one.proposal.unit == *unit && one.proposal.unplanned);
                !(is_preview && *name == "image" && values[name].as_u64() >= Some(100))
            };
            for name in values.as_object().into_iter().flat_map(|values| values.keys()).filter(is_pinned) {
                let after = &change.after.as_ref().unwrap()[name];
                prop_assert!(*after == values[name] || after == UNKNOWN, "{unit}: {values}, and not {change:?}");
            }
        }
        prop_assert!(mishap != 3 || last.status == Status::InSync, "with no mishap, all is applied: {:?}", (&last.error, &last.units));
    }
}

#[test]
fn a_roll_of_a_hundred_takes_at_most_six_probes_a_node_and_outlasts_flaky_ones() {
    let with = |image| File { groups: vec![group(MASTERS, 1, [0, 0, 0]), group("web", 100, [image, 0, 0])], cidr: 0 };
    let simulation = Simulation::of(&with(0), Means { power: true, probe: true }, 4, 1);
    simulation.cloud.world().probes = 0;
    simulation.cloud.world().flaky_probes = vec![7, 150, 151, 333];
    assert_eq!(simulation.converge(&with(1), &allowing_all()).status, Status::InSync);
    let world = simulation.cloud.world();
    assert!(world.applied.len() == 100 && world.probes <= 600, "{} probes", world.probes);
}

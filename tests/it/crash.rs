//! Kills bootstrap, converge and destroy at seeded random moments, runs each again, and compares EC2 with the states.
//!
//! `CRASH_KILLS` sets the number of kills and `CRASH_SEED` their moments. `--nocapture` shows the table of counts.

mod cloud;
pub mod kill;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use self::cloud::Cloud;
use self::kill::{Kill, Moment};
use crate::support::project::{Project, Run};

const CLUSTER: &str = r#"
apiVersion: hullctl/v1
kind: Cluster
prefix: demo
provider: quick
templates: "{repository}/tests/fixtures/templates"
masterNodeGroup: {replicas: 1, instanceClass: {generation: 0}}
nodeGroups: [{name: worker, replicas: 1, instanceClass: {generation: {generation}}}]
"#;
const RESOURCES: usize = 9;
const ENGINES: [&str; 2] = ["tofu", "terraform"];

/// A cluster's life: each command, and how many steps it reports. Each converge replaces all that the worker has.
const LIFE: [(&str, usize); 5] = [("bootstrap", 12), CONVERGE, CONVERGE, CONVERGE, ("destroy", 12)];
const CONVERGE: (&str, usize) = ("converge --allow-destructive", 7);
/// The engines of a hullctl that was killed alone have to finish first.
const FLAGS: &str = "--yes --lock-timeout 4m";

#[test]
#[ignore = "needs both engines and moto"]
fn no_kill_leaks_or_doubles_a_resource_unnamed_or_corrupts_a_state() {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse::<usize>().unwrap());
    let (kills, seed) = (number("CRASH_KILLS", 7), number("CRASH_SEED", 1));
    // A kill is mostly spent waiting for the plugin, so a long run goes side by side.
    let width = ENGINES.len() * kills.div_ceil(70);
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let start = |(lane, engine): (usize, _)| {
            let own = (lane..kills).step_by(width).map(|number| Kill::ALL[number % Kill::ALL.len()]);
            scope.spawn(move || Lane::new(engine, (width * seed + lane) as u64).endure(own.collect()))
        };
        let lanes: Vec<_> = (0..width).zip(ENGINES.into_iter().cycle()).map(start).collect();
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    assert_eq!(outcomes.len(), kills);
    print_table(&outcomes);
}

#[derive(Debug)]
struct Outcome {
    engine: &'static str,
    command: &'static str,
    kill: Kill,
    /// Resources that the next run imported by itself.
    imported: usize,
    /// Addresses at which it stopped.
    named: usize,
    /// Those of them that did exist.
    found: usize,
    /// It took `--assume-absent` to go on.
    asked: bool,
}

/// One engine, with a cloud of its own.
struct Lane {
    engine: &'static str,
    cloud: Cloud,
    project: Project,
    random: fastrand::Rng,
}

impl Lane {
    fn new(engine: &'static str, seed: u64) -> Self {
        let cloud = Cloud::start();
        let mut project = Project::new(engine, "").with_env(&cloud.moto.env);
        // A killed provider host leaves its sockets in TMPDIR.
        for (name, folder) in [("HULLCTL_WORK_DIR", "work"), ("HULLCTL_CACHE_DIR", "cache"), ("TMPDIR", "")] {
            project.env.insert(name.to_owned(), project.path(folder).display().to_string());
        }
        Self { engine, cloud, project, random: fastrand::Rng::with_seed(seed) }
    }

    fn endure(mut self, kills: Vec<Kill>) -> Vec<Outcome> {
        // A short run reaches destroy too.
        let life = if kills.len() < LIFE.len() { vec![LIFE[0], CONVERGE, LIFE[4]] } else { LIFE.to_vec() };
        let mut outcomes = Vec::new();
        for (generation, (command, steps)) in life.into_iter().cycle().enumerate() {
            let Some(&kill) = kills.get(outcomes.len()) else { break };
            assert!(generation < 20 * kills.len(), "{kill:?} never ends a run: is the test under nohup?");
            self.project.write("cluster.yaml", &CLUSTER.replace("{generation}", &generation.to_string()));
            let moment =
                Moment { step: self.random.usize(0..=steps), delay: Duration::from_millis(self.random.u64(0..400)) };
            println!("{}: {command}, {kill:?} at {moment:?}", self.engine);
            if kill.strike(&self.project, &format!("{command} {FLAGS}"), moment) {
                outcomes.push(self.run_again(command, kill));
                println!("{:?}", outcomes.last().unwrap());
            }
            let (ids, mut tracked) = (self.cloud.ids(), self.tracked());
            // The engine plans nothing for a replaced object that is gone already, and forgets it at the next apply.
            tracked.retain(|id, is_deposed| !*is_deposed || ids.contains(id));
            assert_eq!(ids, tracked.into_keys().collect(), "the cloud and the states differ");
            assert_eq!(ids.len(), if command == "destroy" { 0 } else { RESOURCES });
        }
        outcomes
    }

    /// As an operator would, who follows the advice of each error.
    fn run_again(&self, command: &'static str, kill: Kill) -> Outcome {
        let _every_state_is_whole = self.tracked();
        let run = self.project.run(&format!("{command} {FLAGS} -o json"));
        let (named, imported) = (named_slots(&run), run.stderr.matches(": recovered ").count());
        let strays = &self.cloud.ids() - &self.tracked().into_keys().collect();
        let asked = run.code != Some(0);
        for id in &strays {
            let slot = self.cloud.slot(id);
            let Some(line) = named.get(&slot) else { panic!("{id} ({slot}) is leaked\n{}", run.text()) };
            self.take_in(id, &slot, line);
        }
        if asked {
            assert_ne!(kill, Kill::ClosedOutput, "{}", run.text());
            run.exits(1).says("--assume-absent");
            self.project.run(&format!("{command} {FLAGS} --assume-absent")).exits(0);
        }
        let command = command.split(' ').next().unwrap();
        Outcome { engine: self.engine, command, kill, imported, named: named.len(), found: strays.len(), asked }
    }

    fn take_in(&self, id: &str, slot: &str, advice: &str) {
        let (unit, address) = slot.split_once(' ').unwrap();
        if advice.contains("delete it") {
            return self.cloud.delete_security_group(id);
        }
        if advice.contains("state rm") {
            self.project.run(&format!("exec {unit} -- state rm {address}")).exits(0);
        }
        self.project.run(&format!("exec {unit} -- import {address} {id}")).exits(0);
    }

    /// The ids in the stored states, which are read here without hullctl's help, and whether each is deposed.
    fn tracked(&self) -> BTreeMap<String, bool> {
        let files = self.project.tree(".hullctl/demo/units").into_iter();
        let states = files.filter(|(path, _)| path.extension().is_some_and(|extension| extension == "tfstate"));
        let mut ids = BTreeMap::new();
        for (path, bytes) in states {
            assert!(path.ends_with("state.tfstate"), "{} was set aside", path.display());
            let state: Value =
                serde_json::from_slice(&bytes).unwrap_or_else(|_| panic!("{} is corrupt", path.display()));
            let resources = state["resources"].as_array().unwrap().iter();
            for instance in resources.flat_map(|resource| resource["instances"].as_array().unwrap()) {
                let id = instance["attributes"]["id"].as_str().unwrap().to_owned();
                assert!(ids.insert(id, instance["deposed"].is_string()).is_none(), "tracked twice: {instance}");
            }
        }
        ids
    }
}

/// Each unit and address that a report names as possibly in no state, with what it says about that.
fn named_slots(run: &Run) -> BTreeMap<String, String> {
    let mut named = BTreeMap::new();
    for unit in run.json()["units"].as_array().unwrap().iter().filter(|unit| unit["error"]["code"] == "needs_recovery")
    {
        let lines = unit["error"]["message"].as_str().unwrap().lines();
        for (address, advice) in lines.filter_map(|line| line.strip_prefix("  ")?.split_once(" (id ")) {
            named.insert(format!("{} {address}", unit["name"].as_str().unwrap()), advice.to_owned());
        }
    }
    named
}

fn print_table(outcomes: &[Outcome]) {
    let row = |name: &str, counts: &dyn Fn(&Outcome) -> bool| {
        let sum = |of: fn(&Outcome) -> usize| outcomes.iter().filter(|one| counts(one)).map(of).sum::<usize>();
        let sums = [
            sum(|_| 1),
            sum(|one| one.imported),
            sum(|one| one.asked.into()),
            sum(|one| one.named),
            sum(|one| one.found),
        ];
        println!("| {name} | {} |", sums.map(|sum| sum.to_string()).join(" | "));
    };
    println!("| | kills | resources imported | runs that asked | addresses named | of those, existed |");
    Kill::ALL.iter().for_each(|kill| row(kill.name(), &|one| one.kill == *kill));
    ["bootstrap", "converge", "destroy"].iter().for_each(|command| row(command, &|one| one.command == *command));
    ENGINES.iter().for_each(|engine| row(engine, &|one| one.engine == *engine));
    row("all", &|_| true);
}

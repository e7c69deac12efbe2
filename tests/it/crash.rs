//! Kills bootstrap, converge and destroy on the built-in `aws` provider at seeded random moments, and loses answers.
//! The same command must then finish, and EC2 must have just what the states have.
//!
//! `CRASH_KILLS` sets the number of kills, `CRASH_SEED` their moments, and `CRASH_CLUSTERS` how many clusters run side by
//! side. After `CRASH_MINUTES`, no further command is begun. `--nocapture` shows the table of counts.

pub mod amnesia;
mod cloud;
pub mod kill;
mod openstack;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use self::cloud::Cloud;
use self::kill::{Kill, Moment};
use crate::support::faulty_api::FaultyApi;
use crate::support::project::Project;

const CLUSTER: &str = r#"
apiVersion: hullctl/v1
kind: Cluster
prefix: demo
provider: aws
zones: [us-east-1a]
settings:
  region: us-east-1
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe
masterNodeGroup: {replicas: 1, instanceClass: {instanceType: t3.medium, ami: {ami}, elasticIp: true}}
nodeGroups: [{name: worker, replicas: {workers}, instanceClass: {instanceType: t3.medium, ami: {ami}, elasticIp: true}}]
"#;
const ENGINES: [&str; 2] = ["tofu", "terraform"];
const AMIS: [&str; 2] = ["ami-03cf127a", "ami-1e749f67"];

/// The engines of a hullctl that was killed alone have to finish first.
const FLAGS: &str = "--yes --lock-timeout 10m";
/// The run that follows a kill is killed too, so often at most.
const KILLS_IN_A_ROW: usize = 4;

/// One command in a cluster's life.
struct Stage {
    name: &'static str,
    command: &'static str,
    ami: &'static str,
    workers: usize,
    /// About how many steps it reports.
    steps: usize,
    /// Those whose answer may be lost.
    requests: &'static [&'static str],
}

const CONVERGE: &str = "converge --allow-destructive";
#[rustfmt::skip]
const LIFE: [Stage; 4] = [
    Stage { name: "bootstrap", command: "bootstrap --allow-destructive", ami: AMIS[0], workers: 0, steps: 20, requests: &[
        "CreateVpc", "CreateInternetGateway", "AttachInternetGateway", "CreateSubnet", "CreateRouteTable", "CreateRoute",
        "AssociateRouteTable", "CreateSecurityGroup", "AuthorizeSecurityGroupIngress", "ImportKeyPair", "AllocateAddress",
        "CreateVolume",
    ] },
    Stage { name: "converge: a new image", command: CONVERGE, ami: AMIS[1], workers: 0, steps: 5, requests: &[
        "TerminateInstances", "RunInstances", "AttachVolume",
    ] },
    Stage { name: "converge: one more node", command: CONVERGE, ami: AMIS[1], workers: 1, steps: 5, requests: &[
        "CreateNetworkInterface", "AllocateAddress", "RunInstances",
    ] },
    Stage { name: "destroy", command: "destroy", ami: AMIS[1], workers: 1, steps: 24, requests: &[
        "TerminateInstances", "DeleteVolume", "DeleteSubnet", "DeleteVpc",
    ] },
];

#[test]
#[ignore = "needs both engines and moto"]
fn after_any_kill_or_lost_answer_the_same_command_finishes_with_nothing_doubled_or_left() {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse::<usize>().unwrap());
    let (seed, width) = (number("CRASH_SEED", 1), number("CRASH_CLUSTERS", 1));
    let end = Instant::now() + Duration::from_secs(60 * number("CRASH_MINUTES", 10_000) as u64);
    // Every other one is of everything.
    let others = Kill::ALL[1..].iter().cycle().flat_map(|other| [Kill::Everything, *other]);
    let kills = &Mutex::new(others.take(number("CRASH_KILLS", 4)).collect::<Vec<_>>());
    kills.lock().unwrap().reverse();
    let lanes: Vec<_> = std::thread::scope(|scope| {
        let start =
            |(lane, engine)| scope.spawn(move || Lane::new(engine, (width * seed + lane) as u64).endure(kills, end));
        let lanes: Vec<_> = (0..width).zip(ENGINES.into_iter().cycle()).map(start).collect();
        lanes.into_iter().map(|lane| lane.join()).collect()
    });
    let outcomes: Vec<_> = lanes.into_iter().flat_map(|lane| lane.expect("a cluster has failed")).collect();
    assert!(outcomes.iter().any(|one| !one.kills.is_empty()));
    print_table(&outcomes);
}

/// Of one command, over all of its runs.
#[derive(Debug, Default)]
struct Outcome {
    engine: &'static str,
    stage: &'static str,
    kills: Vec<Kill>,
    lost: Vec<&'static str>,
    imported: usize,
    strays: usize,
}

/// One engine, with a cloud of its own.
struct Lane {
    engine: &'static str,
    cloud: Cloud,
    api: FaultyApi,
    project: Project,
    random: fastrand::Rng,
}

impl Lane {
    fn new(engine: &'static str, seed: u64) -> Self {
        let (cloud, mut project) = (Cloud::start(), Project::new(engine, ""));
        let api = cloud.moto.proxy_for(&mut project);
        // A killed provider host leaves its sockets in TMPDIR.
        for (name, folder) in [("HULLCTL_WORK_DIR", "work"), ("HULLCTL_CACHE_DIR", "cache"), ("TMPDIR", "")] {
            project.env.insert(name.to_owned(), project.path(folder).display().to_string());
        }
        Self { engine, cloud, api, project, random: fastrand::Rng::with_seed(seed) }
    }

    fn endure(mut self, kills: &Mutex<Vec<Kill>>, end: Instant) -> Vec<Outcome> {
        // A short run reaches destroy too.
        let in_a_row = (kills.lock().unwrap().len() / LIFE.len()).clamp(1, KILLS_IN_A_ROW);
        let stages = LIFE.iter().cycle().take_while(|_| !kills.lock().unwrap().is_empty() && Instant::now() < end);
        let each = stages.map(|stage| {
            let file = CLUSTER.replace("{ami}", stage.ami).replace("{workers}", &stage.workers.to_string());
            self.project.write("cluster.yaml", &file);
            let outcome = self.see_through(stage, kills, in_a_row);
            self.assert_cloud_matches_states(stage, &outcome);
            println!("{outcome:?}");
            outcome
        });
        each.collect()
    }

    fn see_through(&mut self, stage: &Stage, kills: &Mutex<Vec<Kill>>, in_a_row: usize) -> Outcome {
        let (args, mut said) = (format!("{} {FLAGS}", stage.command), String::new());
        let mut outcome = Outcome { engine: self.engine, stage: stage.name, ..Outcome::default() };
        let mut is_done = false;
        while !is_done && outcome.kills.len() < in_a_row {
            let Some(kill) = kills.lock().unwrap().pop() else { break };
            let step = self.random.usize(0..=stage.steps / (1 + outcome.kills.len()));
            let moment = Moment { step, delay: Duration::from_millis(self.random.u64(0..400)) };
            let request = self.random.choice(stage.requests).unwrap();
            self.api.lose_answer(&format!("Action={request}&"));
            let strike = kill.strike(&self.project, &args, moment);
            let is_lost = self.api.stop_losing();
            said += &format!("--- {kill:?} at {moment:?}; answer to {request} lost: {is_lost}\n{}", strike.said);
            // The cloud refuses some repeated requests, and that fails the run.
            assert!(!strike.has_failed || is_lost, "{said}");
            outcome.lost.extend(is_lost.then_some(request));
            if strike.has_hit {
                outcome.kills.push(kill)
            } else {
                kills.lock().unwrap().push(kill)
            }
            is_done = strike.has_succeeded;
            let _every_state_is_whole = self.states();
        }
        if !is_done {
            let last = self.project.run(&args);
            said += &format!("--- to its end\n{}", last.text());
            assert_eq!(last.code, Some(0), "{said}");
        }
        self.api.take_requests();
        self.project.write("said", &said);
        Outcome {
            imported: said.matches(": recovered ").count(),
            strays: said.matches("which is in no state").count(),
            ..outcome
        }
    }

    fn assert_cloud_matches_states(&self, stage: &Stage, outcome: &Outcome) {
        let (ids, states, said) = (self.cloud.ids(), self.states(), self.project.read("said"));
        let resources = states.iter().flat_map(|state| state["resources"].as_array().unwrap());
        let objects =
            resources.filter(|one| one["mode"] == "managed").flat_map(|one| one["instances"].as_array().unwrap());
        // EC2 makes a main route table and a root volume by itself.
        let own = ["/id", "/key_pair_id", "/main_route_table_id", "/root_block_device/0/volume_id"];
        let tracked = objects.flat_map(|one| own.map(|pointer| one["attributes"].pointer(pointer)?.as_str()));
        let tracked: BTreeSet<_> = tracked.flatten().filter(|id| Cloud::lists(id)).map(str::to_owned).collect();
        assert_eq!(ids, tracked, "the cloud and the states differ after {outcome:?}\n{said}");
        let machines = ids.iter().filter(|id| id.starts_with("i-")).count();
        assert_eq!(machines, if stage.command == "destroy" { 0 } else { 1 + stage.workers }, "{said}");
    }

    /// Read without hullctl's help.
    fn states(&self) -> Vec<Value> {
        let files = self.project.tree(".hullctl/demo/units").into_iter();
        let states = files.filter(|(path, _)| path.extension().is_some_and(|extension| extension == "tfstate"));
        let each = states.map(|(path, bytes)| {
            assert!(path.ends_with("state.tfstate"), "{} was set aside", path.display());
            serde_json::from_slice(&bytes).unwrap_or_else(|_| panic!("{} is corrupt", path.display()))
        });
        each.collect()
    }
}

fn print_table(outcomes: &[Outcome]) {
    let row = |name: &str, counts: &dyn Fn(&Outcome) -> bool| {
        let columns: [fn(&Outcome) -> usize; 6] = [
            |_| 1,
            |one| one.kills.len(),
            |one| one.kills.iter().filter(|kill| **kill == Kill::Everything).count(),
            |one| one.lost.len(),
            |one| one.imported,
            |one| one.strays,
        ];
        let sums = columns.map(|of| outcomes.iter().filter(|one| counts(one)).map(of).sum::<usize>().to_string());
        println!("| {name} | {} |", sums.join(" | "));
    };
    println!("| | commands | kills | of everything | answers lost | resources imported | strays deleted |");
    LIFE.iter().for_each(|stage| row(stage.name, &|one| one.stage == stage.name));
    ENGINES.iter().for_each(|engine| row(engine, &|one| one.engine == *engine));
    row("all", &|_| true);
    for kill in Kill::ALL {
        println!("{}: {}", kill.name(), outcomes.iter().flat_map(|one| &one.kills).filter(|one| **one == kill).count());
    }
}

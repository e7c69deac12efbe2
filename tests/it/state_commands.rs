//! Locks, history, mirrors and the commands that work on states by hand.

use serde_json::{Value, json};

use crate::support::gates::id_in;
use crate::support::project::{Project, first_engine, wait_until};

const MASTER: &str = "demo-master-0";

fn small(more: &str) -> Project {
    Project::local(first_engine(), 1, 0, more).bootstrapped()
}

fn mirrored() -> Project {
    small("state: {mirrors: [backup]}\n")
}

/// A store's objects, by key.
fn objects(project: &Project, store: &str) -> Vec<(String, Vec<u8>)> {
    let files = project.tree(store).into_iter();
    let by_key =
        files.map(|(path, bytes)| (path.strip_prefix(project.path(store)).unwrap().display().to_string(), bytes));
    by_key.filter(|(key, _)| !key.ends_with("mirror-of")).collect()
}

#[test]
fn a_second_run_is_told_who_holds_the_lock_and_can_wait_for_it() {
    let project = Project::gated(first_engine(), 1, 0, "");
    let first = project.held_at(MASTER, "bootstrap --yes");
    project.run("bootstrap --yes").exits(1).says(&format!("(`bootstrap`, pid {}) since", first.pid()));
    project.run("unlock").exits(1).says("still running");
    assert_eq!(project.run("check -o json").exits(2).units("status", "busy"), [MASTER]);

    let second = project.spawn("bootstrap --yes --lock-timeout 4m");
    wait_until("it waits", || second.stderr().contains("Waiting for the lock"));
    project.release(MASTER);
    first.wait().exits(0);
    second.wait().exits(0).says("exists already");
}

#[test]
fn restore_lists_what_it_forgets_asks_and_writes_the_next_serial() {
    let project = small("");
    let old = project.pulled(MASTER);
    project.edit("master-1", "master-2");
    project.run("converge --yes --allow-destructive").exits(0).says("before this change is version 1 in");
    let (new, before) = (project.pulled(MASTER), project.tree(".hullctl"));
    let forgotten = format!("would forget terraform_data.machine (id {})", id_in(&new, "machine").unwrap());

    project.run("state restore demo-master-0 1").exits(1).says(&forgotten).says("--yes");
    project.converse("state restore demo-master-0 1", &[("forget 1 resource", "n")]).exits(1);
    project.run("state restore demo-master-0 9 --yes").exits(1).says("has no version 9");
    assert_eq!(project.tree(".hullctl"), before);

    project.run("state restore demo-master-0 1 --yes").exits(0).says("before this change is version 2 in");
    let restored = project.pulled(MASTER);
    assert_eq!(restored["resources"], old["resources"]);
    assert_eq!(restored["serial"], new["serial"].as_u64().unwrap() + 1);
    assert!(project.read(".hullctl/demo/units/demo-master-0/unit.json").contains("master-1"));
    assert_eq!(project.pulled("demo-master-0 --version 2"), new);
}

#[test]
fn push_takes_only_a_whole_state_of_that_unit_and_the_last_twenty_are_kept() {
    let project = small("");
    let own = project.pulled(MASTER).to_string();
    project.write("own.json", &own);
    project.write("half.json", &own[..own.len() / 2]);
    project.write("base.json", &project.pulled("base-infrastructure").to_string());
    project.run("state push demo-master-0 half.json --yes").exits(1).says("cut off");
    project.run("state push demo-master-0 base.json --yes").exits(1).says("lineage").says("--force");
    project.run("state push ../other own.json --yes").exits(1).says("has no unit");

    project
        .run("state push demo-master-0 base.json --yes --force")
        .exits(0)
        .says("would forget terraform_data.machine");
    (0..21).for_each(|_| drop(project.run("state push demo-master-0 own.json --yes").exits(0)));
    assert_eq!(project.versions(MASTER), (3..=22).map(Value::from).collect::<Vec<_>>());
    project.assert_in_sync();
}

#[test]
fn exec_saves_what_the_engine_does_and_exits_as_it_does() {
    let project = small("");
    let before = project.pulled(MASTER);
    project.run("exec demo-master-0 -- state list").exits(0).says("terraform_data.machine");
    project.run("exec demo-master-0 -- state rm terraform_data.nothing").exits(1);
    project.run("exec demo-mastr-0 -- state list").exits(1).says(MASTER);
    assert_eq!(project.pulled(MASTER), before);

    project.run("exec demo-master-0 -- state rm terraform_data.tags").exits(0);
    assert_eq!(id_in(&project.pulled(MASTER), "tags"), None);
    assert_eq!(project.versions(MASTER), [json!(1)]);
    assert_eq!(project.pulled("demo-master-0 --version 1"), before);
}

#[test]
fn migrate_copies_everything_and_the_old_store_refuses_further_runs() {
    let project = small("");
    let before = objects(&project, ".hullctl");
    project.run("state migrate --to .hullctl").exits(1).says("already");
    project.run("state migrate --to new").exits(0);
    assert_eq!(objects(&project, "new"), before);
    for command in ["check", "bootstrap --yes", "converge --yes", "destroy --yes", "exec demo-master-0 -- state list"] {
        project.run(command).exits(1).says("has moved");
    }
    project.run("check --state new").exits(0);
}

#[test]
fn a_mirror_is_a_complete_store_that_is_only_read_until_it_is_promoted() {
    let project = small("");
    project.edit("master-1", "master-2");
    project.edit("prefix:", "state: {mirrors: [backup]}\nprefix:");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(objects(&project, "backup"), objects(&project, ".hullctl"));
    project.run("check --state backup").exits(0);
    project.run("destroy --yes --state backup").exits(1).says("is a mirror of");

    project.run("--state backup state migrate --to backup").exits(0);
    project.run("destroy --yes").exits(1).says("in its own right");
    project.run("destroy --yes --state backup").exits(0);
}

#[test]
fn a_mirror_outlives_its_store_and_no_other_cluster_overwrites_it() {
    let project = mirrored();
    let before = objects(&project, "backup");
    project.remove(".hullctl");
    project.run("bootstrap --yes").exits(1).says("won't be overwritten").says("state migrate");
    project.run("bootstrap --yes -f cluster.yaml --state backup").exits(0).says("exists already");
    assert_eq!(objects(&project, "backup"), before);
    project.run("--state backup state migrate --to .hullctl").exits(0);
    project.run("converge --yes").exits(0).says("In sync");
}

#[test]
fn damage_in_the_store_does_not_reach_the_mirror() {
    let project = Project::local(first_engine(), 1, 1, "state: {mirrors: [backup]}\n").bootstrapped();
    let units = ["base-infrastructure", MASTER, "demo-worker-0"];
    let file = |unit| format!(".hullctl/demo/units/{unit}/state.tfstate");
    units[..2].iter().for_each(|unit| project.write(&file(unit), "{"));
    project.remove(&file(&units[2]));
    project.run("state migrate --to backup").exits(1).says("can't read");
    for unit in units {
        project.write("copy.json", &project.pulled(&format!("{unit} --state backup")).to_string());
        project.run(&format!("state push {unit} copy.json --yes")).exits(0);
    }
    project.assert_in_sync();
}

#[test]
fn what_the_store_has_lost_comes_back_from_the_mirror() {
    let project = Project::local(first_engine(), 1, 2, "state: {store: store, mirrors: [backup]}").bootstrapped();
    let old = project.tree("store");
    project.edit("worker-1", "worker-2");
    project.run("converge --yes --allow-destructive").exits(0);
    let machines = project.node_outputs("machine_id");

    // An older backup is put in the store's place, and lacks a node.
    project.remove("store");
    for (path, content) in old.iter().filter(|(path, _)| !path.to_str().unwrap().contains("demo-master-0")) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    project.run("converge --yes").exits(0).says("demo-master-0: taking the newer state").says("In sync");
    assert_eq!(project.node_outputs("machine_id"), machines);

    // A mirror that has missed a deletion brings nothing back.
    project.edit("2 # workers", "1");
    project.edit("[backup]", "[]");
    project.run("converge --yes --allow-destructive").exits(0);
    project.edit("[]", "[backup]");
    project.run("converge --yes").exits(0).never_says("taking");
}

#[test]
fn a_damaged_unit_is_replaced_in_the_light_of_its_last_good_copy() {
    let project = Project::local(first_engine(), 1, 1, "").bootstrapped();
    let damage = |file: &str| project.write(&format!(".hullctl/demo/units/demo-worker-0/{file}"), "{");
    project.write("master", &project.run("state pull demo-master-0").stdout);
    damage("state.tfstate");
    project.run("state push demo-worker-0 master --yes").exits(1).says("not a state of demo-worker-0");
    project.run("state restore demo-worker-0 1 --yes").exits(0);

    ["unit.json", "journal.json", "set-aside-1.tfstate"].into_iter().for_each(damage);
    project.run("converge --yes").exits(1).says("state pull demo-worker-0 | hullctl state push");
    project.write("worker", &project.run("state pull demo-worker-0").stdout);
    project.run("state push demo-worker-0 worker --yes").exits(0);
    project.run("converge --yes").exits(1).says("damaged journal");
    project.run("converge --yes --assume-absent").exits(0).says("In sync");
}

#[test]
fn an_engine_outlives_a_killed_exec_and_its_result_is_kept() {
    let project = Project::gated(first_engine(), 1, 0, "").bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.write("hold-demo-master-0", "");
    let running = project.spawn("exec demo-master-0 -- apply -auto-approve -replace=terraform_data.machine");
    wait_until("the machine is being made again", || project.read("created").lines().count() == 2);
    running.signal(rustix::process::Signal::KILL);
    running.wait();
    project.run("exec demo-master-0 -- state list").exits(1).says("still applying");
    project.remove("hold-demo-master-0");
    project.run("converge --yes").exits(0);
    assert_eq!(project.machines_changed_since(&machines), ["demo-master-0"]);
    let password = project.outputs()["base"]["password"].as_str().unwrap().to_owned();
    assert!(project.tree("home").values().all(|content| !String::from_utf8_lossy(content).contains(&password)));
}

#[test]
fn a_damaged_cache_gives_no_wrong_plan() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let cached = project.tree("home").into_keys().filter(|path| path.ends_with("main.tf"));
    assert!(cached.map(|path| std::fs::write(path, "").unwrap()).count() > 0);
    project.assert_in_sync();
}

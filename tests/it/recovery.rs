//! What the next run makes of one that died, failed or could not save.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::crash::kill::kill_with_descendants;
use crate::support::gates::id_in;
use crate::support::project::{Project, Run, first_engine, on_both_engines, on_path, wait_until};

on_both_engines!(
    what_has_finished_is_kept_and_what_is_unknown_stops_its_unit,
    engines_outlive_hullctl_and_the_next_run_picks_up_their_states,
    an_apply_on_a_full_disk_leaves_nothing_unnamed,
);

const MASTER: &str = "demo-master-0";
const WORKER: &str = "demo-worker-0";
const MASTER_FOLDER: &str = ".hullctl/demo/units/demo-master-0";

/// A bootstrap whose computer vanished when the master had its disk and was getting its machine. With the disk's id.
fn crashed(engine: &str) -> (Project, String) {
    let project = Project::gated(engine, 1, 0, "");
    let running = project.held_at(MASTER, "bootstrap --yes");
    let disk = || {
        let journal: Value = serde_json::from_str(&project.read(&format!("{MASTER_FOLDER}/journal.json"))).unwrap();
        journal["creating"]["terraform_data.disk"]["id"].as_str().map(str::to_owned)
    };
    wait_until("the journal has the disk", || disk().is_some());
    kill_with_descendants(running.pid());
    running.wait();
    let disk = disk().unwrap();
    project.remove("home");
    project.release(MASTER);
    (project, disk)
}

fn what_has_finished_is_kept_and_what_is_unknown_stops_its_unit(engine: &str) {
    let (project, disk) = crashed(engine);
    assert_eq!(project.run("check -o json").exits(1).unit(MASTER)["error"]["code"], "needs_recovery");

    let run = project.run("bootstrap --yes").exits(1).says("terraform_data.machine (id unknown)");
    run.says("hullctl exec demo-master-0 -- import").says("--assume-absent").never_says("terraform_data.disk (id");
    assert_eq!(id_in(&project.pulled(MASTER), "disk"), Some(&*disk));

    let run = project.run("destroy --yes -o json").exits(1).says("terraform_data.machine (id unknown)");
    assert_eq!(run.unit("base-infrastructure")["outcome"], "not_started");
    assert_eq!(project.creations(MASTER), 1);

    // An imported disk lacks its triggers and is replaced, which takes no more approval than a tainted one.
    project.run("bootstrap --yes --assume-absent").exits(0).says("assuming that terraform_data.machine");
    project.assert_in_sync();
}

#[test]
fn an_import_by_hand_unblocks_the_unit() {
    let (project, _) = crashed(first_engine());
    project.run("exec demo-master-0 -- import terraform_data.machine found-it").exits(0);
    assert_eq!(id_in(&project.pulled(MASTER), "machine"), Some("found-it"));
    project.run("destroy --yes").exits(0).says("deleting terraform_data.machine").says("deleting terraform_data.disk");
}

fn engines_outlive_hullctl_and_the_next_run_picks_up_their_states(engine: &str) {
    let project = Project::gated(engine, 1, 0, "").bootstrapped();
    project.edit("0 # workers", "1");
    let running = project.held_at(WORKER, "converge --yes");
    running.signal(Signal::KILL);
    running.wait();

    assert_eq!(project.run("check -o json").exits(2).units("status", "busy"), [WORKER]);
    project.run(&format!("exec {WORKER} -- state list")).exits(1).says("still applying");
    let next = project.spawn("converge --yes --assume-absent");
    wait_until("it waits for the engine", || next.stderr().contains("waiting for an engine"));
    project.release(WORKER);
    next.wait().exits(0).says("saving the state that an earlier run left");
    assert_eq!(project.creations(WORKER), 1);
    project.assert_in_sync();
}

/// A bootstrap whose store broke while the master was being made, and has been mended since.
fn unsaved(project: Project) -> (Project, Run) {
    let running = project.held_at(MASTER, "bootstrap --yes");
    fs::rename(project.path(MASTER_FOLDER), project.path("aside")).unwrap();
    // A save that is under way can make the folder anew.
    wait_until("a file is in the folder's place", || {
        let _ = fs::remove_dir_all(project.path(MASTER_FOLDER));
        fs::write(project.path(MASTER_FOLDER), "").is_ok()
    });
    project.release(MASTER);
    let run = running.wait().exits(1);
    project.remove(MASTER_FOLDER);
    fs::rename(project.path("aside"), project.path(MASTER_FOLDER)).unwrap();
    (project, run)
}

#[test]
fn a_state_that_cannot_be_saved_is_kept_named_and_uploaded_first() {
    let (project, run) = unsaved(Project::gated(first_engine(), 1, 0, ""));
    let run = run.says("uploads it first").never_says("lineage");
    let kept = run.stderr.split_once("It is kept in ").unwrap().1.split_once(". The next run").unwrap().0;
    let kept: Value = serde_json::from_slice(&fs::read(kept).unwrap()).unwrap();
    project.run("bootstrap --yes").exits(0);
    assert_eq!(project.node_outputs("machine_id")[MASTER], id_in(&kept, "machine").unwrap());
    assert_eq!(project.creations(MASTER), 1);
}

#[test]
fn an_engine_that_fails_beside_its_save_is_reported_too() {
    let project = Project::gated(first_engine(), 1, 0, "");
    project.write("fail-demo-master-0", "the cloud said no");
    let run = unsaved(project).1.says("the cloud said no").says("could not be saved").says("uploads it first");
    run.says("Full log: ");
}

#[test]
fn another_computer_takes_an_unsaved_state_from_a_mirror() {
    let (project, _) = unsaved(Project::gated(first_engine(), 1, 0, "state: {mirrors: [backup]}\n"));
    project.remove("home");
    project.run("bootstrap --yes").exits(0).says("taking the newer state");
    assert_eq!(project.creations(MASTER), 1);
}

/// A limit on the size of files stands in for the disk: the engine goes on, and its output and its state are cut off.
fn an_apply_on_a_full_disk_leaves_nothing_unnamed(engine: &str) {
    let project = Project::local(engine, 1, 0, "");
    let real = on_path(engine).unwrap();
    let limit = "[ \"$1\" = apply ] && echo 'Warning: nothing serious' >&2 && ulimit -f 1";
    project.write_script(&format!("bin/{engine}"), &format!("{limit}\nexec {} \"$@\"", real.display()));

    project.run(&format!("bootstrap --yes --engine bin/{engine}")).exits(1).says("disk full");
    project.run("bootstrap --yes").exits(1).says("terraform_data.network (id unknown)");
    project.run("bootstrap --yes --assume-absent").exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_store_stops_the_run_before_it_changes_anything() {
    let project = Project::gated(first_engine(), 1, 0, "").bootstrapped();
    let before = project.pulled(MASTER);
    project.edit("master-1", "master-2");
    symlink("/dev/full", project.path(MASTER_FOLDER).join(".draft")).unwrap();
    let run = project.run("converge --yes --allow-destructive -o json").exits(1).says("the disk is full");
    assert_eq!(run.json()["error"]["code"], "store");
    assert_eq!((project.pulled(MASTER), project.creations(MASTER)), (before, 1));
    project.run("converge --yes --allow-destructive").exits(0);
}

#[test]
fn a_read_only_store_can_be_read_and_refuses_changes() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let before = project.tree(".hullctl");
    // Modes don't bind root, and another user may not reach the build folder.
    let program = project.path("hullctl");
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_hullctl")).arg(&program).status().unwrap().success());
    fs::set_permissions(project.path(""), Permissions::from_mode(0o755)).unwrap();
    let chmod = |mode| {
        let paths = ["hullctl", "cluster.yaml", ".hullctl"].map(|name| project.path(name));
        assert!(Command::new("chmod").args(["-R", mode]).args(paths).status().unwrap().success());
    };
    let run = |args: &str| {
        let mut command = Command::new(&program);
        command.args(args.split(' ')).current_dir(project.path("")).env_clear().envs(&project.env);
        if rustix::process::geteuid().is_root() {
            command.uid(65534);
        }
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    chmod("a=rX");
    let (listed, destroyed) = (run("state list"), run("destroy --yes"));
    chmod("u+w");
    assert!(listed.0 == Some(0) && listed.1.contains(MASTER), "{listed:?}");
    assert!(destroyed.0 == Some(1) && destroyed.1.contains("read-only"), "{destroyed:?}");
    assert_eq!(project.tree(".hullctl"), before);
}

#[test]
fn a_corrupt_or_missing_state_is_never_taken_for_an_empty_one() {
    let project = Project::gated(first_engine(), 1, 0, "").bootstrapped();
    let file = format!("{MASTER_FOLDER}/state.tfstate");
    let whole = project.read(&file);
    project.write("copy.tfstate", &whole);
    for (content, complaint) in [(Some(&whole[..200]), "cut off"), (Some(""), "it is empty"), (None, "it is missing")] {
        content.map_or_else(|| project.remove(&file), |content| project.write(&file, content));
        let before = project.tree(".hullctl");
        for command in ["check", "converge --yes", "destroy --yes --assume-absent"] {
            let run = project.run(&format!("{command} -o json")).exits(1).says(complaint).says("hullctl state push");
            assert_eq!(run.json()["error"]["code"], "unreadable_state");
        }
        assert_eq!(project.tree(".hullctl"), before);
    }
    project.run("state push demo-master-0 copy.tfstate --yes").exits(0);
    project.assert_in_sync();
}

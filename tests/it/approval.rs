//! Each row of the approval table.

use crate::support::project::{Project, on_both_engines};

on_both_engines!(
    without_a_terminal_nothing_changes_and_yes_is_named,
    yes_skips_destructive_units_unless_a_flag_says_otherwise,
    an_approval_id_covers_exactly_what_check_showed,
    an_approval_id_covers_what_a_stopped_run_left,
    a_terminal_gets_one_question_and_another_for_destructive_units,
    a_declined_bootstrap_or_destroy_exits_1_and_changes_nothing,
    what_a_new_base_does_to_the_nodes_is_shown_and_approved_with_it,
);

/// A harmless change to the master, and a destructive one to the workers.
fn with_both_kinds_of_change(engine: &str) -> Project {
    let project = Project::local(engine, 1, 2, "").bootstrapped();
    project.edit("master-1", "master-1, tags: {team: a}");
    project.edit("worker-1", "worker-2");
    project
}

fn approval_id(project: &Project) -> String {
    project.run("check -o json").exits(2).json()["approvalId"].as_str().unwrap().to_owned()
}

fn without_a_terminal_nothing_changes_and_yes_is_named(engine: &str) {
    let project = with_both_kinds_of_change(engine);
    let before = project.tree(".hullctl");
    let run = project.run("converge -o json").exits(1).says("--yes");
    assert_eq!(run.json()["error"]["code"], "approval_required");
    project.run("converge --allow-destructive").exits(1).says("--yes");
    project.run("destroy").exits(1).says("--yes").never_says("there are changes");
    assert_eq!(project.tree(".hullctl"), before);
}

fn yes_skips_destructive_units_unless_a_flag_says_otherwise(engine: &str) {
    let project = with_both_kinds_of_change(engine);
    let (machines, id) = (project.node_outputs("machine_id"), approval_id(&project));

    let run =
        project.run("converge --yes -o json").exits(2).says(&format!("approval ID {id}")).says("--allow-destructive");
    assert_eq!(run.units("outcome", "applied"), ["demo-master-0"]);
    assert_eq!(run.units("outcome", "skipped"), ["demo-worker-0", "demo-worker-1"]);
    assert_eq!((&run.json()["status"], &run.json()["approvalId"]), (&"destructive".into(), &id.into()));
    let run = project.run("converge --yes --dismiss-destructive -o json").exits(0);
    assert_eq!(run.json()["status"], "destructive");
    assert!(project.machines_changed_since(&machines).is_empty());

    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(project.machines_changed_since(&machines), ["demo-worker-0", "demo-worker-1"]);
    project.assert_in_sync();
}

fn an_approval_id_covers_exactly_what_check_showed(engine: &str) {
    let project = with_both_kinds_of_change(engine);
    let id = approval_id(&project);
    project.remove("home");
    assert_eq!(approval_id(&project), id, "on another computer");

    let before = project.tree(".hullctl");
    project.edit("worker-2", "worker-3");
    project.run(&format!("converge --yes --approve {id}")).exits(1).says("not those of the approval ID");
    assert_eq!(project.tree(".hullctl"), before);

    project.edit("worker-3", "worker-2");
    project.run(&format!("converge --yes --approve {id}")).exits(0);
    project.assert_in_sync();
    project.run(&format!("converge --yes --replace demo-worker-0 --approve {id}")).exits(1);
}

fn an_approval_id_covers_what_a_stopped_run_left(engine: &str) {
    let project = Project::gated(engine, 1, 3, "").bootstrapped();
    project.edit("worker-1", "worker-2");
    let converge = format!("converge --yes -o json --approve {}", approval_id(&project));
    project.write("fail-demo-worker-1.once", "no luck");
    let run = project.run(&converge).exits(1);
    assert_eq!(run.units("outcome", "not_started"), ["demo-worker-2"]);
    assert_eq!(project.run(&converge).exits(0).units("outcome", "applied"), ["demo-worker-1", "demo-worker-2"]);
    project.assert_in_sync();
}

fn a_terminal_gets_one_question_and_another_for_destructive_units(engine: &str) {
    let project = with_both_kinds_of_change(engine);
    let (machines, store) = (project.node_outputs("machine_id"), project.tree(".hullctl"));
    let declined = project.converse("converge", &[("Apply the changes to demo-master-0?", "n")]).exits(2);
    declined.says("2 workers: replace").says("The destructive changes to 2 units get a second question");
    assert_eq!(project.tree(".hullctl"), store);

    project
        .converse("converge", &[("Apply the changes", "y"), ("Apply the destructive changes to 2 units", "")])
        .exits(2);
    assert_eq!(project.run("check -o json").units("status", "ok"), ["base-infrastructure", "demo-master-0"]);
    assert!(project.machines_changed_since(&machines).is_empty(), "the default is no");

    project.converse("converge", &[("Apply the destructive changes", "y")]).exits(0);
    project.assert_in_sync();
}

fn a_declined_bootstrap_or_destroy_exits_1_and_changes_nothing(engine: &str) {
    let project = Project::local(engine, 1, 2, "");
    project.converse("bootstrap", &[("Apply the changes", "n")]).exits(1).says("2 workers of type small");
    assert!(!project.path(".hullctl").exists());
    project.converse("bootstrap", &[("Apply the changes to 4 units", "y")]).exits(0);

    let store = project.tree(".hullctl");
    project.converse("destroy", &[("type the cluster's prefix", "yes")]).exits(1).says("delete terraform_data.address");
    assert_eq!(project.tree(".hullctl"), store);
    project.converse("destroy", &[("type the cluster's prefix", "demo")]).exits(0);
    project.run("check").exits(1).says("was destroyed");
}

fn what_a_new_base_does_to_the_nodes_is_shown_and_approved_with_it(engine: &str) {
    let project = Project::gated(engine, 1, 1, "").bootstrapped();
    project.edit("settings: {", "settings: {network: two, ");
    let nodes = ["demo-master-0", "demo-worker-0"];
    let check = project.run("check -o json").exits(2);
    assert_eq!(check.units("status", "destructively_changed")[1..], nodes);
    let further = "May change further, once the base's new outputs are known:\n  demo-master-0, demo-worker-0\n";
    project.run("check").exits(2).says("replace terraform_data.disk").says(further);
    project.run("converge --yes --dismiss-destructive").exits(0);

    let id = check.json()["planId"].as_str().unwrap().to_owned();
    let run = project.run(&format!("converge --yes -o json --approve {id}")).exits(0);
    assert_eq!(run.units("outcome", "applied")[1..], nodes);
    project.assert_in_sync();
}

//! Extra nodes for a roll, in a cluster that hullctl didn't install.

use crate::support::project::{Project, first_engine};

const CONVERGE: &str = "converge --yes --allow-destructive";

/// Two workers. Its hooks note each turn, and the node that the file `sick` names doesn't get ready.
fn surging() -> Project {
    let hooks = "hooks: {before: 'echo $HULLCTL_ACTION $HULLCTL_NODE >>turns', ready: '! grep -qs $HULLCTL_NODE sick', timeout: 2s}";
    let project = Project::local(first_engine(), 1, 2, &format!("    maxSurge: 1\n{hooks}\n")).bootstrapped();
    project.remove("turns");
    project.edit("worker-1}", "worker-2}");
    project
}

#[test]
fn an_extra_node_comes_first_and_goes_last_and_only_with_its_roll() {
    let project = surging();
    project.run("converge --yes").exits(2);
    assert_eq!(project.read("turns"), "");
    project.run("check").exits(2).says("Extra nodes").says("demo-worker-2");
    let plan = project.run("check -o json").json()["planId"].as_str().unwrap().to_owned();
    project.run(&format!("converge --approve {plan}")).exits(0);
    assert_eq!(
        project.read("turns"),
        "create demo-worker-2\nreplace demo-worker-0\nreplace demo-worker-1\ndelete demo-worker-2\n"
    );
    project.assert_in_sync();
}

#[test]
fn a_bad_image_costs_no_running_node_and_its_extra_node_is_not_forgotten() {
    let project = surging();
    let before = project.node_outputs("machine_id");
    project.write("sick", "demo-worker-2");
    project.run(CONVERGE).exits(1).says("extra nodes stay until the next converge: demo-worker-2");
    assert_eq!(project.machines_changed_since(&before), ["demo-worker-2"]);
    project.run("status").exits(0).says("a roll's extra node");

    project.edit("worker-2}", "worker-1}");
    assert_eq!(project.run("check -o json").exits(2).units("status", "abandoned"), ["demo-worker-2"]);
    project.run("converge --yes").exits(0);
    assert_eq!(project.node_outputs("machine_id"), before);
}

#[test]
fn a_resumed_roll_goes_on_with_the_extra_node_that_it_has() {
    let project = surging();
    project.edit("before: '", "before: 'test $HULLCTL_NODE != \"$(cat stuck)\" && ");
    project.write("stuck", "demo-worker-1");
    project.run(CONVERGE).exits(1);
    project.write("stuck", "");
    project.run(CONVERGE).exits(0);
    assert_eq!(
        project.read("turns"),
        "create demo-worker-2\nreplace demo-worker-0\nreplace demo-worker-1\ndelete demo-worker-2\n"
    );
    project.assert_in_sync();
}

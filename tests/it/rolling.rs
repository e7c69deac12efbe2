//! Changing a running cluster: hooks, order, and stopping at the first sign of trouble.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::project::{Project, first_engine, on_both_engines, wait_until};

on_both_engines!(a_new_image_rolls_masters_singly_then_workers_by_their_width, cloud_configs_reach_only_new_machines);

/// `unready-NODE`, `refuse-NODE` and `hang-NODE` steer them, and `log` has what they did.
const HOOKS: &str = r#"hooks:
  before: |
    [ ! -e "refuse-$HULLCTL_NODE" ] || { echo "it holds the only copy"; exit 1; }
    echo "before $HULLCTL_NODE $HULLCTL_ACTION" >>log
  ready: |
    [ ! -e "hang-$HULLCTL_NODE" ] || [ "$HULLCTL_ACTION" = probe ] || { touch hanging; sleep 600; }
    [ ! -e "unready-$HULLCTL_NODE" ] || { echo "no kubelet"; exit 1; }
    [ ! -e bad-image ] || ! grep -qx "before $HULLCTL_NODE replace" log
  after: echo "after $HULLCTL_NODE $HULLCTL_RESULT" >>log
  timeout: 10m
"#;

fn hooked(engine: &str, masters: u32, workers: u32, more: &str) -> Project {
    let project = Project::local(engine, masters, workers, &format!("{more}{HOOKS}")).bootstrapped();
    project.remove("log");
    project
}

/// The nodes whose `before` has run since the last call.
fn touched(project: &Project) -> Vec<String> {
    let log = project.read("log");
    project.write("log", "");
    log.lines().filter_map(|line| Some(line.strip_prefix("before demo-")?.to_owned())).collect()
}

fn a_new_image_rolls_masters_singly_then_workers_by_their_width(engine: &str) {
    let project = hooked(engine, 3, 4, "    maxUnavailable: 2\n");
    let addresses = project.node_outputs("internal_ip");
    project.edit("-1}", "-2}");
    project
        .run("converge --yes --allow-destructive")
        .exits(0)
        .says("triggers_replace.image changed from worker-1 to worker-2");
    let log = project.read("log");
    let (mut out, mut widths) = (0, Vec::new());
    for line in log.lines() {
        out += if line.starts_with("before") { 1 } else { -1 };
        widths.extend(line.starts_with("before").then_some(out));
    }
    assert_eq!(touched(&project)[..3], ["master-0 replace", "master-1 replace", "master-2 replace"]);
    assert_eq!((&widths[..4], widths.len(), widths.iter().max()), (&[1, 1, 1, 1][..], 7, Some(&2)), "{log}");
    assert_eq!(project.node_outputs("internal_ip"), addresses);

    project.edit("master-2}", "master-2, size: large}");
    project.edit("worker-2}", "worker-2, tags: {team: a}}");
    project.run("converge --yes").exits(0);
    assert_eq!(touched(&project), ["master-0 update", "master-1 update", "master-2 update"], "tags run no hook");
    project.assert_in_sync();
}

#[test]
fn hooks_get_their_values_as_data() {
    let hooks = "hooks:\n  after: 'cat >\"$HULLCTL_NODE.json\"; env >\"$HULLCTL_NODE.env\"'\n";
    let project = Project::local(first_engine(), 1, 1, hooks);
    project.edit("[a, b]", "['$(touch pasted)']");
    project.write("elsewhere/.keep", "");
    let status = project
        .command("bootstrap --yes -q -f ../cluster.yaml")
        .current_dir(project.path("elsewhere"))
        .output()
        .unwrap()
        .status;
    assert!(status.success() && !project.path("pasted").exists());
    let node: Value = serde_json::from_str(&project.read("demo-master-0.json")).unwrap();
    assert_eq!((&node["action"], &node["outputs"]["internal_ip"]), (&json!("create"), &json!("10.0.16.4")));

    project.edit("1 # workers", "0");
    project.run("converge --yes --allow-destructive").exits(0);
    let environment = project.read("demo-worker-0.env");
    for expected in ["GROUP=worker", "ROLE=static", "ACTION=delete", "ZONE=$(touch pasted)", "INTERNAL_IP=10.0."] {
        assert!(environment.contains(&format!("HULLCTL_{expected}")), "{expected}\n{environment}");
    }
}

#[test]
fn a_failed_before_leaves_the_node_untouched_and_stops_the_roll() {
    let project = hooked(first_engine(), 1, 2, "");
    let machines = project.node_outputs("machine_id");
    project.edit("worker-1", "worker-2");
    project.write("refuse-demo-worker-0", "");
    let run = project.run("converge --yes --allow-destructive -o json").exits(1).says("it holds the only copy");
    assert_eq!(run.unit("demo-worker-0")["error"]["code"], "hook");
    assert_eq!((project.read("log"), project.node_outputs("machine_id")), (String::new(), machines));
    project.edit("worker-2", "worker-1");
    project.assert_in_sync();
}

#[test]
fn retrying_a_bad_image_never_costs_one_more_node() {
    let project = hooked(first_engine(), 1, 3, "");
    let machines = project.node_outputs("machine_id");
    project.edit("10m", "5s");
    project.edit("worker-1", "bad");
    project.write("bad-image", "");
    for _ in 0..2 {
        project.run("converge --yes --allow-destructive").exits(1).says("demo-worker-0 is not ready after 5s");
        assert_eq!(project.machines_changed_since(&machines), ["demo-worker-0"]);
    }
    project.edit("5s", "10m");
    project.edit("image: bad", "image: good");
    project.remove("bad-image");
    project.run("converge --yes --allow-destructive").exits(0);
    project.assert_in_sync();
}

#[test]
fn a_ready_master_goes_only_while_the_others_are_ready() {
    let project = hooked(first_engine(), 3, 0, "");
    project.write("unready-demo-master-0", "");
    project.edit("3 # masters", "1 # masters");
    project
        .run("converge --yes --allow-destructive")
        .exits(1)
        .says("demo-master-2 is left alone while demo-master-0 is not ready");
    project.edit("1 # masters", "3 # masters");
    project.run("converge --yes --allow-destructive --replace demo-master-1").exits(1).says("no kubelet");
    assert!(touched(&project).is_empty());

    let machines = project.node_outputs("machine_id");
    project.run("converge --yes --allow-destructive --replace demo-master-0 --skip-hooks").exits(0);
    assert_eq!(
        (project.machines_changed_since(&machines), touched(&project)),
        (vec!["demo-master-0".to_owned()], vec![])
    );
}

#[test]
fn an_unready_node_goes_first_and_counts_against_its_group() {
    let project = hooked(first_engine(), 1, 3, "");
    project.write("unready-demo-worker-2", "");
    project.run("converge --yes --allow-destructive --replace demo-worker-0").exits(1).says("maxUnavailable is 1");
    project.edit("before: |\n", "before: |\n    rm -f \"unready-$HULLCTL_NODE\"\n");
    project.edit("worker-1", "worker-2");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(touched(&project), ["worker-2 replace", "worker-0 replace", "worker-1 replace"]);
}

#[test]
fn with_no_readiness_check_a_run_disrupts_one_master() {
    let project = Project::local(first_engine(), 2, 1, "").bootstrapped();
    project.edit("-1}", "-1, size: large}");
    let run = project.run("converge --yes -o json").exits(2).says("No readiness check is configured");
    assert_eq!(run.units("outcome", "applied"), ["demo-master-0"]);
    assert_eq!(
        project.run("converge --yes -o json").exits(0).units("outcome", "applied"),
        ["demo-master-1", "demo-worker-0"]
    );
}

#[test]
fn a_roll_that_was_killed_finishes_its_pending_hooks() {
    let project = hooked(first_engine(), 1, 2, "");
    project.edit("sleep 600", "while [ -e \"hang-$HULLCTL_NODE\" ]; do sleep 0.1; done");
    project.edit("-1}", "-2}");
    project.write("hang-demo-master-0", "");
    let running = project.spawn("converge --yes --allow-destructive");
    wait_until("the master is awaited", || project.path("hanging").exists());
    running.signal(Signal::KILL);
    running.wait().says("downtime");
    project.remove("hang-demo-master-0");

    assert_eq!(project.run("check -o json").exits(2).unit("demo-master-0")["status"], "changed");
    project.run("converge --yes --allow-destructive").exits(0);
    let log = project.read("log");
    assert!(
        log.starts_with("before demo-master-0 replace\nafter demo-master-0 applied\nbefore demo-worker-0"),
        "{log}"
    );
    project.assert_in_sync();
}

#[test]
fn replace_keeps_what_outlives_the_machine_or_refuses() {
    let project = Project::gated(first_engine(), 1, 2, "").bootstrapped();
    let run = project.run("converge --yes --allow-destructive --replace demo-worker-1 -o json").exits(0);
    let replaced =
        json!([{"address": "terraform_data.machine", "action": "replace", "attributes": [], "drifted": false}]);
    assert_eq!(
        (run.units("outcome", "applied"), &run.unit("demo-worker-1")["changes"]),
        (vec!["demo-worker-1".to_owned()], &replaced)
    );

    project.copy("tests/fixtures/templates", "own");
    project.remove("own/gated/provider.yaml");
    project.edit("templates: ", "templates: own #");
    project.run("converge --yes --allow-destructive --replace demo-worker-1").exits(1).says("under `machine:`");
    project.edit("-1}", "-2}");
    let run = project.run("converge --yes --allow-destructive --only worker -o json").exits(0);
    assert_eq!(run.json()["units"].as_array().unwrap().len(), 2);
    assert_eq!(project.run("check -o json").exits(2).units("status", "destructively_changed"), ["demo-master-0"]);
}

fn cloud_configs_reach_only_new_machines(engine: &str) {
    let project = Project::gated(engine, 3, 1, "    cloudConfig: 'join {{ masters[0].name }} {{ joinToken }}'\n");
    project.edit("# masters", "\n  cloudConfig: !file master.j2");
    project.write(
        "master.j2",
        "{{ 'found' if founder else 'join' }} {{ masters | map(attribute='index') | list }} {{ base.password }}",
    );
    let run = project.run("bootstrap --yes -vv").exits(0).never_says("canary");
    let user_data = |node: &str| project.node_outputs("user_data")[node].as_str().unwrap().to_owned();
    assert!(user_data("demo-master-0").starts_with("found [] canary-"));
    assert!(user_data("demo-master-2").starts_with("join [0, 1] "));
    run.never_says(user_data("demo-worker-0").strip_prefix("join demo-master-0 ").unwrap());

    project.write("master.j2", "new {{ founder | tojson }} {{ masters | length }}");
    project.assert_in_sync();
    project.run("converge --yes --allow-destructive --replace demo-master-0").exits(0);
    assert_eq!(user_data("demo-master-0"), "new false 2");
    assert!(user_data("demo-master-1").starts_with("join [0] "));
}

#[test]
fn a_repair_touches_only_the_named_node() {
    let project = hooked(first_engine(), 3, 1, "");
    project.edit("-1}", "-1, size: large}");
    let run = project.run("converge --yes --allow-destructive --replace demo-master-2 --skip-hooks -o json").exits(2);
    assert_eq!(run.units("outcome", "applied"), ["demo-master-2"]);
}

#[test]
fn with_no_readiness_check_a_master_whose_change_failed_counts_as_out() {
    let project = Project::gated(first_engine(), 3, 0, "").bootstrapped();
    project.edit("master-1", "master-2");
    project.run("converge --yes --allow-destructive").exits(2);
    project.write("fail-demo-master-1.once", "");
    project.run("converge --yes --allow-destructive").exits(1);
    project.edit("master-2", "master-3");
    project.run("converge --yes --allow-destructive --only demo-master-0").exits(1).says("demo-master-1 is not ready");
    let run = project.run("converge --yes --allow-destructive -o json").exits(2);
    assert_eq!(run.units("outcome", "applied"), ["demo-master-1"]);
}

#[test]
fn with_no_readiness_check_the_only_master_stays_while_others_are_new() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    project.edit("1 # masters", "3");
    project.edit("master-1", "master-2");
    let run = project.run("converge --yes --allow-destructive -o json").exits(2);
    assert_eq!(run.units("outcome", "not_started"), ["demo-master-0"]);
}

#[test]
fn a_failure_stops_the_nodes_that_wait_for_an_engine() {
    let project = Project::gated(first_engine(), 1, 3, "    maxUnavailable: 3\n").bootstrapped();
    project.edit("worker-1", "worker-2");
    project.write("fail-demo-worker-0", "");
    let run = project.run("converge --yes --allow-destructive -j 1 -o json").exits(1);
    assert_eq!(run.units("outcome", "not_started"), ["demo-worker-1", "demo-worker-2"]);
}

#[test]
fn a_probe_that_cannot_be_run_is_no_licence_to_replace() {
    let project = Project::local(first_engine(), 3, 0, "").bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.edit("master-1}", "master-2}\nhooks: {ready: ./prob.sh}");
    project.run("converge --yes --allow-destructive").exits(1).says("hooks.ready could not be run");
    assert!(project.machines_changed_since(&machines).is_empty());
}

#[test]
fn a_bootstrap_can_replace_a_node_that_never_got_ready() {
    let project = Project::local(first_engine(), 1, 1, HOOKS);
    project.edit("10m", "5s");
    project.write("unready-demo-master-0", "");
    project.run("bootstrap --yes").exits(1).says("--replace demo-master-0");
    assert!(project.read("log").contains("after demo-master-0 unready"));
    project.run("bootstrap --rollback").exits(1).says("--yes").never_says("Rolling back");

    project.edit("5s", "10m");
    project.edit("before: |\n", "before: |\n    rm -f \"unready-$HULLCTL_NODE\"\n");
    project.run("bootstrap --yes --allow-destructive --replace demo-master-0").exits(0);
    assert_eq!(touched(&project), ["master-0 create", "master-0 replace", "worker-0 create"]);
}

#[test]
fn a_replacement_under_one_approval_is_made_once() {
    let project = Project::gated(first_engine(), 1, 2, "").bootstrapped();
    let flags = "-o json --replace demo-worker-0,demo-worker-1";
    let id = project.run(&format!("check {flags}")).json()["approvalId"].as_str().unwrap().to_owned();
    project.write("fail-demo-worker-1.once", "");
    project.run(&format!("converge --yes {flags} --approve {id}")).exits(1);
    let run = project.run(&format!("converge --yes {flags} --approve {id}")).exits(0);
    assert_eq!(run.units("outcome", "applied"), ["demo-worker-1"]);
}

#[test]
fn nodes_that_need_the_bases_change_wait_for_it() {
    let project = Project::local(first_engine(), 1, 2, "").bootstrapped();
    project.edit("[a, b]", "[a, b, c]");
    project.edit("2 # workers", "3");
    let store = project.tree(".hullctl");
    project.run("converge --yes --approve plan-0123456789abcdef").exits(1).says("not those of the plan ID");
    project.run("converge --yes --only worker").exits(2).says("--only base-infrastructure");
    assert_eq!(project.tree(".hullctl"), store);
}

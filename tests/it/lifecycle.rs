//! A cluster from bootstrap to destroy, on real engines.

use rustix::process::{Signal, kill_process_group};
use serde_json::json;

use crate::support::project::{Project, first_engine, on_both_engines, on_path, wait_until};

on_both_engines!(
    the_example_goes_through_its_whole_life,
    scaling_leaves_the_other_nodes_alone,
    a_group_that_left_the_file_is_deleted_by_its_record,
    zones_come_and_go_without_renumbering,
    a_failed_creation_is_resumed,
    destroy_needs_only_the_prefix_and_the_store,
    an_interrupted_bootstrap_saves_its_states_and_resumes,
    the_users_engine_variables_cannot_change_a_command,
    any_text_can_be_a_resources_key,
    an_ephemeral_variable_reaches_the_apply_too,
);

fn the_example_goes_through_its_whole_life(engine: &str) {
    let project = Project::example(engine, "examples/local.yaml");
    for command in ["converge --yes", "check", "destroy --yes", "output"] {
        project.run(command).exits(1).says(".hullctl has never held a cluster `sandbox`");
    }
    project
        .run("bootstrap --yes")
        .exits(0)
        .says("3 masters of type medium")
        .says("2 workers of type large")
        .says(".hullctl");
    let store = project.tree(".hullctl");
    project.run("bootstrap --yes").exits(0).says("hullctl converge");
    project.run("converge").exits(0).says("In sync: 6 units");
    let mut report = project.run("check -o json --only sandbox-worker-1").exits(0).json();
    report["units"][0]["seconds"] = json!(0);
    let unit = json!({"name": "sandbox-worker-1", "group": "worker", "status": "ok", "changes": [], "error": null, "seconds": 0});
    assert_eq!(
        report,
        json!({"version": 1, "status": "in_sync", "approvalId": null, "planId": null, "error": null, "units": [unit],
               "notes": [], "warnings": [], "outdated": [], "strays": [], "leftByKubernetes": []})
    );
    assert_eq!(project.tree(".hullctl"), store);
    assert_eq!(project.outputs()["nodes"]["sandbox-master-1"]["outputs"]["internal_ip"], "10.0.32.5");
    assert_eq!(project.run("state pull sandbox-master-0").exits(0).json()["version"], 4);

    project.run("destroy --yes").exits(0).says("Destroyed: 6 units");
    project.run("destroy --yes --engine /no/such/engine").exits(0).says("nothing left to destroy");
    project.run("converge --yes").exits(1).says("hullctl bootstrap");
    project.bootstrapped().assert_in_sync();
}

fn scaling_leaves_the_other_nodes_alone(engine: &str) {
    let project = Project::local(engine, 1, 1, "").bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.edit("1 # workers", "3 # workers");
    project.edit("1 # masters", "2 # masters");
    let new = ["demo-master-1", "demo-worker-1", "demo-worker-2"];
    assert_eq!(project.run("check -o json").exits(2).units("status", "absent"), new);
    project.run("converge --yes").exits(0).says("even number of masters");
    assert_eq!(project.machines_changed_since(&machines), new);

    project.edit("3 # workers", "1 # workers");
    project.edit("2 # masters", "1 # masters");
    assert_eq!(project.run("converge --yes -o json").exits(2).units("status", "abandoned"), new);
    let run = project.run("converge --yes --allow-destructive").exits(0);
    let done: Vec<_> = run.stderr.lines().filter(|line| line.contains(": done")).map(|line| &line[21..34]).collect();
    assert_eq!(done, ["demo-worker-2", "demo-worker-1", "demo-master-1"]);
    assert_eq!(project.node_outputs("machine_id"), machines);
    project.assert_in_sync();
}

fn a_group_that_left_the_file_is_deleted_by_its_record(engine: &str) {
    let project = Project::gated(engine, 1, 2, "").bootstrapped();
    project.edit("name: worker", "name: web");
    project.write("fail-demo-web-0.once", "no capacity");
    let run = project.run("converge --yes --allow-destructive -o json").exits(1).says("no capacity").says("Full log: ");
    assert_eq!(run.units("outcome", "applied"), ["demo-web-1"]);
    assert_eq!(run.units("outcome", "not_started"), ["demo-worker-0", "demo-worker-1"], "their successors come first");

    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(
        Vec::from_iter(project.node_outputs("machine_id").into_keys()),
        ["demo-master-0", "demo-web-0", "demo-web-1"]
    );
    project.edit("provider: gated", "provider: local");
    project.edit("settings: {dir", "#");
    project.run("converge --yes").exits(1).says("built with the provider `gated`");
}

fn zones_come_and_go_without_renumbering(engine: &str) {
    let project = Project::local(engine, 1, 2, "").bootstrapped();
    let (machines, subnets) = (project.node_outputs("machine_id"), project.outputs()["base"]["subnets"].clone());
    project.edit("zones: [a, b]", "zones: [c, b, a]");
    project.edit("2 # workers", "3 # workers");
    let run = project.run("check -o json").exits(2);
    assert_eq!(run.units("status", "ok"), ["demo-master-0", "demo-worker-0", "demo-worker-1"]);
    project.run("converge --yes").exits(0);
    assert_eq!(project.machines_changed_since(&machines), ["demo-worker-2"]);
    assert_eq!(project.outputs()["nodes"]["demo-worker-2"]["zone"], "c");
    assert_eq!(project.outputs()["base"]["subnets"]["b"], subnets["b"]);

    project.edit("zones: [c, b, a]", "zones: [c, a]");
    project.run("converge --yes --allow-destructive").exits(1).says("the zone b still holds demo-worker-1");
    project.edit("zones: [c, a]", "zones: [c, b, a]");
    project.edit("3 # workers", "3\n    zones: [a, c]");
    assert_eq!(
        project.run("converge --yes -o json").exits(2).units("status", "destructively_changed"),
        ["demo-worker-1"]
    );
    project.run("converge --yes --allow-destructive").exits(0);
    project.edit("zones: [c, b, a]", "zones: [c, a]");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(project.outputs()["base"]["subnets"], json!({"a": subnets["a"], "c": "10.0.48.0/20"}));
    project.assert_in_sync();
}

fn a_failed_creation_is_resumed(engine: &str) {
    let project = Project::gated(engine, 1, 2, "");
    project.write("fail-demo-worker-0.once", "no capacity");
    let run = project.run("bootstrap --yes -o json").exits(1).says("error in demo-worker-0").says("it resumes");
    assert_eq!(run.units("outcome", "applied"), ["base-infrastructure", "demo-master-0", "demo-worker-1"]);
    assert_eq!(run.unit("demo-worker-0")["error"]["code"], "engine");
    project.run("converge --yes").exits(1).says("hullctl bootstrap");

    // Replacing what the failure left tainted needs no further approval.
    assert_eq!(project.run("bootstrap --yes -o json").exits(0).units("outcome", "applied"), ["demo-worker-0"]);
    assert_eq!(project.read("created").lines().count(), 4);
    project.assert_in_sync();
}

fn destroy_needs_only_the_prefix_and_the_store(engine: &str) {
    let project = Project::gated(engine, 2, 2, "state: {store: elsewhere}").bootstrapped();
    project.write("cluster.yaml", "prefix: demo\nstate: {store: elsewhere}\nprovider: gone\nnodeGroups: 7");
    project.remove("home");
    let run = project.run("destroy --yes").exits(0);
    let done: Vec<_> = run.stderr.lines().filter(|line| line.contains(": done")).map(|line| &line[21..32]).collect();
    assert_eq!((done.len(), done[4]), (5, "base-infras"), "the nodes go all at once, and the base last");
    assert_eq!(project.run("state list -o json").exits(0).json(), json!([]));
}

fn an_interrupted_bootstrap_saves_its_states_and_resumes(engine: &str) {
    let project = Project::gated(engine, 1, 1, "");
    project.write("hold-demo-worker-0", "");
    for (attempt, (signal, code)) in [(Signal::INT, 130), (Signal::TERM, 143)].into_iter().enumerate() {
        let running = project.spawn("bootstrap --yes -o json");
        wait_until("the worker is being created", || project.read("created").matches("worker").count() > attempt);
        project.run("bootstrap --yes").exits(1).says("is locked by");
        // As a terminal does, and as an impatient operator does.
        kill_process_group(running.pid(), signal).unwrap();
        running.signal(signal);
        assert_eq!(running.wait().exits(code).json()["error"]["code"], "interrupted");
        assert_eq!(project.run("state pull demo-worker-0").exits(0).json()["resources"].as_array().unwrap().len(), 2);
    }
    project.remove("hold-demo-worker-0");
    project.bootstrapped().assert_in_sync();
}

fn the_users_engine_variables_cannot_change_a_command(engine: &str) {
    let mut project = Project::local(engine, 1, 0, "").bootstrapped();
    let harmful = [
        ("TF_CLI_ARGS_plan", "-destroy"),
        ("TF_WORKSPACE", "other"),
        ("TF_DATA_DIR", "/nowhere"),
        ("HULLCTL_STATE", ""),
    ];
    project.env.extend(harmful.map(|(name, value)| (name.to_owned(), value.to_owned())));
    project.run("check -vv").exits(0).never_says("eprecated");
}

#[test]
#[ignore = "needs both engines"]
fn a_cluster_keeps_its_engine() {
    let mut project = Project::local("tofu", 1, 0, "").bootstrapped();
    project.env.remove("HULLCTL_ENGINE");
    project.run("check -v").exits(0).says("Using tofu");
    project.run("converge --engine terraform").exits(0);
    project.run("check -v").exits(0).says("Using terraform");
}

#[test]
fn each_module_is_initialised_once() {
    let mut project = Project::local(first_engine(), 2, 3, "");
    let engine = on_path(first_engine()).unwrap();
    project.write_script("engine", &format!("echo $1 >>'{{dir}}/calls'; exec '{}' \"$@\"", engine.display()));
    project.env.insert("HULLCTL_ENGINE".into(), "./engine".into());
    let project = project.bootstrapped();
    assert_eq!(project.read("calls").matches("init").count(), 2);
}

#[test]
fn a_left_over_state_is_used_only_with_consent() {
    let old = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let project = Project::local(first_engine(), 1, 0, "");
    for unit in ["base-infrastructure", "demo-master-0"] {
        project.write("pulled", &old.run(&format!("state pull {unit}")).exits(0).stdout);
        project.run(&format!("state push {unit} pulled --yes")).exits(0);
    }
    project.run("bootstrap").exits(1).says("left-over state").says("--yes");
    project.converse("bootstrap", &[("Use it?", "n")]).exits(1);
    project.converse("bootstrap", &[("Use it?", "y")]).exits(0);
    assert_eq!(project.node_outputs("machine_id"), old.node_outputs("machine_id"));
    project.assert_in_sync();
}

#[test]
fn mistakes_on_the_command_line_exit_1_and_not_2() {
    let project = Project::local(first_engine(), 1, 1, "").bootstrapped();
    project.run("check --no-such-flag").exits(1);
    project.run("converge --allow-destructive --dismiss-destructive").exits(1);
    project.run("check --only wroker").exits(1).says("Did you mean `worker`?");
    project.run("converge --replace demo-worker-1").exits(1).says("there is no node `demo-worker-1`");
    project.run("state pull demo-wroker-0").exits(1).says("Did you mean `demo-worker-0`?");
    let run = project.run("-o json check --engine /no/such/engine").exits(1).says("/no/such/engine");
    assert_eq!(run.json()["error"]["code"], "invalid_input");
}

fn with_node_module(engine: &str, node: &str) -> Project {
    let project = Project::gated(engine, 1, 0, "");
    project.edit("templates: ", "templates: own #");
    project.write("own/gated/base-infrastructure/main.tf", "");
    project.write("own/gated/node/main.tf", node);
    project
}

fn any_text_can_be_a_resources_key(engine: &str) {
    let keys = r#"["$${x}", "%%{y}", "$5 {é}", "nb\u00a0sp", "\"\\\n\t\u0008\u200b\U000e0001"]"#;
    let node = format!(r#"resource "terraform_data" "machine" {{ for_each = toset({keys}) }}"#);
    let project = with_node_module(engine, &node).bootstrapped();
    project.assert_in_sync();
    project.run("destroy --yes").exits(0);
}

fn an_ephemeral_variable_reaches_the_apply_too(engine: &str) {
    let node = r#"
        variable "secrets" {
          sensitive = true
          ephemeral = true
        }
        resource "terraform_data" "machine" {
          provisioner "local-exec" { command = "echo ${var.secrets.cloudConfig} >{dir}/given" }
        }"#;
    let project = with_node_module(engine, node);
    project.edit("  instanceClass: {image: master-1}", "  cloudConfig: for-{{ node.name }}");
    let project = project.bootstrapped();
    assert_eq!(project.read("given"), "for-demo-master-0\n");
    project.run("destroy --yes").exits(0);
}

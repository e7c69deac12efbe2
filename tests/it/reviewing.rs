//! What is shown is what is done: nodes behind a changing base, IDs, and what is found out before any change.

use rustix::process::Signal;
use serde_json::json;

use crate::support::project::{Project, on_both_engines, on_path, wait_until};

on_both_engines!(
    no_node_hides_behind_the_base,
    a_plan_id_pins_every_value_from_the_dry_run_on,
    an_approval_holds_through_a_failure_and_not_for_a_moved_image,
    what_cannot_be_built_deletes_nothing,
    only_what_was_seen_is_claimed,
);

fn id(project: &Project, args: &str, field: &str) -> String {
    project.run(&format!("{args} -o json")).exits(2).json()[field].as_str().unwrap().to_owned()
}

fn no_node_hides_behind_the_base(engine: &str) {
    let project = Project::steered(engine, 1, 1, "").bootstrapped();
    project.edit("region: one", "region: one, user: admin, stamped: true");
    project.edit("master-1}", "master-1, size: large}");
    project.edit("worker-1}", "worker-2}");
    let run = project.run("check -o json").exits(2);
    assert_eq!(run.units("status", "changed"), ["base-infrastructure", "demo-master-0"]);
    assert_eq!(run.units("status", "destructively_changed"), ["demo-worker-0"]);

    // The base changes in every run from now on, and what converge prints must work all the same.
    let left = project.run("converge --yes -o json").exits(2).says("is the only master").says("Nothing drains").json();
    assert_eq!(left["approvalId"], run.json()["approvalId"]);
    project.run(&format!("converge --yes --approve {}", left["planId"].as_str().unwrap())).exits(0);
    assert_eq!(project.run("check -o json").exits(2).units("status", "ok"), ["demo-master-0", "demo-worker-0"]);

    project.edit("worker-2}", "worker-2, stamped: true}");
    let run = project.run("check -o json --diff").exits(2);
    assert_eq!(run.unit("demo-worker-0")["changes"][0]["after"]["input"], "(known after apply)");
    project.run("check").says("May change further");
    let run = project.run(&format!("converge -o json --approve {}", run.json()["planId"].as_str().unwrap())).exits(0);
    assert_eq!(run.units("outcome", "applied"), ["base-infrastructure", "demo-worker-0"]);

    // Where that output disturbs a node, it would do so in every run.
    project.edit("worker-2,", "worker-2, restamped: true,");
    project.run("converge --yes").exits(0);
    let run = project.run("converge --yes -o json").exits(2).says("not disturbed for it again");
    assert_eq!(run.units("outcome", "skipped"), ["demo-worker-0"]);
}

fn a_plan_id_pins_every_value_from_the_dry_run_on(engine: &str) {
    let project = Project::steered(engine, 1, 1, "");
    project.run("bootstrap --dry-run --diff").exits(2).says("terraform_data.firewall").says("worker-1");
    let first = id(&project, "bootstrap --dry-run", "planId");
    assert!(!project.path(".hullctl").exists());
    project.edit("worker-1", "slipped-in");
    project.run(&format!("bootstrap --yes --approve {first}")).exits(1).says("not those of the plan ID");
    project.edit("slipped-in", "worker-1");
    project.run(&format!("bootstrap --yes --approve {first}")).exits(0);

    project.edit("1 # workers", "0 # workers");
    project.edit("region: one", "region: one, allow: 192.0.2.0/24");
    project.write("key", "canary-one");
    let reviewed = project.run("check -o json --diff").exits(2).never_says("canary").json();
    let approve = format!("converge --yes --approve {}", reviewed["planId"].as_str().unwrap());
    let store = project.tree(".hullctl");
    project.write("key", "canary-two");
    project.run(&approve).exits(1).says("not those of the plan ID");
    project.write("key", "canary-one");
    project.edit("192.0.2.0/24", "0.0.0.0/0");
    assert_eq!(id(&project, "check", "approvalId"), reviewed["approvalId"]);
    project.run(&approve).exits(1).says("not those of the plan ID");
    assert_eq!(project.tree(".hullctl"), store);
    project.edit("0.0.0.0/0", "192.0.2.0/24");
    project.edit("0 # workers", "0\n    maxUnavailable: 2");
    project.run(&approve).exits(1).says("not those of the plan ID");
    project.edit("maxUnavailable: 2", "");
    project.run(&approve).exits(0);
}

fn an_approval_holds_through_a_failure_and_not_for_a_moved_image(engine: &str) {
    // The worker's cloud config names the master's machine, so it is planned again once that is replaced.
    let more =
        "    cloudConfig: '{{ masters[0].outputs.machine_id }}'\nhooks: {after: 'test ! -e next || mv next latest'}\n";
    let project = Project::steered(engine, 1, 1, more);
    project.edit("worker-1", "latest");
    project.write("latest", "image-1");
    let project = project.bootstrapped();
    for (field, master, moved_from) in [("approvalId", "master-1", "image-2"), ("planId", "master-1x", "image-3")] {
        project.edit(master, &format!("{master}x"));
        project.write("latest", moved_from);
        let (approve, machines) = (
            format!("converge --yes -o json --approve {}", id(&project, "check", field)),
            project.node_outputs("machine_id"),
        );
        project.write("fail", "");
        project.run(&approve).exits(1);
        project.remove("fail");
        let resumed = project.run(&format!("{approve} --only master")).exits(0);
        assert_eq!(resumed.unit("demo-master-0")["changes"][0]["address"], "terraform_data.attachment");
        assert_eq!(project.machines_changed_since(&machines), ["demo-master-0"]);
    }
    project.edit("master-1xx", "master-2");
    project.write("next", "image-4");
    let run =
        project.run(&format!("converge --yes -o json --approve {}", id(&project, "check", "approvalId"))).exits(2);
    assert_eq!(
        (run.units("outcome", "applied"), run.units("outcome", "skipped")),
        (vec!["demo-master-0".to_owned()], vec!["demo-worker-0".to_owned()])
    );
}

fn what_cannot_be_built_deletes_nothing(engine: &str) {
    let project = Project::steered(engine, 1, 0, "protect: true\n").bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.write("retired-master-1", "");
    project.edit("master-1}", "master-1, size: large}");
    project.run("converge --yes").exits(0);
    for args in ["check --replace demo-master-0", "converge --yes --allow-destructive --replace demo-master-0"] {
        project.run(args).exits(1).says("the group `master`").says("The image is retired.");
    }
    for (from, to, message) in [
        ("large}", "large, gigabytes: 10}", "can't shrink from 20 to 10"),
        ("region: one", "region: two", "settings.region `one`"),
    ] {
        project.edit(from, to);
        project.write("key", message);
        let store = project.tree(".hullctl");
        project.run("converge --yes --allow-destructive").exits(1).says(message);
        assert_eq!(project.tree(".hullctl"), store, "the base's change is left too");
        project.edit(to, from);
    }
    assert_eq!(project.node_outputs("machine_id"), machines);

    project.edit("protect: true", "# protect");
    assert_eq!(project.run("destroy --yes -o json").exits(1).json()["error"]["refusal"], json!({"kind": "protected"}));
    project.run("check").exits(2).says("protect changed from true to false");
    project.run("converge --yes").exits(0);
    project.edit("# protect", "protect: true");
    project.run("destroy --yes").exits(1).says("is protected");
    project.edit("protect: true", "");
    project.run("destroy").exits(1).says("deletes the whole cluster");
    project.run("destroy --yes").exits(0).says("data");
}

fn only_what_was_seen_is_claimed(engine: &str) {
    let project = Project::steered(engine, 1, 1, "hooks: {before: 'echo $HULLCTL_ACTION >>drained'}\n").bootstrapped();
    project.write("no-backups", "");
    let warnings = project.run("check -o json").exits(0).json()["warnings"].to_string();
    assert!(
        warnings.contains("demo-master-0, demo-worker-0: Check block assertion failed")
            && warnings.contains("No backup"),
        "{warnings}"
    );

    project.edit("worker-1}", "worker-1, restless: true}");
    project.remove("drained");
    project
        .run("converge --yes")
        .exits(0)
        .says("came back right after it was applied: update terraform_data.machine (input)");
    project.run("converge --yes").exits(2).says("not disturbed for it again");
    assert_eq!(project.read("drained"), "update\n");
    project.run("converge --yes --only demo-worker-0").exits(0);
    assert_eq!(project.read("drained"), "update\nupdate\n");

    let real = on_path(engine).unwrap();
    project.write_script(
        "slow",
        &format!(
            "[ \"$1\" != plan ] || {{ touch '{{dir}}/planning'; exec sleep 600; }}\nexec '{}' \"$@\"",
            real.display()
        ),
    );
    let running = project.spawn(&format!("check -o json --engine {}", project.path("slow").display()));
    wait_until("a plan has begun", || project.path("planning").exists());
    running.signal(Signal::INT);
    let run = running.wait();
    assert_eq!((run.units("status", "unchecked").len(), &run.json()["error"]["code"]), (3, &json!("interrupted")));
}

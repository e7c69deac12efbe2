//! `status` and `output`, which read the store alone.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::project::{Project, first_engine, wait_until};

fn unfinished(project: &Project) -> Vec<String> {
    let status = project.run("status -o json").exits(0).json();
    let work = status["unfinished"].as_array().unwrap().iter();
    work.map(|one| format!("{} {}", one["unit"].as_str().unwrap_or("-"), one["kind"].as_str().unwrap())).collect()
}

/// As if its template had this output.
fn set_output(project: &Project, unit: &str, name: &str, value: &str) {
    let mut state = project.run(&format!("state pull {unit}")).exits(0).json();
    state["outputs"][name] = json!({"value": value, "type": "string"});
    project.write("edited.tfstate", &state.to_string());
    project.run(&format!("state push {unit} edited.tfstate --yes")).exits(0);
}

#[test]
fn status_and_output_show_the_cluster_without_an_engine() {
    let mut project = Project::local(first_engine(), 1, 2, "").bootstrapped();
    project.env.insert("HULLCTL_ENGINE".into(), "./no-such-engine".into());
    let store = project.tree(".hullctl");
    let filters =
        vec![(r"Store: .*", "Store: [folder]"), (r"engine \w+", "engine [kind]"), (r"just now|\d+ min ago", "[when]")];
    insta::with_settings!({filters => filters}, {
        assert_snapshot!(project.run("status").exits(0).text(), @r#"
    demo: 3 nodes; provider local, layout sandbox, engine [kind]
    Store: [folder]
    Lock:  free

    NAME           ZONE  TYPE   ADDRESS      CHANGED
    demo-master-0  a     small  10.0.16.4    [when]
    demo-worker-0  a     small  10.0.21.196  [when]
    demo-worker-1  b     small  10.0.37.197  [when]

    This is what the store has recorded. `hullctl check` asks the cloud.
    "#);
    });
    let status = project.run("status -o json").json();
    assert_eq!((&status["life"], &status["lock"]), (&json!("complete"), &Value::Null));
    assert!(status["nodes"][0]["changedAt"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());

    assert_eq!(project.run("output demo-master-0 internal_ip").exits(0).text(), "10.0.16.4\n");
    assert_eq!(project.run("output base-infrastructure subnets").exits(0).json()["b"], "10.0.32.0/20");
    assert_eq!(project.run("output demo-master-0 -o json").exits(0).json()["ssh_address"], "10.0.16.4");
    project.run("output demo-master-0 internal").exits(1).says("Did you mean `internal_ip`?");
    project.run("output demo-master internal_ip").exits(1).says("Did you mean `demo-master-0`?");
    assert_eq!(project.tree(".hullctl"), store);
}

#[test]
fn status_shows_the_lock_and_each_kind_of_unfinished_work() {
    let project = Project::gated(first_engine(), 1, 0, "hooks: {after: test ! -e fail-after}");
    project.write("hold-demo-master-0", "");
    project.write("fail-demo-master-0.once", "no luck");
    let bootstrap = project.spawn("bootstrap --yes");
    wait_until("the master is being made", || project.read("created").contains("demo-master-0"));
    project.run("status").exits(0).says(&format!("(`bootstrap`, pid {})", bootstrap.pid().as_raw_nonzero()));
    assert_eq!(unfinished(&project), ["- bootstrap", "demo-master-0 applying"]);
    project.remove("hold-demo-master-0");
    bootstrap.wait().exits(1);
    assert!(unfinished(&project).contains(&"demo-master-0 attempt".to_owned()));

    project.write("fail-after", "");
    project.run("bootstrap --yes").exits(1);
    assert_eq!(unfinished(&project), ["- bootstrap", "demo-master-0 hooks"]);
    project.remove("fail-after");
    project.run("bootstrap --yes").exits(0);
    assert!(unfinished(&project).is_empty());

    project.run("output base-infrastructure password").exits(1).says("--show-sensitive").never_says("canary");
    project.run("output base-infrastructure").exits(0).never_says("canary");
    assert!(project.run("output base-infrastructure password --show-sensitive").exits(0).stdout.starts_with("canary-"));
    project.run("output --inventory").exits(1).says("demo-master-0 has neither");

    let unit = ".hullctl/demo/units/demo-master-0";
    project.write(&format!("{unit}/journal.json"), r#"{"id": "1", "creating": {}}"#);
    assert_eq!(unfinished(&project), ["demo-master-0 journal"]);
    project.write(&format!("{unit}/set-aside-1.tfstate"), &project.read(&format!("{unit}/state.tfstate")));
    assert_eq!(unfinished(&project), ["demo-master-0 set_aside"]);
    project.write(&format!("{unit}/state.tfstate"), "{");
    assert_eq!(unfinished(&project), ["demo-master-0 unreadable"]);
}

#[test]
fn the_inventory_goes_through_the_bastion_and_holds_only_plain_words() {
    let project = Project::local(first_engine(), 1, 1, "").bootstrapped();
    set_output(&project, "demo-master-0", "ssh_address", "203.0.113.4");
    let direct = project.run("output --inventory -o json").exits(0).json();
    assert_eq!(direct["all"]["hosts"]["demo-master-0"], json!({"ansible_host": "203.0.113.4", "ip": "10.0.16.4"}));
    assert_eq!(direct["all"]["vars"], json!({}));

    set_output(&project, "base-infrastructure", "bastion_address", "203.0.113.1");
    set_output(&project, "base-infrastructure", "ssh_user", "no");
    assert_snapshot!(project.run("output --inventory").exits(0).text(), @r#"
    all:
      vars:
        ansible_user: "no"
        ansible_ssh_common_args: "-o ProxyJump=no@203.0.113.1"
      hosts:
        demo-master-0:
          ansible_host: "10.0.16.4"
          ip: "10.0.16.4"
        demo-worker-0:
          ansible_host: "10.0.21.196"
          ip: "10.0.21.196"
      children:
        kube_control_plane:
          hosts:
            demo-master-0:
        etcd:
          hosts:
            demo-master-0:
        kube_node:
          hosts:
            demo-worker-0:
        k8s_cluster:
          children:
            kube_control_plane:
            kube_node:
    "#);

    for text in ["{{ 1 + 1 }}", "two words", "a\nb: c", "-v", "$USER", "%h"] {
        set_output(&project, "base-infrastructure", "ssh_user", text);
        assert_eq!(project.run("output --inventory").exits(1).says("can't go into an inventory").stdout, "");
        assert_eq!(project.run("output base-infrastructure ssh_user").stdout, format!("{text}\n"));
    }
}

#[test]
fn status_shows_protection_and_machines_that_are_outdated_off_or_missing() {
    let project = Project::local(first_engine(), 1, 2, "    cloudConfig: first-boot\nprotect: true").bootstrapped();
    project.run("status").exits(0).says("Protected").never_says("older").never_says("MACHINE");
    project.edit("first-boot", "second-boot");
    for command in ["status", "check", "check -o markdown"] {
        project
            .run(command)
            .exits(0)
            .says("older cloud config")
            .says("demo-worker-0, demo-worker-1")
            .never_says("drift");
    }
    project
        .run("check --replace outdated")
        .exits(2)
        .says("2 workers: replace")
        .says("--replace outdated --yes --approve");

    project.run("exec demo-worker-0 -- state rm terraform_data.machine").exits(0);
    let path = ".hullctl/demo/units/demo-worker-1/unit.json";
    let mut record: Value = serde_json::from_str(&project.read(path)).unwrap();
    record["off"] = json!("stopped");
    project.write(path, &record.to_string());
    project.run("status").exits(0).says("small  missing ").says("small  off (stopped) ");
    project.edit("replicas: 2", "replicas: two");
    let status = project.run("status -o json").exits(0).json();
    let machines: Vec<_> = status["nodes"].as_array().unwrap().iter().map(|node| &node["machine"]).collect();
    assert_eq!(machines, ["present", "missing", "off"]);
    assert_eq!((&status["protect"], &status["outdated"]), (&json!(true), &Value::Null));
}

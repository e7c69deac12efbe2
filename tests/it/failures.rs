//! Error codes, retries, deadlines and rollback.

use crate::support::gates::id_in;
use crate::support::project::{Project, first_engine};

const MASTER: &str = "demo-master-0";
const THROTTLED: &str = "api error RequestLimitExceeded: Request limit exceeded.";
const OVER_QUOTA: &str = "api error VcpuLimitExceeded: You have requested more vCPU capacity";

fn failing(file: &str, error: &str) -> Project {
    let project = Project::gated(first_engine(), 1, 0, "");
    project.write(file, error);
    project
}

fn stored_units(project: &Project) -> usize {
    project.run("state list -o json").exits(0).json().as_array().unwrap().len()
}

#[test]
fn a_transient_error_is_tried_again() {
    let project = failing("fail-demo-master-0.once", THROTTLED);
    project.run("bootstrap --yes").exits(0).says("trying again");
    assert_eq!(project.creations(MASTER), 2);
}

#[test]
fn retries_are_bounded() {
    let project = failing("fail-demo-master-0", THROTTLED);
    assert_eq!(project.run("bootstrap --yes -o json").exits(1).json()["error"]["code"], "rate_limited");
    assert_eq!(project.creations(MASTER), 3);
}

#[test]
fn a_lasting_error_gets_a_code_and_a_hint_and_the_bootstrap_resumes() {
    let project = failing("fail-demo-master-0", OVER_QUOTA);
    let run = project.run("bootstrap --yes -o json").exits(1).says("hint: Raise the quota");
    assert_eq!(run.unit(MASTER)["error"]["code"], "quota_exceeded");
    assert_eq!(project.creations(MASTER), 1);

    let before = project.pulled(MASTER);
    project.remove("fail-demo-master-0");
    project.run("bootstrap --yes").exits(0);
    assert_eq!(id_in(&project.pulled(MASTER), "disk"), Some(id_in(&before, "disk").unwrap()));
}

#[test]
fn a_timeout_stops_the_unit_gracefully() {
    let project = failing("hold-demo-master-0", "");
    assert_eq!(project.run("bootstrap --yes --timeout 8s -o json").exits(1).json()["error"]["code"], "timeout");
    project.release(MASTER);
    project.run("bootstrap --yes").exits(0);
}

#[test]
fn rollback_destroys_what_a_failed_bootstrap_has_made() {
    let project = failing("fail-demo-master-0", OVER_QUOTA);
    project.run("bootstrap --yes --rollback").exits(1).says("deleting terraform_data.network").says("Rolled back");
    assert_eq!(stored_units(&project), 0);
    project.run("check").exits(1).says("was destroyed");
}

#[test]
fn a_terminal_is_asked_whether_to_roll_back() {
    let project = failing("fail-demo-master-0", OVER_QUOTA);
    project.converse("bootstrap", &[("Apply the changes", "y"), ("Roll back", "n")]).exits(1);
    assert_eq!(stored_units(&project), 2);
    project.converse("bootstrap", &[("Apply the changes", "y"), ("Roll back", "y")]).exits(1).says("Rolled back");
    assert_eq!(stored_units(&project), 0);
}

#[test]
fn a_cluster_that_was_once_complete_is_never_rolled_back() {
    let project = failing("fail-demo-worker-0", OVER_QUOTA).bootstrapped();
    project.edit("0 # workers", "1");
    project.run("converge --yes").exits(1);
    project.run("bootstrap --yes --rollback").exits(0).says("exists already");
    // Nor when its record is lost, so that bootstrap takes its states in anew.
    project.remove(".hullctl/demo/cluster.json");
    project.run("bootstrap --yes --rollback").exits(1).never_says("Rolling back");
    assert_eq!(stored_units(&project), 3);
}

#[test]
fn a_rollback_that_fails_keeps_the_states() {
    let project = Project::gated(first_engine(), 1, 0, "");
    project.edit(&format!("{}/tests/fixtures/", env!("CARGO_MANIFEST_DIR")), "");
    project.write(
        "templates/gated/node/main.tf",
        "resource \"terraform_data\" \"machine\" {\n  provisioner \"local-exec\" { command = \"false\" }\n}",
    );
    let base = r#"variable "settings" { type = any }
        resource "terraform_data" "network" {
          input = var.settings.dir
          provisioner "local-exec" {
            when    = destroy
            command = "test -e ${self.input}/may-go"
          }
        }"#;
    project.write("templates/gated/base-infrastructure/main.tf", base);
    project.run("bootstrap --yes --rollback").exits(1).says("the rollback failed too");
    assert!(id_in(&project.pulled("base-infrastructure"), "network").is_some());
    project.write("may-go", "");
    project.run("destroy --yes").exits(0).says("deleting terraform_data.network");
}

/// The engine is the real one, but for the node's apply.
#[test]
fn a_creation_that_a_gateway_gave_up_on_is_named_at_once_and_not_tried_again() {
    let mut project = Project::local(first_engine(), 1, 0, "");
    let hook = r#""hook": {"resource": {"addr": "terraform_data.machine"}, "action": "create"}"#;
    let script = format!(
        r#"case "$*" in apply*{MASTER}*) echo >>{{dir}}/tries ;; *) exec {} "$@" ;; esac
        echo '{{"type": "apply_errored", {hook}}}'
        echo '{{"type": "diagnostic", "diagnostic": {{"severity": "error", "summary": "but got 504 instead"}}}}'
        exit 1"#,
        first_engine()
    );
    project.write_script("engine", &script);
    project.env.insert("HULLCTL_ENGINE".into(), "./engine".into());
    let run =
        project.run("bootstrap --yes -o json").exits(1).says("but got 504").says("terraform_data.machine (id unknown)");
    assert_eq!(run.unit(MASTER)["error"]["code"], "needs_recovery");
    project.run("bootstrap --yes").exits(1).says("--assume-absent");
    assert_eq!(project.read("tries"), "\n");
}

#[test]
fn the_largest_limits_mean_none() {
    let flags = ["-j", "--timeout", "--lock-timeout"].map(|flag| format!("{flag} {}", u64::MAX)).join(" ");
    let hooks = format!("hooks: {{ready: 'true', timeout: {}}}\n", u64::MAX);
    Project::local(first_engine(), 1, 0, &hooks).run(&format!("bootstrap --yes {flags}")).exits(0);
}

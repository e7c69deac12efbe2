//! The terraformer's worker against a real API server: the steps of its contract.

mod faults;
mod real_pods;
mod rival;
mod shoot;

use std::process::Command;

use hullctl::pod::objects::FINALIZER;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::shoot::{CONFIGURATION, NAMES, STATE, Shoot, VARIABLES, chain};
use crate::support::kubernetes::eventually;
use crate::support::project::Project;
use crate::support::testbed;

const OTHER: &str = "example.com/other";

fn state(serial: u64, lineage: &str, names: &[&str]) -> String {
    let resource = |name| {
        json!({"mode": "managed", "type": "terraform_data", "name": name,
            "provider": "provider[\"terraform.io/builtin/terraform\"]", "instances": [{"attributes": {"id": name}}]})
    };
    let resources: Vec<_> = names.iter().map(resource).collect();
    json!({"version": 4, "serial": serial, "lineage": lineage, "resources": resources}).to_string()
}

async fn validates_applies_and_destroys(engine: &str) {
    let main = chain(&[("a", "var.password")]) + "variable \"zone\" {}\noutput \"zone\" { value = var.zone }";
    let mut shoot = Shoot::new(engine, &main).await;
    shoot.project.env.insert("TF_VAR_zone".into(), "z1".into());
    shoot.config_maps.delete(STATE, &Default::default()).await.unwrap();
    shoot.patch(CONFIGURATION, json!({"metadata": {"finalizers": [OTHER]}})).await;
    shoot.project.write("pod/tfstate/terraform.tfstate", &state(7, "stale", &["stale"]));

    shoot.fails(shoot.spawn("validate"), 2, "1 to add, 0 to change, 0 to destroy");
    assert_eq!(shoot.state_text().await, "");
    assert_eq!(shoot.finalizers().await, [&[OTHER, FINALIZER][..], &[FINALIZER], &[FINALIZER]]);

    let run = shoot.succeeds("apply").says("terraform_data.a: Creation complete");
    for line in run.stderr.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["level"].is_string());
    }
    assert_eq!(shoot.terraformer().objects().outputs(&["zone"]).await.unwrap()["zone"], "z1");
    shoot.succeeds("validate");

    shoot.succeeds("destroy");
    assert!(shoot.terraformer().objects().state().await.unwrap().unwrap().is_empty());
    assert_eq!(shoot.finalizers().await, [&[OTHER][..], &[], &[]]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn terraform_validates_applies_and_destroys() {
    validates_applies_and_destroys("terraform").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn tofu_validates_applies_and_destroys() {
    validates_applies_and_destroys("tofu").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn destroy_without_a_state_only_removes_the_finalizers() {
    let shoot = Shoot::new("./no-engine", "not a module").await;
    for name in [CONFIGURATION, STATE] {
        shoot.patch(name, json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    }
    shoot.succeeds("destroy");
    assert!(shoot.finalizers().await.iter().all(Vec::is_empty));
    shoot.terraformer().objects().delete().await.unwrap();
    shoot.succeeds("destroy");
    assert_eq!(shoot.terraformer().objects().count().await.unwrap(), 0);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn bad_objects_are_refused_before_any_engine_runs() {
    let shoot = Shoot::new("./no-engine", "\nterraform {\n  backend \"s3\" {}\n}\n").await;
    shoot.fails(shoot.spawn("apply"), 1, "main.tf:3: a module must have no backend");
    shoot.patch(CONFIGURATION, json!({"data": {"main.tf": null}})).await;
    shoot.fails(shoot.spawn("apply"), 1, "demo.infra.tf-config has no key main.tf");
    shoot.configure("").await;
    shoot.secrets.delete(VARIABLES, &Default::default()).await.unwrap();
    shoot.fails(shoot.spawn("validate"), 1, "Secret demo.infra.tf-vars doesn't exist");

    shoot.configure("").await;
    shoot.patch(STATE, json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    for damaged in ["{\"version\": 4, \"canary", " ", "{}"] {
        shoot.set_state(damaged).await;
        for command in ["apply", "destroy"] {
            shoot.fails(shoot.spawn(command), 1, "demo.infra.tf-state: can't read the state");
        }
        assert_eq!(shoot.state_text().await, damaged);
    }
    shoot.patch(STATE, json!({"data": null, "binaryData": {"terraform.tfstate": "/w=="}})).await;
    shoot.fails(shoot.spawn("destroy"), 1, "binaryData");
    assert_eq!(shoot.finalizers().await[2], [FINALIZER]);

    shoot.project.remove("pod");
    shoot.project.write("pod/terraform-termination-log/in-the-way", "");
    shoot.spawn("apply").wait().exits(1).says("terraform-termination-log");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn as_terraformer_it_takes_gardeners_flags_on_either_side_of_the_command() {
    let mut shoot = Shoot::with_stand_in("echo \"$@\" >arguments; exit 7").await;
    let link = shoot.project.path("terraformer");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_hullctl"), &link).unwrap();
    shoot.project.env.extend([("NAMESPACE".into(), "elsewhere".into()), ("KUBECONFIG".into(), "absent".into())]);
    let arguments = format!(
        "--zap-devel=true -n {} {NAMES} --zap-devel apply --kubeconfig terraformer-worker --zap-log-level=info \
         --zap-stacktrace-level=error --zap-time-encoding iso8601",
        shoot.namespace
    );
    let mut command = Command::new(link);
    command.args(arguments.split_whitespace()).current_dir(shoot.project.path("")).env_clear();
    let output = command.envs(&shoot.project.env).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(7) && log.contains("Z Running terraform apply."), "{log}");
    assert!(shoot.project.read("arguments").contains(" -parallelism=4 "));

    shoot.fails(shoot.spawn("apply --kubeconfig=terraformer-worker"), 1, "in the namespace \"elsewhere\"");
}

#[test]
fn usage_errors_exit_1() {
    let project = Project::new("terraform", "");
    project.run("worker apply").exits(1).says("--state-configmap-name");
    project.run(&format!("worker plan {NAMES}")).exits(1).says("apply, destroy, validate");
    project.run(&format!("worker apply {NAMES} --zap-log-level=loud")).exits(1).says("give debug, info, error");
}

#[tokio::test]
#[ignore = "needs Kubernetes and Terraform 0.12"]
async fn a_state_from_terraform_0_12_keeps_its_resources() {
    let main = "resource \"null_resource\" \"old\" {}\n";
    let shoot = Shoot::new("terraform", main).await;
    shoot.project.write("old/main.tf", main);
    let tools = testbed::required("HULLCTL_TOOLS");
    let package = walkdir::WalkDir::new(format!("{tools}/mirror/registry.terraform.io/hashicorp/null")).min_depth(2);
    let plugins = format!("-plugin-dir={}", package.into_iter().next().unwrap().unwrap().path().display());
    for args in [["init", &plugins], ["apply", "-auto-approve"]] {
        let mut old = Command::new(format!("{tools}/terraform-0.12/bin/terraform"));
        old.args(args).current_dir(shoot.project.path("old")).env_remove("TF_CLI_CONFIG_FILE");
        let output = old.env("HOME", shoot.project.path("old")).env("CHECKPOINT_DISABLE", "1").output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let old = shoot.project.read("old/terraform.tfstate");
    assert!(old.contains("\"0.12.31\"") && old.contains("\"provider.null\""), "{old}");
    shoot.set_state(&old).await;
    let instances = async || shoot.terraformer().objects().state().await.unwrap().unwrap().instances().to_vec();
    let before = instances().await;

    shoot.succeeds("apply").says("0 added, 0 changed, 0 destroyed");
    assert!(shoot.state_text().await.contains("registry.terraform.io/hashicorp/null"));
    assert_eq!(instances().await, before);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_state_is_saved_during_the_run_and_after_a_signal() {
    let shoot = Shoot::new("terraform", &chain(&[("a", "1"), ("b", "1"), ("c", "1")])).await;
    shoot.project.write("hold-b", "");
    let worker = shoot.spawn("apply");
    shoot.reached("at-b").await;
    eventually("the first resource is saved", async || shoot.tracks("a").await).await;
    worker.signal(Signal::TERM);
    shoot.fails(worker, 1, "");
    assert!(shoot.tracks("b").await && !shoot.tracks("c").await);
    assert_eq!(shoot.state_text().await, shoot.project.read("pod/tfstate/terraform.tfstate"));
    shoot.project.remove("hold-b");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_destroy_that_outlasts_its_one_interrupt_removes_the_finalizers() {
    let script = "trap 'echo INT >>signals' INT; trap 'echo TERM >>signals' TERM\n\
                  : >started; until [ -e go ]; do sleep 0.1; done; cat last >$STATE";
    let shoot = Shoot::with_stand_in(script).await;
    shoot.set_state(&state(1, "ours", &["a"])).await;
    shoot.project.write("last", &state(2, "ours", &[]));
    let worker = shoot.spawn("destroy");
    shoot.reached("started").await;
    worker.signal(Signal::TERM);
    shoot.reached("signals").await;
    worker.signal(Signal::INT);
    eventually("the second signal is swallowed", async || worker.stderr().contains("Still waiting")).await;
    shoot.project.write("go", "");
    worker.wait().exits(0);
    assert_eq!(shoot.project.read("signals"), "INT\n");
    assert_eq!(shoot.state_text().await, state(2, "ours", &[]));
    assert!(shoot.finalizers().await.iter().all(Vec::is_empty));
}

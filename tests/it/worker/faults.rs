//! The faults of Gardener's worker, which this one must not share.

use std::io::Read;
use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use hullctl::engine::State;
use hullctl::error::Code;
use hullctl::pod::objects::{FINALIZER, STATE_KEY};
use hullctl::pod::{Encoding, RawState};
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;

use super::shoot::{STATE, Shoot, chain, tracks};
use super::state;
use crate::support::docs;
use crate::support::kubernetes::eventually;

const MANUAL: &str = "docs/terraformer.md";

fn rescue_secret(log: &str) -> &str {
    log.rsplit("kept in Secret ").next().unwrap().split(';').next().unwrap()
}

/// The state in the Secret that the run's last message names.
async fn kept_state(shoot: &Shoot, log: &str) -> State {
    let data = shoot.secrets.get(rescue_secret(log)).await.unwrap().data.unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(&data["terraform.tfstate.gz"].0[..]).read_to_string(&mut text).unwrap();
    State::parse(text).unwrap()
}

/// Nothing goes on until a person has removed the mark, which this then does.
async fn is_refused_as_incomplete(shoot: &Shoot, why: &str) {
    shoot.set_state("").await;
    for command in ["apply", "destroy"] {
        shoot
            .fails(shoot.spawn(command), 1, "kubectl annotate configmap demo.infra.tf-state hullctl/incomplete-")
            .says(why);
    }
    for result in [shoot.terraformer().apply().await, shoot.terraformer().destroy().await] {
        assert_eq!(Code::of(&result.unwrap_err()), Code::NeedsRecovery);
    }
    assert_eq!(shoot.finalizers().await, [[FINALIZER]; 3]);
    shoot.patch(STATE, json!({"metadata": {"annotations": {"hullctl/incomplete": null}}})).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn empty_and_half_written_files_are_never_uploaded() {
    let script = ": >$STATE; sleep 0.5; head -c 40 next >$STATE; sleep 0.5; cat next >$STATE\n\
                  until [ -e go ]; do sleep 0.1; done; : >$STATE; kill -9 $$";
    let shoot = Shoot::with_stand_in(script).await;
    let (first, next) = (state(1, "ours", &["a"]), state(2, "ours", &["a", "b"]));
    shoot.set_state(&first).await;
    shoot.project.write("next", &next);
    let since = shoot.config_maps.get(STATE).await.unwrap().resource_version().unwrap();
    let only_the_state = WatchParams::default().fields(&format!("metadata.name={STATE}"));
    let mut writes = shoot.config_maps.watch(&only_the_state, &since).await.unwrap().boxed();

    let worker = shoot.spawn("apply");
    loop {
        let WatchEvent::Modified(stored) = writes.try_next().await.unwrap().unwrap() else { continue };
        match &stored.data.unwrap()[STATE_KEY] {
            text if *text == next => break,
            text => assert_eq!(*text, first),
        }
    }
    shoot.project.write("go", "");
    shoot.fails(worker, 137, "SIGKILL");
    assert_eq!(shoot.state_text().await, next);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_destroy_that_leaves_no_proof_keeps_the_finalizers() {
    let shoot = Shoot::with_stand_in("cat next >$STATE").await;
    let first = state(1, "ours", &["a"]);
    shoot.set_state(&first).await;
    for (last, error) in [("", "last state is damaged"), (&first, "still tracks resources")] {
        shoot.project.write("next", last);
        shoot.fails(shoot.spawn("destroy"), 1, error);
        assert_eq!(shoot.state_text().await, first);
        assert_eq!(shoot.finalizers().await, [[FINALIZER]; 3]);
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn failed_uploads_are_repeated_during_the_run_and_after_it() {
    let shoot = Shoot::new("terraform", &chain(&[("a", "1"), ("b", "1")])).await;
    shoot.project.write("hold-a", "");
    shoot.project.write("hold-b", "");
    let worker = shoot.spawn("apply");
    shoot.reached("at-a").await;
    shoot.line.cut();
    shoot.project.remove("hold-a");
    shoot.reached("at-b").await;
    eventually("it says so", async || worker.stderr().contains("not saved yet")).await;
    shoot.line.restore();
    eventually("the upload is repeated with no further write", async || shoot.tracks("a").await).await;

    shoot.line.cut();
    shoot.project.remove("hold-b");
    eventually("the last upload fails", async || worker.stderr().contains("trying again for up to 1h")).await;
    shoot.line.restore();
    worker.wait().exits(0);
    assert_eq!(shoot.state_text().await, shoot.project.read("pod/tfstate/terraform.tfstate"));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_newer_or_foreign_state_is_not_overwritten() {
    let shoot = Shoot::new("terraform", &chain(&[("a", "var.password"), ("b", "1")])).await;
    shoot.project.write("hold-b", "");
    for theirs in [state(50, "ours", &["theirs"]), state(1, "foreign", &["theirs"])] {
        shoot.set_state(&state(1, "ours", &[])).await;
        shoot.project.write("hold-a", "");
        let worker = shoot.spawn("apply");
        shoot.reached("at-a").await;
        shoot.set_state(&theirs).await;
        shoot.project.remove("at-a");
        shoot.project.remove("hold-a");
        let run = shoot.fails(worker, 1, "something else has written to ConfigMap demo.infra.tf-state");
        assert_eq!(shoot.state_text().await, theirs);
        assert!(tracks(&kept_state(&shoot, &run.stderr).await, "a"));
        is_refused_as_incomplete(&shoot, "kept in Secret").await;
    }
    shoot.project.remove("hold-b");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_manuals_steps_bring_back_a_state_that_was_set_aside() {
    let shoot = Shoot::new("terraform", &chain(&[("a", "1")])).await;
    shoot.project.write("hold-a", "");
    let worker = shoot.spawn("apply");
    shoot.reached("at-a").await;
    shoot.set_state(&state(1, "foreign", &[])).await;
    shoot.project.remove("hold-a");
    let log = shoot.fails(worker, 1, "kept in Secret").stderr;

    shoot
        .as_admin(&docs::script(MANUAL, "rescue-").replace("demo.infra.tf-state.rescue-1a2b3c4d", rescue_secret(&log)));
    assert!(shoot.tracks("a").await);
    let apply = docs::script(MANUAL, "hullctl worker apply")
        .replace("shoot--demo", &format!("{} --base-dir pod", shoot.namespace));
    shoot.project.shell(&apply).exits(0).says("Apply complete");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_state_past_the_limit_stops_the_engine_and_can_still_be_destroyed() {
    let large = "format(\"canary%0999999d%0200000d\", 1, 1)";
    let shoot = Shoot::new("terraform", &chain(&[("large", large), ("held", "1"), ("never", "1")])).await;
    shoot.project.write("hold-held", "");
    let run = shoot.fails(shoot.spawn("apply"), 1, "whose limit is 1 MiB");
    shoot.project.remove("hold-held");
    assert!(run.stderr.len() < 20_000 && !shoot.project.path("at-never").exists());
    assert!(!shoot.terraformer().objects().is_state_empty().await.unwrap());

    shoot.as_admin(&docs::script(MANUAL, "gzip+base64:"));
    assert!(tracks(&State::parse(shoot.project.read("terraform.tfstate")).unwrap(), "large"));

    // Gardener's worker would hand this text to an engine as it is.
    let stored = shoot.state_text().await;
    shoot.project.write("plain/terraform.tfstate", &stored);
    for engine in ["terraform", "tofu"] {
        let mut destroy = Command::new(engine);
        let output =
            destroy.args(["destroy", "-auto-approve"]).current_dir(shoot.project.path("plain")).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Invalid state"),
            "{output:?}"
        );
    }
    // Gardener's client carries only this text to another cluster, and either client may restore it.
    shoot.terraformer().objects().remove_finalizers().await.unwrap();
    shoot.terraformer().objects().delete().await.unwrap();
    shoot.configure("").await;
    let carried = RawState::encode(&stored, Encoding::Base64).decode().unwrap().unwrap();
    let configuration = shoot.terraformer().objects().configuration().await.unwrap();
    shoot.terraformer().initialize(&configuration, Some(&carried)).await.unwrap();
    assert!(shoot.state_text().await == stored);

    shoot.succeeds("destroy").says("terraform_data.large: Destruction complete");
    assert!(State::parse(shoot.state_text().await).unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_state_that_cannot_be_stored_as_it_is_says_what_became_of_it() {
    let shoot = Shoot::with_stand_in("cat next >$STATE").await;
    let small = state(1, "ours", &["a"]);
    shoot.project.write("next", &(" ".repeat(1 << 20) + &small));
    shoot.succeeds("apply").says("fits only without its indentation");
    assert_eq!(shoot.state_text().await, small);

    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..1_500_000).map(|_| random.alphanumeric()).collect();
    shoot.project.write("next", &state(2, "ours", &["a", "b"]).replacen('{', &format!("{{\"canary\":\"{noise}\","), 1));
    shoot.fails(
        shoot.spawn("apply"),
        1,
        "NOT saved. Look in the cloud for what this run has made:\n  terraform_data.b",
    );
    is_refused_as_incomplete(&shoot, "terraform_data.b").await;
    shoot.set_state(&small).await;

    shoot.project.write("next", &state(2, "ours", &[]));
    shoot.patch(STATE, json!({"immutable": true})).await;
    let run = shoot.fails(shoot.spawn("destroy"), 1, "immutable");
    assert_eq!(kept_state(&shoot, &run.stderr).await.serial(), 2);
    assert_eq!(shoot.state_text().await, small);
    assert_eq!(shoot.finalizers().await, [[FINALIZER]; 3]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn errors_quote_no_secret() {
    let main = r#"variable "token" {}
        variable "region" {}
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "echo denied: ${var.password} ${var.token} in ${var.region}; exit 1" }
        }"#;
    let mut shoot = Shoot::new("terraform", main).await;
    shoot.project.env.insert("TF_VAR_token".into(), "canary-token".into());
    shoot.project.env.insert("TF_VAR_region".into(), "eu-central-1".into());
    shoot.fails(shoot.spawn("apply"), 1, "denied: (sensitive) (sensitive) in eu-central-1");
    assert!(shoot.tracks("a").await);
    for tfvars in ["password = [\"canary\"]", "password = \"canary-unclosed\n"] {
        shoot.set_tfvars(tfvars).await;
        shoot.fails(shoot.spawn("apply"), 1, "terraform.tfvars");
    }
}

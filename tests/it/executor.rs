//! `--executor kubernetes`, on the node of the shared cluster.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hullctl::store::{Journal, JournalEntry, KubernetesStore, Ledger};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::image::{hullctl_image, image_with_engine};
use crate::support::kubernetes::load_image;
use crate::support::management::Management;
use crate::support::project::{Project, Running, first_engine, wait_until};
use crate::support::stores::create_bucket;
use crate::support::testbed::{self, Moto};

const IN_PODS: &str = "--executor kubernetes";
const MASTER: &str = "demo-master-0";
/// Keeps a creation waiting until the file is made in its Pod.
const HOLD: &str = "while [ ! -e /tmp/go ]; do sleep 0.1; done";

/// A cluster of one master on the provider in `tests/fixtures/templates/scripted`.
struct Bed {
    management: Management,
    project: Project,
}

impl Bed {
    fn new() -> Self {
        let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: scripted\n\
                    templates: \"{repository}/tests/fixtures/templates\"\n\
                    masterNodeGroup:\n  replicas: 1\n  instanceClass: {image: one}\n";
        let management = Management::new();
        Self { project: management.adopt(Project::new("terraform", file), &hullctl_image(&[])), management }
    }

    fn script(&self, script: &str) {
        self.project.edit("{image: ", &format!("{{script: {}, image: ", json!(script)));
    }

    fn add_to_executor(&self, line: &str) {
        self.project.edit("executor:\n", &format!("executor:\n  {line}\n"));
    }

    /// A bootstrap whose master's Pod has made the disk, and is held in the middle of the machine.
    fn held_bootstrap(&self) -> (Running, String) {
        self.script(HOLD);
        let run = self.project.spawn(&format!("bootstrap --yes -o json {IN_PODS}"));
        wait_until("the machine is being made", || {
            let said = run.stderr();
            assert!(!said.contains("error"), "{said}");
            said.contains("demo-master-0: creating terraform_data.machine")
        });
        let pod = self.management.applying().into_iter().find(|pod| pod.contains(MASTER)).unwrap();
        (run, pod)
    }

    fn release(&self, pod: &str) {
        self.management.kubectl(&["exec", pod, "--", "sh", "-c", ": >/tmp/go"]);
    }

    fn shut_pods_out_of_the_store(&self) {
        let without_pods = r#"[{"op": "remove", "path": "/subjects/0"}]"#;
        self.management.kubectl(&["patch", "rolebinding", "hullctl-store", "--type=json", "-p", without_pods]);
    }

    fn has_saved_the_disk(&self) -> bool {
        self.project.run("state pull demo-master-0").exits(0).stdout.contains("\"disk\"")
    }
}

/// Without what differs between any two clusters.
fn comparable(mut report: Value) -> Value {
    for id in ["approvalId", "planId"] {
        report[id] = json!(report[id].is_string());
    }
    report["units"].as_array_mut().unwrap().iter_mut().for_each(|unit| unit["seconds"] = json!(0));
    report
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_take_a_cluster_through_all_four_commands_with_the_reports_of_a_local_run() {
    let management = Management::new();
    let here = Project::local("terraform", 1, 1, "");
    let mut there = management.adopt(Project::local("terraform", 1, 1, ""), &hullctl_image(&[]));
    there.env.retain(|name, _| !["PATH", "HULLCTL_ENGINE"].contains(&name.as_str()));
    there.env.insert("HULLCTL_EXECUTOR".into(), "kubernetes".into());
    let on_both = |args: &str, code| {
        let args = format!("{args} -o json");
        let (local, remote) =
            (here.run(&args).exits(code), there.run(&args).exits(code).never_says("warning: The Pod"));
        assert_eq!(comparable(remote.json()), comparable(local.json()), "{args}");
        remote
    };

    on_both("bootstrap --yes", 0).says("demo-worker-0: creating terraform_data.machine");
    assert_eq!(there.run("--state backup output -o json --show-sensitive").exits(0).json(), there.outputs());
    for project in [&here, &there] {
        project.edit("{image: master-1}", "{image: master-1, tags: {team: a}}");
        project.edit("worker-1", "worker-2");
    }
    let stored =
        || management.kubectl(&["get", "secrets,leases", "-o", "jsonpath={.items[*].metadata.resourceVersion}"]);
    let (before, machines) = (stored(), there.node_outputs("machine_id"));
    let checked = on_both("check -v", 2);
    assert_eq!(checked.stderr.matches("Started the Pod").count(), 1, "{}", checked.stderr);
    assert_eq!(stored(), before);
    on_both("converge --yes --allow-destructive", 0);
    assert_eq!(there.machines_changed_since(&machines), ["demo-worker-0"]);
    on_both("check", 0);
    on_both("destroy --yes", 0);
    management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_run_opentofu_with_a_plugin_on_the_provider_host() {
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: .\n\
                masterNodeGroup: {replicas: 1}\n";
    let management = Management::new();
    let project = management.adopt(Project::new("tofu", file), &image_with_engine("tofu", &["hashicorp/null"]));
    project.write("own/base-infrastructure/main.tf", r#"output "network" { value = "one" }"#);
    let only_when_hosted = r#"resource "null_resource" "machine" {
        provisioner "local-exec" { command = "test -n \"$TF_REATTACH_PROVIDERS\"" }
    }"#;
    project.write("own/node/main.tf", only_when_hosted);

    for command in ["bootstrap --yes", "check"] {
        project.run(&format!("{command} {IN_PODS}")).exits(0).never_says("without the provider host");
    }
    project.run(&format!("state pull {MASTER}")).exits(0).says("registry.opentofu.org/hashicorp/null");
    // The plugin that the Pod has pinned serves here too.
    project.run("destroy --yes").exits(0).says("deleting null_resource.machine");
    management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_are_adopted_after_a_kill_and_no_other_run_gets_in_their_way() {
    let bed = Bed::new();
    let Bed { management, project } = &bed;
    let (killed, pod) = bed.held_bootstrap();
    killed.signal(Signal::KILL);
    killed.wait();
    project.run("unlock --yes").exits(0);

    let password = project.outputs()["base"]["password"].as_str().unwrap().to_owned();
    let specs = management.kubectl(&["get", "pods", "-o", "json"]);
    let logs = management.kubectl(&["logs", "-l", "hullctl/role", "--tail=-1"]);
    assert!(password.starts_with("canary-") && specs.contains(&pod) && logs.contains("creating terraform_data.disk"));
    assert!(!specs.contains("canary") && !logs.contains("canary"), "{specs}{logs}");

    for local in ["bootstrap --yes", "exec demo-master-0 -- show", "state migrate --to elsewhere"] {
        project.run(local).exits(1).says(&format!("{pod} may still be applying it")).says("--executor kubernetes");
    }
    assert_eq!(project.run(&format!("check -o json {IN_PODS}")).exits(2).units("status", "busy"), [MASTER]);

    let second = project.spawn(&format!("bootstrap --yes -v {IN_PODS}"));
    wait_until("the Pod is followed", || second.stderr().contains("creating terraform_data.machine"));
    bed.release(&pod);
    let second = second.wait().exits(0).says(&format!("adopting the Pod {pod}"));
    second.never_says(&format!("Started the Pod {}/hullctl-apply", management.namespace)).never_says("canary");
    project.assert_in_sync();
    management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_that_are_deleted_mid_apply_have_saved_their_state() {
    let bed = Bed::new();
    let (run, pod) = bed.held_bootstrap();
    bed.management.kubectl(&["delete", "pod", &pod]);
    run.wait().exits(1).says(&format!("Pod {pod} was stopped from outside"));
    assert!(bed.has_saved_the_disk());
    bed.management.assert_nothing_is_left();

    bed.project.edit(HOLD, ":");
    bed.project.run("bootstrap --yes").exits(0).never_says("creating terraform_data.disk");
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_are_stopped_and_waited_for_on_an_interrupt() {
    let bed = Bed::new();
    let (run, _) = bed.held_bootstrap();
    let secrets = bed.management.kubectl(&["get", "secrets", "-l", "hullctl/pod", "-o", "name"]);
    assert!(secrets.contains(".apply.") && !secrets.contains(".order-"), "a plan's Secrets go with it: {secrets}");
    run.signal(Signal::INT);
    assert_eq!(run.wait().exits(130).unit(MASTER)["error"]["code"], "interrupted");
    assert!(bed.has_saved_the_disk());
    bed.management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_that_are_gone_for_good_can_be_forgotten() {
    let bed = Bed::new();
    let (killed, pod) = bed.held_bootstrap();
    killed.signal(Signal::KILL);
    killed.wait();
    // So that it can't end its claim, just as if it had been lost with its node.
    bed.shut_pods_out_of_the_store();
    bed.management.kubectl(&["delete", "pod", &pod, "--grace-period=1"]);
    bed.project.edit(HOLD, ":");
    bed.project.run("unlock --yes").exits(0);
    bed.project.run("bootstrap --yes").exits(1).says("`hullctl unlock --forget-pods`");

    bed.project.run("unlock --yes --forget-pods").exits(0).says(&pod);
    bed.project.run("bootstrap --yes").exits(1).says("terraform_data.machine (id unknown)");
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_apply_no_plan_that_has_grown() {
    let bed = Bed::new();
    let Bed { management, project } = &bed;
    project.run("bootstrap --yes").exits(0);
    let before = project.run("state pull demo-master-0").stdout;
    management.kubectl(&["create", "secret", "generic", "cloud", "--from-literal", "TF_VAR_rack=one"]);
    bed.add_to_executor("secrets: [cloud]");
    // The hook runs here, between the plan and the apply.
    project.write("rack.json", r#"{"stringData": {"TF_VAR_rack": "two"}}"#);
    let hook = format!("kubectl --namespace {} patch secret cloud --patch-file rack.json", management.namespace);
    project.edit("executor:\n", &format!("hooks: {{before: {hook}}}\nexecutor:\n"));
    management.kubectl(&["create", "role", "hook", "--verb", "patch", "--resource", "secrets"]);
    let operator = format!("{}:hullctl-operator", management.namespace);
    management.kubectl(&["create", "rolebinding", "hook", "--role", "hook", "--serviceaccount", &operator]);
    project.edit("image: one", "image: two");

    let run = project.run(&format!("converge --yes --allow-destructive -o json {IN_PODS}")).exits(1);
    let error = &run.unit(MASTER)["error"];
    assert_eq!(error["code"], "refused");
    assert!(
        error["message"].as_str().unwrap().contains("nothing was changed:\n  replace terraform_data.disk"),
        "{error}"
    );
    assert_eq!(project.run("state pull demo-master-0").stdout, before);
    assert_eq!(project.run("check -o json").exits(2).unit(MASTER)["status"], "destructively_changed");
    management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_save_to_s3_with_their_own_credentials_and_send_back_the_log_of_a_failure() {
    let (mut bed, moto) = (Bed::new(), Moto::start());
    let (store, mirror) = (create_bucket(&moto), create_bucket(&moto));
    bed.project.env.extend(moto.env.clone());
    let own = format!("\"kubernetes://{}?context=testbed\", mirrors: [./backup]", bed.management.namespace);
    bed.project.edit(&own, &format!("s3://{store}, mirrors: [s3://{mirror}]"));
    bed.management.kubectl(&["delete", "rolebinding", "hullctl-store"]);
    bed.project.write("aws.env", &moto.env.iter().map(|(name, value)| format!("{name}={value}\n")).collect::<String>());
    let credentials = format!("--from-env-file={}", bed.project.path("aws.env").display());
    bed.management.kubectl(&["create", "secret", "generic", "cloud", &credentials]);
    bed.add_to_executor("secrets: [cloud]");
    bed.script("echo VcpuLimitExceeded; exit 1");

    let run = bed.project.run(&format!("bootstrap --yes -o json {IN_PODS}")).exits(1).never_says("canary");
    let error = &run.unit(MASTER)["error"];
    assert_eq!(error["code"], "quota_exceeded");
    let (_, log) = error["message"].as_str().unwrap().split_once("Full log: ").unwrap();
    assert!(std::fs::read_to_string(log).unwrap().contains("VcpuLimitExceeded"));
    assert!(bed.has_saved_the_disk());
    bed.project.run(&format!("--state s3://{mirror} state pull {MASTER}")).exits(0).says("\"disk\"");
    bed.management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_get_inputs_that_are_larger_than_a_secret_also_after_the_planner_is_evicted() {
    let bed = Bed::new();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_600_000).collect();
    bed.project.write("own/big/base-infrastructure/noise", &noise);
    bed.project.write("own/big/base-infrastructure/main.tf", "output \"sum\" { value = filesha256(\"noise\") }");
    bed.project.write("own/big/node/main.tf", "resource \"terraform_data\" \"machine\" {}");
    let evict = format!("kubectl -n {} delete pods -l hullctl/role=plan --wait=false", bed.management.namespace);
    bed.project.edit("executor:\n", &format!("hooks: {{before: {evict}}}\nexecutor:\n"));
    bed.project.edit("replicas: 1", "replicas: 2");
    bed.project.edit("provider: scripted\ntemplates: ", "provider: big\ntemplates: own # ");
    let run = bed.project.run(&format!("bootstrap --yes -v {IN_PODS}")).exits(0);
    assert_eq!(run.stderr.matches("/hullctl-plan-demo-").count(), 2, "{}", run.stderr);
    assert_eq!(bed.project.outputs()["base"]["sum"], hex::encode(<sha2::Sha256 as sha2::Digest>::digest(noise)));
    bed.management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_that_cannot_run_are_reported_as_that() {
    let bed = Bed::new();
    let Bed { management, project } = &bed;
    let (file, image) = (project.read("cluster.yaml"), hullctl_image(&[]));
    let (requests, section) = ("{requests: {cpu: 1m}}", "executor:\n");
    for (from, to, code, cause) in [
        (&*image, "testbed.invalid/missing:1", "configuration_problem", "can't start: ErrImageNeverPull"),
        (&*image, &*older_image(), "configuration_problem", "must have hullctl 0."),
        (requests, "{requests: {cpu: \"999\"}}\n  scheduleTimeoutSeconds: 1", "unschedulable", "Insufficient cpu"),
        (section, "executor:\n  secrets: [lost]\n", "configuration_problem", "secret \"lost\" not found"),
        (section, "executor:\n  serviceAccount: default\n", "unauthorized", "cannot list resource"),
        ("  namespace: store-", "  namespace: other-", "unauthorized", "can't create the Pod"),
    ] {
        project.write("cluster.yaml", &file.replace(from, to));
        let error = project.run(&format!("bootstrap --yes -o json {IN_PODS}")).exits(1).json()["error"].clone();
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(cause), "{to}: {error}");
    }
    project.write("cluster.yaml", &file);
    project.run(&format!("bootstrap --yes --engine tofu {IN_PODS}")).exits(1).says("the image has no usable tofu");
    management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_that_run_out_of_memory_are_reported_as_that() {
    let bed = Bed::new();
    bed.project.edit("{cpu: 1m}}", "{cpu: 1m}, limits: {memory: 300Mi}}");
    bed.script("x=x; while :; do x=$x$x; done");
    let run = bed.project.run(&format!("bootstrap --yes -o json {IN_PODS}")).exits(1);
    let error = &run.unit(MASTER)["error"];
    assert!(error["message"].as_str().unwrap().contains("killed for lack of memory"), "{error}");
    bed.management.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a cluster that runs Pods"]
fn real_pods_hand_back_a_state_that_the_store_does_not_take() {
    let bed = Bed::new();
    let (run, pod) = bed.held_bootstrap();
    bed.shut_pods_out_of_the_store();
    bed.release(&pod);
    run.wait().exits(1).says("the state could not be saved").says("It has been saved from here").never_says("canary");
    bed.project.run("bootstrap --yes").exits(0).never_says("creating");
    bed.management.assert_nothing_is_left();
}

#[tokio::test]
#[ignore = "needs a cluster that runs Pods"]
async fn real_pods_import_what_a_lost_pod_had_created() {
    let Bed { management, project } = Bed::new();
    project.run("bootstrap --yes").exits(0);
    let id = project.node_outputs("machine_id")[MASTER].as_str().map(String::from);
    project.run("exec demo-master-0 -- state rm terraform_data.machine").exits(0);
    let client = hullctl::kubernetes::connect(Some(&testbed::kubeconfig()), None).await.unwrap();
    let store = KubernetesStore::new(client, &management.namespace, Duration::from_secs(60));
    let journal = Journal {
        id: "lost".into(),
        creating: [("terraform_data.machine".into(), JournalEntry { id: id.clone(), ..Default::default() })].into(),
        pod: Some(format!("{}/hullctl-apply-lost", management.namespace)),
    };
    let ledger = Ledger::new(Arc::new(store), Vec::new(), "demo", Duration::ZERO);
    crate::ledger::locked(&ledger, async |ledger| ledger.save_journal(MASTER, &journal).await).await.unwrap();

    project.run(&format!("converge --yes {IN_PODS}")).says("recovered terraform_data.machine");
    ledger.load().await.unwrap();
    let unit = ledger.unit(MASTER);
    assert!(unit.journal.is_none() && unit.state.as_ref().unwrap().instances().iter().any(|one| one.id == id));
}

/// Its hullctl is from before there were Pods to run.
fn older_image() -> String {
    let (dir, name) = (tempfile::tempdir().unwrap(), "testbed.invalid/older-hullctl:1");
    let program = dir.path().join("hullctl");
    std::fs::write(&program, "#!/bin/sh\necho \"error: unrecognized subcommand '$1'\"; exit 1\n").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    load_image(Path::new(&testbed::required("TESTBED_KUBERNETES")), name, &[program.to_str().unwrap()]);
    name.to_owned()
}

#[test]
fn a_pod_refuses_a_command_of_another_version() {
    let run = Project::new(first_engine(), "").run("executor-pod --started-by 0.0.1 --namespace a --pod b").exits(1);
    run.says(concat!("the image has hullctl ", env!("CARGO_PKG_VERSION"), ", and the command is run by 0.0.1"));
}

#[test]
fn pods_need_their_section_and_a_shared_store() {
    let bootstrap =
        |more| Project::local(first_engine(), 1, 0, more).run(&format!("bootstrap --yes {IN_PODS}")).exits(1);
    bootstrap("").says("needs an `executor` section");
    bootstrap("executor: {namespace: a, image: b}").says("needs a store that Pods can reach").says("state migrate");
}

//! Planning many nodes in one engine must change no report.

use serde_json::{Value, json};

use crate::support::project::{Project, on_both_engines};
use crate::support::testbed::Moto;

on_both_engines!(
    #[ignore = "needs moto"]
    drift_in_the_cloud_is_reported_alike_with_and_without_batches
);
on_both_engines!(
    #[ignore = "needs the null plugin"]
    reports_are_the_same_with_every_shortcut_on_and_off
);

const NODE: &str = r#"
variable "settings" { type = any }
variable "node" { type = any }
variable "rack" { default = "one" }

provider "aws" {
  region                      = var.settings.region
  skip_credentials_validation = true
  skip_requesting_account_id  = true
}

module "name" {
  source = "../modules/name"
  node   = var.node.name
}

resource "aws_vpc" "machine" {
  cidr_block = "10.0.0.0/16"
  tags       = { Name = module.name.text, Rack = var.node.index == 1 ? var.rack : "fixed" }

  lifecycle {
    ignore_changes = [tags["Note"]]
  }
}

output "vpc" {
  value = aws_vpc.machine.id
}

output "note" {
  value     = lookup(aws_vpc.machine.tags, "Note", null)
  sensitive = true
}
"#;

const NAME: &str =
    "variable \"node\" {}\nresource \"terraform_data\" \"kept\" {}\noutput \"text\" { value = var.node }\n";

/// The report, and how many batches were planned.
fn check(project: &Project, flags: &str) -> (Value, usize) {
    let run = project.run(&format!("check -v -o json --diff {flags}"));
    let mut report = run.json();
    for unit in report["units"].as_array_mut().unwrap() {
        unit["seconds"] = json!(0);
        // An error's message names its log file.
        unit["error"] = unit["error"]["code"].clone();
    }
    (report, run.stderr.matches("nodes in one engine: done").count())
}

fn drift_in_the_cloud_is_reported_alike_with_and_without_batches(engine: &str) {
    let moto = Moto::start();
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: .\nsettings: {region: us-east-1}\n\
                masterNodeGroup: {replicas: 1}\nnodeGroups: [{name: worker, replicas: 7}]\n";
    let mut project = Project::new(engine, file).with_env(&moto.env);
    project.write("own/base-infrastructure/main.tf", "resource \"terraform_data\" \"network\" {}");
    project.write("own/node/main.tf", NODE);
    project.write("own/modules/name/main.tf", NAME);
    project = project.bootstrapped();
    let (report, batches) = check(&project, "");
    assert_eq!((&report["status"], batches), (&json!("in_sync"), 1));

    let mut dice = fastrand::Rng::with_seed(engine.len() as u64);
    let mut vpcs: Vec<_> = project.node_outputs("vpc").into_values().collect();
    dice.shuffle(&mut vpcs);
    let tag = |vpc: &Value, key| {
        moto.call("ec2", "create_tags", json!({"Resources": [vpc], "Tags": [{"Key": key, "Value": "new"}]}), "@")
    };
    // Drift that the plan undoes, drift that changes only an output, and a machine that is gone.
    tag(&vpcs[0], "Name");
    tag(&vpcs[1], "Note");
    moto.call("ec2", "delete_vpc", json!({"VpcId": vpcs[2]}), "@");
    project.env.insert("TF_VAR_rack".into(), "two".into());
    let (report, batches) = check(&project, "");
    let unchanged = report["units"].as_array().unwrap().iter().filter(|unit| unit["status"] == "ok").count();
    assert!(batches == 1 && (5..=6).contains(&unchanged), "{report:#}");
    assert_eq!(check(&project, "--batch-plans off"), (report.clone(), 0));
}

/// `var.outside` comes from the environment, so hullctl sees a change of it no sooner than it sees drift.
const PLAIN_NODE: &str = r#"
variable "node" { type = any }
variable "outside" {
  type    = map(string)
  default = {}
}

locals {
  event = lookup(var.outside, var.node.name, "")
}

resource "null_resource" "machine" {
  triggers = { class = jsonencode(var.node.instanceClass), replaced = local.event == "replaced" }
}
"#;

/// Each is a file of the node's module, which changes the plan of a node whose event has that name.
const AWKWARD: [(&str, &str); 9] = [
    ("more", r#"resource "terraform_data" "more" { count = local.event == "more" ? 2 : 1 }"#),
    ("fewer", r#"resource "terraform_data" "fewer" { for_each = toset(local.event == "fewer" ? [] : ["a\"].b"]) }"#),
    (
        "child",
        "module \"child\" {\n source = \"../modules/name\"\n node = 1\n count = local.event == \"child\" ? 0 : 1\n}",
    ),
    ("set", r#"output "set" { value = local.event == "set" ? "" : null }"#),
    ("unset", r#"output "unset" { value = local.event == "unset" ? null : toset([1.5]) }"#),
    ("nested", r#"output "nested" { value = { a = [local.event == "nested" ? null : false] } }"#),
    ("unknown", r#"output "unknown" { value = local.event == "unknown" ? timestamp() : "" }"#),
    ("secret", "output \"secret\" {\n value = local.event == \"secret\"\n sensitive = true\n}"),
    (
        "marked",
        r#"resource "terraform_data" "marked" { input = ["a", sensitive("a")][local.event == "marked" ? 1 : 0] }"#,
    ),
];
/// No node with this file may be batched.
const PLACED: &str = r#"output "placed" { value = path.module == "." && local.event == "placed" }"#;
/// Its failure spoils the whole batch.
const GUARD: &str = "output \"guard\" {\n value = null\n precondition {\n condition = local.event != \"guard\"\n error_message = \"No.\"\n }\n}";

/// `HULLCTL_TEST_SEED` chooses other edits and events.
fn reports_are_the_same_with_every_shortcut_on_and_off(engine: &str) {
    const WORKERS: usize = 9;
    let seed = std::env::var("HULLCTL_TEST_SEED").map_or(engine.len() as u64, |seed| seed.parse().unwrap());
    let mut dice = fastrand::Rng::with_seed(seed);
    let file = |master_class: u8, workers: usize| {
        format!(
            "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: .\n\
             masterNodeGroup: {{replicas: 1, instanceClass: {{size: {master_class}}}}}\n\
             nodeGroups: [{{name: worker, replicas: {workers}}}]\n"
        )
    };
    let mut project = Project::new(engine, &file(0, WORKERS));
    project.write("own/base-infrastructure/main.tf", "resource \"terraform_data\" \"network\" {}");
    project.write("own/node/main.tf", PLAIN_NODE);
    project.write("own/node/guard.tf", GUARD);
    project.write("own/modules/name/main.tf", NAME);
    AWKWARD.iter().for_each(|(name, text)| project.write(&format!("own/node/{name}.tf"), text));
    project = project.bootstrapped();

    // Gives each event to another worker, edits the file, and returns the number of batches.
    let mut compare = |project: &mut Project, events: &[&str]| {
        let mut workers: Vec<_> = (0..WORKERS - 1).map(|index| format!("demo-worker-{index}")).collect();
        dice.shuffle(&mut workers);
        let outside: Value = workers.iter().zip(events).map(|(worker, event)| (worker.clone(), *event)).collect();
        project.env.insert("TF_VAR_outside".into(), outside.to_string());
        project.write("cluster.yaml", &file(dice.u8(0..2), dice.usize(WORKERS - 1..=WORKERS + 1)));
        let (report, batches) = check(project, "");
        let without_shortcuts = check(project, "--batch-plans off --provider-host off -j 2");
        assert_eq!(without_shortcuts, (report.clone(), 0), "seed {seed}: {outside}");
        for (at, worker) in workers.iter().enumerate() {
            let unit = report["units"].as_array().unwrap().iter().find(|unit| unit["name"] == *worker).unwrap();
            assert_eq!(unit["status"] != "ok", at < events.len(), "seed {seed}: {outside}: {unit}");
        }
        batches
    };
    let mut events: Vec<_> = AWKWARD.iter().map(|(name, _)| *name).chain(["replaced"]).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut events);
    for some in events.chunks(5) {
        assert_eq!(compare(&mut project, some), 1, "seed {seed}: {some:?}");
    }
    assert_eq!(compare(&mut project, &["guard", events[0]]), 0);

    project.write("own/node/placed.tf", PLACED);
    project.write("cluster.yaml", &file(0, WORKERS));
    project.env.remove("TF_VAR_outside");
    project.run("converge --yes").exits(0);
    assert_eq!(compare(&mut project, &["placed"]), 0);
}

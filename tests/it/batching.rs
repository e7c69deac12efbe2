//! Planning many nodes in one engine must change no report.

use serde_json::{Value, json};

use crate::support::project::{Project, on_both_engines};
use crate::support::testbed::Moto;

on_both_engines!(
    #[ignore = "needs moto"]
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
    report["units"].as_array_mut().unwrap().iter_mut().for_each(|unit| unit["seconds"] = json!(0));
    (report, run.stderr.matches("nodes in one engine: done").count())
}

fn reports_are_the_same_with_every_shortcut_on_and_off(engine: &str) {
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

    // An error in a batch belongs to the nodes that have it by themselves.
    project.write("own/node/guard.tf", "output \"guard\" {\n  value = null\n  precondition {\n    condition = var.node.index != 3\n    error_message = \"No.\"\n  }\n}\n");
    let statuses = |report: Value| {
        report["units"].as_array().unwrap().iter().map(|unit| unit["status"].clone()).collect::<Vec<_>>()
    };
    let failed = statuses(check(&project, "").0);
    assert_eq!(failed.iter().filter(|status| *status == "error").count(), 1);
    assert_eq!(statuses(check(&project, "--batch-plans off --provider-host off --only demo-worker-3").0), ["error"]);
}

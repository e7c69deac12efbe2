//! The full diff, in each format.

use insta::assert_snapshot;

use crate::support::project::{Project, first_engine, on_both_engines};
use crate::support::testbed::Moto;

on_both_engines!(each_command_shows_values_on_request_and_never_a_secret);

const ON_AWS: &str = r#"
apiVersion: hullctl/v1
kind: Cluster
prefix: demo
provider: reviewed
templates: "{repository}/tests/fixtures/templates"
zones: [us-east-1a]
settings:
  region: us-east-1
  cidr: 10.1.0.0/16
  open: {"22": 198.51.100.0/24, "6443": 10.0.0.0/8}
  principal: {Service: ec2.amazonaws.com}
masterNodeGroup: {replicas: 1, instanceClass: {ami: ami-03cf127a, instanceType: t3.medium}}
nodeGroups: [{name: worker, replicas: 2, instanceClass: {instanceType: t3.large, ami: ami-03cf127a}}]
"#;

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn an_image_roll_a_firewall_change_and_a_policy_change_on_the_aws_plugin() {
    let moto = Moto::start();
    let project = Project::new(first_engine(), ON_AWS).with_env(&moto.env).bootstrapped();
    project.edit("ami-03cf127a}}]", "ami-1e749f67}}]");
    project.edit("198.51.100.0/24", "0.0.0.0/0");
    project.edit("{Service: ec2.amazonaws.com}", "{AWS: '*'}");
    let filters = vec![
        (r"\b(i|eni|vol|subnet|sg)-[0-9a-f]{8,}", "$1-[id]"),
        (r"\bplan-[0-9a-f]+", "[plan]"),
        (r"\b[0-9a-f]{16}\b", "[id]"),
        (r#"\b(ip|ec2)(-\d+){4}"#, "$1-[address]"),
        (r#""\d+(\.\d+){3}""#, "\"[address]\""),
    ];
    insta::with_settings!({filters => filters}, {
        assert_snapshot!("aws_text", project.run("check --diff").exits(2).stdout);
        assert_snapshot!("aws_markdown", project.run("check -o markdown").exits(2).stdout);
    });
}

fn each_command_shows_values_on_request_and_never_a_secret(engine: &str) {
    let project = Project::local(engine, 1, 1, "templates: ./templates");
    project.edit("provider: local", "provider: own\nsettings: {password: canary-one}");
    project.write("templates/own/base-infrastructure/main.tf", r#"output "network" { value = "one" }"#);
    project.write(
        "templates/own/node/main.tf",
        r#"variable "node" { type = any }
           variable "settings" { type = any }
           resource "terraform_data" "machine" {
             input            = { password = sensitive(var.settings.password) }
             triggers_replace = var.node.instanceClass.image
           }"#,
    );
    let made = r#"+ triggers_replace = "worker-1""#;
    project.run("bootstrap --dry-run --diff").exits(2).says(made).never_says("canary");
    project.run("bootstrap --yes --diff").exits(0).says(made).never_says("canary");
    project.edit("canary-one", "canary-two");
    project.edit("worker-1", "worker-2");
    let (changed, secret) =
        (r#""worker-1" -> "worker-2" # forces replacement"#, "password = (sensitive) -> (sensitive)");
    let digest = regex::Regex::new("[0-9a-f]{64}").unwrap();
    for (args, code) in [("check --diff", 2), ("check -o markdown", 2), ("converge --diff", 1)] {
        let run = project.run(args).exits(code).says(changed).says(secret).never_says("canary");
        assert!(!digest.is_match(&run.text()), "{}", run.text());
    }

    let change = |args| project.run(args).exits(2).never_says("canary").unit("demo-worker-0")["changes"][0].clone();
    assert_eq!(change("check -o json").get("after"), None);
    let with_values = change("check -o json --diff");
    assert_eq!(with_values["before"]["triggers_replace"], "worker-1");
    assert_eq!(
        with_values["after"],
        serde_json::json!({"id": "(known after apply)", "input": {"password": "(sensitive)"}, "triggers_replace": "worker-2"})
    );

    let dialogue = [("[y/N] ", "d"), (secret, "y"), ("Apply the destructive changes", "d"), (changed, "n")];
    project.converse("converge", &dialogue).exits(2).never_says("canary");
    let deleted = r#"- triggers_replace = "worker-1""#;
    project.converse("destroy", &[("the cluster's prefix", "?"), (deleted, "")]).exits(1).never_says("canary");
    project.run("destroy --yes --diff").exits(0).says(deleted).never_says("canary");
}

//! The full diff, in each format.

use insta::assert_snapshot;

use crate::support::project::{Project, first_engine};
use crate::support::testbed::Moto;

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
        (r"\b[0-9a-f]{16}\b", "[id]"),
        (r#"\b(ip|ec2)(-\d+){4}"#, "$1-[address]"),
        (r#""\d+(\.\d+){3}""#, "\"[address]\""),
    ];
    insta::with_settings!({filters => filters}, {
        assert_snapshot!("aws_text", project.run("check --diff").exits(2).stdout);
        assert_snapshot!("aws_markdown", project.run("check -o markdown").exits(2).stdout);
    });
}

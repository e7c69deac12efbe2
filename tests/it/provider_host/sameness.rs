//! The same plans and the same states, with the host on and off.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{MASTER, NOTICE, engine_runs, project};
use crate::support::project::{Project, first_engine, on_both_engines};
use crate::support::testbed::{self, Moto};

const WORKER: &str = "demo-worker-0";

/// What a command planned and what it left, by node.
#[derive(Debug, PartialEq)]
struct Trace {
    plans: BTreeMap<String, Value>,
    states: BTreeMap<String, Value>,
}

impl Trace {
    fn of(project: &Project, command: &str, switch: &str) -> Self {
        std::fs::create_dir(project.path("plans")).unwrap();
        project.run(&format!("{command} --provider-host {switch}")).exits(0).never_says(NOTICE);
        let attached = engine_runs(project).iter().filter(|run| *run == "apply attached").count();
        assert_eq!(attached, if switch == "on" { 2 } else { 0 });

        let plans = project.tree("plans").into_values().map(|text| serde_json::from_slice::<Value>(&text).unwrap());
        let plans = plans.filter_map(|plan| {
            let parts = ["resource_changes", "resource_drift", "output_changes", "planned_values", "prior_state"];
            let node = plan["variables"]["node"]["value"]["name"].as_str()?;
            Some((node.to_owned(), parts.map(|part| (part, plan[part].clone())).into_iter().collect()))
        });
        let plans: BTreeMap<_, _> = plans.collect();
        assert_eq!(plans.keys().collect::<Vec<_>>(), [MASTER, WORKER]);
        project.remove("plans");

        let states = [MASTER, WORKER].map(|node| {
            let state = project.run(&format!("state pull {node}")).exits(0).json();
            (node.to_owned(), json!({"resources": state["resources"], "outputs": state["outputs"]}))
        });
        Self { plans, states: states.into() }
    }

    fn output(&self, node: &str, name: &str) -> &Value {
        &self.states[node]["outputs"][name]["value"]
    }

    fn change(&self, address: &str) -> &Value {
        let changes = self.plans[WORKER]["resource_changes"].as_array().unwrap();
        changes.iter().find(|change| change["address"] == address).unwrap()
    }
}

/// What `scenario` gives with the host, which must be what it gives without.
fn the_same_either_way<T: PartialEq + std::fmt::Debug>(scenario: impl Fn(&str) -> T) -> T {
    let hosted = scenario("on");
    assert_eq!(hosted, scenario("off"));
    hosted
}

/// Three plugins, of which helm speaks protocol 6. Every value is the same from run to run.
const MANY_PLUGINS: &str = r#"
terraform {
  required_providers {
    local = { source = "hashicorp/local" }
  }
}

module "child" { source = "../modules/child" }

data "local_file" "seed" { filename = "seed.txt" }

resource "local_file" "copy" {
  filename = "out/${var.node.name}.txt"
  content  = data.local_file.seed.content
}

data "helm_template" "chart" {
  name  = var.node.name
  chart = "./chart"
}

output "has_chart" { value = provider::local::direxists("chart") }
output "manifest" { value = data.helm_template.chart.manifest }
output "number" { value = module.child.number }
"#;

const CHILD: &str = r#"
resource "random_integer" "number" {
  min  = 7
  max  = 7
}

output "number" { value = random_integer.number.result }
"#;

const IN_JSON: &str =
    r#"{"resource": {"local_sensitive_file": {"key": {"filename": "out/${var.node.name}.key", "content": "k"}}}}"#;

const BEFORE: &str = r#"
resource "random_shuffle" "dropped" { input = ["only"] }

resource "random_integer" "old" {
  min = 3
  max = 3
}
"#;

const AFTER: &str = r#"
moved {
  from = random_integer.old
  to   = random_integer.new
}

resource "random_integer" "new" {
  min = 3
  max = 3
}

import {
  to = random_integer.adopted
  id = "15,1,50"
}

resource "random_integer" "adopted" {
  min = 1
  max = 50
}
"#;

fn many_plugins_functions_paths_moves_and_imports(engine: &str) {
    let (created, changed) = the_same_either_way(|switch| {
        let project = project(engine, 1, MANY_PLUGINS);
        for (name, text) in [
            ("modules/child/main.tf", CHILD),
            ("node/key.tf.json", IN_JSON),
            ("node/history.tf", BEFORE),
            ("node/seed.txt", "seed"),
            ("node/chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n"),
            ("node/chart/templates/map.yaml", "kind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\n"),
        ] {
            project.write(&format!("templates/own/{name}"), text);
        }
        let created = Trace::of(&project, "bootstrap --yes", switch);
        let working = project.tree("home/.local/state/hullctl/modules");
        let copy = working.iter().find(|(path, _)| path.ends_with("node/out/demo-worker-0.txt"));
        assert_eq!(copy.unwrap().1, b"seed");

        project.write("templates/own/node/history.tf", AFTER);
        (created, Trace::of(&project, "converge --yes --allow-destructive", switch))
    });
    assert_eq!(created.output(WORKER, "has_chart"), true);
    assert_eq!(created.output(WORKER, "number"), 7);
    assert!(created.output(WORKER, "manifest").as_str().unwrap().contains(WORKER));
    assert_eq!(created.change("local_sensitive_file.key")["change"]["actions"], json!(["create"]));
    // By now only the state names this type.
    assert_eq!(changed.change("random_shuffle.dropped")["change"]["actions"], json!(["delete"]));
    assert_eq!(changed.change("random_integer.new")["previous_address"], "random_integer.old");
    assert_eq!(changed.change("random_integer.adopted")["change"]["after"]["result"], 15);
}

on_both_engines!(
    #[ignore = "needs the plugin mirror"]
    many_plugins_functions_paths_moves_and_imports
);

const REGIONS: &str = r#"
provider "aws" { region = var.node.role == "master" ? "us-east-1" : "us-west-2" }

provider "aws" {
  alias  = "europe"
  region = "eu-west-1"
}

resource "aws_cloudwatch_log_group" "own" { name = var.node.name }

resource "aws_cloudwatch_log_group" "europe" {
  provider = aws.europe
  name     = var.node.name
}

output "regions" {
  value = [for group in [aws_cloudwatch_log_group.own, aws_cloudwatch_log_group.europe] : split(":", group.arn)[3]]
}
"#;

#[test]
#[ignore = "needs OpenTofu, moto and the plugin mirror"]
fn each_alias_and_each_node_keeps_its_own_region() {
    let trace = the_same_either_way(|switch| {
        let moto = Moto::start();
        Trace::of(&project("tofu", 1, REGIONS).with_env(&moto.env), "bootstrap --yes", switch)
    });
    assert_eq!(trace.output(MASTER, "regions"), &json!(["us-east-1", "eu-west-1"]));
    assert_eq!(trace.output(WORKER, "regions"), &json!(["us-west-2", "eu-west-1"]));
}

const OLD_PLUGIN: &str = r#"
terraform {
  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack" }
  }
}

resource "openstack_compute_keypair_v2" "key" {
  name       = "sameness-${var.node.name}"
  public_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe test"
}

output "fingerprint" { value = openstack_compute_keypair_v2.key.fingerprint }
"#;

#[test]
#[ignore = "needs the OpenStack testbed"]
fn the_old_openstack_plugin_gives_the_same_plans_and_states() {
    let cloud = testbed::exported(testbed::required("TESTBED_OPENSTACK").as_ref());
    let trace = the_same_either_way(|switch| {
        let project = project(first_engine(), 1, OLD_PLUGIN).with_env(&cloud);
        let trace = Trace::of(&project, "bootstrap --yes", switch);
        project.run(&format!("destroy --yes --provider-host {switch}")).exits(0).never_says(NOTICE);
        trace
    });
    assert!(trace.output(WORKER, "fingerprint").as_str().unwrap().contains(':'));
}

//! States and stores that another engine, or another version of hullctl, has written.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::gates::id_in;
use crate::support::project::{Project, first_engine};
use crate::support::testbed::{repository, required};

const CLUSTER: &str = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: templates\n\
                       masterNodeGroup: {replicas: 1}\n";
const BASE: &str = "base-infrastructure";
const NETWORK: &str = "resource \"null_resource\" \"network\" {}\n";

fn with_a_plugin(engine: &str) -> Project {
    let project = Project::new(engine, CLUSTER);
    project.write("templates/own/base-infrastructure/main.tf", NETWORK);
    project.write("templates/own/node/main.tf", "resource \"terraform_data\" \"machine\" {}\n");
    project
}

fn apply_with_terraform_0_12(project: &Project) {
    let tools = required("HULLCTL_TOOLS");
    let only_entry = |folder: PathBuf| folder.read_dir().unwrap().next().unwrap().unwrap().path();
    let version = only_entry(Path::new(&tools).join("mirror/registry.terraform.io/hashicorp/null"));
    let plugin = only_entry(only_entry(version));
    project.write("old/main.tf", NETWORK);
    // It looks for plugins in the current folder too.
    std::os::unix::fs::symlink(&plugin, project.path("old").join(plugin.file_name().unwrap())).unwrap();
    for args in [&["init", "-get-plugins=false"], &["apply", "-auto-approve"]] {
        let mut terraform = Command::new(Path::new(&tools).join("terraform-0.12/bin/terraform"));
        terraform
            .args(args)
            .current_dir(project.path("old"))
            .env_clear()
            .envs(&project.env)
            .env_remove("TF_CLI_CONFIG_FILE");
        let output = terraform.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
#[ignore = "needs both engines and Terraform 0.12"]
fn a_state_of_terraform_0_12_is_mended_after_a_backup() {
    for engine in ["terraform", "tofu"] {
        let project = with_a_plugin(engine);
        apply_with_terraform_0_12(&project);
        project.run("state push base-infrastructure old/terraform.tfstate --yes").exits(0);
        let old = project.pulled(BASE);
        assert_eq!(
            (&old["terraform_version"], &old["resources"][0]["provider"]),
            (&"0.12.31".into(), &"provider.null".into())
        );

        project.run("bootstrap --yes").exits(0).says("version 1");
        let mended = project.pulled(BASE);
        assert!(mended["resources"][0]["provider"].as_str().unwrap().ends_with("/hashicorp/null\"]"));
        assert_eq!(id_in(&mended, "network"), id_in(&old, "network"));
        assert_eq!(project.pulled("base-infrastructure --version 1"), old);
        project.run("destroy --yes").exits(0);
    }
}

#[test]
#[ignore = "needs both engines"]
fn a_cluster_keeps_its_engine_and_can_go_from_tofu_back_to_terraform() {
    let mut project = with_a_plugin("tofu").bootstrapped();
    project.env.remove("HULLCTL_ENGINE");
    let before = project.pulled(BASE);
    project.run("converge --yes").exits(0);
    assert_eq!(project.pulled(BASE), before);

    project.run("converge --yes --engine terraform").exits(0);
    let after = project.pulled(BASE);
    assert!(after["resources"][0]["provider"].as_str().unwrap().contains("registry.terraform.io"));
    assert_eq!(id_in(&after, "network"), id_in(&before, "network"));
    project.run("destroy --yes -v").exits(0).says("bin/terraform");
}

/// Written by the first release. It is never regenerated: every later version has to read it as it is.
pub fn store_of_format_1() -> Project {
    let (project, fixture) = (Project::new(first_engine(), ""), repository().join("tests/fixtures/store-format-1/."));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(project.path("")).status().unwrap().success());
    project
}

#[test]
fn a_store_of_format_1_is_read_checked_and_destroyed() {
    let project = store_of_format_1();
    project.run("check").exits(0).says("In sync: 2 units");
    assert_eq!(project.node_outputs("image")["demo-master-0"], "two");
    assert_eq!(project.pulled("demo-master-0 --version 1")["outputs"]["image"]["value"], "one");
    project.remove("templates");
    project.run("destroy --yes").exits(0).says("Destroyed: 2 units");
}

#[test]
fn a_newer_format_is_refused() {
    let project = store_of_format_1();
    project.write("store/demo/cluster.json", r#"{"format": 3, "layout": {"unheard": "of"}}"#);
    let before = project.tree("store");
    for command in ["check", "bootstrap --yes", "destroy --yes", "state list", "state migrate --to new"] {
        project.run(command).exits(1).says("has store format 3").says("Upgrade hullctl");
    }
    assert_eq!(project.tree("store"), before);
}

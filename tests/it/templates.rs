//! What holds for every template and example, with no cloud.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::project::{Project, first_engine, on_both_engines};
use crate::support::testbed::repository;

const TEMPLATES: [&str; 3] = ["templates", "examples/kubernetes/own/templates", "examples/reference/templates"];

on_both_engines!(every_template_is_formatted);

/// The files below `folder` that end in `.extension`, each with its text.
fn files(folder: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let paths =
        walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(|entry| entry.unwrap().path().to_owned());
    let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    wanted.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn run_engine(project: &Project, engine: &str, folder: &Path, args: &[&str]) -> String {
    let mut command = assert_cmd::Command::new(engine);
    let run = command.args(args).current_dir(folder).env_clear().envs(&project.env).assert().success();
    String::from_utf8_lossy(&run.get_output().stdout).into_owned()
}

fn every_template_is_formatted(engine: &str) {
    for folder in TEMPLATES {
        run_engine(
            &Project::new(engine, ""),
            engine,
            &repository().join(folder),
            &["fmt", "-check", "-diff", "-recursive"],
        );
    }
}

#[test]
#[ignore = "needs the AWS and OpenStack plugins"]
fn every_template_is_valid_without_a_warning() {
    let project = Project::new("terraform", "");
    TEMPLATES.into_iter().for_each(|folder| project.copy_in(folder));
    // A shared module is validated with the modules that call it.
    let roots = files(&project.path(""), "tf").into_iter().map(|(path, _)| path);
    let roots = roots.filter(|path| path.ends_with("main.tf") && !path.iter().any(|part| part == "modules"));
    let roots: Vec<_> = roots.map(|path| path.parent().unwrap().to_owned()).collect();
    assert!(roots.len() >= 8, "{roots:?}");
    for root in roots {
        run_engine(&project, "terraform", &root, &["init"]);
        let said = run_engine(&project, "terraform", &root, &["validate", "-no-color"]);
        assert!(!said.contains("Warning"), "{}\n{said}", root.display());
    }
}

#[test]
fn a_bad_setting_is_reported_with_its_line_before_any_engine_starts() {
    // The file, a mistake made in it, a text on the line to blame, and what is said.
    for (example, from, to, blamed, message) in [
        ("aws", "sshAllowList", "sshAlowList", "sshAlowList", "sshAllowList"),
        ("aws", "10.0.0.0/16", "10.0.0.300/16", "cidr:", "is not a CIDR"),
        ("aws", "ami: ami-03cf127a # likewise", "", "instanceClass", "ami: is required"),
        ("aws-with-nat", "layout: with-nat", "layout: without-nat", "bastion:", "not allowed"),
        ("openstack", "dnsServers", "dnsServer", "dnsServer:", "dnsServers"),
        (
            "openstack",
            "apiAllowList: [198.51.100.0/24]",
            "apiAllowList: [198.51.100.0]",
            "apiAllowList",
            "is not a CIDR",
        ),
        ("openstack", "      image: test", "", "instanceClass", "image: is required"),
        ("openstack-existing-network", "existingSubnet: shared", "", "settings:", "existingSubnet: is required"),
        ("local", "size: large", "sise: large", "sise", "size"),
    ] {
        let project = Project::example("./engine", &format!("examples/{example}.yaml"));
        project.write("engine", "#!/bin/sh\ntouch {dir}/started\n");
        std::fs::set_permissions(project.path("engine"), PermissionsExt::from_mode(0o700)).unwrap();
        project.edit(from, to);
        let file = project.read("cluster.yaml");
        let line = file[..file.rfind(blamed).unwrap()].split('\n').count();

        project.run("bootstrap --yes").exits(1).says(&format!("cluster.yaml:{line}:")).says(message);
        assert!(!project.path("started").exists() && !project.path(".hullctl").exists(), "{example}: {to}");
    }
}

#[test]
fn the_sandbox_example_lives_and_is_destroyed() {
    let project = Project::example(first_engine(), "examples/local.yaml").bootstrapped();
    assert_eq!(project.node_outputs("internal_ip").len(), 5);
    project.assert_in_sync();
    assert_eq!(project.run("destroy --yes -o json").exits(0).units("outcome", "applied").len(), 6);
}

#[test]
fn every_example_cluster_file_is_named_by_a_test() {
    let tests: String = files(&repository().join("tests/it"), "rs").into_iter().map(|(_, text)| text).collect();
    let mut examples = files(&repository().join("examples"), "yaml");
    examples.retain(|(_, text)| text.lines().any(|line| line == "kind: Cluster"));
    assert!(!examples.is_empty());
    for (path, _) in examples {
        let path = path.strip_prefix(repository()).unwrap().display();
        assert!(tests.contains(&format!("\"{path}\"")), "no test runs {path}");
    }
}

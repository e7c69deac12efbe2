//! The manual's commands and links.
//!
//! A block marked `console booted` needs machines that boot, and is not run here. It may show only commands that the
//! tests in `booting` run, and lines that those commands have printed.

use std::path::PathBuf;

use crate::support::docs::{blocks, page, script};
use crate::support::project::{Project, first_engine};
use crate::support::stores::{put_object, unique_name};
use crate::support::testbed::{Moto, kubeconfig, repository, required};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = ["docs", "examples"].into_iter().flat_map(|folder| walkdir::WalkDir::new(repository().join(folder)));
    let paths = docs.map(|entry| entry.unwrap().path().to_owned()).chain([repository().join("README.md")]);
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// A page's `console` blocks run in turn in one folder. Each line that they show must be among what is printed.
#[test]
fn every_transcript_is_what_the_commands_print() {
    let mut ran = 0;
    for (path, page) in pages().iter().filter(|(_, page)| blocks(page, "console").next().is_some()) {
        let project = with_examples();
        let transcript: String = blocks(page, "console").map(|block| format!("\n{block}")).collect();
        for step in transcript.split("\n$ ").skip(1) {
            let (script, shown) = step.split_once('\n').unwrap_or((step, ""));
            let output = project.with_hullctl_on_path("sh").args(["-c", script]).output().unwrap();
            let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let is_printed = shown.lines().all(|line| printed.contains(line));
            assert!(
                is_printed && matches!(output.status.code(), Some(0 | 2)),
                "{}: {script}\n{printed}",
                path.display()
            );
            ran += 1;
        }
    }
    assert!(ran > 0);
}

/// Shell blocks that [`every_command_that_the_manual_shows_succeeds`] leaves out, by a text in each, and why.
const ELSEWHERE: [(&str, &str); 11] = [
    ("scripts/test ", "the_readme_leads_to_a_sandbox runs its first line; the second runs these tests"),
    ("aws-cloud up", "the_readme_leads_to_a_cluster_on_the_emulator"),
    ("lab-worker-0", "provider_docs"),
    ("hullctl worker apply", "worker::faults"),
    ("tf-state", "worker::faults"),
    ("admin.conf", "it needs machines that boot"),
    ("hullctl kubectl ", "booting"),
    ("hullctl ssh ", "booting"),
    ("hullctl etcd ", "booting"),
    ("scripts/bench", "it needs an idle machine"),
    ("CRASH_KILLS", "crash, with fewer kills"),
];

/// What an example can only make up, and what takes its place.
const PLACEHOLDERS: [(&str, &str); 6] = [
    // The API server outlives a run of this test.
    ("namespace hullctl", "namespace $NAMESPACE"),
    (
        "hullctl exec demo-worker-0 -- import aws_instance.node",
        "hullctl exec demo-worker-0 -- import terraform_data.machine",
    ),
    (
        "hullctl exec demo-worker-0",
        "hullctl exec demo-worker-0 -- state rm terraform_data.machine; hullctl exec demo-worker-0",
    ),
    (" --listen 0.0.0.0:9479", ""),
    ("hullctl watch", "exec hullctl watch --listen 127.0.0.1:0"),
    ("ssh \"", "test -n \""),
];

/// A cluster with a past and a mirror, in the folder `start`, and the buckets that the examples name.
fn scene(moto: &Moto) -> Project {
    let more = "hooks: {ready: 'true'}\nstate: {mirrors: [./backup]}\n";
    let mut project = Project::local(first_engine(), 1, 2, more).with_env(&moto.env).bootstrapped();
    project.env.insert("KUBECONFIG".into(), kubeconfig().display().to_string());
    for image in ["worker-1}", "worker-1x}", "worker-1xx}"] {
        project.edit(image, &image.replace('}', "x}"));
        project.run("converge --yes --allow-destructive").exits(0);
    }
    ["bucket", "new"].into_iter().for_each(|bucket| put_object(moto, bucket, ""));
    project.write("home/.config/fish/completions/.keep", "");
    project.env.insert("NAMESPACE".into(), unique_name());
    project.copy("deploy", "deploy");
    project.write("aws.env", "AWS_REGION=us-east-1\n");
    project.write("prod.yaml", &project.read("cluster.yaml"));
    project.write("examples/local.yaml", &page("examples/local.yaml"));
    project.shell("mkdir start; cp -a cluster.yaml .hullctl backup start").exits(0);
    project
}

#[test]
#[ignore = "needs moto and an API server"]
fn every_command_that_the_manual_shows_succeeds() {
    let (moto, mut ran) = (Moto::start(), 0);
    let project = scene(&moto);
    for (path, page) in pages() {
        let own = blocks(&page, "sh").filter(|block| !ELSEWHERE.iter().any(|(text, _)| block.contains(text)));
        // The reference's lines are alternatives, and a guide's are steps.
        let is_reference = path.ends_with("commands.md");
        for script in own.flat_map(|block| if is_reference { block.lines().collect() } else { vec![block] }) {
            let mut steps = vec!["rm -rf cluster.yaml .hullctl backup"];
            steps.extend((!script.starts_with("hullctl init")).then_some("cp -a start/. ."));
            if script.contains("set-aside") {
                steps.push("(cd .hullctl/demo/units/demo-worker-0; cp state.tfstate set-aside-1a2b3c4d.tfstate)");
            }
            let script =
                PLACEHOLDERS.iter().fold(script.to_owned(), |script, (shown, real)| script.replace(shown, real));
            project.shell(&format!("{}\n{script}", steps.join("\n"))).exits(if script.contains("watch") {
                130
            } else {
                0
            });
            ran += 1;
        }
    }
    assert!(ran > 0);
}

fn with_examples() -> Project {
    let project = Project::new(first_engine(), "");
    project.remove("cluster.yaml");
    project.copy("examples", "examples");
    let _ = std::fs::remove_dir_all(project.path("examples/.hullctl"));
    project
}

#[test]
fn the_readme_leads_to_a_sandbox() {
    let first = script("README.md", "cargo run").lines().next().unwrap().replace("cargo run --release --", "hullctl");
    with_examples().shell(&first).exits(0).says("The cluster is complete");
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn the_readme_leads_to_a_cluster_on_the_emulator() {
    let mut project = with_examples();
    project.env.insert("HULLCTL_TOOLS".into(), required("HULLCTL_TOOLS"));
    let steps = script("README.md", "aws-cloud up").replace("/tmp/moto", "./moto");
    let steps = format!("trap 'scripts/testbeds/aws-cloud down ./moto' EXIT\n{steps}");
    let steps = steps.replace("scripts/", &format!("{}/scripts/", repository().display()));
    project.shell(&steps).exits(0).says("The cluster is complete: 6 units").says("Destroyed: 6 units");
}

#[test]
fn the_cluster_file_that_the_manual_shows_is_valid() {
    Project::new(first_engine(), blocks(&page("docs/cluster-file.md"), "yaml").next().unwrap())
        .run("validate")
        .exits(0);
}

#[test]
fn every_link_leads_to_a_file() {
    let link = regex::Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(path.with_file_name(&target[1]).exists(), "{} links to {}", path.display(), &target[1]);
        }
    }
}

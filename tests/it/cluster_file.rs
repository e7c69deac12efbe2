//! Files as people write them, and the errors for those that are wrong.

use std::path::PathBuf;

use hullctl::config::ClusterText;
use insta::assert_snapshot;

use crate::support::project::{Project, first_engine};

const CLEAN: &str = "\
apiVersion: hullctl/v1
kind: Cluster
prefix: demo
provider: local
zones: [a, b]
masterNodeGroup:
  replicas: 3
  instanceClass: {size: large, image: one}
nodeGroups:
  - name: worker
    replicas: 2
    instanceClass: {size: large, image: two}
";

/// All that a file means, or its error.
fn meaning(text: &str) -> String {
    let file = ClusterText { text: text.to_owned(), name: "cluster.yaml".into(), dir: PathBuf::from("/") };
    match file.cluster() {
        Ok(cluster) => format!("{:?}", (cluster.address, cluster.provider.name, cluster.layout, cluster.zones, cluster.settings, cluster.groups)),
        Err(error) => format!("{error:#}"),
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let as_json = serde_json::to_string_pretty(&serde_yaml::from_str::<serde_json::Value>(CLEAN).unwrap()).unwrap();
    for text in [
        format!("---\n{CLEAN}---\n"),
        format!("%YAML 1.2\n---\n{CLEAN}...\n"),
        format!("{CLEAN}settings:\nhooks:\nstate:\nkubernetes:\nlayout:\n"),
        CLEAN.replace("local", "LOCAL").replace("replicas: 3", "replicas: \"3\""),
        CLEAN.replace("{size: large, image: one}", "&m {size: large, image: one}").replace("{size: large, image: two}", "{<<: *m, image: two}"),
        as_json.replace("  ", "\t"),
        as_json,
    ] {
        assert_eq!(meaning(&text), meaning(CLEAN), "{text}");
    }
}

#[test]
fn a_windows_file_in_an_odd_folder_gives_the_clean_files_cluster() {
    let project = Project::new(first_engine(), CLEAN);
    let folder = "mes dépôts/l'été";
    project.write(&format!("{folder}/cluster.yaml"), &format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")));
    let mut bootstrap = project.command("bootstrap --yes");
    bootstrap.env("HULLCTL_FILE", format!("{folder}/cluster.yaml")).env("HOME", project.path(folder));
    assert!(bootstrap.output().unwrap().status.success());

    let mut check = assert_cmd::Command::from_std(project.command("check -f -"));
    check.env("HULLCTL_STATE", format!("{folder}/.hullctl")).write_stdin(CLEAN).assert().success();

    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(project.path("cluster.yaml"), utf16).unwrap();
    project.run("validate").exits(1).says("not as UTF-16");
}

#[test]
fn every_mistake_is_reported_at_once_with_its_place() {
    let text = CLEAN.replace("replicas: 3", "replicsa: 3").replace("image: one", "image: 1.30").replace("prefix: demo", "prefix: My_Cluster")
        + "    zones: [c]\n  - name: worker\n    replicas: -1\n    cloudConfig: '{{ oops'\n"
        + "settings: {cidr: 10.0.0.1/16}\nhooks: {timeout: soon}\nstate: {store: 'gs://bucket'}\n";
    assert_snapshot!(meaning(&text), @"");
}

#[test]
fn what_is_ambiguous_or_malformed_names_its_cause() {
    let texts = [
        format!("{CLEAN}prefix: other\n"),
        format!("{CLEAN}---\n{CLEAN}"),
        CLEAN.replace("  replicas: 3", "\treplicas: 3"),
        CLEAN.replace("provider: local", "provider: asw"),
        CLEAN.replace("provider: local", "provider: local\nlayout: with-nat"),
        CLEAN.replace("name: worker", "name: master"),
        CLEAN.replace("    replicas: 2\n", ""),
        CLEAN.replace("replicas: 3", "replicas: 0"),
        CLEAN.replace("replicas: 2", "replicas: 2\n    cloudConfig: !file missing.yaml"),
        CLEAN.replace("prefix: demo", "prefix: {{ name }}"),
        "# nothing\n".to_owned(),
        "- a list\n".to_owned(),
    ];
    assert_snapshot!(texts.map(|text| meaning(&text)).join("\n"), @"");
}

#[test]
fn input_past_a_limit_is_refused() {
    let doubling: String = (1..40).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1)).collect();
    let texts = [
        format!("k0: &k0 [x]\n{doubling}"),
        format!("a: {}", "[".repeat(200_000)),
        CLEAN.replace("replicas: 2", "replicas: 4998"),
        CLEAN.replace("replicas: 2", "replicas: 99999999999"),
        CLEAN.replace("name: worker", &format!("name: {}", "w".repeat(60))),
    ];
    assert_snapshot!(texts.map(|text| meaning(&text)).join("\n"), @"");
    let project = Project::new(first_engine(), &format!("{CLEAN}{}", "# more\n".repeat(200_000)));
    project.run("validate").exits(1).says("larger than the limit of 1 MiB");
}

#[test]
fn own_templates_are_checked_before_anything_is_changed() {
    let project = Project::gated(first_engine(), 1, 1, "");
    project.copy("tests/fixtures/templates", "own");
    project.edit("templates: ", "templates: own #");
    project.write("own/gated/node/more.tf", "\nterraform {\n  backend \"s3\" {}\n}\n");
    project.run("bootstrap --yes").exits(1).says("own/gated/node/more.tf:3: a module must have no backend");
    project.write("own/gated/node/more.tf", "module \"gone\" {\n  source = \"../modules/gone\"\n}\n");
    project.run("bootstrap --yes").exits(1).says("can't initialise the module node");
    project.remove("own/gated/node/more.tf");
    project.edit("{image: worker-1}", "{image: 1.30}");
    project.run("bootstrap --yes").exits(1).says("1.30 would be read as the number 1.3");
    assert!(!project.path(".hullctl").exists());
}

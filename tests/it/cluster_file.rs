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
        Ok(cluster) => format!(
            "{:?}",
            (cluster.address, cluster.provider.name, cluster.layout, cluster.zones, cluster.settings, cluster.groups)
        ),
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
        CLEAN
            .replace("{size: large, image: one}", "&m {size: large, image: one}")
            .replace("{size: large, image: two}", "{<<: *m, image: two}"),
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
    let text = CLEAN
        .replace("replicas: 3", "replicsa: 3")
        .replace("image: one", "image: 1.30")
        .replace("prefix: demo", "prefix: My_Cluster")
        + "    zones: [c]\n  - name: worker\n    replicas: -1\n    cloudConfig: '{{ oops'\n"
        + "settings: {cidr: 10.0.0.1/16}\nhooks: {timeout: soon}\nstate: {store: 'gs://bucket'}\n";
    assert_snapshot!(meaning(&text), @r#"
    cluster.yaml:3: prefix: "My_Cluster" doesn't match ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$. It names every resource: a DNS label, of lower-case letters, digits and hyphens.
    cluster.yaml:6: masterNodeGroup.replicas: is required. It is the number of machines.
    cluster.yaml:7: masterNodeGroup.replicsa: unknown key. Did you mean `replicas`?
    cluster.yaml:8: masterNodeGroup.instanceClass.image: 1.30 is read as a number, and text is needed here. Quote it: "1.30"
    cluster.yaml:13: nodeGroups[0].zones[0]: `c` is not among the cluster's `zones`. Use one of: a, b.
    cluster.yaml:14: nodeGroups[1].name: duplicate group name `worker`. Give each group its own.
    cluster.yaml:15: nodeGroups[1].replicas: -1 is less than the minimum of 0
    cluster.yaml:16: nodeGroups[1].cloudConfig: line 1 of the cloud config: syntax error: unexpected end of input, expected end of variable block
    cluster.yaml:17: settings.cidr: "10.0.0.1/16" is not a CIDR such as 10.0.0.0/16
    cluster.yaml:18: hooks.timeout: `soon` is not a duration such as 90s or 10m
    cluster.yaml:19: state.store: unknown kind of store `gs://`; a store is a folder, s3://BUCKET/PATH or kubernetes://NAMESPACE
    "#);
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
        format!("{CLEAN}hooks: {{timeout: .inf}}\n"),
        "# nothing\n".to_owned(),
        "- a list\n".to_owned(),
    ];
    assert!(meaning(&CLEAN.replace("kind: ", "kind:\u{a0}")).contains("Line 2 has a no-break"));
    assert_snapshot!(texts.map(|text| meaning(&text)).join("\n"), @r#"
    cluster.yaml:13: duplicate key `prefix`, which line 3 has already. Keep one of the two.
    cluster.yaml:14: a second document begins here. Keep one document to a file.
    cluster.yaml:7: this is not valid YAML: tabs disallowed within this context (block indentation). Check the indentation and quotes.
    cluster.yaml:4: provider: unknown provider `asw`. Use one of: aws, local, openstack.
    cluster.yaml:5: layout: unknown layout `with-nat` for local. Use one of: sandbox.
    cluster.yaml:10: nodeGroups[0].name: `master` is the masters' group. Choose another name.
    cluster.yaml:10: nodeGroups[0].replicas: is required. It is the number of machines.
    cluster.yaml:7: masterNodeGroup.replicas: 0 is less than the minimum of 1
    cluster.yaml:12: nodeGroups[0].cloudConfig: can't read /missing.yaml: No such file or directory (os error 2)
    cluster.yaml:3: a key must be plain text. Put quotes around `{{ }}`.
    cluster.yaml:13: hooks.timeout: .inf is no finite number. Give one, or quote it if it is text.
    cluster.yaml is empty. `hullctl init` writes a file to start from.
    cluster.yaml:1: must be a mapping of keys to values, not a list
    "#);
}

#[test]
fn a_node_template_is_held_to_the_rules_of_kubernetes() {
    let template = "    nodeTemplate:
      labels: {node-role.kubernetes.io/edge: '', tier: a b, Example.com/x: y}
      annotations: {Example.com/note: any text at all, a/b/c: x}
      taints: [{key: -gpu, effect: NoSchedule}, {key: a, effect: NoExecute}, {key: a, value: 1, effect: NoExecute}]
";
    assert_snapshot!(meaning(&format!("{CLEAN}{template}")), @r#"
    cluster.yaml:14: nodeGroups[0].nodeTemplate.labels.Example.com/x: Kubernetes takes no key `Example.com/x`. After any `dns.name/` come at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end.
    cluster.yaml:14: nodeGroups[0].nodeTemplate.labels.tier: Kubernetes takes no value `a b`. Give at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end.
    cluster.yaml:15: nodeGroups[0].nodeTemplate.annotations.a/b/c: Kubernetes takes no key `a/b/c`. After any `dns.name/` come at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end.
    cluster.yaml:16: nodeGroups[0].nodeTemplate.taints[0]: Kubernetes takes no key `-gpu`. After any `dns.name/` come at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end.
    cluster.yaml:16: nodeGroups[0].nodeTemplate.taints[2]: a Node has only one taint `a` with this effect. Keep one of the two.
    cluster.yaml:16: nodeGroups[0].nodeTemplate.taints[2].value: 1 is read as a number, and text is needed here. Quote it: "1"
    "#);
}

#[test]
fn a_bare_timeout_is_seconds() {
    for timeout in ["90", "'90'", "90.5", "1m30s"] {
        let text = format!("{CLEAN}hooks: {{timeout: {timeout}}}\n");
        let cluster = ClusterText { text, name: String::new(), dir: PathBuf::from("/") }.cluster().unwrap();
        assert_eq!(cluster.hook_timeout.as_secs(), 90);
    }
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
    assert_snapshot!(texts.map(|text| meaning(&text)).join("\n"), @r#"
    cluster.yaml:18: with its aliases expanded the file passes the limit of 500000 values or 32 MiB
    cluster.yaml:1: values are nested more than 32 deep, which is the limit
    cluster.yaml:9: nodeGroups: the cluster has 5001 nodes, and the limit is 5000
    cluster.yaml:11: nodeGroups[0].replicas: 99999999999 is greater than the maximum of 5000
    cluster.yaml:10: nodeGroups[0]: the node name demo-wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww-1 is longer than 63 characters. Shorten the prefix or the group's name.
    "#);
    let project = Project::new(first_engine(), &format!("{CLEAN}{}", "# more\n".repeat(200_000)));
    project.run("validate").exits(1).says("larger than the limit of 1 MiB");

    project.write("large", &"x".repeat(1 << 20));
    let tags: String = (0..5000).map(|number| format!("    k{number}: !file large\n")).collect();
    project.write("cluster.yaml", &format!("{CLEAN}settings:\n  tags:\n{tags}"));
    let refused = project.run("validate").exits(1).says("cluster.yaml:47: settings.tags.k32: with this one");
    refused.says("together pass the limit of 32 MiB").never_says("k33");
}

#[test]
#[cfg(target_os = "linux")]
fn a_cloud_config_that_runs_away_is_refused_in_bounded_memory() {
    let doubling = |start: &str, step: &str| {
        let body = format!("{{% for _ in range(64) %}}{{% set all.one = {step} %}}{{% endfor %}}");
        format!("{{% set all = namespace(one={start}) %}}{body}{{{{ all.one }}}}")
    };
    let capped = |template: &str, command: &str| {
        let more = format!("    cloudConfig: |\n      #cloud-config\n      {template}\n");
        let script = format!("ulimit -d 500000; hullctl {command}");
        let run = Project::local(first_engine(), 1, 1, &more).shell(&script).exits(1);
        run.says("line 2 of the cloud config: it makes too much text or takes too many steps")
    };
    for template in [
        &doubling("'x'", "all.one ~ all.one"),
        &doubling("'x'", "all.one + all.one"),
        &doubling("'x'", "all.one | replace('x', 'xx')"),
        &doubling("'x'", "[all.one, all.one] | join"),
        "{{ 'x' * 10**10 }}",
        "{{ ([1] * 10**8) | list }}",
        "{{ 'x' | indent(10**10, true) }}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
    ] {
        capped(template, "validate").says("cluster.yaml:13: nodeGroups[0].cloudConfig");
    }
    // This one shows only with a node's values.
    let late = format!("{{% if node.name %}}{}{{% endif %}}", doubling("node.name", "all.one ~ all.one"));
    capped(&late, "bootstrap --yes").says("demo-worker-0");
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

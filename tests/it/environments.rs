//! Several cluster files merged into one cluster.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::project::{Project, first_engine};
use crate::support::testbed::Moto;

const SHARED: &str = "\
apiVersion: hullctl/v1
kind: Cluster
provider: local
zones: [a, b]
settings:
  tags: {team: platform, temporary: 'yes'}
masterNodeGroup: {replicas: 1}
nodeGroups:
  - {name: worker, replicas: 1, instanceClass: {size: small, image: one}}
  - {name: edge, replicas: 0}
";

fn project(later: &str) -> Project {
    let project = Project::new(first_engine(), SHARED);
    project.write("prod.yaml", later);
    project
}

#[test]
fn later_files_are_merged_over_earlier_ones_and_groups_by_name() {
    let project = project(
        "prefix: prod\nzones: [c]\nsettings:\n  tags: {temporary: null, tier: gold}\nmasterNodeGroup:\n\
         nodeGroups:\n  - {name: gpu, replicas: 2}\n  - {name: worker, replicas: 3, instanceClass: {size: large}}\n",
    );
    let printed = project.run("validate --print -f cluster.yaml -f prod.yaml").exits(0).stdout;
    assert_snapshot!(printed, @r"
    apiVersion: hullctl/v1
    kind: Cluster
    provider: local
    zones:
    - c
    settings:
      tags:
        team: platform
        tier: gold
    masterNodeGroup:
      replicas: 1
    nodeGroups:
    - name: worker
      replicas: 3
      instanceClass:
        size: large
        image: one
    - name: edge
      replicas: 0
    - name: gpu
      replicas: 2
    prefix: prod
    ");
    project.write("merged.yaml", &printed);
    assert_eq!(project.run("validate --print -f merged.yaml").exits(0).stdout, printed);

    let both = "cluster.yaml with prod.yaml is valid: 6 nodes";
    project.run("-f cluster.yaml validate -f prod.yaml").exits(0).says(both);
    let mut from_variable = assert_cmd::Command::from_std(project.command("validate"));
    let said = from_variable.env("HULLCTL_FILE", "cluster.yaml:prod.yaml").assert().success();
    assert!(String::from_utf8_lossy(&said.get_output().stdout).contains(both));
    project.run("validate -f - -f -").exits(1).says("standard input can be read only once");
    project.run("init --provider local -f a.yaml -f b.yaml").exits(1).says("init writes one file");
}

#[test]
fn each_mistake_names_the_file_and_line_that_gave_it() {
    let project = project(
        "prefix: prod
hoks:
settings: {cidr: wide}
nodeGroups:
  - name: gpu
  - name: edge
    instanceClass: {image: 1.30}
    cloudConfig: !file gone.yaml
  - {name: edge, replicas: 1}
",
    );
    project.edit("size: small", "sise: small");
    project.write("last.yaml", "\nsettings: {cidr: narrow}\nmasterNodeGroup: {replicas: null}\n");
    let errors = project.run("validate -f cluster.yaml -f prod.yaml -f last.yaml").exits(1).stderr;
    assert_snapshot!(errors.replace(project.path("").to_str().unwrap(), ""), @r#"
    error: cluster.yaml:9: nodeGroups[0].instanceClass.sise: unknown key. Did you mean `size`?
      prod.yaml:2: hoks: unknown key. Did you mean `hooks`?
      prod.yaml:5: nodeGroups[0].replicas: is required. It is the number of machines.
      prod.yaml:7: nodeGroups[1].instanceClass.image: 1.30 is read as a number, and text is needed here. Quote it: "1.30"
      prod.yaml:8: nodeGroups[1].cloudConfig: can't read gone.yaml: No such file or directory (os error 2)
      prod.yaml:9: nodeGroups[2].name: duplicate group name `edge`. Give each group its own.
      last.yaml:2: settings.cidr: "narrow" doesn't match /([89]|1[0-6])$. The network's addresses, a /16 or larger. Changing them replaces the network and every node.
      last.yaml:2: settings.cidr: "narrow" is not a CIDR such as 10.0.0.0/16
      last.yaml:3: masterNodeGroup.replicas: is required. It is the number of machines.
    "#);
    project.write("last.yaml", "zones: [a]\nzones: [b]\n");
    let found = project.run("validate -o json -f cluster.yaml -f last.yaml").exits(1).json();
    assert_eq!([&found["mistakes"][0]["file"], &found["mistakes"][0]["line"]], [&json!("last.yaml"), &json!(2)]);
}

#[test]
fn a_path_is_relative_to_the_file_that_gives_it() {
    let project = Project::new(first_engine(), "");
    let more = "templates: own\nhooks: {ready: ./ready}\nstate: {mirrors: [backup]}\n";
    project.write("it's shared/base.yaml", &format!("{SHARED}{more}"));
    project.write("it's shared/own/local/provider.yaml", "extends: local");
    project.write_script("it's shared/ready", "touch asked");
    let own = "prefix: prod\nhooks: {after: touch done}\nmasterNodeGroup: {cloudConfig: !file boot}\n";
    project.write("prod/cluster.yaml", own);
    project.write("prod/boot", "#cloud-config");
    project.write("elsewhere/small.yaml", "nodeGroups: [{name: worker, replicas: 0}]");
    let mut bootstrap = assert_cmd::Command::from_std(project.command("bootstrap --yes"));
    bootstrap.args(["-f", "it's shared/base.yaml", "-f", "prod/cluster.yaml", "-f", "elsewhere/small.yaml"]);
    let said = String::from_utf8(bootstrap.assert().success().get_output().stdout.clone()).unwrap();
    let pasted = r"status -f 'it'\''s shared/base.yaml' -f prod/cluster.yaml -f elsewhere/small.yaml";
    assert!(said.contains(pasted), "{said}");
    for made in ["it's shared/asked", "it's shared/backup/prod", "prod/done", "prod/.hullctl/prod"] {
        assert!(project.path(made).exists(), "{made}");
    }
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn the_example_makes_two_environments_with_an_extra_role() {
    let moto = Moto::start();
    let project = Project::example(first_engine(), "examples/environments/cluster.yaml").with_env(&moto.env);
    project.copy_in("examples/environments");
    project.run("validate").exits(1).says("prefix: is required");
    let production = project.run("validate --print -o json -f cluster.yaml -f production.yaml").exits(0).json();
    let machine = json!({"instanceType": "m5.xlarge", "ami": "ami-03cf127a"});
    assert_eq!(production["nodeGroups"], json!([{"name": "worker", "replicas": 3, "instanceClass": machine}]));

    // Production's seven units would show no more than its two.
    project.write("small.yaml", "masterNodeGroup: {replicas: 1}\nnodeGroups: null\n");
    let environments = [("staging", "", 1), ("production", "-f small.yaml", 2)];
    let each = |command: &str| {
        let running = environments
            .map(|(name, more, _)| project.spawn(&format!("{command} -f cluster.yaml -f {name}.yaml {more}")));
        running.into_iter().for_each(|run| drop(run.wait().exits(0)));
    };
    each("bootstrap --yes");
    each("check");
    for (name, _, actions) in environments {
        let profile = moto.instance(&format!("{name}-master-0"))["IamInstanceProfile"]["Arn"].take();
        assert!(profile.as_str().unwrap().ends_with(&format!("/{name}-node")), "{profile}");
        let policy = json!({"RoleName": format!("{name}-node"), "PolicyName": "node"});
        let allowed = moto.call("iam", "get_role_policy", policy, "length(PolicyDocument.Statement[0].Action)");
        assert_eq!(allowed, actions);
    }
}

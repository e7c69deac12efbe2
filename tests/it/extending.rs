//! Adding to a built-in provider, and finding today's provider.

use hullctl::config::{ClusterText, Provider};
use hullctl::error::Code;
use serde_json::json;

use crate::support::project::{Project, first_engine};
use crate::support::testbed::repository;

#[test]
fn an_extension_adds_files_and_settings_and_disturbs_no_machine() {
    let project = Project::local(first_engine(), 1, 1, "").bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.edit("provider: local", "provider: local\ntemplates: own");
    project.write("own/local/base-infrastructure/owner.tf", r#"output "owner" { value = var.settings.owner }"#);
    project.write("own/local/node/index.tf", r#"output "index" { value = var.node.index }"#);
    project.write("own/local/master-node/etcd.tf", r#"output "etcd" { value = "${local.address}:2379" }"#);
    project.run("check").exits(1).says("holds only a part of one").says("write `extends: local` in");

    project.write("own/local/provider.yaml", "\nextends: lokal\n");
    project.run("check").exits(1).says("provider.yaml:2: extends: `lokal` is no built-in provider. Did you mean");
    project.write("own/local/provider.yaml", "extends: local\n\nmachin: []\n");
    project.run("check").exits(1).says("own/local/provider.yaml:3: machin: unknown field");
    let schema = "settings: {required: [owner], properties: {owner: {type: string}}}";
    project.write("own/local/provider.yaml", &format!("extends: local\n{schema}"));
    project.edit("templates: own", "templates: own\nsettings: {cidr: wide}");
    project.run("check").exits(1).says("settings.owner: is required").says("is not a CIDR");

    project.edit("cidr: wide", "owner: platform");
    project.run("converge --yes").exits(0);
    assert_eq!(project.outputs()["base"]["owner"], "platform");
    assert_eq!(json!(project.node_outputs("index")), json!({"demo-master-0": 0, "demo-worker-0": 0}));
    assert_eq!(json!(project.node_outputs("etcd")), json!({"demo-master-0": "10.0.16.4:2379", "demo-worker-0": null}));
    assert_eq!(project.machines_changed_since(&machines), [""; 0]);
}

#[test]
fn an_extension_adds_to_the_lists_of_the_manifest() {
    let project = Project::new(first_engine(), "");
    let own = "extends: aws\nharmless: [aws_instance.monitoring]\nlayouts: [with-nat, isolated]\n\
               instanceClass: {required: [diskType], properties: {diskType: {enum: [io2]}, elasticIp: null}}";
    project.write("own/corp/provider.yaml", own);
    let built_in = Provider::find("aws", None).unwrap().manifest;
    let own = Provider::find("corp", Some(&project.path("own"))).unwrap().manifest;
    assert_eq!(own.harmless.unwrap(), [built_in.harmless.unwrap(), vec!["aws_instance.monitoring".into()]].concat());
    assert_eq!(own.layouts.len(), built_in.layouts.len() + 1);
    assert_eq!(own.layouts[1].description, built_in.layouts[1].description);
    let class = own.instance_class.unwrap();
    assert_eq!(class["required"], json!(["instanceType", "ami", "diskType"]));
    assert_eq!(class["properties"]["diskType"]["enum"], json!(["io2"]));
    assert!(class["properties"].get("elasticIp").is_none() && class["properties"].get("ami").is_some());
}

#[test]
fn exported_templates_are_the_built_in_ones_and_overwrite_nothing() {
    let project = Project::local(first_engine(), 1, 1, "templates: out\n");
    project.run("templates export out").exits(0).says("out/aws, out/local, out/openstack");
    let mut compare = assert_cmd::Command::new("diff");
    compare.arg("-r").arg(repository().join("templates")).arg(project.path("out")).assert().success();
    project.run("validate").exits(0);

    project.remove("out/aws");
    project.run("templates export out").exits(1).says("out/local exists");
    assert!(!project.path("out/aws").exists());
    project.run("templates export out --provider awss").exits(1).says("Did you mean `aws`?");
}

#[test]
fn todays_provider_is_found_from_a_file_that_is_otherwise_invalid() {
    let project = Project::new(first_engine(), "");
    project.write("own/corp/provider.yaml", "extends: local");
    project.write("own/broken/provider.yaml", "extends: [");
    let find = |more: &str, name| {
        let text = format!("prefix: demo\nnodeGroups: 7\n{more}");
        let address = ClusterText { text, name: "cluster.yaml".into(), dir: project.path("") }.address().unwrap();
        address.provider(name).map(|found| found.map(|provider| provider.manifest.extends))
    };
    assert_eq!(find("", "local").unwrap(), Some(None));
    assert_eq!(find("templates: own", "local").unwrap(), Some(None));
    assert_eq!(find("templates: own", "corp").unwrap(), Some(Some("local".into())));
    for (more, name) in [("", "corp"), ("templates: own", "other"), ("templates: gone", "local")] {
        assert_eq!(find(more, name).unwrap(), None, "{more} {name}");
    }
    for (more, name, said) in [("templates: own", "broken", "not valid YAML"), ("templates: [own]", "corp", "be text")]
    {
        let error = find(more, name).unwrap_err();
        assert!(Code::of(&error) == Code::InvalidInput && error.to_string().contains(said), "{error}");
    }
}

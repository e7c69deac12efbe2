//! Work that is not repeated, plugins that stay pinned and verified, and the way back to stock engines.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{MASTER, NOTICE, engine_runs, project, write_script};
use crate::support::project::{Project, example_program, on_both_engines, on_path};
use crate::support::testbed;

on_both_engines!(
    #[ignore = "needs the plugin mirror"]
    cold_commands_share_one_init_and_a_warm_one_runs_one_engine_for_each_unit,
    creating_or_deleting_a_unit_takes_no_show_and_reports_the_same,
    a_program_that_embeds_the_library_is_its_own_host,
    a_module_gets_only_the_plugins_that_it_uses,
    a_plugin_that_only_the_state_names_still_deletes_its_resources,
    a_changed_plugin_is_refused,
    a_committed_lock_file_adds_another_platforms_checksums,
    plugin_versions_stay_until_they_are_upgraded,
    a_plugin_that_cannot_start_under_the_host_runs_the_stock_way,
    an_engine_that_cannot_attach_runs_the_stock_way,
);

const NODE: &str = r#"resource "null_resource" "machine" {}"#;
const CACHE: &str = "home/.cache";

fn real_plugin() -> PathBuf {
    let packages = Path::new(&testbed::required("HULLCTL_TOOLS")).join("mirror/registry.terraform.io/hashicorp/null");
    let mut files = walkdir::WalkDir::new(packages).follow_links(true).into_iter().flatten();
    files.find(|entry| entry.file_type().is_file()).unwrap().path().to_owned()
}

/// With a mirror of its own, which has one version of the null plugin.
fn with_own_mirror(engine: &str) -> Project {
    let mut project = project(engine, 0, NODE);
    project.write("mirror.tfrc", "provider_installation {\n  filesystem_mirror { path = \"{dir}/mirror\" }\n}\n");
    project.env.insert("TF_CLI_CONFIG_FILE".into(), project.path("mirror.tfrc").display().to_string());
    publish(&project, engine, "1.0.0");
    project
}

fn binary(engine: &str, version: &str) -> String {
    let registry = if engine == "tofu" { "registry.opentofu.org" } else { "registry.terraform.io" };
    let platform = real_plugin().parent().unwrap().file_name().unwrap().display().to_string();
    format!("mirror/{registry}/hashicorp/null/{version}/{platform}/terraform-provider-null_v{version}")
}

/// The real plugin, behind a script that notes its version. With a file `fussy`, it starts only for an engine.
fn publish(project: &Project, engine: &str, version: &str) {
    let script = format!(
        r#"echo {version} >"{{dir}}/last-version"
        if [ -e "{{dir}}/fussy" ] && [ -z "$PLUGIN_CLIENT_CERT" ]; then exit 1; fi
        exec "{}""#,
        real_plugin().display()
    );
    write_script(project, &binary(engine, version), &script);
}

fn cold_commands_share_one_init_and_a_warm_one_runs_one_engine_for_each_unit(engine: &str) {
    let project = project(engine, 1, NODE).bootstrapped();
    project.remove(CACHE);
    engine_runs(&project);
    for check in ["check"; 3].map(|command| project.spawn(command)) {
        check.wait().exits(0).never_says(NOTICE);
    }
    assert_eq!(engine_runs(&project).iter().filter(|run| *run == "init").count(), 2, "one for each module");

    for command in ["check", "converge --yes"] {
        project.run(command).exits(0);
        assert_eq!(engine_runs(&project), ["plan", "plan attached", "plan attached"]);
    }
    for command in ["output", "state list", "--help"] {
        project.run(command).exits(0);
    }
    assert_eq!(engine_runs(&project), [""; 0]);
}

fn creating_or_deleting_a_unit_takes_no_show_and_reports_the_same(engine: &str) {
    let node = r#"resource "null_resource" "machine" { for_each = toset(["b", "a.b"]) }
        resource "terraform_data" "port" { count = 11 }
        resource "terraform_data" "disk" { input = var.node.name }
        data "null_data_source" "late" { inputs = { id = terraform_data.disk.id } }
        output "id" { value = terraform_data.disk.id }"#;
    let project = project(engine, 0, node);
    let live_and_die = || {
        let node_changes = |args| project.run(args).exits(0).unit(MASTER)["changes"].clone();
        let changes = ["bootstrap --yes -o json", "destroy --yes -o json"].map(node_changes);
        (changes, engine_runs(&project).iter().filter(|run| run.starts_with("show")).count())
    };
    let (outlined, shows) = live_and_die();
    assert_eq!(
        (outlined[0].as_array().unwrap().len(), shows),
        (14, 1),
        "only the base's plan is shown, which has no resource"
    );

    // An engine whose events leave a change out.
    let real = on_path(engine).unwrap().display().to_string();
    let lossy = format!(
        r#"if [ "$1" = plan ]; then
            events=$("{real}" "$@"); code=$?
            printf '%s\n' "$events" | grep -v 'disk: Plan to'; exit $code
        fi"#
    );
    project.write("before-engine", &lossy);
    assert_eq!(live_and_die(), (outlined, 3));
}

fn a_program_that_embeds_the_library_is_its_own_host(engine: &str) {
    let project = project(engine, 0, NODE);
    project.write("grown.yaml", &project.read("cluster.yaml").replace("replicas: 0", "replicas: 1"));
    let mut timed = Command::new(example_program("timed"));
    timed.args(["cluster.yaml", "grown.yaml"]).current_dir(project.path("")).env_clear().envs(&project.env);
    assert_cmd::Command::from_std(timed).assert().success();
    let applies = engine_runs(&project).into_iter().filter(|run| run == "apply attached");
    assert_eq!(applies.count(), 4, "two nodes are made and deleted");
}

fn a_module_gets_only_the_plugins_that_it_uses(engine: &str) {
    let project = project(engine, 0, NODE).bootstrapped();
    project.write("templates/own/node/more.tf", "# Both modules are initialised again, with the plugin at hand.");
    project.run("check").exits(0).never_says(NOTICE);
    let paths = walkdir::WalkDir::new(project.path(CACHE)).into_iter().flatten().map(|entry| entry.path().to_owned());
    let users: Vec<_> =
        paths.filter(|path| path.ends_with("hashicorp/null")).map(|path| path.display().to_string()).collect();
    let count = |module: &str| users.iter().filter(|path| path.contains(&format!("/{module}/.terraform/"))).count();
    assert_eq!((count("base-infrastructure"), count("node")), (0, 2));
}

fn a_plugin_that_only_the_state_names_still_deletes_its_resources(engine: &str) {
    let project = project(engine, 0, NODE).bootstrapped();
    project.write("templates/own/node/main.tf", r#"resource "terraform_data" "machine" {}"#);
    for switch in ["on", "off"] {
        project.run(&format!("check --provider-host {switch}")).exits(2).says("null_resource.machine");
    }
    project.run("converge --yes --allow-destructive").exits(0).never_says(NOTICE);
    project.run("state pull demo-master-0").exits(0).never_says("null_resource");
    project.assert_in_sync();
    project.run("destroy --yes").exits(0);
}

fn a_changed_plugin_is_refused(engine: &str) {
    let project = with_own_mirror(engine);
    let plugin = project.path(&binary(engine, "1.0.0"));
    std::fs::copy(real_plugin(), &plugin).unwrap();
    let project = project.bootstrapped();

    // It would still run.
    std::fs::File::options().append(true).open(&plugin).unwrap().write_all(b"changed").unwrap();
    for switch in ["on", "off"] {
        engine_runs(&project);
        project.run(&format!("check --provider-host {switch}")).exits(1).says("checksums");
        assert!(!engine_runs(&project).contains(&"plan attached".to_owned()));
    }
    std::fs::copy(real_plugin(), &plugin).unwrap();
    project.run("check").exits(0).never_says(NOTICE);
}

fn a_committed_lock_file_adds_another_platforms_checksums(engine: &str) {
    let project = with_own_mirror(engine).bootstrapped();
    // To an engine, another platform's package is one with other bytes.
    let plugin = binary(engine, "1.0.0");
    write_script(&project, &plugin, &format!("exec '{}'", real_plugin().display()));
    project.remove(CACHE);
    project.run("check").exits(1).says(&format!("run `{engine} providers lock -platform=OS_ARCH`"));

    let lock = format!("cd templates/own/node; {engine} providers lock -fs-mirror=../../../mirror");
    project.shell(&lock).exits(0);
    let name = "templates/own/node/.terraform.lock.hcl";
    let committed = project.read(name);
    project.write(name, &committed.replace("1.0.0", "1.1.0"));
    project.run("check").exits(1).says("are for 1.1.0, but the cluster keeps 1.0.0");
    project.write(name, &committed);
    project.run("converge --yes").exits(0);

    // The cluster now has both.
    project.remove(name);
    for _platform in 0..2 {
        project.remove(CACHE);
        project.assert_in_sync();
        publish(&project, engine, "1.0.0");
    }
}

fn plugin_versions_stay_until_they_are_upgraded(engine: &str) {
    let project = with_own_mirror(engine).bootstrapped();
    let version_of = |command| {
        project.remove("last-version");
        project.run(command).exits(0).never_says(NOTICE);
        project.read("last-version")
    };
    publish(&project, engine, "1.1.0");
    project.remove(CACHE);
    assert_eq!(version_of("converge --yes"), "1.0.0\n");
    assert_eq!(version_of("converge --yes --upgrade-plugins"), "1.1.0\n");
    publish(&project, engine, "1.2.0");
    assert_eq!(version_of("check"), "1.1.0\n");
    project.remove(CACHE);
    assert_eq!(version_of("check"), "1.1.0\n");
}

fn a_plugin_that_cannot_start_under_the_host_runs_the_stock_way(engine: &str) {
    let project = with_own_mirror(engine).bootstrapped();
    project.write("fussy", "");
    engine_runs(&project);
    project.run("check").exits(0).says(NOTICE).says("hashicorp/null");
    assert_eq!(engine_runs(&project), ["plan", "plan"]);

    project.remove("home/.cache/hullctl/schemas");
    project.run("check").exits(0).says(NOTICE);
}

fn an_engine_that_cannot_attach_runs_the_stock_way(engine: &str) {
    let project = project(engine, 1, NODE);
    // First the socket is not there, and then the engine doesn't understand the variable.
    let lose_socket = r#"TF_REATTACH_PROVIDERS=$(echo "$TF_REATTACH_PROVIDERS" | sed 's/\.plan"/.gone"/')"#;
    project.write("before-engine", lose_socket);
    let run = project.run("bootstrap --yes").exits(0);
    assert_eq!(run.stderr.matches(NOTICE).count(), 1, "{}", run.stderr);
    assert!(!engine_runs(&project).contains(&"apply attached".to_owned()));

    project.write("before-engine", "TF_REATTACH_PROVIDERS=${TF_REATTACH_PROVIDERS:+unreadable}");
    project.run("check").exits(0).says(NOTICE);
}

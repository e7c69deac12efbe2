//! The folder in which engines run, and what they find there.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::project::{Project, on_both_engines, on_path, wait_until};

on_both_engines!(
    an_absolute_path_replaces_nothing_after_an_edit_or_on_another_computer,
    a_check_with_other_templates_neither_waits_for_an_apply_nor_disturbs_it,
    the_cluster_file_outranks_stray_variables,
    a_shim_runs_the_version_that_the_project_chooses,
);

const MASTER: &str = "demo-master-0";
const NODE: &str = "templates/own/node";
const WORK: &str = "home/.local/state/hullctl";

/// One master, whose module is `node`. The base tells it where a file of its own is.
fn project(engine: &str, node: &str) -> Project {
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: templates\n\
                masterNodeGroup: {replicas: 1}\n";
    let project = Project::new(engine, file);
    project.write("templates/own/base-infrastructure/main.tf", r#"output "file" { value = abspath("main.tf") }"#);
    project.write(&format!("{NODE}/variables.tf"), "variable \"base\" {}\nvariable \"node\" { type = any }\n");
    project.write(&format!("{NODE}/main.tf"), node);
    project
}

fn found(project: &Project, folder: &str, ending: &str) -> Vec<PathBuf> {
    project.tree(folder).into_keys().filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

fn an_absolute_path_replaces_nothing_after_an_edit_or_on_another_computer(engine: &str) {
    let node = r#"
        resource "terraform_data" "machine" {
          triggers_replace = ["sh ${abspath("${path.module}/boot.sh")}", var.base.file]
          provisioner "local-exec" { command = "echo made >key" }
        }
        output "machine_id" { value = terraform_data.machine.id }
        output "top" { value = abspath("..") }"#;
    let mut project = project(engine, node).bootstrapped();
    let machines = project.node_outputs("machine_id");
    let top = |project: &Project| project.node_outputs("top")[MASTER].as_str().unwrap().to_owned();
    let first = top(&project);

    project.write("templates/own/README.md", "Ours.");
    project.remove("home/.cache");
    project.run("converge --yes").exits(0);
    assert_eq!((top(&project), project.read(&format!("{first}/node/key"))), (first.clone(), "made\n".to_owned()));
    project.run(&format!("exec {MASTER} -- plan -detailed-exitcode")).exits(0);

    // As hullctl 0.2 left it, with the paths and the files in its cache.
    let cached = found(&project, "home/.cache", "node/main.tf").into_iter().map(|path| path.with_file_name(""));
    let cached = cached.into_iter().find(|folder| folder.join(".terraform.lock.hcl").exists()).unwrap();
    std::fs::rename(format!("{first}/node/key"), cached.join("key")).unwrap();
    project.remove(WORK);
    for state in found(&project, ".hullctl", "/state.tfstate") {
        let text = std::fs::read_to_string(&state).unwrap();
        assert!(text.contains(&first));
        std::fs::write(state, text.replace(&first, cached.parent().unwrap().to_str().unwrap())).unwrap();
    }
    project.assert_in_sync();
    assert_eq!(found(&project, "home", "/key"), [PathBuf::from(format!("{first}/node/key"))]);

    project.env.insert("HOME".into(), project.path("runner").display().to_string());
    project.assert_in_sync();
    project.run("converge --yes").exits(0);
    assert!(top(&project).contains("/runner/"));
    project.assert_in_sync();
    assert_eq!(project.machines_changed_since(&machines), [""; 0]);
}

fn a_check_with_other_templates_neither_waits_for_an_apply_nor_disturbs_it(engine: &str) {
    let node = r#"
        resource "terraform_data" "machine" {
          triggers_replace = abspath(path.module)
          provisioner "local-exec" {
            command = <<-END
              echo made >${var.node.name}.key
              echo ${var.node.name} >>"{dir}/created"
              while [ -e "{dir}/hold-${var.node.name}" ]; do sleep 0.1; done
              cat boot.sh >"{dir}/booted-${var.node.name}"
            END
          }
        }
        resource "terraform_data" "script" { input = file("boot.sh") }"#;
    let project = project(engine, node);
    project.write(&format!("{NODE}/boot.sh"), "first");
    let project = project.bootstrapped();
    project.edit("masterNodeGroup", "nodeGroups: [{name: worker, replicas: 1}]\nmasterNodeGroup");
    let converge = project.held_at("demo-worker-0", "converge --yes");

    project.write(&format!("{NODE}/boot.sh"), "second");
    project.write(&format!("{NODE}/more.tf"), r#"locals { key = file("demo-master-0.key") }"#);
    let sees_the_edit_alone = || {
        let check = project.run("check -o json").exits(2);
        let changes = check.unit(MASTER)["changes"].take();
        assert_eq!((changes.as_array().unwrap().len(), &changes[0]["address"]), (1, &"terraform_data.script".into()));
    };
    sees_the_edit_alone();
    converge.signal(Signal::KILL);
    converge.wait();
    sees_the_edit_alone();

    project.release("demo-worker-0");
    wait_until("the engine has gone on", || !project.read("booted-demo-worker-0").is_empty());
    assert_eq!(project.read("booted-demo-worker-0"), "first");
    project.run("converge --yes --lock-timeout 4m").exits(0);
    project.assert_in_sync();
    assert_eq!(found(&project, "home", "master-0.key").len(), 1);
}

fn the_cluster_file_outranks_stray_variables(engine: &str) {
    let node = r#"
        variable "own" {}
        resource "terraform_data" "machine" { input = [var.node.name, var.own] }
        output "seen" { value = join(" ", terraform_data.machine.output) }"#;
    let mut project = project(engine, node);
    project.env.insert("TF_VAR_base".into(), "stray".into());
    project.write(&format!("{NODE}/terraform.tfvars"), "node = {\n  name = \"stray\"\n}\nown = \"kept\"\n");
    project.write(&format!("{NODE}/z.auto.tfvars.json"), r#"{"node": {"name": "stray"}}"#);
    let project = project.bootstrapped();
    assert_eq!(project.node_outputs("seen")[MASTER], "demo-master-0 kept");

    let replace = format!("exec {MASTER} -- apply -auto-approve -replace=terraform_data.machine");
    project.run(&replace).exits(0).says("demo-master-0 kept").never_says("stray");
    let mut working = project.tree(WORK).into_keys();
    assert_eq!(working.find(|path| path.to_str().unwrap().contains("tfstate")), None);
    project.assert_in_sync();
}

/// The versions are the one real engine under other names.
fn a_shim_runs_the_version_that_the_project_chooses(engine: &str) {
    let (product, file, variable) = match engine {
        "tofu" => ("OpenTofu", ".opentofu-version", "TOFUENV_TOFU_VERSION"),
        _ => ("Terraform", ".terraform-version", "TFENV_TERRAFORM_VERSION"),
    };
    let mut project = project(engine, r#"resource "terraform_data" "machine" {}"#);
    let run_version = format!(
        r#"if [ "$1" = version ]; then echo "{product} v$version"; exit; fi
        echo "$version" >>"{{dir}}/ran"
        exec "{}" "$@""#,
        on_path(engine).unwrap().display()
    );
    let shim = |name: &str, variable: &str, file: &str| {
        let choose = format!(
            r#"folder=$PWD
            until [ -z "$folder" ] || [ -e "$folder/{file}" ]; do folder=${{folder%/*}}; done
            version=${{{variable}:-$(cat "$folder/{file}" 2>/dev/null || echo 1.99.0)}}"#
        );
        project.write_script(name, &format!("{choose}\n{run_version}"));
    };
    shim("manager", variable, file);
    shim("script", "NO_VARIABLE", file);
    shim("unknown", "NO_VARIABLE", "other-file");
    // The project is not the current folder, and not around hullctl's own.
    project.write("infra/cluster.yaml", &project.read("cluster.yaml").replace("templates: ", "templates: ../"));
    project.env.insert("HULLCTL_FILE".into(), "infra/cluster.yaml".into());
    let runs_only = |version: &str, command: &str| {
        project.write(&format!("infra/{file}"), version);
        project.write("ran", "");
        project.run(&format!("{command} -v")).exits(0).says(&format!("Using {engine} {version}"));
        let ran = project.read("ran");
        assert!(!ran.is_empty() && ran.lines().all(|line| line == version), "{ran}");
    };
    runs_only("1.10.1", "bootstrap --yes --engine ./script");
    project.write(&format!("{NODE}/{file}"), "1.10.3");
    runs_only("1.10.1", "check --engine ./manager");
    runs_only("1.10.2", "check --engine ./manager");

    project.write("infra/other-file", "1.10.4");
    project.run("check --engine ./unknown").exits(1).says("1.10.4 in the project's folder, but not in hullctl's own");
}

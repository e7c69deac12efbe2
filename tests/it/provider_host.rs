//! The provider host and the module cache, through the command line and with real plugins.

mod cache;
mod lifetime;
mod sameness;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use crate::support::project::{Project, on_path};

/// How hullctl says that it runs the stock way after all.
const NOTICE: &str = "without the provider host";
const MASTER: &str = "demo-master-0";

/// A master and `workers` more nodes of the module `node`, on a base that needs no plugin. The engine is the real one
/// behind a script, which notes each run in `engine.log` and with a folder `plans` keeps each plan there.
fn project(engine: &str, workers: u32, node: &str) -> Project {
    let file = format!(
        "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: ./templates\n\
         masterNodeGroup: {{replicas: 1}}\nnodeGroups: [{{name: worker, replicas: {workers}}}]\n"
    );
    let mut project = Project::new(engine, &file);
    project.write("templates/own/base-infrastructure/main.tf", r#"output "network" { value = "one" }"#);
    project.write("templates/own/node/variables.tf", r#"variable "node" { type = any }"#);
    project.write("templates/own/node/main.tf", node);
    let real = on_path(engine).unwrap().display().to_string();
    let script = format!(
        r#"echo "$1${{TF_REATTACH_PROVIDERS:+ attached}}" >>"{{dir}}/engine.log"
        if [ -e "{{dir}}/before-engine" ]; then . "{{dir}}/before-engine"; fi
        if [ "$1" != plan ] || [ ! -d "{{dir}}/plans" ]; then exec "{real}" "$@"; fi
        "{real}" "$@"
        code=$?
        until [ "$1" = -out ]; do shift; done
        if [ $code = 2 ]; then "{real}" show -json "$2" >"{{dir}}/plans/$$"; fi
        exit $code"#
    );
    write_script(&project, "engine", &script);
    project.env.insert("HULLCTL_ENGINE".into(), project.path("engine").display().to_string());
    project
}

fn write_script(project: &Project, name: &str, body: &str) {
    project.write(name, &format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(project.path(name), Permissions::from_mode(0o755)).unwrap();
}

/// The engine's runs since the last call, sorted.
fn engine_runs(project: &Project) -> Vec<String> {
    let mut runs: Vec<_> = project.read("engine.log").lines().map(str::to_owned).collect();
    // A script may be a version manager's, and so each command asks it.
    runs.retain(|run| run != "version");
    project.write("engine.log", "");
    runs.sort();
    runs
}

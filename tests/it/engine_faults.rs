//! Engines whose errors are secret, huge or endless.

use rustix::process::Signal;

use crate::support::gates::id_in;
use crate::support::project::{Project, first_engine, on_both_engines, on_path, wait_until};

on_both_engines!(
    #[ignore = "needs the random plugin"]
    a_provisioners_error_shows_neither_the_join_token_nor_a_new_password
);

const LOGS: &str = "home/.local/state/hullctl/logs";

/// One master, of the module `node`.
fn with_node(engine: &str, node: &str) -> Project {
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: own\ntemplates: .\n\
                masterNodeGroup: {replicas: 1, cloudConfig: 'runcmd: [join {{ joinToken }} --now]'}\n";
    let project = Project::new(engine, file);
    project.write("own/base-infrastructure/main.tf", r#"output "network" { value = "one" }"#);
    project.write("own/node/main.tf", node);
    project
}

fn a_provisioners_error_shows_neither_the_join_token_nor_a_new_password(engine: &str) {
    let node = r#"
        variable "secrets" { sensitive = true }
        resource "random_password" "admin" {
          length  = 12
          special = false
        }
        resource "terraform_data" "machine" {
          provisioner "local-exec" {
            environment = {
              PASSWORD = nonsensitive(random_password.admin.result)
              TOKEN    = nonsensitive(split(" ", var.secrets.cloudConfig)[2])
            }
            command = "echo $PASSWORD $TOKEN >{dir}/secrets; echo rejected $PASSWORD and $TOKEN; exit 1"
          }
        }"#;
    let project = with_node(engine, node);
    let run = project.run("bootstrap --yes -v -o json").exits(1).says("rejected (sensitive) and (sensitive)");
    let log = std::fs::read_to_string(run.unit("demo-master-0")["error"]["log"].as_str().unwrap()).unwrap();
    assert!(log.contains("(local-exec): rejected (sensitive)"), "{log}");
    let secrets = project.read("secrets");
    assert_eq!(secrets.split_whitespace().map(str::len).collect::<Vec<_>>(), [12, 64]);
    assert!(secrets.split_whitespace().all(|secret| !log.contains(secret) && !run.text().contains(secret)), "{log}");
}

/// A bootstrapped cluster whose master's plan fails with the value of `message`.
fn with_failing_plan(message: &str) -> Project {
    let project = with_node(first_engine(), r#"resource "terraform_data" "machine" {}"#).bootstrapped();
    let precondition = format!("precondition {{\ncondition = path.module == \"\"\nerror_message = {message}\n}}");
    let node = format!("resource \"terraform_data\" \"machine\" {{\nlifecycle {{\n{precondition}\n}}\n}}");
    project.write("own/node/main.tf", &node);
    project
}

#[test]
#[cfg(target_os = "linux")]
fn a_huge_error_costs_little_memory_and_a_short_report_and_is_whole_in_the_log() {
    let project = with_failing_plan(r#""first${replace(format("%40000s", ""), " ", format("%01000d", 0))}last""#);
    // `watch` is still there to be measured after its round.
    let running = project.spawn("watch --interval 1h --listen 127.0.0.1:0");
    wait_until("the round has failed", || running.stderr().contains("Full log"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
    running.signal(Signal::TERM);
    let said = running.wait().says("first000").says("000last").text();
    assert!(said.len() < 30_000 && crate::hook_faults::peak_memory(&status) < 100, "{} {status}", said.len());
    let log = String::from_utf8(project.tree(LOGS).pop_first().unwrap().1).unwrap();
    let whole = log.split_once("first").unwrap().1.split_once("last").unwrap().0;
    assert_eq!(whole.len(), 40_000_000);
}

#[test]
fn watch_keeps_few_logs_of_a_plan_that_keeps_failing() {
    let project = with_failing_plan(r#""It is broken.""#);
    let running = project.spawn("watch --interval 10ms --listen 127.0.0.1:0");
    let mut seen = std::collections::BTreeSet::new();
    wait_until("seven rounds have failed", || {
        seen.extend(project.tree(LOGS).into_keys().filter(|path| path.extension().is_some()));
        seen.len() >= 7
    });
    running.signal(Signal::TERM);
    running.wait().says("It is broken.");
    assert_eq!(project.tree(LOGS).len(), 5);
}

/// While the file `full` is there, the engine's applies end as those that can write their state only to `errored.tfstate`.
#[test]
fn an_errored_state_is_used_once_also_after_hullctl_was_killed() {
    const MASTER: &str = "demo-master-0";
    let mut project = Project::gated(first_engine(), 1, 0, "");
    let real = on_path(first_engine()).unwrap().display().to_string();
    let script = format!(
        r#"[ "$1" = apply ] && [ -e {{dir}}/full ] || exec {real} "$@"
        pwd >{{dir}}/engine-dir; cp "$6" {{dir}}/copy; : >"$6"
        {real} "$1" "$2" "$3" "$4" "$5" {{dir}}/copy "$7"; cp {{dir}}/copy errored.tfstate; exit 1"#
    );
    project.write_script("engine", &script);
    project.env.insert("HULLCTL_ENGINE".into(), project.path("engine").display().to_string());
    let project = project.bootstrapped();
    let converge = "converge --yes --allow-destructive --lock-timeout 4m";
    let machine = |state: &serde_json::Value| id_in(state, "machine").unwrap().to_owned();
    let errored_machine = || machine(&serde_json::from_str(&project.read("copy")).unwrap());
    let any_is_left = || project.tree("home").keys().any(|path| path.ends_with("errored.tfstate"));

    project.write("full", "");
    project.edit("master-1", "master-2");
    project.run(converge).exits(1);
    assert_eq!((machine(&project.pulled(MASTER)), any_is_left()), (errored_machine(), false));

    project.edit("master-2", "master-3");
    let killed = project.held_at(MASTER, converge);
    killed.signal(Signal::KILL);
    killed.wait();
    project.remove("full");
    project.release(MASTER);
    project.run(converge).exits(0).says("saving the state that an earlier run left");
    assert_eq!((machine(&project.pulled(MASTER)), any_is_left()), (errored_machine(), false));

    // As one that the operator has pushed, and left where it was.
    project.write(&format!("{}/errored.tfstate", project.read("engine-dir").trim()), &project.read("copy"));
    project.edit("master-3", "master-4");
    project.run(converge).exits(0);
    assert!(machine(&project.pulled(MASTER)) != errored_machine() && !any_is_left());
    assert_eq!(project.creations(MASTER), 4);
}

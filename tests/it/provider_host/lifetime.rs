//! Plugins that die, and what is left when a command has ended.

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::{MASTER, NOTICE, project};
use crate::support::project::{Project, Running, first_engine, on_both_engines, wait_until};

/// During the apply the plugin runs a command, which notes the plugin's id and waits while there is a file `hold`.
const HELD_IN_THE_PLUGIN: &str = r#"
resource "local_file" "first" {
  filename = "{dir}/first-${var.node.name}"
  content  = "first"
}

data "local_command" "wait" {
  depends_on        = [local_file.first]
  working_directory = "{dir}"
  command           = "sh"
  arguments         = ["-c", "echo $PPID >plugin-${var.node.name}; while [ -e hold ]; do sleep 0.1; done; [ ! -e fail ]"]
}

resource "local_file" "last" {
  depends_on = [data.local_command.wait]
  filename   = "{dir}/last-${var.node.name}"
  content    = "last"
}
"#;

/// Its sockets are in its folder `tmp`.
fn held(engine: &str, workers: u32) -> Project {
    let mut project = project(engine, workers, HELD_IN_THE_PLUGIN);
    std::fs::create_dir(project.path("tmp")).unwrap();
    project.env.insert("TMPDIR".into(), project.path("tmp").display().to_string());
    project.write("hold", "");
    project
}

fn processes() -> System {
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    system
}

/// The plugin process that is applying `node`, once there is one.
fn plugin_of(project: &Project, hullctl: &Running, node: &str) -> Pid {
    let noted = || project.read(&format!("plugin-{node}"));
    wait_until("the plugin is at work", || noted().ends_with('\n'));
    let plugin: sysinfo::Pid = noted().trim().parse().unwrap();
    let system = processes();
    let mut ancestors = std::iter::successors(Some(plugin), |pid| system.process(*pid)?.parent());
    assert!(ancestors.any(|pid| pid.as_u32().cast_signed() == hullctl.pid().as_raw_pid()));
    Pid::from_raw(plugin.as_u32().cast_signed()).unwrap()
}

/// The project's processes, known by the home that they inherit, and its temporary files.
fn leftovers(project: &Project) -> Vec<String> {
    let (system, home) = (processes(), format!("HOME={}", project.env["HOME"]));
    let own = system.processes().values().filter(|process| process.environ().iter().any(|entry| *entry == *home));
    let files = std::fs::read_dir(project.path("tmp")).unwrap().map(|entry| entry.unwrap().file_name());
    own.map(|process| process.name().to_owned()).chain(files).map(|name| name.display().to_string()).collect()
}

#[track_caller]
fn assert_hosting(project: &Project) {
    let found = leftovers(project);
    let has = |start| found.iter().any(|name| name.starts_with(start));
    assert!(has("terraform-provi") && has("hullctl-"), "{found:?}");
}

fn a_plugin_killed_during_applies_fails_those_that_share_it(engine: &str) {
    let project = held(engine, 1);
    let hullctl = project.spawn("bootstrap --yes -j 3 -o json");
    let plugins = [MASTER, "demo-worker-0"].map(|node| plugin_of(&project, &hullctl, node));
    assert_eq!(plugins[0], plugins[1]);
    kill_process(plugins[0], Signal::KILL).unwrap();
    project.remove("hold");

    let run = hullctl.wait().exits(1);
    assert_eq!(run.units("outcome", "failed"), [MASTER, "demo-worker-0"]);
    assert!(run.unit("demo-worker-0")["error"]["message"].as_str().unwrap().contains("--provider-host off"));
    project.run("state pull demo-worker-0").exits(0).says("first-demo-worker-0");
    project.run("bootstrap --yes").exits(0);
    assert_eq!(project.read("last-demo-worker-0"), "last");
}

/// As `--timeout` does for one unit.
fn stopping_one_apply_cancels_nothing_of_another_in_its_plugin(engine: &str) {
    let project = held(engine, 1);
    let hullctl = project.spawn("bootstrap --yes -j 3 -o json");
    let plugins = [MASTER, "demo-worker-0"].map(|node| plugin_of(&project, &hullctl, node));
    assert_eq!(plugins[0], plugins[1]);
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    let is_own = |process: &&sysinfo::Process| {
        process.parent().is_some_and(|parent| parent.as_u32().cast_signed() == hullctl.pid().as_raw_pid())
            && process.cmd().iter().any(|argument| argument.to_string_lossy().contains("demo-worker-0"))
    };
    assert_eq!(system.processes().values().find(is_own).unwrap().kill_with(sysinfo::Signal::Interrupt), Some(true));
    // Longer than the host waits before it would pass a stop on.
    std::thread::sleep(std::time::Duration::from_secs(7));
    project.remove("hold");
    let run = hullctl.wait().exits(1);
    assert_eq!(run.units("outcome", "applied"), ["base-infrastructure", MASTER]);
}

fn a_stop_cancels_calls_that_hang_in_two_aliases_of_one_plugin(engine: &str) {
    let project = held(engine, 0);
    let second =
        HELD_IN_THE_PLUGIN.split("\n\n").nth(1).unwrap().replace("\"wait\" {", "\"second\" {\nprovider = local.second");
    project.write(
        "templates/own/node/second.tf",
        &format!("provider \"local\" {{ alias = \"second\" }}\n{}", second.replace(">plugin-", ">plugin-second-")),
    );
    let hullctl = project.spawn("bootstrap --yes");
    for name in [MASTER, &format!("second-{MASTER}")] {
        plugin_of(&project, &hullctl, name);
    }
    hullctl.signal(Signal::TERM);
    wait_until("it has stopped", || hullctl.stderr().contains("stopped before it was done"));
    hullctl.wait().exits(143);
    project.remove("hold");
}

fn nothing_is_left_after_a_signal_a_failure_or_a_success(engine: &str) {
    let project = held(engine, 0);
    let hullctl = project.spawn("bootstrap --yes");
    plugin_of(&project, &hullctl, MASTER);
    assert_hosting(&project);
    project.write("fail", "");
    hullctl.signal(Signal::TERM);
    project.remove("hold");
    hullctl.wait().exits(143);
    assert_eq!(leftovers(&project), [""; 0]);

    project.run("bootstrap --yes").exits(1).never_says(NOTICE).never_says("--provider-host off");
    assert_eq!(leftovers(&project), [""; 0]);

    project.remove("fail");
    project.run("bootstrap --yes").exits(0).never_says(NOTICE);
    assert_eq!(leftovers(&project), [""; 0]);
}

on_both_engines!(
    #[ignore = "needs the plugin mirror"]
    a_plugin_killed_during_applies_fails_those_that_share_it,
    stopping_one_apply_cancels_nothing_of_another_in_its_plugin,
    a_stop_cancels_calls_that_hang_in_two_aliases_of_one_plugin,
    nothing_is_left_after_a_signal_a_failure_or_a_success,
);

#[test]
#[ignore = "needs the plugin mirror"]
fn the_host_outlives_a_killed_hullctl_until_its_engines_have_ended() {
    let project = held(first_engine(), 0);
    let hullctl = project.spawn("bootstrap --yes");
    plugin_of(&project, &hullctl, MASTER);
    hullctl.signal(Signal::KILL);
    hullctl.wait();
    assert_hosting(&project);

    project.remove("hold");
    wait_until("nothing is left", || leftovers(&project).is_empty());
    assert_eq!(project.read("last-demo-master-0"), "last");
    project.run("bootstrap --yes").exits(0);
    project.assert_in_sync();
}

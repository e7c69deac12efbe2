//! Command hooks when the computer is in trouble: no room, a killed or frozen hullctl, a flood of output.

use std::time::Duration;

use hullctl::config::HooksSection;
use hullctl::error::Code;
use hullctl::runner::CommandHook;
use hullctl::runner::hook::{Hook, HookNode};
use rustix::process::Signal;

use crate::support::project::{Project, first_engine, wait_until};

#[test]
fn a_probe_needs_no_temporary_folder_so_the_healthy_master_stays() {
    let hooks = "hooks: {ready: 'cat && [ ! -e \"down-$HULLCTL_NODE\" ]', timeout: 20s}\n";
    let mut project = Project::local(first_engine(), 3, 0, hooks).bootstrapped();
    let machines = project.node_outputs("machine_id");
    project.write("down-demo-master-2", "");
    project.env.insert("TMPDIR".into(), project.path("cluster.yaml").display().to_string());
    let run = project.run("converge --yes --allow-destructive --replace demo-master-0 -o json").exits(1);
    assert_eq!(project.node_outputs("machine_id"), machines, "{}", run.text());
    assert_eq!(
        run.says("demo-master-2 is not ready").never_says("master-1 is not").json()["error"]["code"],
        "not_ready"
    );
}

#[tokio::test]
async fn a_probe_that_gave_no_answer_is_an_error_and_not_an_unready_node() {
    let folder = tempfile::tempdir().unwrap();
    for (script, dir, said) in
        [("true", "missing", "can't start"), ("./missing", "", "could not be run"), ("kill -9 $$", "", "was killed")]
    {
        let commands = HooksSection { ready: Some(script.into()), ..Default::default() };
        let (dir, logs) = (folder.path().join(dir), folder.path().join("logs"));
        let hook = CommandHook { commands, dir, timeout: Duration::MAX, logs };
        let error = hook.is_ready(&HookNode::default(), None).await.unwrap_err();
        assert!(Code::of(&error) == Code::Hook && error.to_string().contains(said), "{error}");
    }
}

/// A `before` that ignores SIGTERM, and does its work in a child for as long as the project's folder is there.
fn with_endless_before(timeout: &str) -> Project {
    let project = Project::local(first_engine(), 1, 0, &format!("hooks: {{before: ./before, timeout: {timeout}}}\n"));
    project.write_script("before", "trap '' TERM; while [ -e cluster.yaml ]; do sleep 0.1; done & echo $! >pid; wait");
    project
}

fn hook_is_running(project: &Project) -> bool {
    let pid = sysinfo::Pid::from_u32(project.read("pid").trim().parse().unwrap());
    let mut system = sysinfo::System::new();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|process| process.status() != sysinfo::ProcessStatus::Zombie)
}

#[test]
fn a_hook_dies_with_a_killed_hullctl_and_at_its_timeout_under_a_frozen_one() {
    let project = with_endless_before("1h");
    let running = project.spawn("bootstrap --yes");
    wait_until("the hook runs", || project.read("pid").ends_with('\n'));
    assert!(hook_is_running(&project));
    running.signal(Signal::KILL);
    running.wait();
    wait_until("the hook has ended", || !hook_is_running(&project));

    let project = with_endless_before("2s");
    let running = project.spawn("bootstrap --yes");
    wait_until("the hook runs", || project.read("pid").ends_with('\n'));
    running.signal(Signal::STOP);
    wait_until("the hook has ended", || !hook_is_running(&project));
    running.signal(Signal::CONT);
    running.wait().exits(1).says("hooks.before");
}

#[test]
fn a_child_that_a_hook_leaves_behind_lives_on_and_may_print() {
    let project = Project::local(first_engine(), 1, 0, "hooks: {after: ./after}\n");
    project.write_script("after", "{ while [ -e hold ]; do sleep 0.1; done; echo alive && touch printed; } &");
    project.write("hold", "");
    project.run("bootstrap --yes").exits(0);
    project.remove("hold");
    wait_until("the child has printed", || project.path("printed").exists());
}

/// The most memory that a running process has had, in MB.
#[cfg(target_os = "linux")]
pub fn peak_memory(status: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
#[cfg(target_os = "linux")]
fn a_hook_that_prints_a_gigabyte_costs_little_memory_and_a_short_report() {
    let hooks = "hooks:\n  before: echo first; head -c 1000000000 /dev/zero | tr '\\0' x; echo last; \
                 cat /proc/$PPID/status >status; exit 3\n";
    let project = Project::local(first_engine(), 1, 0, hooks);
    let run = project.run("bootstrap --yes -o json").exits(1);
    assert!(run.text().len() < 30_000 && peak_memory(&project.read("status")) < 200);
    let error = &run.says("xlast").unit("demo-master-0")["error"];
    let log = std::fs::read_to_string(error["log"].as_str().unwrap()).unwrap();
    assert!(log.starts_with("first\nx") && log.ends_with("xlast\n") && log.len() < 140_000_000);
    assert_eq!(log[log.len() - 200_000..].matches("bytes are left out").count(), 1);
}

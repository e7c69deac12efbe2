//! `watch`, as its metrics show it.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::project::{Project, Running, first_engine, wait_until};
use crate::support::testbed::repository;

struct Watch {
    running: Running,
    address: String,
}

impl Watch {
    fn start(project: &Project, flags: &str) -> Self {
        let running = project.spawn(&format!("watch --interval 500ms --listen 127.0.0.1:0 {flags}"));
        wait_until("it listens", || running.stderr().contains("/metrics"));
        let address = running.stderr().split_once("http://").unwrap().1.split('/').next().unwrap().to_owned();
        Self { running, address }
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// The first page that has all of these series.
    #[track_caller]
    fn shows(&self, series: &[&str]) -> String {
        let mut page = String::new();
        wait_until(&series.join(" and "), || {
            page = self.get("/metrics");
            series.iter().all(|one| page.contains(one))
        });
        page
    }
}

fn status(unit: &str, status: &str) -> String {
    let group = unit.split('-').next().unwrap();
    format!(r#"hullctl_unit_status{{unit="demo-{unit}",group="{group}",status="{status}"}} 1"#)
}

/// In one step, so that no round reads half a file.
fn edit(project: &Project, changes: &[(&str, &str)]) {
    let text = changes.iter().fold(project.read("cluster.yaml"), |text, (from, to)| text.replace(from, to));
    project.write("next.yaml", &text);
    std::fs::rename(project.path("next.yaml"), project.path("cluster.yaml")).unwrap();
}

#[test]
fn watch_follows_the_file_through_errors_and_changes_nothing() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let (store, watch) = (project.tree(".hullctl"), Watch::start(&project, "-o json"));
    let page = watch.shows(&[&status("master-0", "ok"), "hullctl_last_run_success 1"]);
    let alerts = std::fs::read_to_string(repository().join("deploy/alerts.yaml")).unwrap();
    for metric in regex::Regex::new(r"hullctl_\w+").unwrap().find_iter(&alerts) {
        // Only a cluster that hullctl has installed has certificates.
        if metric.as_str() == "hullctl_certificate_expiry_timestamp_seconds" {
            continue;
        }
        assert!(page.contains(&format!("\n{}", metric.as_str())), "the alerts use {}", metric.as_str());
    }

    edit(&project, &[("kind:", "kinds:")]);
    watch.shows(&["hullctl_last_run_success 0", "hullctl_last_success_timestamp_seconds"]);
    assert!(watch.get("/healthz").starts_with("HTTP/1.1 200"));
    assert!(watch.get("/other").starts_with("HTTP/1.1 404"));
    edit(&project, &[("kinds:", "kind:"), ("0 # workers", "1 # workers")]);
    watch.shows(&[&status("worker-0", "absent"), r#"hullctl_cluster_status{status="changed"} 1"#]);
    edit(&project, &[("1 # workers", "0 # workers")]);
    assert!(!watch.shows(&[r#"hullctl_cluster_status{status="in_sync"} 1"#]).contains("demo-worker-0"));

    project.run(&format!("watch --listen {}", watch.address)).exits(1).says("can't listen");
    watch.running.signal(Signal::TERM);
    let reports = watch.running.wait().exits(143).stdout;
    assert!(reports.lines().count() >= 4);
    assert!(reports.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["version"] == 1));
    assert_eq!(project.tree(".hullctl"), store);
}

#[test]
fn watch_applies_harmless_changes_and_leaves_the_others() {
    let more = "  - {name: old, replicas: 1}\n  - {name: new, replicas: 0}\n";
    let project = Project::local(first_engine(), 1, 1, more).bootstrapped();
    let machines = project.node_outputs("machine_id");
    let changes = [
        ("zones:", "settings: {tags: {team: a}}\nzones:"),
        ("worker-1", "worker-1, size: large"),
        ("old, replicas: 1", "old, replicas: 0"),
        ("new, replicas: 0", "new, replicas: 1"),
    ];
    edit(&project, &changes);
    let watch = Watch::start(&project, "--converge");
    let left = [status("worker-0", "changed"), status("old-0", "abandoned")];
    watch.shows(&[&status("master-0", "ok"), &status("new-0", "ok"), &left[0], &left[1], "units_applied_total 3"]);
    wait_until("a later round", || !watch.get("/metrics").contains("hullctl_runs_total 1\n"));
    watch.running.signal(Signal::INT);
    let said = watch.running.wait().exits(130).stdout;
    assert_eq!(said.matches("skipped").count(), 1, "later rounds only check, and take no lock: {said}");
    assert_eq!(project.machines_changed_since(&machines), ["demo-new-0"]);
    assert_eq!(
        project.run("check -o json").units("status", "ok"),
        ["base-infrastructure", "demo-master-0", "demo-new-0"]
    );
}

#[test]
fn watch_leaves_a_left_over_state_and_the_pending_hooks_of_a_replacement() {
    let more = "  - {name: old, replicas: 1}\n  - {name: new, replicas: 0}\nhooks:\n  \
                ready: 'while [ -e \"hang-$HULLCTL_NODE-$HULLCTL_ACTION\" ]; do touch hanging; sleep 0.1; done'\n  \
                after: 'echo \"$HULLCTL_NODE\" >>log'\n";
    let project = Project::local(first_engine(), 1, 1, more).bootstrapped();
    project.write("hang-demo-worker-0-replace", "");
    let replacing = project.spawn("converge --yes --allow-destructive --replace demo-worker-0");
    wait_until("the new machine is awaited", || project.path("hanging").exists());
    replacing.signal(Signal::KILL);
    replacing.wait();
    project.remove("hang-demo-worker-0-replace");
    project.write("pulled", &project.run("state pull demo-old-0").exits(0).stdout);
    project.remove(".hullctl/demo/units/demo-old-0");
    project.run("state push demo-old-0 pulled --yes").exits(0);
    let unfinished = || project.run("status -o json").exits(0).json()["unfinished"].take();
    let before = unfinished();
    assert_eq!([&before[0]["kind"], &before[1]["kind"]], ["left_over", "hooks"], "{before}");

    // The new node makes a round converge, and not only check.
    project.remove("log");
    edit(&project, &[("new, replicas: 0", "new, replicas: 1")]);
    let watch = Watch::start(&project, "--converge");
    watch.shows(&[&status("new-0", "ok"), &status("old-0", "changed"), &status("worker-0", "changed")]);
    watch.running.signal(Signal::TERM);
    watch.running.wait().exits(143);
    assert_eq!((project.read("log").as_str(), unfinished()), ("demo-new-0\n", before));
    project.run("converge --yes").exits(0);
    assert_eq!(unfinished(), serde_json::json!([]));
}

#[test]
fn a_watch_that_is_stopped_in_an_apply_saves_the_state_and_frees_the_lock() {
    let project = Project::gated(first_engine(), 1, 0, "").bootstrapped();
    project.write("hold-demo-worker-0", "");
    project.edit("0 # workers", "1 # workers");
    let watch = Watch::start(&project, "--converge");
    wait_until("the worker is being made", || project.read("created").contains("demo-worker-0"));
    watch.running.signal(Signal::TERM);
    wait_until("it is stopping", || watch.running.stderr().contains("Stopping"));
    project.remove("hold-demo-worker-0");
    watch.running.wait().exits(143);
    project.run("status").says("Lock:  free");
    project.run("state pull demo-worker-0").exits(0).says("\"disk\"");
    Watch::start(&project, "--converge").shows(&[&status("worker-0", "ok")]);
}

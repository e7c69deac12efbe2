//! A Kubernetes cluster on the cloud whose machines boot.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::project::{Project, Run, wait_until};
use super::testbed::Moto;

pub const IMAGE: &str = "ami-03cf127a";
pub const NEWER_IMAGE: &str = "ami-1e749f67";
pub const CONVERGE: &str = "converge --yes --allow-destructive";

pub struct Booted {
    // Before the cloud, so that its commands end first.
    project: Project,
    pub cloud: Moto,
}

impl Deref for Booted {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Booted {
    /// From a file in `examples/kubernetes`, whose last entry is the section `kubernetes`. Nothing is made yet.
    pub fn example(name: &str) -> Self {
        let cloud = Moto::booting();
        let mut project = Project::example("tofu", &format!("examples/kubernetes/{name}")).with_env(&cloud.env);
        project.launcher = cloud.launcher.clone();
        project.copy("examples/kubernetes/own/templates", "own");
        let own = project.read("cluster.yaml").replace("./templates", "./own");
        project.write(
            "cluster.yaml",
            &format!("{own}  downloads: https://mirror.test/release\n  imageRepository: registry.test\n"),
        );
        Self { project, cloud }
    }

    /// Public nodes behind a public load balancer, which admits only the operator.
    pub fn behind_a_public_balancer(masters: u32, workers: u32) -> Self {
        let cluster = Self::example("lone-master.yaml");
        cluster.edit(
            "masterNodeGroup:\n  replicas: 1",
            &format!("  apiLoadBalancer: {{scheme: internet-facing}}\nmasterNodeGroup:\n  replicas: {masters}"),
        );
        cluster.edit("worker\n    replicas: 1", &format!("worker\n    replicas: {workers}"));
        cluster
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.project.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn append(&self, lines: &str) {
        self.write("cluster.yaml", &(self.read("cluster.yaml") + lines));
    }

    /// Runs a command to its end, and prints how long that took.
    #[track_caller]
    pub fn timed(&self, args: &str) -> Run {
        let started = Instant::now();
        let run = self.run(args).exits(0);
        println!("{args}: {:.0?}", started.elapsed());
        run
    }

    /// Repeats it until it succeeds, since a cluster may take a moment to act on what it has stored.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let run = self.run(&format!("kubectl {args}"));
            if run.code == Some(0) || Instant::now() > deadline {
                return run.exits(0).stdout;
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// `script` runs as root.
    #[track_caller]
    pub fn on_node(&self, node: &str, script: &str) -> String {
        let output = self.command(&format!("ssh {node} -- sudo bash -ec")).arg(script).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    #[track_caller]
    pub fn etcd(&self, master: &str, call: &str, body: &str) -> Value {
        let credentials = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
        let call =
            format!("cd /etc/kubernetes/pki/etcd; curl -sS {credentials} https://127.0.0.1:2379/v3/{call} -d '{body}'");
        serde_json::from_str(&self.on_node(master, &call)).unwrap()
    }

    /// It is in sync, its Nodes are these and Ready, and etcd's members are its masters.
    #[track_caller]
    pub fn assert_healthy(&self, nodes: &[&str]) {
        self.kubectl("wait node --all --for condition=Ready --timeout 60s");
        self.run("check").exits(0).never_says("can't be reached");
        let listed =
            self.kubectl("get nodes --field-selector spec.unschedulable=false -o jsonpath={.items[*].metadata.name}");
        assert_eq!(listed.split(' ').collect::<Vec<_>>(), nodes);
        let masters: Vec<_> = nodes.iter().copied().filter(|node| node.contains("-master-")).collect();
        for master in &masters {
            let list = self.etcd(master, "cluster/member/list", "{}");
            let mut members: Vec<_> =
                list["members"].as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap()).collect();
            members.sort();
            assert_eq!(members, masters, "{list}");
        }
    }

    /// Runs a command until its progress shows `step`, and ends it a moment later. False if it finished without that.
    #[track_caller]
    pub fn kill_at(&self, args: &str, step: &str, signal: Signal, random: &mut fastrand::Rng) -> bool {
        let mut running = self.spawn(args);
        while !running.stderr().contains(step) {
            if running.has_ended() {
                running.wait().exits(0);
                return false;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(Duration::from_millis(random.u64(..1500)));
        let is_running = !running.has_ended();
        if is_running {
            running.signal(signal);
        }
        println!("{signal:?} at `{step}`: {}", running.wait().stderr.lines().last().unwrap_or_default());
        is_running
    }

    pub fn deploy_web(&self) {
        self.copy("tests/fixtures/web.yaml", "web.yaml");
        self.kubectl("apply -f web.yaml");
        self.kubectl("rollout status deployment/web --timeout 100s");
    }

    /// Runs `change` while a client writes to the API through its load balancer, and Pods call a Service. No
    /// acknowledged write may be lost. Prints the longest gap in the API, and returns how many calls timed out or failed.
    pub fn under_load(&self, change: impl FnOnce()) -> u64 {
        self.deploy_web();
        self.copy("tests/fixtures/callers.yaml", "callers.yaml");
        self.kubectl("apply -f callers.yaml");
        self.write("admin.json", &self.run("kubeconfig -o json").exits(0).stdout);
        let mut client = self.program("python3");
        client.arg(super::testbed::repository().join("tests/fixtures/api_client.py")).arg("admin.json");
        let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "ready");
        change();
        drop(client.stdin.take());
        let findings: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        wait_until("the client has ended", || client.try_wait().unwrap().is_some());
        println!("{findings}");
        assert_eq!(findings["lost"], serde_json::json!([]));
        findings["missedCalls"].as_u64().unwrap()
    }
}

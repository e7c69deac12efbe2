//! An operator's folder, and hullctl run in it with nothing of the tester's own environment.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::testbed::repository;

/// Makes two tests of each `fn(engine: &str)`: one on the first engine on PATH, and an ignored one on OpenTofu.
/// After `#[ignore = "needs ..."]`, both are ignored.
macro_rules! on_both_engines {
    (#[$ignore:meta] $($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[$ignore]
            fn terraform() {
                super::$name("terraform");
            }

            #[test]
            #[$ignore]
            fn tofu() {
                super::$name("tofu");
            }
        }
    )+};
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn first_engine() {
                super::$name($crate::support::project::first_engine());
            }

            #[test]
            #[ignore = "needs both engines"]
            fn tofu() {
                super::$name("tofu");
            }
        }
    )+};
}
pub(crate) use on_both_engines;

pub fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn first_engine() -> &'static str {
    if on_path("terraform").is_some() { "terraform" } else { "tofu" }
}

/// A program from `examples/`, which `cargo test` builds along with the tests.
pub fn example_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_hullctl")).with_file_name("examples").join(name)
}

/// Waits for something that another process brings about.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !holds() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

pub struct Project {
    dir: TempDir,
    pub env: BTreeMap<String, String>,
    /// The words of a program that becomes the command which follows them.
    pub launcher: Vec<String>,
}

impl Project {
    /// `{dir}` and `{repository}` in the file stand for those folders.
    pub fn new(engine: &str, cluster_file: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let passed_on =
            ["PATH", "TF_CLI_CONFIG_FILE"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let own = [
            ("HOME", dir.path().join("home").display().to_string()),
            ("HULLCTL_ENGINE", engine.to_owned()),
            ("HULLCTL_ENGINE_MIRROR", "off".to_owned()),
            ("CHECKPOINT_DISABLE", "1".to_owned()),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ];
        let env = passed_on.chain(own).map(|(name, value)| (name.to_owned(), value)).collect();
        let project = Self { env, dir, launcher: Vec::new() };
        project.write("cluster.yaml", cluster_file);
        project
    }

    /// The cluster `demo` on the `local` provider. `more` is added to the file, whose last entry is the workers' group.
    pub fn local(engine: &str, masters: u32, workers: u32, more: &str) -> Self {
        Self::new(engine, &demo("provider: local\nzones: [a, b]", masters, workers, more))
    }

    /// As [`local`](Self::local), on the provider in `tests/fixtures/templates/gated`.
    pub fn gated(engine: &str, masters: u32, workers: u32, more: &str) -> Self {
        let head = "provider: gated\ntemplates: \"{repository}/tests/fixtures/templates\"\nsettings: {dir: \"{dir}\"}";
        Self::new(engine, &demo(head, masters, workers, more))
    }

    /// As [`local`](Self::local), on the provider in `tests/fixtures/templates/steered`.
    pub fn steered(engine: &str, masters: u32, workers: u32, more: &str) -> Self {
        let head = "provider: steered\ntemplates: \"{repository}/tests/fixtures/templates\"\nsettings: {dir: \"{dir}\", region: one}";
        Self::new(engine, &demo(head, masters, workers, more))
    }

    /// With a file of the repository as its cluster file.
    pub fn example(engine: &str, path: &str) -> Self {
        Self::new(engine, &std::fs::read_to_string(repository().join(path)).unwrap())
    }

    /// Copies in all that a folder of the repository holds.
    pub fn copy_in(&self, folder: &str) {
        let mut copy = Command::new("cp");
        assert!(
            copy.arg("-R").arg(repository().join(folder).join(".")).arg(self.dir.path()).status().unwrap().success()
        );
    }

    pub fn with_env(mut self, env: &BTreeMap<String, String>) -> Self {
        self.env.extend(env.clone());
        self
    }

    pub fn bootstrapped(self) -> Self {
        self.run("bootstrap --yes").exits(0);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let text = text
            .replace("{dir}", self.dir.path().to_str().unwrap())
            .replace("{repository}", repository().to_str().unwrap());
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn write_script(&self, name: &str, body: &str) {
        self.write(&format!("{name}.sh"), &format!("#!/bin/sh\n{body}\n"));
        // By another process: a file that this one has open while a second test forks can't be executed.
        let installed = Command::new("install").arg(self.path(&format!("{name}.sh"))).arg(self.path(name)).status();
        assert!(installed.unwrap().success());
    }

    /// Copies a folder of the repository to `name`.
    pub fn copy(&self, folder: &str, name: &str) {
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(repository().join(folder))
                .arg(self.path(name))
                .status()
                .unwrap()
                .success()
        );
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        let path = self.path(name);
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }.unwrap();
    }

    /// Replaces every `from` in the cluster file.
    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let text = self.read("cluster.yaml");
        assert!(text.contains(from), "the cluster file has no {from:?}");
        self.write("cluster.yaml", &text.replace(from, to));
    }

    /// Every file below a folder, with its content.
    pub fn tree(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = walkdir::WalkDir::new(self.path(name)).into_iter().flatten().map(|entry| entry.path().to_owned());
        paths.filter_map(|path| Some((path.clone(), std::fs::read(path).ok()?))).collect()
    }

    /// `args` are split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_hullctl"));
        command.args(args.split_whitespace());
        command
    }

    /// Any program, where hullctl would run.
    pub fn program(&self, program: &str) -> Command {
        let mut command = launched(&self.launcher, program);
        command.current_dir(self.dir.path()).env_clear().envs(&self.env);
        command
    }

    pub fn run(&self, args: &str) -> Run {
        self.spawn(args).wait()
    }

    /// In a process group of its own, as a shell would start it.
    pub fn spawn(&self, args: &str) -> Running {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = self.command(args);
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).process_group(0);
        Running { child: command.spawn().unwrap(), args: args.to_owned(), output }
    }

    /// On a real terminal, on which each expected text gets its answer.
    #[track_caller]
    pub fn converse(&self, args: &str, dialogue: &[(&str, &str)]) -> Run {
        let mut terminal = rexpect::session::spawn_command(self.command(args), Some(240_000)).unwrap();
        let mut screen = String::new();
        for (expected, answer) in dialogue {
            screen += &(terminal.exp_string(expected).unwrap() + expected);
            terminal.send_line(answer).unwrap();
        }
        ending(terminal, args, screen)
    }

    pub fn with_hullctl_on_path(&self, program: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_hullctl")).parent().unwrap().display();
        let mut command = self.program(program);
        command.env("PATH", format!("{folder}:{}", self.env["PATH"]));
        command
    }

    /// A shell on a real terminal, with hullctl on its PATH, that ends at the first failure. Each question gets a yes or
    /// its default, and `watch` gets Ctrl-C after a round.
    pub fn shell(&self, script: &str) -> Run {
        let mut bash = self.with_hullctl_on_path("bash");
        bash.args(["-e", "-o", "pipefail", "-c", script]).env("NO_COLOR", "1");
        let mut terminal = rexpect::session::spawn_command(bash, Some(240_000)).unwrap();
        let cue = regex::Regex::new(r"\[y/N\] |\]: $|prefix, (\S+): $|\dZ In sync").unwrap();
        let mut screen = String::new();
        while let Ok((before, found)) = terminal.exp_regex(cue.as_str()) {
            let prefix = cue.captures(&found).and_then(|found| found.get(1)).map_or("", |prefix| prefix.as_str());
            match found.as_str() {
                "[y/N] " => drop(terminal.send_line("y").unwrap()),
                round if round.ends_with("In sync") => terminal.send_control('c').unwrap(),
                _ => drop(terminal.send_line(prefix).unwrap()),
            }
            // A prompt is drawn again with its answer.
            screen += &format!("{before}{found}{}", terminal.exp_string("\n").unwrap());
        }
        ending(terminal, script, screen)
    }

    /// `output -o json`, with sensitive values.
    pub fn outputs(&self) -> Value {
        self.run("output -o json --show-sensitive").exits(0).json()
    }

    /// One output of each node.
    pub fn node_outputs(&self, output: &str) -> BTreeMap<String, Value> {
        let nodes = self.outputs()["nodes"].as_object().cloned().unwrap();
        nodes.into_iter().map(|(name, node)| (name, node["outputs"][output].clone())).collect()
    }

    /// The nodes whose `machine_id` is not what it was `before`.
    pub fn machines_changed_since(&self, before: &BTreeMap<String, Value>) -> Vec<String> {
        self.node_outputs("machine_id")
            .into_iter()
            .filter(|(name, id)| before.get(name) != Some(id))
            .map(|(name, _)| name)
            .collect()
    }

    #[track_caller]
    pub fn assert_in_sync(&self) {
        self.run("check").exits(0);
    }
}

pub fn launched(launcher: &[String], program: &str) -> Command {
    let mut words = launcher.iter().map(String::as_str).chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn ending(mut terminal: rexpect::session::PtySession, args: &str, screen: String) -> Run {
    let screen = screen + &terminal.exp_eof().unwrap();
    let code = match terminal.process().wait().unwrap() {
        rexpect::process::WaitStatus::Exited(_, code) => Some(code),
        _ => None,
    };
    Run { args: args.to_owned(), code, stdout: String::new(), stderr: screen }
}

fn demo(head: &str, masters: u32, workers: u32, more: &str) -> String {
    format!(
        "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\n{head}\n\
         masterNodeGroup:\n  replicas: {masters} # masters\n  instanceClass: {{image: master-1}}\n\
         nodeGroups:\n  - name: worker\n    replicas: {workers} # workers\n    instanceClass: {{image: worker-1}}\n{more}"
    )
}

pub struct Running {
    child: Child,
    args: String,
    output: TempDir,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        read(&self.output.path().join("stderr"))
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Run {
        let code = self.child.wait().unwrap().code();
        Run { args: self.args.clone(), code, stdout: read(&self.output.path().join("stdout")), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::TERM);
            // A test may have frozen it.
            self.signal(Signal::CONT);
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
}

pub struct Run {
    args: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "hullctl {}\n{}", self.args, self.text());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "hullctl {} did not say {text:?}\n{}", self.args, self.text());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "hullctl {} said {text:?}\n{}", self.args, self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}", self.text()))
    }

    /// The names of the report's units whose `field` has `value`.
    #[track_caller]
    pub fn units(&self, field: &str, value: &str) -> Vec<String> {
        let units = self.json()["units"].as_array().cloned().unwrap();
        units.iter().filter(|unit| unit[field] == value).map(|unit| unit["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn unit(&self, name: &str) -> Value {
        self.json()["units"].as_array().unwrap().iter().find(|unit| unit["name"] == name).cloned().unwrap()
    }
}

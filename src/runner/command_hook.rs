//! The cluster file's `hooks`: shell commands, which get their values through the environment and standard input.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::hook::{Hook, HookNode, NodeAction, Readiness};
use crate::config::HooksSection;
use crate::error::{Code, Coded, fail};

const LINES_QUOTED: usize = 10;
/// How long a command may take to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

pub struct CommandHook {
    pub commands: HooksSection,
    /// Where they run.
    pub dir: PathBuf,
    pub timeout: Duration,
}

/// What a command is told beside the node.
struct Occasion {
    hook: &'static str,
    action: String,
    result: &'static str,
}

/// Kills a command's whole process group, unless the command has ended.
struct Running(Option<Pid>);

impl Running {
    fn signal(&self, signal: Signal) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, signal));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

impl CommandHook {
    async fn run(
        &self,
        script: Option<&str>,
        node: &HookNode,
        occasion: Occasion,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let name = format!("hooks.{}", occasion.hook);
        // Files and not pipes: a command needn't read its input, and may leave a child behind that keeps its output open.
        let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut document = json!(node);
        document["action"] = json!(occasion.action);
        writeln!(input, "{document}")?;
        input.rewind()?;

        let mut command = tokio::process::Command::new("/bin/sh");
        command.arg("-c").arg(script).current_dir(&self.dir).envs(environment(node, &occasion)).process_group(0);
        command.stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let mut child = command.spawn().with_context(|| format!("can't start {name}"))?;
        let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let ended = match stop.run_until_cancelled(tokio::time::timeout(self.timeout, child.wait())).await {
            Some(Ok(status)) => {
                running.0 = None;
                Some(status?)
            }
            cut_short => {
                running.signal(Signal::TERM);
                let _ = tokio::time::timeout(GRACE, child.wait()).await;
                cut_short.map(|_| None).ok_or_else(Coded::interrupted)?
            }
        };

        let mut bytes = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes);
        text.lines().for_each(|line| tracing::debug!(unit = node.name, "{}: {name}: {line}", node.name));
        let last: Vec<_> = text.lines().rev().take(LINES_QUOTED).collect();
        let quoted: String = last.iter().rev().map(|line| format!("\n  {line}")).collect();
        match ended {
            Some(status) if status.success() => Ok(()),
            // The shell's codes for a command that it can't find or can't run.
            Some(status) if matches!(status.code(), Some(126 | 127)) => fail!(Hook, "{name} could not be run{quoted}"),
            Some(status) => bail!("{name} ended with {status}{quoted}"),
            None => {
                bail!("{name} was stopped after hooks.timeout, {}{quoted}", humantime::format_duration(self.timeout))
            }
        }
    }
}

fn environment(node: &HookNode, occasion: &Occasion) -> [(&'static str, String); 10] {
    let output = |name| node.outputs.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
    [
        ("HULLCTL_NODE", node.name.clone()),
        ("HULLCTL_GROUP", node.group.clone()),
        ("HULLCTL_ROLE", node.role.clone()),
        ("HULLCTL_INDEX", node.index.to_string()),
        ("HULLCTL_ZONE", node.zone.clone().unwrap_or_default()),
        ("HULLCTL_ACTION", occasion.action.clone()),
        ("HULLCTL_RESULT", occasion.result.to_owned()),
        ("HULLCTL_INTERNAL_IP", output("internal_ip")),
        ("HULLCTL_SSH_ADDRESS", output("ssh_address")),
        ("HULLCTL_NODE_NAME", node.kubernetes_name().to_owned()),
    ]
}

#[async_trait]
impl Hook for CommandHook {
    async fn before(&self, node: &HookNode, action: NodeAction, stop: &CancellationToken) -> Result<()> {
        let occasion = Occasion { hook: "before", action: action.to_string(), result: "" };
        self.run(self.commands.before.as_deref(), node, occasion, stop).await
    }

    fn checks_readiness(&self) -> bool {
        self.commands.ready.is_some()
    }

    async fn is_ready(&self, node: &HookNode, applied: Option<NodeAction>) -> Result<Readiness> {
        let action = applied.map_or("probe".to_owned(), |action| action.to_string());
        let occasion = Occasion { hook: "ready", action, result: "" };
        Ok(match self.run(self.commands.ready.as_deref(), node, occasion, &CancellationToken::new()).await {
            Ok(()) => Readiness::Ready,
            // That says nothing about the node.
            Err(error) if Code::of(&error) == Code::Hook => return Err(error),
            Err(error) => Readiness::NotReady(format!("{error:#}")),
        })
    }

    async fn after(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        let result = match (applied, node.never_ready) {
            (false, _) => "failed",
            (true, true) => "unready",
            (true, false) => "applied",
        };
        let occasion = Occasion { hook: "after", action: action.to_string(), result };
        self.run(self.commands.after.as_deref(), node, occasion, &CancellationToken::new()).await
    }
}

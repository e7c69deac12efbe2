//! The cluster file's `hooks`: shell commands, which get their values through the environment and standard input.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::SpooledTempFile;
use tokio_util::sync::CancellationToken;

use super::hook::{Hook, HookNode, NodeAction, Readiness};
use super::script::{self, Ending};
use crate::config::HooksSection;
use crate::error::{Code, Coded};
use crate::logs::{self, Capped};

const LINES_QUOTED: usize = 10;
const BYTES_QUOTED: usize = 4096;
/// More of a command's output waits on disk.
const BYTES_IN_MEMORY: usize = 256 << 10;

#[doc(hidden)]
pub struct CommandHook {
    pub commands: HooksSection,
    /// Where they run.
    pub dir: PathBuf,
    pub timeout: Duration,
    /// For the output of one that failed, if its error can't quote it all.
    pub logs: PathBuf,
}

/// What a command is told beside the node.
struct Occasion {
    hook: &'static str,
    action: String,
    result: &'static str,
}

impl CommandHook {
    /// The inner error is the command's own answer. After an outer one it has given none.
    async fn run(
        &self,
        script: Option<&str>,
        node: &HookNode,
        occasion: Occasion,
        stop: &CancellationToken,
    ) -> Result<Result<(), Coded>, Coded> {
        let Some(script) = script else { return Ok(Ok(())) };
        let name = format!("hooks.{}", occasion.hook);
        let mut document = json!(node);
        document["action"] = json!(occasion.action);
        let mut command = script::command(script);
        command.current_dir(&self.dir).envs(environment(node, &occasion));
        let mut output = Output::new(&self.logs);
        let ending = script::run(command, format!("{document}\n").as_bytes(), &mut output, self.timeout, stop).await;
        let ending = ending.map_err(|error| Coded::new(Code::Hook, format!("can't start {name}: {error:#}")))?;

        let ((quoted, is_all), mut whole) = (output.quote(), output.into_whole());
        if let Some(whole) = whole.as_mut().filter(|_| tracing::enabled!(tracing::Level::DEBUG)) {
            let _ = each_line(whole, |line| tracing::debug!(unit = node.name, "{}: {name}: {line}", node.name));
        }
        let failure = |what: &str| {
            let keep = |mut whole: SpooledTempFile| {
                whole.rewind().ok()?;
                let name = format!("{}.{}", node.name, occasion.hook);
                logs::keep(&self.logs, &name, |log| std::io::copy(&mut whole, log).map(drop))
            };
            let log = whole.filter(|_| !is_all).and_then(keep);
            Coded { log, ..Coded::new(Code::Hook, format!("{name} {what}{quoted}")) }
        };
        match ending {
            Ending::Exited(status) => match status.code() {
                Some(0) => Ok(Ok(())),
                // The shell's codes for a command that it can't find or can't run.
                Some(126 | 127) => Err(failure("could not be run")),
                // Killed, as for lack of memory: the shell itself, or the command whose end it reports.
                None | Some(137) => Err(failure(&format!("was killed, and ended with {status}"))),
                Some(_) => Ok(Err(failure(&format!("ended with {status}")))),
            },
            Ending::TimedOut => {
                let timeout = humantime::format_duration(self.timeout);
                Ok(Err(failure(&format!("was stopped after hooks.timeout, {timeout}"))))
            }
            Ending::Stopped => Err(Coded::interrupted()),
        }
    }
}

/// What a command has printed. However much that is, it takes little memory.
struct Output {
    /// `None` once the disk has refused it.
    whole: Option<Capped<SpooledTempFile>>,
    end: Vec<u8>,
}

impl Output {
    fn new(logs: &Path) -> Self {
        let _ = crate::files::create_folder(logs);
        let spool = SpooledTempFile::new_in(BYTES_IN_MEMORY, logs);
        // Less than a log holds, which would cut it again.
        Self { whole: Some(Capped::new(spool, logs::LONGEST - (1 << 20))), end: Vec::new() }
    }

    /// The last lines, and whether there were no others.
    fn quote(&self) -> (String, bool) {
        let text = String::from_utf8_lossy(&self.end);
        let earlier = text.lines().count().saturating_sub(LINES_QUOTED);
        let quoted = text.lines().skip(earlier).map(|line| format!("\n  {line}")).collect();
        (quoted, earlier == 0 && self.end.len() < BYTES_QUOTED)
    }

    fn into_whole(self) -> Option<SpooledTempFile> {
        self.whole?.finish().ok()
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        logs::keep_end(&mut self.end, bytes, BYTES_QUOTED);
        self.whole.take_if(|whole| whole.write_all(bytes).is_err());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A very long line comes in pieces.
fn each_line(text: &mut SpooledTempFile, on_line: impl Fn(&str)) -> std::io::Result<()> {
    text.rewind()?;
    let (mut text, mut line) = (BufReader::new(text), Vec::new());
    while text.by_ref().take(BYTES_IN_MEMORY as u64).read_until(b'\n', &mut line)? > 0 {
        on_line(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']));
        line.clear();
    }
    Ok(())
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
        Ok(self.run(self.commands.before.as_deref(), node, occasion, stop).await??)
    }

    fn checks_readiness(&self) -> bool {
        self.commands.ready.is_some()
    }

    async fn is_ready(&self, node: &HookNode, applied: Option<NodeAction>) -> Result<Readiness> {
        let action = applied.map_or("probe".to_owned(), |action| action.to_string());
        let occasion = Occasion { hook: "ready", action, result: "" };
        let answer = self.run(self.commands.ready.as_deref(), node, occasion, &CancellationToken::new()).await?;
        Ok(answer.map_or_else(|why| Readiness::NotReady(why.to_string()), |()| Readiness::Ready))
    }

    async fn after(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        let result = match (applied, node.never_ready) {
            (false, _) => "failed",
            (true, true) => "unready",
            (true, false) => "applied",
        };
        let occasion = Occasion { hook: "after", action: action.to_string(), result };
        Ok(self.run(self.commands.after.as_deref(), node, occasion, &CancellationToken::new()).await??)
    }
}

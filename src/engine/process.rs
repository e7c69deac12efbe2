//! Running one engine process.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::EngineEvent;
use super::host::Host;
use super::output::Follower;
pub use super::transcript::Transcript;
use crate::error::Coded;
use crate::files;

const STDOUT: &str = "stdout";
const STDERR: &str = "stderr";
const STDERR_KEPT: u64 = 1 << 20;
const FOLLOW_EVERY: Duration = Duration::from_millis(25);
/// The pause grows to this while an engine is silent: a hundred applies may all be waiting for the cloud.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long an interrupted engine that changes nothing may take to end.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a stop may cost.
#[derive(Clone, Copy, PartialEq)]
pub enum AtRisk {
    /// The engine changes nothing, so it is killed if it ignores its interrupt.
    None,
    /// The engine has a state to write: it is interrupted once and waited for, and outlives hullctl if need be.
    State,
}

/// Runs the engine in a process group of its own, so that a terminal's Ctrl-C doesn't reach it beside ours. Its output
/// goes to files in `folder`, since a pipe would kill it along with hullctl.
pub async fn run(
    command: Command,
    folder: &Path,
    at_risk: AtRisk,
    stop: &CancellationToken,
    mut on_event: impl FnMut(&EngineEvent),
) -> Result<Transcript> {
    let hosted = Host::is_attached(&command);
    let mut child = spawn(command, folder, at_risk, stop)?;
    let files = (File::open(folder.join(STDOUT))?, File::open(folder.join(STDERR))?);
    let (mut stream, mut events) = (Follower::new(&files.0), Vec::new());
    let mut ended = std::pin::pin!(supervise(&mut child, at_risk, stop));
    let mut pause = FOLLOW_EVERY;
    let status = loop {
        let status = tokio::time::timeout(pause, &mut ended).await;
        pause = LONGEST_PAUSE.min(pause + FOLLOW_EVERY);
        // The engine is not to be abandoned over a failed read.
        let _ = stream.events(|event| {
            pause = FOLLOW_EVERY;
            on_event(&event);
            events.extend(Some(event).filter(is_worth_keeping));
        });
        if let Ok(status) = status {
            break status?;
        }
    };
    let mut stderr = Vec::new();
    (&files.1).take(STDERR_KEPT).read_to_end(&mut stderr)?;
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    Ok(Transcript { status, events, stderr, interrupted: stop.is_cancelled(), hosted, files: Some(files) })
}

/// A provisioner may print without end.
fn is_worth_keeping(event: &EngineEvent) -> bool {
    event.kind != "provision_progress"
}

/// Runs a command whose output is one document. It comes through a pipe and touches no disk, since it may hold secrets.
pub(super) async fn capture(mut command: Command) -> Result<(Vec<u8>, Transcript)> {
    let hosted = Host::is_attached(&command);
    let output = command.process_group(0).kill_on_drop(true).output().await.context("can't start the engine")?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Ok((
        output.stdout,
        Transcript { status: output.status, events: Vec::new(), stderr, interrupted: false, hosted, files: None },
    ))
}

/// Runs the engine on hullctl's own input and output.
pub(super) async fn run_attached(mut command: Command, folder: &Path, stop: &CancellationToken) -> Result<ExitStatus> {
    // The engine inherits the lock that `is_running` looks for, though its output goes elsewhere.
    let lock = files::open(&folder.join(STDOUT))?;
    lock.lock()?;
    rustix::io::fcntl_setfd(&lock, rustix::io::FdFlags::empty())?;
    // Only the terminal's own process group may read from it, and that group gets Ctrl-C without our help.
    let on_terminal = rustix::termios::isatty(std::io::stdin());
    if !on_terminal {
        command.process_group(0);
    }
    let mut child = command.spawn().context("can't start the engine")?;
    if on_terminal { Ok(child.wait().await?) } else { supervise(&mut child, AtRisk::State, stop).await }
}

/// Leaves in `folder` the output of an engine that has done nothing yet, for [`complete_events`] to find.
pub fn prepare(folder: &Path) -> Result<()> {
    files::write(&folder.join(STDOUT), b"")
}

/// Whether the engine that writes to `folder` is still running, whoever started it.
pub fn is_running(folder: &Path) -> bool {
    File::open(folder.join(STDOUT))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
}

/// What an engine that has ended wrote to `folder`. `None` if lines may be lost: the computer has restarted
/// since, or one is cut off.
pub fn complete_events(folder: &Path) -> Option<Vec<EngineEvent>> {
    let file = File::open(folder.join(STDOUT)).ok()?;
    let written = file.metadata().ok()?.modified().ok()?;
    let booted = std::time::UNIX_EPOCH + Duration::from_secs(sysinfo::System::boot_time());
    let (mut stream, mut events) = (Follower::new(file), Vec::new());
    stream.events(|event| events.extend(Some(event).filter(is_worth_keeping))).ok()?;
    (written > booted && !stream.is_within_a_line() && !events.iter().any(EngineEvent::is_torn)).then_some(events)
}

fn spawn(mut command: Command, folder: &Path, at_risk: AtRisk, stop: &CancellationToken) -> Result<Child> {
    if stop.is_cancelled() {
        return Err(Coded::interrupted().into());
    }
    let [stdout, stderr] = [STDOUT, STDERR].map(|name| {
        // A new file, so that no lock on an earlier one is in the way.
        let _ = std::fs::remove_file(folder.join(name));
        files::open(&folder.join(name))
    });
    let stdout = stdout?;
    // The engine inherits this lock with the file, and so holds it for exactly as long as it lives.
    stdout.lock()?;
    tracing::trace!("running {:?}", command.as_std().get_args().collect::<Vec<_>>());
    command.stdout(stdout).stderr(stderr?).process_group(0).kill_on_drop(at_risk == AtRisk::None);
    command.spawn().context("can't start the engine")
}

async fn supervise(child: &mut Child, at_risk: AtRisk, stop: &CancellationToken) -> Result<ExitStatus> {
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("the engine has no process id")?;
    if let Some(status) = stop.run_until_cancelled(child.wait()).await {
        return Ok(status?);
    }
    // Exactly once: a second signal makes the engine exit without its last write.
    let _ = kill_process(pid, Signal::INT);
    if at_risk == AtRisk::None && tokio::time::timeout(PATIENCE, child.wait()).await.is_err() {
        let _ = kill_process_group(pid, Signal::KILL);
    }
    Ok(child.wait().await?)
}

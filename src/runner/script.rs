//! Running one shell command of the operator's, so that it outlives neither its timeout nor hullctl.
//!
//! It needs no disk: on a full one, a probe's `echo` would fail, and a healthy node would look unready.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

const SHELL: &str = "/bin/sh";
/// How long a command may take to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// No pipe holds more.
const LARGEST_PIPE: u64 = 1 << 20;

/// Tells the guard its process group before it runs anything, through what is then no longer its standard error.
const LAUNCHER: &str = r#"echo $$ >&2 && exec "$0" -c "$1" 2>&1"#;

/// Kills the group when hullctl dies, which closes the guard's input: at once, since the next run may begin at once.
/// Its timer is for a hullctl that is frozen. A second line of input calls both off.
const GUARD: &str = r#"read group || exit
exec 3<&0
sleep "$1" & timer=$!
{ read _ <&3 || kill -s KILL -- "-$group"; kill $timer; } &
wait $timer && kill -s KILL -- "-$group" $!
wait"#;

pub(super) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Stopped,
}

/// The command for [`run`], to which the caller adds a folder and an environment.
pub(super) fn command(script: &str) -> Command {
    let mut command = Command::new(SHELL);
    command.args(["-c", LAUNCHER, SHELL, script]);
    crate::encryption::withhold_keys(&mut command);
    command
}

/// Dropping the future kills the command with all that it has started. A command that ends by itself may leave
/// children behind.
pub(super) async fn run(
    mut command: Command,
    input: &[u8],
    output: &mut (impl Write + Send),
    timeout: Duration,
    stop: &CancellationToken,
) -> Result<Ending> {
    let guard = start_guard(timeout.saturating_add(GRACE))?;
    let (printed, printing) = std::io::pipe()?;
    let mut printed = Receiver::from_owned_fd(printed.into())?;
    let mut child =
        command.process_group(0).stdin(Stdio::piped()).stdout(printing).stderr(guard.try_clone()?).spawn()?;
    // It has the pipes' other ends.
    drop(command);
    let group = Group { leader: child.id().and_then(|id| Pid::from_raw(id as i32)), guard };
    let mut stdin = child.stdin.take().context("stdin is not piped")?;
    // A command needn't read its input.
    let feed = async move { drop(stdin.write_all(input).await) };
    let listen = async {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(length @ 1..) = printed.read(&mut chunk).await {
            let _ = output.write_all(&chunk[..length]);
        }
        std::future::pending().await
    };
    let ending = tokio::select! {
        ending = group.supervise(&mut child, timeout, stop) => ending?,
        (_, never) = futures::future::join(feed, listen) => never,
    };
    read_the_rest(printed.into_nonblocking_fd()?.into(), output)?;
    Ok(ending)
}

fn start_guard(limit: Duration) -> Result<PipeWriter> {
    let (orders, ordering) = std::io::pipe()?;
    let seconds = limit.as_secs().clamp(1, i32::MAX as u64).to_string();
    let mut guard = Command::new(SHELL);
    crate::encryption::withhold_keys(&mut guard);
    // In a group of its own, so that what kills hullctl's spares it.
    guard.args(["-c", GUARD, "hullctl-hook-guard", &seconds]).process_group(0);
    guard.stdin(orders).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(ordering)
}

/// A command's process group, which is killed when this is dropped unless the command has ended by itself.
struct Group {
    leader: Option<Pid>,
    guard: PipeWriter,
}

impl Group {
    async fn supervise(mut self, child: &mut Child, timeout: Duration, stop: &CancellationToken) -> Result<Ending> {
        let ending = match stop.run_until_cancelled(tokio::time::timeout(timeout, child.wait())).await {
            Some(Ok(status)) => {
                self.leader = None;
                return Ok(Ending::Exited(status?));
            }
            Some(Err(_)) => Ending::TimedOut,
            None => Ending::Stopped,
        };
        self.signal(Signal::TERM);
        let _ = tokio::time::timeout(GRACE, child.wait()).await;
        Ok(ending)
    }

    fn signal(&self, signal: Signal) {
        self.leader.into_iter().for_each(|group| _ = kill_process_group(group, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.guard.write_all(b"\n");
    }
}

/// A child that was left behind, such as a tunnel, would die of a pipe that nobody reads, so `cat` takes that over.
fn read_the_rest(pipe: File, output: &mut impl Write) -> Result<()> {
    let mut rest = Vec::new();
    let is_closed = (&pipe).take(LARGEST_PIPE).read_to_end(&mut rest).is_ok_and(|read| (read as u64) < LARGEST_PIPE);
    let _ = output.write_all(&rest);
    if !is_closed {
        rustix::io::ioctl_fionbio(&pipe, false)?;
        let _ = Command::new("cat").stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn();
    }
    Ok(())
}

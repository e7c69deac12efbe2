//! Running another program on the operator's terminal.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::fail;

/// Returns its exit code. hullctl outlives it, to close its tunnel and delete its credentials.
pub async fn run(mut command: Command) -> Result<u8> {
    // The terminal sends this one to the program as well.
    let _interrupts = signal(SignalKind::interrupt())?;
    let (mut terminations, mut hangups) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => fail!(
            InvalidInput,
            "can't run `{}`: {error}. Install it on PATH.",
            command.as_std().get_program().display()
        ),
    };
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
            }
            _ = terminations.recv() => Signal::TERM,
            _ = hangups.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _already_gone = kill_process(pid, passed_on);
        }
    }
}

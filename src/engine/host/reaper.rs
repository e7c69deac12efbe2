//! A small process that cleans up after a host that was killed: plugins don't notice that their parent has gone.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Signal, kill_current_process_group};
use tokio::process::{Child, Command};

use super::{COMMAND, receive, send};

/// Follows [`COMMAND`] on the reaper's command line.
pub const ARGUMENT: &str = "reaper";

/// Starts the reaper in our process group. It acts when its standard input closes, so a host that ends in order
/// kills it first.
pub async fn start(folder: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.args([COMMAND, ARGUMENT]).stdin(Stdio::piped()).spawn()?;
    send(child.stdin.as_mut().context("stdin is not piped")?, &folder).await?;
    Ok(child)
}

pub async fn run() -> Result<()> {
    let mut host = tokio::io::stdin();
    let folder: PathBuf = receive(&mut host).await?;
    let _ = tokio::io::copy(&mut host, &mut tokio::io::sink()).await;
    let _ = std::fs::remove_dir_all(folder);
    Ok(kill_current_process_group(Signal::KILL)?)
}

//! The provider host: a process that keeps a module's plugins running, so that an engine neither checksums nor
//! starts them, and reads only the part of their schemas that the module uses.
//!
//! This file is the side that runs in hullctl. The rest runs in the host, from [`serve`] down.

mod cache;
mod failure;
mod grpc;
mod pool;
mod process;
mod protobuf;
mod reaper;
mod roster;
mod schema;
mod server;
mod session;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{self, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

pub use failure::HostFailure;
pub use server::serve;

/// The first argument of a process that is to [`serve`].
pub const COMMAND: &str = "provider-host";
const REATTACH: &str = "TF_REATTACH_PROVIDERS";

static SERVES: AtomicBool = AtomicBool::new(false);

/// Serves if this process was started as a host. Otherwise notes that this program can be one.
pub(crate) fn serve_if_asked() -> Option<Result<()>> {
    SERVES.store(true, Ordering::Relaxed);
    // On a thread of its own, since the caller may be within a runtime.
    let serve = || std::thread::spawn(serve).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    std::env::args_os().nth(1).is_some_and(|first| first == COMMAND).then(serve)
}

/// This program, if it serves when it is asked to.
pub(super) fn own_program() -> std::io::Result<Option<PathBuf>> {
    SERVES.load(Ordering::Relaxed).then(std::env::current_exe).transpose()
}

/// A plugin whose binary has been verified. An attached engine verifies nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plugin {
    /// The full address, as the lock file has it.
    pub address: String,
    pub binary: PathBuf,
    /// In hex. It names the plugin's file in the schema cache.
    pub checksum: String,
}

/// What a host serves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostConfig {
    /// The module's working directory.
    pub dir: PathBuf,
    pub plugins: Vec<Plugin>,
    /// Every identifier in the module's sources, and every type in its states. Engines see no other type.
    pub words: BTreeSet<String>,
    /// A folder that concurrent hosts may share. A file's modification time is that of its last use.
    pub schema_cache: PathBuf,
}

/// Any number of plans share a plugin process, and a bounded number of applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Plan,
    Apply,
}

/// A running host. It ends once this value and every attached engine have gone, however they go.
#[derive(Debug)]
pub struct Host {
    child: tokio::sync::Mutex<Child>,
    pid: Pid,
    /// Our end of a socket pair. Every engine holds a copy, and the host runs until all are closed.
    lifeline: Mutex<Option<UnixStream>>,
    sockets: Sockets,
}

/// Where a host listens: its answer to a [`HostConfig`].
#[derive(Debug, Serialize, Deserialize)]
struct Sockets {
    folder: PathBuf,
    plugins: Vec<Endpoint>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Endpoint {
    address: String,
    protocol: u8,
    plan: String,
    apply: String,
}

impl Host {
    /// `command` is the hullctl program with the engine's environment already set, which the plugins inherit.
    /// Fails unless each plugin starts.
    pub async fn start(mut command: Command, mut config: HostConfig) -> Result<Host> {
        config.schema_cache = path::absolute(&config.schema_cache)?;
        for plugin in &mut config.plugins {
            plugin.binary = path::absolute(&plugin.binary)?;
        }
        let (ours, theirs) = UnixStream::pair().context("connecting to the provider host")?;
        command.arg(COMMAND).current_dir(&config.dir).process_group(0).kill_on_drop(false);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let child = command.spawn().context("starting the provider host")?;
        // It holds the host's end, which would hide the host's death from us.
        drop(command);

        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).context("the provider host has no id")?;
        let (lifeline, sockets) = introduce(ours, &config).await.context("starting the provider host")?;
        Ok(Host { child: child.into(), pid, lifeline: Some(lifeline).into(), sockets })
    }

    /// Points an engine at this host, and gives it the lifeline as its standard input, where it reads nothing.
    /// `engine` holds the lifeline too, so drop it before [`Host::stop`].
    pub fn attach(&self, engine: &mut Command, purpose: Purpose) -> Result<()> {
        let lifeline = self.lifeline().as_ref().context("the provider host has been stopped")?.try_clone()?;
        // The host is not reaped before `stop`, so that its id can't pass to another process.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        ensure!(matches!(waitid(WaitId::Pid(self.pid), peek), Ok(None)), "the provider host has died");
        engine.env(REATTACH, self.reattachment(purpose)).stdin(OwnedFd::from(lifeline));
        Ok(())
    }

    pub fn is_attached(engine: &Command) -> bool {
        engine.as_std().get_envs().any(|(name, value)| name == REATTACH && value.is_some())
    }

    /// Lets go of the lifeline and waits until the host, its plugins and its sockets are gone, which is after the
    /// last attached engine.
    pub async fn stop(&self) {
        self.lifeline().take();
        let mut child = self.child.lock().await;
        let stopped_before = child.id().is_none();
        if !stopped_before && !child.wait().await.is_ok_and(|status| status.success()) {
            let _ = kill_process_group(self.pid, Signal::KILL);
            let _ = std::fs::remove_dir_all(&self.sockets.folder);
        }
    }

    fn lifeline(&self) -> MutexGuard<'_, Option<UnixStream>> {
        lock(&self.lifeline)
    }

    fn reattachment(&self, purpose: Purpose) -> String {
        let entries = self.sockets.plugins.iter().map(|plugin| {
            let socket = match purpose {
                Purpose::Plan => &plugin.plan,
                Purpose::Apply => &plugin.apply,
            };
            // Without `Test`, an engine would end the process when it is done.
            let entry = json!({
                "Protocol": "grpc", "ProtocolVersion": plugin.protocol, "Pid": self.pid.as_raw_pid(), "Test": true,
                "Addr": {"Network": "unix", "String": socket},
            });
            (plugin.address.clone(), entry)
        });
        serde_json::Value::Object(entries.collect()).to_string()
    }
}

async fn introduce(lifeline: UnixStream, config: &HostConfig) -> Result<(UnixStream, Sockets)> {
    lifeline.set_nonblocking(true)?;
    let mut lifeline = tokio::net::UnixStream::from_std(lifeline)?;
    send(&mut lifeline, config).await?;
    let answer: Result<Sockets, String> = receive(&mut lifeline).await?;
    let lifeline = lifeline.into_std()?;
    lifeline.set_nonblocking(false)?;
    Ok((lifeline, answer.map_err(|reason| anyhow!(reason))?))
}

async fn send(peer: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    Ok(peer.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await?)
}

/// Reads ahead, so it suits only a peer that sends one message.
async fn receive<T: DeserializeOwned>(peer: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let line = BufReader::new(peer).lines().next_line().await?.context("the process ended without a word")?;
    Ok(serde_json::from_str(&line)?)
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The system's OpenSSH client: one connection to a machine, which its commands and its tunnel share.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::host_keys::USER;
use crate::error::{Code, Coded, fail};
use crate::files::{self, Folders};

pub const API_PORT: u16 = 6443;
/// The exit code of ssh's own failures.
pub const SSH_FAILED: i32 = 255;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const LOGGED_IN: &str = "hullctl is logged in";
const HOST_ALIAS: &str = "machine";

const OPTIONS: [&str; 12] = [
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "HostKeyAlgorithms=ssh-ed25519",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "ExitOnForwardFailure=yes",
    "LogLevel=ERROR",
];

/// Holds keys and sockets. ssh runs in it, since it mangles some paths and a socket's must be short.
pub struct SshClient {
    folder: TempDir,
    _in_use: File,
    login_key: String,
}

pub struct Target<'a> {
    pub address: &'a str,
    pub host_keys: &'a [String],
    pub bastion: Option<Arc<Connection>>,
    /// How long the machine may take to answer at all.
    pub patience: Duration,
}

/// It ends when it is dropped, and when hullctl is killed.
pub struct Connection {
    client: Arc<SshClient>,
    process: std::sync::Mutex<Child>,
    socket: String,
    /// A port on this computer's loopback that leads to the machine's API server.
    pub api_port: u16,
    _bastion: Option<Arc<Connection>>,
}

impl SshClient {
    pub fn new(folders: &Folders, login_key: String) -> Result<Arc<Self>> {
        let folder = files::temporary_folder(&folders.scratch(), "ssh-")?;
        let in_use = File::open(folder.path())?;
        in_use.lock_shared()?;
        Ok(Arc::new(Self { folder, _in_use: in_use, login_key }))
    }

    /// A private file that goes when it is dropped.
    pub fn file(&self, text: &str) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(self.folder.path())?;
        file.write_all(text.as_bytes())?;
        Ok(file)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("ssh");
        crate::encryption::withhold_keys(&mut command);
        command.current_dir(self.folder.path()).env("SHELL", "/bin/sh").args(["-F", "/dev/null"]).kill_on_drop(true);
        command
    }

    /// Tries once.
    pub async fn connect(self: &Arc<Self>, target: Target<'_>) -> Result<Connection> {
        let name = |file: &NamedTempFile| file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let known: String = target.host_keys.iter().map(|key| format!("{HOST_ALIAS} {key}\n")).collect();
        let (key, known) = (self.file(&self.login_key)?, self.file(&known)?);
        let socket = format!("socket{}", name(&key));
        let api_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let jump = target.bastion.iter().map(|bastion| {
            format!("ProxyCommand=ssh -F /dev/null -o ProxyCommand=false -S {} -W [%h]:%p bastion", bastion.socket)
        });
        let own = [
            format!("HostKeyAlias={HOST_ALIAS}"),
            format!("UserKnownHostsFile={}", name(&known)),
            format!("ConnectTimeout={}", target.patience.as_secs()),
            format!("LocalForward=127.0.0.1:{api_port} 127.0.0.1:{API_PORT}"),
        ];
        let mut command = self.command();
        for option in OPTIONS.map(String::from).into_iter().chain(own).chain(jump) {
            command.args(["-o", &option]);
        }
        command.args(["-M", "-S", &socket, "-i", &name(&key), "-l", USER, "--", target.address]);
        // `cat` ends with its input, which is hullctl's to close.
        command.arg(format!("echo {LOGGED_IN} && exec cat"));
        let mut process = spawn(command)?;
        let (stdout, mut stderr) = process.stdout.take().zip(process.stderr.take()).context("both are piped")?;
        let logged_in = async {
            let mut lines = BufReader::new(stdout).lines();
            while let Some(line) = lines.next_line().await? {
                if line == LOGGED_IN {
                    return Ok(());
                }
            }
            let mut said = Vec::new();
            stderr.read_to_end(&mut said).await?;
            Err(anyhow!("{}", explain(&String::from_utf8_lossy(&said))))
        };
        let outcome = tokio::time::timeout(LOGIN_TIMEOUT, logged_in).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it answers, but the login doesn't finish")));
        outcome.map_err(|why| Coded::new(Code::Ssh, why.to_string()))?;
        // ssh complains of each tunnelled connection that is refused, and would block on a full pipe.
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        Ok(Connection { client: self.clone(), process: process.into(), socket, api_port, _bastion: target.bastion })
    }
}

impl Connection {
    pub fn is_open(&self) -> bool {
        matches!(self.process.lock().expect("no holder panics").try_wait(), Ok(None))
    }

    /// ssh, up to the remote command. It never makes a connection of its own, which would check no host key.
    pub fn command(&self) -> Command {
        let mut command = self.client.command();
        command.args(["-o", "ProxyCommand=false", "-o", "LogLevel=ERROR", "-S", &self.socket, "--", HOST_ALIAS]);
        command
    }

    pub async fn run(&self, remote_command: &str, input: &[u8]) -> Result<Output> {
        let mut command = self.command();
        command.arg(remote_command);
        let mut process = spawn(command)?;
        let mut stdin = process.stdin.take().context("it is piped")?;
        // If this fails, the exit code says why.
        let send = async move { stdin.write_all(input).await };
        Ok(futures::join!(send, process.wait_with_output()).1?)
    }
}

/// In a process group of its own, so that Ctrl-C leaves it to hullctl to wind down.
fn spawn(mut command: Command) -> Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    match command.spawn() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            fail!(InvalidInput, "`ssh` is not on PATH. Install the OpenSSH client.")
        }
        other => other.context("can't run ssh"),
    }
}

/// The likely cause, and ssh's last words.
fn explain(said: &str) -> String {
    let cause = match () {
        _ if said.contains("Host key verification failed") => {
            return "its host key is not the one that hullctl gave it or pinned. Either another machine has its \
                    address, or cloud-init has not run its user data"
                .to_owned();
        }
        _ if said.contains("Permission denied") => {
            "it refuses hullctl's key, so its user `hullctl` was changed or never made"
        }
        _ if said.contains("timed out") => {
            "it doesn't answer. Is it running, and does the firewall (`settings.sshAllowList`) admit this computer? \
             If a stop has changed its address, a converge with no other edit records the new one."
        }
        _ => {
            "nothing serves SSH there. It may be off or still booting; if a stop has changed its address, a converge \
             with no other edit records the new one."
        }
    };
    format!("{cause} ({})", said.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("no answer"))
}

/// An output that goes to ssh, a shell or kubeadm as a host or a user. No quoting holds through all of them.
pub fn checked_address(unit: &str, output: &str, text: String) -> Result<String> {
    if text.starts_with('-') || !text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:".contains(letter)) {
        fail!(
            ConfigurationProblem,
            "the output `{output}` of {unit} must be a name or an IP address, with no other signs"
        );
    }
    Ok(text)
}

/// ssh for a cluster that hullctl didn't install, up to the remote command. It has the operator's own keys and settings.
pub fn login_command(user: Option<&str>, bastion: Option<&str>, address: &str) -> Command {
    let login = user.map(|user| format!("{user}@")).unwrap_or_default();
    let mut command = Command::new("ssh");
    crate::encryption::withhold_keys(&mut command);
    if let Some(bastion) = bastion {
        command.args(["-J", &format!("{login}[{bastion}]")]);
    }
    command.args(["--", &format!("{login}{address}")]);
    command
}

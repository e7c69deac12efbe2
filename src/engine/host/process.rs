//! One plugin process: starting it, calling it, and ending it.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::{BoxFuture, Shared};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::Plugin;
use super::grpc::{self, Body, Reply, Status};

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
// The engines' own limits.
const START_PATIENCE: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// What all of a host's plugin processes have in common.
#[derive(Clone)]
pub struct Launcher {
    folder: PathBuf,
    /// Whether the temporary directory is unfit for sockets, in which older plugins put theirs.
    replace_temp_dir: bool,
    closing: CancellationToken,
    supervisors: TaskTracker,
}

/// A connection to a plugin process. Dropping it ends the process.
pub struct Process {
    pub protocol: u8,
    /// The one `Configure` call that the process ever gets.
    pub configured: OnceLock<Shared<BoxFuture<'static, Reply>>>,
    /// Has a token for each user that is not stopping.
    pub users_at_work: TaskTracker,
    sender: SendRequest<Body>,
    _end: DropGuard,
}

type Output = Lines<BufReader<ChildStdout>>;

impl Launcher {
    pub fn new(folder: PathBuf, replace_temp_dir: bool) -> Self {
        Self { folder, replace_temp_dir, closing: CancellationToken::new(), supervisors: TaskTracker::new() }
    }

    pub async fn start(&self, plugin: &Plugin) -> Result<Process> {
        let end = self.closing.child_token();
        if end.is_cancelled() {
            bail!("the provider host is ending");
        }
        let child = self.command(plugin).spawn().with_context(|| format!("running {}", plugin.binary.display()))?;
        let (report, connected) = tokio::sync::oneshot::channel();
        self.supervisors.spawn(supervise(child, report, end.clone()));
        let end = end.drop_guard();
        let (protocol, sender) = connected.await??;
        Ok(Process { protocol, configured: OnceLock::new(), users_at_work: TaskTracker::new(), sender, _end: end })
    }

    /// Ends every process, and waits until they have gone.
    pub async fn end_all(&self) {
        self.closing.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    fn command(&self, plugin: &Plugin) -> Command {
        let mut command = Command::new(&plugin.binary);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        command.env("TF_PLUGIN_MAGIC_COOKIE", MAGIC_COOKIE).env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
        command.env_remove("PLUGIN_CLIENT_CERT").env_remove("PLUGIN_MULTIPLEX_GRPC");
        command.env("PLUGIN_UNIX_SOCKET_DIR", &self.folder);
        if self.replace_temp_dir {
            command.env("TMPDIR", &self.folder);
        }
        // A plugin formats every request for its log unless each logger is turned off by name.
        let name = plugin.address.rsplit('/').next().unwrap_or_default().to_uppercase().replace('-', "_");
        let own = format!("PROVIDER_{name}");
        for logger in ["SDK", "SDK_PROTO", "SDK_FRAMEWORK", "SDK_HELPER_SCHEMA", "SDK_MUX", "PROVIDER", &own] {
            command.env(format!("TF_LOG_{logger}"), "off");
        }
        command.env_remove("TF_LOG");
        // By default a large plugin spends a quarter of its start on collecting garbage.
        if std::env::var_os("GOGC").is_none() {
            command.env("GOGC", "150");
        }
        command
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        !self.sender.is_closed()
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Status> {
        self.sender.clone().send_request(request).await.map_err(|_| Status::crashed())
    }

    /// Calls a method of the provider service. The call does not keep the process running.
    pub fn call(&self, method: &str, message: &[u8]) -> impl Future<Output = Reply> + use<> {
        let request = grpc::request(&format!("/tfplugin{}.Provider/{method}", self.protocol), message);
        let mut sender = self.sender.clone();
        async move { grpc::read_response(sender.send_request(request?).await.map_err(|_| Status::crashed())?).await }
    }

    pub async fn schema(&self) -> Reply {
        self.call(if self.protocol == 5 { "GetSchema" } else { "GetProviderSchema" }, &[]).await
    }
}

/// Owns a process from its start until it has been reaped.
async fn supervise(
    mut child: Child,
    report: tokio::sync::oneshot::Sender<Result<(u8, SendRequest<Body>)>>,
    end: CancellationToken,
) {
    let mut output = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
    let connect = async { timeout(START_PATIENCE, connect(&mut output)).await.context("the plugin did not start")? };
    let connected = end.run_until_cancelled(connect).await.unwrap_or_else(|| Err(Status::cancelled().into()));
    let sender = connected.as_ref().ok().map(|(_, sender)| sender.clone());
    let _ = report.send(connected);
    let Some(mut sender) = sender else {
        let _ = child.kill().await;
        // It may have made its socket just now.
        if let Ok(Ok((_, socket))) = timeout(EXIT_PATIENCE, read_handshake(&mut output)).await {
            let _ = std::fs::remove_file(socket);
        }
        return;
    };
    tokio::spawn(async move { tokio::io::copy(&mut output.into_inner(), &mut tokio::io::sink()).await });
    tokio::spawn(drain_stdio(sender.clone()));
    if end.run_until_cancelled(child.wait()).await.is_none() {
        // Some plugins clean up after themselves when they are asked to exit.
        if let Ok(request) = grpc::request("/plugin.GRPCController/Shutdown", &[]) {
            tokio::spawn(sender.send_request(request));
        }
        if timeout(EXIT_PATIENCE, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }
}

async fn connect(output: &mut Output) -> Result<(u8, SendRequest<Body>)> {
    let (protocol, socket) = read_handshake(output).await?;
    let stream = UnixStream::connect(&socket).await;
    // One connection is all that we need, and this way a crash leaves no socket behind.
    let _ = std::fs::remove_file(&socket);
    let stream = TokioIo::new(stream.context("connecting to the plugin")?);
    let (sender, connection) = handshake(TokioExecutor::new(), stream).await.context("connecting to the plugin")?;
    tokio::spawn(connection);
    Ok((protocol, sender))
}

async fn read_handshake(output: &mut Output) -> Result<(u8, PathBuf)> {
    parse_handshake(&output.next_line().await?.context("the plugin ended before its handshake")?)
}

fn parse_handshake(line: &str) -> Result<(u8, PathBuf)> {
    match line.trim().split('|').collect::<Vec<_>>()[..] {
        ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] => Ok((protocol.parse()?, socket.into())),
        _ => bail!("the plugin did not offer protocol 5 or 6 on a Unix socket"),
    }
}

/// What a plugin prints goes into this stream, and it blocks on printing unless someone reads.
async fn drain_stdio(mut sender: SendRequest<Body>) -> Result<()> {
    let mut printed = sender.send_request(grpc::request("/plugin.GRPCStdio/StreamStdio", &[])?).await?;
    while printed.frame().await.transpose()?.is_some() {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_gives_the_protocol_and_the_socket() {
        assert_eq!(parse_handshake("1|5|unix|/tmp/plugin1|grpc|").unwrap(), (5, "/tmp/plugin1".into()));
        assert_eq!(parse_handshake("1|6|unix|/tmp/a b/plugin2|grpc\r").unwrap(), (6, "/tmp/a b/plugin2".into()));
    }

    #[test]
    fn other_handshakes_are_refused() {
        for line in ["", "This binary is a plugin.", "1|4|unix|/s|grpc|", "1|5|tcp|:1|grpc|", "1|5|unix|/s|netrpc|"] {
            assert!(parse_handshake(line).unwrap_err().to_string().contains("did not offer protocol"), "{line}");
        }
    }
}

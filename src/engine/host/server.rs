//! The host's life: read the config, listen, serve until the lifeline closes, and leave nothing behind.

use std::fs::Permissions;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use super::pool::Pool;
use super::process::Launcher;
use super::schema::Schema;
use super::session::Service;
use super::{COMMAND, Endpoint, HostConfig, Plugin, Purpose, Sockets, cache, reaper, receive, send};

/// A socket's path may have 103 bytes on macOS, and our folder and a plugin's socket add up to 32.
const LONGEST_TEMP_DIR: usize = 70;

/// Runs this process as the host that [`super::Host::start`] asked for. Call it outside any tokio runtime.
pub fn serve() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // A signal meant for hullctl must not take the plugins from an engine that is still recording a resource.
        for kind in [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::terminate()] {
            drop(signal(kind)?);
        }
        if std::env::args_os().nth(2).is_some_and(|argument| argument == reaper::ARGUMENT) {
            return reaper::run().await;
        }
        let mut lifeline = lifeline().with_context(|| format!("`{COMMAND}` is only for hullctl's own use"))?;
        let outcome = host(&mut lifeline).await;
        if let Err(error) = &outcome {
            let _ = send(&mut lifeline, &Err::<Sockets, _>(format!("{error:#}"))).await;
        }
        outcome
    })
}

fn lifeline() -> Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    Ok(UnixStream::from_std(socket)?)
}

async fn host(lifeline: &mut UnixStream) -> Result<()> {
    let config: HostConfig = receive(lifeline).await?;
    crate::system::raise_open_file_limit();
    let (folder, launcher) = socket_folder().context("making a folder for sockets")?;
    let mut reaper = reaper::start(folder.path()).await.context("starting the reaper")?;

    let (mut holders, mut hullctl) = lifeline.split();
    let listening = async {
        let plugins = config.plugins.iter().enumerate().map(async |(index, plugin)| {
            let stem = folder.path().join(index.to_string());
            host_plugin(plugin, &config, &launcher, &stem).await.with_context(|| format!("plugin {}", plugin.address))
        });
        let sockets = Sockets { folder: folder.path().into(), plugins: try_join_all(plugins).await? };
        send(&mut hullctl, &Ok::<_, String>(sockets)).await?;
        // From here on, an engine that reads its standard input finds it empty.
        hullctl.shutdown().await?;
        std::future::pending().await
    };
    let mut nowhere = tokio::io::sink();
    let outcome = tokio::select! {
        failure = listening => failure,
        _ = tokio::io::copy(&mut holders, &mut nowhere) => Ok(()),
    };

    launcher.end_all().await;
    drop(folder);
    let _ = reaper.kill().await;
    outcome
}

fn socket_folder() -> Result<(TempDir, Launcher)> {
    let make = |parent: &Path| {
        tempfile::Builder::new().prefix("hullctl-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
    };
    let fit = |path: &str| path.starts_with('/') && path.len() <= LONGEST_TEMP_DIR && !path.contains('|');
    let usual = std::env::temp_dir().to_str().filter(|path| fit(path)).and_then(|path| make(path.as_ref()).ok());
    let replace_temp_dir = usual.is_none();
    let folder = usual.map_or_else(|| make("/tmp".as_ref()), Ok)?;
    let launcher = Launcher::new(folder.path().into(), replace_temp_dir);
    Ok((folder, launcher))
}

async fn host_plugin(plugin: &Plugin, config: &HostConfig, launcher: &Launcher, stem: &Path) -> Result<Endpoint> {
    let mut first = None;
    let fetch = async { Schema::fetch(first.insert(launcher.start(plugin).await?)).await };
    let whole = cache::Entry::new(&config.schema_cache, &plugin.checksum)?.get_or_fetch(fetch).await?;
    let schema = whole.trimmed(&config.words).context("reading the schema")?;
    let protocol = schema.protocol;
    let pool = Pool::open(plugin.clone(), launcher.clone(), schema.needs_call()?, first).await?;
    let service = Service::new(schema, pool);
    let plan = listen(&stem.with_extension("plan"), service.clone(), Purpose::Plan)?;
    let apply = listen(&stem.with_extension("apply"), service, Purpose::Apply)?;
    Ok(Endpoint { address: plugin.address.clone(), protocol, plan, apply })
}

fn listen(socket: &Path, service: Arc<Service>, purpose: Purpose) -> Result<String> {
    let listener = UnixListener::bind(socket).with_context(|| format!("listening on {}", socket.display()))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(service.clone().serve(stream, purpose))),
                // Out of file descriptors, until some engine ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    });
    Ok(socket.display().to_string())
}

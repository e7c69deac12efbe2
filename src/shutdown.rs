//! Stopping gracefully: signals, and the hooks that must finish before the program may exit.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use async_trait::async_trait;
use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::Coded;

pub(crate) const STOPPING: &str = "Stopping: nothing new starts, and running engines save their states.";

#[async_trait]
pub(crate) trait ShutdownHook: Send + Sync {
    /// Returns when it is safe to exit.
    async fn shut_down(&self);
}

/// Stops commands gracefully: nothing new starts, and running engines save their states. Clones stop together.
#[derive(Clone, Default)]
pub struct Shutdown {
    token: CancellationToken,
    signal: Arc<OnceLock<i32>>,
    own: Arc<Scope>,
    /// Their stops wait for this one's work too.
    outer: Vec<Arc<Scope>>,
}

#[derive(Default)]
struct Scope {
    hooks: Mutex<Vec<Weak<dyn ShutdownHook>>>,
    commands: TaskTracker,
}

impl Shutdown {
    /// Turns SIGINT, SIGTERM and SIGHUP into a request to stop. Further signals change nothing, since an engine that
    /// is hurried loses state.
    pub fn on_signals() -> std::io::Result<Self> {
        let shutdown = Self::default();
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
            let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    match shutdown.signal.set(kind.as_raw_value()) {
                        Ok(()) => {
                            tracing::warn!("{STOPPING}")
                        }
                        Err(_) => tracing::warn!("Still waiting for the engines to save their states."),
                    }
                    shutdown.token.cancel();
                }
            });
        }
        Ok(shutdown)
    }

    /// Cancelled once a stop has been requested. Cancel it to request one.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }

    /// The first signal that was received.
    pub(crate) fn signal(&self) -> Option<i32> {
        self.signal.get().copied()
    }

    /// The hook is held weakly, so it goes when its owner does.
    pub(crate) fn register(&self, hook: Weak<dyn ShutdownHook>) {
        for scope in self.scopes() {
            let mut hooks = scope.hooks.lock().expect("no holder panics");
            if hooks.len() == hooks.capacity() {
                hooks.retain(|hook| hook.strong_count() > 0);
            }
            hooks.push(hook.clone());
        }
    }

    /// A shutdown that is requested along with this one, but may also be requested alone.
    pub fn scope(&self) -> Self {
        let outer = self.scopes().cloned().collect();
        Self { token: self.token.child_token(), signal: self.signal.clone(), own: Arc::default(), outer }
    }

    /// Requests a stop, and returns when every engine has ended, every state is saved and the lock is free.
    pub async fn stop(&self) {
        self.token.cancel();
        let hooks: Vec<_> = self.own.hooks.lock().expect("no holder panics").iter().filter_map(Weak::upgrade).collect();
        join_all(hooks.iter().map(|hook| hook.shut_down())).await;
        self.own.commands.close();
        self.own.commands.wait().await;
    }

    /// Runs a command to its end, whatever becomes of the caller. Dropping the future requests a stop.
    pub(crate) async fn run_to_end<T: Send + 'static>(&self, command: impl Future<Output = T> + Send + 'static) -> T {
        let _stops = self.token.drop_guard_ref();
        let running: Vec<_> = self.scopes().map(|scope| scope.commands.token()).collect();
        let task = tokio::spawn(async move { (command.await, running).0 });
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn scopes(&self) -> impl Iterator<Item = &Arc<Scope>> {
        self.outer.iter().chain([&self.own])
    }
}

/// Gives `work` up when `stop` is cancelled. Only for work that loses nothing by being dropped.
pub(crate) async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Result<T, Coded> {
    stop.run_until_cancelled(work).await.ok_or_else(Coded::interrupted)
}

/// Whether SIGHUP, the first signal, is ignored. Only Linux tells that to safe code.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}

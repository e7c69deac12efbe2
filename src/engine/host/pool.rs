//! The processes of one plugin: queues those who want one, starts more, and lends them by the roster's rules.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::grpc::Status;
use super::process::{Launcher, Process};
use super::roster::{LONGEST_REST, Roster, Want};
use super::{Plugin, lock};

pub struct Pool {
    plugin: Plugin,
    launcher: Launcher,
    needs_schema_call: bool,
    cores: usize,
    state: Mutex<State>,
}

struct State {
    roster: Roster<Handle>,
    waiting: VecDeque<Waiter>,
    starting: usize,
}

struct Waiter {
    want: Want,
    answer: oneshot::Sender<Result<Lease, Status>>,
}

/// A process ends with its last handle: when the roster has forgotten it and no lease is left.
#[derive(Clone)]
struct Handle(Arc<Process>);

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The use of a process, until this is dropped.
pub struct Lease {
    pool: Arc<Pool>,
    handle: Handle,
    /// Until its user is stopping.
    at_work: Mutex<Option<TaskTrackerToken>>,
}

impl Pool {
    /// Takes `first` as its first process, or else starts one: a plugin that can't run here fails before any engine
    /// depends on it.
    pub async fn open(
        plugin: Plugin,
        launcher: Launcher,
        needs_schema_call: bool,
        first: Option<Process>,
    ) -> Result<Arc<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let state = Mutex::new(State { roster: Roster::new(), waiting: VecDeque::new(), starting: 0 });
        let pool = Arc::new(Self { plugin, launcher, needs_schema_call, cores, state });
        let first = match first {
            Some(process) => process,
            None => pool.start().await?,
        };
        pool.update(|state| state.roster.add(Handle(first.into())));
        tokio::spawn(pool.clone().shed_rested());
        Ok(pool)
    }

    /// Runs for as long as the host does.
    async fn shed_rested(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LONGEST_REST / 2).await;
            self.update(|state| state.roster.shed_rested(Instant::now()));
        }
    }

    /// Waits for whichever comes first: a process that comes free, or a new one.
    pub async fn lease(self: &Arc<Self>, want: Want) -> Result<Lease, Status> {
        let (answer, answered) = oneshot::channel();
        self.update(|state| state.waiting.push_back(Waiter { want, answer }));
        answered.await.map_err(|_| Status::cancelled())?
    }

    /// Makes a change, then serves the queue in order and starts processes for the rest.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let now = Instant::now();
        let mut served = Vec::new();
        let mut state = lock(&self.state);
        change(&mut state);
        state.roster.retire(|handle| !handle.0.is_alive());
        for waiter in std::mem::take(&mut state.waiting).into_iter().filter(|waiter| !waiter.answer.is_closed()) {
            match state.roster.claim(&waiter.want, now) {
                Some(handle) => served.push((waiter.answer, Lease::new(self.clone(), handle))),
                None => state.waiting.push_back(waiter),
            }
        }
        let wanted = Roster::<Handle>::starts_wanted(state.waiting.iter().map(|waiter| &waiter.want), self.cores);
        while state.starting < wanted {
            self.start_one(&mut state);
        }
        // A lease that nobody takes is dropped, which takes the lock.
        drop(state);
        for (answer, lease) in served {
            let _ = answer.send(Ok(lease));
        }
    }

    fn start_one(self: &Arc<Self>, state: &mut State) {
        state.starting += 1;
        let pool = self.clone();
        tokio::spawn(async move {
            let started = pool.start().await;
            pool.update(|state| {
                state.starting -= 1;
                match started {
                    Ok(process) => state.roster.add(Handle(process.into())),
                    // Each failure costs one waiter, so a plugin that can't start is not tried for ever.
                    Err(error) => {
                        if let Some(waiter) = state.waiting.pop_front() {
                            let message = format!("starting {}: {error:#}", pool.plugin.address);
                            let _ = waiter.answer.send(Err(Status::failed(message)));
                        }
                    }
                }
            });
        });
    }

    async fn start(&self) -> Result<Process> {
        let process = self.launcher.start(&self.plugin).await?;
        if self.needs_schema_call {
            process.schema().await?;
        }
        anyhow::ensure!(process.is_alive(), Status::crashed());
        Ok(process)
    }
}

impl Lease {
    fn new(pool: Arc<Pool>, handle: Handle) -> Self {
        Self { at_work: Some(handle.0.users_at_work.token()).into(), pool, handle }
    }

    pub fn note_stopping(&self) {
        self.retire();
        lock(&self.at_work).take();
    }

    /// Returns once every user of the process is stopping, or has gone.
    pub async fn all_are_stopping(&self) {
        self.users_at_work.close();
        self.users_at_work.wait().await;
    }

    /// Keeps the process from new users. It ends with its last lease.
    pub fn retire(&self) {
        self.pool.update(|state| state.roster.retire(|handle| *handle == self.handle));
    }
}

impl Deref for Lease {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.handle.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.update(|state| state.roster.release(&self.handle, Instant::now()));
    }
}

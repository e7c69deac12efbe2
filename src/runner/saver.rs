//! Getting each complete write of a running engine to every place that keeps states.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{join, join_all};
use tokio_util::sync::CancellationToken;

use crate::engine::State;
use crate::store::{Ledger, persistently};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// A place that is given every new state of a unit.
#[async_trait]
pub trait StateSaver: Send + Sync {
    /// One attempt. A failed one is repeated, with whatever state is the newest by then.
    async fn save(&self, unit: &str, state: &State) -> Result<()>;
}

#[async_trait]
impl StateSaver for Ledger {
    async fn save(&self, unit: &str, state: &State) -> Result<()> {
        self.save_state_once(unit, state).await
    }
}

/// A state file that an engine is writing.
pub struct StateFile<'a> {
    pub path: &'a Path,
    pub unit: &'a str,
    /// What the savers have already, or need not get.
    pub known: Option<&'a State>,
    /// How long the last save is repeated.
    pub patience: Duration,
}

impl StateFile<'_> {
    /// Runs `engine`, and meanwhile gives each saver every complete new content of the file, at its own pace. The second
    /// result is that of the last save, which always follows.
    pub async fn saved_during<T>(
        &self,
        savers: &[Arc<dyn StateSaver>],
        engine: impl Future<Output = T>,
    ) -> (T, Result<()>) {
        let ended = CancellationToken::new();
        let run = async {
            let _ends = ended.drop_guard_ref();
            engine.await
        };
        let (result, saves) = join(run, join_all(savers.iter().map(|saver| self.follow(&**saver, &ended)))).await;
        (result, saves.into_iter().collect())
    }

    async fn follow(&self, saver: &dyn StateSaver, ended: &CancellationToken) -> Result<()> {
        let (mut saved, mut newest, mut pause) = (self.known.cloned(), self.known.cloned(), LOOK_EVERY);
        while ended.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            newest = self.read(newest.as_ref()).or(newest);
            let Some(state) = newest.as_ref().filter(|_| newest != saved) else { continue };
            match saver.save(self.unit, state).await {
                Ok(()) => (saved, pause) = (newest.clone(), LOOK_EVERY),
                Err(error) => {
                    if pause == LOOK_EVERY {
                        tracing::warn!("{}: the state is not saved yet: {error:#}", self.unit);
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
        newest = self.read(newest.as_ref()).or(newest);
        let Some(state) = newest.as_ref().filter(|_| newest != saved) else { return Ok(()) };
        persistently(self.patience, || saver.save(self.unit, state)).await.context("the state could not be saved")
    }

    /// A write is truncate, then write, so the file is often empty or partial. Those never parse.
    fn read(&self, last: Option<&State>) -> Option<State> {
        let bytes = std::fs::read(self.path).ok().filter(|bytes| last.is_none_or(|last| last.bytes() != bytes))?;
        State::parse(bytes).ok()
    }
}

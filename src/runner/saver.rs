//! Getting each complete write of a running engine to every place that keeps states.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{join, join_all};
use tokio_util::sync::CancellationToken;

use crate::engine::State;
use crate::store::{LockedLedger, retry_write};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// A place that is given every new state of a unit.
#[async_trait]
pub trait StateSaver: Send + Sync {
    /// One attempt. A failed one is repeated, with whatever state is the newest by then.
    async fn save(&self, unit: &str, state: &State) -> Result<()>;
}

#[async_trait]
impl StateSaver for LockedLedger {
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
                        tracing::warn!(unit = self.unit, "{}: the state is not saved yet: {error:#}", self.unit);
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
        newest = self.read(newest.as_ref()).or(newest);
        let Some(state) = newest.as_ref().filter(|_| newest != saved) else { return Ok(()) };
        retry_write(self.patience, || saver.save(self.unit, state)).await.context("the state could not be saved")
    }

    /// A write is truncate, then write, so the file is often empty or partial. Those never parse.
    fn read(&self, last: Option<&State>) -> Option<State> {
        let bytes = std::fs::read(self.path).ok().filter(|bytes| last.is_none_or(|last| last.bytes() != bytes))?;
        State::parse(bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tokio::time::sleep;

    use super::*;

    #[derive(Default)]
    struct Place {
        saved: Mutex<Vec<u64>>,
        is_down: Mutex<bool>,
    }

    #[async_trait]
    impl StateSaver for Place {
        async fn save(&self, _: &str, state: &State) -> Result<()> {
            anyhow::ensure!(!*self.is_down.lock().unwrap(), "down");
            self.saved.lock().unwrap().push(state.serial());
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_whole_write_is_saved_within_a_second_whatever_the_other_savers_do() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [steady, flaky] = [(); 2].map(|()| Arc::new(Place::default()));
        let saved = |place: &Place| place.saved.lock().unwrap().clone();
        let state = |serial| format!(r#"{{"version": 4, "serial": {serial}, "resources": []}}"#);
        let engine = async {
            *flaky.is_down.lock().unwrap() = true;
            let writes =
                [(state(1), &[1][..]), (String::new(), &[1]), (state(2)[..30].into(), &[1]), (state(2), &[1, 2])];
            for (content, expected) in writes {
                std::fs::write(file.path(), content).unwrap();
                sleep(Duration::from_secs(1)).await;
                assert_eq!(saved(&steady), expected);
            }
            *flaky.is_down.lock().unwrap() = false;
            sleep(Duration::from_secs(1)).await;
            assert_eq!(saved(&flaky), [2]);
            std::fs::write(file.path(), state(3)).unwrap();
        };
        let state_file = StateFile { path: file.path(), unit: "unit", known: None, patience: Duration::ZERO };
        state_file.saved_during(&[steady.clone(), flaky.clone()], engine).await.1.unwrap();
        assert_eq!((saved(&steady), saved(&flaky)), (vec![1, 2, 3], vec![2, 3]));
    }
}

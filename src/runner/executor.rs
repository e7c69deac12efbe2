//! Where a runner's engine runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Event, Operator, StateSaver};
use crate::engine::{Job, Kind, ModuleSource, Plan, State};
use crate::error::{Code, fail};
use crate::store::LockedLedger;

/// Runs jobs on this computer or elsewhere. It knows nothing of approvals or hooks.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Which engine runs the jobs.
    fn engine(&self) -> Kind;

    /// How many applies it runs at once.
    fn width(&self) -> usize;

    /// Gets a module ready ahead of its first plan, so that its mistakes show before anything is changed.
    async fn prepare(&self, _module: &ModuleSource, _stop: &CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Writes nothing to the store.
    async fn plan(&self, job: &Job, control: &Control) -> Result<Plan>;

    /// Makes the plan's changes and no others. However that ends, the ledger then has the unit's newest state, and a
    /// journal only of what may exist outside it; or else the error says where the state is.
    async fn apply(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        savers: &[Arc<dyn StateSaver>],
        control: &Control,
    ) -> Result<()>;

    /// Runs an engine command that only edits the state, such as `import`, and returns the result without saving it.
    async fn edit_state(&self, job: &Job, args: &[String], control: &Control) -> Result<State>;

    /// Waits up to `patience` for the engines of a run that died, and puts what they left into the ledger.
    async fn collect(&self, ledger: &LockedLedger, patience: Duration, stop: &CancellationToken) -> Result<()>;

    /// Whether an engine is applying this unit now, whoever started it.
    async fn is_busy(&self, unit: &str) -> bool;

    /// Ends whatever it keeps running between jobs.
    async fn close(&self);
}

/// How one unit's work is stopped and watched.
#[derive(Clone)]
#[non_exhaustive]
pub struct Control {
    /// The unit's name.
    pub unit: String,
    /// Once this is cancelled, the work should save its state and end.
    pub stop: CancellationToken,
    /// For each plan and each apply, not counting its wait for a free engine.
    pub timeout: Option<Duration>,
    /// Who is shown the progress.
    pub operator: Arc<dyn Operator>,
}

impl Control {
    /// Tells the operator what the unit is doing now.
    pub fn progress(&self, doing: impl Into<String>) {
        self.operator.notify(Event::Progress { unit: self.unit.clone(), doing: doing.into() });
    }

    /// Runs `work` to its end, with a token that also asks it to stop when the time is up.
    pub async fn in_time<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(CancellationToken) -> F,
    ) -> Result<T> {
        let stop = self.stop.child_token();
        let mut work = std::pin::pin!(work(stop.clone()));
        let Some(timeout) = self.timeout else { return work.await };
        if let Ok(result) = tokio::time::timeout(timeout, &mut work).await {
            return result;
        }
        stop.cancel();
        match work.await {
            Err(error) if Code::of(&error) == Code::Interrupted && !self.stop.is_cancelled() => {
                fail!(Timeout, "the engine was stopped after the timeout of {}", humantime::format_duration(timeout))
            }
            result => result,
        }
    }
}

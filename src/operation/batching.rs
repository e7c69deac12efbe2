//! Finding the unchanged among many nodes with a few engines, before any gets a plan of its own.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OnceCell, Semaphore};

use crate::engine::{Job, ModuleSource, Plan};
use crate::runner::CheckRunner;

/// Fewer nodes are as quick by themselves, and spare the batch's `init`.
const FEWEST: usize = 8;
/// An engine's time grows faster than its number of modules, and one error spoils a whole batch.
const MOST: usize = 50;
/// With [`MOST`], this bounds the requests that the cloud gets at once.
const AT_ONCE: usize = 2;

pub(super) struct Batches {
    /// With each unit's place in its batch.
    by_unit: HashMap<String, (Arc<Batch>, usize)>,
    running: Semaphore,
}

struct Batch {
    module: Arc<ModuleSource>,
    jobs: Vec<Job>,
    /// `None` if it has failed, which tells nothing of any node.
    plan: OnceCell<Option<Plan>>,
}

impl Batches {
    /// `jobs` are those of nodes that only the cloud can have changed.
    pub fn of(jobs: Vec<Job>) -> Self {
        let mut alike: HashMap<_, Vec<Job>> = HashMap::new();
        for job in jobs {
            let key = (job.module.id(), serde_json::json!(job.shared_variables()).to_string());
            alike.entry(key).or_default().push(job);
        }
        let mut by_unit = HashMap::new();
        for jobs in alike.into_values().filter(|jobs| jobs.len() >= FEWEST) {
            let Some(module) = jobs[0].module.batched().map(Arc::new) else { continue };
            for jobs in jobs.chunks(jobs.len().div_ceil(jobs.len().div_ceil(MOST))) {
                let batch = Arc::new(Batch { module: module.clone(), jobs: jobs.to_vec(), plan: OnceCell::new() });
                by_unit.extend(jobs.iter().enumerate().map(|(at, job)| (job.unit.clone(), (batch.clone(), at))));
            }
        }
        Self { by_unit, running: Semaphore::new(AT_ONCE) }
    }

    /// The unit's job and its empty plan, if its batch shows that it has no change.
    pub async fn unchanged(&self, planner: &CheckRunner) -> Option<(Job, Plan)> {
        let (batch, at) = self.by_unit.get(planner.name())?;
        let plan_all = async || {
            let _place = self.running.acquire().await;
            let planned = async { planner.plan_once(&Job::batch(batch.module.clone(), &batch.jobs)?).await }.await;
            let count = batch.jobs.len();
            tracing::debug!(
                "Planned {count} nodes in one engine: {}",
                planned.as_ref().err().map_or("done".into(), ToString::to_string)
            );
            planned.ok()
        };
        let job = &batch.jobs[*at];
        Some((job.clone(), batch.plan.get_or_init(plan_all).await.as_ref()?.of_unchanged(job)?))
    }
}

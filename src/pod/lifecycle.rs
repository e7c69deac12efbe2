//! The life of a Pod that runs once: create or adopt, wait, delete.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::core::Selector;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::blueprint::Blueprint;
use super::ending::{Ending, Stage, stage};
use super::failure::OrExplain;
use super::log::Log;
use crate::error::fail;

const PAUSE: Duration = Duration::from_millis(500);

/// Each counts from the call that waits, also for an adopted Pod.
#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// For a node to be found. An autoscaler needs some minutes.
    pub schedule: Duration,
    /// For the container to start.
    pub start: Duration,
    /// For the whole run.
    pub run: Duration,
    /// For deleted Pods to be gone.
    pub clean_up: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        let minutes = Duration::from_mins;
        Self { schedule: minutes(5), start: minutes(5), run: minutes(20), clean_up: minutes(20) }
    }
}

/// The Pods with the given labels, of which one should run at a time.
///
/// It needs create, list, watch and delete on Pods, and get on `pods/log`. Dropping any call leaves the Pod running.
#[derive(Clone)]
pub struct Pods {
    api: Api<Pod>,
    labels: BTreeMap<String, String>,
    pub deadlines: Deadlines,
}

impl Pods {
    pub fn new(client: Client, namespace: &str, labels: BTreeMap<String, String>) -> Self {
        Self { api: Api::namespaced(client, namespace), labels, deadlines: Deadlines::default() }
    }

    pub async fn list(&self) -> Result<Vec<Pod>> {
        ensure!(!self.labels.is_empty(), "Pods without a label can't be told from the namespace's others");
        let ours = ListParams::default().labels_from(&Selector::from_iter(self.labels.clone()));
        Ok(self.api.list(&ours).await.or_explain("list Pods")?.items)
    }

    pub async fn create(&self, blueprint: &Blueprint) -> Result<Pod> {
        let mut pod = blueprint.build();
        pod.labels_mut().extend(self.labels.clone());
        self.api.create(&PostParams::default(), &pod).await.or_explain("create the Pod")
    }

    /// An unfinished Pod that `suits`, if there is one. Every other is ended, and gone when this returns.
    pub async fn adopt(&self, suits: impl Fn(&Pod) -> bool) -> Result<Option<Pod>> {
        let mut pods = self.list().await?;
        let lives = |pod: &Pod| pod.metadata.deletion_timestamp.is_none() && !matches!(stage(pod), Stage::Ended(_));
        let adopted = pods.iter().position(|pod| lives(pod) && suits(pod)).map(|index| pods.remove(index));
        self.delete_and_wait(&pods).await?;
        Ok(adopted)
    }

    /// Passes on the log from its beginning, and tells how the run ended. The Pod is left as it is.
    pub async fn wait(&self, pod: &Pod, on_line: impl FnMut(&str)) -> Result<Ending> {
        let name = pod.name_any();
        let mut log = Log::new(&self.api, &name, on_line);
        let ending = tokio::select! {
            ending = self.watch(pod) => ending?,
            never = log.follow() => match never {},
        };
        log.read_the_rest().await;
        Ok(ending)
    }

    /// Asks the Pod to stop within its grace period, and doesn't wait for that.
    pub async fn delete(&self, pod: &Pod) -> Result<()> {
        let only_this = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        match self.api.delete_opt(&pod.name_any(), &only_this).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
            result => result.map(drop).or_explain(&format!("delete Pod {}", pod.name_any())),
        }
    }

    /// Never by force: an engine that still runs may still write its state.
    pub async fn delete_and_wait(&self, pods: &[Pod]) -> Result<()> {
        for pod in pods {
            self.delete(pod).await?;
        }
        let began = Instant::now();
        let mut left = pods.to_vec();
        while let Some(pod) = left.first() {
            if began.elapsed() > self.deadlines.clean_up {
                let (name, limit) = (pod.name_any(), humantime::format_duration(self.deadlines.clean_up));
                fail!(Timeout, "Pod {name} is still stopping after {limit}; try again when it is gone");
            }
            sleep(PAUSE).await;
            let present = self.list().await?;
            left.retain(|pod| present.iter().any(|other| other.uid() == pod.uid()));
        }
        Ok(())
    }

    /// A watch, since a deleted Pod shows its last status only for a moment.
    async fn watch(&self, pod: &Pod) -> Result<Ending> {
        let name = pod.name_any();
        let mut updates = pin!(watcher::watch_object(self.api.clone(), &name).default_backoff());
        let began = Instant::now();
        let mut current = stage(pod);
        loop {
            let (limit, ending) = self.deadline(&current);
            let Ok(update) = timeout(limit.saturating_sub(began.elapsed()), updates.next()).await else {
                return Ok(ending);
            };
            let next = match update {
                Some(Ok(Some(newer))) if newer.uid() == pod.uid() => stage(&newer),
                Some(Ok(_)) | None => Stage::Ended(Ending::deleted()),
                Some(Err(error)) => {
                    tolerate(error, &format!("Pod {name}"))?;
                    continue;
                }
            };
            current = match (current, next) {
                (_, Stage::Ended(ending)) => return Ok(ending),
                (Stage::Starting(_), Stage::Unschedulable(why)) => {
                    warn!("Pod {name} is waiting for a node: {why}");
                    Stage::Unschedulable(why)
                }
                (_, next) => next,
            };
        }
    }

    /// How long a Pod may be in this stage, and its ending if it is there for longer.
    fn deadline(&self, stage: &Stage) -> (Duration, Ending) {
        let Deadlines { schedule, start, run, .. } = self.deadlines;
        match stage {
            Stage::Unschedulable(why) => (schedule.min(start).min(run), Ending::Unschedulable(why.clone())),
            Stage::Starting(why) => (start.min(run), Ending::SlowToStart(why.clone())),
            Stage::Running => (run, Ending::Overdue(run)),
            Stage::Ended(ending) => (Duration::ZERO, ending.clone()),
        }
    }
}

/// An API server may restart during a long apply, but a missing permission won't come by waiting.
pub(super) fn tolerate(error: watcher::Error, watched: &str) -> Result<()> {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status)
            if matches!(status.code, 401 | 403) =>
        {
            Err(kube::Error::Api(status)).or_explain(&format!("watch {watched}"))
        }
        other => {
            debug!("watching {watched}: {other}");
            Ok(())
        }
    }
}

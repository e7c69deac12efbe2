//! Reads from a Pod's status how its run ended, or what keeps it from starting.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod};

use super::blueprint::CONTAINER;
use super::failure::engine_errors;
use crate::error::{Code, Coded};

const KILLED: i32 = 128 + 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The program ended by itself. `message` is the end of its termination log.
    Exited {
        code: i32,
        message: String,
    },
    /// No image, a missing Secret, a command that isn't there: the kubelet's own words.
    CannotStart(String),
    Unschedulable(String),
    /// Still waiting at the start's deadline, for no reason that is known to last.
    SlowToStart(String),
    OutOfMemory,
    /// Still running at its deadline.
    Overdue(Duration),
    /// Deleted, evicted, or lost with its node.
    Disrupted(String),
}

pub(super) enum Stage {
    Unschedulable(String),
    Starting(String),
    Running,
    Ended(Ending),
}

impl Ending {
    /// `log` is searched for the engine's errors if the termination message has none.
    pub fn into_result(self, pod: &str, log: &str) -> Result<(), Coded> {
        let (code, what) = match self {
            Self::Exited { code: 0, .. } => return Ok(()),
            Self::Exited { code, message } => match engine_errors(&message, log) {
                // The Pod's name is random, and this text must be the same from run to run.
                Some(errors) => {
                    return Err(Coded::new(Code::classify(&errors), format!("the engine failed:\n{errors}")));
                }
                // A runtime may see the exit before it hears of the kernel's reason.
                None if code == KILLED => {
                    (Code::ConfigurationProblem, "was killed, most likely for lack of memory".into())
                }
                None => (Code::Engine, format!("exited with {code} and reported no error")),
            },
            Self::CannotStart(why) => (Code::ConfigurationProblem, format!("can't start: {why}")),
            Self::Unschedulable(why) => (Code::Unschedulable, format!("can't be scheduled: {why}")),
            Self::SlowToStart(why) => (Code::Timeout, format!("did not start in time: {why}")),
            Self::OutOfMemory => (Code::ConfigurationProblem, "was killed for lack of memory; give it more".into()),
            Self::Overdue(limit) => (Code::Timeout, format!("did not finish in {}", humantime::format_duration(limit))),
            Self::Disrupted(why) => (Code::Interrupted, format!("was stopped: {why}")),
        };
        Err(Coded::new(code, format!("Pod {pod} {what}")))
    }

    pub(super) fn deleted() -> Self {
        Self::Disrupted("it was deleted".into())
    }
}

pub(super) fn stage(pod: &Pod) -> Stage {
    let status = pod.status.clone().unwrap_or_default();
    let container = status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER);
    let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
    let condition = |kind: &str, value: &str| {
        let mut conditions = status.conditions.iter().flatten();
        let found = conditions.find(|condition| condition.type_ == kind && condition.status == value)?;
        Some(describe(&found.reason, &found.message))
    };
    let failed = status.phase.as_deref() == Some("Failed");
    let disruption = condition("DisruptionTarget", "True")
        .or_else(|| (failed && status.reason.is_some()).then(|| describe(&status.reason, &status.message)))
        .map(Ending::Disrupted)
        .or_else(|| pod.metadata.deletion_timestamp.as_ref().map(|_| Ending::deleted()));
    match state {
        ContainerState { terminated: Some(end), .. } => Stage::Ended(terminated(end, disruption)),
        _ if failed => Stage::Ended(disruption.unwrap_or(Ending::CannotStart("an init container failed".into()))),
        ContainerState { running: Some(_), .. } => Stage::Running,
        ContainerState { waiting: Some(waiting), .. } => {
            let why = describe(&waiting.reason, &waiting.message);
            if is_permanent_failure(&why) { Stage::Ended(Ending::CannotStart(why)) } else { Stage::Starting(why) }
        }
        _ => condition("PodScheduled", "False").map_or(Stage::Starting("Pending".into()), Stage::Unschedulable),
    }
}

fn terminated(end: ContainerStateTerminated, disruption: Option<Ending>) -> Ending {
    match (end.reason.as_deref(), disruption) {
        (Some("OOMKilled"), _) if end.exit_code != 0 => Ending::OutOfMemory,
        (Some("StartError" | "ContainerCannotRun"), _) => Ending::CannotStart(describe(&end.reason, &end.message)),
        (_, Some(disruption)) if end.exit_code != 0 => disruption,
        _ => Ending::Exited { code: end.exit_code, message: end.message.unwrap_or_default() },
    }
}

/// The kubelet gives the same reasons for a registry or an API server that is only slow, so its message decides.
fn is_permanent_failure(why: &str) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| why.to_lowercase().contains(phrase));
    match why.split(':').next() {
        Some("InvalidImageName" | "ErrImageNeverPull") => true,
        Some("ErrImagePull" | "ImagePullBackOff") => says(&["not found", "manifest unknown", "denied", "unauthorized"]),
        Some("CreateContainerConfigError") => says(&["not found", "couldn't find key", "runasnonroot"]),
        _ => false,
    }
}

fn describe(reason: &Option<String>, message: &Option<String>) -> String {
    [reason, message].into_iter().flatten().map(|part| part.trim()).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ending(status: Value) -> Option<Ending> {
        match stage(&serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap()) {
            Stage::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    #[test]
    fn only_a_lasting_obstacle_ends_the_wait() {
        for (reason, message, lasting) in [
            ("ErrImagePull", "failed to resolve reference \"example.com/a:1\": example.com/a:1: not found", true),
            ("ImagePullBackOff", "Back-off pulling image: pull access denied", true),
            ("ErrImagePull", "dial tcp: i/o timeout", false),
            ("CreateContainerConfigError", "couldn't find key a in Secret default/b", true),
            ("CreateContainerConfigError", "failed to sync secret cache: timed out", false),
            ("ContainerCreating", "", false),
        ] {
            let container = json!({"name": CONTAINER, "state": {"waiting": {"reason": reason, "message": message}}});
            assert_eq!(ending(json!({"containerStatuses": [container]})).is_some(), lasting, "{message}");
        }
    }

    #[test]
    fn an_eviction_is_not_blamed_on_the_engine() {
        let killed = json!({"name": CONTAINER, "state": {"terminated": {"exitCode": 137, "reason": "Error"}}});
        let status =
            json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk", "containerStatuses": [killed]});
        assert_eq!(ending(status), Some(Ending::Disrupted("Evicted: low on disk".into())));
    }
}

//! Starting one cluster's Pods, finding those of other runs, and removing them with their Secrets.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tracing::Level;

use super::mailbox::{self, Labels, Mailbox};
use super::protocol::{COMMAND, Setup, VERSION};
use super::remote::Remote;
use crate::config::ExecutorSection;
use crate::encryption::Keyring;
use crate::files::digest;
use crate::pod::ending::{Stage, stage};
use crate::pod::{Blueprint, Deadlines, Pods};
use crate::runner::Operator;

const SERVICE_ACCOUNT: &str = "hullctl-executor";
const SCHEDULE_SECONDS: u64 = 30;
/// An annotation of an apply's Pod: the name may be too long for a label.
const UNIT: &str = "hullctl/unit";
const ROLE: &str = "hullctl/role";
const RUN: &str = "hullctl/run";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The planner of a run that holds no lock, and so may be alive beside any other.
    Check,
    Plan,
    Apply,
}

pub struct Launcher {
    pub pods: Pods,
    pub namespace: String,
    secrets: Api<Secret>,
    /// Those of all the cluster's Pods and Secrets.
    labels: Labels,
    run: String,
    blueprint: Blueprint,
    operator: Arc<dyn Operator>,
}

impl Role {
    fn label(self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Plan => "plan",
            Self::Apply => "apply",
        }
    }

    /// Whether a Pod of this name has or had the role.
    pub fn names(self, pod: &str) -> bool {
        pod.starts_with(&self.name_prefix())
    }

    fn name_prefix(self) -> String {
        format!("hullctl-{}-", self.label())
    }

    fn is_of(self, pod: &Pod) -> bool {
        pod.labels().get(ROLE).is_some_and(|role| role == self.label())
    }
}

impl Launcher {
    pub fn new(client: Client, section: &ExecutorSection, setup: &Setup, operator: Arc<dyn Operator>) -> Result<Self> {
        // A bootstrap that dies early has recorded no uuid.
        let store = digest(&setup.store)[..16].to_owned();
        let labels = Labels::from([
            ("app.kubernetes.io/name".into(), "hullctl-executor".into()),
            ("hullctl/prefix".into(), setup.prefix.clone()),
            ("hullctl/store-digest".into(), store),
        ]);
        let mut pods = Pods::new(client.clone(), &section.namespace, labels.clone());
        let schedule = Duration::from_secs(section.schedule_timeout_seconds.unwrap_or(SCHEDULE_SECONDS));
        let (start, clean_up) = (schedule + Deadlines::default().start, Blueprint::default().grace_period);
        // `--timeout` is kept by the Pod, which can stop its engine gracefully.
        pods.deadlines = Deadlines { schedule, start, run: Duration::MAX, clean_up };
        Ok(Self {
            secrets: Api::namespaced(client, &section.namespace),
            namespace: section.namespace.clone(),
            run: uuid::Uuid::new_v4().simple().to_string(),
            blueprint: blueprint(section).context("executor")?,
            pods,
            labels,
            operator,
        })
    }

    /// `subject` is the unit to apply, or the cluster to plan. With a `keyring`, its letters are encrypted.
    pub async fn start(&self, role: Role, subject: &str, keyring: Option<Arc<Keyring>>) -> Result<Remote> {
        let mut blueprint = self.blueprint.clone();
        blueprint.name_prefix = format!("{}{subject}-", role.name_prefix());
        blueprint.labels = [(ROLE.into(), role.label().into()), (RUN.into(), self.run.clone())].into();
        if role == Role::Apply {
            let annotations = [
                (UNIT, subject),
                ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
                ("karpenter.sh/do-not-disrupt", "true"),
            ];
            blueprint.annotations = annotations.map(|(key, value)| (key.into(), value.into())).into();
        }
        let pod = self.pods.create(&blueprint).await?;
        tracing::debug!("Started the Pod {}.", self.full_name(&pod));
        Ok(self.follow(pod, keyring))
    }

    pub fn follow(&self, pod: Pod, keyring: Option<Arc<Keyring>>) -> Remote {
        let mailbox = self.mailbox(&pod).with_keyring(keyring);
        Remote::follow(self.pods.clone(), pod, mailbox, self.operator.clone())
    }

    pub fn full_name(&self, pod: &Pod) -> String {
        format!("{}/{}", self.namespace, pod.name_any())
    }

    /// A failure is only a warning, since a later run removes what is left.
    pub async fn remove(&self, pod: &Pod) {
        let mailbox = self.mailbox(pod);
        if let Err(error) = futures::try_join!(self.pods.delete(pod), mailbox.clear()) {
            tracing::warn!("The Pod {} is not cleaned up: {error:#}", self.full_name(pod));
        }
    }

    /// Removes this run's planners and any that have ended. With the lock, also those of dead runs that still idle.
    pub async fn remove_planners(&self, has_lock: bool) -> Result<()> {
        let is_due = |pod: &&Pod| {
            let is_own = pod.labels().get(RUN) == Some(&self.run);
            !Role::Apply.is_of(pod) && (is_own || has_ended(pod) || has_lock && Role::Plan.is_of(pod))
        };
        futures::future::join_all(self.pods.list().await?.iter().filter(is_due).map(|pod| self.remove(pod))).await;
        Ok(())
    }

    /// Removes the Secrets whose Pod is gone, but for those of `spared` Pods.
    pub async fn remove_orphans(&self, spared: impl Fn(&str) -> bool) -> Result<()> {
        // In this order, since a Pod is there before its Secrets.
        let secrets = mailbox::list(&self.secrets, &self.labels).await?;
        let pods: Vec<_> = self.pods.list().await?.iter().map(ResourceExt::name_any).collect();
        let orphans = secrets.iter().filter(|(_, pod)| !pods.contains(pod) && !spared(pod));
        try_join_all(orphans.map(|(name, _)| mailbox::delete(&self.secrets, name))).await.map(drop)
    }

    /// Also that of a Pod that is gone.
    pub fn mailbox_of(&self, pod: &str) -> Mailbox {
        Mailbox::new(self.secrets.clone(), pod, self.labels.clone())
    }

    fn mailbox(&self, pod: &Pod) -> Mailbox {
        self.mailbox_of(&pod.name_any())
    }
}

/// The unit that a Pod applies.
pub fn unit_of(pod: &Pod) -> Option<&str> {
    pod.annotations().get(UNIT).map(String::as_str)
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(stage(pod), Stage::Ended(_))
}

fn blueprint(section: &ExecutorSection) -> Result<Blueprint> {
    let own = |name, field| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
    let env = json!([
        own("HULLCTL_POD_NAME", "metadata.name"),
        own("HULLCTL_POD_NAMESPACE", "metadata.namespace"),
        {"name": "HULLCTL_CACHE_DIR", "value": "/tmp/hullctl/cache"},
        {"name": "HULLCTL_WORK_DIR", "value": "/tmp/hullctl/work"},
    ]);
    let credentials: Value = section.secrets.iter().map(|name| json!({"secretRef": {"name": name}})).collect();
    let command = ["hullctl", COMMAND, "--started-by", VERSION, "--log-format", "json"];
    let verbose = tracing::enabled!(Level::DEBUG).then_some("--verbose");
    let mut blueprint = Blueprint {
        image: section.image.clone(),
        command: command.into_iter().chain(verbose).map(String::from).collect(),
        env: serde_json::from_value(env)?,
        env_from: serde_json::from_value(credentials)?,
        service_account: Some(section.service_account.clone().unwrap_or(SERVICE_ACCOUNT.into())),
        ..Blueprint::default()
    };
    // The default requests could be above a limit that is given.
    if !section.resources.requests.is_empty() || !section.resources.limits.is_empty() {
        blueprint.resources = serde_json::from_value(json!(section.resources))?;
    }
    Ok(blueprint)
}

//! The client of Gardener's terraformer contract.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, Pod, ResourceRequirements, SecretKeySelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Client, ResourceExt};
use tracing::{debug, info, warn};

use super::access;
use super::objects::{Configuration, Names, Objects};
use crate::config::is_dns_label;
use crate::engine::State;
use crate::error::fail;
use crate::pod::blueprint::{Blueprint, CONTAINER};
use crate::pod::lifecycle::Pods;

const NAME_LABEL: &str = "terraformer.gardener.cloud/name";
const PURPOSE_LABEL: &str = "terraformer.gardener.cloud/purpose";
/// The digest of the configuration and variables that a Pod was started for.
const INPUTS: &str = "hullctl/inputs";
const LOG_LINES_KEPT: usize = 1000;

/// Applies and destroys one configuration in a Pod.
///
/// Dropping `apply` or `destroy` leaves the Pod running, and the next call adopts it. Make one call at a time for
/// each name and purpose, as a controller does. Errors carry a [`Code`](crate::error::Code).
///
/// ```no_run
/// # async fn example(configuration: hullctl::pod::Configuration) -> anyhow::Result<()> {
/// let client = hullctl::kubernetes::connect(None, None).await?;
/// let terraformer = hullctl::pod::Terraformer::new(client, "shoot--demo", "demo", "infra")?
///     .image("registry.example/hullctl:1")
///     .env_from_secret("TF_VAR_PASSWORD", "cloudprovider", "password");
/// terraformer.initialize(&configuration, None).await?;
/// terraformer.apply().await?;
/// let outputs = terraformer.objects().outputs(&["network_id"]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Terraformer {
    client: Client,
    namespace: String,
    objects: Objects,
    pods: Pods,
    blueprint: Blueprint,
    log_level: String,
    on_log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Terraformer {
    /// A client for the objects `NAME.PURPOSE.*` in `namespace`. Sends no request.
    pub fn new(client: Client, namespace: &str, name: &str, purpose: &str) -> Result<Self> {
        check_name("name", name)?;
        check_name("purpose", purpose)?;
        let labels = [(NAME_LABEL.into(), name.into()), (PURPOSE_LABEL.into(), purpose.into())];
        Ok(Self {
            objects: Objects::new(client.clone(), namespace, Names::of(name, purpose)),
            pods: Pods::new(client.clone(), namespace, labels.into()),
            client,
            namespace: namespace.into(),
            blueprint: Blueprint {
                name_prefix: format!("{name}.{purpose}.tf-"),
                scratch: ["/tmp", "/tf", "/tfvars", "/tfstate"].map(String::from).into(),
                ..Blueprint::default()
            },
            log_level: "info".into(),
            on_log: Arc::new(|line| debug!("{line}")),
        })
    }

    /// An image with the worker at `/terraformer`. Only `apply` and `destroy` need one.
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.blueprint.image = image.into();
        self
    }

    /// Whoever can read the Pod sees the value, so credentials belong in `env_from_secret`.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env_vars([EnvVar { name: name.into(), value: Some(value.into()), value_from: None }])
    }

    /// Gives the Pod an environment variable whose value is a key of a Secret.
    pub fn env_from_secret(self, name: impl Into<String>, secret: &str, key: &str) -> Self {
        let reference = SecretKeySelector { name: secret.into(), key: key.into(), optional: None };
        let source = EnvVarSource { secret_key_ref: Some(reference), ..Default::default() };
        self.env_vars([EnvVar { name: name.into(), value: None, value_from: Some(source) }])
    }

    /// Gives the Pod environment variables of any kind.
    pub fn env_vars(mut self, variables: impl IntoIterator<Item = EnvVar>) -> Self {
        self.blueprint.env.extend(variables);
        self
    }

    /// The worker's: `debug`, `info` (the default) or `error`.
    pub fn log_level(mut self, level: impl Into<String>) -> Self {
        self.log_level = level.into();
        self
    }

    /// Gets each line of the Pod's log, which otherwise goes to `tracing` at debug level.
    pub fn on_log(mut self, on_log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_log = Arc::new(on_log);
        self
    }

    /// Owns the three objects and the Pod.
    pub fn owner(mut self, owner: OwnerReference) -> Self {
        self.blueprint.owner = Some(owner);
        self
    }

    /// A further label of the Pod, such as one that a NetworkPolicy selects.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.blueprint.labels.insert(key.into(), value.into());
        self
    }

    /// The requests and limits of the Pod's container.
    pub fn resources(mut self, resources: ResourceRequirements) -> Self {
        self.blueprint.resources = resources;
        self
    }

    /// An existing account. Without one, `terraformer` is made, with its Role and RoleBinding.
    pub fn service_account(mut self, name: impl Into<String>) -> Self {
        self.blueprint.service_account = Some(name.into());
        self
    }

    /// By default 65532. `None` keeps the image's own user, for an image that needs root.
    pub fn user(mut self, user: Option<i64>) -> Self {
        self.blueprint.user = user;
        self
    }

    /// For a deleted Pod to stop its engine and save the state; by default an hour.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.blueprint.grace_period = period;
        self
    }

    /// For a run, after which its Pod is deleted; by default 20 minutes.
    pub fn pod_deadline(mut self, deadline: Duration) -> Self {
        self.pods.deadlines.run = deadline;
        self
    }

    /// For the container to start; by default 5 minutes. What can't mend itself fails at once.
    pub fn start_deadline(mut self, deadline: Duration) -> Self {
        (self.pods.deadlines.schedule, self.pods.deadlines.start) = (deadline, deadline);
        self
    }

    /// For left-over Pods to be gone; by default 20 minutes.
    pub fn clean_up_deadline(mut self, deadline: Duration) -> Self {
        self.pods.deadlines.clean_up = deadline;
        self
    }

    /// The state, the outputs, and the three objects themselves.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Writes the three objects. A given state overwrites the stored one; otherwise that is kept, or made empty.
    pub async fn initialize(&self, configuration: &Configuration, state: Option<&State>) -> Result<()> {
        self.objects.write(configuration, state, self.blueprint.owner.as_ref()).await
    }

    /// If the adopted Pod was started for an earlier configuration, a second one follows it.
    pub async fn apply(&self) -> Result<()> {
        let missing = self.objects.missing().await?;
        if !missing.is_empty() {
            fail!(ConfigurationProblem, "can't apply without {}; initialize them first", missing.join(", "));
        }
        if let Some(pod) = self.adopt("apply").await? {
            let is_current = pod.annotations().get(INPUTS) == Some(&self.objects.digest().await?);
            match self.finish(&pod).await {
                result if is_current => return result,
                Err(error) => info!("the apply of an earlier configuration failed: {error:#}"),
                Ok(()) => {}
            }
            self.delete_pods().await?;
        }
        // The worker would refuse it too, but its error has no code.
        self.objects.stored().await?.complete_state()?;
        self.finish(&self.start("apply").await?).await
    }

    /// Destroys the resources, then deletes the three objects. An empty state needs no Pod.
    pub async fn destroy(&self) -> Result<()> {
        // The state is read only after any apply has ended, since its last act is to write it.
        match self.adopt("destroy").await? {
            Some(pod) => self.finish(&pod).await?,
            None if self.objects.is_state_empty().await? => {}
            None => self.finish(&self.start("destroy").await?).await?,
        }
        if !self.objects.is_state_empty().await? {
            fail!(
                Refused,
                "the destroy succeeded, but {} still tracks resources and is kept",
                self.objects.names.state
            );
        }
        self.objects.remove_finalizers().await?;
        self.objects.delete().await
    }

    /// Deletes left-over Pods, and waits until they are gone.
    pub async fn delete_pods(&self) -> Result<()> {
        self.pods.delete_and_wait(&self.pods.list().await?).await
    }

    async fn adopt(&self, command: &str) -> Result<Option<Pod>> {
        self.pods.adopt(|pod| command_of(pod) == Some(command)).await
    }

    async fn start(&self, command: &str) -> Result<Pod> {
        let mut blueprint = self.blueprint.clone();
        if blueprint.image.is_empty() {
            fail!(InvalidInput, "can't {command} without an image");
        }
        if blueprint.service_account.is_none() {
            access::grant(&self.client, &self.namespace).await.context("the worker needs a ServiceAccount")?;
            blueprint.service_account = Some(access::SERVICE_ACCOUNT.into());
        }
        let Names { configuration, variables, state } = &self.objects.names;
        blueprint.name_prefix += &format!("{command}-");
        blueprint.annotations.insert(INPUTS.into(), self.objects.digest().await?);
        blueprint.command = vec![
            "/terraformer".into(),
            command.into(),
            format!("--zap-log-level={}", self.log_level),
            format!("--configuration-configmap-name={configuration}"),
            format!("--state-configmap-name={state}"),
            format!("--variables-secret-name={variables}"),
        ];
        self.pods.create(&blueprint).await
    }

    async fn finish(&self, pod: &Pod) -> Result<()> {
        let mut tail = VecDeque::new();
        let on_line = |line: &str| {
            (self.on_log)(line);
            if tail.len() == LOG_LINES_KEPT {
                tail.pop_front();
            }
            tail.push_back(line.to_owned());
        };
        let ending = self.pods.wait(pod, on_line).await?;
        // How the run ended matters more, and the next call deletes what is left.
        if let Err(error) = self.pods.delete(pod).await {
            warn!("{error:#}");
        }
        Ok(ending.into_result(&pod.name_any(), &Vec::from(tail).join("\n"))?)
    }
}

fn command_of(pod: &Pod) -> Option<&str> {
    let container = pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)?;
    container.command.as_ref()?.get(1).map(String::as_str)
}

/// Both become a label's value and a part of the objects' names.
fn check_name(what: &str, value: &str) -> Result<()> {
    if value.len() > 63 || !value.split('.').all(is_dns_label) {
        fail!(InvalidInput, "the {what} `{value}` must be a DNS name of at most 63 characters, in lower case");
    }
    Ok(())
}

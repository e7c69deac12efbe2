//! The Pod that an engine runs in.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, EnvFromSource, EnvVar, Pod, PodSpec, ResourceRequirements,
    SeccompProfile, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

pub const TERMINATION_LOG: &str = "/terraform-termination-log";
pub(super) const CONTAINER: &str = "terraform";

/// By default the Pod meets the `restricted` Pod Security Standard.
#[derive(Clone)]
pub struct Blueprint {
    /// Kubernetes adds five random characters.
    pub name_prefix: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner: Option<OwnerReference>,
    pub image: String,
    /// In place of the image's entrypoint.
    pub command: Vec<String>,
    pub env: Vec<EnvVar>,
    pub env_from: Vec<EnvFromSource>,
    pub service_account: Option<String>,
    pub resources: ResourceRequirements,
    /// `None` is the image's own user, who may be root.
    pub user: Option<i64>,
    /// Empty folders that any user can write to.
    pub scratch: Vec<String>,
    /// How long the engine has to finish its requests and save its state, once the Pod is deleted.
    pub grace_period: Duration,
}

impl Default for Blueprint {
    fn default() -> Self {
        let requests = [("cpu", "100m"), ("memory", "200Mi")].map(|(name, size)| (name.into(), Quantity(size.into())));
        Self {
            name_prefix: String::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            owner: None,
            image: String::new(),
            command: Vec::new(),
            env: Vec::new(),
            env_from: Vec::new(),
            service_account: None,
            resources: ResourceRequirements { requests: Some(requests.into()), ..Default::default() },
            user: Some(65532),
            scratch: vec!["/tmp".into()],
            grace_period: Duration::from_secs(3600),
        }
    }
}

impl Blueprint {
    /// A bare Pod that is never restarted, since a Job may run two at once.
    pub fn build(&self) -> Pod {
        let volume = |mount: &VolumeMount| Volume {
            name: mount.name.clone(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Default::default()
        };
        let metadata = ObjectMeta {
            generate_name: Some(self.name_prefix.clone()),
            labels: Some(self.labels.clone()),
            annotations: Some(self.annotations.clone()),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..Default::default()
        };
        let spec = PodSpec {
            containers: vec![self.container()],
            volumes: Some(self.mounts().iter().map(volume).collect()),
            restart_policy: Some("Never".into()),
            service_account_name: self.service_account.clone(),
            automount_service_account_token: Some(true),
            enable_service_links: Some(false),
            termination_grace_period_seconds: Some(self.grace_period.as_secs().try_into().unwrap_or(i64::MAX)),
            ..Default::default()
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn container(&self) -> Container {
        Container {
            name: CONTAINER.into(),
            image: Some(self.image.clone()),
            command: Some(self.command.clone()),
            env: Some(self.env.clone()),
            env_from: Some(self.env_from.clone()),
            resources: Some(self.resources.clone()),
            volume_mounts: Some(self.mounts()),
            termination_message_path: Some(TERMINATION_LOG.into()),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
                seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
                run_as_non_root: self.user.map(|user| user != 0),
                run_as_user: self.user,
                run_as_group: self.user,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn mounts(&self) -> Vec<VolumeMount> {
        let mount = |(index, path): (usize, &String)| VolumeMount {
            name: format!("scratch-{index}"),
            mount_path: path.clone(),
            ..Default::default()
        };
        self.scratch.iter().enumerate().map(mount).collect()
    }
}

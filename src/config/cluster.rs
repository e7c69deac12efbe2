//! A cluster file that has been checked, with its templates found.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value};

use super::{
    CloudConfig, EncryptionSection, ExecutorSection, HooksSection, KubernetesSection, KubernetesSpec, NodeTemplate,
    Provider, Step,
};
use crate::encryption::Recipients;
use crate::engine::ModuleSource;
use crate::error::{Code, Coded, OrCode};

/// The name of the base's unit.
pub const BASE: &str = "base-infrastructure";
/// The name of the masters' group.
pub const MASTERS: &str = "master";

/// Which cluster a file means, and where it is kept. Destroying or inspecting a cluster needs no more.
#[derive(Clone, Debug)]
pub struct Address {
    /// The cluster's name, with which the names of its nodes and cloud objects begin.
    pub prefix: String,
    /// The folder of the file that gives `prefix`. The cluster's paths are relative to it.
    pub dir: PathBuf,
    /// Where the states are kept, as [`StoreUrl::parse`](super::StoreUrl::parse) takes it.
    pub store: String,
    /// More stores, each of which gets a copy of every write.
    pub mirrors: Vec<String>,
    /// What the file asks for. How objects are written is up to the store, which records its own.
    pub(crate) encryption: Option<EncryptionSection>,
    /// The file says `encryption: none`.
    pub(crate) declines_encryption: bool,
    /// The file's `executor` section, if it has one.
    pub executor: Option<ExecutorSection>,
    /// The file says `protect: true`, whether or not the store has recorded that yet.
    pub protect: bool,
    /// The folder of the file's own providers, or what is wrong with that key.
    pub(crate) templates: Result<Option<PathBuf>, Coded>,
}

impl Address {
    /// Empty if the file asks for no encryption.
    pub(crate) fn recipients(&self) -> Recipients {
        self.encryption.iter().flat_map(|section| section.recipients.clone()).collect()
    }

    /// Today's provider of this name, from the file's own templates or else the built-in ones, whatever the rest of the
    /// file says. `None` if there is none; an error if there is one that is broken.
    #[doc(hidden)]
    pub fn provider(&self, name: &str) -> Result<Option<Provider>> {
        let own = self.templates.clone()?;
        // The folder that is gone may have had its own provider under a built-in one's name.
        if own.as_ref().is_some_and(|own| matches!(own.try_exists(), Ok(false))) {
            return Ok(None);
        }
        Provider::search(name, own.as_deref()).or_code(Code::InvalidInput)
    }

    /// The last part of the path in `templates`, which is the same on every computer; empty if there is none.
    pub(crate) fn templates_name(&self) -> String {
        let name = self.templates.iter().flatten().find_map(|folder| folder.file_name());
        name.unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// A cluster file that has been validated, with its defaults filled in and its templates read.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The cluster's prefix and store.
    pub address: Address,
    /// The provider that the file names.
    pub provider: Provider,
    /// The name of the provider's layout for the base.
    pub layout: String,
    /// The zones over which nodes are spread.
    pub zones: Vec<String>,
    /// With the provider's defaults.
    pub settings: Map<String, Value>,
    /// The masters first.
    pub groups: Vec<Group>,
    pub(crate) hooks: HooksSection,
    /// How long a hook, a drain or the wait for a node may take.
    pub hook_timeout: Duration,
    pub(crate) kubernetes: Option<KubernetesSection>,
    /// What that section asks hullctl to install, if it has a version.
    pub(crate) install: Option<Arc<KubernetesSpec>>,
    /// One for each step that a group uses, and the base's.
    pub modules: BTreeMap<Step, Arc<ModuleSource>>,
    /// The provider's module that starts a machine which is off.
    pub start: Option<Arc<ModuleSource>>,
    /// The provider's module that asks the cloud whether a group's machines can be made.
    pub(crate) preflight: Option<Arc<ModuleSource>>,
    /// `destroy` is to refuse.
    pub(crate) protect: bool,
}

/// Nodes that are built alike: the masters, or one of `nodeGroups`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// The middle part of its nodes' names.
    pub name: String,
    /// How many nodes it is to have.
    pub replicas: u32,
    /// With the provider's defaults.
    pub instance_class: Map<String, Value>,
    /// The zones that its nodes may be in.
    pub zones: Vec<String>,
    /// How many of its nodes a roll may have out of service at once.
    pub max_unavailable: usize,
    /// How many extra nodes a roll may add while it lasts.
    pub max_surge: usize,
    pub(crate) cloud_config: Option<CloudConfig>,
    /// The labels, annotations and taints of its Kubernetes Nodes.
    pub node_template: NodeTemplate,
}

impl Cluster {
    /// What is allowed, but probably not meant.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        let has_template = self.groups.iter().any(|group| group.node_template != NodeTemplate::default());
        (has_template && self.kubernetes.is_none())
            .then_some("nodeTemplate has no effect without a `kubernetes` section.")
    }

    /// The group of this name; the masters' is [`MASTERS`].
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }
}

impl Step {
    /// The step of a group's nodes.
    pub fn of_group(group: &str) -> Self {
        if group == MASTERS { Self::MasterNode } else { Self::StaticNode }
    }
}

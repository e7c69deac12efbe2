//! The cluster file's shape. Its JSON Schema is derived from these types, and their comments are its descriptions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::NodeTemplate;

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// One Kubernetes cluster, and its machines.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "hullctl cluster")]
pub(super) struct ClusterFile {
    /// Always `hullctl/v1`.
    #[serde(rename = "apiVersion")]
    #[schemars(extend("enum" = ["hullctl/v1"]))]
    _api_version: String,
    /// Always `Cluster`.
    #[serde(rename = "kind")]
    #[schemars(extend("enum" = ["Cluster"]))]
    _kind: String,
    /// It names every resource: a DNS label, of lower-case letters, digits and hyphens.
    #[serde(rename = "prefix")]
    #[schemars(pattern(DNS_LABEL), length(max = 54))]
    _prefix: String,
    /// The templates to use: `aws`, `openstack`, `local`, or a folder within `templates`.
    #[serde(rename = "provider")]
    _provider: String,
    /// One of the provider's network shapes; by default its first.
    #[serde(rename = "layout")]
    _layout: Option<String>,
    /// A folder of your own providers, which are found before the built-in ones.
    #[serde(rename = "templates")]
    _templates: Option<PathBuf>,
    /// The availability zones over which nodes are spread.
    #[serde(default)]
    #[schemars(extend("uniqueItems" = true), inner(length(min = 1)))]
    pub zones: Vec<String>,
    /// The provider's own settings.
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The control plane's machines.
    pub master_node_group: GroupSection,
    /// The workers.
    #[serde(default)]
    pub node_groups: Vec<GroupSection>,
    /// Shell commands around each change that makes, disrupts or deletes a machine.
    #[serde(default)]
    pub hooks: HooksSection,
    /// `destroy` refuses until a converge has taken this off.
    #[serde(default)]
    pub protect: bool,
    /// Where states are kept.
    #[serde(rename = "state", default)]
    _state: StateSection,
    /// The Kubernetes that hullctl installs; or the API of one that it doesn't, for readiness and drain.
    pub kubernetes: Option<KubernetesSection>,
    /// The Pods that run the engine under `--executor kubernetes`.
    #[serde(rename = "executor")]
    _executor: Option<ExecutorSection>,
}

/// What every command needs, also when the rest of the file is gone or broken.
#[derive(Deserialize)]
pub(super) struct AddressFile {
    pub prefix: String,
    #[serde(default)]
    pub state: StateSection,
    pub executor: Option<ExecutorSection>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct GroupSection {
    /// It is part of each node's name: a DNS label, of lower-case letters, digits and hyphens.
    #[schemars(pattern(DNS_LABEL))]
    pub name: Option<String>,
    /// It is the number of machines.
    #[schemars(range(max = 5000))]
    pub replicas: u32,
    /// The provider's description of a machine.
    #[serde(default)]
    pub instance_class: Map<String, Value>,
    /// Some of the cluster's zones; by default all.
    #[serde(default)]
    #[schemars(extend("uniqueItems" = true))]
    pub zones: Vec<String>,
    /// How many nodes a roll may have out of service at once; by default one, or none with `maxSurge`.
    #[schemars(range(max = 5000))]
    pub max_unavailable: Option<u32>,
    /// How many extra nodes a roll makes first and deletes last; by default none.
    #[schemars(range(max = 5000))]
    pub max_surge: Option<u32>,
    /// A Jinja template for a new machine's user data, as text or as `!file PATH`.
    pub cloud_config: Option<String>,
    #[serde(default)]
    pub node_template: NodeTemplate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[doc(hidden)]
pub struct HooksSection {
    /// Runs first; if it fails, the node is left untouched.
    pub before: Option<String>,
    /// Polled until it exits 0.
    pub ready: Option<String>,
    /// Runs last, also when the change failed.
    pub after: Option<String>,
    /// How long a hook, a drain or the wait for readiness may take, such as `90s`; by default `10m`. A bare number is
    /// seconds.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub timeout: Option<String>,
}

impl HooksSection {
    pub(crate) fn is_set(&self) -> bool {
        [&self.before, &self.ready, &self.after].iter().any(|command| command.is_some())
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StateSection {
    /// A folder, `s3://BUCKET/PATH` or `kubernetes://NAMESPACE`; by default `.hullctl` beside this file.
    pub store: Option<String>,
    /// More stores, each of which gets a copy of every write.
    #[serde(default)]
    pub mirrors: Vec<String>,
    /// It encrypts the store and its mirrors. `none` lets a shared store hold a Kubernetes cluster's keys unencrypted.
    #[schemars(with = "Option<EncryptionSection>", extend("type" = ["object", "string", "null"], "pattern" = "^none$"))]
    pub encryption: Option<Encryption>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EncryptionSection {
    /// It lists public age keys, such as `age1…`. The secret key of any of them opens the store.
    #[schemars(length(min = 1, max = 100))]
    pub recipients: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Encryption {
    /// The word `none`.
    Declined(String),
    Age(EncryptionSection),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[allow(dead_code, reason = "most fields only define the schema; their values are read from the document")]
pub struct KubernetesSection {
    /// The release that hullctl installs and keeps, such as 1.34.3. Without it, hullctl makes machines only.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub version: Option<String>,
    /// The Pod network: `flannel` by default, or `none` if `manifests` brings another.
    #[schemars(extend("enum" = ["flannel", "none", null]))]
    pub network: Option<String>,
    /// The Pods' addresses, of which each node gets a /24; by default 10.244.0.0/16. It can't change.
    #[schemars(extend("format" = "cidr"))]
    pub pod_cidr: Option<String>,
    /// The Services' addresses; by default 10.96.0.0/12. It can't change.
    #[schemars(extend("format" = "cidr"))]
    pub service_cidr: Option<String>,
    /// The URL below which `vX.Y.Z/bin/linux/ARCH/NAME` and `NAME.sha256` are; by default https://dl.k8s.io/release.
    pub downloads: Option<String>,
    /// It is a mirror that serves every image, the network's too, such as `registry.example.com/k8s`.
    #[schemars(pattern("^[A-Za-z0-9][A-Za-z0-9._:-]*(/[a-z0-9._-]+)*$"))]
    pub image_repository: Option<String>,
    /// Files or folders of Kubernetes objects, which are applied and kept so.
    pub manifests: Option<Vec<PathBuf>>,
    /// kubeadm's and the kubelet's own documents, as text or as `!file PATH`. They are merged over hullctl's.
    pub kubeadm: Option<String>,
    /// For a cluster that hullctl doesn't install: the path of a kubeconfig; by default the one that kubectl uses.
    pub kubeconfig: Option<PathBuf>,
    /// A context within it; by default its current one.
    pub context: Option<String>,
}

/// Where and how `--executor kubernetes` starts its Pods.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExecutorSection {
    /// It is where the Pods run.
    pub(crate) namespace: String,
    /// It holds hullctl, the engine and the plugins.
    pub(crate) image: String,
    /// The Pods' service account; by default `hullctl-executor`.
    pub(crate) service_account: Option<String>,
    /// Secrets whose keys become the engine's environment, for the cloud's credentials.
    #[serde(default)]
    pub(crate) secrets: Vec<String>,
    /// `requests` and `limits`, as in a Pod.
    #[serde(default)]
    pub(crate) resources: Resources,
    /// How many seconds a Pod may wait for a node; by default 30. An autoscaler needs some minutes.
    #[schemars(range(min = 1, max = 86400))]
    pub(crate) schedule_timeout_seconds: Option<u64>,
    /// The path of the management cluster's kubeconfig; by default the one that kubectl uses.
    pub(crate) kubeconfig: Option<PathBuf>,
    /// A context within it; by default its current one.
    pub(crate) context: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

/// The JSON Schema of the file, without what each provider adds.
pub(super) fn schema() -> Value {
    let generator = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<ClusterFile>().to_value();
    let workers = &mut schema["properties"]["nodeGroups"]["items"];
    workers["required"] = json!(["name", "replicas"]);
    let masters = &mut schema["properties"]["masterNodeGroup"]["properties"];
    masters["replicas"]["minimum"] = json!(1);
    if let Some(masters) = masters.as_object_mut() {
        masters.retain(|key, _| !["name", "maxUnavailable", "maxSurge"].contains(&key.as_str()));
    }
    schema
}

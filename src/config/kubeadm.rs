//! The documents under `kubernetes.kubeadm`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{suggestion, yaml_documents};

const KINDS: [(&str, &str); 5] = [
    ("ClusterConfiguration", "kubeadm.k8s.io/v1beta4"),
    ("InitConfiguration", "kubeadm.k8s.io/v1beta4"),
    ("JoinConfiguration", "kubeadm.k8s.io/v1beta4"),
    ("KubeletConfiguration", "kubelet.config.k8s.io/v1beta1"),
    ("KubeProxyConfiguration", "kubeproxy.config.k8s.io/v1alpha1"),
];

/// What hullctl sets itself, and where an operator sets it instead.
const RESERVED: [(&str, &str); 14] = [
    ("/kubernetesVersion", "Use `kubernetes.version`."),
    ("/imageRepository", "Use `kubernetes.imageRepository`."),
    ("/networking/podSubnet", "Use `kubernetes.podCidr`."),
    ("/networking/serviceSubnet", "Use `kubernetes.serviceCidr`."),
    ("/controlPlaneEndpoint", "It is the base's output `api_address`."),
    ("/nodeRegistration/name", "It is each node's output `node_name`."),
    ("/localAPIEndpoint", "It is each master's output `internal_ip`."),
    ("/controlPlane", "Remove it."),
    ("/discovery", "Remove it."),
    ("/patches", "Remove it."),
    ("/certificatesDir", "Remove it."),
    ("/staticPodPath", "Remove it."),
    ("/etcd/external", "Remove it."),
    ("/etcd/local/dataDir", "Remove it."),
];

/// Each is null if the file doesn't have it, and comes without its `apiVersion` and `kind`.
#[derive(Clone, Debug, Default)]
pub struct KubeadmDocuments {
    pub cluster: Value,
    pub init: Value,
    pub join: Value,
    pub kubelet: Value,
    pub proxy: Value,
}

impl KubeadmDocuments {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut found = [const { Value::Null }; KINDS.len()];
        for mut document in yaml_documents(text).context("it is not valid YAML")? {
            let entries =
                document.as_object_mut().context("it must hold kubeadm's documents, as `!file kubeadm.yaml` gives")?;
            let (kind, given) = (entries.shift_remove("kind").unwrap_or_default(), entries.shift_remove("apiVersion"));
            let kind = kind.as_str().unwrap_or_default();
            let Some(place) = KINDS.iter().position(|(known, _)| *known == kind) else {
                bail!("a document has the kind `{kind}`. {}", suggestion(kind, KINDS.map(|(known, _)| known)));
            };
            let api_version = KINDS[place].1;
            ensure!(
                given.is_none_or(|given| given == api_version),
                "the {kind} must have the apiVersion {api_version}"
            );
            ensure!(found[place].is_null(), "it has two documents of the kind {kind}. Merge them.");
            if let Some((pointer, advice)) = RESERVED.iter().find(|(pointer, _)| document.pointer(pointer).is_some()) {
                bail!("hullctl sets `{}` of the {kind} itself. {advice}", pointer[1..].replace('/', "."));
            }
            for owner in ["apiServer", "controllerManager", "scheduler"] {
                check_arguments(&document[owner]["extraArgs"])?;
            }
            check_arguments(&document["nodeRegistration"]["kubeletExtraArgs"])?;
            found[place] = document;
        }
        let [cluster, init, join, kubelet, proxy] = found;
        Ok(Self { cluster, init, join, kubelet, proxy })
    }

    /// The `apiVersion` of a document of this kind.
    pub fn api_version(kind: &str) -> &'static str {
        KINDS.iter().find(|(known, _)| *known == kind).expect("hullctl writes only these kinds").1
    }
}

fn check_arguments(list: &Value) -> Result<()> {
    let is_argument = |item: &Value| item["name"].is_string() && item["value"].is_string();
    let is_sound = list.is_null() || list.as_array().is_some_and(|items| items.iter().all(is_argument));
    ensure!(is_sound, "extra arguments are a list such as `- {{name: v, value: \"2\"}}`, with each value in quotes");
    Ok(())
}

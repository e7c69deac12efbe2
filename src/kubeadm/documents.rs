//! The documents that kubeadm gets: hullctl's own, with the operator's merged over them.

use serde_json::{Value, json};

use super::ssh::API_PORT;
use crate::config::{KubeadmDocuments, KubernetesSpec, NodeTemplate};
use crate::files::digest;
use crate::schedule::KubernetesVersion;
use crate::store::ControlPlane;

pub const CRI_SOCKET: &str = "unix:///run/containerd/containerd.sock";
const OWN_FOLDER: &str = "/etc/kubernetes/hullctl";
const ALREADY_IN_PLACE: &str = "DirAvailable--var-lib-etcd-data";

/// What kubeadm must know of one machine.
pub struct Registration {
    pub name: String,
    pub address: String,
    pub provider_id: Option<String>,
    pub is_master: bool,
    pub template: NodeTemplate,
}

/// What it must know of the cluster besides its specification.
pub struct Identity {
    pub name: String,
    /// The host at which nodes reach the API.
    pub endpoint: String,
    /// The base's `api_address`, which is a load balancer's or stands for one.
    pub api_address: Option<String>,
}

/// Only what the file says goes into the digests, so that a new hullctl alone restarts nothing.
pub fn control_plane_of(spec: &KubernetesSpec) -> ControlPlane {
    let KubeadmDocuments { cluster, init, join, kubelet, proxy } = &spec.kubeadm;
    let short = |mut value: Value| (value.sort_all_objects(), digest(value.to_string())[..16].to_owned()).1;
    let arguments = [init, join].map(|document| &document["nodeRegistration"]["kubeletExtraArgs"]);
    ControlPlane {
        version: spec.version,
        configuration: short(json!([cluster, proxy, spec.image_repository])),
        kubelets: short(json!([kubelet, arguments])),
    }
}

/// For `kubeadm init`, and for all that takes the same documents.
pub fn init(spec: &KubernetesSpec, version: KubernetesVersion, cluster: &Identity, node: &Registration) -> String {
    let init = json!({
        "nodeRegistration": registration(node),
        "localAPIEndpoint": {"advertiseAddress": node.address, "bindPort": API_PORT},
        // kubeadm insists on one, and nodes join with a certificate.
        "bootstrapTokens": [{"ttl": "1s"}],
    });
    let mut arguments = vec![("encryption-provider-config", format!("{OWN_FOLDER}/encryption.yaml"))];
    // Open watches would otherwise hold up each restart for half a minute.
    arguments.push(("shutdown-watch-termination-grace-period", "2s".to_owned()));
    arguments.extend(cluster.api_address.as_ref().map(|_| ("shutdown-delay-duration", "15s".to_owned())));
    let configuration = json!({
        "clusterName": cluster.name,
        "kubernetesVersion": format!("v{version}"),
        "controlPlaneEndpoint": format!("{}:{API_PORT}", cluster.endpoint),
        "imageRepository": spec.image_repository,
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": {"podSubnet": spec.pod_cidr, "serviceSubnet": spec.service_cidr},
        // Within the volume, so that old data can be put aside on it.
        "etcd": {"local": {"dataDir": "/var/lib/etcd/data"}},
        "apiServer": {
            "certSANs": Vec::from_iter(&cluster.api_address),
            "extraArgs": arguments.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
            "extraVolumes": [{"name": "hullctl", "hostPath": OWN_FOLDER, "mountPath": OWN_FOLDER, "readOnly": true}],
        },
    });
    let own = &spec.kubeadm;
    let documents = [
        document("InitConfiguration", init, &own.init),
        document("ClusterConfiguration", configuration, &own.cluster),
        document("KubeletConfiguration", json!({"cgroupDriver": "systemd"}), &own.kubelet),
        document("KubeProxyConfiguration", json!({}), &own.proxy),
    ];
    documents.join("\n---\n")
}

pub fn join(spec: &KubernetesSpec, node: &Registration) -> String {
    let mut join = json!({
        "nodeRegistration": registration(node),
        "discovery": {"file": {"kubeConfigPath": "/var/lib/hullctl/discovery.conf"}},
        "timeouts": {"discovery": "2m"},
    });
    if node.is_master {
        join["controlPlane"] = json!({"localAPIEndpoint": {"advertiseAddress": node.address, "bindPort": API_PORT}});
    }
    document("JoinConfiguration", join, &spec.kubeadm.join)
}

/// With its template's taints, so that no Pod slips onto a new Node before those are set.
fn registration(node: &Registration) -> Value {
    let of_master =
        node.is_master.then(|| json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}));
    let is_same =
        |taint: &Value| of_master.iter().any(|own| own["key"] == taint["key"] && own["effect"] == taint["effect"]);
    let own = node.template.taints.iter().map(|taint| json!(taint)).filter(|taint| !is_same(taint));
    json!({
        "name": node.name,
        "criSocket": CRI_SOCKET,
        "taints": own.chain(of_master.clone()).collect::<Value>(),
        "ignorePreflightErrors": [ALREADY_IN_PLACE],
    })
}

/// As words of a systemd command. kubeadm would write them only once, and they are to follow the file.
pub fn kubelet_arguments(spec: &KubernetesSpec, node: &Registration) -> String {
    let own = [
        ("hostname-override", Some(&node.name)),
        ("node-ip", Some(&node.address)),
        ("provider-id", node.provider_id.as_ref()),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some((name, value?.as_str())));
    // No master is special, so all get what is given for the first.
    let documents = node.is_master.then_some(&spec.kubeadm.init).into_iter().chain([&spec.kubeadm.join]);
    let given = documents.filter_map(|document| document["nodeRegistration"]["kubeletExtraArgs"].as_array()).flatten();
    let given = given.filter_map(|argument| argument["name"].as_str().zip(argument["value"].as_str()));
    // systemd reads JSON's escapes, and expands `%` and `$`.
    let word = |(name, value)| json!(format!("--{name}={value}")).to_string().replace('%', "%%").replace('$', "$$");
    own.chain(given).map(word).collect::<Vec<_>>().join(" ")
}

pub fn encryption_configuration(key: &str) -> String {
    let providers = json!([{"secretbox": {"keys": [{"name": "hullctl", "secret": key}]}}, {"identity": {}}]);
    let resources = json!([{"resources": ["secrets"], "providers": providers}]);
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
        .to_string()
}

fn document(kind: &str, mut own: Value, given: &Value) -> String {
    merge(&mut own, given, "");
    if let Some(registration) = own.get_mut("nodeRegistration").and_then(Value::as_object_mut) {
        registration.shift_remove("kubeletExtraArgs");
    }
    (own["apiVersion"], own["kind"]) = (KubeadmDocuments::api_version(kind).into(), kind.into());
    serde_yaml::to_string(&own).expect("JSON is YAML")
}

/// Lists add to hullctl's, and an item takes the place of one with its name. Taints replace, so that they can be dropped.
fn merge(own: &mut Value, given: &Value, key: &str) {
    match (own, given) {
        (_, Value::Null) => {}
        (Value::Object(own), Value::Object(given)) => {
            given.iter().for_each(|(key, value)| merge(own.entry(key).or_insert(Value::Null), value, key));
        }
        (Value::Array(own), Value::Array(given)) if key != "taints" => {
            own.retain(|item| {
                !given.iter().any(|other| other == item || item["name"].is_string() && other["name"] == item["name"])
            });
            own.extend(given.iter().cloned());
        }
        (own, _) => *own = given.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_documents_add_to_hullctls_own() {
        let mut own =
            json!({"args": [{"name": "a", "value": "1"}, {"name": "b", "value": "1"}], "names": ["x"], "taints": [1]});
        merge(&mut own, &json!({"args": [{"name": "b", "value": "2"}], "names": ["y"], "taints": [], "new": true}), "");
        let arguments = json!([{"name": "a", "value": "1"}, {"name": "b", "value": "2"}]);
        assert_eq!(own, json!({"args": arguments, "names": ["x", "y"], "taints": [], "new": true}));
    }
}

//! The Kubernetes that a cluster file asks hullctl to install.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use ipnet::Ipv4Net;
use serde_json::Value;
use url::Url;

use super::KubeadmDocuments;
use super::document::Document;
use super::load::{group_pointers, texts};
use super::objects::read_objects;
use super::paths::resolve;
use crate::schedule::KubernetesVersion;

const INSTALL_KEYS: [&str; 7] =
    ["network", "podCidr", "serviceCidr", "downloads", "imageRepository", "manifests", "kubeadm"];

#[derive(Clone, Debug)]
pub struct KubernetesSpec {
    pub version: KubernetesVersion,
    pub has_flannel: bool,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// Without a slash at its end.
    pub downloads: String,
    pub image_repository: String,
    /// The objects of `manifests`, in order.
    pub manifests: Vec<Value>,
    pub kubeadm: KubeadmDocuments,
}

impl KubernetesSpec {
    pub const DEFAULT_REPOSITORY: &str = "registry.k8s.io";

    /// What can't change once the cluster is built, by its key.
    pub fn permanent(&self) -> BTreeMap<String, String> {
        let domain = self.kubeadm.cluster["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local");
        let each = [
            ("kubernetes.podCidr", self.pod_cidr.to_string()),
            ("kubernetes.serviceCidr", self.service_cidr.to_string()),
            ("DNS domain", domain.to_owned()),
        ];
        each.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// `None` if the file gives no version, or after a problem was noted.
pub(super) fn spec_in(document: &mut Document) -> Option<KubernetesSpec> {
    let section = document.value["kubernetes"].clone();
    let has_version = !section["version"].is_null();
    let (misplaced, why) = match has_version {
        true => (&["kubeconfig", "context"][..], "hullctl needs none for a cluster that it installs. Remove it."),
        false => (&INSTALL_KEYS[..], "it has no effect without `kubernetes.version`. Add that, or remove this."),
    };
    for key in misplaced.iter().filter(|key| !section[**key].is_null()) {
        document.add(format!("/kubernetes/{key}"), why);
    }
    if !has_version {
        return None;
    }
    check_access(document);
    check_cloud_configs(document);
    let text = |key: &str, default: &str| section[key].as_str().unwrap_or(default).to_owned();
    let typed = text("version", document.typed("/kubernetes/version").unwrap_or_default());
    let version = document.note("/kubernetes/version", supported_version(&typed));
    let downloads = document.note("/kubernetes/downloads", downloads(&text("downloads", "https://dl.k8s.io/release")));
    let kubeadm = document.note("/kubernetes/kubeadm", KubeadmDocuments::parse(&text("kubeadm", "")));
    let manifests = manifests(document);
    // The schema has reported what is no CIDR.
    let pod_cidr = text("podCidr", "10.244.0.0/16").parse().ok()?;
    let service_cidr = text("serviceCidr", "10.96.0.0/12").parse().ok()?;
    check_ranges(document, pod_cidr, service_cidr);
    Some(KubernetesSpec {
        version: version?,
        has_flannel: section["network"] != "none",
        pod_cidr,
        service_cidr,
        downloads: downloads?,
        image_repository: text("imageRepository", KubernetesSpec::DEFAULT_REPOSITORY),
        manifests,
        kubeadm: kubeadm?,
    })
}

fn supported_version(text: &str) -> Result<KubernetesVersion> {
    let version: KubernetesVersion = text.parse().map_err(|why: String| anyhow!(why))?;
    let (oldest, newest) = KubernetesVersion::SUPPORTED_MINORS.into_inner();
    ensure!(
        (oldest..=newest).contains(&version.minor),
        "this hullctl installs Kubernetes 1.{oldest} to 1.{newest}, and not {version}. Choose one of those."
    );
    // https://github.com/kubernetes/kubeadm/issues/3244
    ensure!(
        version.minor != 34 || version.patch >= 2,
        "kubeadm {version} can't upgrade a node whose name is not its host's. Use 1.34.2 or later."
    );
    Ok(version)
}

fn downloads(text: &str) -> Result<String> {
    match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            bail!("every user of a machine could read the password in this URL. Use a mirror that needs none.")
        }
        Ok(url) if url.scheme() == "https" && url.query().is_none() => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => bail!(
            "`{text}` is not a URL such as https://dl.k8s.io/release. It must be https, since the checksums come from there too."
        ),
    }
}

fn manifests(document: &mut Document) -> Vec<Value> {
    let mut objects = Vec::new();
    for (index, path) in texts(document, "/kubernetes/manifests").iter().enumerate() {
        let read = read_objects(&resolve(Path::new(path), document.cluster_dir()), &mut objects);
        document.note(&format!("/kubernetes/manifests/{index}"), read);
    }
    objects
}

fn check_ranges(document: &mut Document, pods: Ipv4Net, services: Ipv4Net) {
    let machines = document.value["settings"]["cidr"].as_str().and_then(|cidr| cidr.parse().ok());
    let pairs = [
        ("podCidr", pods, "kubernetes.serviceCidr", Some(services)),
        ("podCidr", pods, "settings.cidr", machines),
        ("serviceCidr", services, "settings.cidr", machines),
    ];
    for (key, own, other_key, other) in pairs {
        if let Some(other) = other.filter(|other| own.contains(other) || other.contains(&own)) {
            let message = format!("{own} overlaps {other_key}, {other}. Give each a range of its own.");
            document.add(format!("/kubernetes/{key}"), message);
        }
    }
    let count = |group: &String, key: &str| document.value.pointer(&format!("{group}/{key}"))?.as_u64();
    let groups = group_pointers(document);
    let nodes: u64 =
        groups.iter().flat_map(|group| [count(group, "replicas"), count(group, "maxSurge")]).flatten().sum();
    let room = 24u32.checked_sub(pods.prefix_len().into()).map_or(0, |bits| 1u64 << bits);
    if room < nodes || pods.prefix_len() < 8 {
        let message =
            format!("each of the {nodes} nodes takes a /24 of {pods}. Give a range with room for them, up to a /8.");
        document.add("/kubernetes/podCidr", message);
    }
    if !(12..=28).contains(&services.prefix_len()) {
        document.add("/kubernetes/serviceCidr", format!("{services} must be from a /12 to a /28"));
    }
}

fn check_access(document: &mut Document) {
    if document.value["settings"]["sshAllowList"].as_array().is_some_and(Vec::is_empty) {
        let message = "hullctl installs Kubernetes over SSH, and this list lets nobody in. Add the addresses that hullctl \
                       runs from, such as 203.0.113.7/32.";
        document.add("/settings/sshAllowList", message);
    }
}

/// The group's cloud config goes into an archive beside hullctl's, and cloud-init takes only some kinds from there.
fn check_cloud_configs(document: &mut Document) {
    for pointer in group_pointers(document).into_iter().map(|group| format!("{group}/cloudConfig")) {
        let source = document.value.pointer(&pointer).and_then(Value::as_str).unwrap_or_default().trim_start();
        let others = ["content-type:", "mime-version:", "#include", "#cloud-config-archive", "{\""];
        if others.iter().any(|start| source.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))) {
            document.add(pointer, "with `kubernetes.version`, it must be a #cloud-config or a script.");
        }
    }
}

//! The cluster file, and finding templates.

mod cloud_config;
mod cluster;
mod conform;
mod document;
mod editor;
mod file;
mod kubeadm;
mod kubernetes;
mod load;
mod manifest;
mod merge;
mod node_template;
mod objects;
mod outline;
mod paths;
mod problem;
mod provider;
mod store_url;
mod words;

pub use cloud_config::CloudConfig;
pub use cluster::{Address, BASE, Cluster, Group, MASTERS};
pub(crate) use conform::validator;
pub use editor::editor_schema;
pub use file::{EncryptionSection, ExecutorSection, HooksSection, KubernetesSection, Resources};
pub use kubeadm::KubeadmDocuments;
pub use kubernetes::KubernetesSpec;
pub use load::{ClusterFiles, ClusterText};
pub use manifest::{Layout, Manifest, Power};
pub use node_template::{NodeTemplate, Taint, TaintEffect};
pub(crate) use objects::yaml_documents;
pub(crate) use paths::resolve;
pub use problem::{Mistake, suggestion};
pub use provider::{Provider, Step};
pub use store_url::StoreUrl;
pub(crate) use words::{duration, is_dns_label, shell_word};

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

pub use cluster::{Address, BASE, Cluster, Group, MASTERS};
pub use file::ExecutorSection;
pub use load::{ClusterFiles, ClusterText};
pub use node_template::{NodeTemplate, Taint, TaintEffect};
pub use provider::{Provider, Step};
pub use store_url::StoreUrl;

pub(crate) use cloud_config::CloudConfig;
pub(crate) use conform::validator;
pub(crate) use editor::editor_schema;
pub(crate) use file::{EncryptionSection, KubernetesSection};
pub(crate) use kubeadm::KubeadmDocuments;
pub(crate) use kubernetes::KubernetesSpec;
pub(crate) use objects::yaml_documents;
pub(crate) use paths::resolve;
pub(crate) use problem::{Mistake, suggestion};
pub(crate) use words::{duration, is_dns_label, shell_word};

// For the tests.
pub use file::HooksSection;
pub use manifest::{Layout, Manifest, Power};

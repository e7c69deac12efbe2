//! The cluster file, and finding templates.

mod cloud_config;
mod cluster;
mod conform;
mod document;
mod editor;
mod file;
mod load;
mod node_template;
mod outline;
mod problem;
mod provider;
mod store_url;
mod words;

pub use cloud_config::CloudConfig;
pub use cluster::{Address, BASE, Cluster, Group, MASTERS};
pub use editor::editor_schema;
pub use file::{ExecutorSection, HooksSection, KubernetesSection, Resources};
pub use load::ClusterText;
pub use node_template::{NodeTemplate, Taint, TaintEffect};
pub use problem::{Mistake, suggestion};
pub use provider::{Layout, Manifest, Power, Provider, Step};
pub use store_url::StoreUrl;
pub(crate) use words::{duration, is_dns_label};

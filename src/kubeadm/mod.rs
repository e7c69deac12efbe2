//! Installs and keeps Kubernetes with kubeadm, over SSH. What runs on a machine is in `scripts/`.

mod access;
mod backup;
mod control_plane;
mod documents;
mod downloads;
mod etcd;
mod hook;
mod host_keys;
mod installer;
mod joining;
mod manifests;
mod objects;
mod observation;
mod pki;
mod probe;
mod restore;
mod script;
mod ssh;

pub use access::Access;
pub use backup::Backup;
pub use downloads::check_downloads;
pub use hook::InstallHook;
pub use host_keys::{BASTION, renew_one_time_key, user_data};
pub use installer::{Installer, api_address};
pub use manifests::ManifestPlan;
pub use objects::{delete_load_balancer_services, load_balancer_services};
pub use observation::Observation;
pub use pki::new_keys;
pub use ssh::{checked_address, login_command};

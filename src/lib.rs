//! Builds and keeps a Kubernetes cluster by driving Terraform or OpenTofu.

pub mod cli;
pub mod config;
pub mod encryption;
pub mod engine;
pub mod error;
pub mod files;
mod gzip;
mod kubeadm;
pub mod kubernetes;
mod logs;
pub mod operation;
pub mod pod;
pub mod runner;
pub mod schedule;
pub mod shutdown;
pub mod store;
mod system;

pub use cli::enable_provider_host;

//! Builds and keeps the machines under a Kubernetes cluster by driving Terraform or OpenTofu.

pub mod config;
pub mod engine;
pub mod error;
#[allow(dead_code)]
pub mod files;
pub mod kubernetes;
pub mod pod;
pub mod runner;
pub mod store;

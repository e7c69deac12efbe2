//! Builds and keeps a Kubernetes cluster by driving Terraform or OpenTofu.
//!
//! Read a cluster file with [`config::ClusterText`], open an [`operation::Session`] on its store, and call
//! [`operation::bootstrap`], [`operation::check`], [`operation::converge`] or [`operation::destroy`].
//!
//! Items that are hidden from this reference are there for the binary and the tests, and may change in any release.

#![deny(missing_docs)]

#[doc(hidden)]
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

#[doc(inline)]
pub use cli::enable_provider_host;

//! The integration tests, in one binary so that they link once.
//!
//! Tests that need more than an engine on PATH are marked ignored; `scripts/test` runs them all.

mod approval;
mod cluster_file;
mod library;
mod lifecycle;
mod rolling;
mod scheduler;
mod kubernetes_hook;
mod pod_client;
mod store_backends;
#[allow(dead_code)]
mod support;

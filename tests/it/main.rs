//! The integration tests, in one binary so that they link once.
//!
//! Tests that need more than an engine on PATH are marked ignored; `scripts/test` runs them all.

mod approval;
mod aws;
mod ci_output;
mod cluster_file;
mod executor;
mod first_minutes;
mod inspecting;
mod kubernetes_hook;
mod kubernetes_roll;
mod library;
mod lifecycle;
mod manual;
mod openstack;
mod pod_client;
mod provider_docs;
mod provider_host;
mod rolling;
mod scheduler;
mod store_backends;
#[allow(dead_code)]
mod support;
mod templates;
mod watch;
mod worker;

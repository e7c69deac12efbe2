//! The integration tests, in one binary so that they link once.
//!
//! Tests that need more than an engine on PATH are marked ignored; `scripts/test` runs them all.

mod approval;
mod aws;
mod batching;
mod ci_output;
mod cluster_file;
mod crash;
mod deleting;
mod diff;
mod encryption;
mod engine_alone;
mod engine_faults;
mod environments;
mod executor;
mod extending;
mod failures;
mod first_minutes;
mod hook_faults;
mod inspecting;
mod kubernetes_hook;
mod kubernetes_roll;
mod ledger;
mod library;
mod lifecycle;
mod manual;
mod old_states;
mod openstack;
mod pod_client;
mod provider_docs;
mod provider_host;
mod recovery;
mod reviewing;
mod rolling;
mod scheduler;
mod secrets;
mod shared_stores;
mod state_commands;
mod store_backends;
mod strays;
mod support;
mod templates;
mod upgrade;
mod watch;
mod worker;
mod working_folder;

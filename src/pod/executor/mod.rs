//! `--executor kubernetes`: the engine runs in Pods, and all else stays with the command.
//!
//! One Pod, the planner, answers all of a command's plans, so that its provider host serves every node. Each apply has
//! a Pod of its own, which saves to the store itself and so needs nobody to wait for it. Orders and answers travel in
//! Secrets; a Pod's log has only progress and notices.

mod applying;
mod client;
mod launch;
mod mailbox;
mod planner;
mod protocol;
mod remote;
mod server;
mod work;

pub use client::{Assignment, PodExecutor, PodOptions};
pub use protocol::COMMAND;
pub use server::serve;

//! Gardener's terraformer contract: a client that starts a Pod, and the worker that runs in it. They talk through three
//! Kubernetes objects, and know nothing of clusters, stores or the executor.

mod access;
mod client;
pub mod objects;
mod raw_state;
mod stored;
pub mod worker;

pub use client::Terraformer;
pub use objects::{Configuration, Objects};
pub use raw_state::{Encoding, RawState};

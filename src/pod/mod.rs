//! Running an engine in a Kubernetes Pod.
//!
//! [`Terraformer`] is the client of Gardener's terraformer contract. [`Pods`] and [`Blueprint`] are the life cycle
//! beneath it, which knows nothing of that contract.

mod access;
mod blueprint;
mod client;
mod ending;
pub mod executor;
mod failure;
mod lifecycle;
mod log;
pub mod objects;
mod raw_state;
mod stored;
pub mod worker;

pub use blueprint::{Blueprint, TERMINATION_LOG};
pub use client::Terraformer;
pub use ending::Ending;
pub use lifecycle::{Deadlines, Pods};
pub use objects::{Configuration, Objects};
pub use raw_state::{Encoding, RawState};

//! Running an engine in a Kubernetes Pod.
//!
//! Two products live here, and neither imports the other: the executor ([`PodOptions`]), which runs a cluster's
//! engines, and the [`Terraformer`] with its worker. They share the code that starts and watches a Pod.

mod blueprint;
mod ending;
pub(crate) mod executor;
mod failure;
mod lifecycle;
mod log;
mod terraformer;

pub use executor::PodOptions;
pub use terraformer::{Configuration, Encoding, Objects, RawState, Terraformer, objects};

pub(crate) use blueprint::{Blueprint, TERMINATION_LOG};
pub(crate) use ending::Ending;
pub(crate) use lifecycle::{Deadlines, Pods};
pub(crate) use terraformer::worker;

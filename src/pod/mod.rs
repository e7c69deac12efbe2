//! Running an engine in a Kubernetes Pod.
//!
//! Two products live here, and neither imports the other: the [`executor`], which runs a cluster's engines, and the
//! [`Terraformer`] with its [`worker`]. [`Pods`] and [`Blueprint`] are the life cycle beneath both.

mod blueprint;
mod ending;
pub mod executor;
mod failure;
mod lifecycle;
mod log;
mod terraformer;

pub use blueprint::{Blueprint, TERMINATION_LOG};
pub use ending::Ending;
pub use lifecycle::{Deadlines, Pods};
pub use terraformer::{Configuration, Encoding, Objects, RawState, Terraformer, objects, worker};

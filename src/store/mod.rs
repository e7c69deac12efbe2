//! Where states, the cluster's record and the lock live.

pub mod backend;

pub use backend::{Attempt, Conflict, Holder, Lock, Object, Store, Version};

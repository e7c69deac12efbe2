//! Where states, the cluster's record and the lock live.

pub mod backend;

pub use backend::{Attempt, Conflict, FolderStore, Holder, Lock, Object, Store, StoreUrl, Version};
